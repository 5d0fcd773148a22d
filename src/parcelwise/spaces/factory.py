"""Creating feature spaces. Only these functions choose between types of space."""

__lazy_modules__ = ["parcelwise.spaces.surface.derivation"]

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.formats import is_surface_file
from parcelwise.spaces.surface.derivation import (
    compute_surface_space,
    create_full_space,
    create_space,
    load_surface_mask,
)
from parcelwise.spaces.surface.mesh import AUTOMATIC_MESH, MeshLike, infer_template
from parcelwise.spaces.surface.reading import (
    describe_source,
    is_path,
    is_surface_source,
    read_maps,
)
from parcelwise.spaces.surface.storage import METADATA_KEY, deserialize_space
from parcelwise.spaces.volume.derivation import compute_union_mask
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.images import load_volume_maps
from parcelwise.spaces.volume.map_files import MapFiles, is_source, list_all_volumes, to_path_list
from parcelwise.spaces.volume.space import VolumeSpace, load_mask

__all__ = [
    "MapFiles",
    "SpaceLike",
    "create_line_space",
    "derive_space",
    "describe_source",
    "infer_mesh_name",
    "is_image_input",
    "is_surface_file",
    "list_all_volumes",
    "load_maps",
    "load_space",
    "load_surface_run",
    "restore_space",
    "to_path_list",
]

# A FeatureSpace, a mask's path or image in any format, or {"left": ..., "right": ...}.
type SpaceLike = Any


def load_space(
    mask_img: SpaceLike, threshold: float | None = None, mesh: MeshLike | None = AUTOMATIC_MESH
) -> FeatureSpace:
    """Return the space of a mask, or the one that a study stored in ``space.npz``.

    Parameters
    ----------
    mask_img : a path or image; for a surface, either hemisphere's file or a dict of the two
    threshold : float, optional
        Values above it are inside. Required unless the mask is binary.
    mesh : an fsaverage name, {"left": path, "right": path}, a nilearn PolyMesh or None
        By default a SurfaceImage's own mesh, or fsaverage5 for maps of its size.
    """
    if isinstance(mask_img, FeatureSpace):
        return mask_img
    if is_path(mask_img) and Path(mask_img).suffix == ".npz":
        try:
            with np.load(mask_img) as file:
                return restore_space(dict(file))
        except (BadZipFile, EOFError, KeyError, OSError) as error:
            raise InputError(f"{mask_img} is missing or corrupt. Build it again.") from error
    if is_surface_source(mask_img):
        return load_surface_mask(mask_img, threshold, mesh)
    return load_mask(mask_img, threshold)


def derive_space(images: Any, mesh: MeshLike | None = AUTOMATIC_MESH) -> FeatureSpace:
    """Return the features at which any of ``images`` has data. See `load_space` for ``mesh``."""
    files = list_all_volumes(to_path_list(images))
    if not files:
        raise InputError("There are no images. Pass at least one.")
    if is_surface_source(files.paths[0]):
        return compute_surface_space(files, mesh=mesh)
    return compute_union_mask(files)


def restore_space(arrays: Mapping[str, np.ndarray]) -> FeatureSpace:
    """Invert `FeatureSpace.to_arrays`."""
    if METADATA_KEY in arrays:
        return create_space(*deserialize_space(arrays))
    return VolumeSpace.from_arrays(arrays)


def is_image_input(X: Any) -> bool:
    """Return whether ``X`` is a path or an image, or a sequence of them, and not a matrix."""
    if is_source(X):
        return True
    is_sequence = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return is_sequence and is_source(next(iter(X), None))


def infer_mesh_name(path: PathLike) -> str | None:
    """Return the fsaverage mesh that the file is on, or None for any other mesh or a volume."""
    return infer_template(read_maps(path)) if is_surface_file(path) else None


def load_surface_run(
    path: PathLike, path_right: PathLike | None = None
) -> tuple[np.ndarray, FeatureSpace, float | None]:
    """Return a run's (n_volumes, n_features) values, its space and any stated repetition time."""
    source = {"left": path, "right": path_right} if path_right else path
    maps = read_maps(source)
    values = np.array(maps.values, np.float32, order="C")
    return values, create_full_space(maps, source, None), maps.repetition_time


def create_line_space(feature_count: int) -> FeatureSpace:
    """Return a space in which each feature is adjacent to the next."""
    shape = feature_count, 1, 1
    return VolumeSpace(np.ones(shape, bool), Grid.from_affine(shape, np.eye(4)))


def load_maps(images: Any, mask_img: SpaceLike, volumes: Sequence[int] | None = None) -> np.ndarray:
    """Read brain maps as rows of features.

    Maps on another grid are resampled to the mask's. NaN and infinite values become 0.
    If a map or the mask has no orientation, they are matched voxel for voxel.

    Parameters
    ----------
    images : one or more paths or images: volumes, GIFTI, FreeSurfer, CIFTI or nilearn SurfaceImage
        Two files whose names differ only in the hemisphere are one map.
    mask_img : path, image or FeatureSpace
        Binary, up to interpolation noise. See `load_space`.
    volumes : integers, optional
        For each path, the zero-based index of the volume to read. By default, all volumes of each.

    Returns
    -------
    X : (n_maps, n_features) float32 array, in the order of ``volume[mask]`` or of a surface's file
    """
    return load_volume_maps(images, load_space(mask_img), volumes)
