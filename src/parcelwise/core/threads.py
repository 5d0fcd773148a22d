"""A thread pool for functions that release the GIL, limited to the job's allocated cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits
from tqdm import tqdm


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which Snakemake sets for each job, or else the usable CPU count."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit() and int(limit) > 0:
        return int(limit)
    return os.process_cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Apply ``function`` to each item in threads, with a progress bar after 2 seconds."""
    pool = ThreadPoolExecutor(get_thread_count())
    try:
        with threadpool_limits(1, "blas"):
            results = pool.map(function, items)
            return list(tqdm(results, description, len(items), delay=2, mininterval=1))
    finally:
        pool.shutdown(cancel_futures=True)
