"""Products with the standardised training matrix, block by block and on several threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from itertools import batched

import numpy as np
from threadpoolctl import ThreadpoolController

from parcelwise.core.matrix import (
    CachingView,
    Index,
    Matrix,
    MatrixView,
    floor_unreliable_stds,
    iter_slices,
)
from parcelwise.models.linear.devices import Array, Backend, to_numpy

# A CPU block stays in the cache; a GPU block amortises its kernel launches.
_CPU_BLOCK_BYTES = 2 * 2**20
_GPU_BLOCK_BYTES = 96 * 2**20
_MIN_BLOCK_WIDTH = 512
# The reciprocal of a smaller standard deviation could overflow float32.
_MIN_STD = 1e-30
_MAX_UPLOAD_THREADS = 8


class Voxels:
    """The matrix ``Z`` of training maps, each voxel with mean 0 and variance 1, in float32.

    ``Z`` is resident on the device if it fits, and otherwise recomputed for each product.
    """

    def __init__(self, X: Matrix, backend: Backend, n_threads: int = 1) -> None:
        self.n_samples, self.n_voxels = X.shape
        self.backend, self._X, self._n_threads = backend, X, n_threads
        column_bytes = 4 * self.n_samples
        block_bytes = _CPU_BLOCK_BYTES if backend.is_numpy else _GPU_BLOCK_BYTES
        block_bytes = max(block_bytes, _MIN_BLOCK_WIDTH * column_bytes)
        self._slices = list(iter_slices(self.n_voxels, column_bytes, block_bytes))
        if not backend.is_numpy:
            self._n_threads = min(n_threads, _MAX_UPLOAD_THREADS)
        xp, device = backend.xp, backend.device
        self._mean, self._std = xp.empty((2, self.n_voxels), dtype=xp.float64, device=device)
        self._resident = None
        if column_bytes * self.n_voxels <= backend.get_resident_limit():
            # A single allocation gets huge pages. Column-major order suits the parcel sums.
            self._resident = xp.empty(X.shape[::-1], dtype=xp.float32, device=device).T
        list(self._map_slices(self._fit_scaling))
        self._floor_stds()
        if self._resident is not None and not backend.is_numpy:
            self._n_threads = 1

    def _fit_scaling(self, columns: slice) -> None:
        xp, block = self.backend.xp, self._read_columns(self._X, columns)
        # Differences from the first row are exact for a constant voxel, and small for raw BOLD.
        origin = xp.astype(block[0], xp.float64)
        block = self._centre_block(block, origin)
        offset = xp.mean(block, axis=0)
        block -= offset
        with np.errstate(over="ignore"):
            std = xp.sqrt(xp.astype(xp.mean(block * block, axis=0), xp.float64))
        if not xp.all((std > _MIN_STD**0.5) & xp.isfinite(std)):  # The squares may be out of range.
            std = xp.sqrt(xp.mean(xp.astype(block, xp.float64) ** 2, axis=0))
        self._mean[columns] = origin + offset
        self._std[columns] = xp.where(std > _MIN_STD, std, 1.0)
        if self._resident is not None:
            block *= xp.astype(1 / self._std[columns], xp.float32)
            self._resident[:, columns] = block

    def _floor_stds(self) -> None:
        std = self.std
        floored = floor_unreliable_stds(self._X, to_numpy(self._mean), std)
        if self._resident is not None and (floored != std).any():
            self._resident *= self.backend.upload((std / floored).astype(np.float32))
        self._std = self.backend.upload(floored)

    def _read_columns(self, X: Matrix, columns: Index) -> Array:
        """Return a writable copy of ``X[:, columns]`` on the device."""
        block = X[:, columns]
        is_shared = self.backend.is_numpy and not isinstance(X, MatrixView)
        return block.copy() if is_shared else self.backend.upload(block)

    def _centre_block(self, block: Array, mean: Array) -> Array:
        block -= self.backend.xp.astype(mean, block.dtype)
        return self.backend.xp.astype(block, self.backend.xp.float32, copy=False)

    def standardize_columns(self, X: Matrix, columns: Index) -> Array:
        """Return ``X[:, columns]`` scaled by the training mean and standard deviation."""
        block = self._centre_block(self._read_columns(X, columns), self._mean[columns])
        block *= self.backend.xp.astype(1 / self._std[columns], block.dtype)
        return block

    def get_columns(self, columns: Index) -> Array:
        """Return ``Z[:, columns]``."""
        if self._resident is None:
            return self.standardize_columns(self._X, columns)
        return self._resident.T[columns].T

    def _map_slices[Result](self, function: Callable[[slice], Result]) -> Iterator[Result]:
        if self._n_threads == 1:
            yield from map(function, self._slices)
            return
        with ThreadPoolExecutor(self._n_threads) as pool:
            # A few blocks at a time, so that results cannot accumulate ahead of the consumer.
            for batch in batched(self._slices, 4 * self._n_threads, strict=False):
                yield from pool.map(function, batch)

    def map_blocks(self, function: Callable[[slice, Array], Array]) -> Iterator[Array]:
        """Yield ``function(columns, Z[:, columns])`` for each block, in order."""
        return self._map_slices(lambda columns: function(columns, self.get_columns(columns)))

    def sum_blocks(self, function: Callable[[slice, Array], Array]) -> Array:
        """Sum ``function(columns, Z[:, columns])`` over the blocks, in float64."""
        xp, terms = self.backend.xp, self.map_blocks(function)
        total = xp.astype(next(terms), xp.float64)
        for term in terms:
            total += term
        return total

    @cached_property
    def gram(self) -> Array:
        return self.sum_blocks(lambda _, block: block @ block.T)

    def combine_samples(self, duals: np.ndarray) -> np.ndarray:
        """Return ``duals @ Z``."""
        # With few duals, BLAS computes the transposed product in half the time.
        transposed = self.backend.upload(np.ascontiguousarray(duals.T, np.float32))
        blocks = list(self.map_blocks(lambda _, block: block.T @ transposed))
        return to_numpy(self.backend.xp.concat(blocks)).T

    def compute_scores(self, coef: np.ndarray) -> np.ndarray:
        """Return ``X @ coef.T``, less its mean over the samples."""
        weights = self.backend.upload((coef * self.std).T.astype(np.float32, order="C"))
        return to_numpy(self.sum_blocks(lambda columns, block: block @ weights[columns]))

    @property
    def std(self) -> np.ndarray:
        return to_numpy(self._std)

    def to_input_units(
        self, weights: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Convert an affine map of ``Z`` to the equivalent map of ``X``."""
        coef = np.ascontiguousarray(weights / self.std)
        return coef, offsets - coef @ to_numpy(self._mean)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def open_voxels(X: Matrix, backend: Backend | None = None) -> Iterator[Voxels]:
    """Yield the `Voxels` of ``X``, with BLAS's threads reassigned to its thread pool.

    Each block is computed on one thread and the blocks are summed in order, so results are
    bitwise identical for any number of threads. A `CachingView` keeps its last `Voxels`.
    Without ``backend``, those are used on any device; new ones are on the CPU, and not kept.
    """
    blas = _get_blas_controller()
    n_threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1):
        if backend and isinstance(X, CachingView):
            yield _update_cached_voxels(X, backend, n_threads)
        elif isinstance(X, CachingView) and "voxels" in X.cache:
            yield X.cache["voxels"]
        else:
            yield Voxels(X, backend or Backend(), n_threads)


def _update_cached_voxels(X: CachingView, backend: Backend, n_threads: int) -> Voxels:
    if "voxels" not in X.cache or X.cache["voxels"].backend != backend:
        # Free any old matrix first. A copy of the view avoids a cycle, which would delay that.
        X.cache.pop("voxels", None)
        X.cache["voxels"] = Voxels(replace(X), backend, n_threads)
    return X.cache["voxels"]
