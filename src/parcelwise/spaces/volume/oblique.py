"""Cubic spline interpolation between grids whose axes are not parallel."""

import numpy as np
from numba import njit
from scipy.ndimage import spline_filter1d

from parcelwise.spaces.volume.splines import multiply_axes, truncate_tails


class ObliqueSplines:
    """Evaluates volumes of ``shape`` at fixed (3, n) voxel ``coordinates``, clipped to it."""

    def __init__(self, coordinates: np.ndarray, shape: tuple[int, ...]) -> None:
        max_indices = np.array(shape)[:, None] - 1
        corners = np.floor(coordinates.clip(0, max_indices))
        t = coordinates.clip(0, max_indices) - corners
        basis = [(1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 3 * (t + t**2 - t**3) + 1, t**3]
        self._weights = np.ascontiguousarray(np.transpose(basis) / 6, "f4")
        self._corners = np.ascontiguousarray(corners.T, np.uint32)
        # With mirror padding, every point has four coefficients on each axis.
        filters = [spline_filter1d(np.eye(n), axis=0, mode="mirror") for n in shape]
        self._filters = [truncate_tails(np.pad(f, [(1, 2), (0, 0)], "reflect")) for f in filters]

    def __call__(self, volume: np.ndarray) -> np.ndarray:
        return _sum_splines(multiply_axes(volume, self._filters).T, self._corners, self._weights)


@njit(cache=True, nogil=True, fastmath=True)
def _sum_splines(coefficients: np.ndarray, corners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    values = np.empty(len(corners), np.float32)
    for point in range(len(corners)):
        x, y, z = corners[point, 0], corners[point, 1], corners[point, 2]
        total = np.float32(0)
        for k in range(4):
            for j in range(4):
                row_sum = np.float32(0)
                for i in range(4):
                    row_sum += weights[point, 0, i] * coefficients[z + k, y + j, x + i]
                total += weights[point, 2, k] * weights[point, 1, j] * row_sum
        values[point] = total
    return values
