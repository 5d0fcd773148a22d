"""The spheres of a searchlight, from the mask arguments of nilearn's `SearchLight`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from parcelwise.core.errors import InputError
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import SpaceLike, derive_space, load_maps, load_space, to_path_list
from parcelwise.spaces.volume.reading import read_header
from parcelwise.spaces.volume.space import VolumeSpace, load_mask


@dataclass(frozen=True, eq=False)
class Spheres:
    """``membership`` has a row for each feature of ``centres``, and the columns of ``space``."""

    space: FeatureSpace
    centres: FeatureSpace
    membership: sparse.csr_array

    @classmethod
    def from_masks(
        cls, images: Any, mask_img: SpaceLike, process_mask_img: SpaceLike, radius: float
    ) -> Self:
        """Either mask may be None. A volume mask is resampled to the grid of ``images``."""
        mask = derive_space(images) if mask_img is None else load_space(mask_img)
        if not isinstance(mask, VolumeSpace):
            rows = np.arange(mask.n_features)
            if process_mask_img is not None:
                rows = np.flatnonzero(load_maps(process_mask_img, mask)[0])
            return cls(mask, mask.select_features(rows), mask.find_neighborhoods(radius)[rows])
        space = mask.resample_to_grid(read_header(to_path_list(images)[0]).grid)
        if not space.n_features:
            raise InputError("`mask_img` does not overlap `imgs`. Register them to the same space.")
        if process_mask_img is None and space.grid == mask.grid:
            return cls(space, mask, space.find_neighborhoods(radius))
        centres = mask if process_mask_img is None else load_mask(process_mask_img)
        return cls(space, centres, _find_voxels_near(centres, space, radius))

    def scatter_values(self, values: np.ndarray, background: float = 0) -> np.ndarray:
        """Return the centres' values as a volume; on a surface, as they are."""
        return (
            self.centres.to_volume(values, background)
            if isinstance(self.centres, VolumeSpace)
            else values
        )


def _find_voxels_near(centres: VolumeSpace, space: VolumeSpace, radius: float) -> sparse.csr_array:
    """Each sphere also has the voxel that contains its centre, however small ``radius`` is."""
    pairs = KDTree(centres.coordinates).sparse_distance_matrix(
        KDTree(space.coordinates), radius, output_type="ndarray"
    )
    feature_numbers = space.to_volume(np.arange(1, space.n_features + 1))
    nearest = centres.take_nearest(feature_numbers, space.grid)
    rows = np.append(pairs["i"], np.flatnonzero(nearest))
    columns = np.append(pairs["j"], nearest[nearest > 0] - 1)
    shape = centres.n_features, space.n_features
    membership = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
    if empty_count := np.count_nonzero(np.diff(membership.indptr) == 0):
        raise InputError(
            f"{empty_count:,} spheres contain no voxel of `mask_img`. "
            "Restrict `process_mask_img` to `mask_img`, or increase `radius`."
        )
    return membership
