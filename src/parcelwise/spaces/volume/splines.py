"""Separable operations on volumes, as small matrix products."""

import numpy as np


def multiply_axes(volume: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """Multiply each axis of a volume by its (n_out, n_in) matrix; the result is Fortran-ordered."""
    x, y, z = matrices
    planes = y @ (volume.T @ x.T)
    return (z @ planes.reshape(len(planes), -1)).reshape(len(z), len(y), len(x)).T


def truncate_tails(weights: np.ndarray) -> np.ndarray:
    """Return float32 weights without the negligible ones, whose products are slow denormals."""
    return np.where(np.abs(weights) > 1e-8, weights, 0).astype(np.float32)
