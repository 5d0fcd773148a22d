"""The feature space of a volume mask, and the loading of masks and label images."""

__lazy_modules__ = ["scipy.ndimage", "scipy.sparse"]

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.spatialimages import SpatialImage
from scipy.ndimage import binary_fill_holes
from scipy.sparse import csr_array

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.volume import loading, neighborhoods
from parcelwise.spaces.volume.binarization import binarize_mask
from parcelwise.spaces.volume.grid import Grid, Orientation
from parcelwise.spaces.volume.label_names import load_label_names
from parcelwise.spaces.volume.orientation import align_grid, create_image
from parcelwise.spaces.volume.reading import ImageLike, read_stored_volume, zero_non_finite


@dataclass(frozen=True, eq=False)
class VolumeSpace(FeatureSpace):
    """A boolean volume on a grid. Features are in the order of ``volume[space.voxels]``."""

    voxels: np.ndarray
    grid: Grid
    map_suffix = ".nii.gz"

    @cached_property
    def indices(self) -> np.ndarray:
        """The (3, n_features) voxel indices of the features."""
        return np.array(np.nonzero(self.voxels))

    @property
    def n_features(self) -> int:
        return self.indices.shape[1]

    @property
    def coordinates(self) -> np.ndarray:
        return nib.affines.apply_affine(self.grid.affine, self.indices.T)

    @property
    def adjacency(self) -> csr_array:
        """Voxels are neighbours if they have a face in common."""
        feature_numbers = self.to_volume(np.arange(1, self.n_features + 1, dtype=np.int32))
        padded = np.pad(feature_numbers, 1)
        strides = np.array(padded.strides) // padded.itemsize
        offsets = np.concatenate([-strides, strides[::-1]])
        neighbors = padded.ravel()[np.flatnonzero(padded)[:, None] + offsets]
        indptr = np.concatenate([[0], np.count_nonzero(neighbors, axis=1).cumsum()])
        indices = neighbors[neighbors > 0] - 1
        return csr_array((np.ones(len(indices), bool), indices, indptr), (self.n_features,) * 2)

    @property
    def boundary(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.adjacency.indptr) < 6)

    @property
    def may_include_air(self) -> bool:
        # A brain fills about half of its bounding box, and a tilted field of view three quarters.
        return bool(self.n_features > 0.65 * np.prod(np.ptp(self.indices, axis=1) + 1))

    @property
    def resolution(self) -> str:
        return " × ".join(f"{size:.3g}" for size in self.grid.voxel_sizes) + " mm"

    def fill_holes(self, is_inside: np.ndarray) -> np.ndarray:
        # In a single slice, every voxel would be adjacent to the exterior along the third axis.
        volume = binary_fill_holes(self.to_volume(is_inside).squeeze())
        return volume.reshape(self.grid.shape)[self.voxels]

    find_neighborhoods = neighborhoods.find_neighborhoods
    load_samples = loading.load_samples
    check_scans = loading.check_scans
    load_scan = loading.load_scan

    def load_labels(self, path: PathLike) -> np.ndarray:
        return self.take_nearest(*load_atlas(path))

    def load_label_names(self, path: PathLike) -> dict[int, str]:
        return load_label_names(path)

    def load_map(self, path: PathLike) -> np.ndarray:
        stored, scaling, grid = read_stored_volume(path)
        return self.take_nearest(scaling.decode(stored), grid)

    def save_map(
        self, values: np.ndarray, path: PathLike, is_labels: bool = False, background: float = 0
    ) -> None:
        img = self.to_img(values, background)
        if is_labels:
            img.header.set_intent("label")
        save_image(img, path)

    @property
    def img(self) -> nib.Nifti1Image:
        return self.to_img(np.ones(self.n_features, np.uint8))

    def to_volume(self, values: np.ndarray, background: float = 0) -> np.ndarray:
        """Scatter (n_features,) values into a volume, or (n_maps, n_features) into a 4-D array."""
        volume = np.zeros(self.grid.shape + values.shape[:-1], values.dtype)
        if background:
            volume.fill(background)
        volume[self.voxels] = values.T
        return volume

    def to_img(self, values: np.ndarray, background: float = 0) -> nib.Nifti1Image:
        img = create_image(self.to_volume(values, background), self.grid)
        img.header.set_xyzt_units("mm")
        return img

    def save(self, path: PathLike) -> None:
        save_image(self.img, path)

    def to_arrays(self) -> dict[str, np.ndarray]:
        orientation = np.array([self.grid.orientation], np.int8)
        return {"mask": self.voxels, "affine": self.grid.affine, "orientation": orientation}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> VolumeSpace:
        """Invert `to_arrays`. Files of format 1 have no ``orientation``, and use their affine."""
        (orientation,) = arrays.get("orientation", [Orientation.KNOWN])
        voxels = arrays["mask"]
        name = "the training mask"
        return cls(
            voxels, Grid.from_affine(voxels.shape, arrays["affine"], Orientation(orientation), name)
        )

    def select_features(self, columns: np.ndarray) -> VolumeSpace:
        is_selected = np.zeros(self.n_features, bool)
        is_selected[columns] = True
        return VolumeSpace(self.to_volume(is_selected), self.grid)

    def take_nearest(self, volume: np.ndarray, grid: Grid) -> np.ndarray:
        """Return each feature's nearest value in a volume on ``grid``; 0 if out of bounds."""
        if grid == self.grid:
            return volume[self.voxels]
        grid = align_grid(grid, self.grid)
        coordinates = self.grid.transform_indices(self.indices, grid)
        flat_indices, is_in_bounds = grid.find_nearest_voxels(coordinates)
        return np.where(is_in_bounds, volume.ravel("F")[flat_indices], 0)

    def resample_to_grid(self, grid: Grid) -> VolumeSpace:
        """Return this mask on ``grid``, by nearest-neighbour interpolation."""
        if self.grid.is_oriented:
            # An unoriented grid that matches `self.grid` takes its orientation.
            grid = align_grid(grid, self.grid)
        full_space = VolumeSpace(np.ones(grid.shape, bool), grid)
        values = full_space.take_nearest(self.voxels, self.grid)
        return VolumeSpace(values.reshape(grid.shape) > 0, grid)


MaskLike = ImageLike | FeatureSpace


def save_image(img: nib.Nifti1Image, path: PathLike) -> None:
    """Write a ``.nii.gz`` file whose bytes depend only on ``img``."""
    with open_atomic_output(path) as temporary_path:
        temporary_path.write_bytes(igzip.compress(img.to_bytes(), 1, mtime=0))


def load_volume(image: ImageLike) -> tuple[np.ndarray, Grid]:
    """Read an image of one volume, such as a mask or an atlas, with NaN as 0."""
    stored, scaling, grid = read_stored_volume(image)
    return zero_non_finite(scaling.decode(stored)), grid


def load_atlas(image: ImageLike) -> tuple[np.ndarray, Grid]:
    """Read a label image as exact integers, with NaN as 0."""
    stored, scaling, grid = read_stored_volume(image)
    # float32 would merge labels above 2**24.
    volume = zero_non_finite(scaling.decode(stored, np.float64))
    if not scaling.is_integer_valued(volume):
        raise InputError(
            f"{grid.name} has non-integer values, but labels must be integers. Resample "
            "it by nearest neighbour, and store it as unscaled integers."
        )
    return np.rint(volume).astype(np.int64), grid


def load_mask(mask_img: MaskLike, threshold: float | None = None) -> VolumeSpace:
    """Read a mask. Non-finite voxels are outside it.

    Parameters
    ----------
    mask_img : path or nibabel image
    threshold : float, optional
        Voxels above it are inside. Required unless the image is binary up to interpolation noise.
    """
    if isinstance(mask_img, VolumeSpace):
        return mask_img
    if isinstance(mask_img, FeatureSpace):
        raise InputError("`mask_img` must be a volume mask for this operation.")
    stored, scaling, grid = read_stored_volume(mask_img)
    volume = scaling.decode(stored)
    path = mask_img.get_filename() if isinstance(mask_img, SpatialImage) else mask_img
    name = f"The mask {path}" if path else "The mask"
    if threshold is None:
        voxels = binarize_mask(zero_non_finite(volume), scaling, name)
        problem = "every voxel is 0 or NaN. Use a mask that is non-zero in the voxels to decode."
    else:
        voxels = np.isfinite(volume) & (volume > float(threshold))
        problem = f"no voxel is above `mask_threshold` ({threshold}). Lower the threshold."
    if not voxels.any():
        raise InputError(f"{name} is empty: {problem}")
    return VolumeSpace(np.ascontiguousarray(voxels), grid)
