"""The threads, memory and time that a job requests, from the size of its study."""

__lazy_modules__ = ["parcelwise.pipeline.model_entries"]

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from parcelwise.pipeline.model_entries import StudyModel

# Below this size of the matrix, a process for each fold uses cores better than threads in one do.
MIN_THREADED_BYTES = 500_000_000
MAX_THREADS = 8
_BASE_MB, _MAX_BUFFER_MB, _MAX_WORKERS_MB = 2000, 2500, 16_000
_BASE_MINUTES, _MAX_BATCH_MINUTES = 15, 720
# At least three times what docs/speed.md measured, for slower cores and shared disks.
_MINUTES_PER_GB = {"read": 1, "tree": 0.25, "fit": 2, "permute": 60, "maps": 1, "figures": 1}
# A whole brain at 2 mm, assumed until the matrix exists.
_DEFAULT_VOXEL_COUNT = 250_000


@dataclass(frozen=True)
class StudySize:
    n_samples: int = 0
    n_voxels: int = 0

    @classmethod
    def measure(cls, study_directory: Path) -> Self:
        """Read the shape of the matrix, or estimate it from the table if that exists."""
        matrix, samples = study_directory / "matrix.npy", study_directory / "samples.tsv"
        if matrix.exists():
            return cls(*np.load(matrix, "r").shape)
        if samples.exists():
            return cls(samples.read_bytes().count(b"\n") - 1, _DEFAULT_VOXEL_COUNT)
        return cls()

    @property
    def matrix_bytes(self) -> int:
        return 4 * self.n_samples * self.n_voxels


def compute_job_resources(
    stage: str,
    size: StudySize,
    model: StudyModel | None,
    attempt: int,
    fold_count: int = 1,
    model_count: int = 1,
    threads: int = MAX_THREADS,
) -> dict[str, int]:
    """Return ``threads``, ``mem_mb`` and ``runtime``. Memory and time grow with ``attempt``.

    The job runs ``model_count`` models like ``model`` on ``fold_count`` folds, with at most
    ``threads`` threads.
    """
    matrix_mb = size.matrix_bytes / 1e6
    worker_mb = min(_MAX_BUFFER_MB, 6 * matrix_mb)
    if model and not model.parcel_means:
        model_mb = model.spec.estimate_memory_bytes(size.n_samples, size.n_voxels) / 1e6
        worker_mb = model_mb if model.spec.in_memory else worker_mb + model_mb
    is_threaded = model and model.spec.is_threaded and size.matrix_bytes > MIN_THREADED_BYTES
    worker_limit = 1 if is_threaded else int(_MAX_WORKERS_MB / max(worker_mb, 1))
    worker_count = max(1, min(threads, fold_count, worker_limit))
    # The matrix itself counts, so that it stays in the page cache from one pass to the next.
    memory = _BASE_MB + worker_count * worker_mb + matrix_mb * (stage != "figures")
    fold_minutes = (
        matrix_mb / 1000 * _MINUTES_PER_GB[stage] * (model.spec.relative_fit_time if model else 1)
    )
    batch_minutes = fold_minutes * model_count * math.ceil(fold_count / worker_count)
    # A job that reaches its time limit resumes from its cached folds and checkpoints.
    minutes = _BASE_MINUTES + max(fold_minutes, min(batch_minutes, _MAX_BATCH_MINUTES))
    return {
        "threads": threads if is_threaded else worker_count,
        "mem_mb": math.ceil(memory * (1 + attempt) / 2),
        "runtime": math.ceil(minutes * attempt),
    }
