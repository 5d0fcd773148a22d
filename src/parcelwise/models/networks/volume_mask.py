"""The space of a network's input columns, and the voxel grid that convolutions require."""

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import SpaceLike, load_space
from parcelwise.spaces.volume.space import VolumeSpace


def load_input_space(mask_img: SpaceLike | None, n_columns: int) -> FeatureSpace:
    if mask_img is None:
        raise InputError("This network requires mask_img, which locates the columns of X.")
    space = load_space(mask_img)
    if space.n_features != n_columns:
        raise InputError(
            f"mask_img has {space.n_features} features, but X has {n_columns} columns."
        )
    return space


def load_volume_mask(mask_img: SpaceLike | None, n_columns: int) -> np.ndarray:
    """Return ``mask_img`` as a boolean volume."""
    if not isinstance(space := load_input_space(mask_img, n_columns), VolumeSpace):
        raise InputError(
            "The models 'conv' and 'coordconv' (ConvNetwork) need a voxel grid, which surface and "
            "CIFTI maps do not have. Use another model, such as 'fgl3'."
        )
    return space.voxels
