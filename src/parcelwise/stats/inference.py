"""Intervals and paired comparisons corrected for the overlap between splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from parcelwise.datasets.samples import get_outcome_column
from parcelwise.model_selection.pooling import is_too_small_to_score
from parcelwise.stats.scores import compute_split_scores, get_primary_metric

CONFIDENCE = 0.95
_JACKKNIFE_BLOCK_COUNT = 50
_ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A score, with replicates whose variance, times ``1/n + overlap``, is that of the score."""

    value: float
    replicates: np.ndarray
    overlap: float
    method: str
    degrees_of_freedom: int

    def __sub__(self, other: Estimate) -> Estimate:
        differences = self.replicates - other.replicates
        return replace(self, value=self.value - other.value, replicates=differences)

    @property
    def sd(self) -> float:
        """The standard deviation over splits or units, if the score is a mean over them."""
        return float(self.replicates.std(ddof=1)) if self.method != "groups" else np.nan

    @property
    def standard_error(self) -> float:
        if (count := len(self.replicates)) < 2:
            return np.nan
        return float(np.sqrt(self.replicates.var(ddof=1) * (1 / count + self.overlap)))

    @property
    def is_constant(self) -> bool:
        """Whether the replicates are identical up to rounding, so that they give no variance."""
        return self.standard_error < _ROUNDING_TOLERANCE

    @property
    def interval(self) -> tuple[float, float]:
        half_width = stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE) / 2) * self.standard_error
        return self.value - half_width, self.value + half_width

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        if self.is_constant:
            # The t statistic is undefined for identical replicates, so use the sign test.
            is_tie = abs(self.value) < _ROUNDING_TOLERANCE
            return 1.0 if is_tie else min(1.0, 2.0**-self.degrees_of_freedom)
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))


class ScoreAggregator:
    """Aggregates one model's predictions into the score of a study.

    The score is the mean over splits, and then over units. If a split is too small for its
    explained variance to be estimated, the predictions of all splits are pooled.
    """

    def __init__(self, predictions: pd.DataFrame, metric: str | None = None) -> None:
        self.metric = metric or get_primary_metric(predictions)
        table = predictions.reset_index(drop=True)
        table["unit"] = table.get("unit", "")
        fits = table.groupby(["unit", "split"], sort=False)
        is_pooled = self.metric == "explained_variance" and any(
            is_too_small_to_score(targets.to_numpy()) for _, targets in fits["target"]
        )
        rows_by_unit: dict[str, list[np.ndarray]] = {}
        for (unit, _), rows in fits.indices.items():
            rows_by_unit.setdefault(unit, []).append(rows)
        # By unit, its rows in the order of its splits, and the index of each split's first row.
        self.units = {
            unit: (
                np.concatenate(rows),
                [0] if is_pooled else [0, *accumulate(map(len, rows[:-1]))],
            )
            for unit, rows in rows_by_unit.items()
        }

    def score_units(self, y_true: np.ndarray, y_pred: np.ndarray) -> list[np.ndarray]:
        """Return each unit's (..., n_splits) scores. Samples lie along the last axis."""
        return [
            compute_split_scores(self.metric, y_true[..., rows], y_pred[..., rows], starts)
            for rows, starts in self.units.values()
        ]

    def score_study(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return np.mean([unit.mean(axis=-1) for unit in self.score_units(y_true, y_pred)], axis=0)


def encode_predictions(predictions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and predicted values, with classes as indices."""
    values = predictions[[get_outcome_column(predictions), "predicted"]].to_numpy().T
    if get_outcome_column(predictions) == "label":
        values = pd.factorize(values.ravel())[0].reshape(values.shape)
    return values[0], values[1]


def estimate_score(
    predictions: pd.DataFrame, n_train: float, metric: str | None = None
) -> Estimate:
    """Return one model's ``metric`` or primary score, given the mean size of its training sets."""
    y_true, predicted = encode_predictions(predictions)
    aggregator = ScoreAggregator(predictions, metric)

    def score_splits(rows: np.ndarray, starts: Sequence[int]) -> np.ndarray:
        return compute_split_scores(aggregator.metric, y_true[rows], predicted[rows], starts)

    return estimate_statistic(predictions, n_train, aggregator, score_splits)


def estimate_statistic(
    predictions: pd.DataFrame,
    n_train: float,
    aggregator: ScoreAggregator,
    score_splits: Callable[[np.ndarray, Sequence[int]], np.ndarray],
) -> Estimate:
    """Return the mean of ``score_splits(rows, starts)``, without the splits where it is NaN."""
    scores = (score_splits(*unit) for unit in aggregator.units.values())
    units = [values[np.isfinite(values)] for values in scores if np.isfinite(values).any()]
    if not units:
        return Estimate(np.nan, np.empty(0), 0, "groups", 0)
    unit_means = np.array([values.mean() for values in units])
    value = float(unit_means.mean())
    if len(units) > 1:
        return Estimate(value, unit_means, 0, "units", len(units) - 1)
    if len(units[0]) > 1:
        # Nadeau and Bengio 2003, Machine Learning 52:239: the corrected resampled t-test.
        overlap = len(predictions) / predictions["split"].nunique() / n_train
        # The number of groups bounds the number of independent splits.
        degrees_of_freedom = min(len(units[0]), predictions["group"].nunique()) - 1
        return Estimate(value, units[0], overlap, "splits", degrees_of_freedom)
    blocks = pd.factorize(predictions["group"])[0] % _JACKKNIFE_BLOCK_COUNT
    block_count = blocks.max() + 1
    subsets = [blocks != block for block in range(block_count)] if block_count > 1 else []
    subset_scores = [score_splits(np.flatnonzero(subset), [0])[0] for subset in subsets]
    degrees_of_freedom = block_count - 1
    # Pooled test groups also occur in other splits' training sets, so correct for that overlap.
    is_pooled = block_count > 1 and predictions["split"].nunique() > 1
    overlap = 1 / degrees_of_freedom if is_pooled else 0
    pseudovalues = block_count * value - degrees_of_freedom * np.array(subset_scores)
    return Estimate(value, pseudovalues, overlap, "groups", degrees_of_freedom)


def estimate_model_scores(
    predictions: pd.DataFrame, fits: pd.DataFrame, metric: str | None = None
) -> dict[str, Estimate]:
    """Return the estimate of each model."""
    models, n_train = predictions.groupby("model", sort=False), fits["n_train"].mean()
    return {str(model): estimate_score(rows, n_train, metric) for model, rows in models}


def compute_proportion_interval(estimate: Estimate, trial_count: float) -> tuple[float, float]:
    """Widen the t interval to contain Wilson's, since splits that all score 100% do not vary."""
    if not trial_count:
        return np.nan, np.nan
    (low, high), wilson = estimate.interval, compute_wilson_interval(estimate.value, trial_count)
    low, high = np.clip([np.minimum(low, wilson[0]), np.maximum(high, wilson[1])], 0, 1)
    return low, high


def compute_wilson_interval(proportion: float, trial_count: float) -> tuple[float, float]:
    """Return Wilson's interval for a ``proportion`` of ``trial_count`` independent trials."""
    k = ndtri((1 + CONFIDENCE) / 2) ** 2 / trial_count
    half_width = np.sqrt(k * proportion * (1 - proportion) + k**2 / 4)
    centre = proportion + k / 2
    return (centre - half_width) / (1 + k), (centre + half_width) / (1 + k)


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Return p-values corrected by Holm's step-down method."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)


def compare_models(predictions: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    """Return the paired difference for each pair of models, with corrected p-values."""
    estimates, rows = estimate_model_scores(predictions, fits), []
    for model, versus in combinations(estimates, 2):
        difference = estimates[model] - estimates[versus]
        # An interval of zero width would claim that the difference is known exactly.
        interval = (np.nan, np.nan) if difference.is_constant else difference.interval
        rows.append((model, versus, difference.value, *interval, difference.p_value))
    table = pd.DataFrame(rows, columns=["model", "versus", "difference", "low", "high", "p_value"])
    if get_outcome_column(predictions) == "label":
        table[["low", "high"]] = table[["low", "high"]].clip(-1, 1)
    return table.assign(p_holm=adjust_holm(table["p_value"].to_numpy(float)))
