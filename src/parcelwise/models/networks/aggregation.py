"""Rescale and reduce within groups, without a batch × inputs × channels tensor.

Each function takes ``x`` of shape (batch, n_in, 1 or c) and ``u`` of shape (n_in, c), and returns
(batch, n_out, c).
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from parcelwise.models.networks import devices, kernels
from parcelwise.models.networks.groups import Grouping
from parcelwise.models.networks.indexing import gather_columns, select_indices, sum_by_label
from parcelwise.models.networks.kernels import run_kernel, split_channels
from parcelwise.models.networks.memory import allocate_tensor
from parcelwise.models.networks.simd import BLOCK

# The gradient of v is summed in this many partial sums, independently of the thread count.
_PARTIAL_SUM_COUNT = 16


def compute_group_sums(x: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
    """Return A(x ⊙ u)."""
    if grouping.is_partition and devices.supports_triton(x, u):
        from parcelwise.models.networks.gpu.group_sums import ChannelSums

        if x.shape[2] > 1:
            return ChannelSums.apply(x, u, grouping)
        if not x.requires_grad:
            rows = torch.arange(len(x), device=x.device)
            return compute_selected_group_sums(x, rows, u, grouping)
    if x.shape[2] == 1 and x.dtype == u.dtype and kernels.supports_weights(u):
        return _BroadcastSums.apply(x, torch.arange(len(x)), u, grouping)
    return _sum_with_torch(x, u, grouping)


def can_select_rows(u: Tensor, grouping: Grouping) -> bool:
    """Return whether ``compute_selected_group_sums`` supports ``u`` and ``grouping``."""
    return kernels.supports_weights(u) or (grouping.is_partition and devices.supports_triton(u))


def compute_selected_group_sums(x: Tensor, rows: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
    """Return A(x[rows] ⊙ u) for one channel of contiguous data, if ``can_select_rows``."""
    if kernels.supports_weights(u):
        return _BroadcastSums.apply(x.detach(), rows, u, grouping)
    from parcelwise.models.networks.gpu.group_sums import RowSums

    return RowSums.apply(x.detach()[:, :, 0], rows, u, grouping)


def compute_transformed_group_sums(x: Tensor, u: Tensor, v: Tensor, grouping: Grouping) -> Tensor:
    """Return A((x v) ⊙ u), for ``x`` with any number of channels."""
    if len(v) == 1:
        # v is one factor per channel, so it commutes with the sum over each group.
        return compute_group_sums(x, u, grouping) * v
    if x.dtype == u.dtype and kernels.supports_weights(u) and len(v) <= kernels.MAX_WIDTH:
        return _TransformedSums.apply(x, u, v, grouping)
    return (compute_group_sums if devices.is_gpu(u.device) else _sum_with_torch)(x @ v, u, grouping)


def compute_group_maxima(x: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
    """Return the maximum of x ⊙ u in each group, and 0 for an empty group."""
    # Iterate over channels, to avoid broadcasting a one-channel x and its gradient to full size.
    channels = x.unbind(2) * (u.shape[1] // x.shape[2])
    strengths = grouping.strengths.to(u.dtype)
    with torch.no_grad():
        argmax_entries = [
            _find_argmax_entries((x_channel * u[:, c])[:, grouping.inputs] * strengths, grouping)
            for c, x_channel in enumerate(channels)
        ]
    entries = torch.stack(argmax_entries, dim=2)
    nodes = pad(grouping.inputs, (0, 1))[entries]
    values = [
        gather_columns(x_channel, nodes[:, :, c]) * u[:, c][nodes[:, :, c]]
        for c, x_channel in enumerate(channels)
    ]
    return torch.stack(values, dim=2) * pad(strengths, (0, 1))[entries]


def _find_argmax_entries(values: Tensor, grouping: Grouping) -> Tensor:
    """Return the first entry with each group's maximum, or ``n_entries`` for an empty group."""
    n_entries, shape = values.shape[1], (len(values), grouping.n_out)
    groups = grouping.groups.expand_as(values)
    maxima = values.new_full(shape, -torch.inf).scatter_reduce_(1, groups, values, "amax")
    is_maximum = (values == maxima.gather(1, groups)) | values.isnan()
    entries = torch.arange(n_entries, device=values.device).where(is_maximum, n_entries)
    return entries.new_full(shape, n_entries).scatter_reduce_(1, groups, entries, "amin")


def _sum_with_torch(x: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
    """Compute A(x ⊙ u) with torch operations, for any device and dtype."""
    strengths = grouping.strengths.to(u.dtype)
    if x.shape[2] > 1:
        terms, groups = x * u, grouping.labels
        if not grouping.is_partition:
            groups = grouping.groups
            terms = select_indices(terms, 1, grouping.inputs) * strengths[:, None]
    else:
        # One matrix product per chunk of a group. Padding reads an appended input of zeros.
        nodes = pad(grouping.inputs, (0, 1), value=grouping.n_in)[grouping.chunks]
        values, weights = (
            select_indices(pad(rows, (0, 0, 0, 1)), 0, nodes.flatten()).unflatten(0, nodes.shape)
            for rows in (x[:, :, 0].T, u)
        )
        if not grouping.is_partition:
            weights = weights * pad(strengths, (0, 1))[grouping.chunks, None]
        terms, groups = (values.mT @ weights).transpose(0, 1), grouping.chunk_groups
    return sum_by_label(terms, groups, grouping.n_out)


def _to_node_major(batch: Tensor) -> Tensor:
    """Transpose (batch, n, c) to (n, batch, c), with the batch zero-padded to whole blocks."""
    if padding := -len(batch) % BLOCK:
        batch = pad(batch, (0, 0, 0, 0, 0, padding))
    # No copy is made between two of these layers, since each returns a view of this layout.
    return batch.transpose(0, 1).contiguous()


def _to_sample_major(nodes: Tensor, n_samples: int) -> Tensor:
    return nodes.transpose(0, 1)[:n_samples]


def _partition_batch(n_samples: int) -> Tensor:
    """Return the bounds of each thread's samples, which are multiples of ``BLOCK``."""
    n_blocks, n_threads = n_samples // BLOCK, torch.get_num_threads()
    return torch.tensor([n_blocks * i // n_threads * BLOCK for i in range(n_threads + 1)])


class _BroadcastSums(torch.autograd.Function):
    """One input channel, broadcast over all the channels of ``u``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, u: Tensor, grouping: Grouping) -> Tensor:
        # Pad the last block with the first row. The extra sums are discarded and get no gradient.
        padded = torch.cat([rows, rows[:1].repeat(-len(rows) % BLOCK)]).to(torch.uint64)
        x, width = x[..., 0].contiguous(), u.shape[1]
        ctx.save_for_backward(x, padded, u)
        ctx.entries = grouping.get_entries(u.dtype)
        sums = u.new_zeros(grouping.n_out, len(padded), width)
        arguments = ctx.entries, x, padded, u, _partition_batch(len(padded)), sums
        run_kernel(kernels.add_broadcast_sums, width, *arguments)
        return _to_sample_major(sums, len(rows))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        x, padded, u = ctx.saved_tensors
        d_output, width = _to_node_major(d_sums), u.shape[1]
        d_x = d_u = None
        if ctx.needs_input_grad[0]:
            d_x = u.new_zeros(len(padded), len(u))
            run_kernel(kernels.add_broadcast_input_gradient, width, ctx.entries, u, d_output, d_x)
            d_x = d_x[: len(d_sums), :, None]
        if ctx.needs_input_grad[2]:
            d_u = allocate_tensor(u.shape, u)
            arguments = ctx.entries, x, padded, d_output, d_u
            run_kernel(kernels.compute_broadcast_weight_gradient, width, *arguments)
        return d_x, None, d_u, None


class _TransformedSums(torch.autograd.Function):
    """Several input channels. Their product with ``v`` never leaves the registers."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, u: Tensor, v: Tensor, grouping: Grouping) -> Tensor:
        padded, ctx.entries = _to_node_major(x), grouping.get_entries(u.dtype)
        ctx.save_for_backward(padded, u, v)
        sums = u.new_zeros(grouping.n_out, padded.shape[1], u.shape[1])
        u, v, output = map(split_channels, (u, v, sums))
        arguments = ctx.entries, padded, u, v, _partition_batch(padded.shape[1]), output
        run_kernel(kernels.add_transformed_sums, u.shape[-1], *arguments)
        return _to_sample_major(sums, len(x))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (padded, u, v), entries = ctx.saved_tensors, ctx.entries
        d_output, d_x = _to_node_major(d_sums), torch.zeros_like(padded)
        d_u, d_v = (
            u.new_zeros(len(entries[0]), u.shape[1]),
            u.new_zeros(_PARTIAL_SUM_COUNT, *v.shape),
        )
        arguments = entries, padded, *map(split_channels, (u, v, d_output, d_u, d_v))
        run_kernel(kernels.add_transformed_weight_gradients, arguments[-1].shape[-1], *arguments)
        v_transposed, output = map(split_channels, (v.T, d_x))
        arguments = entries, u, v_transposed, d_output, _partition_batch(d_x.shape[1]), output
        run_kernel(kernels.add_transformed_input_gradient, output.shape[-1], *arguments)
        d_u = torch.zeros_like(u).index_add_(0, entries[0], d_u)
        return _to_sample_major(d_x, len(d_sums)), d_u, d_v.sum(0), None
