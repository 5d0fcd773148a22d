"""Shrinkage LDA. Its covariance depends on the classes, so each permutation is factorised."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parcelwise.core.matrix import iter_slices
from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.tiles import Predictions, Tile

# The features of the locations that are solved together remain in the cache.
_BATCH_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class DiscriminantSolver:
    """scikit-learn's `LinearDiscriminantAnalysis`, with a ``shrinkage`` or "auto".

    ``priors`` default to the training proportions.
    """

    problem: Problem
    priors: np.ndarray | None
    shrinkage: float | str = "auto"
    is_balanced: bool = False
    max_tile_size = 256

    def iter_predictions(self, tile: Tile, outcomes: np.ndarray) -> Iterator[Predictions]:
        X, members = tile.pad_locations()
        batches = list(iter_slices(len(members), 8 * len(tile.X) * members.shape[1], _BATCH_BYTES))
        for index, split in tile.splits.items():
            origin = X[:, split.train].mean(axis=1, keepdims=True)
            X_test = X[:, split.test] - origin
            labels = self.problem.get_training_classes(outcomes, split.train, self.is_balanced)
            for p, y in enumerate(labels):
                classes, counts = np.unique(y[y >= 0], return_counts=True)
                priors = counts if self.priors is None else self.priors[classes]
                priors = priors / priors.sum()
                samples = [X[:, split.train[y == c]] for c in classes]
                means = np.column_stack([block.mean(axis=1) for block in samples]) - origin
                blocks = [_ClassBlock.from_samples(block) for block in samples]
                values = np.empty((len(members), len(split.test), 1), np.int16)
                for batch in batches:
                    rows = members[batch]
                    coef = self._solve_covariance(blocks, priors, rows, means[rows])
                    scores = X_test[rows].mT @ coef
                    scores += (np.log(priors) - (means[rows] * coef).sum(axis=1) / 2)[:, None]
                    values[batch, :, 0] = classes[scores.argmax(axis=2)]
                yield Predictions(index, slice(p, p + 1), values)

    def _solve_covariance(
        self, blocks: list[_ClassBlock], priors: np.ndarray, members: np.ndarray, means: np.ndarray
    ) -> np.ndarray:
        """Return Σ⁻¹ ``means`` for each location, where Σ = FFᵀ + diag(d)."""
        factors, diagonal = [], np.zeros(members.shape)
        for block, prior in zip(blocks, priors, strict=True):
            shrinkage, target = block.compute_target(members, self.shrinkage)
            factors.append(block.centred[members] * np.sqrt(prior * (1 - shrinkage))[:, :, None])
            diagonal += prior * shrinkage * target
        F = np.concatenate(factors, axis=2)
        # Without shrinkage, Σ may be singular. Constant features get no weight from any value.
        floor = 1e-10 * sum(block.variances[members].max(axis=1, keepdims=True) for block in blocks)
        diagonal = np.maximum(diagonal, np.where(floor > 0, floor, 1))
        if F.shape[1] <= F.shape[2]:
            covariance = F @ F.mT
            np.einsum("lff->lf", covariance)[:] += diagonal
            return np.linalg.solve(covariance, means)
        # The Woodbury identity.
        scaled = F / diagonal[:, :, None]
        inner = F.mT @ scaled + np.eye(F.shape[2])
        return means / diagonal[:, :, None] - scaled @ np.linalg.solve(inner, scaled.mT @ means)


@dataclass(frozen=True, eq=False)
class _ClassBlock:
    """One class's (n_features, n_samples) values, scaled so that products are moments."""

    centred: np.ndarray
    variances: np.ndarray
    scales: np.ndarray
    standardized: np.ndarray

    @classmethod
    def from_samples(cls, X: np.ndarray) -> _ClassBlock:
        shifted = X - X[:, :1]
        centred = (shifted - shifted.mean(axis=1, keepdims=True)) / np.sqrt(X.shape[1])
        variances = np.square(centred).sum(axis=1)
        scales = np.where(variances > 0, variances, 1)
        return cls(centred, variances, scales, centred / np.sqrt(scales)[:, None])

    def compute_target(
        self, members: np.ndarray, shrinkage: float | str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each location's shrinkage, as a column, and the diagonal that it shrinks to."""
        sizes = np.maximum((members >= 0).sum(axis=1, keepdims=True), 1)
        if not isinstance(shrinkage, str):
            mean_variance = self.variances[members].sum(axis=1, keepdims=True) / sizes
            return np.full(sizes.shape, shrinkage), mean_variance
        # Ledoit and Wolf 2004, on standardised features.
        Z = self.standardized[members]
        products = Z @ Z.mT if Z.shape[1] < Z.shape[2] else Z.mT @ Z
        norms = np.einsum("lfi,lfi->li", Z, Z)
        squared_norm = np.einsum("lij,lij->l", products, products)[:, None]
        trace = norms.sum(axis=1, keepdims=True)
        beta = np.square(norms).sum(axis=1, keepdims=True) - squared_norm / Z.shape[2]
        delta = squared_norm - trace**2 / sizes
        ratio = np.divide(beta, delta, np.zeros(sizes.shape), where=delta > 0)
        return ratio.clip(0, 1), trace / sizes * self.scales[members]
