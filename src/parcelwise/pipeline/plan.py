"""How the folds and models of a study are divided into batches, each of which is one job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path

import pandas as pd

from parcelwise.model_selection.splits import Design, format_fold_name, parse_fold
from parcelwise.pipeline.jobs.batches import Batch
from parcelwise.pipeline.jobs.betas import RunTask, plan_run_batches
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.jobs.limits import SizeLimits
from parcelwise.pipeline.outputs.expected import SharedFingerprints, StudyFingerprints
from parcelwise.pipeline.preflight import RESULTS_DIRECTORY, get_glm_settings, read_user_samples
from parcelwise.pipeline.schema import Settings
from parcelwise.pipeline.stages import get_design_settings, get_feature_settings
from parcelwise.pipeline.study_config import TRAINING_TREE, Study

_MAX_SMALL_SAMPLE_COUNT = 1000
_FOLDS_PER_BATCH, _FOLDS_PER_FAST_BATCH = 10, 50
_MAX_NAME_LENGTH = 100


def parse_fold_range(fold_range: str) -> list[str]:
    """Return the folds of a range such as "0-9" or "0_0.5-9_0.5"."""
    (first, fraction), (last, _) = map(parse_fold, fold_range.split("-"))
    return [format_fold_name(index, fraction) for index in range(first, last + 1)]


def _format_fold_ranges(split_count: int, fraction: float | None, batch_size: int) -> list[str]:
    folds = [format_fold_name(index, fraction) for index in range(split_count)]
    return [f"{part[0]}-{part[-1]}" for part in batched(folds, batch_size, strict=False)]


@dataclass(frozen=True, eq=False)
class StudyPlan:
    """The batches of one study. They do not depend on the number of cores.

    ``checked_samples`` is the study's result of `run_preflight_checks`, if this process ran them.
    """

    shared: SharedFingerprints
    name: str
    checked_samples: pd.DataFrame | None = None

    @property
    def study(self) -> Study:
        return self.shared.config.studies[self.name]

    @property
    def directory(self) -> Path:
        return RESULTS_DIRECTORY / self.name

    @cached_property
    def samples(self) -> pd.DataFrame | None:
        """The samples, if they are known before any job has run."""
        if self.checked_samples is None and self.study.table:
            return read_user_samples(self.study, self.directory)
        return self.checked_samples

    @cached_property
    def run_batches(self) -> list[tuple[RunTask, ...]]:
        """The BOLD runs of each job of the GLM."""
        study = self.study
        return plan_run_batches(self.samples, get_glm_settings(study), study.mask is not None)

    @cached_property
    def fingerprints(self) -> StudyFingerprints:
        return StudyFingerprints(self.shared, self.name, self.samples)

    @property
    def space_path(self) -> str:
        return f"{self.directory}/{self.fingerprints.space_file}"

    @property
    def has_split_trees(self) -> bool:
        """Whether parcels come from each fold's tree, and not from `parcellation/`."""
        return self.study.tree == TRAINING_TREE

    @cached_property
    def split_count(self) -> int | None:
        """The number of splits, unless that depends on a table that a job has to produce."""
        study = self.study
        if self.samples is not None:
            return Design(**get_design_settings(study)).count_splits(self.samples, study.splits)
        return study.splits if study.design in ("holdout", "kfold") else None

    @property
    def _is_small(self) -> bool:
        if self.samples is None:
            return self.study.dataset is not None
        return len(self.samples) <= _MAX_SMALL_SAMPLE_COUNT

    def _is_fast(self, model: str) -> bool:
        spec = self.study.models[model].spec
        return spec.is_threaded and spec.relative_fit_time == 1 and not self.requests_gpu(model)

    def _get_device(self, model: str) -> str:
        """Return the model's `device`. A CPU fits a small study sooner than a GPU job starts."""
        entry = self.study.models[model]
        device = str(entry.parameters.get("device", "auto" if entry.spec.is_network else "cpu"))
        has_short_fit = self._is_small and entry.spec.relative_fit_time == 1
        return "cpu" if device == "auto" and has_short_fit else device

    def requests_gpu(self, model: str) -> bool:
        prefixes = ("cuda",) if self.study.models[model].spec.is_external else ("cuda", "auto")
        return self._get_device(model).startswith(prefixes)

    def permutes_on_gpu(self, model: str) -> bool:
        """The default test is either short or replaced by the held-out test, so it needs none."""
        return self.requests_gpu(model) and not self.study.permute_if_exact

    def _get_fit_settings(self, model: str, has_gpu: bool) -> Settings:
        """A job without a GPU request must not use one that its node happens to have."""
        entry = self.study.models[model]
        has_device = entry.spec.is_network or "device" in entry.parameters
        if entry.spec.is_external or not has_device:
            return entry.fit_settings
        settings = entry.parameters | {"device": self._get_device(model) if has_gpu else "cpu"}
        return entry.fit_settings | {"settings": settings}

    def group_models(self, models: Iterable[str]) -> dict[str, list[str]]:
        """Return the models of each job by name. Fast ones share a job, and its preprocessing."""
        groups = {model: [model] for model in models}
        if fast := [model for model in groups if self._is_fast(model)]:
            groups = {model: [model] for model in groups if model not in fast}
            groups[",".join(fast)[:_MAX_NAME_LENGTH]] = fast
        return groups

    def _get_groups(self, fraction: float | None) -> dict[str, list[str]]:
        return self.group_models(self.study.curve_models if fraction else self.study.models)

    def _get_batch_size(self, model: str) -> int:
        if self.study.models[model].spec.is_network or self.requests_gpu(model):
            return _FOLDS_PER_BATCH
        if not self._is_small:
            return 1
        return _FOLDS_PER_FAST_BATCH if self._is_fast(model) else _FOLDS_PER_BATCH

    def list_fit_indexes(
        self, models: Iterable[str], split_count: int, fraction: float | None = None
    ) -> list[str]:
        """Return the outputs of the jobs that fit ``models`` to all splits."""
        return [
            f"{self.directory}/fits/.batches/{name}/{folds}.json"
            for name, group in self._get_groups(fraction).items()
            if not set(group).isdisjoint(models)
            for folds in _format_fold_ranges(split_count, fraction, self._get_batch_size(group[0]))
        ]

    def list_tree_indexes(self, split_count: int) -> list[str]:
        """Return the outputs of the jobs that build the trees of all splits."""
        tree_count = split_count * (self.has_split_trees and self.study.uses_parcels)
        ranges = _format_fold_ranges(tree_count, None, _FOLDS_PER_BATCH)
        return [f"{self.directory}/trees/.batches/{folds}.json" for folds in ranges]

    def get_batch_models(self, group_name: str, fold_range: str) -> list[str]:
        return self._get_groups(parse_fold(fold_range.partition("-")[0])[1])[group_name]

    def is_permuted_with_fits(self, model: str) -> bool:
        """Whether the jobs that fit ``model`` also cache its permutations."""
        study = self.study
        is_default = study.permute_if_exact and model in study.permutation_models
        return self._is_small and is_default and not self.requests_gpu(model)

    def create_batch(self, models: Sequence[str], folds: list[str]) -> Batch:
        specs = [self.study.models[model].spec for model in models]
        fast = [model for model in models if self._is_small and self._is_fast(model)]
        is_first = "0" in folds
        jobs = self.fingerprints.localisation.create_jobs(self.context)
        has_maps = not set(fast).isdisjoint(self.study.map_models)
        tests_patterns = is_first and has_maps and jobs.has_fast_pattern_test
        return Batch(
            self.context,
            folds,
            list(models),
            is_network=any(spec.is_network for spec in specs),
            is_threaded=all(spec.is_threaded for spec in specs),
            refit_models=[m for m in fast if m in self.study.refit_models and is_first],
            permutation_models=[
                m for m in fast if self.is_permuted_with_fits(m) and folds[0].isdigit()
            ],
            update_patterns=jobs.update_pattern_nulls if tests_patterns else None,
        )

    def create_permutation_batch(self, model: str, folds: list[str]) -> Batch:
        fit_settings = {model: self._get_fit_settings(model, self.permutes_on_gpu(model))}
        context = replace(self.context, fit_settings=fit_settings)
        return replace(self.create_batch([model], folds), context=context, update_patterns=None)

    @cached_property
    def context(self) -> StudyContext:
        study = self.study
        return StudyContext(
            self.directory,
            get_feature_settings(study),
            get_design_settings(study),
            {
                model: self._get_fit_settings(model, self.requests_gpu(model))
                for model in study.models
            },
            study.levels,
            self.has_split_trees,
            study.map_models,
            study.permutations,
            study.permute_if_exact,
            study.fixed_prior_models,
            self.fingerprints.tasks,
            self.fingerprints.fit_columns,
        )

    @property
    def limits(self) -> SizeLimits:
        study = self.study
        specs = [model.spec for model in study.models.values()]
        memory_gb = self.shared.config.memory_gb
        return SizeLimits(
            study.levels or [],
            study.within,
            study.parcel_means,
            specs,
            memory_gb,
            study.needs_geometry,
        )
