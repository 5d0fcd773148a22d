"""Fitting the GLM to batches of runs. Each run's betas are a cache entry under `betas/`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import pandas as pd

from parcelwise.core.files import PathLike
from parcelwise.core.processes import run_in_processes
from parcelwise.datasets.glm.settings import GlmSettings, Run
from parcelwise.datasets.tables.table import RUN_DIGEST
from parcelwise.pipeline.fingerprints import compute_code_fingerprint, compute_fingerprint
from parcelwise.pipeline.outputs.cache import CacheEntry, write_batch_index

# A whole-brain run takes seconds, and so do a job's imports.
_RUNS_PER_BATCH = 50
_GENERATED_FILES = (
    "*betas.nii.gz",
    "*betas*.gii",
    "*betas*.mgh",
    "*betas.?scalar.nii",
    "design.tsv",
    ".fingerprint",
)


@dataclass(frozen=True)
class RunTask:
    run: Run
    settings: GlmSettings
    has_study_mask: bool
    paths: list[Path]
    entry: CacheEntry

    @property
    def is_current(self) -> bool:
        return self.entry.is_current and all(path.exists() for path in self.paths)


def plan_run_batches(
    samples: pd.DataFrame | None, settings: GlmSettings, has_study_mask: bool
) -> list[tuple[RunTask, ...]]:
    """Return the runs that ``samples`` need, in batches; none for a table of maps."""
    if samples is None or RUN_DIGEST not in samples:
        return []
    code, tasks = compute_code_fingerprint("parcelwise.datasets.glm.fitting"), []
    for row in samples[samples[RUN_DIGEST] != ""].drop_duplicates("path").to_dict("records"):
        paths = [Path(row[column]) for column in ("path", "path_right") if column in row]
        fingerprint = compute_fingerprint(row[RUN_DIGEST], has_study_mask, code)
        entry = CacheEntry(paths[0].parent, fingerprint)
        tasks.append(RunTask(Run.from_cells(row), settings, has_study_mask, paths, entry))
    return list(batched(tasks, _RUNS_PER_BATCH, strict=False))


def _fit_task(fit_run: Callable[..., None], task: RunTask) -> None:
    with task.entry.open_for_update() as directory:
        fit_run(task.run, task.settings, directory / task.paths[0].name, task.has_study_mask)


def fit_runs(
    fit_run: Callable[..., None],
    tasks: Sequence[RunTask],
    study_directory: Path,
    index_path: PathLike,
) -> None:
    """Fit the runs whose betas are not current, and write the batch's index."""
    run_in_processes(partial(_fit_task, fit_run), [task for task in tasks if not task.is_current])
    write_batch_index([task.entry for task in tasks], study_directory, index_path)


def remove_outdated_betas(study_directory: Path, batches: list[tuple[RunTask, ...]]) -> None:
    """Delete the betas that the study no longer has, but no file that a user added."""
    current = {task.entry.directory for batch in batches for task in batch if task.is_current}
    for marker in list(study_directory.glob("betas/*/.fingerprint")):
        if (directory := marker.parent) not in current:
            for path in [path for pattern in _GENERATED_FILES for path in directory.glob(pattern)]:
                path.unlink()
            if not any(directory.iterdir()):
                directory.rmdir()
    for path in study_directory.glob("betas/.batches/*.json"):
        if not {study_directory / name for name in json.loads(path.read_bytes())} <= current:
            path.unlink()
