"""The truncated SVD of a matrix whose rows are added in batches."""

import numpy as np

from parcelwise.core.matrix import BLOCK_BYTES, iter_slices

# Later rows can reorder components near the truncation rank, so extra components are retained.
_OVERSAMPLING_FRACTION, _MIN_OVERSAMPLING = 0.5, 20


def compress_rows(rows: np.ndarray, rank: int) -> np.ndarray:
    """Overwrite the first rows with the leading rows of S Vᵀ, where rows = U S Vᵀ; return them.

    ``rows`` is wide, so U is computed from its small Gram matrix. Components that are only
    rounding error are dropped.
    """
    blocks = list(iter_slices(rows.shape[1], 4 * len(rows), BLOCK_BYTES // 8))
    gram = np.zeros((len(rows), len(rows)))
    for columns in blocks:
        gram += rows[:, columns] @ rows[:, columns].T
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    rank = min(rank, int((eigenvalues > 1e-6 * eigenvalues[-1]).sum()))
    rotation = np.ascontiguousarray(eigenvectors[:, ::-1][:, :rank].T, np.float32)
    for columns in blocks:
        rows[:rank, columns] = rotation @ rows[:, columns]
    return rows[:rank]


class IncrementalSVD:
    """A truncated SVD in fixed memory: rows fill a buffer, which is compressed when full.

    Attributes
    ----------
    rank : int
        The row count after a compression. The buffer has twice as many rows, so that the cost of
        one compression is amortised over several scans.
    """

    def __init__(self, n_components: int, n_columns: int) -> None:
        self.n_components = n_components
        oversampling = max(int(_OVERSAMPLING_FRACTION * n_components), _MIN_OVERSAMPLING)
        self.rank = n_components + oversampling
        self._buffer = np.empty((2 * self.rank, n_columns), np.float32)
        self._row_count = 0

    @property
    def rows(self) -> np.ndarray:
        """The whole state: adding these rows to a new instance restores it exactly."""
        return self._buffer[: self._row_count]

    def add_rows(self, rows: np.ndarray) -> None:
        while len(rows):
            if self._row_count == len(self._buffer):
                self._row_count = len(compress_rows(self._buffer, self.rank))
            copy_count = min(len(rows), len(self._buffer) - self._row_count)
            self._buffer[self._row_count : self._row_count + copy_count] = rows[:copy_count]
            self._row_count += copy_count
            rows = rows[copy_count:]

    def extract_components(self) -> np.ndarray:
        """Return S Vᵀ, which preserves the distances between columns, and clear the buffer."""
        components = compress_rows(self.rows, self.n_components).copy()
        self._row_count = 0
        return components
