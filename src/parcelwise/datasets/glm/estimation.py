"""Least squares separate, for all trials of a run at once.

The design of trial j spans the base design (conditions and nuisance regressors) and the trial's
own regressor x_j. So its fit is a rank-one update of the base fit, and its beta is a weighted sum
of the volumes. A regressor that is a whole condition needs no update, which gives run-wise betas.
"""

from functools import lru_cache

import numpy as np

from parcelwise.core.matrix import iter_slices

# As in nilearn, the AR(1) coefficient is truncated to a multiple of 1 / _BIN_COUNT.
_BIN_COUNT = 100
_RANK_TOLERANCE = 1e-7
_BLOCK_BYTES, _CACHE_BYTES = 2**25, 2**28


class BetaEstimator:
    """Estimates one beta for each column of ``regressors``, in percent signal change.

    Parameters
    ----------
    regressors : (n_volumes, n_betas), each a term of one column of ``design``
    design : (n_volumes, n_columns), including a constant
    columns : (n_betas,) the index in ``design`` of each regressor's condition
    """

    def __init__(
        self, regressors: np.ndarray, design: np.ndarray, columns: np.ndarray, is_whitened: bool
    ) -> None:
        norms = np.linalg.norm(design, axis=0)
        self._scales = np.where(norms > 0, norms, 1)
        self._design = design / self._scales
        self._regressors = regressors / self._scales[columns]
        self._columns, self._is_whitened = columns, is_whitened
        self._get_weights = lru_cache(_CACHE_BYTES // regressors.nbytes)(self._compute_weights)

        left, singular_values, right = np.linalg.svd(self._design, full_matrices=False)
        is_kept = singular_values > _RANK_TOLERANCE * singular_values[0]
        self._basis = left[:, is_kept]
        residuals = self._regressors - self._basis @ (self._basis.T @ self._regressors)
        norms = np.linalg.norm(residuals, axis=0)
        self._has_update = norms > _RANK_TOLERANCE
        self._directions = residuals * self._has_update / np.maximum(norms, _RANK_TOLERANCE)
        is_condition = np.linalg.norm(self._regressors - self._design[:, columns], axis=0) < 1e-3
        in_row_space = np.sum(right[is_kept] ** 2, axis=0)[columns] > 1 - 1e-6
        self.is_estimable = in_row_space & (self._has_update | is_condition)
        self.residual_degrees_of_freedom = len(design) - is_kept.sum() - self._has_update.any()

    def estimate(self, series: np.ndarray) -> np.ndarray:
        """Return (n_betas, n_features) from (n_volumes, n_features); NaN where it has no signal."""
        betas = np.empty((len(self._columns), series.shape[1]), np.float32)
        for block in iter_slices(series.shape[1], 8 * max(self._regressors.shape), _BLOCK_BYTES):
            Y = np.array(series[:, block].T, np.float64, order="C")
            with np.errstate(invalid="ignore"):
                means = Y.mean(axis=1, keepdims=True)
                is_missing = ~np.isfinite(means[:, 0]) | (Y[:, :1] == Y).all(axis=1)
                Y -= means
            Y[is_missing] = 0
            values = self._estimate_block(Y) * (100 / np.fmax(means, 1))
            values[is_missing] = np.nan
            betas[:, block] = values.T
        return betas

    def _estimate_block(self, Y: np.ndarray) -> np.ndarray:
        if not self._is_whitened:
            return Y @ self._get_weights(0)
        bins = self._compute_bins(Y)
        lowest, highest = bins.min(axis=1), bins.max(axis=1)
        betas = np.zeros(bins.shape)
        for value in range(lowest.min(), highest.max() + 1):
            rows = np.flatnonzero((lowest <= value) & (value <= highest))
            is_match = bins[rows] == value
            is_used = is_match.any(axis=1)
            if len(rows := rows[is_used]):
                betas[rows] += (Y[rows] @ self._get_weights(value)) * is_match[is_used]
        return betas

    def _compute_bins(self, Y: np.ndarray) -> np.ndarray:
        """Return the Yule-Walker coefficient of each feature's residuals under each design."""
        residuals = Y - (Y @ self._basis) @ self._basis.T
        directions, n_volumes = self._directions, Y.shape[1]
        neighbors = np.zeros_like(directions)
        neighbors[1:] += directions[:-1]
        neighbors[:-1] += directions[1:]
        projections = residuals @ directions
        variances = np.vecdot(residuals, residuals)[:, None] - projections**2
        covariances = np.vecdot(residuals[:, 1:], residuals[:, :-1])[:, None] + projections * (
            projections * np.sum(directions[1:] * directions[:-1], axis=0) - residuals @ neighbors
        )
        coefficients = covariances / np.maximum(variances, 1e-300) * (n_volumes / (n_volumes - 1))
        return (coefficients.clip(-1, 1) * _BIN_COUNT).astype(np.int16)

    def _compute_weights(self, bin_index: int) -> np.ndarray:
        """Return the (n_volumes, n_betas) weights for one AR(1) coefficient."""
        coefficient = bin_index / _BIN_COUNT
        design, regressors = self._design.copy(), self._regressors.copy()
        design[1:] -= coefficient * self._design[:-1]
        regressors[1:] -= coefficient * self._regressors[:-1]
        inverse = np.linalg.pinv(design, _RANK_TOLERANCE)
        fits = inverse @ regressors
        residuals = regressors - design @ fits
        norms = np.where(self._has_update, np.sum(residuals**2, axis=0), np.inf)
        # A trial's beta is its condition's in the extended design, plus its own deviation.
        own_fits = fits[self._columns, np.arange(len(self._columns))]
        weights = inverse[self._columns].T + residuals * ((1 - own_fits) / norms)
        # The transpose of the whitening, so that the weights apply to the raw volumes.
        weights[:-1] -= coefficient * weights[1:]
        return weights / self._scales[self._columns]
