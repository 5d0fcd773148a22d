"""Reading paths, and 3-D or 4-D images in memory, into a matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.volume.map_files import MapFiles, list_all_volumes, to_path_list


def load_volume_maps(
    images: Any, space: FeatureSpace, volumes: Sequence[int] | None = None
) -> np.ndarray:
    """Return the (n_maps, n_features) values of all volumes, or of one volume of each image."""
    images = to_path_list(images)
    if volumes is not None:
        if len(volumes) != len(images):
            raise InputError(
                f"`volumes` has length {len(volumes)}, but there are {len(images)} images. "
                "Pass one volume index for each."
            )
        return _load_matrix(MapFiles(images, list(volumes)), space)
    # Counting volumes first would take a third as long as reading them, and most files have one.
    try:
        return _load_matrix(MapFiles(images), space)
    except InputError:
        files = list_all_volumes(images)
        if len(files) == len(images):
            raise
    return _load_matrix(files, space)


def _load_matrix(files: MapFiles, space: FeatureSpace) -> np.ndarray:
    X = np.empty((len(files), space.n_features), np.float32)
    space.load_samples(X, files)
    return X
