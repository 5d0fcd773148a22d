"""Reducing any number of resting-state scans to the components that a Ward tree is built on.

The method is that of Habeeb and Koyejo (2020): subsample each scan in time, smooth it, standardise
each voxel, take an SVD of each scan and then one of the group.
"""

import hashlib
import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.core.matrix import compute_column_moments
from parcelwise.parcellation.checkpoint import load_checkpoint, save_checkpoint
from parcelwise.parcellation.incremental_svd import IncrementalSVD, compress_rows
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import SpaceLike, describe_source, load_space, to_path_list
from parcelwise.spaces.formats import list_hemisphere_files

# The paper's step suits HCP's 1,200 volumes, but would leave 6 of an ordinary scan.
_TARGET_VOLUME_COUNT = 20
_MIN_VOLUME_COUNT = 5
# The state of a whole brain is up to 500 MB, too much to write after every scan.
CHECKPOINT_SECONDS = 60.0


def reduce_scans(scans: Iterable[PathLike], mask_img: SpaceLike, **options: Any) -> np.ndarray:
    """Validate the headers of 4-D files, then call `reduce_scan_stream` with ``options``."""
    # Each pair of hemispheres is one scan, which is read through its left file.
    paths = [Path(describe_source(scan)).absolute() for scan in to_path_list(scans)]
    space = load_space(mask_img)
    space.check_scans(paths, partial(_select_volumes, step=1))
    versions = [(str(path), _get_version(path)) for path in paths]
    return reduce_scan_stream(versions, lambda i: (path for path in paths[i:]), space, **options)


def _get_version(path: Path) -> str:
    stats = [file.stat() for file in list_hemisphere_files(path)]
    return " ".join(f"{stat.st_size} {stat.st_mtime_ns}" for stat in stats)


def reduce_scan_stream(
    scans: Sequence[tuple[str, str]],
    iter_paths: Callable[[int], Generator[Path]],
    mask_img: SpaceLike,
    *,
    step: int = 30,
    fwhm: float = 2.0,
    n_components: int = 200,
    checkpoint: PathLike | None = None,
) -> np.ndarray:
    """Reduce 4-D scans to group components, in memory that does not grow with their number.

    The result is deterministic for the same scans in the same order.

    Parameters
    ----------
    scans : (name, version) pairs
        The name is for messages. A change of either invalidates a checkpoint.
    iter_paths : callable
        ``iter_paths(start)`` yields a path for each of ``scans[start:]``. The file may be on any
        grid in the mask's space, and need exist only until the next path is requested.
    step : int
        Use every ``step``-th volume; the step is reduced for a short scan, to keep 20 volumes.
    fwhm : float
        Width of the Gaussian smoothing, in millimetres.
    checkpoint : path, optional
        Progress is saved here every minute, on failure and at the end. It is resumed only with
        the same mask and settings, and if the scans that it covers are a prefix of ``scans``.

    Returns
    -------
    (n_components or fewer, n_features) float32 array
        Scaled by their singular values, so that distances between features are those of their
        standardised time series.
    """
    if not scans:
        raise InputError("There are no resting-state scans to reduce. Specify at least one.")
    if step < 1 or n_components < 1 or not 0 <= fwhm < math.inf:
        raise InputError(
            f"`step` ({step}) and `n_components` ({n_components}) must be 1 or more, and "
            f"`fwhm` ({fwhm}) must be 0 or more."
        )
    space = load_space(mask_img)
    svd = IncrementalSVD(n_components, space.n_features)
    fingerprints = _compute_fingerprints(scans, space, (step, float(fwhm), n_components))
    checkpointer = _Checkpointer(svd, fingerprints, checkpoint)

    start = checkpointer.scan_count
    progress_bar = tqdm(scans[start:], "Reducing scans", len(scans), initial=start, unit="scan")
    with progress_bar, closing(iter_paths(start)) as paths:
        for name, _ in progress_bar:
            try:
                series = _read_series(next(paths), name, space, step, fwhm)
            except BaseException:
                checkpointer.save_state()
                raise
            # Untruncated, a per-scan SVD is a rotation, which does not change the group SVD.
            checkpointer.add_scan(
                compress_rows(series, svd.rank) if len(series) > svd.rank else series
            )
    checkpointer.save_state()
    return svd.extract_components()


class _Checkpointer:
    """Counts the scans added to ``svd``, and saves the checkpoint periodically."""

    def __init__(self, svd: IncrementalSVD, fingerprints: list[str], path: PathLike | None) -> None:
        self._svd, self._fingerprints, self._path = svd, fingerprints, path
        self.scan_count = 0
        if path and (state := load_checkpoint(Path(path), fingerprints)):
            self.scan_count, rows = state
            svd.add_rows(rows)
        self._saved_scan_count, self._save_time = self.scan_count, time.monotonic()

    def add_scan(self, series: np.ndarray) -> None:
        self._svd.add_rows(series)
        self.scan_count += 1
        if time.monotonic() - self._save_time >= CHECKPOINT_SECONDS:
            self.save_state()

    def save_state(self) -> None:
        if self._path and self.scan_count > self._saved_scan_count:
            save_checkpoint(Path(self._path), self._svd.rows, self._fingerprints[self.scan_count])
            self._saved_scan_count, self._save_time = self.scan_count, time.monotonic()


def _compute_fingerprints(
    scans: Sequence[tuple[str, str]], space: FeatureSpace, settings: tuple
) -> list[str]:
    """Return a hash of the inputs after 0, 1, 2, ... scans."""
    digest = hashlib.sha256(repr(settings).encode())
    for array in space.to_arrays().values():
        digest.update(repr(array.shape).encode() + array.tobytes())
    fingerprints = [digest.hexdigest()]
    for scan in scans:
        digest.update(repr(scan).encode())
        fingerprints.append(digest.hexdigest())
    return fingerprints


def _select_volumes(volume_count: int, step: int) -> range:
    if volume_count < _MIN_VOLUME_COUNT:
        raise InputError(
            f"has {volume_count} volumes, and a resting-state scan needs {_MIN_VOLUME_COUNT} or "
            "more. Specify the whole 4-D scan, or exclude it."
        )
    return range(0, volume_count, max(1, min(step, volume_count // _TARGET_VOLUME_COUNT)))


def _read_series(path: Path, name: str, space: FeatureSpace, step: int, fwhm: float) -> np.ndarray:
    """Return the (n_volumes, n_features) standardised series. Errors refer to it as ``name``."""
    try:
        series = space.load_scan(path, partial(_select_volumes, step=step), fwhm)
    except InputError as error:
        raise InputError(str(error).replace(str(path), name)) from None
    mean, std = compute_column_moments(series)
    series -= mean
    series /= std
    if not series.any():
        raise InputError(f"{name} does not vary in time within the mask. Exclude it.")
    return series
