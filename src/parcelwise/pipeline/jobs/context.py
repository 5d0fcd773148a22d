"""The settings and data that all jobs on the folds of one study share."""

__lazy_modules__ = [
    "parcelwise.datasets.dataset",
    "parcelwise.decoding.preprocessing",
    "parcelwise.model_selection.splits",
]

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from parcelwise.core.tsv import read_text_columns
from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Design, Split
from parcelwise.pipeline.fingerprints import (
    compute_columns_fingerprint,
    compute_files_fingerprint,
    compute_fingerprint,
)
from parcelwise.pipeline.outputs.cache import CacheEntry
from parcelwise.spaces.formats import find_space_file


@dataclass(frozen=True, eq=False)
class StudyContext:
    """A study's settings in built-in types, so that a job imports only what its work needs.

    Attributes
    ----------
    feature_settings, design_settings : the arguments of ``Preprocessor`` and ``Design``
    fit_settings : by model, the arguments of ``FitSettings``
    has_split_trees : whether parcels come from each fold's tree, and not from `parcellation/`
    task_fingerprints, fit_columns : see ``StudyFingerprints``
    """

    directory: Path
    feature_settings: dict[str, Any]
    design_settings: dict[str, Any]
    fit_settings: dict[str, dict[str, Any]]
    levels: list[int] | None
    has_split_trees: bool
    map_models: list[str]
    permutation_count: int
    permute_if_exact: bool
    fixed_prior_models: list[str]
    task_fingerprints: dict[str, str]
    fit_columns: list[str]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties, so that a spawned worker maps the matrix itself."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def _data_paths(self) -> list[Path]:
        directory = self.directory
        return [directory / "samples.tsv", directory / "matrix.npy", find_space_file(directory)]

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.load(*self._data_paths)

    @cached_property
    def design(self) -> Design:
        return Design(**self.design_settings)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(self.dataset, **self.feature_settings)

    def make_splits(self, fold: str) -> list[Split]:
        return self.design.make_splits(self.dataset.samples, fold)

    @cached_property
    def data_fingerprint(self) -> str:
        """That of the files that this job reads. The user's table may have changed since."""
        samples_path, *paths = self._data_paths
        table = read_text_columns(samples_path)
        # Permutations depend on which rows share a file, but not on its path.
        indices: dict[str, int] = {}
        files = [indices.setdefault(file, len(indices)) for file in table["path"]]
        return compute_fingerprint(
            compute_columns_fingerprint(table, self.fit_columns),
            compute_files_fingerprint(paths),
            files,
        )

    @cached_property
    def _parcellation_fingerprint(self) -> str:
        return compute_files_fingerprint(sorted(self.directory.glob("parcellation/level*")))

    def get_entry(self, path: str, task: str, model: str | None = None) -> CacheEntry:
        """Return the cache entry at the relative ``path`` for a key of ``task_fingerprints``."""
        parts = [self.task_fingerprints[task], self.data_fingerprint]
        if model and self.fit_settings[model]["tree"] and not self.has_split_trees:
            parts.append(self._parcellation_fingerprint)
        return CacheEntry(self.directory / path, compute_fingerprint(*parts))
