"""A study's spatial analyses: their checks, job settings, outputs and fingerprints."""

__lazy_modules__ = ["parcelwise.models.external", "parcelwise.datasets.atlases"]

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from glob import escape, glob
from pathlib import Path

import pandas as pd

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.datasets.atlases import find_names_table, read_names_table
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.decoding.local.estimator_names import REGRESSOR_NAMES
from parcelwise.models.external import probe_estimator
from parcelwise.pipeline.fingerprints import (
    compute_code_fingerprint,
    compute_files_fingerprint,
    compute_fingerprint,
    compute_module_fingerprint,
)
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.localisation.config import Inference, LocalAnalysis, Regions
from parcelwise.pipeline.localisation.jobs import LocalisationJobs
from parcelwise.pipeline.localisation.settings import (
    SUBJECT_PLACEHOLDER,
    TREE_ATLAS,
    AtlasFiles,
    RegionSettings,
    ScoringSettings,
)
from parcelwise.pipeline.model_entries import iter_class_modules, parse_exponents
from parcelwise.pipeline.schema import prefix_errors
from parcelwise.pipeline.stages import get_design_settings, get_feature_settings
from parcelwise.pipeline.study_config import TRAINING_TREE, Study
from parcelwise.spaces.formats import list_hemisphere_files
from parcelwise.stats.spatial.corrections import Correction

_SAMPLES_PER_JOB, _MAX_DEFAULT_JOBS = 500, 16


def _list_atlas_files(pattern: str) -> list[str]:
    return sorted(glob(escape(pattern).replace(SUBJECT_PLACEHOLDER, "*")))  # noqa: PTH207


def _resolve_atlas(section: Regions | Inference | None) -> AtlasFiles | None:
    if section is None or section.atlas is None or section.atlas == TREE_ATLAS:
        return None
    names = section.names or find_names_table(_list_atlas_files(section.atlas)[0])
    return AtlasFiles(section.atlas, str(names) if names else None)


def _compute_labels_fingerprint(atlas: AtlasFiles | None) -> str:
    paths = _list_atlas_files(atlas.path) if atlas else []
    return compute_files_fingerprint(file for path in paths for file in list_hemisphere_files(path))


def _compute_atlas_fingerprint(atlas: AtlasFiles | None) -> str:
    names = compute_files_fingerprint([atlas.names_path] if atlas and atlas.names_path else [])
    return compute_fingerprint(_compute_labels_fingerprint(atlas), names)


def _compute_modules_fingerprint(*names: str) -> str:
    modules = (f"parcelwise.pipeline.localisation.{name}" for name in ("study", "settings", *names))
    return compute_code_fingerprint(*modules)


@dataclass(frozen=True, eq=False)
class LocalisationPlan:
    """``samples`` is the study's table, if that is known before any job has run.

    The fingerprints are those of the study's dataset, and of its `parcellation/`.
    """

    study: Study
    samples: pd.DataFrame | None
    dataset_fingerprint: str = ""
    parcellation_fingerprint: str = ""

    @property
    def correction(self) -> Correction:
        inference = self.study.inference
        return Correction(inference.correction, inference.alpha, inference.cluster_threshold)

    @cached_property
    def _region_atlas(self) -> AtlasFiles | None:
        return _resolve_atlas(self.study.regions)

    @cached_property
    def _naming_atlas(self) -> AtlasFiles | None:
        return _resolve_atlas(self.study.inference) or self._region_atlas

    @property
    def reads_parcellation(self) -> bool:
        """Whether the regions are those of a tree that the study does not build itself."""
        study = self.study
        return bool(study.regions and not self._region_atlas and study.tree != TRAINING_TREE)

    @property
    def searchlight_parts(self) -> list[str]:
        """The output directories of the jobs that share the spheres."""
        if not (searchlight := self.study.searchlight):
            return []
        sample_count = 1 if self.samples is None else len(self.samples)
        count = math.ceil(sample_count / _SAMPLES_PER_JOB) if searchlight.is_fast else math.inf
        count = searchlight.jobs or int(min(count, _MAX_DEFAULT_JOBS))
        return [f"permutations/searchlight/{index + 1}-of-{count}" for index in range(count)]

    def get_scoring_settings(self, key: str) -> ScoringSettings:
        """``key`` is "searchlight" or "regions"."""
        section: LocalAnalysis = getattr(self.study, key)
        count = section.count_permutations(self.study.permutations)
        stores_maps = key == "searchlight" and self.correction.needs_maps and count > 0
        parameters = parse_exponents(section.settings)
        return ScoringSettings(section.estimator, parameters, self.study.splits, count, stores_maps)

    def get_region_settings(self, directory: Path) -> RegionSettings:
        parcellation = directory / "parcellation" if self.reads_parcellation else None
        return RegionSettings(self._region_atlas, self.study.levels, parcellation)

    def create_jobs(self, context: StudyContext) -> LocalisationJobs:
        count = self.study.inference.pattern_permutations
        return LocalisationJobs(context, self.correction, self._naming_atlas, count, self._tasks)

    def _compute_task_fingerprint(self, module: str, *values: object) -> str:
        design = get_feature_settings(self.study), get_design_settings(self.study)
        return compute_fingerprint(design, _compute_modules_fingerprint(module), *values)

    def _compute_scores_fingerprint(self, key: str, *values: object) -> str:
        settings = self.get_scoring_settings(key)
        if settings.is_external:
            modules = iter_class_modules(settings.estimator, settings.parameters)
            values += tuple(map(compute_module_fingerprint, modules))
        return self._compute_task_fingerprint("scoring", asdict(settings), *values)

    @cached_property
    def _tasks(self) -> dict[str, str]:
        tasks = {"patterns": self._compute_task_fingerprint("patterns")}
        if self.study.regions:
            tree = self.study.levels, self.reads_parcellation and self.parcellation_fingerprint
            atlas, code = self._region_atlas, _compute_modules_fingerprint("regions")
            regions = _compute_labels_fingerprint(atlas) if atlas else tree
            tasks["regions"] = self._compute_scores_fingerprint("regions", regions, code)
        return tasks

    @cached_property
    def _inference_fingerprint(self) -> str:
        atlas = _compute_atlas_fingerprint(self._naming_atlas)
        code = _compute_modules_fingerprint("results")
        return compute_fingerprint(self.dataset_fingerprint, asdict(self.correction), atlas, code)

    @property
    def patterns_fingerprint(self) -> str:
        """That of the p-values and clusters in each model's `maps/`."""
        counts = self.study.inference.pattern_permutations, self.study.permutations
        return compute_fingerprint(self._tasks["patterns"], counts, self._inference_fingerprint)

    @cached_property
    def outputs(self) -> dict[str, str]:
        """The fingerprint of each output that the config requests, by relative path."""
        outputs = {}
        if searchlight := self.study.searchlight:
            values = searchlight.radius, self.dataset_fingerprint
            scores = self._compute_scores_fingerprint("searchlight", *values)
            outputs = dict.fromkeys(self.searchlight_parts, scores)
            code = _compute_modules_fingerprint("searchlight")
            outputs["searchlight"] = compute_fingerprint(scores, code, self._inference_fingerprint)
        if self.study.regions:
            atlas = _compute_atlas_fingerprint(self._region_atlas)
            regions = compute_fingerprint(
                self._tasks["regions"], atlas, self._inference_fingerprint
            )
            outputs |= dict.fromkeys(["regions", "regions.tsv"], regions)
        return outputs

    def check_settings(self) -> list[str]:
        """Raise an :class:`InputError` if a job is certain to fail, and return the input files."""
        for key in ("searchlight", "regions"):
            if getattr(self.study, key):
                with prefix_errors(key):
                    self._check_estimator(self.get_scoring_settings(key))
        atlases = set(filter(None, [self._region_atlas, self._naming_atlas]))
        for atlas in atlases:
            if atlas.names_path:
                read_names_table(atlas.names_path)
            if atlas.is_per_unit:
                self._check_unit_atlases(atlas)
        return [path for atlas in atlases for path in (atlas.path, atlas.names_path) if path]

    def _check_estimator(self, settings: ScoringSettings) -> None:
        if settings.is_external:
            is_classifier, _ = probe_estimator(settings.estimator, settings.parameters)
            outcomes = ["label" if is_classifier else "target"]
        else:
            outcomes = ["label"] + ["target"] * (settings.estimator in REGRESSOR_NAMES)
        if (
            self.samples is not None
            and (outcome := get_outcome_column(self.samples)) not in outcomes
        ):
            raise InputError(
                f"the estimator '{settings.estimator}' cannot predict a `{outcome}` column. "
                "Choose another; ridge predicts both labels and targets."
            )

    def _check_unit_atlases(self, atlas: AtlasFiles) -> None:
        if not (within := self.study.within):
            raise InputError(f"{atlas.path} has {SUBJECT_PLACEHOLDER}, which needs `within`.")
        units = [] if self.samples is None else self.samples[within].unique()
        missing = [path for path in map(atlas.get_path, units) if not Path(path).is_file()]
        raise_input_errors(f"each {within} needs an atlas. Add these files:", missing)
