"""Checkpoints of a fit, from which only a fit with identical inputs can resume."""

import hashlib
import time
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from parcelwise import __version__
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.core.matrix import Matrix, iter_row_blocks

SAVE_INTERVAL_SECONDS = 300.0


class Checkpoint:
    """A safetensors file, signed with a hash of its contents and of the inputs of the fit.

    Parameters
    ----------
    path : path
    X : (n_samples, n_voxels) matrix
        Hashed only when a file is first read or written, which a short fit never does.
    settings : str
    initial_state : dict of tensors
        The labels and the untrained network, which encodes the seed, architecture and groups.
    """

    def __init__(
        self, path: PathLike, X: Matrix, settings: str, initial_state: dict[str, Tensor]
    ) -> None:
        self.path, self._X = Path(path), X
        self._initial_signature = _compute_signature(f"{__version__} {settings}", initial_state)
        self._saved_at = time.monotonic()

    @cached_property
    def _fit_digest(self) -> str:
        digest = hashlib.sha256(self._initial_signature.encode())
        for _, block in iter_row_blocks(self._X):
            digest.update(np.ascontiguousarray(block, np.float32).data)
        return digest.hexdigest()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS

    def save(self, state: dict[str, Tensor]) -> None:
        signature = _compute_signature(self._fit_digest, state)
        with open_atomic_output(self.path) as temporary_path:
            save_file(state, temporary_path, {"signature": signature})
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, Tensor] | None:
        """Return the saved state, or None if the file is missing or its signature differs."""
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, framework="pt") as file:
                state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                signature = (file.metadata() or {}).get("signature")
            if signature == _compute_signature(self._fit_digest, state):
                return state
        except SafetensorError, TypeError:
            pass
        warnings.warn(
            f"{self.path} is corrupt, or was saved with other data or settings. Training restarts.",
            stacklevel=2,
        )
        return None

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def _compute_signature(context: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(context.encode())
    for name in sorted(tensors):
        values = tensors[name].detach().cpu().contiguous().numpy()
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.data)
    return digest.hexdigest()
