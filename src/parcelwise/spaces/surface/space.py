"""The feature space of vertices on one or both cortical hemispheres."""

__lazy_modules__ = ["nilearn.surface", "scipy.sparse"]

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy.sparse import csr_array

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.core.matrix import iter_slices
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.formats import HEMISPHERES, get_sibling_path
from parcelwise.spaces.surface import loading
from parcelwise.spaces.surface.files import create_gifti, save_hemisphere
from parcelwise.spaces.surface.geometry import Geometry
from parcelwise.spaces.surface.layout import SUBCORTEX, Layout
from parcelwise.spaces.surface.mesh import Mesh
from parcelwise.spaces.surface.storage import serialize_space

_SMOOTHING_BLOCK_BYTES = 2**24
_OPERATOR_LOCK = Lock()
_build_smoothing_operator = lru_cache(maxsize=1)(Geometry.build_smoothing_operator)


@dataclass(frozen=True, eq=False)
class SurfaceSpace(FeatureSpace):
    """A subset of the columns of a file, in the file's order: left hemisphere, then right.

    Attributes
    ----------
    layout, file_format : those of the maps, in which results are written
    columns : each feature's column in ``layout``, ascending
    meshes : the mesh of each hemisphere that has one
    """

    layout: Layout
    columns: np.ndarray
    meshes: Mapping[str, Mesh]
    file_format: str
    feature_noun = "vertex"
    feature_noun_plural = "vertices"

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def location_features(self) -> np.ndarray:
        """For each location of ``layout``, the index of its feature, or -1."""
        features = np.full(self.layout.column_count, -1)
        features[self.columns] = np.arange(self.n_features)
        return features[self.layout.columns]

    @cached_property
    def feature_locations(self) -> np.ndarray:
        """For each feature, its location in ``layout``; for a parcel, the first of them."""
        return np.unique(self.layout.columns, return_index=True)[1][self.columns]

    @cached_property
    def parts(self) -> list[int]:
        """The parts of ``layout`` that contain features."""
        return np.unique(self.layout.parts[self.location_features >= 0]).tolist()

    @property
    def hemispheres(self) -> list[str]:
        """The hemispheres of the files, with or without features."""
        return [HEMISPHERES[part] for part in self.layout.present_parts if part != SUBCORTEX]

    @property
    def structures(self) -> np.ndarray:
        return self.layout.structures[self.feature_locations]

    @property
    def has_geometry(self) -> bool:
        return all(part == SUBCORTEX or HEMISPHERES[part] in self.meshes for part in self.parts)

    @cached_property
    def _geometry(self) -> Geometry:
        if not self.has_geometry:
            raise InputError(
                "Ward trees, smoothing and searchlights need the mesh of each hemisphere. Set "
                "`mesh` to a name such as fsaverage5, or to {left: FILE, right: FILE}. Without a "
                "mesh, use a model that needs none, such as `linear`."
            )
        return Geometry(self.layout, np.flatnonzero(self.location_features >= 0), self.meshes)

    @property
    def coordinates(self) -> np.ndarray:
        return self._geometry.coordinates

    @cached_property
    def adjacency(self) -> csr_array:
        return self._geometry.adjacency.sorted_indices()

    def find_neighborhoods(self, radius: float) -> csr_array:
        pairs = self._geometry.find_distances(radius).sorted_indices()
        return csr_array((np.ones(pairs.nnz, bool), pairs.indices, pairs.indptr), pairs.shape)

    @cached_property
    def full_space(self) -> Self:
        """All columns in this space's ``parts``, except those on a template's medial wall."""
        layout = self.layout
        is_feature = np.isin(layout.parts, self.parts)
        for part, side in enumerate(HEMISPHERES):
            if (mesh := self.meshes.get(side)) and mesh.is_medial_wall is not None:
                is_in_part = layout.parts == part
                is_feature[is_in_part] &= ~mesh.is_medial_wall[layout.indices[is_in_part]]
        return replace(self, columns=np.unique(layout.columns[is_feature]))

    def smooth(self, X: np.ndarray, fwhm: float, zero_is_missing: bool = False) -> None:
        """Smooth the rows of ``X`` in place. Missing values neither contribute nor change."""
        with _OPERATOR_LOCK:
            operator, pass_count = _build_smoothing_operator(self._geometry, fwhm)
        for rows in iter_slices(len(X), 4 * self.n_features, _SMOOTHING_BLOCK_BYTES):
            block = np.array(X[rows].T, order="C")
            has_data = np.isfinite(block) & (block != 0 if zero_is_missing else True)
            totals = np.where(has_data, block, 0)
            is_uniform = (has_data == has_data[:, :1]).all()
            weights = (has_data[:, :1] if is_uniform else has_data).astype(np.float32)
            for _ in range(pass_count):
                totals, weights = operator @ totals, operator @ weights
            X[rows] = np.divide(totals, weights, out=block, where=has_data).T

    @property
    def resolution(self) -> str:
        counts = " and ".join(f"{n:,}" for n in dict.fromkeys(self.layout.vertex_counts) if n)
        return f"a mesh of {counts} vertices per hemisphere"

    def select_features(self, columns: np.ndarray) -> Self:
        return replace(self, columns=np.unique(self.columns[columns]))

    def fill_holes(self, is_inside: np.ndarray) -> np.ndarray:
        # A closed surface has no exterior, and no air to separate from the head.
        return is_inside

    load_samples = loading.load_samples
    check_scans = loading.check_scans
    load_scan = loading.load_scan
    load_labels = loading.load_labels
    load_label_names = loading.load_label_names
    load_map = loading.load_map
    to_arrays = serialize_space

    @property
    def map_suffix(self) -> str:
        return self._format_suffix(".func.gii", ".mgh")

    @property
    def label_suffix(self) -> str:
        return self._format_suffix(".label.gii", ".annot")

    def _format_suffix(self, gifti_extension: str, freesurfer_extension: str) -> str:
        letter = self.hemispheres[0][0]
        if self.file_format == "gifti":
            return f"_hemi-{letter.upper()}{gifti_extension}"
        return f".{letter}h{freesurfer_extension}"

    def list_map_files(self, path: PathLike) -> list[Path]:
        if len(self.hemispheres) == 1:
            return [Path(path)]
        if not (sibling := get_sibling_path(path)):
            raise InputError(f"{path} names no hemisphere. End it in {self.map_suffix}.")
        return sorted([Path(path), sibling])

    def scatter_values(self, values: np.ndarray, background: float = 0) -> np.ndarray:
        """Return values of features as (n_maps, n_columns) values of ``layout``."""
        values = np.atleast_2d(values)
        dtype = np.result_type(values, background)
        scattered = np.full((len(values), self.layout.column_count), background, dtype)
        scattered[:, self.columns] = values
        return scattered

    def _split_hemispheres(self, values: np.ndarray, background: float) -> dict[str, np.ndarray]:
        """Return each hemisphere's (n_maps, n_vertices) values."""
        scattered = self.scatter_values(values, background)
        parts = np.split(scattered, self.layout.vertex_counts[:1], axis=1)
        return {side: parts[HEMISPHERES.index(side)] for side in self.hemispheres}

    def to_img(self, values: np.ndarray, background: float = 0) -> Any:
        """Return a nilearn SurfaceImage or, without a mesh, each hemisphere's GiftiImage."""
        parts = self._split_hemispheres(values, background)
        if not set(parts) <= set(self.meshes):
            return {side: create_gifti(part, side) for side, part in parts.items()}
        return SurfaceImage(
            {
                side: InMemoryMesh(self.meshes[side].coordinates, self.meshes[side].faces)
                for side in parts
            },
            {side: part[0] if values.ndim == 1 else part.T for side, part in parts.items()},
        )

    def save_map(
        self, values: np.ndarray, path: PathLike, is_labels: bool = False, background: float = 0
    ) -> None:
        parts = self._split_hemispheres(values, background).items()
        for (side, part), part_path in zip(parts, self.list_map_files(path), strict=True):
            save_hemisphere(part, side, part_path, is_labels)
