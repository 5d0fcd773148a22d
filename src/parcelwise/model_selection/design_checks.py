"""Rejection of designs whose score would be biased although every split can be fitted."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.samples import encode_outcome, get_outcome_column
from parcelwise.datasets.tables.selection import SOURCE_TABLE
from parcelwise.model_selection.splits import Design, Split

# Proportions of the outcome's variance that must lie within runs. A target's is lower, because
# subjects often differ in their mean rating.
_MIN_WITHIN_RUN_VARIANCE = {"label": 0.5, "target": 0.1}
# The stricter limit applies once this proportion of the maps is in runs with a constant outcome.
_MAX_CONSTANT_PROPORTION, _STRICT_WITHIN_RUN_VARIANCE = 0.25, 0.7
_MIN_WITHIN_SUBJECT_VARIANCE = {"label": 0.25, "target": 0.1}
_MAX_POOLED_SPLIT_COUNT = 50
_MAX_LISTED_NAMES = 5


def _format_names(names: set[str]) -> str:
    formatted = ", ".join(f"'{name}'" for name in sort_naturally(names)[:_MAX_LISTED_NAMES])
    return formatted + ", ..." * (len(names) > _MAX_LISTED_NAMES)


def _iter_units(samples: pd.DataFrame, design: Design) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    """Yield each unit's description, and its rows: one table, or one per side of a transfer."""
    masks = design.get_transfer_masks(samples)[: 2 if design.transfer else 1]
    for unit, rows in design.get_units(samples).items():
        description = f" of {design.within} '{unit}'" if unit else ""
        yield description, [samples.iloc[rows[mask[rows]]] for mask in masks]


def check_transfer_classes(samples: pd.DataFrame, design: Design) -> None:
    """Reject a transfer that tests classes which the model could never predict."""
    if design.transfer is None or get_outcome_column(samples) != "label":
        return
    key = "`test_table`" if SOURCE_TABLE in samples else "`transfer`"
    all_trained, all_tested = set[str](), set[str]()
    for unit, sides in _iter_units(samples, design):
        trained, tested = (set(side["label"].astype(str)) for side in sides)
        if trained and tested and not trained & tested:
            raise InputError(
                f"With {key}, the sides have no class in common: the training maps{unit} have "
                f"{_format_names(trained)}, and the test maps {_format_names(tested)}. Map "
                "corresponding classes to one name with `relabel`, as in "
                "`relabel: {heat: high, rejection: high, warmth: low, friend: low}`."
            )
        all_trained |= trained
        all_tested |= tested
    if untrained := all_tested - all_trained:
        raise InputError(
            f"{key} tests on {_format_names(untrained)}, which no training map has and the "
            f"model could never predict. Map each to one of {_format_names(all_trained)} with "
            "`relabel`, or exclude it with `drop`."
        )


def check_within_run_variance(samples: pd.DataFrame, design: Design) -> None:
    """Reject `standardize: run` where subtracting each run's mean would remove the effect."""
    outcome = get_outcome_column(samples)
    for unit, sides in _iter_units(samples, design):
        for side in sides:
            if side[outcome].nunique() < 2:
                continue
            run_ids = side.groupby(["subject", "run"]).ngroup()
            is_constant = side[outcome].groupby(run_ids).transform("nunique") == 1
            proportions = _compute_within_run_variance(side[outcome], run_ids)
            is_strict = is_constant.mean() > _MAX_CONSTANT_PROPORTION
            limit = _STRICT_WITHIN_RUN_VARIANCE if is_strict else _MIN_WITHIN_RUN_VARIANCE[outcome]
            if proportions.min() >= limit:
                continue
            name = f"class '{proportions.idxmin()}'" if outcome == "label" else "the target"
            example = ""
            if is_constant.any():
                subject, run = side.loc[is_constant, ["subject", "run"]].iloc[0]
                example = f", such as run '{run}' of subject '{subject}'"
            raise InputError(
                "`standardize: run` subtracts each run's mean, which would remove the effect to "
                f"decode: {1 - proportions.min():.0%} of the variance of {name} is between runs. "
                f"{run_ids[is_constant].nunique()} of the {run_ids.nunique()} runs{unit} have a "
                f"single {outcome}{example}. Use `standardize: image` or `none`, or `drop` the "
                f"runs in which the {outcome} is almost constant."
            )


def _compute_within_run_variance(values: pd.Series, run_ids: pd.Series) -> pd.Series:
    """Return the within-run proportion of the variance of a target, or of each class indicator."""
    if values.name == "target":
        residuals = values - values.groupby(run_ids).transform("mean")
        return pd.Series([residuals.var() / values.var()])
    run_sizes = values.groupby(run_ids).transform("size")
    run_proportions = values.groupby([run_ids, values]).transform("size") / run_sizes
    return (1 - run_proportions).groupby(values).mean() / (1 - values.value_counts(normalize=True))


def check_within_subject_variance(samples: pd.DataFrame, splits: Sequence[Split]) -> None:
    """Reject `standardize: subject` where subtracting the subjects' means would remove the effect.

    A subject's training maps and its test maps are centred separately.
    """
    outcome, (y, _) = get_outcome_column(samples), encode_outcome(samples)
    subject_ids, subjects = pd.factorize(samples["subject"])
    remedy = "Use `standardize: image` or `none`"
    if any(np.isin(subject_ids[split.test], subject_ids[split.train]).any() for split in splits):
        remedy += f", or hold out a `group` whose values each have every {outcome}"
    sides: dict[tuple[str, str], list[np.ndarray]] = {}
    for split in splits:
        sides.setdefault((split.unit, "training"), []).append(split.train)
        sides.setdefault((split.unit, "test"), []).append(split.test)
    for (_, side), row_sets in sides.items():
        counts = (np.bincount(subject_ids[rows]) for rows in row_sets)
        if names := {name for count in counts for name in subjects[np.flatnonzero(count == 1)]}:
            raise InputError(
                "`standardize: subject` subtracts each subject's mean map, which would erase the "
                f"maps of the subjects that have a single {side} map: {_format_names(names)}. "
                f"{remedy}, or `drop` these subjects."
            )
        row_sets = row_sets[:: 1 + len(row_sets) // _MAX_POOLED_SPLIT_COUNT]
        ids = [index * len(subjects) + subject_ids[rows] for index, rows in enumerate(row_sets)]
        proportion = _compute_least_within_variance(
            y[np.concatenate(row_sets)], np.concatenate(ids)
        )
        if proportion < _MIN_WITHIN_SUBJECT_VARIANCE[outcome]:
            name = "a contrast between the classes" if outcome == "label" else "the target"
            raise InputError(
                "`standardize: subject` subtracts each subject's mean map, which would remove the "
                f"effect to decode: in the {side} sets, {1 - proportion:.0%} of the variance of "
                f"{name} is between subjects. {remedy}."
            )


def _compute_least_within_variance(y: np.ndarray, group_ids: np.ndarray) -> float:
    """Return the within-group proportion of the variance of a target, or of the worst contrast."""
    if y.dtype.kind == "f":
        target = pd.Series(y, name="target")
        return float(_compute_within_run_variance(target, pd.Series(group_ids)).fillna(0).min())
    counts = pd.crosstab(group_ids, y).to_numpy()
    # The singular values are 1, then the canonical correlations between classes and groups.
    scaled = counts / np.sqrt(np.outer(counts.sum(axis=1), counts.sum(axis=0)))
    correlations = np.linalg.svd(scaled, compute_uv=False)[1:]
    return float(1 - correlations.max(initial=0) ** 2) if counts.shape[1] > 1 else 0


def compute_multi_echo_ids(samples: pd.DataFrame) -> np.ndarray | None:
    """Return an id common to the echoes of each map, or None if no map has several echoes."""
    if "path" not in samples or not samples["path"].str.contains("_echo-", regex=False).any():
        return None
    keys = [samples["subject"], samples["path"].str.replace(r"_echo-\d+", "", regex=True)]
    keys += [samples["volume"].fillna(0)] if "volume" in samples else []
    return samples.groupby(keys).ngroup().to_numpy()
