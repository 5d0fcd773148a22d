"""Indexing whose sums and gradients are deterministic on every device.

On a GPU, ``index_add_``, ``scatter_add_`` and the gradients of ``gather`` and ``index_select`` use
atomic additions, whereas ``index_put_`` and the gradient of ``tensor[indices]`` sort the indices.
On a CPU it is the latter two that use atomics.
"""

import torch
from torch import Tensor

from parcelwise.models.networks import devices


def sum_by_label(values: Tensor, labels: Tensor, label_count: int) -> Tensor:
    """Sum (batch, n, ...) ``values`` with equal (n,) ``labels`` to (batch, label_count, ...)."""
    batch_size, _, *channels = values.shape
    if devices.is_gpu(values.device):
        sums = values.new_zeros(label_count, batch_size, *channels)
        return sums.index_put_((labels,), values.transpose(0, 1), accumulate=True).transpose(0, 1)
    sums = values.new_zeros(batch_size, label_count, *channels)
    if channels:
        return sums.index_add_(1, labels, values)
    return sums.scatter_add_(1, labels.expand_as(values), values)


def select_indices(values: Tensor, dim: int, indices: Tensor) -> Tensor:
    """Return ``values.index_select(dim, indices)``."""
    if devices.is_gpu(values.device):
        return values[(slice(None),) * dim + (indices,)]
    return values.index_select(dim, indices)


def gather_columns(values: Tensor, indices: Tensor) -> Tensor:
    """Return ``values.gather(1, indices)`` for two matrices."""
    if devices.is_gpu(values.device):
        return values[torch.arange(len(values), device=values.device)[:, None], indices]
    return values.gather(1, indices)
