"""Random initial weights, and weight normalisation (Salimans and Kingma, 2016)."""

from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.autograd.function import once_differentiable
from torch.linalg import vector_norm

from parcelwise.models.networks import devices, kernels
from parcelwise.models.networks.groups import TILE
from parcelwise.models.networks.memory import allocate_tensor


def draw_uniform(
    shape: tuple[int, ...], bound: float | Tensor, rng: Generator | None
) -> nn.Parameter:
    """Draw a parameter from U(-bound, bound)."""
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1, generator=rng).mul_(bound))


def create_gain(direction: Tensor, dim: int) -> nn.Parameter:
    """Return the gain for which normalising ``direction`` along ``dim`` is the identity."""
    return nn.Parameter(vector_norm(direction.detach(), dim=dim, keepdim=True))


def normalise_weights(direction: Tensor, gain: Tensor | None, dim: int) -> Tensor:
    """Return ``gain * direction / norm(direction)``, or ``direction`` if there is no gain."""
    if gain is None:
        return direction
    min_norm = torch.finfo(direction.dtype).tiny ** 0.25
    if devices.supports_triton(direction, gain):
        from parcelwise.models.networks.gpu.weight_norm import WeightNorm

        return WeightNorm.apply(direction, gain, dim, min_norm)
    return _WeightNorm.apply(direction, gain, dim, min_norm)


def _sum_products(left: Tensor, right: Tensor, dim: int) -> Tensor:
    """Return ``left * right`` summed along ``dim``."""
    if not kernels.supports_weights(left):
        return (left * right).sum(dim, keepdim=True)
    n_rows, width = left.shape
    if dim == 1:
        products = left.new_empty(n_rows, 1)
        kernels.run_kernel(kernels.sum_row_products, width, left, right, products)
        return products
    partial = left.new_empty(-(-n_rows // TILE), width)
    kernels.run_kernel(kernels.sum_column_products, width, left, right, partial)
    return partial.sum(0, keepdim=True)


def _combine_linearly(left: Tensor, a: Tensor, right: Tensor, b: Tensor) -> Tensor:
    """Return ``left * a + right * b``."""
    if not kernels.supports_weights(left):
        return (left * a).addcmul_(right, b)
    output = allocate_tensor(left.shape, left)
    kernels.run_kernel(kernels.combine_linearly, left.shape[1], left, a, right, b, output)
    return output


class _WeightNorm(torch.autograd.Function):
    """Weight normalisation in two passes per direction; autograd would need about ten."""

    @staticmethod
    def forward(ctx: Any, direction: Tensor, gain: Tensor, dim: int, min_norm: float) -> Tensor:
        norms = _sum_products(direction, direction, dim).sqrt_().clamp_(min=min_norm)
        scale = gain / norms
        ctx.save_for_backward(direction, norms, scale)
        ctx.dim = dim
        if kernels.supports_weights(direction):
            return _combine_linearly(direction, scale, direction, torch.zeros_like(scale))
        return direction * scale

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None, None]:
        direction, norms, scale = ctx.saved_tensors
        d_gain = _sum_products(d_output, direction, ctx.dim) / norms
        d_direction = _combine_linearly(d_output, scale, direction, -d_gain * scale / norms)
        return d_direction, d_gain, None, None
