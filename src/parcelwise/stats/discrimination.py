"""Scores of how a classifier ranks the maps: ROC curves, their area, and forced choice."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from parcelwise.stats.inference import ScoreAggregator
from parcelwise.stats.scores import get_classes

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)


def get_class_evidence(predictions: pd.DataFrame) -> np.ndarray:
    """Return one model's (n_samples, n_classes) values, which are higher for likelier classes."""
    classes = get_classes(predictions)
    norms = predictions.reindex(columns=["weight_norm"]).to_numpy(float)
    if (norms > 0).all() and _is_pooled(predictions):
        # A fit is more confident without a sample that contradicts it, so its calibrated outputs
        # would rank below chance on noise. Distances from the boundary are comparable between fits.
        values = predictions[[f"decision_{name}" for name in classes]].to_numpy(float)
        values = (values - np.nanmean(values, axis=1, keepdims=True)) / norms
        return np.where(np.isnan(values), -np.inf, values)
    # Probabilities saturate, but only they are comparable between the maps of several classes.
    for kind in ["decision", "probability"][:: 1 if len(classes) == 2 else -1]:
        values = predictions.reindex(columns=[f"{kind}_{name}" for name in classes]).to_numpy(float)
        if not np.isnan(values).all():
            return np.where(np.isnan(values), -np.inf, values)
    return 1.0 * np.equal.outer(predictions["predicted"].to_numpy(object), classes)


def _is_pooled(predictions: pd.DataFrame) -> bool:
    labels, units = predictions["label"].to_numpy(object), ScoreAggregator(predictions).units
    return any(len(list_ranked_sets(labels, *unit)) < len(unit[1]) for unit in units.values())


def list_ranked_sets(
    y_true: np.ndarray, rows: np.ndarray, starts: Sequence[int]
) -> list[np.ndarray]:
    """Return the rows of each split, or all ``rows`` if most splits are too small for a curve."""
    splits = np.split(rows, starts[1:])
    sizes = [np.unique_counts(y_true[split]).counts for split in splits]
    is_large = [np.count_nonzero(counts >= 2) >= 2 for counts in sizes]
    return splits if np.mean(is_large) >= 0.5 else [rows]


def _count_ordered_pairs(is_positive: np.ndarray, evidence: np.ndarray) -> tuple[float, int]:
    """Count the (positive, negative) pairs in the right order, with ties as half, and all pairs."""
    negatives, positives = np.sort(evidence[~is_positive]), evidence[is_positive]
    ranks = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return ranks.sum() / 2, len(positives) * len(negatives)


def compute_auc(y_true: np.ndarray, evidence: np.ndarray) -> float:
    """Return the area under the ROC curve, averaged over classes, each against the others."""
    counts = [_count_ordered_pairs(y_true == c, evidence[:, c]) for c in np.unique(y_true)]
    return float(np.mean([hits / total for hits, total in counts])) if len(counts) > 1 else np.nan


def compute_forced_choice(y_true: np.ndarray, evidence: np.ndarray, blocks: np.ndarray) -> float:
    """Return the mean over ``blocks`` of the proportion of two-class pairs in the right order."""
    order = np.argsort(blocks)
    block_rows = np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)
    counts = (_count_ordered_pairs(y_true[rows] == 1, evidence[rows, 1]) for rows in block_rows)
    accuracies = [hits / total for hits, total in counts if total]
    return float(np.mean(accuracies)) if accuracies else np.nan


def _compute_true_positive_rates(is_positive: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    _, ranks = np.unique(-evidence, return_inverse=True)
    false_positive_rates, true_positive_rates = [
        np.append(0, np.bincount(ranks, mask).cumsum() / mask.sum())
        for mask in (~is_positive, is_positive)
    ]
    return np.interp(_FALSE_POSITIVE_RATES, false_positive_rates, true_positive_rates)


def compute_roc_curve(
    is_positive: np.ndarray, evidence: np.ndarray, units: Sequence[Sequence[np.ndarray]]
) -> pd.DataFrame | None:
    """Average the curves of each unit's sets of rows vertically, and then those of the units."""
    curves = [
        np.mean([_compute_true_positive_rates(is_positive[r], evidence[r]) for r in usable], axis=0)
        for unit in units
        if (usable := [rows for rows in unit if 0 < is_positive[rows].sum() < len(rows)])
    ]
    if not curves:
        return None
    return pd.DataFrame(
        {
            "false_positive_rate": np.append(0, _FALSE_POSITIVE_RATES),
            "true_positive_rate": np.append(0, np.mean(curves, axis=0)),
        }
    ).round(6)
