"""The memory and time that a job which scores spheres or regions requests."""

import math

from parcelwise.decoding.local.memory import MAX_SOLVER_BYTES, estimate_solver_bytes
from parcelwise.pipeline.plan import StudyPlan
from parcelwise.pipeline.resources import MAX_THREADS, StudySize

_BASE_MB, _BASE_MINUTES, _MAX_MINUTES = 4000, 15, 720
# For each gigabyte of the matrix and 1,000 permutations, on one core.
_MINUTES_PER_GB = {"searchlight": 200, "regions": 60}


def compute_local_resources(plan: StudyPlan, key: str, attempt: int) -> dict[str, int]:
    """Return ``mem_mb`` and ``runtime`` for the analysis ``key``. Both grow with ``attempt``."""
    section, size = getattr(plan.study, key), StudySize.measure(plan.directory)
    gigabytes = size.matrix_bytes / 1e9
    # A region's size is not known yet, but a sphere's matrices are small.
    thread_bytes = estimate_solver_bytes(size.n_voxels, size.n_samples) * (key == "regions")
    solver_mb = min(MAX_THREADS * thread_bytes, MAX_SOLVER_BYTES) / 1e6
    job_count = len(plan.fingerprints.localisation.searchlight_parts) if key == "searchlight" else 1
    # Factorising costs about as much as 100 permutations.
    passes = (100 + section.count_permutations(plan.study.permutations)) / 1000
    minutes = _MINUTES_PER_GB[key] * gigabytes * passes / job_count
    minutes = min(minutes, _MAX_MINUTES) if section.is_fast else _MAX_MINUTES
    return {
        "mem_mb": math.ceil((_BASE_MB + solver_mb + 1000 * gigabytes) * (1 + attempt) / 2),
        "runtime": math.ceil((_BASE_MINUTES + minutes) * attempt),
    }
