"""The checks that run before any job: model parameters, local samples tables and their splits."""

__lazy_modules__ = ["parcelwise.stats.summary"]

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.glm.expansion import check_distinct_runs, has_events, read_beta_table
from parcelwise.datasets.glm.settings import GlmSettings
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.datasets.tables.cohorts import read_cohorts
from parcelwise.datasets.tables.spreadsheet import read_cells
from parcelwise.datasets.tables.table import RUN_DIGEST, read_table
from parcelwise.decoding.planning import plan_splits
from parcelwise.model_selection.splits import Design
from parcelwise.models.construction import ESTIMATOR_TYPES
from parcelwise.pipeline.config import Config
from parcelwise.pipeline.glm_config import Glm
from parcelwise.pipeline.localisation.plan import LocalisationPlan
from parcelwise.pipeline.schema import Settings, prefix_errors
from parcelwise.pipeline.stages import get_design_settings, get_table_settings
from parcelwise.pipeline.study_config import Study
from parcelwise.stats.summary import get_positive_class

RESULTS_DIRECTORY = Path("results")


def read_user_samples(study: Study, directory: Path = RESULTS_DIRECTORY) -> pd.DataFrame:
    """Read the samples of a study whose source is a `table`, and results are in ``directory``.

    A table of runs is expanded into the betas that its GLM will write.
    """
    path, options = Path(str(study.table)), get_table_settings(study)

    def read_samples(table: Path, cells: pd.DataFrame, options: Settings) -> pd.DataFrame:
        if not (study.glm or has_events(cells)):
            return read_table(
                table, cells=cells.drop(columns=RUN_DIGEST, errors="ignore"), **options
            )
        # The runs of the two tables may have the same names.
        prefix = f"{directory}/betas/{'test_' * (table is not path)}"
        return read_beta_table(table, cells, get_glm_settings(study), prefix, **options)

    if not study.test_table:
        return read_samples(path, read_cells(path), options)
    test_path = Path(study.test_table)
    samples = read_cohorts(path, test_path, read_samples, options, study.group, study.within)
    check_distinct_runs(samples)
    return samples


def get_glm_settings(study: Study) -> GlmSettings:
    return GlmSettings(**(study.glm or Glm.model_validate({})).model_dump())


def plan_study_splits(study: Study, samples: pd.DataFrame) -> pd.DataFrame:
    """Return the table of splits, having checked that the models and the design fit ``samples``."""
    outcome = get_outcome_column(samples)
    for name, model in study.models.items():
        if not getattr(model.spec, ESTIMATOR_TYPES[outcome]):
            raise InputError(
                f"The model '{name}' cannot predict a `{outcome}` column. "
                "Remove it from `models`; fgl, linear, svm and vbk predict both."
            )
    if study.positive_class is not None:
        get_positive_class(sort_naturally(samples.get("label", [])), study.positive_class)
    design = Design(**get_design_settings(study))
    arguments = study.splits, study.train_fractions, study.by_run
    return plan_splits(
        samples,
        design,
        *arguments,
        study.confounds,
        study.categorical,
        by_subject=study.standardize == "subject",
    )


def run_preflight_checks(config: Config) -> dict[str, pd.DataFrame]:
    """Raise an :class:`InputError` for input on which a job is certain to fail.

    Return the samples of each study that has a `table`, which are slow to read for many runs.
    """
    tables = {}
    for name, study in config.studies.items():
        with prefix_errors(f"Study '{name}'"):
            outcome = samples = None
            _check_input_locations(
                [study.table, study.test_table, study.mask_path, *study.mesh_paths], config
            )
            if study.table:
                samples = tables[name] = read_user_samples(study, RESULTS_DIRECTORY / name)
                outcome = get_outcome_column(samples)
                with prefix_errors(study.table):
                    plan_study_splits(study, samples)
            for model in study.models.values():
                model.check_parameters(outcome)
            _check_input_locations(LocalisationPlan(study, samples).check_settings(), config)
    for name, tree in config.trees.items():
        with prefix_errors(f"Tree '{name}'"):
            _check_input_locations([tree.mask_path, *(tree.labels or [])], config)
    return tables


def _check_input_locations(paths: Iterable[str | None], config: Config) -> None:
    """Reject input files that this run could overwrite or remove as stale outputs."""
    for path, name in product(filter(None, paths), config.studies):
        directory = RESULTS_DIRECTORY / name
        if Path(path).resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"{path} is an input, but the run writes and removes files in {directory}. "
                "Move or copy it elsewhere, or rename that study."
            )
