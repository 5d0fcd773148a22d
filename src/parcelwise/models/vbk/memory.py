"""Peak memory estimates of the fits. Imports no numerical library, so that it loads quickly."""

import math
import os

from parcelwise.core.errors import InputError

_BASELINE_BYTES = 400 * 2**20

# Bytes per entry of the data (n × m), of an n × n matrix, of a min(n, m) × min(n, m) matrix and of
# an m × m matrix, for n samples and m features.
_BYTES_PER_ENTRY = {
    "vbk": (16, 0, 48, 0),
    "ridge": (16, 0, 64, 0),
    "svr": (16, 0, 64, 0),
    "rvm": (16, 64, 16, 0),
    "enet": (32, 0, 16, 0),
    "ard": (48, 0, 16, 24),
}


def estimate_peak_bytes(model: str, n_samples: int, n_features: int) -> int:
    """Return a conservative estimate of a process's peak memory while it fits ``model``.

    ``model`` is "vbk", "ridge", "ard", "enet", "svr" or "rvm". The float32 input is counted.
    """
    entry_counts = (
        n_samples * n_features,
        n_samples**2,
        min(n_samples, n_features) ** 2,
        n_features**2,
    )
    return _BASELINE_BYTES + int(math.sumprod(_BYTES_PER_ENTRY[model], entry_counts))


def require_memory(model: str, n_samples: int, n_features: int) -> None:
    required_bytes = estimate_peak_bytes(model, n_samples, n_features)
    check_memory_limit(model, required_bytes, n_samples, n_features, None)


def check_memory_limit(
    model: str, required_bytes: int, n_samples: int, n_features: int, memory_gb: float | None
) -> None:
    """Raise `InputError` if ``required_bytes`` exceeds ``memory_gb``, or else physical memory."""
    limit_gb = memory_gb or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    required_gb = required_bytes / 1e9
    if required_gb > limit_gb:
        raise InputError(
            f"The model '{model}' needs about {required_gb:,.1f} GB for {n_samples:,} maps of "
            f"{n_features:,} voxels, but the limit is {limit_gb:,.1f} GB. Use a smaller `mask`, "
            "set `parcel_means`, remove the model, or run the fits on larger machines and set "
            "their `memory_gb`."
        )
