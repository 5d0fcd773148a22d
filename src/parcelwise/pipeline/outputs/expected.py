"""The fingerprint of every result: a digest of the data, settings and code that determine it.

The same fingerprints decide which outputs are stale, which jobs Snakemake reruns, and which cache
entries a job reuses.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from parcelwise import __version__
from parcelwise.datasets.tables.selection import TRANSFER_SIDE
from parcelwise.datasets.tables.table import RUN_DIGEST, list_image_files
from parcelwise.pipeline.config import Config
from parcelwise.pipeline.fingerprints import (
    compute_code_fingerprint,
    compute_columns_fingerprint,
    compute_files_fingerprint,
    compute_fingerprint,
    compute_module_fingerprint,
)
from parcelwise.pipeline.localisation.plan import LocalisationPlan
from parcelwise.pipeline.model_entries import list_estimator_modules
from parcelwise.pipeline.reporting import build_study_settings
from parcelwise.pipeline.source_config import MaskedSection
from parcelwise.pipeline.stages import (
    get_design_settings,
    get_feature_settings,
    get_outcome_settings,
    get_published_scores,
    get_score_settings,
    get_table_settings,
)
from parcelwise.pipeline.study_config import Study
from parcelwise.spaces.formats import (
    SURFACE_MASK_FILES,
    VOLUME_SPACE_FILE,
    get_space_file_name,
    list_hemisphere_files,
)

# The keys that do not affect the matrix. Any other key, including a new one, invalidates it.
_DOWNSTREAM_KEYS = {
    *("design", "group", "transfer", "splits", "test_size", "seed", "standardize", "confounds"),
    *("categorical", "tree", "levels", "parcel_means", "train_fractions", "refit"),
    *("model_entries", "map_models", "curve_models", "published", "disagreement"),
    *("permutations", "permutation_models", "permute_if_exact", "positive_class"),
    *("searchlight", "regions", "inference"),
}
_SCORE_FILES = (
    "scores.tsv",
    "summary.tsv",
    "class_scores.tsv",
    "comparisons.tsv",
    "roc.tsv",
    "units.tsv",
)
_JOBS = "parcelwise.pipeline.jobs"


def _dump_settings(section: MaskedSection, *excluded_keys: str) -> dict[str, object]:
    """Return the settings, with the contents of the mask and mesh files instead of their paths."""
    settings = section.model_dump(exclude=set(excluded_keys))
    if section.mask_path:
        settings["mask"] = compute_files_fingerprint(list_hemisphere_files(section.mask_path))
    if section.mesh_paths:
        settings["mesh"] = compute_files_fingerprint(section.mesh_paths)
    return settings


@dataclass(frozen=True)
class ExpectedOutput:
    """A file or directory that the rules can write. ``is_enabled``: the config requests it."""

    fingerprint: str
    is_enabled: bool = True


@dataclass(frozen=True, eq=False)
class SharedFingerprints:
    """The fingerprints of the results that belong to no single study."""

    config: Config
    script_directory: Path

    def compute_script_fingerprint(self, script: str, *values: object) -> str:
        """Digest the code that ``script`` runs, together with ``values``."""
        code = compute_code_fingerprint(self.script_directory / f"{script}.py")
        return compute_fingerprint(code, *values)

    @property
    def cache_location(self) -> Path:
        """The download directory; relative if it is in the project, and so moves with it."""
        path = Path(self.config.cache)
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

    @cached_property
    def components(self) -> dict[str, str]:
        """By shared tree, that of its reduced scans or its label images."""
        fingerprints = {}
        for name, tree in self.config.trees.items():
            settings = _dump_settings(tree, "scans", "labels")
            files = compute_files_fingerprint(
                file
                for path in tree.scans or tree.labels or []
                for file in list_hemisphere_files(path)
            )
            fingerprints[name] = self.compute_script_fingerprint("reduce_rest", settings, files)
        return fingerprints

    def compute_tree_fingerprint(self, name: str) -> str:
        return self.compute_script_fingerprint("build_shared_tree", self.components[name])

    def compute_table_fingerprint(self, name: str) -> str:
        table = self.config.tables[name]
        published = [get_published_scores(self.config.studies[study]) for study in table.studies]
        return self.compute_script_fingerprint("write_table", table.model_dump(), published)

    def compute_report_fingerprint(self, studies: Iterable[StudyFingerprints]) -> str:
        figures = [(study.name, study.outputs["figures"].fingerprint) for study in studies]
        tables = list(map(self.compute_table_fingerprint, self.config.tables))
        return self.compute_script_fingerprint("write_report", figures, tables, __version__)


@dataclass(frozen=True, eq=False)
class StudyFingerprints:
    """The fingerprints of one study. ``samples`` is its table, if that is a local file."""

    shared: SharedFingerprints
    name: str
    samples: pd.DataFrame | None

    @property
    def study(self) -> Study:
        return self.shared.config.studies[self.name]

    @cached_property
    def space_file(self) -> str:
        if self.samples is None:
            return VOLUME_SPACE_FILE
        return get_space_file_name(self.samples["source_file"].iloc[0])

    @property
    def fit_columns(self) -> list[str]:
        """The columns that fitting and permuting can read, except for the images' paths."""
        study = self.study
        columns = ["label", "target", "subject", "run", "volume", TRANSFER_SIDE, *study.confounds]
        optional = study.group, study.within, study.transfer.column if study.transfer else None
        return [*columns, *filter(None, optional)]

    @cached_property
    def _settings(self) -> dict[str, object]:
        return _dump_settings(self.study, "table", "test_table")

    @cached_property
    def _source(self) -> str:
        """That of the selected rows, their images and the mask."""
        study = self.study
        settings = {k: v for k, v in self._settings.items() if k not in _DOWNSTREAM_KEYS}
        rows: list[object]
        if self.samples is not None:
            columns = [
                *("path", "path_right", "volume", RUN_DIGEST, "subject", "space"),
                *("label", "target", study.within, study.test_table and TRANSFER_SIDE),
            ]
            rows = [
                compute_columns_fingerprint(self.samples, columns + ["run"] * study.by_run),
                compute_files_fingerprint(list_image_files(self.samples)),
            ]
        elif study.simulation:
            rows = [study.seed]
        else:
            rows = [self._settings["transfer"], self.shared.cache_location]
        return compute_fingerprint(settings, study.by_run, rows)

    @cached_property
    def download(self) -> str:
        source, shared = self._settings[self.study.source], self.shared
        return shared.compute_script_fingerprint("fetch_study", source, shared.cache_location)

    @cached_property
    def table(self) -> str:
        """That of all of `samples.tsv`, including unused columns and absolute paths."""
        cells = self.samples is not None and compute_columns_fingerprint(self.samples, self.samples)
        return compute_fingerprint(get_table_settings(self.study), cells, Path.cwd())

    @property
    def plan(self) -> str:
        """That of the splits, and of the check that each model can predict the outcome."""
        models = [model.spec.name for model in self.study.models.values()]
        return compute_fingerprint(self.outputs["splits.tsv"].fingerprint, models)

    @cached_property
    def tasks(self) -> dict[str, str]:
        """The settings and code of cache entries. A job adds a digest of the data that it reads."""
        study = self.study
        design = get_feature_settings(study), get_design_settings(study)
        code = compute_code_fingerprint(f"{_JOBS}.context", f"{_JOBS}.trees")
        tasks = {"trees": compute_fingerprint(design, code)}
        parcels = study.levels, study.tree, tasks["trees"]
        for name, model in study.models.items():
            modules = [f"{_JOBS}.context", f"{_JOBS}.fits"]
            modules += [f"{_JOBS}.networks"] * model.spec.is_network
            estimators = map(compute_module_fingerprint, list_estimator_modules(model.fit_settings))
            code = compute_fingerprint(compute_code_fingerprint(*modules), *estimators)
            tasks[f"fits/{name}"] = fit = compute_fingerprint(
                design, model.uses_tree and parcels, model.fit_settings, code
            )
            code = compute_code_fingerprint(f"{_JOBS}.permutations")
            test = study.permutations, name in study.fixed_prior_models
            tasks[f"permutations/{name}"] = compute_fingerprint(fit, test, code)
        return tasks

    @cached_property
    def _matrix(self) -> str:
        scripts = ["simulate_study"] if self.study.simulation else ["build_matrix"]
        scripts += ["fetch_study", "read_table"] * (self.study.source in ("neurovault", "dataset"))
        scripts += ["fit_glm"] * (self.samples is not None and RUN_DIGEST in self.samples)
        return compute_fingerprint(
            self._source, list(map(self.shared.compute_script_fingerprint, scripts))
        )

    @cached_property
    def _dataset(self) -> str:
        table = {} if self.samples is None else self.samples
        columns = compute_columns_fingerprint(table, self.fit_columns)
        return compute_fingerprint(self._matrix, columns)

    @cached_property
    def trees(self) -> str:
        return compute_fingerprint(self._dataset, self.tasks["trees"])

    @cached_property
    def _parcellation(self) -> str:
        study, shared = self.study, self.shared
        is_shared = study.tree in shared.config.trees
        tree = shared.compute_tree_fingerprint(study.tree) if is_shared else self.trees
        values = self._matrix, tree, study.tree, study.levels
        return shared.compute_script_fingerprint("cut_parcellation", *values)

    @cached_property
    def fits(self) -> dict[str, str]:
        """By model, that of its fit to any one fold."""
        return {
            name: compute_fingerprint(
                self._dataset, self.tasks[f"fits/{name}"], model.uses_tree and self._parcellation
            )
            for name, model in self.study.models.items()
        }

    @cached_property
    def localisation(self) -> LocalisationPlan:
        return LocalisationPlan(self.study, self.samples, self._dataset, self._parcellation)

    @cached_property
    def outputs(self) -> dict[str, ExpectedOutput]:
        """The study's outputs by relative path, except for the caches `fits/` and `trees/`."""
        study, outputs = self.study, dict[str, ExpectedOutput]()

        def add_output(path: str, script: str, *values: object, is_enabled: bool = True) -> str:
            fingerprint = self.shared.compute_script_fingerprint(script, *values)
            outputs[path] = ExpectedOutput(fingerprint, is_enabled)
            return fingerprint

        # `update_tables` rewrites this file if its rows are unchanged but `table` is not.
        outputs["samples.tsv"] = ExpectedOutput(self._source)
        for path in (
            self.space_file,
            *SURFACE_MASK_FILES * (self.space_file != VOLUME_SPACE_FILE),
            "matrix.npy",
            "truth.nii.gz" if study.simulation else "checks.tsv",
        ):
            outputs[path] = ExpectedOutput(self._matrix)
        design = get_design_settings(study), study.splits, study.train_fractions
        planning_code = compute_code_fingerprint("parcelwise.decoding.planning")
        add_output("splits.tsv", "plan_splits", self._dataset, design, planning_code)
        outputs["parcellation"] = ExpectedOutput(self._parcellation)

        splits, nulls = {name: (fit, study.splits) for name, fit in self.fits.items()}, {}
        maps_code = compute_code_fingerprint(f"{_JOBS}.maps")
        for name, fit in self.fits.items():
            outputs[f"models/{name}"] = ExpectedOutput(
                compute_fingerprint(fit, get_outcome_settings(study)), name in study.refit_models
            )
            values = splits[name], study.refit, maps_code, self.localisation.patterns_fingerprint
            add_output(f"maps/{name}", "write_maps", values, is_enabled=name in study.map_models)
            nulls[name] = add_output(
                f"permutations/{name}.tsv",
                "permute_labels",
                (splits[name], self.tasks[f"permutations/{name}"], study.permute_if_exact),
                is_enabled=name in study.permutation_models,
            )
        for path in ("predictions.tsv", "fits.tsv"):
            predictions = add_output(path, "collect_predictions", list(splits.items()))
        tested = [nulls[name] for name in study.permutation_models]
        for path in _SCORE_FILES:
            add_output(path, "score_predictions", predictions, tested, get_score_settings(study))
        curve = [(name, splits[name]) for name in study.curve_models], study.train_fractions
        add_output("learning_curve.tsv", "score_curve", curve, is_enabled=bool(curve[1]))
        outputs |= {
            path: ExpectedOutput(value) for path, value in self.localisation.outputs.items()
        }
        upstream = {path: output.fingerprint for path, output in outputs.items()}
        settings = asdict(build_study_settings(study, self.shared.config.trees))
        for path in ("figures", "viewer"):
            add_output(path, "draw_figures", upstream, settings)
        return outputs


def list_legacy_outputs(study_directory: Path) -> list[str]:
    """Return the per-model outputs that version 0.1, which kept no fingerprints, may have left.

    A directory that a user created under ``models/`` or ``maps/`` has neither fits nor logs.
    """
    models = {
        path.name
        for parent in ("fits", "logs/train")
        for path in study_directory.glob(f"{parent}/[!.]*")
    }
    return [
        path
        for model in sorted(models)
        for path in (f"models/{model}", f"maps/{model}", f"permutations/{model}.tsv")
    ]
