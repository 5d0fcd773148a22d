"""Block-wise access to a (n_samples, n_features) matrix that may be larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

BLOCK_BYTES = 64 * 2**20
_CACHE_BYTES, _MAX_COPIED_WIDTH = 2**19, 2048
# Of the median standard deviation. A Gaussian has a kurtosis of 3.
_STD_FLOOR_FRACTION, _MAX_RELIABLE_KURTOSIS = 0.1, 8

Index = slice | np.ndarray
Adjustment = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class MatrixView:
    """A subset of the rows and columns of a memory-mapped matrix, read only when indexed.

    ``view[rows]`` and ``view[rows, columns]`` take slices or integer arrays, which select
    independently on each axis, and return a new float32 array.

    Attributes
    ----------
    base : (n, m) float32 array
    rows, columns : integer arrays
        Indices into ``base``.
    adjustments : callables
        ``adjust(block, rows, columns)`` modifies ``block`` in place; the indices are into ``base``.
    """

    base: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    adjustments: tuple[Adjustment, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Index | tuple[Index, Index]) -> np.ndarray:
        row_key, column_key = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = self.rows[row_key], self.columns[column_key]
        block = _gather_block(np.asarray(self.base), rows, columns)
        for adjust in self.adjustments:
            adjust(block, rows, columns)
        return block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


@dataclass(frozen=True, eq=False)
class CachingView(MatrixView):
    """A view of constant data, whose readers share what they derive from it through ``cache``.

    ``dataclasses.replace`` gives the new view an empty cache.
    """

    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)


Matrix = np.ndarray | MatrixView


def _gather_block(base: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    start, stop = (columns.min(), columns.max() + 1) if len(columns) else (0, 0)
    if (np.diff(columns) == 1).all():
        return base[rows, start:stop].astype(np.float32, copy=False)
    block = np.empty((len(rows), len(columns)), np.float32)
    base, columns = base[:, start:stop], columns - start
    # This is several times faster than indexing both axes at once. "clip" skips a bounds check.
    if stop - start < min(_MAX_COPIED_WIDTH, 4 * len(columns)):
        for batch in iter_slices(len(rows), 4 * (stop - start), _CACHE_BYTES):
            values = base[rows[batch]].astype(np.float32, copy=False)
            values.take(columns, axis=1, out=block[batch], mode="clip")
    else:
        for block_row, row in zip(block, rows, strict=True):
            block_row[:] = base[row].take(columns, mode="clip")
    return block


def take_rows(X: Matrix, rows: np.ndarray) -> MatrixView:
    """Select rows without reading them."""
    if isinstance(X, MatrixView):
        return replace(X, rows=X.rows[rows])
    return MatrixView(X, np.arange(len(X))[rows], np.arange(X.shape[1]))


def iter_slices(length: int, item_bytes: int, max_bytes: int = BLOCK_BYTES) -> Iterator[slice]:
    """Split ``range(length)`` into slices of at most ``max_bytes``, at ``item_bytes`` per item."""
    step = max(1, max_bytes // max(1, item_bytes))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def iter_row_blocks(X: Matrix, max_bytes: int = BLOCK_BYTES) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield ``(rows, X[rows])``. A block may share memory with ``X``: do not write to it."""
    return ((rows, X[rows]) for rows in iter_slices(len(X), 4 * X.shape[1], max_bytes))


def iter_column_blocks(
    X: Matrix, max_bytes: int = BLOCK_BYTES
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield ``(columns, X[:, columns])``. A block may share memory with ``X``."""
    return ((columns, X[:, columns]) for columns in iter_slices(X.shape[1], 4 * len(X), max_bytes))


def compute_column_moments(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation in float64; a constant column's is 1."""
    # Subtracting the first row avoids cancellation in raw BOLD, whose mean far exceeds its std.
    origin = X[:1][0].astype(np.float64)
    sums, squared_sums = np.zeros((2, X.shape[1]))
    for _, block in iter_row_blocks(X, BLOCK_BYTES // 16):
        shifted = block - origin
        sums += shifted.sum(axis=0)
        squared_sums += np.einsum("ij,ij->j", shifted, shifted)
    offset = sums / len(X)
    std = np.sqrt(np.maximum(squared_sums / len(X) - offset**2, 0))
    return origin + offset, np.where(std > 0, std, 1.0)


def compute_affine_scores(X: Matrix, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return ``X @ coef.T + intercept``, in float64 so that batching cannot change the result."""
    weights = coef.astype(np.float64, copy=False).T
    scores = np.zeros((len(X), len(coef)))
    for rows, block in iter_row_blocks(X, BLOCK_BYTES // 2):
        for columns, tile in iter_column_blocks(block, _CACHE_BYTES):
            scores[rows] += tile.astype(np.float64) @ weights[columns]
    return scores + intercept


def find_nonzero(values: np.ndarray) -> np.ndarray:
    """Return a boolean array that is true where ``values`` is neither 0 nor NaN."""
    return np.abs(values) > 0


def sample_maps(X: Matrix, max_count: int = 32) -> np.ndarray:
    """Read at most ``max_count`` rows of ``X``, chosen at random with a fixed seed."""
    # Evenly spaced rows could all be of one class, as tables often cycle through the classes.
    return X[np.sort(np.random.default_rng(0).permutation(len(X))[:max_count])]


def floor_unreliable_stds(X: Matrix, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the ``std`` of `compute_column_moments`, raised where it is tiny and unreliable.

    A voxel that is almost constant but for a few maps, as at the edge of smoothed lesions, can be
    orders of magnitude larger in a new map. Its kurtosis tells it from a voxel in small units.
    """
    is_varying = std != 1
    floor = _STD_FLOOR_FRACTION * np.median(std[is_varying]) if is_varying.any() else 0
    candidates, floored = np.flatnonzero(is_varying & (std < floor)), std.copy()
    for batch in iter_slices(len(candidates), 8 * len(X)):
        columns = candidates[batch]
        squares = np.square((X[:, columns] - mean[columns]) / std[columns])
        kurtosis = np.einsum("ij,ij->j", squares, squares) / len(X)
        floored[columns[kurtosis > min(_MAX_RELIABLE_KURTOSIS, len(X) / 2)]] = floor
    return floored
