"""Triangle meshes of the cortex: fsaverage templates, and the user's files."""

__lazy_modules__ = ["nilearn.datasets", "scipy.sparse", "scipy.sparse.csgraph"]

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import freesurfer, gifti
from nilearn.datasets import fetch_surf_fsaverage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.core.files import PathLike
from parcelwise.spaces.formats import HEMISPHERES, is_gifti_file
from parcelwise.spaces.surface.files import check_hemisphere, get_hemisphere, translate_read_errors
from parcelwise.spaces.surface.layout import SurfaceMaps

FSAVERAGE_SIZES = {f"fsaverage{order}": 10 * 4**order + 2 for order in range(3, 8)}
# A map that has no data on this fraction of a template's medial wall excludes the wall itself.
MIN_EMPTY_WALL_FRACTION = 0.8
# The value of `mesh` that selects an image's own mesh, or fsaverage5 for maps of its size.
AUTOMATIC_MESH = "auto"
# Other templates that share a vertex count with an fsaverage mesh.
OTHER_TEMPLATE = re.compile(r"fs_?LR|civet|onavg|fsaverage_?sym|fsnative", re.IGNORECASE)
_MAX_WALL_THICKNESS = 1.4
# In millimetres. Inflated and spherical meshes of both hemispheres are centred on the origin.
_MIN_SWAPPED_OFFSET = 20

# An fsaverage name, {"left": path, "right": path}, or a nilearn PolyMesh.
type MeshLike = Any


@dataclass(frozen=True, eq=False)
class Mesh:
    """One hemisphere. A template also has an inflated shape, sulcal depth and a medial wall."""

    coordinates: np.ndarray
    faces: np.ndarray
    inflated: np.ndarray | None = None
    sulcal_depth: np.ndarray | None = None
    is_medial_wall: np.ndarray | None = None

    @cached_property
    def adjacency(self) -> csr_array:
        starts, stops = self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()
        graph = csr_array(
            (np.ones(len(starts), bool), (starts, stops)), (len(self.coordinates),) * 2
        )
        return graph + graph.T

    @cached_property
    def mean_edge_length(self) -> float:
        corners = self.coordinates[self.faces]
        return float(np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).mean())

    @cached_property
    def vertex_areas(self) -> np.ndarray:
        first, second, third = self.coordinates[self.faces.T].astype(float)
        face_areas = np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2
        return np.bincount(self.faces.ravel(), np.repeat(face_areas / 3, 3), len(self.coordinates))


def infer_template(maps: SurfaceMaps) -> str | None:
    """Return the name of the fsaverage mesh that ``maps`` are on, judged by their vertex count."""
    if OTHER_TEMPLATE.search(maps.name):
        return None
    if maps.file_format == "cifti" and "fsaverage" not in maps.name:
        return None
    counts = set(maps.layout.vertex_counts) - {0}
    return next((name for name, size in FSAVERAGE_SIZES.items() if counts == {size}), None)


def load_meshes(mesh: MeshLike | None) -> dict[str, Mesh]:
    """Return the mesh of each hemisphere that ``mesh`` specifies."""
    if isinstance(mesh, str):
        return _load_fsaverage("fsaverage7" if mesh == "fsaverage" else mesh)
    sources = getattr(mesh, "parts", mesh) or {}
    if not isinstance(sources, Mapping) or not set(sources) <= set(HEMISPHERES):
        raise InputError(
            f"`mesh` is {mesh!r}. Write a name such as fsaverage5, or {{left: FILE, right: FILE}}."
        )
    meshes = {side: _load_mesh(source, side) for side, source in sources.items() if source}
    if len(meshes) == 2:
        left_x, right_x = (meshes[side].coordinates[:, 0].mean() for side in HEMISPHERES)
        if left_x > right_x + _MIN_SWAPPED_OFFSET:
            raise InputError(
                f"The left mesh {sources['left']} lies to the right of the right mesh "
                f"{sources['right']}. Check whether the two hemispheres are swapped."
            )
    return meshes


def _load_mesh(source: Any, hemisphere: str) -> Mesh:
    if hasattr(source, "faces"):
        return Mesh(np.asarray(source.coordinates, np.float32), np.asarray(source.faces, np.int32))
    with translate_read_errors(source, "a GIFTI or FreeSurfer mesh"):
        img = gifti.GiftiImage.from_filename(source) if is_gifti_file(source) else None
        check_hemisphere(source, get_hemisphere(source, img), hemisphere)
        arrays = img.agg_data(("pointset", "triangle")) if img else freesurfer.read_geometry(source)
        mesh = Mesh(arrays[0].astype(np.float32), arrays[1].astype(np.int32))
        if not np.isfinite(mesh.vertex_areas).all():
            raise ValueError("The coordinates are not finite")
    return mesh


@cache
def _load_fsaverage(name: str) -> dict[str, Mesh]:
    if name not in FSAVERAGE_SIZES:
        raise InputError(
            f"`mesh` is '{name}'. {format_suggestion(name, list(FSAVERAGE_SIZES))} "
            "For any other mesh, write {left: FILE, right: FILE}."
        )
    try:
        paths = fetch_surf_fsaverage(name)
    except OSError as error:
        raise InputError(
            f"Cannot download the mesh {name}. Connect to the internet, or specify FreeSurfer's "
            f"own files: `mesh: {{left: {name}/surf/lh.pial, right: {name}/surf/rh.pial}}`."
        ) from error
    return {side: _read_template(paths, side) for side in HEMISPHERES}


def _read_template(paths: Mapping[str, PathLike], hemisphere: str) -> Mesh:
    def read_array(kind: str, index: int = 0) -> np.ndarray:
        img = gifti.GiftiImage.from_filename(Path(paths[f"{kind}_{hemisphere}"]))
        return img.darrays[index].data

    mesh = Mesh((read_array("pial") + read_array("white")) / 2, read_array("pial", 1))
    # nilearn has no label of the medial wall. It is the largest thin region and its border.
    thin_vertices = np.flatnonzero(read_array("thick") < _MAX_WALL_THICKNESS)
    components = connected_components(mesh.adjacency[thin_vertices][:, thin_vertices])[1]
    wall_vertices = thin_vertices[components == np.bincount(components).argmax()]
    is_wall = mesh.adjacency[wall_vertices].sum(axis=0) > 0
    return Mesh(mesh.coordinates, mesh.faces, read_array("infl"), read_array("sulc"), is_wall)
