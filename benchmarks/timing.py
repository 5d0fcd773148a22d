"""Wall-clock timing and the result type of every benchmark."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One row of the speed table. ``target`` is the required ``baseline_seconds / seconds``."""

    workload: str
    baseline: str
    baseline_seconds: float
    seconds: float
    target: float | None
    agreement: str

    @property
    def ratio(self):
        return self.baseline_seconds / self.seconds


def measure_time(function, repeats=1, warm_up=0):
    """Return the shortest wall time of ``function()`` over the repeats, and its last result."""
    for _ in range(warm_up):
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result
