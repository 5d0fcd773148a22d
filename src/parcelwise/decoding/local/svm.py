"""The linear SVM of nilearn's "svc", solved to its optimum for many locations at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parcelwise.core.matrix import iter_slices
from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.tiles import Predictions, Tile, iter_outcome_chunks

_BATCH_BYTES = 2**22
_MAX_ITERATIONS = 200
_STEP_SIZES = 0.5 ** np.arange(40)


@dataclass(frozen=True, eq=False)
class SVMSolver:
    """scikit-learn's `LinearSVC`: squared hinge loss, one class against the rest."""

    problem: Problem
    C: float
    max_tile_size = 32

    def iter_predictions(self, tile: Tile, outcomes: np.ndarray) -> Iterator[Predictions]:
        features, members = tile.pad_locations()
        for chunk in iter_outcome_chunks(len(outcomes), self.problem.class_count):
            batches = iter_slices(len(members), 8 * len(tile.X) * members.shape[1], _BATCH_BYTES)
            results = [
                self._predict(features[members[b]].mT, tile, outcomes[chunk]) for b in batches
            ]
            for index, values in zip(tile.splits, zip(*results, strict=True), strict=True):
                yield Predictions(index, chunk, np.concatenate(values))

    def _predict(self, X: np.ndarray, tile: Tile, outcomes: np.ndarray) -> list[np.ndarray]:
        """Return each split's classes, from (n_locations, n_samples, n_features) values."""
        # liblinear penalises the intercept, as the weight of a constant feature.
        X = np.pad(X, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        if X.shape[2] > X.shape[1]:
            # The solution depends only on the products of samples, which a rotation preserves.
            X = np.linalg.qr(X.mT, "r").mT
        results = []
        for split in tile.splits.values():
            X_train, X_test = X[:, split.train], X[:, split.test]
            results.append(np.empty((len(X), len(split.test), len(outcomes)), np.int16))
            for p, y in enumerate(outcomes[:, split.train]):
                classes = np.unique(y)
                positives = classes[1:] if len(classes) == 2 else classes
                signs = np.where(y == positives[:, None], 1.0, -1.0)
                coef = np.stack([_minimize_loss(X_train * s[:, None], self.C) for s in signs], 2)
                scores = X_test @ coef
                best = scores[..., 0] > 0 if len(classes) == 2 else scores.argmax(axis=2)
                results[-1][..., p] = classes.take(best)
        return results


def _minimize_loss(A: np.ndarray, C: float) -> np.ndarray:
    """Minimise |w|² / 2C + |max(0, 1 − Aw)|² for each matrix in ``A``.

    This is the finite Newton method of Keerthi and DeCoste 2005, JMLR 6:341.
    """

    def compute_loss(w: np.ndarray, margins: np.ndarray) -> np.ndarray:
        errors = np.maximum(1 - margins, 0)
        return np.vecdot(w, w) / (2 * C) + np.vecdot(errors, errors)

    coef, pending = np.zeros((len(A), A.shape[2])), np.arange(len(A))
    margins, penalty = np.zeros(A.shape[:2]), np.eye(A.shape[2]) / (2 * C)
    for _ in range(_MAX_ITERATIONS):
        w, is_active = coef[pending], margins < 1
        active = (A * is_active[..., None]).mT
        target = np.linalg.solve(active @ A + penalty, active.sum(axis=2, keepdims=True))[..., 0]
        target_margins = np.matvec(A, target)
        coef[pending] = target
        # The minimum for a set of active samples is optimal if it leaves that set unchanged.
        rows = np.flatnonzero(((target_margins < 1) != is_active).any(axis=1))
        loss, steps = compute_loss(w, margins)[rows], np.zeros((len(rows), 1))
        w, margins = w[rows], margins[rows]
        direction, change = target[rows] - w, target_margins[rows] - margins
        for step in _STEP_SIZES:
            is_lower = compute_loss(w + step * direction, margins + step * change) < loss
            steps[is_lower & (steps[:, 0] == 0)] = step
            if steps.all():
                break
        coef[pending[rows]] = w + steps * direction
        is_moving = steps[:, 0] > 0
        if not is_moving.any():
            break
        rows, margins = rows[is_moving], (margins + steps * change)[is_moving]
        A, pending = A[rows] if len(rows) < len(A) else A, pending[rows]
    return coef
