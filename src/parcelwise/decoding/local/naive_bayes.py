"""Gaussian naive Bayes, whose log-likelihood is a sum of terms that locations share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit

from parcelwise.core.matrix import iter_slices
from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.tiles import Predictions, Tile, iter_outcome_chunks

# Smoothing is omitted where it is below this fraction of the variance, the precision of float32.
_NEGLIGIBLE_SMOOTHING = 1e-7


@dataclass(frozen=True, eq=False)
class NaiveBayesSolver:
    """scikit-learn's `GaussianNB`. ``priors`` default to the training proportions."""

    problem: Problem
    priors: np.ndarray | None
    var_smoothing: float = 1e-9
    is_balanced: bool = False
    max_tile_size = 1024

    def iter_predictions(self, tile: Tile, outcomes: np.ndarray) -> Iterator[Predictions]:
        X, indptr = tile.X[:], tile.membership.indptr.astype(np.intp)
        indices = tile.membership.indices.astype(np.intp)
        for index, split in tile.splits.items():
            origin = X[split.train[0]].astype(np.float64)
            X_train, X_test = X[split.train] - origin, X[split.test] - origin
            variances = tile.membership.multiply(X_train.var(axis=0)).tocsr()
            smoothing = self.var_smoothing * variances.max(axis=1).toarray()
            for chunk in iter_outcome_chunks(len(outcomes), self.problem.class_count):
                y = self.problem.get_training_classes(
                    outcomes[chunk], split.train, self.is_balanced
                )
                counts = self.problem.encode_classes(y).sum(axis=0).T
                with np.errstate(divide="ignore"):
                    priors = counts if self.priors is None else self.priors * (counts > 0)
                    log_priors = np.log(priors.astype(np.float64, order="C"))
                values = np.zeros((len(smoothing), len(split.test), len(y)), np.int16)
                for rows in iter_slices(len(X_test), 8 * counts.shape[1] * X.shape[1]):
                    locations = indptr, indices, smoothing
                    _predict(
                        X_train,
                        X_test[rows].T.copy(),
                        y,
                        log_priors,
                        *locations,
                        values,
                        rows.start,
                    )
                yield Predictions(index, chunk, values)


@njit(cache=True, nogil=True, error_model="numpy")
def _predict(
    X_train: np.ndarray,
    X_test: np.ndarray,
    outcomes: np.ndarray,
    log_priors: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    smoothing: np.ndarray,
    out: np.ndarray,
    first_row: int,
) -> None:
    (feature_count, test_count), class_count = X_test.shape, log_priors.shape[1]
    means, variances = np.empty((2, class_count, feature_count))
    # The last row is for a feature whose terms depend on the location's smoothing.
    terms = np.empty((feature_count + 1, class_count * test_count))
    totals, is_shared = np.empty(class_count * test_count), np.empty(feature_count, np.bool_)
    min_variance = max(smoothing) / _NEGLIGIBLE_SMOOTHING
    for p in range(len(outcomes)):
        _compute_class_moments(X_train, outcomes[p], means, variances)
        for feature in range(feature_count):
            is_shared[feature] = min(variances[:, feature]) > min_variance
            _compute_terms(X_test, feature, means, variances, 0.0, terms[feature])
        for location in range(len(out)):
            for j in range(len(totals)):
                totals[j] = 0
            for member in range(indptr[location], indptr[location + 1]):
                row = indices[member]
                if not is_shared[row]:
                    _compute_terms(X_test, row, means, variances, smoothing[location], terms[-1])
                    row = feature_count
                for j in range(len(totals)):
                    totals[j] += terms[np.uintp(row), j]
            for i in range(test_count):
                best, best_class = -np.inf, 0
                for c in range(class_count):
                    score = totals[c * test_count + i] + log_priors[p, c]
                    best, best_class = (score, c) if score > best else (best, best_class)
                out[location, first_row + i, p] = best_class


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_class_moments(
    X: np.ndarray, y: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> None:
    for c in range(len(means)):
        rows = np.flatnonzero(y == c)
        weight = 1 / max(len(rows), 1)
        for j in range(X.shape[1]):
            means[c, j] = variances[c, j] = 0
        for row in rows:
            for j in range(X.shape[1]):
                means[c, j] += weight * X[row, j]
        for row in rows:
            for j in range(X.shape[1]):
                variances[c, j] += weight * (X[row, j] - means[c, j]) ** 2


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_terms(
    X_test: np.ndarray,
    feature: int,
    means: np.ndarray,
    variances: np.ndarray,
    smoothing: float,
    out: np.ndarray,
) -> None:
    """Compute one feature's log-likelihood for each class and test sample, up to a constant."""
    test_count = X_test.shape[1]
    for c in range(len(means)):
        mean, variance = means[c, feature], variances[c, feature] + smoothing
        offset, factor, first = -np.log(variance) / 2, 0.5 / variance, np.uintp(c * test_count)
        for i in range(test_count):
            out[first + np.uintp(i)] = offset - factor * (X_test[feature, i] - mean) ** 2
