"""Reading maps from any surface or CIFTI file, pair of files or image in memory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nibabel.cifti2 import Cifti2Image
from nibabel.gifti import GiftiImage

from parcelwise.core.errors import InputError
from parcelwise.spaces.cifti.files import read_cifti
from parcelwise.spaces.formats import (
    HEMISPHERES,
    get_sibling_path,
    is_cifti_file,
    is_surface_file,
    list_hemisphere_files,
    parse_hemisphere,
)
from parcelwise.spaces.surface.files import (
    HemisphereMaps,
    join_hemispheres,
    merge_label_tables,
    read_hemisphere,
    remove_background_labels,
)
from parcelwise.spaces.surface.layout import SurfaceMaps

# A path, a GiftiImage, a Cifti2Image, a nilearn SurfaceImage, or {"left": ..., "right": ...}.
type SurfaceSource = Any


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def is_surface_image(source: object) -> bool:
    """Return whether ``source`` is a nilearn SurfaceImage, without importing nilearn."""
    return any(base.__name__ == "SurfaceImage" for base in type(source).__mro__)


def is_surface_source(source: Any) -> bool:
    if is_path(source):
        return is_surface_file(source)
    if isinstance(source, Mapping):
        return bool(keys := set(source.keys())) and keys <= set(HEMISPHERES)
    return isinstance(source, GiftiImage | Cifti2Image) or is_surface_image(source)


def describe_source(source: Any) -> str:
    """Return the path of a file or image, or that of the first of two hemispheres."""
    if isinstance(source, Mapping):
        return describe_source(source[min(source)])
    if is_path(source):
        return os.fspath(source)
    return getattr(source, "get_filename", str)() or "The in-memory image"


def pair_hemispheres(sources: list[Any]) -> list[Any]:
    """Replace each two paths that differ only in their hemisphere by one source."""
    paths = {Path(source) for source in sources if is_path(source)}
    paired = []
    for source in sources:
        sibling = get_sibling_path(source) if is_path(source) else None
        if sibling not in paths or not is_surface_file(source):
            paired.append(source)
        elif parse_hemisphere(source) == "left":
            paired.append({"left": source, "right": sibling})
    return paired


def add_sibling(source: SurfaceSource) -> SurfaceSource:
    """Return both hemispheres' files, if ``source`` is one and the other exists."""
    paths = list_hemisphere_files(source) if is_path(source) else []
    return dict(zip(HEMISPHERES, paths, strict=True)) if len(paths) == 2 else source


def read_maps(source: SurfaceSource, default_hemisphere: str = "left") -> SurfaceMaps:
    """Read ``source``. A single file that states no hemisphere is ``default_hemisphere``."""
    if is_cifti_source(source):
        return read_cifti(source)
    return join_hemispheres(_read_hemispheres(source, default_hemisphere))


def read_labels(
    source: SurfaceSource, default_hemisphere: str = "left", is_mask: bool = False
) -> SurfaceMaps:
    """Read an atlas or mask, with 0 on the medial wall. An atlas's hemispheres share no label."""
    if is_cifti_source(source):
        return remove_background_labels(read_cifti(source))
    hemispheres = _read_hemispheres(add_sibling(source), default_hemisphere)
    hemispheres = {side: remove_background_labels(maps) for side, maps in hemispheres.items()}
    return join_hemispheres(hemispheres) if is_mask else merge_label_tables(hemispheres)


def is_cifti_source(source: SurfaceSource) -> bool:
    return isinstance(source, Cifti2Image) or (is_path(source) and is_cifti_file(source))


def _read_hemispheres(source: SurfaceSource, default_hemisphere: str) -> dict[str, HemisphereMaps]:
    if is_surface_image(source):
        return {side: read_hemisphere(values) for side, values in source.data.parts.items()}
    for item in source.values() if isinstance(source, Mapping) else [source]:
        name = describe_source(item)
        if is_cifti_source(item):
            raise InputError(f"{name} is a CIFTI file, which has both hemispheres. List it alone.")
        if not is_surface_source(item) and (not is_path(item) or os.path.exists(item)):  # noqa: PTH110
            raise InputError(
                f"{name} is not a GIFTI, FreeSurfer surface or CIFTI file, unlike the other maps. "
                "Volumes and surfaces cannot be mixed: project it to their mesh."
            )
    if isinstance(source, Mapping):
        return {side: read_hemisphere(item) for side, item in source.items()}
    maps = read_hemisphere(source)
    return {maps.hemisphere or default_hemisphere: maps}
