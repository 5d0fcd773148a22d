"""Adam's update. Torch's fused kernel has low occupancy, at 65,536 elements per thread block."""

# mypy: allow-untyped-defs

import triton
import triton.language as tl
from torch import Tensor

from parcelwise.models.networks.gpu.launch import launch_kernel

_BLOCK = 1024


@triton.jit
def _update_parameter(
    parameter,
    gradient,
    first_moment,
    second_moment,
    step_count,
    learning_rate,
    size,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK: tl.constexpr,
):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = index < size
    step = tl.load(step_count)
    step_size = tl.load(learning_rate) / (1 - tl.exp(step * tl.log(BETA1)))
    correction = 1 / (1 - tl.exp(step * tl.log(BETA2)))
    g = tl.load(gradient + index, mask, 0.0)
    m = BETA1 * tl.load(first_moment + index, mask, 0.0) + (1 - BETA1) * g
    v = BETA2 * tl.load(second_moment + index, mask, 0.0) + (1 - BETA2) * g * g
    p = tl.load(parameter + index, mask, 0.0) - step_size * m / (tl.sqrt(v * correction) + EPSILON)
    tl.store(first_moment + index, m, mask)
    tl.store(second_moment + index, v, mask)
    tl.store(parameter + index, p, mask)


def update_parameter(tensors: tuple[Tensor, ...], betas: tuple[float, ...], epsilon: float) -> None:
    """Update the kernel's contiguous ``tensors`` in place. ``step_count`` includes this step."""
    size = tensors[0].numel()
    grid = (triton.cdiv(size, _BLOCK),)
    launch_kernel(_update_parameter, grid, *tensors, size, *betas, epsilon, _BLOCK)
