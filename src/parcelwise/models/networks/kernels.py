"""The networks' CPU kernels.

They iterate over tiles of inputs, so that a batch is read once, in memory order, without sorting by
parcel. One thread computes each sum in a fixed order, so results are independent of thread count.
``width`` is ``simd.encode_width(n_channels)``; ``A`` is from ``Grouping.get_entries``.
The batch size is a multiple of ``BLOCK``, and ``bounds`` delimits each thread's samples.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from parcelwise.core.prefetch import prefetch_element
from parcelwise.models.networks.groups import TILE
from parcelwise.models.networks.simd import (
    BLOCK,
    add_to_row,
    allocate_registers,
    create_zeros,
    encode_width,
    get_first_block,
    load_row,
    store_row,
    sum_lanes,
)

MAX_WIDTH, LANES, _PACKED_BLOCKS = 256, 16, 64
# With fewer weights, the compilation time of a kernel exceeds the time that it saves.
MIN_WEIGHT_COUNT = 2**14

Array = np.ndarray
Entries = tuple[Array, ...]
_compile_kernel = njit(cache=True, parallel=True, error_model="numpy")


def supports_weights(weights: Tensor) -> bool:
    """Return whether the kernels apply to (n, n_channels) ``weights``."""
    is_float = weights.dtype in (torch.float32, torch.float64)
    is_sized = weights.numel() >= MIN_WEIGHT_COUNT and weights.shape[1] <= MAX_WIDTH
    return weights.is_cpu and is_float and is_sized


def split_channels(tensor: Tensor) -> Tensor:
    """View the last axis as (n_blocks, width): a wider vector would spill the registers."""
    return tensor.unflatten(-1, (1, -1) if tensor.shape[-1] % LANES else (-1, LANES))


def _to_numpy(value: Tensor | tuple) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_to_numpy, value))
    return value.detach().contiguous().numpy()


def run_kernel(kernel: Callable[..., None], n_channels: int, *tensors: Any) -> None:
    """Call a kernel on as many threads as torch uses. Outputs must be contiguous."""
    threads, numba_threads = torch.get_num_threads(), numba.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    try:
        kernel(encode_width(n_channels), *_to_numpy(tensors))
    finally:
        numba.set_num_threads(numba_threads)
        # numba and torch share one OpenMP pool, which numba resizes when it first starts.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


@njit(cache=True, inline="always")
def _prefetch_next_block(x: Array, rows: Array, first: int, entry: np.int64) -> None:
    """Prefetch from the block after ``first``: the hardware cannot predict the access pattern."""
    is_last = first + BLOCK == len(rows)
    row = rows[np.uint64((0 if is_last else first + BLOCK) + (entry & (BLOCK - 1)))]
    prefetch_element(x, np.int64(row), entry + TILE * is_last)


@_compile_kernel
def add_broadcast_sums(
    width: Array, A: Entries, x: Array, rows: Array, u: Array, bounds: Array, sums: Array
) -> None:
    """Add A(x ⊙ u) to (n_out, batch, c) ``sums``, for the batch ``x[rows]``."""
    inputs, groups, strengths, tiles, runs = A
    for thread in prange(len(bounds) - 1):
        thread_rows = rows[bounds[thread] : bounds[thread + 1]]
        for tile in range(len(tiles) - 1):
            for first in range(0, len(thread_rows), BLOCK):
                # Each block fetches a different part of the next tile's weights.
                block = get_first_block(thread_rows[first:])
                channel = first * u.shape[1] // len(thread_rows)
                for run in range(tiles[tile], tiles[tile + 1]):
                    vectors = allocate_registers(u, width)
                    for sample in range(BLOCK):
                        store_row(vectors, (sample,), create_zeros(u, width))
                    for entry in range(np.uint64(runs[run]), np.uint64(runs[run + 1])):
                        _prefetch_next_block(x, thread_rows, first, np.int64(entry))
                        prefetch_element(u, np.int64(entry) + TILE, channel)
                        node = np.uint64(inputs[entry])
                        weights = load_row(u, (node,), width) * strengths[entry]
                        for sample in range(BLOCK):
                            add_to_row(vectors, (sample,), weights * x[block[sample], node])
                    group, offset = groups[runs[run]], bounds[thread] + first
                    for sample in range(BLOCK):
                        add_to_row(
                            sums, (group, offset + sample), load_row(vectors, (sample,), width)
                        )


@_compile_kernel
def compute_broadcast_weight_gradient(
    width: Array, A: Entries, x: Array, rows: Array, d_sums: Array, d_u: Array
) -> None:
    """Fill ``d_u`` with the gradient of ``add_broadcast_sums``."""
    inputs, groups, strengths, tiles, runs = A
    for tile in prange(len(tiles) - 1):
        for row in range(tile * TILE, min((tile + 1) * TILE, len(d_u))):
            store_row(d_u, (row,), create_zeros(d_u, width))
        for first in range(0, len(rows), BLOCK):
            block = get_first_block(rows[first:])
            for run in range(tiles[tile], tiles[tile + 1]):
                vectors, group = allocate_registers(d_u, width), groups[runs[run]]
                for sample in range(BLOCK):
                    store_row(vectors, (sample,), load_row(d_sums, (group, first + sample), width))
                for entry in range(np.uint64(runs[run]), np.uint64(runs[run + 1])):
                    _prefetch_next_block(x, rows, first, np.int64(entry))
                    node, part = np.uint64(inputs[entry]), create_zeros(d_u, width)
                    for sample in range(BLOCK):
                        part += load_row(vectors, (sample,), width) * x[block[sample], node]
                    add_to_row(d_u, (node,), part * strengths[entry])


@_compile_kernel
def add_broadcast_input_gradient(
    width: Array, A: Entries, u: Array, d_sums: Array, d_x: Array
) -> None:
    """Add the gradient of ``add_broadcast_sums`` to ``d_x``."""
    inputs, groups, strengths, _, _ = A
    for block in prange(len(d_x) // BLOCK):
        for entry in range(len(inputs)):
            node, group = inputs[entry], groups[entry]
            weights = load_row(u, (node,), width) * strengths[entry]
            for sample in range(block * BLOCK, (block + 1) * BLOCK):
                d_x[sample, node] += sum_lanes(load_row(d_sums, (group, sample), width) * weights)


@njit(cache=True, inline="always")
def _multiply_four_rows(width: Array, left: Array, first: int, right: Array, block: int) -> tuple:
    """Return ``left[first : first + 4] @ right[:, block]``; rows past the end repeat the last.

    Four independent sums hide the latency of the additions and still fit in the registers.
    """
    a = b = c = d = create_zeros(right, width)
    last = len(left) - 1
    rows = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    row_a, row_b, row_c, row_d = left[rows[0]], left[rows[1]], left[rows[2]], left[rows[3]]
    for term in range(len(right)):
        vector = load_row(right, (term, block), width)
        a += vector * row_a[term]
        b += vector * row_b[term]
        c += vector * row_c[term]
        d += vector * row_d[term]
    return a, b, c, d


@_compile_kernel
def add_transformed_sums(
    width: Array, A: Entries, x: Array, u: Array, v: Array, bounds: Array, sums: Array
) -> None:
    """Add A((x v) ⊙ u) to (n_out, batch, c_out) ``sums``, for (n_in, batch, c_in) ``x``.

    Every c_out axis is split by ``split_channels``.
    """
    inputs, groups, strengths, _, _ = A
    for thread in prange(len(bounds) - 1):
        for entry in range(len(inputs)):
            node, group = inputs[entry], groups[entry]
            for block in range(u.shape[1]):
                weights = load_row(u, (node, block), width) * strengths[entry]
                for first in range(bounds[thread], bounds[thread + 1], 4):
                    products = _multiply_four_rows(width, x[node], first, v, block)
                    for offset in range(4):
                        add_to_row(sums, (group, first + offset, block), products[offset] * weights)


@_compile_kernel
def add_transformed_weight_gradients(
    width: Array, A: Entries, x: Array, u: Array, v: Array, d_sums: Array, d_u: Array, d_v: Array
) -> None:
    """Add the gradients of ``add_transformed_sums`` to buffers that are disjoint between threads.

    ``d_u`` is (n_entries, c_out) and ``d_v`` is (n_parts, c_in, c_out), both with c_out split.
    """
    inputs, groups, strengths, _, _ = A
    for part in prange(len(d_v)):
        for entry in range(part * len(d_u) // len(d_v), (part + 1) * len(d_u) // len(d_v)):
            node, d_output = inputs[entry], d_sums[groups[entry]]
            for block in range(u.shape[1]):
                weights = load_row(u, (node, block), width)
                for first in range(0, len(v), 4):
                    products = _multiply_four_rows(width, x[node].T, first, d_output, block)
                    for channel in range(first, min(first + 4, len(v))):
                        product = products[channel - first] * strengths[entry]
                        row = load_row(v, (channel, block), width)
                        add_to_row(d_u, (entry, block), product * row)
                        add_to_row(d_v, (part, channel, block), product * weights)


@_compile_kernel
def add_transformed_input_gradient(
    width: Array,
    A: Entries,
    u: Array,
    v_transposed: Array,
    d_sums: Array,
    bounds: Array,
    d_x: Array,
) -> None:
    """Add the gradient of ``add_transformed_sums`` to ``d_x``. Here it is c_in that is split."""
    inputs, groups, strengths, _, _ = A
    for thread in prange(len(bounds) - 1):
        scaled = np.empty((len(v_transposed), 1, d_x.shape[3]), d_x.dtype)
        for entry in range(len(inputs)):
            node, d_output = inputs[entry], d_sums[groups[entry]]
            for block in range(d_x.shape[2]):
                for channel in range(len(scaled)):
                    row = load_row(v_transposed, (channel, block), width)
                    store_row(scaled, (channel, 0), row * (u[node, channel] * strengths[entry]))
                for first in range(bounds[thread], bounds[thread + 1], 4):
                    products = _multiply_four_rows(width, d_output, first, scaled, 0)
                    for offset in range(4):
                        add_to_row(d_x, (node, first + offset, block), products[offset])


@_compile_kernel
def sum_column_products(width: Array, left: Array, right: Array, partial: Array) -> None:
    """Fill each row of ``partial`` with the column sums of one tile of ``left * right``."""
    for tile in prange(len(partial)):
        products = create_zeros(left, width)
        for row in range(tile * TILE, min((tile + 1) * TILE, len(left))):
            products += load_row(left, (row,), width) * load_row(right, (row,), width)
        store_row(partial, (tile,), products)


@_compile_kernel
def sum_row_products(width: Array, left: Array, right: Array, products: Array) -> None:
    """Fill (n, 1) ``products`` with the row sums of ``left * right``."""
    for row in prange(len(left)):
        products[row, 0] = sum_lanes(load_row(left, (row,), width) * load_row(right, (row,), width))


@_compile_kernel
def combine_linearly(
    width: Array, left: Array, a: Array, right: Array, b: Array, output: Array
) -> None:
    """Fill ``output`` with ``left * a + right * b``; the factors are both (1, c) or both (n, 1)."""
    by_row = len(a) == len(output) and a.shape[1] == 1
    for row in prange(len(output)):
        first, second = load_row(left, (row,), width), load_row(right, (row,), width)
        if by_row:
            store_row(output, (row,), first * a[row, 0] + second * b[row, 0])
        else:
            store_row(
                output, (row,), first * load_row(a, (0,), width) + second * load_row(b, (0,), width)
            )


@_compile_kernel
def add_thin_product(
    width: Array, weight: Array, factors: Array, left: Array, right: Array, output: Array
) -> None:
    """Fill ``output`` with ``weight * factors + left @ right``, up to a multiple of ``LANES``.

    The wide matrices are (n_rows, n_columns, 1), so that ``load_row`` reads consecutive columns.
    """
    block_count = weight.shape[1] // LANES
    for tile in prange(-(-block_count // _PACKED_BLOCKS)):
        start, stop = tile * _PACKED_BLOCKS, min((tile + 1) * _PACKED_BLOCKS, block_count)
        packed = np.empty((stop - start, len(right), 1, LANES), right.dtype)
        for term in range(len(right)):
            for block in range(start, stop):
                store_row(packed, (block - start, term, 0), load_row(right, (term, block), width))
        for first in range(0, len(left), 4):
            for block in range(start, stop):
                products = _multiply_four_rows(width, left, first, packed[block - start], 0)
                for row in range(first, min(first + 4, len(left))):
                    scaled = load_row(weight, (row, block), width) * factors[row, 0]
                    store_row(output, (row, block), scaled + products[row - first])
