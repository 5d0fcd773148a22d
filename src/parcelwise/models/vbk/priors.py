"""The model's priors, and the Gamma factors of its variational posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln


@dataclass(frozen=True)
class Gamma:
    """One Gamma distribution, or an array of them."""

    shape: Any
    rate: Any

    @property
    def mean(self) -> Any:
        return self.shape / self.rate

    @property
    def mean_log(self) -> Any:
        return digamma(self.shape) - np.log(self.rate)

    def compute_log_density_of_log(self, log_value: float) -> float:
        """Return the log density of the variable's logarithm, up to a constant."""
        return self.shape * log_value - self.rate * np.exp(log_value)

    def compute_posterior(self, count: Any, sum_of_squares: Any) -> Gamma:
        """Return the posterior of a precision, from the count and sum of squares of the data."""
        return Gamma(self.shape + count / 2, self.rate + sum_of_squares / 2)

    def with_mean(self, mean: Any) -> Gamma:
        return Gamma(self.shape, self.shape / mean)

    def compute_kl_divergence(self, prior: Gamma) -> float:
        """Return the total Kullback-Leibler divergence from ``prior``."""
        divergences = (
            (self.shape - prior.shape) * digamma(self.shape)
            - gammaln(self.shape)
            + gammaln(prior.shape)
            + prior.shape * np.log(self.rate / prior.rate)
            + self.shape * (prior.rate / self.rate - 1)
        )
        return float(np.sum(divergences))


# The paper's prior for every precision, applied here to dimensionless data.
VAGUE_PRIOR = Gamma(1e-6, 1e-6)


@dataclass(frozen=True)
class Priors:
    """The prior of each class's precision α, and the Dirichlet δ of the class proportions π."""

    precision: Gamma
    concentration: float
