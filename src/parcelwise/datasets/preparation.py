"""Construction of the memory-mapped matrix of a samples table."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.core.matrix import (
    BLOCK_BYTES,
    MatrixView,
    compute_column_moments,
    iter_column_blocks,
    iter_slices,
    take_rows,
)
from parcelwise.datasets.missing import MissingEncoding, infer_missing_encoding
from parcelwise.datasets.quality_checks import check_maps
from parcelwise.datasets.reader import MapReader
from parcelwise.spaces.air import find_air_voxels
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.units import UnitSpaces

BATCH_BYTES = 2**29


@contextmanager
def create_matrix(path: PathLike, shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield a float32 ``.npy`` memory map, which appears at ``path`` only when complete."""
    with open_atomic_output(path) as temporary_path:
        matrix = np.lib.format.open_memmap(temporary_path, "w+", np.float32, shape)
        # On a full disk, writing through a memory map kills the process instead of raising.
        if hasattr(os, "posix_fallocate"):
            with temporary_path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, temporary_path.stat().st_size)
        yield matrix
        matrix.flush()


def write_matrix(
    path: PathLike,
    samples: pd.DataFrame,
    spaces: UnitSpaces,
    derived_mask: bool,
    by_run: bool,
    smoothing_fwhm: float = 0,
) -> pd.DataFrame:
    """Read the maps into a matrix at ``path``, and return the table of :func:`check_maps`.

    A missing voxel is NaN where 0 may be data: under an explicit mask, and in sparse maps.
    Otherwise it is 0.
    """
    encoding = MissingEncoding.ZERO_OR_NAN if derived_mask else MissingEncoding.NAN
    encodings = []
    with create_matrix(path, (len(samples), max(spaces.count_features().values()))) as X:
        for rows, space in spaces.iter_spaces(samples):
            reader = MapReader.fit(samples.iloc[rows], space, derived_mask, by_run, smoothing_fwhm)
            _read_rows(X, samples, rows, space, reader)
            encodings.append(reader.smoothed_encoding)
        checks = check_maps(X, samples, derived_mask, spaces, encodings if smoothing_fwhm else None)
        if by_run and derived_mask:
            _zero_air_voxels(X, samples, spaces)
        if by_run:
            standardize_runs(X, samples, encoding)
    return checks


def _read_rows(
    X: np.ndarray, samples: pd.DataFrame, rows: np.ndarray, space: FeatureSpace, reader: MapReader
) -> None:
    if len(rows) == len(X):
        reader.read(samples, space, X)
        return
    for row_slice in iter_slices(len(rows), 4 * space.n_features, BATCH_BYTES):
        batch_rows = rows[row_slice]
        X[batch_rows, : space.n_features] = reader.read(samples.iloc[batch_rows], space)


def _iter_runs(samples: pd.DataFrame) -> Iterator[np.ndarray]:
    keys = [key for key in ("subject", "run") if key in samples]
    return iter(samples.groupby(keys).indices.values())


def _zero_air_voxels(X: np.ndarray, samples: pd.DataFrame, spaces: UnitSpaces) -> None:
    """Mark each run's air as missing, before standardising discards the intensities.

    Air is detected per run, so each split's mask still depends only on its training runs.
    """
    for space_rows, space in spaces.iter_spaces(samples):
        for rows in (space_rows[run] for run in _iter_runs(samples.iloc[space_rows])):
            is_air = find_air_voxels(MatrixView(X, rows, np.arange(space.n_features)), space)
            if is_air.any():
                X[np.ix_(rows, np.flatnonzero(is_air))] = 0


def standardize_runs(
    X: np.ndarray, samples: pd.DataFrame, encoding: MissingEncoding = MissingEncoding.ZERO_OR_NAN
) -> None:
    """Scale each voxel to mean 0 and variance 1 within each subject's run, in place.

    Missing values are ignored, and stay missing under ``encoding``. If that is ``NAN``, whether
    zeros are also missing is inferred per run.
    """
    missing_value = np.nan if encoding is MissingEncoding.NAN else 0
    for rows in _iter_runs(samples):
        if len(rows) < 2:
            raise InputError(
                f"{samples['source_row'].iloc[rows[0]]} is the only map of its run, "
                "so it cannot be standardised within the run. Pass complete runs."
            )
        run: MatrixView = take_rows(X, rows)
        run_encoding = infer_missing_encoding(run) if encoding is MissingEncoding.NAN else encoding
        run = replace(run, adjustments=(run_encoding.mark_missing,))
        mean, std = compute_column_moments(run)
        incomplete = np.flatnonzero(np.isnan(mean))
        incomplete_view = replace(run, columns=incomplete)
        mean[incomplete], std[incomplete] = _compute_nan_moments(incomplete_view)
        for row_slice in iter_slices(len(rows), 8 * X.shape[1]):
            block = (run[row_slice] - mean) / std
            np.copyto(block, missing_value, where=np.isnan(block))
            X[rows[row_slice]] = block


def _compute_nan_moments(X: MatrixView) -> np.ndarray:
    """Return each column's mean and standard deviation, ignoring NaN; a constant column's is 1."""
    moments = np.empty((2, X.shape[1]))
    for columns, block in iter_column_blocks(X, BLOCK_BYTES // 2):
        is_missing = np.isnan(block)
        counts = np.maximum(len(block) - is_missing.sum(axis=0), 1)
        block[is_missing] = 0
        mean = block.sum(axis=0, dtype=np.float64) / counts
        block -= mean
        block[is_missing] = 0
        std = np.sqrt(np.einsum("ij,ij->j", block, block, dtype=np.float64) / counts)
        moments[:, columns] = mean, np.where(std > 0, std, 1)
    return moments
