"""The products of a weight-normalised dense layer, each in one pass over its weights."""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from parcelwise.models.networks.gpu.launch import choose_block_size, launch_kernel

_SAMPLES = 32
# Outputs and inputs of a tile, at most; and the warps that share it.
_FORWARD = 64, 32, 4
_BACKWARD = 64, 64, 4
_PROGRAM_COUNT = 1024


@triton.jit
def _compute_products(
    weight,
    x,
    partial,
    n_out,
    n_in,
    batch_size,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    SAMPLES: tl.constexpr,
):
    """Fill (parts, n_out, batch + 1) ``partial``. Its last column is the squared row norm."""
    outputs = (tl.program_id(0) * OUTPUTS + tl.arange(0, OUTPUTS)).to(tl.int64)[:, None]
    samples = (tl.program_id(1) * SAMPLES + tl.arange(0, SAMPLES)).to(tl.int64)[None, :]
    part, is_output, is_sample = tl.program_id(2), outputs < n_out, samples < batch_size
    total = tl.zeros((OUTPUTS, SAMPLES), tl.float32)
    squares = tl.zeros((OUTPUTS, INPUTS), tl.float32)
    for start in range(part * INPUTS, n_in, tl.num_programs(2) * INPUTS):
        inputs = start + tl.arange(0, INPUTS)
        mask = is_output & (inputs[None, :] < n_in)
        weights = tl.load(weight + outputs * n_in + inputs[None, :], mask, 0.0)
        mask = (inputs[:, None] < n_in) & is_sample
        values = tl.load(x + samples * n_in + inputs[:, None], mask, 0.0)
        total = tl.dot(weights, values, total, input_precision="ieee")
        squares += weights * weights
    rows = partial + (part * n_out + outputs) * (batch_size + 1)
    tl.store(rows + samples, total, is_output & is_sample)
    if tl.program_id(1) == 0:
        tl.store(rows + batch_size, tl.sum(squares, 1)[:, None], is_output)


@triton.jit
def _backpropagate_weight(
    weight,
    factors,
    d_products,
    x,
    d_weight,
    n_out,
    n_in,
    batch_size,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    SAMPLES: tl.constexpr,
):
    # Consecutive programs share their tile of x.
    tile, output_tiles = tl.program_id(0), tl.cdiv(n_out, OUTPUTS)
    outputs = (tile % output_tiles * OUTPUTS + tl.arange(0, OUTPUTS)).to(tl.int64)[:, None]
    inputs = (tile // output_tiles * INPUTS + tl.arange(0, INPUTS))[None, :]
    is_output, is_input = outputs < n_out, inputs < n_in
    total = tl.zeros((OUTPUTS, INPUTS), tl.float32)
    for start in range(0, batch_size, SAMPLES):
        samples = (start + tl.arange(0, SAMPLES)).to(tl.int64)
        mask = is_output & (samples[None, :] < batch_size)
        gradient = tl.load(d_products + outputs * batch_size + samples[None, :], mask, 0.0)
        mask = (samples[:, None] < batch_size) & is_input
        values = tl.load(x + samples[:, None] * n_in + inputs, mask, 0.0)
        total = tl.dot(gradient, values, total, input_precision="ieee")
    offsets, is_weight = outputs * n_in + inputs, is_output & is_input
    total += tl.load(weight + offsets, is_weight, 0.0) * tl.load(factors + outputs, is_output, 0.0)
    tl.store(d_weight + offsets, total, is_weight)


def compute_products_and_norms(weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``weight @ x.T`` and the (n_out, 1) norms of the rows of ``weight``."""
    (n_out, n_in), (max_outputs, inputs, warp_count) = weight.shape, _FORWARD
    outputs = choose_block_size(n_out, 16, max_outputs)
    grid = triton.cdiv(n_out, outputs), triton.cdiv(len(x), _SAMPLES)
    part_count = min(triton.cdiv(_PROGRAM_COUNT, grid[0] * grid[1]), triton.cdiv(n_in, 4 * inputs))
    partial = weight.new_empty(part_count, n_out, len(x) + 1)
    tensors = weight.contiguous(), x.contiguous(), partial
    layout = n_out, n_in, len(x), outputs, inputs, _SAMPLES
    launch_kernel(_compute_products, (*grid, part_count), *tensors, *layout, num_warps=warp_count)
    sums = partial.sum(0)
    return sums[:, :-1], sums[:, -1:].sqrt()


def compute_weight_gradient(
    weight: Tensor, factors: Tensor, d_products: Tensor, x: Tensor
) -> Tensor:
    """Return ``weight * factors + d_products @ x``, for (n_out, 1) ``factors``."""
    (n_out, n_in), (max_outputs, inputs, warp_count) = weight.shape, _BACKWARD
    outputs, d_weight = choose_block_size(n_out, 16, max_outputs), weight.new_empty(weight.shape)
    grid = (triton.cdiv(n_out, outputs) * triton.cdiv(n_in, inputs),)
    tensors = *(tensor.contiguous() for tensor in (weight, factors, d_products, x)), d_weight
    layout = n_out, n_in, len(x), outputs, inputs, _SAMPLES
    launch_kernel(_backpropagate_weight, grid, *tensors, *layout, num_warps=warp_count)
    return d_weight
