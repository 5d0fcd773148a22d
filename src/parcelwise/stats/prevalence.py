"""The population prevalence of an effect, from the number of units in which a test finds it.

Ince et al. 2021, eLife 10:e62461, with a uniform prior. A unit is significant with probability
``alpha + (1 - alpha) * prevalence``, so a test that misses effects gives a lower bound.
"""

import numpy as np
from scipy.special import betaincc, betainccinv


def estimate_prevalence(significant_count: np.ndarray, unit_count: int, alpha: float) -> np.ndarray:
    """Return the posterior mode."""
    return np.maximum(significant_count / unit_count - alpha, 0) / (1 - alpha)


def compute_prevalence_interval(
    significant_count: int, unit_count: int, alpha: float, confidence: float = 0.95
) -> tuple[float, float]:
    """Return the highest posterior density interval."""
    shape = significant_count + 1, unit_count - significant_count + 1
    # The posterior of the rate of significant units is a beta distribution truncated at alpha.
    upper_tails = np.linspace(0, 1 - confidence, 501)
    highs, lows = betainccinv(
        *shape, betaincc(*shape, alpha) * np.array([upper_tails, upper_tails + confidence])
    )
    bounds = np.array([lows, highs])[:, np.argmin(highs - lows)]
    low, high = np.clip((bounds - alpha) / (1 - alpha), 0, 1)
    return float(low), float(high)
