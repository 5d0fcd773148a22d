"""Context managers for the state of this process: descriptors, attributes and timer threads."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import IO, Any


@contextmanager
def redirect_descriptor(descriptor: int, file: IO[Any]) -> Iterator[None]:
    """Point a standard file descriptor at ``file``, for this process and its children."""
    _flush_streams()
    original = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        _flush_streams()
        os.dup2(original, descriptor)
        os.close(original)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        # On a full disk, the descriptor must still be restored.
        with suppress(OSError):
            stream.flush()


@contextmanager
def replace_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def call_periodically(function: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call ``function`` in a background thread until the block exits."""
    stop_event = Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_seconds):
            function()

    thread = Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
