"""The decoders' array backend: NumPy, or torch through the array API."""

__lazy_modules__ = ["torch"]

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from array_api_compat import array_namespace, to_device

from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.devices import check_device, resolve_device

# A NumPy array or a torch tensor.
type Array = Any

# Below this size, a fit on the CPU ends before torch is imported and CUDA is initialised.
MIN_GPU_BYTES = 2**30
_GPU_MEMORY_FRACTION = 0.6
_MAX_RESIDENT_CPU_BYTES = 2**30


@dataclass(frozen=True)
class Backend:
    """An array namespace, and the device of its arrays."""

    xp: Any = np
    device: Any = "cpu"

    @property
    def is_numpy(self) -> bool:
        return self.xp is np

    def upload(self, array: np.ndarray) -> Array:
        """Return a NumPy array as an array on the device."""
        return array if self.is_numpy else self.xp.asarray(array, device=self.device, copy=True)

    def upload_split(self, split: InnerSplit) -> InnerSplit:
        return InnerSplit(*map(self.upload, vars(split).values()))

    def get_resident_limit(self) -> float:
        """Return the size in bytes of the largest matrix to hold on the device."""
        if getattr(self.device, "type", "cpu") == "cpu":
            return _MAX_RESIDENT_CPU_BYTES
        torch.cuda.empty_cache()
        return _GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(self.device)[0]


def to_numpy(array: Array) -> np.ndarray:
    return np.asarray(to_device(array, "cpu"))


def select_backend(device: Any, shape: tuple[int, ...]) -> Backend:
    """Return the backend for a matrix of this shape. A ``torch.device`` always selects torch."""
    check_device(device)
    if device == "cpu" or (device == "auto" and 4 * shape[0] * shape[1] < MIN_GPU_BYTES):
        return Backend()
    if device == "auto":
        return select_backend("cuda" if torch.cuda.is_available() else "cpu", shape)
    return Backend(array_namespace(torch.empty(0)), resolve_device(device))
