"""P-values from the largest statistic of each permutation (Nichols and Holmes 2002, HBM 15:1)."""

import numpy as np

# Equal scores differ by rounding when their terms are summed in another order. The tolerance is
# relative, because a score such as the mean squared error has the units of the target.
_TIE_TOLERANCE = 1e-5


def subtract_tie_tolerance(values: np.ndarray) -> np.ndarray:
    """Return the lowest values that count as ties with ``values``."""
    return values - _TIE_TOLERANCE * np.abs(values)


def compute_fwe_p_values(statistics: np.ndarray, null_maxima: np.ndarray) -> np.ndarray:
    """Return the proportion of permutations whose maximum reaches each statistic; 1 for NaN.

    The observed outcomes count as one more permutation than ``null_maxima`` has.
    """
    lower_counts = np.searchsorted(np.sort(null_maxima), subtract_tie_tolerance(statistics))
    total_count = 1 + len(null_maxima)
    return np.where(np.isnan(statistics), 1, (total_count - lower_counts) / total_count)
