"""Reading a time series in bounded memory, and writing maps in its space and format."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip

from parcelwise.core.errors import InputError
from parcelwise.core.files import open_atomic_output
from parcelwise.core.matrix import iter_slices
from parcelwise.spaces.air import find_air_voxels
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import load_surface_run
from parcelwise.spaces.formats import (
    is_cifti_file,
    is_gifti_file,
    is_surface_file,
    parse_hemisphere,
)
from parcelwise.spaces.surface.reading import read_maps
from parcelwise.spaces.volume.native import SpaceEvidence
from parcelwise.spaces.volume.nifti import load_image
from parcelwise.spaces.volume.orientation import create_image
from parcelwise.spaces.volume.reading import Header, iter_stored_volumes, read_header
from parcelwise.spaces.volume.space import VolumeSpace, load_mask

# The indices of some features, and an array with a column for each.
type Block = tuple[np.ndarray, np.ndarray]

# A larger scan is read in several passes.
_MAX_SERIES_BYTES = 2**30
_MASK_VOLUME_COUNT = 20
_SECONDS_PER_UNIT = {"sec": 1, "msec": 1e-3, "usec": 1e-6}


@dataclass(frozen=True)
class VolumeScan:
    """A 4-D image. Its features are the voxels of the whole grid, in Fortran order."""

    path: Path
    map_suffixes = (".nii.gz",)

    @cached_property
    def _header(self) -> Header:
        return read_header(self.path)

    def read_timing(self) -> tuple[int, float | None]:
        """Return the volume count, and the header's repetition time in seconds if it has one."""
        n_volumes, header = self._header.n_volumes, load_image(self.path).header
        if not isinstance(header, nib.Nifti1Header):
            return n_volumes, None
        step, unit = float(str(header["pixdim"][4])), header.get_xyzt_units()[1]
        # Without a unit, 1 is the value that writers use for an unknown step.
        if not step > 0 or (step == 1 and unit not in _SECONDS_PER_UNIT):
            return n_volumes, None
        # Converters often write milliseconds as seconds, or the reverse.
        seconds = step * _SECONDS_PER_UNIT.get(unit, 1)
        return n_volumes, step / 1000 if seconds > 60 else step if seconds < 0.02 else seconds

    def _iter_volumes(self, volumes: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        return iter_stored_volumes(self._header, list(map(int, volumes)))

    def _find_voxels(self, volumes: np.ndarray, mask_path: str, exclude_air: bool) -> np.ndarray:
        grid, decode = self._header.grid, self._header.scaling.decode
        if mask_path:
            return load_mask(mask_path).resample_to_grid(grid).voxels
        first = np.stack([*map(decode, islice(self._iter_volumes(volumes), _MASK_VOLUME_COUNT))])
        space = VolumeSpace((np.isfinite(first) & (first != 0)).any(axis=0), grid)
        if exclude_air and space.n_features:
            return space.to_volume(~find_air_voxels(first[:, space.voxels], space))
        return space.voxels

    def iter_blocks(
        self, volumes: np.ndarray, mask_path: str, exclude_air: bool
    ) -> Iterator[Block]:
        """Yield the time series in the mask, or else of the voxels that have data.

        Each block overwrites the previous one.
        """
        voxels = np.flatnonzero(self._find_voxels(volumes, mask_path, exclude_air).ravel("F"))
        if not len(voxels):
            raise InputError(f"{self.path} has no data in {mask_path or 'any voxel'}. Exclude it.")
        blocks = list(iter_slices(len(voxels), 4 * len(volumes), _MAX_SERIES_BYTES))
        buffer = np.empty((len(volumes), blocks[0].stop), np.float32)
        for block in blocks:
            series = buffer[:, : block.stop - block.start]
            for index, stored in enumerate(self._iter_volumes(volumes)):
                series[index] = self._header.scaling.decode(stored.ravel("F")[voxels[block]])
            yield voxels[block], series

    def save_maps(self, blocks: Sequence[Block], path: Path) -> None:
        """Write a 4-D image, one volume at a time, with NaN outside ``blocks``."""
        grid, count = self._header.grid, len(blocks[0][1])
        volume = np.full(math.prod(grid.shape), np.nan, np.float32)
        header = create_image(volume.reshape(grid.shape), grid).header
        source = load_image(self.path).header
        # The code tells scanner coordinates from a template's.
        if grid.is_oriented and isinstance(source, nib.Nifti1Header):
            header["sform_code"] = source["sform_code"] or source["qform_code"] or 2
        header.set_data_shape((*grid.shape, count))
        header.set_slope_inter(1, 0)
        with (
            open_atomic_output(path) as temporary_path,
            temporary_path.open("wb") as file,
            igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream,
        ):
            header.write_to(stream)
            for index in range(count):
                for voxels, maps in blocks:
                    volume[voxels] = maps[index]
                stream.write(volume.tobytes())


@dataclass(frozen=True)
class SurfaceScan:
    """A time series in CIFTI, or in a GIFTI or FreeSurfer file for each hemisphere."""

    path: str
    path_right: str

    @property
    def map_suffixes(self) -> tuple[str, ...]:
        if is_cifti_file(self.path) and not self.path_right:
            return (".pscalar.nii" if ".ptseries." in self.path else ".dscalar.nii",)
        sides = ["left", "right"] if self.path_right else [parse_hemisphere(self.path)]
        if is_gifti_file(self.path):
            return tuple(f"_hemi-{s[0].upper()}.func.gii" if s else ".func.gii" for s in sides)
        return tuple(f".{side[0]}h.mgh" if side else ".mgh" for side in sides)

    @cached_property
    def _run(self) -> tuple[np.ndarray, FeatureSpace, float | None]:
        return load_surface_run(self.path, self.path_right or None)

    def read_timing(self) -> tuple[int, float | None]:
        """Return the volume count, and the header's repetition time in seconds if it has one."""
        # Parsing all of a GIFTI file takes seconds.
        if self.path.endswith(".gii") and Path(self.path).is_file():
            with Path(self.path).open("rb") as file:
                match = re.search(rb'NumberOfDataArrays="(\d+)"', file.read(2**12))
            if match and int(match[1]) > 1:
                return int(match[1]), None
        maps = read_maps(self.path)
        return len(maps.values), maps.repetition_time

    def iter_blocks(
        self, volumes: np.ndarray, mask_path: str, exclude_air: bool
    ) -> Iterator[Block]:
        """Yield the time series in the mask, if there is one. A surface has no air."""
        values, space, _ = self._run
        features = np.arange(space.n_features)
        if mask_path:
            features = features[space.load_labels(mask_path) != 0]
        for block in iter_slices(len(features), 4 * len(volumes)):
            yield features[block], values[np.ix_(volumes, features[block])]

    def save_maps(self, blocks: Sequence[Block], path: Path) -> None:
        """Write maps to ``path`` and any other hemisphere's file, with NaN outside ``blocks``."""
        space = self._run[1]
        values = np.full((len(blocks[0][1]), space.n_features), np.nan, np.float32)
        for features, maps in blocks:
            values[:, features] = maps
        space.save_map(values, path)


def open_scan(path: str, path_right: str = "") -> VolumeScan | SurfaceScan:
    """Return the scan in one file, or in a file for each hemisphere, without reading it."""
    return (
        SurfaceScan(path, path_right)
        if path_right or is_surface_file(path)
        else VolumeScan(Path(path))
    )


def has_native_spaces(samples: pd.DataFrame) -> bool:
    """Return whether the subjects' images are too different in space to be decoded together."""
    rows = samples.drop_duplicates("subject")
    if len(rows) < 2 or is_surface_file(rows["source_file"].iloc[0]):
        return len(rows) > 1 and bool(rows["path"].str.contains("space-fsnative").all())
    try:
        SpaceEvidence(rows).require_common_space("")
    except InputError as error:
        return "native space" in str(error)
    return False
