"""Device selection, the settings of a fit on a GPU, and whether Triton kernels can run."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from parcelwise.models.devices import resolve_device
from parcelwise.models.networks.options import check_parameter

OPTIMIZE_VARIABLE = "PARCELWISE_GPU_OPTIMIZE"


def choose_device(name: str) -> torch.device:
    """Return the CPU, or a GPU with an explicit index."""
    device = resolve_device(str(name))
    if device.type == "cpu":
        return torch.device("cpu")
    index = torch.cuda.current_device() if device.index is None else device.index
    count = torch.cuda.device_count()
    check_parameter(0 <= index < count, "device", name, f"'cuda:0' to 'cuda:{count - 1}'")
    return torch.device("cuda", index)


def is_gpu(device: torch.device) -> bool:
    """Return whether ``device`` takes the GPU code path. Tests patch this to run it on a CPU."""
    return device.type == "cuda"


def is_optimized(device: torch.device) -> bool:
    """Return whether ``device`` uses CUDA graphs and Triton kernels, which are opt-in."""
    return is_gpu(device) and os.environ.get(OPTIMIZE_VARIABLE) == "1"


def supports_triton(*tensors: Tensor) -> bool:
    """Return whether the Triton kernels can process ``tensors``."""
    is_supported = (tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors)
    return is_optimized(tensors[0].device) and all(is_supported) and has_triton()


@cache
def has_triton() -> bool:
    return find_spec("triton") is not None


@contextmanager
def use_deterministic_float32() -> Iterator[None]:
    """Disable TF32 and cuDNN's nondeterministic algorithms, and restore the flags on exit."""
    cudnn = torch.backends.cudnn
    flags: list[tuple[object, str, object]] = [
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    for backend in (cudnn.conv, torch.backends.cuda.matmul):  # type: ignore[attr-defined]
        if backend.fp32_precision == "tf32":
            flags.append((backend, "fp32_precision", "ieee"))
    with ExitStack() as stack:
        for target, name, value in flags:
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


@cache
def get_stream(device: torch.device, index: int) -> torch.cuda.Stream | None:
    """Return a non-default stream, or None on a CPU.

    Streams are reused because cuBLAS keeps a workspace for each one until the process exits.
    """
    return torch.cuda.Stream(device) if device.type == "cuda" else None


def get_free_gpu_bytes(device: torch.device) -> int:
    # The driver counts the blocks that torch caches as allocated.
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]
