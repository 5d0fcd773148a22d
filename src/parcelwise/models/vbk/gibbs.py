"""A collapsed Gibbs sampler for the VBK regression.

The weights are integrated out. Conditional on the weights, a feature's class is nearly
deterministic when features outnumber samples, so an uncollapsed sampler would not mix.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.blas import dger

from parcelwise.models.vbk.likelihoods import GaussianNoise, compute_log_evidence
from parcelwise.models.vbk.mixture import (
    Mixture,
    compute_f_statistics,
    compute_feature_evidence,
    compute_leave_one_out,
    order_classes,
)
from parcelwise.models.vbk.variational import stack_log_precisions
from parcelwise.models.vbk.weights import WeightPosterior, make_solver, multiply_matrices

_FEATURES_PER_DRAW = 200
_PRECISIONS_PER_DRAW = 4
# The posterior std of a log precision ranges from about 0.1 to several, depending on class size.
_STEP_SIZES = (0.2, 0.7, 2.5)


@dataclass(frozen=True, eq=False)
class Draw:
    """One state of the chain.

    Attributes
    ----------
    ranks : (n_features,) integer array
        Each feature's class, ranked within its level by increasing weight variance.
    tau : float
    posterior : WeightPosterior
        The conditional posterior of the weights.
    """

    ranks: np.ndarray
    tau: float
    posterior: WeightPosterior


def draw_samples(
    features: np.ndarray, noise: GaussianNoise, mixtures: list[Mixture], rng: np.random.Generator
) -> Iterator[Draw]:
    """Yield draws indefinitely, with the priors and initial state of ``noise`` and ``mixtures``."""
    chain = _Chain(features, noise, mixtures, rng)
    while True:
        chain.draw_classes()
        chain.draw_precisions()
        yield chain.get_draw()


class _Chain:
    """``log_precisions`` contains log τ, then log α for each level and class."""

    def __init__(
        self,
        features: np.ndarray,
        noise: GaussianNoise,
        mixtures: list[Mixture],
        rng: np.random.Generator,
    ) -> None:
        self.features, self.y, self.rng = features, noise.targets, rng
        self.solve = make_solver(features)
        self.shape = len(mixtures), len(mixtures[0].sizes)
        self.concentration = mixtures[0].priors.concentration
        self.priors = [noise.prior, *(m.priors.precision for m in mixtures for _ in m.sizes)]
        self.log_precisions = stack_log_precisions(noise, mixtures)
        self.level = np.repeat(np.arange(len(mixtures)), [m.membership.shape[1] for m in mixtures])
        cumulative = np.hstack([m.membership for m in mixtures]).cumsum(axis=0)[:-1]
        self.z = (cumulative < rng.uniform(size=len(features))).sum(axis=0)
        # Any fixed selection probabilities are valid; these favour features with a large F.
        priorities = compute_f_statistics(features, self.y) ** 2 + 1e-12
        self.probabilities = (priorities / priorities.sum() + 1 / len(priorities)) / 2
        self.posterior, self.log_evidence = self._compute_posterior(self.log_precisions)

    def _unpack_precisions(self, log_precisions: np.ndarray) -> tuple[float, np.ndarray]:
        return np.exp(log_precisions[0]), np.exp(log_precisions[1:]).reshape(self.shape)

    def _count_class_sizes(self) -> np.ndarray:
        counts = np.bincount(self.level * self.shape[1] + self.z, minlength=np.prod(self.shape))
        return counts.reshape(self.shape)

    def _compute_posterior(self, log_precisions: np.ndarray) -> tuple[WeightPosterior, float]:
        """Return the weights' posterior and log p(y | z, α, τ), up to a constant."""
        tau, alpha = self._unpack_precisions(log_precisions)
        posterior = self.solve(alpha[self.level, self.z], tau)
        return posterior, compute_log_evidence(posterior, self.y, tau, np.log(tau))

    def draw_classes(self) -> None:
        """Draw a subset of z sequentially from its conditionals, with π also integrated out."""
        if self.shape[1] == 1:
            return
        n_selected = min(len(self.z), _FEATURES_PER_DRAW)
        selected = self.rng.choice(len(self.z), n_selected, replace=False, p=self.probabilities)
        tau, alpha = self._unpack_precisions(self.log_precisions)
        block = self.features[selected].astype(np.float64)
        # Φᵀ C⁻¹ [Φ, y] for the selected features, where C is the covariance of y.
        residuals = self.posterior.compute_residuals(np.hstack([block.T, self.y]))
        gram = tau * multiply_matrices(block, residuals)
        counts = self._count_class_sizes() + self.concentration
        offsets = np.log(alpha[self.level[selected]]) / 2
        offsets += self.rng.gumbel(size=offsets.shape)
        for i, j in enumerate(selected):
            level, old_class = self.level[j], self.z[j]
            counts[level, old_class] -= 1
            old_alpha = alpha[level, old_class]
            determination, squared_mean = gram[i, i] / old_alpha, (gram[i, -1] / old_alpha) ** 2
            sparsity, quality = compute_leave_one_out(old_alpha, determination, squared_mean)
            evidence = compute_feature_evidence(alpha[level], sparsity, quality, 1)
            self.z[j] = new_class = (evidence + np.log(counts[level]) + offsets[i]).argmax()
            counts[level, new_class] += 1
            if new_class != old_class:
                new_alpha = alpha[level, new_class]
                variance_change = 1 / new_alpha - 1 / old_alpha
                # Sherman-Morrison, with a denominator that rounding cannot make negative.
                scale = -variance_change * (1 + sparsity / old_alpha) / (1 + sparsity / new_alpha)
                gram = dger(scale, gram[:, i].copy(), gram[i], a=gram, overwrite_a=True)
        self.posterior, self.log_evidence = self._compute_posterior(self.log_precisions)

    def draw_precisions(self) -> None:
        """Update a subset of log τ and log α by Metropolis steps; none is conjugate here."""
        for i in self.rng.permutation(len(self.priors))[:_PRECISIONS_PER_DRAW]:
            proposal = self.log_precisions.copy()
            proposal[i] += self.rng.choice(_STEP_SIZES) * self.rng.standard_normal()
            try:
                posterior, evidence = self._compute_posterior(proposal)
            except LinAlgError:  # The ratio of variances exceeds 1e16.
                continue
            log_prior = self.priors[i].compute_log_density_of_log
            log_ratio = evidence - self.log_evidence + log_prior(proposal[i])
            if log_ratio - log_prior(self.log_precisions[i]) > -self.rng.exponential():
                self.log_precisions = proposal
                self.posterior, self.log_evidence = posterior, evidence

    def get_draw(self) -> Draw:
        tau, alpha = self._unpack_precisions(self.log_precisions)
        ranks = np.argsort(order_classes(alpha, self._count_class_sizes()))
        return Draw(ranks[self.level, self.z], tau, self.posterior)
