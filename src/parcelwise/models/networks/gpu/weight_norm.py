"""Weight normalisation in two kernels per direction: partial sums, then reduction and scaling.

A matrix is read as ``vector_count`` vectors of ``length`` elements, along either axis.
"""

# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from parcelwise.models.networks.gpu.launch import choose_block_size, launch_kernel

_TILE_SIZE, _MAX_PARTS = 2048, 256


@triton.jit
def _get_tile(start, vectors, length, vector_count, DIM: tl.constexpr, ELEMENTS: tl.constexpr):
    elements = (start + tl.arange(0, ELEMENTS)).to(tl.int64)[:, None]
    if DIM == 0:
        offsets = elements * vector_count + vectors[None, :]
    else:
        offsets = vectors.to(tl.int64)[None, :] * length + elements
    return offsets, (elements < length) & (vectors[None, :] < vector_count)


@triton.jit
def _sum_parts(partial, vectors, vector_count, PARTS: tl.constexpr):
    parts = tl.arange(0, PARTS)[:, None]
    mask = (parts < tl.num_programs(1)) & (vectors[None, :] < vector_count)
    return tl.sum(tl.load(partial + parts * vector_count + vectors[None, :], mask, 0.0), 0)


@triton.jit
def _sum_products(
    left,
    right,
    partial,
    length,
    vector_count,
    DIM: tl.constexpr,
    ELEMENTS: tl.constexpr,
    VECTORS: tl.constexpr,
    PARTS: tl.constexpr,
):
    vectors, part = tl.program_id(0) * VECTORS + tl.arange(0, VECTORS), tl.program_id(1)
    total = tl.zeros((ELEMENTS, VECTORS), tl.float32)
    for start in range(part * ELEMENTS, length, tl.num_programs(1) * ELEMENTS):
        offsets, mask = _get_tile(start, vectors, length, vector_count, DIM, ELEMENTS)
        total += tl.load(left + offsets, mask, 0.0) * tl.load(right + offsets, mask, 0.0)
    tl.store(partial + part * vector_count + vectors, tl.sum(total, 0), vectors < vector_count)


@triton.jit
def _normalise_vectors(
    direction,
    gain,
    partial,
    norms,
    output,
    min_norm,
    length,
    vector_count,
    DIM: tl.constexpr,
    ELEMENTS: tl.constexpr,
    VECTORS: tl.constexpr,
    PARTS: tl.constexpr,
):
    vectors, part = tl.program_id(0) * VECTORS + tl.arange(0, VECTORS), tl.program_id(1)
    is_vector = vectors < vector_count
    norm = tl.sqrt(_sum_parts(partial, vectors, vector_count, PARTS))
    norm = tl.where(norm < min_norm, min_norm, norm)
    if part == 0:
        tl.store(norms + vectors, norm, is_vector)
    scale = (tl.load(gain + vectors, is_vector, 0.0) / norm)[None, :]
    for start in range(part * ELEMENTS, length, tl.num_programs(1) * ELEMENTS):
        offsets, mask = _get_tile(start, vectors, length, vector_count, DIM, ELEMENTS)
        tl.store(output + offsets, tl.load(direction + offsets, mask, 0.0) * scale, mask)


@triton.jit
def _backpropagate_vectors(
    direction,
    gain,
    partial,
    norms,
    d_output,
    d_direction,
    d_gain,
    length,
    vector_count,
    DIM: tl.constexpr,
    ELEMENTS: tl.constexpr,
    VECTORS: tl.constexpr,
    PARTS: tl.constexpr,
):
    vectors, part = tl.program_id(0) * VECTORS + tl.arange(0, VECTORS), tl.program_id(1)
    is_vector = vectors < vector_count
    norm = tl.load(norms + vectors, is_vector, 1.0)
    projection = _sum_parts(partial, vectors, vector_count, PARTS) / norm
    if part == 0:
        tl.store(d_gain + vectors, projection, is_vector)
    scale = tl.load(gain + vectors, is_vector, 0.0) / norm
    radial = (projection * scale / norm)[None, :]
    for start in range(part * ELEMENTS, length, tl.num_programs(1) * ELEMENTS):
        offsets, mask = _get_tile(start, vectors, length, vector_count, DIM, ELEMENTS)
        gradient = tl.load(d_output + offsets, mask, 0.0) * scale[None, :]
        gradient -= tl.load(direction + offsets, mask, 0.0) * radial
        tl.store(d_direction + offsets, gradient, mask)


def _plan_launch(matrix: Tensor, dim: int) -> tuple[tuple[int, int], tuple[int, ...]]:
    """Return the grid, and the trailing arguments of every kernel."""
    length, vector_count = matrix.shape[dim], matrix.shape[1 - dim]
    columns = choose_block_size(matrix.shape[1], 8, 32 if dim == 0 else _TILE_SIZE)
    tile = _TILE_SIZE // columns, columns
    elements, vectors = tile[dim], tile[1 - dim]
    part_count = min(triton.cdiv(length, elements), _MAX_PARTS)
    parts = _MAX_PARTS if part_count > 16 else 16 if part_count > 1 else 1
    grid = triton.cdiv(vector_count, vectors), part_count
    return grid, (length, vector_count, dim, elements, vectors, parts)


def _compute_partial_products(left: Tensor, right: Tensor, dim: int) -> Tensor:
    grid, layout = _plan_launch(left, dim)
    partial = left.new_empty(grid[1], left.shape[1 - dim])
    launch_kernel(_sum_products, grid, left, right, partial, *layout)
    return partial


class WeightNorm(torch.autograd.Function):
    """``gain * direction / max(norm(direction, dim), min_norm)``."""

    @staticmethod
    def forward(ctx: Any, direction: Tensor, gain: Tensor, dim: int, min_norm: float) -> Tensor:
        direction, gain = direction.contiguous(), gain.contiguous()
        partial = _compute_partial_products(direction, direction, dim)
        norms, output = torch.empty_like(gain), torch.empty_like(direction)
        grid, layout = _plan_launch(direction, dim)
        tensors = direction, gain, partial, norms, output
        launch_kernel(_normalise_vectors, grid, *tensors, min_norm, *layout)
        ctx.save_for_backward(direction, gain, norms)
        ctx.dim = dim
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None, None]:
        direction, gain, norms = ctx.saved_tensors
        d_output = d_output.contiguous()
        partial = _compute_partial_products(d_output, direction, ctx.dim)
        d_direction, d_gain = torch.empty_like(direction), torch.empty_like(gain)
        grid, layout = _plan_launch(direction, ctx.dim)
        tensors = direction, gain, partial, norms, d_output, d_direction, d_gain
        launch_kernel(_backpropagate_vectors, grid, *tensors, *layout)
        return d_direction, d_gain, None, None
