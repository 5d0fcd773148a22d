"""Running work that holds the GIL in worker processes, one for each core of a job."""

__lazy_modules__ = ["parcelwise.core.threads"]

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from threading import Thread
from typing import Any

from threadpoolctl import threadpool_limits

from parcelwise.core.threads import get_thread_count

# Libraries that load after the call read these instead of the limit of threadpoolctl.
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL")]
# Forked workers inherit the imports and the loaded data. On macOS, forking is unsafe.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_worker_function: Callable[[Any], object]


def configure_allocator() -> None:
    """Make glibc reuse temporary arrays in child processes: page faults are a tenth of a fit."""
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**27))


def run_in_processes[Item](function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call ``function`` on each item with one thread, so results do not depend on the cores."""
    worker_count = min(get_thread_count(), len(items))
    environment = dict(os.environ)
    os.environ.update(dict.fromkeys([*THREAD_VARIABLES, "VECLIB_MAXIMUM_THREADS"], "1"))
    try:
        with _limit_torch_threads(), threadpool_limits(1):
            if worker_count <= 1:
                for item in items:
                    function(item)
                return
            context = multiprocessing.get_context(_START_METHOD)
            with ProcessPoolExecutor(worker_count, context, _start_worker, (function,)) as pool:
                list(pool.map(_call_worker_function, items))
    finally:
        os.environ.clear()
        os.environ.update(environment)


@contextmanager
def _limit_torch_threads() -> Iterator[None]:
    """An imported torch overrides the limit of threadpoolctl with its own thread count."""
    if not (torch := sys.modules.get("torch")):
        yield
        return
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _start_worker(function: Callable[[Any], object]) -> None:
    global _worker_function
    _worker_function = function
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker whose parent was killed would otherwise block on its queue indefinitely."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(item: Any) -> None:
    _worker_function(item)
