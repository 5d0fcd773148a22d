"""The dimensionless features that VBK fits: voxels and, in the spatial form, parcel means."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.linalg import helmert, null_space

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import (
    BLOCK_BYTES,
    Matrix,
    compute_column_moments,
    floor_unreliable_stds,
    iter_column_blocks,
    iter_row_blocks,
    iter_slices,
)
from parcelwise.model_selection.inner_folds import InnerSplit, validate_confounds
from parcelwise.parcellation.parcellation import Parcellation

# For fewer matrix entries, single precision saves too little to justify its rounding error.
SINGLE_PRECISION_MIN_ENTRIES = 2**22


class FeatureMap:
    """The affine map from voxels to centred, dimensionless features, and back.

    Constant voxels are excluded. Features are grouped in levels: first the voxels, then the parcel
    means of each array in ``parcels``.

    Attributes
    ----------
    levels : list of slices
        Each level's range of feature indices.
    rms_std : float
        The root mean square of the voxels' standard deviations.
    """

    def __init__(
        self, X: Matrix, parcels: Sequence[np.ndarray] = (), standardize: bool = False
    ) -> None:
        self._mean, std = compute_column_moments(X)
        first_row, blocks = X[:1], iter_row_blocks(X)
        is_varying = np.any([(block != first_row).any(axis=0) for _, block in blocks], axis=0)
        if not is_varying.any():
            raise InputError("All training samples are identical; check the images and the mask.")
        self._voxels = np.flatnonzero(is_varying)
        std = (floor_unreliable_stds(X, self._mean, std) if standardize else std)[is_varying]
        self.rms_std = float(np.sqrt(np.mean(std**2)))
        self._scale = std if standardize else np.full_like(std, self.rms_std)
        self._labels = Parcellation(_renumber_labels(labels, is_varying) for labels in parcels)
        self._averaging_matrices = list(map(self._labels.build_mean_operator, range(len(parcels))))
        sizes = [len(self._voxels), *(matrix.shape[0] for matrix in self._averaging_matrices)]
        self.levels = [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]

    def transform(self, X: Matrix) -> np.ndarray:
        """Return the (n_features, n_samples) matrix Φᵀ, in which each feature is contiguous."""
        n_samples, n_features = len(X), self.levels[-1].stop
        use_float32 = (
            X[:1].dtype == np.float32
            and n_features > n_samples
            and n_features * n_samples >= SINGLE_PRECISION_MIN_ENTRIES
        )
        features = np.empty((n_features, n_samples), np.float32 if use_float32 else np.float64)
        # Blocks of columns that fit in the cache, where transposing is cheap.
        for columns, block in iter_column_blocks(X, BLOCK_BYTES // 64):
            indices = slice(*np.searchsorted(self._voxels, [columns.start, columns.stop]))
            varying = self._voxels[indices]
            voxels = block.T[varying - columns.start] - self._mean[varying, None]
            np.divide(
                voxels, self._scale[indices, None], out=features[indices], casting="same_kind"
            )
        if not self._averaging_matrices:
            return features
        for rows in iter_slices(n_samples, 8 * n_features):
            voxels = features[self.levels[0], rows].astype(np.float64)
            for level, matrix in zip(self.levels[1:], self._averaging_matrices, strict=True):
                features[level, rows] = matrix @ voxels
        return features

    def to_affine(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert (n_features, n_outputs) weights to ``coef`` and ``intercept`` for raw voxels."""
        total = weights[self.levels[0]].astype(np.float64)
        for level, matrix in zip(self.levels[1:], self._averaging_matrices, strict=True):
            total += matrix.T @ weights[level]
        coef = np.zeros((weights.shape[1], len(self._mean)))
        coef[:, self._voxels] = total.T / self._scale
        return coef, -coef @ self._mean

    def to_voxel_membership(self, membership: np.ndarray, proportions: np.ndarray) -> np.ndarray:
        """Average each voxel's and its parcels' memberships, weighted by ``proportions``."""
        total = proportions[0] * membership[self.levels[0]]
        for proportion, level, labels in zip(
            proportions[1:], self.levels[1:], self._labels, strict=True
        ):
            total += proportion * membership[level][labels]
        result = np.zeros((len(self._mean), membership.shape[1]))
        result[:, 0] = 1  # Constant voxels have weight 0, so they belong to the first class.
        result[self._voxels] = total
        return result


class Target:
    """A numeric target, standardised after the ``confounds`` are regressed out of it.

    The maps are orthogonal to the confounds, so that component of the target could only inflate
    the estimate of the noise.

    Attributes
    ----------
    values : (n_samples,) array
    mean, std : float
        ``std`` is 1 for a constant target.
    regressor_count : int
        The rank of the intercept and the confounds.
    """

    def __init__(self, y: np.ndarray, confounds: Any) -> None:
        self.mean, self.regressor_count = compute_column_moments(y[:, None])[0].item(), 1
        self._basis: np.ndarray | None = None
        y = y - self.mean
        if (confounds := validate_confounds(confounds, len(y))) is not None:
            design = InnerSplit.from_mask(np.ones(len(y), bool), confounds).design
            basis = null_space(design, rcond=1e-8)
            self.regressor_count, y = len(y) - basis.shape[1], y @ basis @ basis.T
            self._basis = basis @ helmert(basis.shape[1] + 1)
        self.std = compute_column_moments(y[:, None])[1].item()
        self.values = y / self.std

    def project_samples(self, values: np.ndarray) -> np.ndarray:
        """Convert (..., n_samples) ``values`` to centred contrasts orthogonal to the confounds.

        A likelihood then counts only the remaining degrees of freedom.
        """
        return values if self._basis is None else values @ self._basis.astype(values.dtype)


def _renumber_labels(labels: np.ndarray, is_varying: np.ndarray) -> np.ndarray:
    labels = np.asarray(labels)
    if labels.shape != is_varying.shape:
        raise InputError(
            f"A level of `parcels` has shape {labels.shape}, but X has {len(is_varying)} "
            "columns. Pass a list with one array for each level, and one label for each column."
        )
    return np.unique(labels[is_varying], return_inverse=True)[1]
