"""The regression and classification likelihoods. Both are Gaussian in the weights' update.

The intercept has a flat prior and is integrated out, which centres the features and targets.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import logsumexp, softmax

from parcelwise.models.vbk.priors import Gamma
from parcelwise.models.vbk.weights import WeightPosterior

_MAX_BOUND_STEPS = 100
_PROBABILITY_TOLERANCE = 1e-3


class Likelihood(Protocol):
    @property
    def tau(self) -> float:
        """The precision of the noise on ``targets``."""

    @property
    def targets(self) -> np.ndarray:
        """Centred, (n_samples, n_outputs)."""

    def fit_scores(self, posterior: WeightPosterior) -> tuple[Self, float]:
        """Return the likelihood fitted to ``posterior``, and the free energy with A fixed."""

    def update_noise(self, posterior: WeightPosterior, n_determined: float) -> Self:
        """Update τ, where ``n_determined`` is the effective number of weights."""

    def with_tau(self, tau: float) -> Self:
        """Return a copy in which only τ differs."""


def compute_log_evidence(
    posterior: WeightPosterior, y: np.ndarray, tau: float, log_tau: float
) -> float:
    """Return the log density of the n − 1 contrasts of ``y``, with the weights integrated out."""
    quadratic_form = tau * np.sum(y * posterior.compute_residuals(y))
    return ((len(y) - 1) * (log_tau - np.log(2 * np.pi)) - posterior.log_det - quadratic_form) / 2


@dataclass(frozen=True, eq=False)
class GaussianNoise:
    """A numeric target, with q(τ) in ``noise``."""

    targets: np.ndarray
    prior: Gamma
    noise: Gamma

    @classmethod
    def initialize(cls, y: np.ndarray, prior: Gamma) -> Self:
        """Initialise the noise variance at half the variance of a standardised ``y``."""
        return cls(y[:, None], prior, prior.compute_posterior(len(y) - 1, 0).with_mean(2.0))

    @property
    def tau(self) -> float:
        return self.noise.mean

    def fit_scores(self, posterior: WeightPosterior) -> tuple[Self, float]:
        evidence = compute_log_evidence(posterior, self.targets, self.tau, self.noise.mean_log)
        return self, evidence - self.noise.compute_kl_divergence(self.prior)

    def update_noise(self, posterior: WeightPosterior, n_determined: float) -> Self:
        residuals = posterior.compute_residuals(self.targets)
        sum_of_squares = np.sum(residuals**2) + n_determined / self.tau
        return replace(self, noise=self.prior.compute_posterior(len(residuals) - 1, sum_of_squares))

    def with_tau(self, tau: float) -> Self:
        return replace(self, noise=self.noise.with_mean(tau))


@dataclass(frozen=True, eq=False)
class SoftmaxBound:
    """Class labels, under the tilted bound on the softmax (Knowles and Minka, 2011).

    For scores with means f and variance v, and any tilts a,
    E[logsumexp] ≤ v Σ a² / 2 + logsumexp(f + v (1/2 − a)). The optimal a are class probabilities.

    Scores are stored as orthonormal contrasts between the labels. q(w) has the covariance of a
    regression whose noise precision is the bound's mean curvature. A fixed quadratic bound would
    assign maximal curvature to every sample, and shrink the weights almost to zero when m > n.

    Attributes
    ----------
    indicators, tilts : (n_samples, n_labels) arrays
    contrasts : (n_labels - 1, n_labels) array
    scores : (n_samples, n_labels - 1) array
    response : array like ``scores``
        The working response: the targets whose fitted values are ``scores``.
    tau : float
    """

    indicators: np.ndarray
    tilts: np.ndarray
    contrasts: np.ndarray
    scores: np.ndarray
    response: np.ndarray
    tau: float

    @classmethod
    def initialize(cls, codes: np.ndarray) -> Self:
        n_labels = codes.max() + 1
        indicators, contrasts = np.eye(n_labels)[codes], helmert(n_labels)
        tilts, response = np.full_like(indicators, 1 / n_labels), indicators @ contrasts.T
        return cls(indicators, tilts, contrasts, np.zeros_like(response), response, 1 / n_labels)

    @property
    def offset(self) -> np.ndarray:
        """The scores of the mean sample."""
        return self.response.mean(axis=0)

    @property
    def targets(self) -> np.ndarray:
        return self.response - self.offset

    def fit_scores(self, posterior: WeightPosterior) -> tuple[Self, float]:
        leverages = posterior.compute_leverages()
        variances = leverages[:, None] / self.tau
        scores, tilts, response, damping = self.scores, self.tilts, self.response, 1.0
        for _ in range(_MAX_BOUND_STEPS):
            step = scores + (self.indicators - tilts) @ self.contrasts.T / self.tau - response
            response = response + damping * step
            residuals = posterior.compute_residuals(response - response.mean(axis=0))
            scores = response - residuals
            logits = scores @ self.contrasts
            tilt_step = softmax(logits + variances * (0.5 - tilts), axis=1) - tilts
            # The softmax curvature is at most 1/2, so both step sizes are stable.
            tilts, damping = tilts + tilt_step / (1 + variances / 2), 2 * self.tau
            if max(np.abs(tilt_step).max(), self.tau * np.abs(step).max()) < _PROBABILITY_TOLERANCE:
                break
        log_likelihood = np.sum(self.indicators * logits - variances * tilts**2 / 2)
        log_likelihood -= logsumexp(logits + variances * (0.5 - tilts), axis=1).sum()
        penalty = self.tau * np.sum(scores * residuals)  # μᵀAμ
        log_det = posterior.log_det + np.log(len(scores) * self.tau / (2 * np.pi))
        energy = log_likelihood - (penalty + scores.shape[1] * (log_det - leverages.sum())) / 2
        return replace(self, tilts=tilts, scores=scores, response=response), energy

    def update_noise(self, posterior: WeightPosterior, n_determined: float) -> Self:
        curvatures = np.sum(self.tilts * (1 - self.tilts), axis=1) / len(self.contrasts)
        return self.with_tau(np.average(curvatures, weights=posterior.compute_leverages()))

    def with_tau(self, tau: float) -> Self:
        return replace(self, tau=min(tau, 0.5))
