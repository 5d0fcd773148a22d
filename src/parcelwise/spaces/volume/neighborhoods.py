"""The spheres of a searchlight in a volume."""

__lazy_modules__ = ["scipy.sparse"]

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from parcelwise.core.matrix import iter_slices

if TYPE_CHECKING:
    from parcelwise.spaces.volume.space import VolumeSpace


def find_neighborhoods(space: VolumeSpace, radius: float) -> csr_array:
    """Return the boolean (n_features, n_features) matrix of voxels within ``radius`` mm."""
    linear = space.grid.affine[:3, :3]
    reach = np.ceil(radius * np.linalg.norm(np.linalg.inv(linear), axis=1)).astype(int)
    reach = np.minimum(reach, np.array(space.grid.shape) - 1)
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    offsets = offsets[np.square(offsets @ linear.T).sum(axis=1) <= radius**2]
    feature_numbers = space.to_volume(np.arange(1, space.n_features + 1, dtype=np.int32))
    padded = np.pad(feature_numbers, reach[:, None].repeat(2, axis=1))
    centres, steps = np.flatnonzero(padded), offsets @ (np.array(padded.strides) // padded.itemsize)
    sizes, indices = [np.zeros(1, int)], []
    for block in iter_slices(len(centres), 16 * len(steps)):
        neighbors = padded.ravel()[centres[block, None] + steps]
        sizes.append(np.count_nonzero(neighbors, axis=1))
        indices.append(neighbors[neighbors > 0] - 1)
    indptr = np.concatenate(sizes).cumsum()
    indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
    shape = space.n_features, space.n_features
    return csr_array((np.ones(indptr[-1], bool), np.concatenate(indices), indptr), shape)
