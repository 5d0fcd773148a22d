"""Stride-2 convolutions as implicit matrix products, tiled for few channels.

Volumes are (batch, depth, height, width, channels), and filters are (c_out, *kernel, c_in).
``IN``, ``OUT`` and ``FILTER`` are the shapes of the input, output and filters without axis 0.
"""

# mypy: allow-untyped-defs

from math import prod
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from parcelwise.models.networks.gpu.launch import choose_block_size, launch_kernel

# Rows, columns and reduction length of a tile, at most; and the warps that share it.
_FORWARD = 128, 32, 16, 4
_INPUT_GRADIENT = 64, 32, 16, 4
_WEIGHT_GRADIENT = 64, 32, 32, 4
_MIN_COLUMNS = 4
_PROGRAM_COUNT = 1024


@triton.jit
def _unravel_index(index, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    """Return the coordinates of a flat index in an array of shape (n, A, B, C)."""
    return index // (A * B * C), index // (B * C) % A, index // C % B, index % C


@triton.jit
def _compute_pointers(volume, n, d, h, w, step_d, step_h, step_w, c, SHAPE: tl.constexpr):
    """Return pointers to ``volume[n, d + step_d, h + step_h, w + step_w, c]``, and their mask."""
    origins = volume + (((n.to(tl.int64) * SHAPE[0] + d) * SHAPE[1] + h) * SHAPE[2] + w) * SHAPE[3]
    steps = ((step_d * SHAPE[1] + step_h) * SHAPE[2] + step_w) * SHAPE[3] + c
    # A negative coordinate is large as an unsigned integer.
    mask = (d + step_d).to(tl.uint32) < SHAPE[0]
    mask &= (h + step_h).to(tl.uint32) < SHAPE[1]
    mask &= (w + step_w).to(tl.uint32) < SHAPE[2]
    return origins + steps, mask


@triton.jit
def _load_windows(
    x,
    rows,
    taps,
    mask,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FILTER: tl.constexpr,
    PADDING: tl.constexpr,
):
    """Load elements of the im2col matrix, for flat indices of output voxels and filter taps."""
    n, d, h, w = _unravel_index(rows, OUT[0], OUT[1], OUT[2])
    tap_d, tap_h, tap_w, c = _unravel_index(taps, FILTER[1], FILTER[2], FILTER[3])
    d, h, w = 2 * d - PADDING[0], 2 * h - PADDING[1], 2 * w - PADDING[2]
    pointers, is_inside = _compute_pointers(x, n, d, h, w, tap_d, tap_h, tap_w, c, IN)
    return tl.load(pointers, mask & is_inside, 0.0)


@triton.jit
def _convolve(
    x,
    filters,
    bias,
    output,
    row_count,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FILTER: tl.constexpr,
    PADDING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
):
    FAN_IN: tl.constexpr = FILTER[0] * FILTER[1] * FILTER[2] * FILTER[3]
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    channels = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    is_row, is_channel = rows < row_count, channels < OUT[3]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, FAN_IN, STEP):
        taps = start + tl.arange(0, STEP)
        mask = is_row & (taps[None, :] < FAN_IN)
        windows = _load_windows(x, rows, taps[None, :], mask, IN, OUT, FILTER, PADDING)
        mask = (taps[:, None] < FAN_IN) & is_channel
        weights = tl.load(filters + channels * FAN_IN + taps[:, None], mask, 0.0)
        total = tl.dot(windows, weights, total, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + channels, is_channel, 0.0)
    tl.store(output + rows.to(tl.int64) * OUT[3] + channels, total, is_row & is_channel)


@triton.jit
def _backpropagate_filters(
    x,
    d_output,
    partial,
    row_count,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FILTER: tl.constexpr,
    PADDING: tl.constexpr,
    TAPS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
):
    """Fill (parts, c_out, fan_in + 1) ``partial``. Its last column is the bias gradient."""
    FAN_IN: tl.constexpr = FILTER[0] * FILTER[1] * FILTER[2] * FILTER[3]
    taps = (tl.program_id(0) * TAPS + tl.arange(0, TAPS))[:, None]
    channels = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    part, is_tap, is_channel = tl.program_id(2), taps < FAN_IN, channels < OUT[3]
    total, d_bias = tl.zeros((TAPS, COLUMNS), tl.float32), tl.zeros((STEP, COLUMNS), tl.float32)
    for start in range(part * STEP, row_count, tl.num_programs(2) * STEP):
        rows = start + tl.arange(0, STEP)
        mask = is_tap & (rows[None, :] < row_count)
        windows = _load_windows(x, rows[None, :], taps, mask, IN, OUT, FILTER, PADDING)
        mask = (rows[:, None] < row_count) & is_channel
        gradient = tl.load(d_output + rows.to(tl.int64)[:, None] * OUT[3] + channels, mask, 0.0)
        total = tl.dot(windows, gradient, total, input_precision="ieee")
        d_bias += gradient
    outputs = partial + (part * OUT[3] + channels) * (FAN_IN + 1)
    tl.store(outputs + taps, total, is_tap & is_channel)
    if tl.program_id(0) == 0:
        tl.store(outputs + FAN_IN, tl.sum(d_bias, 0)[None, :], is_channel)


@triton.jit
def _backpropagate_input(
    d_output,
    filters,
    d_x,
    cell_count,
    CELLS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FILTER: tl.constexpr,
    PADDING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
):
    """Compute the transposed convolution, with a row for each 2×2×2 cell of the padded input.

    On each axis, voxel ``2 * cell + parity`` is read by tap ``2 * lag + parity`` of output
    ``cell - lag``. The columns are (parities, c_in), and the sum runs over (lags, c_out).
    """
    LAGS_H: tl.constexpr = (FILTER[1] + 1) // 2
    LAGS_W: tl.constexpr = (FILTER[2] + 1) // 2
    TERM_COUNT: tl.constexpr = (FILTER[0] + 1) // 2 * LAGS_H * LAGS_W * OUT[3]
    cells = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    n, d, h, w = _unravel_index(cells, CELLS[0], CELLS[1], CELLS[2])
    parity_d, parity_h, parity_w, c_in = _unravel_index(columns, 2, 2, IN[3])
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, TERM_COUNT, STEP):
        terms = start + tl.arange(0, STEP)
        lag_d, lag_h, lag_w, c_out = _unravel_index(terms[None, :], LAGS_H, LAGS_W, OUT[3])
        pointers, mask = _compute_pointers(d_output, n, d, h, w, -lag_d, -lag_h, -lag_w, c_out, OUT)
        mask &= (cells < cell_count) & (terms[None, :] < TERM_COUNT)
        gradient = tl.load(pointers, mask, 0.0)
        tap_d, tap_h, tap_w, c = _unravel_index(terms[:, None], LAGS_H, LAGS_W, OUT[3])
        taps, is_tap = _compute_pointers(
            filters, c, 2 * tap_d, 2 * tap_h, 2 * tap_w, parity_d, parity_h, parity_w, c_in, FILTER
        )
        total = tl.dot(gradient, tl.load(taps, is_tap, 0.0), total, input_precision="ieee")
    d, h, w = 2 * d - PADDING[0], 2 * h - PADDING[1], 2 * w - PADDING[2]
    outputs, is_inside = _compute_pointers(d_x, n, d, h, w, parity_d, parity_h, parity_w, c_in, IN)
    tl.store(outputs, total, is_inside & (cells < cell_count) & (parity_d < 2))


def _choose_tile(limits: tuple[int, ...], rows: int, columns: int) -> tuple[int, int, int]:
    """Shrink the tile for a small product, so that there are still many programs."""
    tile_columns = choose_block_size(columns, _MIN_COLUMNS, limits[1])
    column_tiles = triton.cdiv(columns, tile_columns)
    tile_rows = choose_block_size(rows * column_tiles // _PROGRAM_COUNT, 16, limits[0])
    return tile_rows, tile_columns, limits[2] * min(4, limits[0] // tile_rows)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, filters: Tensor, bias: Tensor | None, padding: tuple[int, ...]
    ) -> Tensor:
        axes = zip(x.shape[1:4], filters.shape[1:4], padding, strict=True)
        out_shape = [(size + 2 * pad - kernel) // 2 + 1 for size, kernel, pad in axes]
        output = x.new_empty(len(x), *out_shape, len(filters))
        ctx.save_for_backward(x, filters)
        ctx.shapes = *(tuple(tensor.shape[1:]) for tensor in (x, output, filters)), padding
        row_count = prod(output.shape[:4])
        tile = _choose_tile(_FORWARD, row_count, len(filters))
        grid = triton.cdiv(row_count, tile[0]), triton.cdiv(len(filters), tile[1])
        arguments = x, filters, bias, output, row_count, *ctx.shapes, *tile
        launch_kernel(_convolve, grid, *arguments, num_warps=_FORWARD[3])
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        x, filters = ctx.saved_tensors
        d_output = d_output.contiguous()
        d_x = d_filters = d_bias = None
        if ctx.needs_input_grad[0]:
            d_x = _compute_input_gradient(x, filters, d_output, ctx.shapes)
        if any(ctx.needs_input_grad[1:]):
            sums = _compute_filter_gradient(x, d_output, ctx.shapes)
            d_filters = sums[:, :-1].reshape(filters.shape)
            d_bias = sums[:, -1] if ctx.needs_input_grad[2] else None
        return d_x, d_filters, d_bias, None


def _compute_input_gradient(x: Tensor, filters: Tensor, d_output: Tensor, shapes: Any) -> Tensor:
    cells = tuple((size + pad + 1) // 2 for size, pad in zip(x.shape[1:4], shapes[3], strict=True))
    cell_count, column_count = len(x) * prod(cells), min(2, filters.shape[1]) * 4 * x.shape[4]
    tile = _choose_tile(_INPUT_GRADIENT, cell_count, column_count)
    grid = triton.cdiv(cell_count, tile[0]), triton.cdiv(column_count, tile[1])
    d_x = torch.empty_like(x)
    arguments = d_output, filters, d_x, cell_count, cells, *shapes, *tile
    launch_kernel(_backpropagate_input, grid, *arguments, num_warps=_INPUT_GRADIENT[3])
    return d_x


def _compute_filter_gradient(x: Tensor, d_output: Tensor, shapes: Any) -> Tensor:
    row_count, out_channels, fan_in = prod(d_output.shape[:4]), d_output.shape[4], prod(shapes[2])
    max_taps, max_columns, step, warp_count = _WEIGHT_GRADIENT
    taps = choose_block_size(fan_in, 16, max_taps)
    columns = choose_block_size(out_channels, _MIN_COLUMNS, max_columns)
    grid = triton.cdiv(fan_in, taps), triton.cdiv(out_channels, columns)
    part_count = min(triton.cdiv(_PROGRAM_COUNT, prod(grid)), triton.cdiv(row_count, step))
    partial = x.new_empty(part_count, out_channels, fan_in + 1)
    arguments = x, d_output, partial, row_count, *shapes, taps, columns, step
    launch_kernel(_backpropagate_filters, (*grid, part_count), *arguments, num_warps=warp_count)
    return partial.sum(0)


def convolve(
    x: Tensor, filters: Tensor, bias: Tensor | None = None, *, padding: tuple[int, ...]
) -> Tensor:
    """Return ``conv2d`` or ``conv3d`` with stride 2, with the channels last in memory."""
    if len(padding) == 2:
        return convolve(x[:, :, None], filters[:, :, None], bias, padding=(0, *padding)).squeeze(2)
    x, filters = (tensor.movedim(1, -1).contiguous() for tensor in (x, filters))
    return _Convolution.apply(x, filters, bias, padding).movedim(-1, 1)
