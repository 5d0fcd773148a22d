"""A(x ⊙ u) for groups that partition the inputs: gather, rescale and segment sum in one kernel.

``members``, ``offsets`` and ``labels`` are as in ``Grouping``.
"""

# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from parcelwise.models.networks.gpu.launch import choose_block_size, launch_kernel
from parcelwise.models.networks.groups import Grouping

_SAMPLES, _INPUTS = 32, 64
# Programs that share one group in the backward pass.
_PARTS = 4


@triton.jit
def _sum_rows(
    x,
    rows,
    u,
    members,
    offsets,
    sums,
    batch_size,
    n_in,
    WIDTH: tl.constexpr,
    SAMPLES: tl.constexpr,
    INPUTS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    group = tl.program_id(0)
    samples = tl.program_id(1) * SAMPLES + tl.arange(0, SAMPLES)
    channels = (tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    is_sample, is_channel = (samples < batch_size)[:, None], channels < WIDTH
    x_rows = x + tl.load(rows + samples, samples < batch_size, 0)[:, None] * n_in
    end = tl.load(offsets + group + 1)
    total = tl.zeros((SAMPLES, CHANNELS), tl.float32)
    for start in range(tl.load(offsets + group), end, INPUTS):
        entries = start + tl.arange(0, INPUTS)
        is_entry = entries < end
        inputs = tl.load(members + entries, is_entry, 0)
        values = tl.load(x_rows + inputs[None, :], is_sample & is_entry[None, :], 0.0)
        weights = tl.load(
            u + inputs[:, None] * WIDTH + channels, is_entry[:, None] & is_channel, 0.0
        )
        total = tl.dot(values, weights, total, input_precision="ieee")
    outputs = (samples.to(tl.int64)[:, None] * tl.num_programs(0) + group) * WIDTH + channels
    tl.store(sums + outputs, total, is_sample & is_channel)


@triton.jit
def _backpropagate_rows(
    x,
    rows,
    d_sums,
    members,
    offsets,
    d_u,
    batch_size,
    n_in,
    WIDTH: tl.constexpr,
    SAMPLES: tl.constexpr,
    INPUTS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    group = tl.program_id(0)
    channels = (tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    is_channel = channels < WIDTH
    first, end = tl.load(offsets + group) + tl.program_id(1) * INPUTS, tl.load(offsets + group + 1)
    for start in range(first, end, tl.num_programs(1) * INPUTS):
        entries = start + tl.arange(0, INPUTS)
        inputs = tl.load(members + entries, entries < end, 0)[:, None]
        is_entry = (entries < end)[:, None]
        total = tl.zeros((INPUTS, CHANNELS), tl.float32)
        for first_sample in range(0, batch_size, SAMPLES):
            samples = first_sample + tl.arange(0, SAMPLES)
            is_sample = samples < batch_size
            x_rows = x + tl.load(rows + samples, is_sample, 0)[None, :] * n_in
            values = tl.load(x_rows + inputs, is_entry & is_sample[None, :], 0.0)
            outputs = (samples.to(tl.int64)[:, None] * tl.num_programs(0) + group) * WIDTH
            gradient = tl.load(d_sums + outputs + channels, is_sample[:, None] & is_channel, 0.0)
            total = tl.dot(values, gradient, total, input_precision="ieee")
        tl.store(d_u + inputs * WIDTH + channels, total, is_entry & is_channel)


class RowSums(torch.autograd.Function):
    """One input channel, read from ``rows`` of a (n, n_in) matrix ``x``, which gets no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
        x, rows, (n_in, width) = x.contiguous(), rows.contiguous(), u.shape
        channels = choose_block_size(width, 16, 32)
        ctx.save_for_backward(x, rows, grouping.members, grouping.offsets)
        ctx.layout = len(rows), n_in, width, _SAMPLES, _INPUTS, channels
        ctx.channel_blocks = triton.cdiv(width, channels)
        sums = u.new_empty(len(rows), grouping.n_out, width)
        grid = grouping.n_out, triton.cdiv(len(rows), _SAMPLES), ctx.channel_blocks
        tensors = x, rows, u.contiguous(), grouping.members, grouping.offsets, sums
        launch_kernel(_sum_rows, grid, *tensors, *ctx.layout)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[None, None, Tensor, None]:
        x, rows, members, offsets = ctx.saved_tensors
        _, n_out, width = d_sums.shape
        d_u = d_sums.new_empty(len(members), width)
        tensors = x, rows, d_sums.contiguous(), members, offsets, d_u
        grid = n_out, _PARTS, ctx.channel_blocks
        launch_kernel(_backpropagate_rows, grid, *tensors, *ctx.layout)
        return None, None, d_u, None


@triton.jit
def _sum_channels(
    x,
    u,
    members,
    offsets,
    sums,
    batch_size,
    n_in,
    WIDTH: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    group = tl.program_id(0)
    samples = (tl.program_id(1) * SAMPLES + tl.arange(0, SAMPLES)).to(tl.int64)[:, None]
    channels = (tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    mask = (samples < batch_size) & (channels < WIDTH)
    total = tl.zeros((SAMPLES, CHANNELS), tl.float32)
    for entry in range(tl.load(offsets + group), tl.load(offsets + group + 1)):
        node = tl.load(members + entry)
        weights = tl.load(u + node * WIDTH + channels, channels < WIDTH, 0.0)
        total += tl.load(x + (samples * n_in + node) * WIDTH + channels, mask, 0.0) * weights
    tl.store(sums + (samples * tl.num_programs(0) + group) * WIDTH + channels, total, mask)


@triton.jit
def _backpropagate_channels(
    x,
    u,
    labels,
    d_sums,
    d_x,
    d_u,
    batch_size,
    n_out,
    WIDTH: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    node = tl.program_id(0).to(tl.int64)
    group = tl.load(labels + node)
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    weights = tl.load(u + node * WIDTH + channels, channels < WIDTH, 0.0)[None, :]
    total = tl.zeros((SAMPLES, CHANNELS), tl.float32)
    for first_sample in range(0, batch_size, SAMPLES):
        samples = (first_sample + tl.arange(0, SAMPLES)).to(tl.int64)[:, None]
        mask = (samples < batch_size) & (channels[None, :] < WIDTH)
        inputs = (samples * tl.num_programs(0) + node) * WIDTH + channels[None, :]
        outputs = (samples * n_out + group) * WIDTH + channels[None, :]
        gradient = tl.load(d_sums + outputs, mask, 0.0)
        total += gradient * tl.load(x + inputs, mask, 0.0)
        tl.store(d_x + inputs, gradient * weights, mask)
    tl.store(d_u + node * WIDTH + channels, tl.sum(total, 0), channels < WIDTH)


class ChannelSums(torch.autograd.Function):
    """(batch, n_in, c) ``x`` with as many channels as ``u``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
        x, u, (batch_size, n_in, width) = x.contiguous(), u.contiguous(), x.shape
        ctx.save_for_backward(x, u, grouping.labels)
        ctx.channels = channels = choose_block_size(width, 8, 64)
        sums, samples = x.new_empty(batch_size, grouping.n_out, width), 512 // channels
        grid = grouping.n_out, triton.cdiv(batch_size, samples), triton.cdiv(width, channels)
        tensors = x, u, grouping.members, grouping.offsets, sums
        launch_kernel(_sum_channels, grid, *tensors, batch_size, n_in, width, samples, channels)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor, Tensor, None]:
        x, u, labels = ctx.saved_tensors
        d_x, d_u = torch.empty_like(x), torch.empty_like(u)
        grid = len(u), triton.cdiv(u.shape[1], ctx.channels)
        tensors = x, u, labels, d_sums.contiguous(), d_x, d_u
        launch_kernel(
            _backpropagate_channels, grid, *tensors, *d_sums.shape, _SAMPLES, ctx.channels
        )
        return d_x, d_u, None
