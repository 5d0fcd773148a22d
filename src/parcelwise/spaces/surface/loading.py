"""The `SurfaceSpace` methods that read maps, time series and atlases."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.files import PathLike
from parcelwise.core.matrix import find_nonzero, iter_slices
from parcelwise.spaces.base import MIN_OVERLAP, VolumeSelector
from parcelwise.spaces.formats import HEMISPHERES
from parcelwise.spaces.surface.layout import LEFT, PART_NAMES, RIGHT, SurfaceMaps
from parcelwise.spaces.surface.mesh import MIN_EMPTY_WALL_FRACTION, OTHER_TEMPLATE
from parcelwise.spaces.surface.reading import (
    SurfaceSource,
    add_sibling,
    describe_source,
    read_labels,
    read_maps,
)
from parcelwise.spaces.volume.map_files import MapFiles

if TYPE_CHECKING:
    from parcelwise.spaces.surface.space import SurfaceSpace


def get_default_hemisphere(space: SurfaceSpace) -> str:
    return HEMISPHERES[space.parts[0] == RIGHT]


def open_maps(space: SurfaceSpace, source: SurfaceSource) -> tuple[SurfaceMaps, np.ndarray]:
    """Read ``source``, and return it with the column of each location, or -1 if it has none."""
    if {LEFT, RIGHT} <= set(space.parts):
        source = add_sibling(source)
    maps = read_maps(source, get_default_hemisphere(space))
    if maps.layout.parcel_names != space.layout.parcel_names:
        raise InputError(
            f"{maps.name} does not have the same parcels as the other maps. Use either dense "
            "files, or files of one parcellation."
        )
    is_fsaverage = any(mesh.is_medial_wall is not None for mesh in space.meshes.values())
    if is_fsaverage and (match := OTHER_TEMPLATE.search(Path(maps.name).name)):
        raise InputError(
            f"{maps.name} is named as a map in {match[0]} space, but the mesh is an fsaverage one. "
            "Resample the map, or set `mesh` to the files of its own template."
        )
    if absent := set(space.parts) - set(maps.layout.present_parts):
        raise InputError(
            f"{maps.name} has no {PART_NAMES[min(absent)]}, unlike the mask or the other maps. "
            "List the left hemisphere under `path` and the right one under `path_right`, or use "
            "CIFTI files that have the same structures."
        )
    columns = space.layout.find_columns(maps.layout, maps.name)
    if (overlap := np.mean(columns[space.feature_locations] >= 0)) < MIN_OVERLAP:
        raise InputError(f"{maps.name} covers only {overlap:.0%} of the mask. Exclude it.")
    _check_medial_walls(space, maps)
    return maps, columns


def _check_medial_walls(space: SurfaceSpace, maps: SurfaceMaps) -> None:
    """Reject a hemisphere that lacks data on the other hemisphere's medial wall, not its own."""
    walls = [mesh.is_medial_wall for _, mesh in sorted(space.meshes.items())]
    if "cifti" in (maps.file_format, space.file_format) or len(walls) < 2 or walls[0] is None:
        return
    is_empty = ~find_nonzero(maps.values[0])
    for part in space.parts:
        own, other = (
            is_empty[maps.layout.parts == part][walls[i]].mean() for i in (part, 1 - part)
        )
        if other > MIN_EMPTY_WALL_FRACTION and own < 1 - MIN_EMPTY_WALL_FRACTION:
            raise InputError(
                f"{maps.name}: the {PART_NAMES[part]} has the medial wall of the "
                f"{PART_NAMES[1 - part]}. Check whether the two hemispheres are swapped."
            )


def _take_features(
    space: SurfaceSpace, values: np.ndarray, columns: np.ndarray, fwhm: float, is_sparse: bool
) -> np.ndarray:
    """Return the smoothed features of 2-D values, with NaN where absent or non-finite.

    Whole maps are smoothed, so that a feature's value does not depend on the mask.
    """
    source_space = space.full_space if fwhm else space
    columns = columns[source_space.feature_locations]
    features = np.take(values, columns, axis=1).astype(np.float32, copy=False)
    features[~np.isfinite(features) | (columns < 0)] = np.nan
    if not fwhm:
        return features
    source_space.smooth(features, fwhm, zero_is_missing=not is_sparse)
    return features[:, np.searchsorted(source_space.columns, space.columns)]


def iter_feature_blocks(
    space: SurfaceSpace,
    files: MapFiles,
    source: SurfaceSource,
    rows: list[int],
    fwhm: float = 0,
    is_sparse: bool = False,
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield blocks of the ``rows`` of ``files`` that are in ``source``, and their features."""
    maps, columns = open_maps(space, source)
    indices = files.get_volume_indices(rows, len(maps.values), maps.name)
    for block in iter_slices(len(rows), 16 * maps.layout.column_count):
        values = maps.values[indices[block]]
        yield rows[block], _take_features(space, values, columns, fwhm, is_sparse)


def load_samples(
    space: SurfaceSpace,
    out: np.ndarray,
    files: MapFiles,
    preserve_background: bool = False,
    missing_value: float = 0,
    fwhm: float = 0,
    is_sparse: bool = False,
) -> None:
    """Implement `FeatureSpace.load_samples`. Nothing is resampled."""
    if fwhm:
        # Raises once, instead of once per file, if the space cannot be smoothed.
        space.full_space.smooth(out[:0], fwhm)

    def read_source(source: SurfaceSource, rows: list[int]) -> None:
        for block, features in iter_feature_blocks(space, files, source, rows, fwhm, is_sparse):
            has_data = np.isfinite(features) if is_sparse else find_nonzero(features)
            if not has_data.any(axis=1).all():
                raise InputError(
                    f"{describe_source(source)} contains a map that is 0 or NaN throughout the "
                    "mask. Export it again, or exclude it."
                )
            out[block] = np.where(np.isnan(features), missing_value, features)

    files.visit_sources(read_source, "Reading maps")


def _open_scan(
    space: SurfaceSpace, path: Path, select_volumes: VolumeSelector
) -> tuple[np.ndarray, np.ndarray]:
    maps, columns = open_maps(space, path)
    try:
        return maps.values[select_volumes(len(maps.values))], columns
    except InputError as error:
        raise InputError(f"{path} {error}") from None


def check_scans(space: SurfaceSpace, paths: Iterable[Path], select_volumes: VolumeSelector) -> None:
    """Implement `FeatureSpace.check_scans`."""
    problems = []
    for path in paths:
        try:
            _open_scan(space, path, lambda count: select_volumes(count)[:1])
        except InputError as error:
            problems.append(str(error))
    raise_input_errors("Some resting-state scans cannot be used:", problems)


def load_scan(
    space: SurfaceSpace, path: Path, select_volumes: VolumeSelector, fwhm: float
) -> np.ndarray:
    """Implement `FeatureSpace.load_scan`."""
    series = _take_features(space, *_open_scan(space, path, select_volumes), fwhm, is_sparse=False)
    return np.nan_to_num(series, copy=False)


def take_single_map(space: SurfaceSpace, maps: SurfaceMaps) -> np.ndarray:
    """Return each feature's value in a mask or atlas: 0 if absent, and the mode over a parcel."""
    if len(maps.values) != 1:
        raise InputError(f"{maps.name} has {len(maps.values)} maps. A mask or atlas must have one.")
    columns = space.layout.find_columns(maps.layout, maps.name)
    values = np.where(columns >= 0, maps.values[0][columns], 0)
    if not space.layout.parcel_names:
        return values[space.columns]
    uniques, codes = np.unique(values, return_inverse=True)
    parcels = (codes[space.location_features == index] for index in range(space.n_features))
    return uniques[[np.bincount(parcel).argmax() for parcel in parcels]]


def load_map(space: SurfaceSpace, path: PathLike) -> np.ndarray:
    """Implement `FeatureSpace.load_map`."""
    maps = read_maps(add_sibling(path), get_default_hemisphere(space))
    return take_single_map(space, maps).astype(np.float32)


def load_labels(space: SurfaceSpace, path: PathLike) -> np.ndarray:
    """Implement `FeatureSpace.load_labels`."""
    labels = take_single_map(space, read_labels(path, get_default_hemisphere(space)))
    if (labels % 1).any():
        raise InputError(f"{path} has non-integer values, but labels must be integers.")
    return labels.astype(np.int64)


def load_label_names(space: SurfaceSpace, path: PathLike) -> dict[int, str]:
    """Implement `FeatureSpace.load_label_names`."""
    return read_labels(path, get_default_hemisphere(space)).label_names
