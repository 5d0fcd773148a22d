"""Gaussian smoothing of volumes that may have missing values."""

__lazy_modules__ = ["scipy.ndimage"]

import math
from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.splines import multiply_axes

_FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


@lru_cache(maxsize=32)
def _create_filter(length: int, sigma: float) -> np.ndarray:
    return gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, axis=0)


def smooth_volume(
    volume: np.ndarray, grid: Grid, fwhm: float, zero_is_missing: bool = False
) -> np.ndarray:
    """Smooth a float32 volume by ``fwhm`` mm, with the kernel of nilearn's ``smooth_img``.

    Missing values (non-finite, and 0 with ``zero_is_missing``) neither contribute nor change: the
    kernel is renormalised over the other voxels.
    """
    if not fwhm:
        return volume
    sigmas = fwhm / _FWHM_PER_SIGMA / grid.voxel_sizes
    filters = list(map(_create_filter, grid.shape, sigmas, strict=True))
    volume = np.asfortranarray(volume)
    is_valid = np.isfinite(volume)
    if zero_is_missing:
        is_valid &= volume != 0
    if is_valid.all():
        return multiply_axes(volume, filters)
    sums = multiply_axes(np.where(is_valid, volume, 0), filters)
    weights = multiply_axes(is_valid.astype(np.float32), filters)
    return np.divide(sums, weights, out=volume.copy("F"), where=is_valid)
