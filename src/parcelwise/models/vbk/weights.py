"""The Gaussian posterior of the weights, in primal or dual form, whichever is smaller.

With features Φ (n × m, centred), prior precisions A and noise precision τ, the covariance is
Σ = (τ ΦᵀΦ + A)⁻¹ and the mean for targets t is τ Σ Φᵀ t.

All large products go through SciPy's BLAS. NumPy bundles a second BLAS with a separate thread pool,
and alternating between the two causes contention for the cores.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError, cholesky, get_blas_funcs
from scipy.linalg.lapack import dtrtri

from parcelwise.core.matrix import iter_slices

_CACHE_BYTES = 2**21
# tr(B) tr(B⁻¹) / n, times the float32 epsilon, is about the error of the free energy.
_MAX_FLOAT32_CONDITION = 1e5


class WeightPosterior(Protocol):
    """Targets are (n, n_outputs) and centred; Σ is common to all outputs."""

    log_det: float
    """log |I + τ Φ A⁻¹ Φᵀ|."""

    def compute_residuals(self, targets: np.ndarray) -> np.ndarray:
        """Return the targets minus their fitted values."""

    def compute_mean(self, targets: np.ndarray) -> np.ndarray:
        """Return the (m, n_outputs) mean."""

    def compute_determination(self) -> np.ndarray:
        """Return 1 − A_jj Σ_jj, the proportional reduction of each weight's prior variance."""

    def compute_leverages(self) -> np.ndarray:
        """Return τ times the variance of each training sample's score, the intercept included."""

    def compute_score_variance(self, X_new: np.ndarray) -> np.ndarray:
        """Return xᵀ Σ x for each column x of ``X_new``."""


Solver = Callable[[np.ndarray, float], WeightPosterior]


def make_solver(features: np.ndarray) -> Solver:
    """Return the function from (diag A, τ) to the posterior, for (m, n) ``features``."""
    if features.shape[0] >= features.shape[1]:
        return partial(DualPosterior, features)
    return partial(PrimalPosterior, features, multiply_matrices(features, features.T))


class DualPosterior:
    """Factorises the n × n matrix B = I + τ Φ A⁻¹ Φᵀ, in single precision if well conditioned."""

    def __init__(self, features: np.ndarray, precisions: np.ndarray, tau: float) -> None:
        self._features, self._precisions, self._tau = features, precisions, tau
        if features.dtype == np.float32:
            with suppress(LinAlgError):
                self._factorise_matrix(np.float32)
                inverse_trace = _sum_squares(self._whitener).sum()
                if self._eigenvalue_shift * inverse_trace < _MAX_FLOAT32_CONDITION:
                    return
        self._factorise_matrix(np.float64)

    def _factorise_matrix(self, dtype: type) -> None:
        self._dtype = np.dtype(dtype)
        n = self._features.shape[1]
        syrk = get_blas_funcs("syrk", dtype=dtype)
        prior_std = np.sqrt(self._tau / self._precisions).astype(dtype)
        matrix = np.eye(n, order="F")
        for rows, block in self._iter_blocks():
            matrix += syrk(1.0, (block * prior_std[rows, None]).T, lower=True)
        # After centring, the constant vector has eigenvalue 1, which is lost to rounding when the
        # others are large. Targets and features are orthogonal to it, so it can be shifted.
        self._eigenvalue_shift = np.trace(matrix) / n
        matrix += self._eigenvalue_shift / n
        self._whitener, log_det = _invert_cholesky_factor(matrix)
        self.log_det = log_det - np.log1p(self._eigenvalue_shift)

    def _iter_blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        m, n = self._features.shape
        row_bytes = n * self._dtype.itemsize
        # Use at least n rows per block, or accumulating into B dominates the run time.
        for rows in iter_slices(m, row_bytes, max(_CACHE_BYTES, n * row_bytes)):
            yield rows, self._features[rows].astype(self._dtype, copy=False)

    def compute_residuals(self, targets: np.ndarray) -> np.ndarray:
        return multiply_matrices(self._whitener.T, multiply_matrices(self._whitener, targets))

    def compute_mean(self, targets: np.ndarray) -> np.ndarray:
        residuals = self.compute_residuals(targets)
        projections = [multiply_matrices(block, residuals) for _, block in self._iter_blocks()]
        return np.concatenate(projections) * (self._tau / self._precisions)[:, None]

    def compute_determination(self) -> np.ndarray:
        trmm = get_blas_funcs("trmm", dtype=self._dtype)
        whitener = self._whitener.astype(self._dtype, copy=False)
        norms = [_sum_squares(trmm(1.0, whitener, b.T, lower=True)) for _, b in self._iter_blocks()]
        return np.concatenate(norms) * (self._tau / self._precisions)

    def compute_leverages(self) -> np.ndarray:
        shifted_eigenvalue = 1 + self._eigenvalue_shift
        return 1 - _sum_squares(self._whitener) + 1 / (len(self._whitener) * shifted_eigenvalue)

    def compute_score_variance(self, X_new: np.ndarray) -> np.ndarray:
        scaled = X_new / self._precisions[:, None]
        products = (multiply_matrices(scaled[rows].T, block) for rows, block in self._iter_blocks())
        whitened = multiply_matrices(self._whitener, np.transpose(sum(products)))
        explained = self._tau * _sum_squares(whitened)
        return np.maximum(np.einsum("ij,ij->j", X_new, scaled) - explained, 0)


class PrimalPosterior:
    """Factorises the m × m matrix I + τ A^(−1/2) ΦᵀΦ A^(−1/2), which has the determinant of B."""

    def __init__(
        self, features: np.ndarray, gram: np.ndarray, precisions: np.ndarray, tau: float
    ) -> None:
        self._features, self._tau = features, tau
        self._prior_std = precisions[:, None] ** -0.5
        matrix = np.eye(len(gram)) + tau * self._prior_std * gram * self._prior_std.T
        self._whitener, self.log_det = _invert_cholesky_factor(matrix)

    def _whiten_columns(self, columns: np.ndarray) -> np.ndarray:
        return multiply_matrices(self._whitener, self._prior_std * columns)

    def compute_residuals(self, targets: np.ndarray) -> np.ndarray:
        return targets - multiply_matrices(self._features.T, self.compute_mean(targets))

    def compute_mean(self, targets: np.ndarray) -> np.ndarray:
        whitened = self._whiten_columns(multiply_matrices(self._features, targets))
        return self._tau * self._prior_std * multiply_matrices(self._whitener.T, whitened)

    def compute_determination(self) -> np.ndarray:
        return 1 - _sum_squares(self._whitener)

    def compute_leverages(self) -> np.ndarray:
        return self._tau * self.compute_score_variance(self._features) + 1 / self._features.shape[1]

    def compute_score_variance(self, X_new: np.ndarray) -> np.ndarray:
        return _sum_squares(self._whiten_columns(X_new))


def _invert_cholesky_factor(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return L⁻¹ and the log determinant from the lower triangle of L Lᵀ."""
    factor = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    log_det = 2 * float(np.log(factor.diagonal()).sum())
    return dtrtri(factor, lower=True, overwrite_c=True)[0], log_det


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right`` in the precision of ``left``, which is not copied."""
    gemm, gemv = get_blas_funcs(("gemm", "gemv"), dtype=left.dtype)
    transposed = not left.flags.f_contiguous
    stored = left.T if transposed else left
    # gemm would first repack all of `left`, which costs more than one column's product.
    if right.shape[1:] == (1,):
        return gemv(1.0, stored, right[:, 0], trans=transposed)[:, None]
    return gemm(1.0, stored, right, trans_a=transposed)


def _sum_squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)
