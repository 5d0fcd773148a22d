"""Binarising a mask image for which no threshold is set."""

__lazy_modules__ = ["scipy.ndimage"]

import numpy as np
from scipy.ndimage import binary_erosion, maximum_filter, minimum_filter

from parcelwise.core.errors import InputError
from parcelwise.spaces.volume.scaling import Scaling

# The values that tools write inside a binary mask.
_FOREGROUND_VALUES = (1, 100, 255)
# Deviations from 0 or from the foreground value, relative to the foreground value.
_ROUNDING_ERROR = 1e-3
_RINGING_ERROR = 0.1
_MAX_OVERSHOOT = 0.7
_OUTLIER_ERROR = 0.2
# Relative to the foreground's voxel count. Interpolation blurs thin structures into outliers.
_MAX_OUTLIER_RATIO = 0.015
# Thresholded white noise, which is all boundary, has an interior of 1/64 of its voxels.
_MIN_INTERIOR_RATIO = 0.03
# An integer image with so few non-zero values is an atlas, regardless of its geometry.
_MAX_CERTAIN_LABEL_COUNT = 4


def binarize_mask(volume: np.ndarray, scaling: Scaling, name: str) -> np.ndarray:
    """Return the foreground of a finite volume that is binary up to interpolation noise."""
    is_nonzero = volume != 0
    values = volume[is_nonzero]
    if not len(values) or values.min() == values.max():
        return is_nonzero
    integers = np.rint(values) if scaling.is_integer_valued(values) else np.empty(0)
    labels, counts = np.unique(integers[integers != 0], return_counts=True)
    if len(labels) == 1:
        return np.rint(volume) != 0
    if not len(labels):
        maximum = values.max()
        is_foreground = volume >= (1 - _ROUNDING_ERROR) * maximum
        if (is_foreground | (np.abs(volume) <= _ROUNDING_ERROR * maximum)).all():
            return is_foreground
    for foreground_value in _FOREGROUND_VALUES:
        is_candidate = not len(labels) or (
            len(labels) > _MAX_CERTAIN_LABEL_COUNT and labels[counts.argmax()] == foreground_value
        )
        if is_candidate and _is_interpolated_binary(volume / foreground_value):
            return volume > foreground_value / 2

    value_range = f"from {values.min():.4g} to {values.max():.4g}"
    if len(labels):
        problem = (
            f"has {len(labels)} distinct non-zero integers {value_range}: it is an atlas (or an "
            "integer-valued map), not a binary mask. Save the regions to decode as a binary image, "
            "or set `mask_threshold` (0 keeps every positive label)"
        )
    else:
        problem = (
            f"is not binary: its non-zero values range {value_range}, as in a smoothed mask or a "
            "probability map. Set `mask_threshold`; voxels above it are inside"
        )
    raise InputError(
        f"{name} {problem}. In Python, pass "
        "`parcelwise.spaces.volume.space.load_mask(mask, threshold=...)` as `mask_img`."
    )


def _is_interpolated_binary(volume: np.ndarray) -> bool:
    """Return whether ``volume`` is near 0 or 1, except next to the boundary between the two."""
    is_inside = volume > 0.5
    if not is_inside.any() or np.abs(volume - 0.5).max() > 0.5 + _MAX_OVERSHOOT:
        return False
    errors = np.abs(volume.clip(0, 1) - is_inside)
    if errors.max() <= _RINGING_ERROR:
        return True
    for region in (is_inside, ~is_inside):
        interior = binary_erosion(region, border_value=1)
        if interior.sum() <= _MIN_INTERIOR_RATIO * region.sum():
            return False
        if np.median(errors[interior]) > _RINGING_ERROR:
            return False
    is_boundary = maximum_filter(is_inside, 3) != minimum_filter(is_inside, 3)
    outlier_count = np.count_nonzero((errors > _OUTLIER_ERROR) & ~is_boundary)
    return bool(outlier_count <= _MAX_OUTLIER_RATIO * is_inside.sum())
