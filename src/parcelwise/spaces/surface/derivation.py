"""Creating a surface or CIFTI space from a mask or from maps."""

from collections.abc import Mapping
from dataclasses import replace
from threading import Lock

import numpy as np

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.matrix import find_nonzero
from parcelwise.spaces.cifti.space import CiftiSpace, ParcelSpace
from parcelwise.spaces.formats import HEMISPHERES
from parcelwise.spaces.surface.layout import Layout, SurfaceMaps
from parcelwise.spaces.surface.loading import (
    get_default_hemisphere,
    iter_feature_blocks,
    take_single_map,
)
from parcelwise.spaces.surface.mesh import (
    AUTOMATIC_MESH,
    MIN_EMPTY_WALL_FRACTION,
    Mesh,
    MeshLike,
    infer_template,
    load_meshes,
)
from parcelwise.spaces.surface.reading import (
    SurfaceSource,
    describe_source,
    is_cifti_source,
    is_surface_image,
    read_labels,
    read_maps,
)
from parcelwise.spaces.surface.space import SurfaceSpace
from parcelwise.spaces.volume.map_files import MapFiles


def create_space(
    layout: Layout, columns: np.ndarray, meshes: Mapping[str, Mesh], file_format: str
) -> SurfaceSpace:
    cifti_class = ParcelSpace if layout.parcel_names else CiftiSpace
    space_class = cifti_class if file_format == "cifti" else SurfaceSpace
    return space_class(layout, columns, meshes, file_format)


def create_full_space(
    maps: SurfaceMaps, source: SurfaceSource, mesh: MeshLike | None
) -> SurfaceSpace:
    """Return the space of all columns of ``maps`` that are not on a template's medial wall."""
    if mesh == AUTOMATIC_MESH:
        # Other templates would need a download.
        template = "fsaverage5" if infer_template(maps) == "fsaverage5" else None
        mesh = source.mesh if is_surface_image(source) else template
    layout, meshes = maps.layout, dict(load_meshes(mesh))
    if maps.file_format != "cifti":
        layout = _complete_layout(maps, meshes)
    for part, side in enumerate(HEMISPHERES):
        if side not in meshes or part not in layout.present_parts:
            continue
        if len(meshes[side].coordinates) != layout.vertex_counts[part]:
            name = mesh[side] if isinstance(mesh, Mapping) else mesh
            raise InputError(
                f"The mesh {name} has {len(meshes[side].coordinates):,} vertices, but {maps.name} "
                f"has {layout.vertex_counts[part]:,} in the {side} hemisphere. "
                "Set `mesh` to the mesh that the maps were sampled on."
            )
        meshes[side] = _refine_medial_wall(meshes[side], maps, part)
    return create_space(layout, np.arange(layout.column_count), meshes, maps.file_format).full_space


def _refine_medial_wall(mesh: Mesh, maps: SurfaceMaps, part: int) -> Mesh:
    """Prefer the maps' own border of the medial wall to the template's, which is an estimate."""
    if mesh.is_medial_wall is None:
        return mesh
    is_empty, is_in_part = np.ones(len(mesh.coordinates), bool), maps.layout.parts == part
    values = maps.values[0][maps.layout.columns[is_in_part]]
    is_empty[maps.layout.indices[is_in_part]] = ~find_nonzero(values)
    if is_empty[mesh.is_medial_wall].mean() < MIN_EMPTY_WALL_FRACTION:
        return mesh
    return replace(mesh, is_medial_wall=mesh.is_medial_wall & is_empty)


def _complete_layout(maps: SurfaceMaps, meshes: Mapping[str, Mesh]) -> Layout:
    """Return the layout of all vertices. A FreeSurfer ``.label`` file lists only some."""
    counts = list(maps.layout.vertex_counts)
    for part in maps.layout.present_parts:
        if not counts[part] and HEMISPHERES[part] not in meshes:
            raise InputError(f"{maps.name} does not state the size of its mesh. Set `mesh`.")
        counts[part] = counts[part] or len(meshes[HEMISPHERES[part]].coordinates)
    return Layout.from_vertices([np.arange(count) for count in counts], tuple(counts))


def load_surface_mask(
    source: SurfaceSource, threshold: float | None, mesh: MeshLike | None
) -> SurfaceSpace:
    return _apply_mask(create_full_space(read_labels(source), source, mesh), source, threshold)


def _apply_mask(
    space: SurfaceSpace, source: SurfaceSource, threshold: float | None
) -> SurfaceSpace:
    mask = read_labels(source, get_default_hemisphere(space), is_mask=True)
    values = take_single_map(space, mask)
    if threshold is None and len(levels := np.unique(values[values != 0])) > 1:
        raise InputError(
            f"The mask {mask.name} is not binary: it has {len(levels)} distinct non-zero values. "
            f"Set `mask_threshold`; {space.feature_noun_plural} above it are inside."
        )
    is_inside = values != 0 if threshold is None else values > threshold
    if not is_inside.any():
        raise InputError(
            f"The mask {mask.name} contains none of the maps' {space.feature_noun_plural}. "
            "Check its hemisphere, and `mask_threshold`."
        )
    return space.select_features(np.flatnonzero(is_inside))


def compute_surface_space(
    files: MapFiles,
    mask: SurfaceSource | None = None,
    threshold: float | None = None,
    mesh: MeshLike | None = None,
) -> SurfaceSpace:
    """Return the features inside ``mask`` or, without one, those at which any map has data."""
    _check_formats(files)
    first_source, first_maps = files.paths[0], []
    # A single mesh identifies the hemisphere of files that state none.
    side = "right" if isinstance(mesh, Mapping) and not mesh.get("left") else "left"
    MapFiles([first_source], None, files.origins).visit_sources(
        lambda source, _: first_maps.append(read_maps(source, side)), "Reading maps"
    )
    space = create_full_space(first_maps[0], first_source, mesh)
    if mask is not None:
        return _apply_mask(space, mask, threshold)
    has_data, lock = np.zeros(space.n_features, bool), Lock()

    def accumulate_support(source: SurfaceSource, rows: list[int]) -> None:
        for _, features in iter_feature_blocks(space, files, source, rows):
            with lock:
                np.logical_or(has_data, find_nonzero(features).any(axis=0), out=has_data)

    files.visit_sources(accumulate_support, "Deriving the mask")
    if not has_data.any():
        raise InputError("The mask is empty: every map is 0 or NaN everywhere. Export them again.")
    return replace(space, columns=space.columns[has_data])


def _check_formats(files: MapFiles) -> None:
    names = [describe_source(source) for source in files.paths]
    is_cifti = np.array([is_cifti_source(source) for source in files.paths])
    raise_input_errors(
        f"{names[0]} is {'' if is_cifti[0] else 'not '}a CIFTI file, unlike these maps. "
        "Convert all maps to one format.",
        [
            f"{files.origins[row]}: {names[row]}" if files.origins else names[row]
            for row in np.flatnonzero(is_cifti != is_cifti[0]).tolist()
        ],
    )
