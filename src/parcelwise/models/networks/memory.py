"""Allocation of the large temporary tensors of each training step."""

from math import prod

import numpy as np
import torch
from torch import Tensor

_MIN_HUGE_PAGE_BYTES = 4 * 2**20
_CACHE_LINE_BYTES = 64


def allocate_tensor(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Return an uninitialised tensor with the dtype and device of ``like``.

    Page faults on new memory can cost more than a training step. NumPy requests huge pages from
    the kernel, and torch does not.
    """
    n_bytes = prod(shape) * like.itemsize
    if n_bytes < _MIN_HUGE_PAGE_BYTES or not like.is_cpu:
        return like.new_empty(shape)
    storage = np.empty(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -storage.ctypes.data % _CACHE_LINE_BYTES
    return torch.from_numpy(storage[start : start + n_bytes]).view(like.dtype).view(shape)
