"""The feature spaces of CIFTI files: grayordinates, and parcels of them."""

__lazy_modules__ = ["scipy.sparse"]

from functools import cached_property
from pathlib import Path

import numpy as np
from nibabel.cifti2 import Cifti2Header, Cifti2Image, LabelAxis, ScalarAxis
from nibabel.cifti2.cifti2_axes import to_header
from scipy.sparse import csr_array

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.spaces.cifti.files import create_location_axis
from parcelwise.spaces.surface.files import create_label_table
from parcelwise.spaces.surface.space import SurfaceSpace


class CiftiSpace(SurfaceSpace):
    """Cortical vertices and subcortical voxels, in the order of the file."""

    feature_noun = "grayordinate"
    feature_noun_plural = "grayordinates"
    map_suffix = ".dscalar.nii"
    label_suffix = ".dlabel.nii"
    _intents = ("ConnDenseScalar", "ConnDenseLabel")

    @property
    def resolution(self) -> str:
        phrases = [super().resolution] if any(self.layout.vertex_counts) else []
        if grid := self.layout.grid:
            phrases.append(" × ".join(f"{size:.3g}" for size in grid.voxel_sizes) + " mm voxels")
        return ", and ".join(phrases)

    def list_map_files(self, path: PathLike) -> list[Path]:
        return [Path(path)]

    @cached_property
    def _location_header(self) -> Cifti2Header:
        return to_header([ScalarAxis([""]), create_location_axis(self.layout)])

    def to_img(
        self, values: np.ndarray, background: float = 0, is_labels: bool = False
    ) -> Cifti2Image:
        maps = self.scatter_values(values, background).astype(np.float32)
        names = [f"map {number}" for number in range(1, len(maps) + 1)]
        axis = LabelAxis(names, create_label_table(maps)) if is_labels else ScalarAxis(names)
        header = to_header([axis])
        header.matrix.append(self._location_header.get_index_map(1))
        img = Cifti2Image(maps, header)
        img.nifti_header.set_intent(self._intents[is_labels])
        return img

    def save_map(
        self, values: np.ndarray, path: PathLike, is_labels: bool = False, background: float = 0
    ) -> None:
        with open_atomic_output(path) as temporary_path:
            self.to_img(values, background, is_labels).to_filename(temporary_path)


class ParcelSpace(CiftiSpace):
    """The parcels of ``pscalar`` files. Two parcels are as near as their nearest grayordinates."""

    feature_noun = "parcel"
    feature_noun_plural = "parcels"
    map_suffix = ".pscalar.nii"
    label_suffix = ".plabel.nii"
    _intents = ("ConnParcelScalr", "ConnUnknown")

    @cached_property
    def _membership(self) -> csr_array:
        features = self.location_features[self.location_features >= 0]
        return csr_array((np.ones(len(features), bool), (features, np.arange(len(features)))))

    @property
    def coordinates(self) -> np.ndarray:
        return self._membership @ super().coordinates / self._membership.sum(axis=1)[:, None]

    @cached_property
    def adjacency(self) -> csr_array:
        graph = (self._membership @ self._geometry.adjacency @ self._membership.T).tocsr()
        graph.setdiag(False)
        graph.eliminate_zeros()
        return graph.sorted_indices()

    def find_neighborhoods(self, radius: float) -> csr_array:
        pairs = self._membership @ super().find_neighborhoods(radius) @ self._membership.T
        return pairs.tocsr().sorted_indices()

    def smooth(self, X: np.ndarray, fwhm: float, zero_is_missing: bool = False) -> None:
        raise InputError(
            f"Parcellated maps cannot be smoothed by {fwhm} mm. Remove `smoothing_fwhm`, or set "
            "the tree's `fwhm` to 0."
        )
