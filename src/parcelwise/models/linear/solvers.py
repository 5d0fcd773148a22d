"""Ridge regression under a prior, for all penalties at once.

Samples lie on the last axis of every array, and leading axes hold independent problems. Arrays
are on the prior's device.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.linear.devices import Array, Backend
from parcelwise.models.linear.priors import Prior, is_exactly_solvable

PENALTIES = np.logspace(-3, 3, 13)

# Kernels come from float32 products and have a mean diagonal of 1.
_ROUNDING_ERROR = 1e-6
_MAX_PASSES = 25
# The relative change of the weights in one pass, which is then far below their sampling error.
_TOLERANCE = 0.08


def multiply_rows(rows: Array, matrix: Array) -> Array:
    """Return ``rows @ matrix`` by one large product, where NumPy would make many small ones."""
    row_count = int(np.prod(rows.shape[:-1]))
    product = rows.reshape(row_count, len(matrix)) @ matrix
    return product.reshape(*rows.shape[:-1], matrix.shape[1])


@dataclass(frozen=True)
class RidgePath:
    """The solutions for every penalty, along the principal axes of the training samples.

    Attributes
    ----------
    loadings : (..., n_outputs, n_axes) array
        The products of the targets with ``scores`` over the training samples.
    variances : (n_axes,) array
    scores : (n_axes, n_samples) array
        All samples' coordinates, residualised on the training samples.
    axes : (n_axes, n_samples) array
        Each axis as a combination of samples.
    """

    loadings: Array
    variances: Array
    scores: Array
    axes: Array
    backend: Backend

    def predict_all_penalties(self, rows: Array) -> Array:
        """Return (..., n_outputs, n_penalties, n_rows) predictions, less the training mean.

        They serve only to compare penalties, for which float32 suffices.
        """
        xp, penalties = self.backend.xp, self.backend.upload(PENALTIES[:, None])
        shrunk = self.scores[:, None, rows] / (self.variances[:, None, None] + penalties)
        shrunk = xp.astype(shrunk.reshape(len(shrunk), len(PENALTIES) * len(rows)), xp.float32)
        product = multiply_rows(xp.astype(self.loadings, xp.float32), shrunk)
        return product.reshape(*product.shape[:-1], len(PENALTIES), len(rows))

    def get_coefficients(self, penalty_index: np.ndarray) -> Array:
        """Return the solution along the axes, given an index per problem."""
        penalties = self.backend.upload(PENALTIES[penalty_index, None, None])
        return self.loadings / (self.variances + penalties)

    def get_solution(self, penalty_index: np.ndarray) -> tuple[Array, Array]:
        """Return the duals and all samples' predictions, given an index per problem."""
        coefficients = self.get_coefficients(penalty_index)
        return multiply_rows(coefficients, self.axes), multiply_rows(coefficients, self.scores)


type PenaltySelector = Callable[[RidgePath], np.ndarray]


def _compute_principal_axes(covariance: Array, backend: Backend) -> tuple[Array, Array]:
    """Return the eigenvalues above the rounding error, and their eigenvectors as rows."""
    if not len(covariance):
        return backend.xp.sum(covariance, axis=0), covariance
    values, vectors = backend.xp.linalg.eigh(covariance)
    is_significant = values > _ROUNDING_ERROR * max(1, float(values[-1]) / 10)
    return values[is_significant], vectors.T[is_significant]


class ExactSolver:
    """Diagonalises the kernel, once for each split. Time grows with the cube of the samples."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self._decompositions: dict[InnerSplit, tuple[Array, Array, Array]] = {}

    def solve(self, targets: np.ndarray, split: InnerSplit, selector: PenaltySelector) -> RidgePath:
        """Fit (..., n_outputs, n_samples) targets on the training samples of ``split``."""
        if split not in self._decompositions:
            self._decompositions[split] = self._decompose_kernel(split)
        backend, (variances, scores, axes) = self.prior.backend, self._decompositions[split]
        loadings = multiply_rows(backend.upload(targets), axes.T)
        loadings *= variances
        return RidgePath(loadings, variances, scores, axes, backend)

    def _decompose_kernel(self, split: InnerSplit) -> tuple[Array, Array, Array]:
        """Return the ``variances``, ``scores`` and ``axes`` of a `RidgePath`."""
        backend = self.prior.backend
        xp, split = backend.xp, backend.upload_split(split)
        train = split.train
        kernel = split.residualize(split.residualize(self.prior.kernel).T[train])
        variances, vectors = _compute_principal_axes(kernel[:, train], backend)
        vectors /= xp.sqrt(variances)[:, None]
        scores = vectors @ kernel
        axes = xp.zeros_like(scores)
        axes[:, train] = vectors
        return variances, scores, axes


class SubspaceSolver:
    """Solves within a block Krylov subspace, which each pass over the maps enlarges.

    Time and memory grow in proportion to the data. The subspace serves every penalty, and is
    retained, so a refit to more samples takes few passes.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior, self._backend, self._xp = prior, prior.backend, prior.backend.xp
        self._subspace = prior.features.subspace
        self._products = self._subspace.basis[:0]

    def solve(self, targets: np.ndarray, split: InnerSplit, selector: PenaltySelector) -> RidgePath:
        """Fit (n_outputs, n_samples) targets until the weights converge at the selected penalty."""
        xp = self._xp
        targets, split = self._backend.upload(targets), self._backend.upload_split(split)
        is_train = xp.zeros_like(targets[0])
        is_train[split.train] = 1
        targets = split.residualize(targets)
        path = self._compute_path(targets, split)
        penalty_index = selector(path)
        duals, fitted = path.get_solution(penalty_index)
        for _ in range(_MAX_PASSES):
            penalty = float(PENALTIES[penalty_index])
            residuals = split.residualize(targets - fitted - penalty * duals * is_train) * is_train
            directions = self._subspace.precondition_residuals(residuals)
            self._subspace.extend_basis(split.residualize(directions) * is_train)
            previous, path = path, self._compute_path(targets, split)
            penalty_index = selector(path)
            duals, fitted = path.get_solution(penalty_index)
            old_duals, old_fitted = previous.get_solution(penalty_index)
            change = xp.sum((duals - old_duals) * (fitted - old_fitted))
            if change <= _TOLERANCE**2 * xp.sum(duals * fitted):
                break
        return path

    def _update_products(self) -> None:
        """Multiply the kernel with the directions that any solver has added since the last call."""
        xp, subspace, start = self._xp, self._subspace, len(self._products)
        gram_products = xp.astype(subspace.gram_products[start:], xp.float64)
        products = self.prior.multiply_kernel(subspace.basis[start:], gram_products)
        self._products = xp.concat([self._products, xp.astype(products, xp.float32)])

    def _compute_path(self, targets: Array, split: InnerSplit) -> RidgePath:
        xp, backend = self._xp, self._backend
        self._update_products()
        basis, products = (xp.astype(a, xp.float64) for a in (self._subspace.basis, self._products))
        norms, rotation = _compute_principal_axes(basis @ products.T, backend)
        rotation /= xp.sqrt(norms)[:, None]
        products = split.residualize(products)
        training_products = products[:, split.train]
        covariance = rotation @ (training_products @ training_products.T) @ rotation.T
        variances, vectors = _compute_principal_axes(covariance, backend)
        rotation = vectors @ rotation
        scores = rotation @ products
        loadings = targets[:, split.train] @ scores[:, split.train].T
        return RidgePath(loadings, variances, scores, rotation @ basis, backend)


Solver = ExactSolver | SubspaceSolver


def create_solver(prior: Prior) -> Solver:
    """Return the faster solver for this number of samples."""
    is_exact = is_exactly_solvable(prior.features.voxels.n_samples)
    return ExactSolver(prior) if is_exact else SubspaceSolver(prior)
