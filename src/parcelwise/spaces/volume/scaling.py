"""Decoding stored numbers, allowing for the precision of their storage."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

# The slope and intercept are float32, and writers round several times when they apply them.
_RELATIVE_ERROR = 4 * float(np.finfo(np.float32).eps)
_INTEGER_TOLERANCE = 0.01


@dataclass(frozen=True)
class Scaling:
    """Values are ``stored * slope + intercept``, where ``stored`` has type ``dtype``."""

    dtype: np.dtype
    slope: float = 1.0
    intercept: float = 0.0

    @property
    def max_error(self) -> float:
        """The largest difference between a value near 0 and its decoded copy."""
        # Writers that rescale to the range of `dtype` produce fractional slopes.
        is_quantized = self.dtype.kind in "iu" and not self.slope.is_integer()
        return abs(self.slope) / 2 * is_quantized + _RELATIVE_ERROR * abs(self.intercept)

    def decode(self, stored: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Return the values of ``stored``; those within `max_error` of 0 are exactly 0."""
        if (self.slope, self.intercept) == (1, 0):
            return stored.astype(dtype, copy=False)
        values = (stored * np.float64(self.slope) + self.intercept).astype(dtype, copy=False)
        if self.intercept:
            np.copyto(values, 0, where=np.abs(values) <= self.max_error)
        return values

    def is_integer_valued(self, values: np.ndarray) -> bool:
        """Return whether the finite, decoded ``values`` were integers before they were stored."""
        # With an error of 0.5 or more, distinct integers may have been merged.
        tolerance = max(self.max_error if self.max_error < 0.5 else 0, _INTEGER_TOLERANCE)
        errors = np.abs(values - np.rint(values))
        return bool((errors <= tolerance + _RELATIVE_ERROR * np.abs(values)).all())
