"""Scores of predictions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from parcelwise.datasets.samples import get_outcome_column

_PROBABILITY_PREFIX = "probability_"


def get_primary_metric(table: pd.DataFrame) -> str:
    """Return the name of the primary score for a table of samples or predictions."""
    return "balanced_accuracy" if get_outcome_column(table) == "label" else "explained_variance"


def get_paper_metric(table: pd.DataFrame) -> str:
    """Return the score that both papers publish, which is not balanced over classes."""
    return "accuracy" if get_outcome_column(table) == "label" else "explained_variance"


def get_split_keys(table: pd.DataFrame) -> list[str]:
    """Return the columns that identify a fit."""
    return [key for key in ("model", "fraction", "split", "unit") if key in table]


def get_classes(predictions: pd.DataFrame) -> list[str]:
    """Return every class of the study, whether or not it was tested or predicted."""
    columns = (name for name in predictions if name.startswith(_PROBABILITY_PREFIX))
    return [name.removeprefix(_PROBABILITY_PREFIX) for name in columns]


def compute_split_scores(
    metric: str, y_true: np.ndarray, y_pred: np.ndarray, starts: Sequence[int] = (0,)
) -> np.ndarray:
    """Return (..., n_splits) scores, whose mean is the score of the study.

    The splits are concatenated along the last axis, and ``starts`` has each one's first index.
    Explained variance is NaN for a constant ``y_true``.
    """
    if metric == "balanced_accuracy":
        return compute_mean_recalls(y_true, y_pred, starts)
    scores = []
    true_splits, predicted_splits = (np.split(y, starts[1:], -1) for y in (y_true, y_pred))
    for true, predicted in zip(true_splits, predicted_splits, strict=True):
        if metric == "accuracy":
            scores.append((true == predicted).mean(axis=-1))
        else:
            variance = np.where(np.ptp(true, axis=-1) > 0, true.var(axis=-1), np.nan)
            scores.append(1 - (true - predicted).var(axis=-1) / variance)
    return np.stack(scores, axis=-1)


def compute_mean_recalls(
    y_true: np.ndarray, y_pred: np.ndarray, starts: Sequence[int], labels: list[int] | None = None
) -> np.ndarray:
    """Average each class's recall over the splits that test it, and then over the classes.

    Classes are integers; ``labels`` selects some. ``y_pred`` is broadcast to ``y_true``.
    Where every split tests every class, a split's value is its balanced accuracy. Otherwise it
    is the split's first-order contribution to the mean, from which a variance can be estimated.
    """
    class_count, split_count = max(y_true.max(), *(labels or [0])) + 1, len(starts)
    shape = *y_true.shape[:-1], class_count, split_count
    splits = np.searchsorted(starts, np.arange(y_true.shape[-1]), "right") - 1
    problems = np.arange(np.prod(shape[:-2], dtype=int)).reshape(*shape[:-2], 1)
    cells = ((problems * class_count + y_true) * split_count + splits).ravel()
    sizes, hits = (
        np.bincount(cells, weights, np.prod(shape)).reshape(shape)[..., labels or slice(None), :]
        for weights in (None, (y_true == y_pred).ravel())
    )
    recalls = hits / np.maximum(sizes, 1)
    tested_counts = np.count_nonzero(sizes, axis=-1, keepdims=True)
    means = recalls.sum(axis=-1, keepdims=True) / np.maximum(tested_counts, 1)
    terms = means + (sizes > 0) * (recalls - means) * split_count / np.maximum(tested_counts, 1)
    with np.errstate(invalid="ignore"):
        return terms.sum(axis=-2) / np.count_nonzero(tested_counts, axis=-2)


def compute_confusion_matrix(predictions: pd.DataFrame) -> pd.DataFrame:
    """Count predictions, with a row for each true class and a column for each predicted one."""
    classes = pd.Index(get_classes(predictions))
    y_true, predicted = (classes.get_indexer(predictions[key]) for key in ("label", "predicted"))
    counts = np.bincount(y_true * len(classes) + predicted, minlength=len(classes) ** 2)
    return pd.DataFrame(counts.reshape(len(classes), -1), classes, classes)


def compute_class_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return recall, precision and F1 for each class; NaN where one is undefined."""
    counts = compute_confusion_matrix(predictions)
    n_correct, n_true, n_predicted = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
    return pd.DataFrame(
        {
            "class": counts.index,
            "n_tested": n_true,
            "recall": n_correct / n_true,
            "precision": n_correct / n_predicted,
            "f1": 2 * n_correct / (n_true + n_predicted),
        }
    )


def _compute_chance_level(predictions: pd.DataFrame) -> float:
    """Return the chance level, counting only tested classes: others would underestimate it."""
    units = predictions.groupby(predictions.get("unit", np.zeros(len(predictions))))
    return float(np.mean(1 / units["label"].nunique().clip(lower=2)))


def score_predictions(predictions: pd.DataFrame) -> dict[str, Any]:
    """Return every score of one set of predictions."""
    metric = get_paper_metric(predictions)
    y_true = predictions[get_outcome_column(predictions)].to_numpy()
    predicted = predictions["predicted"].to_numpy()
    scores = {metric: compute_split_scores(metric, y_true, predicted).item()}
    if metric == "accuracy":
        by_class = compute_class_scores(predictions)
        scores["balanced_accuracy"] = by_class["recall"].mean()
        scores["lowest_f1"] = by_class["f1"].min()
        scores["chance"] = _compute_chance_level(predictions)
        scores["majority"] = by_class["n_tested"].max() / len(y_true)
    else:
        errors, is_varying = y_true - predicted, np.ptp(y_true) > 0
        scores["r2"] = 1 - (errors**2).mean() / y_true.var() if is_varying else np.nan
        is_defined = is_varying and np.ptp(predicted) > 0
        scores["correlation"] = np.corrcoef(y_true, predicted)[0, 1] if is_defined else np.nan
        scores["mean_absolute_error"] = np.abs(errors).mean()
        scores["chance"] = 0.0
    return scores | {"n_test": len(y_true)}


def score_splits(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a row of scores for each model and split."""
    keys = get_split_keys(predictions)
    fits = predictions.groupby(keys, sort=False)
    rows = (dict(zip(keys, key, strict=True)) | score_predictions(table) for key, table in fits)
    scores = pd.DataFrame(rows)
    if "label" in predictions:
        # One split may test a single class, so compute the chance level over all splits.
        scores["chance"] = _compute_chance_level(predictions)
    return scores


def score_curve(folds: Iterable[pd.DataFrame], full_fraction: float) -> pd.DataFrame:
    """Score each fold of a learning curve. ``full_fraction`` is the default training fraction."""
    tables = (fold.assign(fraction=fold.get("fraction", full_fraction)) for fold in folds)
    return pd.concat(map(score_splits, tables)).sort_values("fraction", kind="stable")


def score_classes(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the scores of each model for each class, pooled over splits."""
    if get_outcome_column(predictions) != "label":
        return pd.DataFrame(columns=["model", "class", "n_tested", "recall", "precision", "f1"])
    models = predictions.groupby("model", sort=False)
    tables = {model: compute_class_scores(rows) for model, rows in models}
    return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)
