"""Views of a surface or CIFTI space, each rendered once to an image of feature indices."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.sparse import diags_array

from parcelwise.spaces.formats import HEMISPHERES
from parcelwise.spaces.surface.layout import SUBCORTEX
from parcelwise.spaces.surface.mesh import Mesh
from parcelwise.spaces.surface.space import SurfaceSpace

# In pixels.
VIEW_WIDTH, _MARGIN = 380, 10
_SLICE_COUNT = 8
_GYRUS_LEVEL, _SULCUS_LEVEL, _EXCLUDED_LEVEL = 0.92, 0.76, 0.6
_AMBIENT_LIGHT = 0.62
_VERTICES_PER_INFLATION_STEP = 100


@dataclass(frozen=True, eq=False)
class View:
    """For each pixel: its feature or -1, the grey level of the anatomy, and the illumination."""

    title: str
    features: np.ndarray
    grey_levels: np.ndarray
    illumination: np.ndarray


def get_vertex_features(space: SurfaceSpace, hemisphere: str) -> np.ndarray:
    """Return each vertex's feature, or -1."""
    is_in_part = space.layout.parts == HEMISPHERES.index(hemisphere)
    features = np.full(len(space.meshes[hemisphere].coordinates), -1)
    features[space.layout.indices[is_in_part]] = space.location_features[is_in_part]
    return features


@lru_cache(maxsize=2)
def inflate_mesh(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Return inflated coordinates and sulcal depth: a template's own, or else by smoothing."""
    if mesh.inflated is not None and mesh.sulcal_depth is not None:
        return mesh.inflated, mesh.sulcal_depth
    graph = mesh.adjacency.astype(np.float32)
    operator = diags_array(1 / np.maximum(graph.sum(axis=1), 1)) @ graph
    points = mesh.coordinates
    for _ in range(len(points) // _VERTICES_PER_INFLATION_STEP):
        points = operator @ points
    depth = np.einsum("ij,ij->i", points - mesh.coordinates, _compute_normals(points, mesh.faces))
    return points, depth - np.median(depth)


def _compute_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    first, second, third = points[faces.T]
    face_normals = np.cross(second - first, third - first).repeat(3, axis=0)
    normals = np.transpose([np.bincount(faces.ravel(), n, len(points)) for n in face_normals.T])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)


def _rasterize_faces(
    points: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (column, row) of each covered pixel, its nearest face and barycentric weights.

    ``points`` are (column, row, distance from the viewer).
    """
    corners = points[faces]
    low = np.ceil(corners[..., :2].min(axis=1)).astype(int)
    sizes = np.floor(corners[..., :2].max(axis=1)).astype(int) - low + 1
    counts = sizes.prod(axis=1)
    # One candidate for each pixel in each face's bounding box.
    face = np.repeat(np.arange(len(faces)), counts)
    offsets = np.arange(len(face)) - (counts.cumsum() - counts)[face]
    pixels = low[face] + np.transpose(np.divmod(offsets, sizes[face, 1]))
    x, y = (corners[face, :, axis].T - pixels[:, axis] for axis in (0, 1))
    weights = np.roll(x, -1, 0) * np.roll(y, -2, 0) - np.roll(x, -2, 0) * np.roll(y, -1, 0)
    inside = np.flatnonzero((weights >= 0).all(axis=0) != (weights <= 0).all(axis=0))
    face, pixels, weights = face[inside], pixels[inside], weights[:, inside]
    weights = (weights / weights.sum(axis=0)).T
    order = np.argsort((weights * corners[face, :, 2]).sum(axis=1))
    nearest = order[np.unique(pixels[order] @ [1, VIEW_WIDTH], return_index=True)[1]]
    return pixels[nearest], face[nearest], weights[nearest]


def _render_hemisphere(space: SurfaceSpace, hemisphere: str, is_lateral: bool) -> View:
    mesh = space.meshes[hemisphere]
    inflated, depth = inflate_mesh(mesh)
    sign = 1 if (hemisphere == "left") == is_lateral else -1
    points = inflated[:, [1, 2, 0]] * [-sign, -1, sign]
    points -= points.min(axis=0)
    points = points * (VIEW_WIDTH - 2 * _MARGIN) / points[:, :2].max() + _MARGIN
    pixels, faces, weights = _rasterize_faces(points, mesh.faces)
    vertices = mesh.faces[faces]
    features = get_vertex_features(space, hemisphere)[
        vertices[np.arange(len(vertices)), weights.argmax(axis=1)]
    ]
    is_sulcus = np.clip(
        0.5 + 2 * (weights * depth[vertices]).sum(axis=1) / (depth.std() or 1), 0, 1
    )
    grey_levels = _GYRUS_LEVEL + (_SULCUS_LEVEL - _GYRUS_LEVEL) * is_sulcus
    facing = (weights * np.abs(_compute_normals(inflated, mesh.faces)[:, 0])[vertices]).sum(axis=1)
    shape = int(points[:, 1].max()) + _MARGIN, VIEW_WIDTH
    title = f"{hemisphere[0].upper()} {'lateral' if is_lateral else 'medial'}"
    view = View(title, np.full(shape, -1), np.ones(shape, "f4"), np.ones(shape, "f4"))
    index = tuple(pixels.T[::-1])
    view.features[index] = features
    view.grey_levels[index] = np.where(features < 0, _EXCLUDED_LEVEL * grey_levels, grey_levels)
    view.illumination[index] = _AMBIENT_LIGHT + (1 - _AMBIENT_LIGHT) * np.sqrt(facing)
    return view


def _render_subcortex(space: SurfaceSpace) -> list[View]:
    """Return axial slices, with the left on the left."""
    layout = space.layout
    assert layout.grid
    is_voxel = layout.parts == SUBCORTEX
    voxels = np.transpose(np.unravel_index(layout.indices[is_voxel], layout.grid.shape))
    points = voxels @ layout.grid.affine[:3, :3].T + layout.grid.affine[:3, 3]
    origin, step = points.min(axis=0), layout.grid.voxel_sizes.max()
    indices = np.rint((points - origin) / step).astype(int)
    # -2 is outside the subcortex.
    volume = np.full(indices.max(axis=0) + 1, -2)
    volume[tuple(indices.T)] = space.location_features[is_voxel]
    heights = np.nonzero(volume >= 0)[2]
    width = VIEW_WIDTH // 2 - _MARGIN
    scale = max(volume.shape[:2]) / width
    pixels = np.ix_(*((np.arange(int(n / scale)) * scale).astype(int) for n in volume.shape[:2]))
    views = []
    for index in np.unique(
        np.linspace(heights.min(), heights.max(), _SLICE_COUNT + 2).round()[1:-1]
    ):
        plane = np.rot90(volume[..., int(index)][pixels])
        padding = VIEW_WIDTH // 2 - plane.shape[1]
        plane = np.pad(plane, [(0, 0), (padding // 2, padding - padding // 2)], constant_values=-2)
        levels = np.select([plane == -2, plane == -1], [1, _EXCLUDED_LEVEL], _SULCUS_LEVEL)
        title = f"z = {round(origin[2] + index * step)}"
        views.append(View(title, np.maximum(plane, -1), levels, np.ones(plane.shape, "f4")))
    return [replace(views[0], title=f"L  {views[0].title}  R"), *views[1:]]


def list_drawn_hemispheres(space: SurfaceSpace) -> list[str]:
    return [side for side in space.hemispheres if side in space.meshes]


@lru_cache(maxsize=1)
def render_views(space: SurfaceSpace) -> list[list[View]]:
    """Return a row of cortical views and a row of subcortical slices, where the space has them."""
    cortex = [
        _render_hemisphere(space, side, is_lateral)
        for side in list_drawn_hemispheres(space)
        for is_lateral in (side == "left", side != "left")
    ]
    subcortex = _render_subcortex(space) if SUBCORTEX in space.parts else []
    return [row for row in (cortex, subcortex) if row]
