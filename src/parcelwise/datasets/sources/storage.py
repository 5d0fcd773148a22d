"""Write errors and locking for download directories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from parcelwise.core.errors import InputError


@contextmanager
def report_write_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` from a full, read-only or invalid ``directory`` to `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot store downloads in {directory}: {error.strerror or type(error).__name__}. "
            "Free disk space there or choose a writable directory, then run again."
        ) from None


@contextmanager
def lock_directory(directory: Path, purpose: str) -> Iterator[None]:
    """Hold an exclusive lock for ``purpose`` in ``directory``. Process exit releases it."""
    lock = FileLock(directory / f".{purpose}.lock")
    with report_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        # Another user's cache may be read-only, and reading needs no lock.
        if os.access(directory, os.W_OK):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
