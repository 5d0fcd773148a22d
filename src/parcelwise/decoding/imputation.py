"""Imputation of missing voxels by their expected values, estimated from the training maps."""

from dataclasses import dataclass, replace

import numpy as np

from parcelwise.core.adjustments import RowScaling
from parcelwise.core.matrix import (
    BLOCK_BYTES,
    MatrixView,
    iter_column_blocks,
    iter_row_blocks,
    take_rows,
)
from parcelwise.datasets.missing import MissingEncoding, sample_maps

_TEMPLATE_MAP_COUNT = 64
# Each iteration multiplies the error by about the fraction of missing maps.
_ITERATION_COUNT = 8


@dataclass(frozen=True, eq=False)
class Imputer:
    """Replaces NaN by the voxel's regression on the confounds: without any, by its mean.

    Subsequent confound regression therefore removes the confounds from imputed values too.

    Attributes
    ----------
    coef : (1 + n_regressors, n_voxels) intercepts and slopes
    template : (2, n_voxels) mean and mean square of standardised maps; empty unless each map is
        standardised
    """

    coef: np.ndarray
    template: np.ndarray

    @classmethod
    def fit(cls, view: MatrixView, design: np.ndarray, by_image: bool) -> Imputer:
        """Fit to the training maps ``view`` and their (n_maps, n_regressors) confounds."""
        template = np.empty((0, view.shape[1]), np.float32)
        if by_image:
            template = _compute_template(view)
            view = standardize_images(view, template)
        coef = _compute_means(view)[None]
        if design.shape[1]:
            coef = _regress_observed_values(view, _add_intercept(design), coef[0])
        return cls(coef.astype(np.float32), template)

    def transform(self, view: MatrixView, design: np.ndarray) -> MatrixView:
        """Apply any standardisation, then impute. ``design`` has the rows of ``view.base``."""
        if len(self.template):
            view = standardize_images(view, self.template)
        regressors = _add_intercept(design).astype(np.float32)
        coef = np.zeros((len(self.coef), view.base.shape[1]), np.float32)
        coef[:, view.columns] = self.coef
        # Zeros are found directly if possible, which saves the pass that marks them as NaN.
        is_zero_missing = view.adjustments[-1:] == (MissingEncoding.ZERO_OR_NAN.mark_missing,)
        adjustments = view.adjustments[:-1] if is_zero_missing else view.adjustments

        def impute(block: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
            is_missing = np.isnan(block)
            if is_zero_missing:
                is_missing |= block == 0
            indices = np.flatnonzero(is_missing)
            # For one divisor, `//` is vectorised and `divmod` is not.
            row_indices = indices // block.shape[1]
            column_indices = indices - row_indices * block.shape[1]
            values = np.zeros(len(indices), np.float32)
            for regressor, slopes in zip(regressors[rows].T, coef[:, columns], strict=True):
                values += regressor[row_indices] * slopes[column_indices]
            block.put(indices, values)

        return replace(view, adjustments=(*adjustments, impute))


def standardize_images(view: MatrixView, template: np.ndarray | None = None) -> MatrixView:
    """Scale each row to mean 0 and variance 1 over the view's voxels.

    With a ``template``, a row with NaN is scaled to the template's mean and variance over its
    observed voxels. Otherwise, a missing high-intensity region would shift all other voxels.
    """
    means, stds = np.ones((2, len(view.base), 1), np.float32)
    for row_slice, block in iter_row_blocks(view, BLOCK_BYTES // 4):
        rows = view.rows[row_slice]
        means[rows, 0] = block.mean(axis=1, dtype=np.float64)
        stds[rows, 0] = block.std(axis=1, dtype=np.float64)
        for index in np.flatnonzero(np.isnan(means[rows, 0])):
            means[rows[index]], stds[rows[index]] = _estimate_moments(block[index], template)
    stds[stds == 0] = 1
    return replace(view, adjustments=(*view.adjustments, RowScaling(means, stds)))


def center_groups(view: MatrixView, group_ids: np.ndarray) -> MatrixView:
    """Subtract from each row the mean of its group's observed values, for each voxel."""
    groups, group_indices = np.unique(group_ids, return_inverse=True)
    means = np.zeros((len(groups), view.base.shape[1]), np.float32)
    for index, group_means in enumerate(means):
        rows = np.flatnonzero(group_indices == index)
        group_means[view.columns] = _compute_means(take_rows(view, rows))
    mean_rows = np.zeros(len(view.base), np.intp)
    mean_rows[view.rows] = group_indices

    def subtract_means(block: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        block -= MatrixView(means, mean_rows[rows], columns)[:]

    return replace(view, adjustments=(*view.adjustments, subtract_means))


def _estimate_moments(values: np.ndarray, template: np.ndarray | None) -> tuple[float, float]:
    """Estimate the mean and standard deviation that ``values`` would have without NaN."""
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return 0, 1
    mean, mean_square = (0, 1) if template is None else template @ is_observed / is_observed.sum()
    values = values[is_observed]
    std = values.std(dtype=np.float64) / (np.sqrt(max(mean_square - mean**2, 0)) or 1)
    return values.mean(dtype=np.float64) - std * mean, std


def _compute_template(view: MatrixView) -> np.ndarray:
    maps = sample_maps(view, _TEMPLATE_MAP_COUNT)
    maps = standardize_images(take_rows(maps, np.arange(len(maps))))[:]
    return np.array([_compute_means(maps), _compute_means(maps**2)], np.float32)


def _compute_means(X: np.ndarray | MatrixView) -> np.ndarray:
    """Return each column's mean over the rows that are not NaN, or 0 if there are none."""
    column_sums, counts = np.zeros(X.shape[1]), np.full(X.shape[1], len(X))
    for _, block in iter_row_blocks(X, BLOCK_BYTES // 4):
        block_sums = block.sum(axis=0, dtype=np.float64)
        incomplete = np.flatnonzero(np.isnan(block_sums))
        values = block[:, incomplete]
        block_sums[incomplete] = np.nansum(values, axis=0, dtype=np.float64)
        counts[incomplete] -= np.isnan(values).sum(axis=0)
        column_sums += block_sums
    return column_sums / np.maximum(counts, 1)


def _add_intercept(design: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(design)), design])


def _regress_observed_values(view: MatrixView, design: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Fit each column to ``design`` over its rows that are not NaN, by the EM algorithm."""
    solver = compute_least_squares_solver(design)
    coef = np.empty((design.shape[1], view.shape[1]))
    for columns, block in iter_column_blocks(view, BLOCK_BYTES // 2):
        missing = np.isnan(block)
        block_coef = solver @ np.where(missing, means[columns], block)
        rows, incomplete = missing.any(axis=1), missing.any(axis=0)
        missing = missing[np.ix_(rows, incomplete)]
        initial = block_coef[:, incomplete]
        for _ in range(_ITERATION_COUNT):
            changes = design[rows] @ block_coef[:, incomplete] - means[columns][incomplete]
            block_coef[:, incomplete] = initial + solver[:, rows] @ (changes * missing)
        coef[:, columns] = block_coef
    return coef


def compute_least_squares_solver(design: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse of ``design``, with a rank that does not depend on its units."""
    scale = np.abs(design).max(axis=0)
    scale[scale == 0] = 1
    return np.linalg.pinv(design / scale, rcond=1e-8) / scale[:, None]
