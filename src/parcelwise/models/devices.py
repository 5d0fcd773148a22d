"""Validation and resolution of an estimator's ``device`` parameter."""

__lazy_modules__ = ["torch"]

import re
from typing import Any

import torch

from parcelwise.core.errors import InputError


def check_device(device: Any) -> None:
    """Accept a device name or a ``torch.device``, without importing torch."""
    is_name = isinstance(device, str) and re.fullmatch(r"auto|(cpu|cuda)(:\d+)?", device)
    if not is_name and type(device).__module__ != "torch":
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', but it is {device!r}.")


def resolve_device(device: Any) -> torch.device:
    """Return ``device`` as a ``torch.device``; "auto" is a GPU if one is available."""
    check_device(device)
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is '{device}', but torch finds no CUDA GPU. Use 'auto' or 'cpu'.")
    return device
