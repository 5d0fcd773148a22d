"""Sampling volumes at the voxels of a mask, with indices and weights precomputed for each grid.

Interpolation is by cubic splines, clipped to the volume's range, as in nilearn. The background is
extrapolated first, so that it does not bias the voxels at its edge.
"""

__lazy_modules__ = ["parcelwise.spaces.volume.oblique", "scipy.ndimage"]

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import map_coordinates

from parcelwise.spaces.volume.extrapolation import extrapolate_background
from parcelwise.spaces.volume.grid import TOLERANCE, Grid, snap_to_integers
from parcelwise.spaces.volume.oblique import ObliqueSplines
from parcelwise.spaces.volume.orientation import align_grid
from parcelwise.spaces.volume.splines import multiply_axes, truncate_tails

if TYPE_CHECKING:
    from parcelwise.spaces.volume.space import VolumeSpace

type ArrayFunction = Callable[[np.ndarray], np.ndarray]


class Sampler:
    """Maps volumes on ``grid`` to (n_features,) float32 features of ``space``.

    Attributes
    ----------
    overlap : float
        The fraction of the mask inside the grid's field of view.
    is_unoriented : bool
        Whether the grid or the mask lacks an orientation, so that they match voxel for voxel.
    """

    def __init__(self, grid: Grid, space: VolumeSpace) -> None:
        self.is_unoriented = not (grid.is_oriented and space.grid.is_oriented)
        grid = align_grid(grid, space.grid)
        coordinates = space.grid.transform_indices(space.indices, grid)
        self._nearest_indices, is_in_bounds = grid.find_nearest_voxels(coordinates)
        self._out_of_bounds = np.flatnonzero(~is_in_bounds)
        self.overlap = float(is_in_bounds.mean())
        self._interpolate: ArrayFunction | None = None
        if np.abs(coordinates - np.rint(coordinates)).max() < TOLERANCE:
            return
        transform = space.grid.compute_transform(grid)
        is_coupled = np.abs(transform[:3, :3]) * space.grid.shape > TOLERANCE
        if (is_coupled.sum(axis=0) == 1).all() and (is_coupled.sum(axis=1) == 1).all():
            self._interpolate = _create_separable_splines(transform, is_coupled, grid, space)
            tolerance = TOLERANCE
        else:
            self._interpolate = ObliqueSplines(coordinates, grid.shape)
            # Oblique coordinates are not snapped, and some are marginally out of bounds.
            tolerance = TOLERANCE / 10
        # Splines are undefined beyond the outermost voxel centres.
        excess = np.maximum(-coordinates, coordinates - (np.array(grid.shape)[:, None] - 1))
        self._out_of_bounds = np.flatnonzero(excess.max(axis=0) >= tolerance)

    def __call__(
        self,
        volume: np.ndarray,
        decode: ArrayFunction = np.asarray,
        preserve_background: bool = False,
        missing_value: float = 0.0,
    ) -> np.ndarray:
        """Sample ``decode(volume)``, which must be float32.

        A feature is ``missing_value`` if its nearest voxel is non-finite or out of bounds.
        With ``preserve_background``, 0 is background and remains exactly 0.
        """
        if self._interpolate is None:
            features = decode(volume.ravel("F").take(self._nearest_indices))
            if not (is_finite := np.isfinite(features)).all():
                features[~is_finite] = missing_value
        else:
            features = self._resample_map(decode(volume), preserve_background, missing_value)
        features[self._out_of_bounds] = missing_value
        return features

    def _resample_map(
        self, volume: np.ndarray, preserve_background: bool, missing_value: float
    ) -> np.ndarray:
        assert self._interpolate is not None
        is_valid = np.isfinite(volume)
        if preserve_background:
            is_valid &= volume != 0
        has_background = not is_valid.all()
        filled = extrapolate_background(volume, is_valid) if has_background else volume
        features = self._interpolate(filled)
        features.clip(min(filled.min(), 0), max(filled.max(), 0), out=features)
        if has_background:
            nearest_values = volume.ravel("F").take(self._nearest_indices)
            if preserve_background:
                features[nearest_values == 0] = 0
            features[~np.isfinite(nearest_values)] = missing_value
        return features


def _create_separable_splines(
    transform: np.ndarray, is_coupled: np.ndarray, grid: Grid, space: VolumeSpace
) -> ArrayFunction:
    """Return an interpolator for parallel axes: one small matrix product for each axis."""
    low, high = space.indices.min(axis=1), space.indices.max(axis=1)
    order = np.argsort(is_coupled.argmax(axis=0))
    matrices = []
    for source, target in enumerate(order):
        target_indices = np.arange(low[target], high[target] + 1)
        points = snap_to_integers(transform[source, target] * target_indices + transform[source, 3])
        responses = [map_coordinates(impulse, [points]) for impulse in np.eye(grid.shape[source])]
        matrices.append(truncate_tails(np.transpose(responses)))
    box_shape = [len(matrix) for matrix in matrices]
    box_indices = (space.indices - low[:, None])[order]
    flat_indices = np.ravel_multi_index(tuple(box_indices), box_shape, order="F")
    return lambda volume: multiply_axes(volume, matrices).ravel("F").take(flat_indices)
