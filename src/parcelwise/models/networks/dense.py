"""The fully connected layer, with weight normalisation that never copies its weights."""

from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.autograd.function import once_differentiable
from torch.linalg import vector_norm

from parcelwise.models.networks import devices, kernels
from parcelwise.models.networks.memory import allocate_tensor
from parcelwise.models.networks.weights import create_gain, draw_uniform


class Dense(nn.Module):
    """``torch.nn.Linear`` with its default initial weights, drawn from ``rng``."""

    def __init__(self, n_in: int, n_out: int, weight_norm: bool, rng: Generator) -> None:
        super().__init__()
        self.weight = draw_uniform((n_out, n_in), n_in**-0.5, rng)
        self.bias = draw_uniform((n_out,), n_in**-0.5, rng)
        self.gain = create_gain(self.weight, 1) if weight_norm else None

    def forward(self, x: Tensor) -> Tensor:
        if self.gain is None:
            return (self.weight @ x.T).T + self.bias
        return _NormalisedProduct.apply(x, self.weight, self.gain) + self.bias


def _compute_products_and_norms(weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    if devices.supports_triton(weight, x):
        from parcelwise.models.networks.gpu.dense import compute_products_and_norms

        return compute_products_and_norms(weight, x)
    return weight @ x.T, vector_norm(weight, dim=1, keepdim=True)


def _compute_weight_gradient(
    weight: Tensor, factors: Tensor, d_products: Tensor, x: Tensor
) -> Tensor:
    if devices.supports_triton(weight, x):
        from parcelwise.models.networks.gpu.dense import compute_weight_gradient

        return compute_weight_gradient(weight, factors, d_products, x)
    d_weight, start = allocate_tensor(weight.shape, weight), 0
    if weight.is_cpu and weight.shape[1] > kernels.MIN_WEIGHT_COUNT:
        arguments = weight[..., None], factors, d_products, x[..., None], d_weight[..., None]
        kernels.run_kernel(kernels.add_thin_product, kernels.LANES, *arguments)
        start = weight.shape[1] // kernels.LANES * kernels.LANES
    torch.mul(weight[:, start:], factors, out=d_weight[:, start:]).addmm_(d_products, x[:, start:])
    return d_weight


class _NormalisedProduct(torch.autograd.Function):
    """Normalises the (n_out, batch) product instead of the larger weight matrix."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, gain: Tensor) -> Tensor:
        products, norms = _compute_products_and_norms(weight, x)
        cosines = products.div_(norms)
        ctx.save_for_backward(x, weight, gain / norms, norms, cosines)
        return (cosines * gain).T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight, scale, norms, cosines = ctx.saved_tensors
        d_gain = (d_output.T * cosines).sum(1, keepdim=True)
        d_products = d_output.T * scale
        d_weight = _compute_weight_gradient(weight, -d_gain * scale / norms, d_products, x)
        return d_products.T @ weight if ctx.needs_input_grad[0] else None, d_weight, d_gain
