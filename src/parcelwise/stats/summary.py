"""The tables that summarise a study: one row for each model, unit or point of an ROC curve."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.stats.discrimination import (
    compute_auc,
    compute_forced_choice,
    compute_roc_curve,
    get_class_evidence,
    list_ranked_sets,
)
from parcelwise.stats.inference import (
    Estimate,
    ScoreAggregator,
    compute_proportion_interval,
    compute_wilson_interval,
    estimate_score,
    estimate_statistic,
)
from parcelwise.stats.permutation_tests import WHOLE_STUDY, ChanceTest
from parcelwise.stats.prevalence import compute_prevalence_interval, estimate_prevalence
from parcelwise.stats.scores import (
    compute_mean_recalls,
    get_classes,
    get_primary_metric,
    get_split_keys,
    score_predictions,
)

_PREVALENCE_ALPHA = 0.05


def get_positive_class(classes: Sequence[str], requested: object = None) -> str | None:
    """Return the positive one of two ``classes``; otherwise there is none."""
    if requested is None:
        return classes[1] if len(classes) == 2 else None
    if len(classes) != 2:
        raise InputError(f"`positive_class` needs two classes, not {len(classes)}. Remove it.")
    if str(requested) not in classes:
        suggestion = format_suggestion(str(requested), classes)
        raise InputError(f"`positive_class` is '{requested}', which is not a class. {suggestion}")
    return str(requested)


def summarise_scores(
    predictions: pd.DataFrame,
    fits: pd.DataFrame,
    tests: Mapping[str, ChanceTest],
    positive_class: object = None,
    is_centred: bool = False,
) -> pd.DataFrame:
    """Return a row for each model: its scores, their intervals, and its test against chance."""
    rows = []
    for model, model_rows in predictions.groupby("model", sort=False):
        test = tests.get(str(model))
        row = {"model": model} | _summarise_rows(
            model_rows, fits["n_train"].mean(), positive_class, is_centred
        )
        row |= {
            "n_fits": model_rows.groupby(get_split_keys(model_rows)).ngroups,
            "test": test and test.name,
            "n_permutations": test.permutation_count if test else 0,
            "p_value": test.p_values[WHOLE_STUDY] if test else np.nan,
            "min_p_value": test.min_p_values[WHOLE_STUDY] if test else np.nan,
        }
        rows.append(row | (_summarise_prevalence(test) if test else {}))
    return pd.DataFrame(rows)


def summarise_units(
    predictions: pd.DataFrame,
    fits: pd.DataFrame,
    tests: Mapping[str, ChanceTest],
    positive_class: object = None,
    is_centred: bool = False,
) -> pd.DataFrame:
    """Return a row for each model and unit, as `summarise_scores` does for the study."""
    if "unit" not in predictions:
        return pd.DataFrame(columns=["model", "unit", get_primary_metric(predictions), "p_value"])
    rows, train_sizes = [], fits.groupby("unit")["n_train"].mean()
    for (model, unit), unit_rows in predictions.groupby(["model", "unit"], sort=False):
        row = _summarise_rows(unit_rows, train_sizes[unit], positive_class, is_centred)
        p_value = tests[str(model)].p_values[str(unit)] if model in tests else np.nan
        rows.append({"model": model, "unit": unit} | row | {"p_value": p_value})
    return pd.DataFrame(rows)


def _summarise_prevalence(test: ChanceTest) -> dict[str, float]:
    p_values = np.array([p for unit, p in test.p_values.items() if unit != WHOLE_STUDY])
    min_p_values = [p for unit, p in test.min_p_values.items() if unit != WHOLE_STUDY]
    # A test that cannot find a unit's effect would report a prevalence of 0.
    if len(p_values) < 2 or not test.is_powered or np.median(min_p_values) > _PREVALENCE_ALPHA:
        return {}
    count, alpha = int(np.sum(p_values <= _PREVALENCE_ALPHA)), _PREVALENCE_ALPHA
    low, high = compute_prevalence_interval(count, len(p_values), alpha)
    return {
        "n_units": len(p_values),
        "n_significant_units": count,
        "prevalence": float(estimate_prevalence(np.array(count), len(p_values), alpha)),
        "prevalence_low": low,
        "prevalence_high": high,
    }


def _summarise_rows(
    rows: pd.DataFrame, n_train: float, positive_class: object, is_centred: bool
) -> dict[str, Any]:
    metric, estimate = get_primary_metric(rows), estimate_score(rows, n_train)
    other_scores = score_predictions(rows)
    del other_scores[metric], other_scores["n_test"]
    (low, high), method = estimate.interval, "t"
    if "label" in rows:
        size = _compute_effective_size(rows, is_centred)
        low, high = compute_proportion_interval(estimate, size)
        if not np.allclose((low, high), np.clip(estimate.interval, 0, 1), 0, 1e-12):
            is_wilson = np.allclose((low, high), compute_wilson_interval(estimate.value, size))
            method = "wilson" if is_wilson else "t+wilson"
        accuracy = estimate_score(rows, n_train, "accuracy")
        other_scores |= {"accuracy": accuracy.value, "accuracy_sd": accuracy.sd}
        positive = get_positive_class(get_classes(rows), positive_class)
        other_scores |= {"positive_class": positive} if positive else {}
        for name, proportion, count in _iter_proportions(rows, n_train, positive, size):
            bounds = compute_proportion_interval(proportion, count)
            other_scores |= {name: proportion.value}
            other_scores |= dict(zip((f"{name}_low", f"{name}_high"), bounds, strict=True))
    interval = {"low": low, "high": min(high, 1), "interval_over": estimate.method}
    scores = {metric: estimate.value, "sd": estimate.sd}
    return scores | interval | {"interval_method": method} | other_scores


def _compute_effective_size(rows: pd.DataFrame, is_centred: bool) -> float:
    """Return the size of a balanced test set with the same variance as this balanced accuracy."""
    class_sizes = rows.groupby("label")["sample"].nunique()
    # Centring removes a degree of freedom of each subject: two maps become mirror images.
    retained = 1 - rows["subject"].nunique() / class_sizes.sum() if is_centred else 1
    return float(retained * len(class_sizes) ** 2 / (1 / class_sizes).sum())


def _iter_proportions(
    rows: pd.DataFrame, n_train: float, positive_class: str | None, effective_size: float
) -> Iterator[tuple[str, Estimate, float]]:
    """Yield the name, estimate and number of independent trials of each secondary score."""
    classes = pd.Index(get_classes(rows))
    y_true, predicted = (classes.get_indexer(rows[key]) for key in ("label", "predicted"))
    evidence, aggregator = get_class_evidence(rows), ScoreAggregator(rows)

    def score_aucs(indices: np.ndarray, starts: Sequence[int]) -> np.ndarray:
        sets = list_ranked_sets(y_true, indices, starts)
        return np.array([compute_auc(y_true[subset], evidence[subset]) for subset in sets])

    def score_choices(indices: np.ndarray, starts: Sequence[int]) -> np.ndarray:
        splits = np.split(indices, starts[1:])
        return np.array([compute_forced_choice(y_true[s], evidence[s], blocks[s]) for s in splits])

    auc = estimate_statistic(rows, n_train, aggregator, score_aucs)
    # At chance, the variance of the Mann-Whitney statistic is 4/3 that of balanced accuracy.
    yield "roc_auc", auc, 3 / 4 * effective_size
    if positive_class is None:
        return
    positive = classes.get_loc(positive_class)
    for name, label in (("sensitivity", positive), ("specificity", 1 - positive)):

        def score_recalls(indices: np.ndarray, starts: Sequence[int], label: int = label) -> Any:
            return compute_mean_recalls(y_true[indices], predicted[indices], starts, [label])

        size = rows["sample"][y_true == label].nunique()
        yield name, estimate_statistic(rows, n_train, aggregator, score_recalls), size
    if "subject" not in rows:
        return
    # Only maps that one fitted model predicted are compared.
    blocks = rows.groupby([*get_split_keys(rows), "subject"]).ngroup().to_numpy()
    choice = estimate_statistic(rows, n_train, aggregator, score_choices)
    if np.isfinite(choice.value):
        class_sizes = rows.groupby(["subject", "label"])["sample"].nunique().unstack(fill_value=0)
        yield "forced_choice", choice, class_sizes.min(axis=1).sum()


def compute_roc_table(predictions: pd.DataFrame, positive_class: object = None) -> pd.DataFrame:
    """Return each model's curve for the positive class, or for each class against the others."""
    classes, curves = get_classes(predictions), dict[tuple[object, str], pd.DataFrame]()
    positive = get_positive_class(classes, positive_class)
    for model, rows in predictions.groupby("model", sort=False) if classes else []:
        evidence, labels = get_class_evidence(rows), rows["label"].to_numpy(object)
        units = [list_ranked_sets(labels, *unit) for unit in ScoreAggregator(rows).units.values()]
        for name in [positive] if positive else classes:
            curve = compute_roc_curve(labels == name, evidence[:, classes.index(name)], units)
            curves |= {} if curve is None else {(model, name): curve}
    if not curves:
        return pd.DataFrame(columns=["model", "class", "false_positive_rate", "true_positive_rate"])
    return pd.concat(curves, names=["model", "class"]).reset_index(["model", "class"])
