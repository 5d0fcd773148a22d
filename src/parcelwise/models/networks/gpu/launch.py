"""Launching Triton kernels."""

from typing import Any

import torch
import triton


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch ``kernel`` on the device of its first argument."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def choose_block_size(size: int, minimum: int, maximum: int) -> int:
    """Return ``size`` rounded up to a power of two, clipped to [minimum, maximum]."""
    return max(minimum, min(maximum, triton.next_power_of_2(size)))
