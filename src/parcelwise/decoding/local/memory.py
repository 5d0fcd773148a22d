"""The memory of the threads that solve large locations, whose matrices cannot be divided."""

MAX_SOLVER_BYTES = 16 * 10**9
# Measured on ridge's sample-space form, with 30% of the samples in the test set.
_BYTES_PER_ENTRY = 45


def estimate_solver_bytes(feature_count: int, train_count: int) -> int:
    """Return the peak memory of one thread for a location of ``feature_count`` features."""
    return _BYTES_PER_ENTRY * max(1, min(feature_count, train_count)) ** 2


def limit_thread_count(thread_count: int, feature_count: int, train_count: int) -> int:
    """Return how many threads can solve such locations within `MAX_SOLVER_BYTES`, at least 1."""
    limit = MAX_SOLVER_BYTES // estimate_solver_bytes(feature_count, train_count)
    return max(1, min(thread_count, limit))
