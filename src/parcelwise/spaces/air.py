"""Detecting the air around the head in unmasked intensity images, such as raw BOLD."""

import numpy as np

from parcelwise.core.matrix import Matrix, find_nonzero, sample_maps
from parcelwise.spaces.base import FeatureSpace

# Tissue probabilities and ratios are below this; scanners' intensities are far above.
_MIN_TISSUE_INTENSITY = 10
# Mean over standard deviation across maps. It is above 30 for BOLD, and near 0 for contrasts.
_MIN_TISSUE_SNR = 8
_MAX_AIR_TO_TISSUE_RATIO = 0.3
# In an image that is already masked, the low-intensity edge is a smaller fraction of the voxels.
_MIN_AIR_FRACTION = 0.2
# 0 is the intensity of air and 1 that of tissue. Low, to retain regions of signal dropout.
_THRESHOLD_FRACTION = 0.15


def find_air_voxels(X: Matrix, space: FeatureSpace) -> np.ndarray:
    """Return which columns of ``X`` are air; none, unless ``X`` is unmasked intensities.

    Air has a low mean intensity and is connected to the exterior, so low-intensity tissue inside
    the head is retained. The columns of ``X`` are the features of ``space``.
    """
    no_air = np.zeros(X.shape[1], bool)
    maps = sample_maps(X)
    if not np.fmax.reduce(maps, axis=None) >= _MIN_TISSUE_INTENSITY:
        return no_air
    maps = np.nan_to_num(maps, copy=False)
    mean = maps.mean(axis=0, dtype=np.float64)
    has_data = find_nonzero(mean)
    if not has_data.any() or mean.max() < _MIN_TISSUE_INTENSITY:
        return no_air
    if not space.select_features(np.flatnonzero(has_data)).may_include_air:
        return no_air
    is_bright = mean > mean[has_data].mean()
    is_dark = has_data & ~is_bright
    if not (is_bright.any() and is_dark.any()):
        return no_air
    # The voxels above the mean include scalp and partial volumes, hence the upper quartile.
    air_intensity, tissue_intensity = np.median(mean[is_dark]), np.quantile(mean[is_bright], 0.75)
    if tissue_intensity < max(_MIN_TISSUE_INTENSITY, abs(air_intensity) / _MAX_AIR_TO_TISSUE_RATIO):
        return no_air
    if _compute_snr(maps[:, is_bright]) < _MIN_TISSUE_SNR:
        return no_air
    is_head = mean > air_intensity + _THRESHOLD_FRACTION * (tissue_intensity - air_intensity)
    is_air = ~space.fill_holes(is_head)
    return is_air if is_air[has_data].mean() >= _MIN_AIR_FRACTION else no_air


def _compute_snr(maps: np.ndarray) -> float:
    """Return the median voxel's mean over standard deviation, after dividing out map gains."""
    gains = maps.mean(axis=1, keepdims=True)
    if gains.min() <= 0:
        return 0
    maps = maps / gains
    return float(np.median(maps.mean(axis=0) / np.maximum(maps.std(axis=0), 1e-6)))
