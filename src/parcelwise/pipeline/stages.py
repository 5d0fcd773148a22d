"""The subset of a study's settings that each stage receives, so that no other key reruns it.

The values have built-in types, since Snakemake does not record other types in `params`.
"""

from parcelwise.datasets.samples import NO_GROUP
from parcelwise.datasets.tables.selection import TRANSFER_SIDE
from parcelwise.model_selection.splits import get_train_fraction
from parcelwise.pipeline.schema import Settings
from parcelwise.pipeline.study_config import Study


def get_table_settings(study: Study) -> Settings:
    """Return the arguments of :func:`read_table`."""
    columns = [study.group, study.within] + ["run"] * study.by_run
    keys = {"label", "target", "keep", "drop", "relabel", "transfer", "confounds", "categorical"}
    return study.model_dump(include=keys) | {
        "columns": [name for name in columns if name not in (None, NO_GROUP)],
        "uniform_columns": _list_uniform_columns(study),
    }


def _list_uniform_columns(study: Study) -> list[str]:
    """Return the columns that must be constant, unless the config uses them."""
    if not study.neurovault:
        return []
    used_columns = (study.label, study.within, study.transfer and study.transfer.column)
    return [name for name in ("map_type", "analysis_level") if name not in used_columns]


def get_feature_settings(study: Study) -> Settings:
    """Return the arguments of :class:`Preprocessor`."""
    keys = {"standardize", "confounds", "categorical", "smoothing_fwhm", "within"}
    return study.model_dump(include=keys) | {
        "derived_mask": study.mask is None and not study.simulation
    }


def get_design_settings(study: Study) -> Settings:
    """Return the arguments of :class:`Design`."""
    return study.model_dump(include={"group", "within", "seed"}) | {
        "kind": study.design,
        "test_size": study.test_size if study.design in ("holdout", "transfer") else 0,
        "transfer": _resolve_transfer(study),
        # Only k-fold splits depend on the number of splits, so adding one keeps the others valid.
        "k": study.splits if study.design == "kfold" else None,
    }


def get_score_settings(study: Study) -> Settings:
    return {
        "design": get_design_settings(study),
        "is_series": study.by_run,
        "permutation_count": study.permutations,
        "is_centred": study.standardize == "subject",
        "positive_class": study.positive_class,
        "compared_models": study.main_models,
    }


def get_outcome_settings(study: Study) -> Settings:
    """Return what a saved model needs to score a table as the study did."""
    keys = {"label", "target", "relabel", "positive_class"}
    return study.model_dump(include=keys, exclude_defaults=True)


def _resolve_transfer(study: Study) -> Settings | None:
    """Split by side if the column's values are renamed, or would each contain a single class."""
    by_side = {"column": TRANSFER_SIDE, "train": ["train"], "test": ["test"]}
    if study.test_table or study.transfer is None:
        return by_side if study.test_table else None
    if study.transfer.column in ("run", study.label or "label") and not study.simulation:
        return by_side
    return study.transfer.model_dump()


def get_published_curves(study: Study) -> dict[str, dict[float, float]]:
    """Return the published scores of each model by training fraction."""
    return {
        model: {float(fraction): score for fraction, score in scores.items()}
        if isinstance(scores, dict)
        else {get_train_fraction(study.test_size): scores}
        for model, scores in study.published.items()
    }


def get_published_scores(study: Study) -> dict[str, float]:
    """Return the published score of each model that has one for the full training set."""
    fraction, curves = get_train_fraction(study.test_size), get_published_curves(study)
    return {model: curve[fraction] for model, curve in curves.items() if fraction in curve}
