"""Scores of a tile's predictions, accumulated over splits."""

from collections.abc import Iterable, Sequence

import numpy as np
from numba import njit

from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.tiles import Predictions
from parcelwise.model_selection.pooling import is_too_small_to_score
from parcelwise.model_selection.splits import Split


class Scorer:
    """Averages over splits the scores that a solver yields instead of predictions."""

    def __init__(self, problem: Problem, splits: Sequence[Split], outcomes: np.ndarray) -> None:
        self.problem, self.outcomes = problem, outcomes
        self.tests = [split.test for split in splits]

    def get_truth(self, item: Predictions, dtype: type) -> np.ndarray:
        """Return the (n_test, n_outcomes) true values."""
        return self.outcomes[item.outcomes, self.tests[item.split]].T.astype(dtype, order="C")

    def score(self, predictions: Iterable[Predictions], location_count: int) -> np.ndarray:
        """Return the (n_locations, n_outcomes) scores."""
        totals = np.zeros((location_count, len(self.outcomes)))
        for item in predictions:
            totals[:, item.outcomes] += self.compute_contribution(item)
        return totals

    def compute_contribution(self, item: Predictions) -> np.ndarray:
        return item.values[:, 0] / len(self.tests)


class ClassScorer(Scorer):
    """Each accuracy is a weighted count of correct predictions."""

    def __init__(self, problem: Problem, splits: Sequence[Split], outcomes: np.ndarray) -> None:
        super().__init__(problem, splits, outcomes)
        # (n_splits, n_classes, n_outcomes)
        sizes = np.array([problem.encode_classes(outcomes[:, t], bool).sum(0) for t in self.tests])
        is_tested = sizes > 0
        if problem.scoring == "accuracy":
            divisors = len(splits) * sizes.sum(axis=1, keepdims=True) * is_tested
        elif problem.scoring == "balanced_accuracy":
            divisors = len(splits) * sizes * is_tested.sum(axis=1, keepdims=True)
        else:
            # As in `stats.scores`: a class's recall is averaged over the splits that test it.
            divisors = sizes * is_tested.sum(axis=0) * is_tested.any(axis=0).sum(axis=0)
        self.weights = 1 / np.maximum(divisors, 1)

    def score(self, predictions: Iterable[Predictions], location_count: int) -> np.ndarray:
        # Equal accuracies must compare equal, whichever samples were correct.
        return super().score(predictions, location_count).round(12)

    def compute_contribution(self, item: Predictions) -> np.ndarray:
        y_true = self.get_truth(item, np.int16)
        weights = np.take_along_axis(self.weights[item.split, :, item.outcomes], y_true, axis=0)
        totals = np.zeros((len(item.values), y_true.shape[1]))
        _add_correct_weights(item.values, y_true, weights, totals)
        return totals


class TargetScorer(Scorer):
    """Each score is a function of the mean residual and the mean squared residual."""

    def score(self, predictions: Iterable[Predictions], location_count: int) -> np.ndarray:
        y = self.problem.y
        if self.problem.scoring or not any(is_too_small_to_score(y[t]) for t in self.tests):
            return super().score(predictions, location_count)
        sums = np.zeros((2, location_count, len(self.outcomes)))
        for item in predictions:
            sums[..., item.outcomes] += self._sum_residuals(item)
        return self._score_sums(sums, self.outcomes[:, np.concatenate(self.tests)].T)

    def compute_contribution(self, item: Predictions) -> np.ndarray:
        y_true = self.get_truth(item, np.float64)
        return self._score_sums(self._sum_residuals(item), y_true) / len(self.tests)

    def _sum_residuals(self, item: Predictions) -> np.ndarray:
        sums = np.zeros((2, len(item.values), item.values.shape[2]))
        _add_residual_powers(item.values, self.get_truth(item, np.float64), sums)
        return sums

    def _score_sums(self, sums: np.ndarray, y_true: np.ndarray) -> np.ndarray:
        mean, error = sums / len(y_true)
        if self.problem.scoring == "neg_mean_squared_error":
            return -error
        if self.problem.scoring != "r2":
            error -= mean**2
        elif len(y_true) < 2:
            return np.full_like(error, np.nan)
        is_varying = np.ptp(y_true, axis=0) > 0
        # A constant `y_true` scores as in scikit-learn, unless it is in the study's score.
        constant_scores = (error == 0) & bool(self.problem.scoring)
        variance = np.where(is_varying, y_true.var(axis=0), 1)
        return np.where(is_varying, 1 - error / variance, constant_scores)


def create_scorer(problem: Problem, splits: Sequence[Split], outcomes: np.ndarray) -> Scorer:
    if problem.needs_fitted_estimator:
        return Scorer(problem, splits, outcomes)
    return (ClassScorer if problem.class_count else TargetScorer)(problem, splits, outcomes)


@njit(cache=True, nogil=True)
def _add_correct_weights(
    y_pred: np.ndarray, y_true: np.ndarray, weights: np.ndarray, totals: np.ndarray
) -> None:
    for location in range(len(y_pred)):
        for i in range(len(y_true)):
            for p in range(y_true.shape[1]):
                totals[location, p] += weights[i, p] * (y_pred[location, i, p] == y_true[i, p])


@njit(cache=True, nogil=True)
def _add_residual_powers(y_pred: np.ndarray, y_true: np.ndarray, sums: np.ndarray) -> None:
    for location in range(len(y_pred)):
        for i in range(len(y_true)):
            for p in range(y_true.shape[1]):
                residual = y_true[i, p] - y_pred[location, i, p]
                sums[0, location, p] += residual
                sums[1, location, p] += residual * residual
