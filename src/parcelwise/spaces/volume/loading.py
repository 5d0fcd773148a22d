"""The `VolumeSpace` methods that read maps and time series."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.spaces.base import MIN_OVERLAP, VolumeSelector
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.map_files import MapFiles
from parcelwise.spaces.volume.orientation import align_grid, check_alignment, check_support
from parcelwise.spaces.volume.reading import (
    Header,
    iter_stored_volumes,
    read_header,
    zero_non_finite,
)
from parcelwise.spaces.volume.resampling import Sampler
from parcelwise.spaces.volume.smoothing import smooth_volume

if TYPE_CHECKING:
    from parcelwise.spaces.volume.space import VolumeSpace

_create_scan_sampler = lru_cache(maxsize=2)(Sampler)


def load_samples(
    space: VolumeSpace,
    out: np.ndarray,
    files: MapFiles,
    preserve_background: bool = False,
    missing_value: float = 0,
    fwhm: float = 0,
    is_sparse: bool = False,
) -> None:
    """Implement `FeatureSpace.load_samples`."""
    # Bounded, because maps in native space may each have a different grid.
    get_sampler = lru_cache(maxsize=8)(lambda grid: Sampler(grid, space))
    sampler_lock = Lock()
    grids: dict[int, Grid] = {}

    def read_file(header: Header, rows: list[int]) -> None:
        with sampler_lock:
            sampler = get_sampler(header.grid)
        _check_overlap(sampler, header.path)
        grids[rows[0]] = header.grid
        for index, (volume_rows, volume) in enumerate(files.iter_volumes(header, rows)):
            if index == 0 and sampler.is_unoriented:
                check_support(header.scaling.decode(volume), header.grid, space.voxels, space.grid)
            decode = header.scaling.decode
            if fwhm:
                volume = decode(volume)
                if is_sparse and missing_value == 0:
                    volume = zero_non_finite(volume)
                volume = smooth_volume(volume, header.grid, fwhm, zero_is_missing=not is_sparse)
                features = sampler(volume, np.asarray, preserve_background, missing_value)
            else:
                features = sampler(volume, decode, preserve_background, missing_value)
            # fmax and fmin ignore NaN.
            maximum = np.fmax.reduce(features)
            is_empty = not (maximum > 0 or np.fmin.reduce(features) < 0)
            # A lesion may lie outside the mask.
            if is_empty and not (maximum == 0 and (is_sparse or _is_binary(volume))):
                raise InputError(
                    f"{header.path} contains a map that is 0 or NaN throughout the mask. "
                    "Export it again, or exclude it."
                )
            out[volume_rows] = features

    files.visit_files(read_file, "Reading maps")
    check_alignment((grids[row] for row in sorted(grids)), space.grid)


def _is_binary(volume: np.ndarray) -> bool:
    return bool(np.isfinite(volume).all() and len(np.unique(volume)) == 2)


def _check_overlap(sampler: Sampler, path: Path | str) -> None:
    if sampler.overlap < MIN_OVERLAP:
        raise InputError(
            f"{path} covers only {sampler.overlap:.0%} of the mask. Register it to the same space "
            "as the mask and the other images, or exclude it."
        )


def check_scans(space: VolumeSpace, paths: Iterable[Path], select_volumes: VolumeSelector) -> None:
    """Implement `FeatureSpace.check_scans`."""
    problems, grids = [], []
    for path in paths:
        try:
            header = read_header(path)
            _select_scan_volumes(header, select_volumes)
            align_grid(header.grid, space.grid)
            grids.append(header.grid)
        except InputError as error:
            problems.append(str(error))
    raise_input_errors("Some resting-state scans cannot be used:", problems)
    check_alignment(grids, space.grid)


def _select_scan_volumes(header: Header, select_volumes: VolumeSelector) -> range:
    try:
        return select_volumes(header.n_volumes)
    except InputError as error:
        raise InputError(f"{header.path} {error}") from None


def load_scan(
    space: VolumeSpace, path: Path, select_volumes: VolumeSelector, fwhm: float
) -> np.ndarray:
    """Implement `FeatureSpace.load_scan`."""
    header = read_header(path)
    indices = _select_scan_volumes(header, select_volumes)
    sampler = _create_scan_sampler(header.grid, space)
    _check_overlap(sampler, path)
    series = np.empty((len(indices), space.n_features), np.float32)
    for index, stored in enumerate(iter_stored_volumes(header, indices)):
        volume = header.scaling.decode(stored)
        if index == 0 and sampler.is_unoriented:
            check_support(volume, header.grid, space.voxels, space.grid)
        # Standardising would amplify spline ringing outside the scan's brain mask.
        smoothed = smooth_volume(zero_non_finite(volume), header.grid, fwhm)
        series[index] = sampler(smoothed, preserve_background=True)
    return series
