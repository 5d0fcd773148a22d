"""VBK regression: Michel, Eger, Keribin and Thirion's Bayesian mixture for sparse weights."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from parcelwise.core.matrix import iter_row_blocks
from parcelwise.models.affine import AffineRegressor, check_new_data
from parcelwise.models.images import accept_images
from parcelwise.models.vbk.base import MixtureMixin, is_positive_integer
from parcelwise.models.vbk.features import FeatureMap, Target
from parcelwise.models.vbk.gibbs import draw_samples
from parcelwise.models.vbk.likelihoods import GaussianNoise
from parcelwise.models.vbk.memory import require_memory
from parcelwise.models.vbk.priors import VAGUE_PRIOR
from parcelwise.models.vbk.variational import State
from parcelwise.models.vbk.weights import WeightPosterior

_N_STORED_DRAWS = 25


class _Component(NamedTuple):
    """One Gaussian component of the predictive mixture. The variational posterior has only one."""

    weights: np.ndarray
    posterior: WeightPosterior
    noise_variance: float


@dataclass(kw_only=True, eq=False, repr=False)
class VBKRegressor(MixtureMixin, AffineRegressor):
    """Linear regression with a mixture prior: each class of features has a separate precision.

    One class is Bayesian ridge regression; a class for every feature would be ARD.

    Parameters
    ----------
    n_classes : int or "auto"
        K. "auto" selects the value from 1 to 5 with the highest free energy.
    solver : "variational" or "gibbs"
        The sampler starts from the variational fit, which also determines K and the free energy.
    spatial : bool
        Add the parcel means at each level of a tree as features, with separate classes.
    levels, parcels, mask_img
        For the spatial form: ``parcels`` is a list of (n_features,) label arrays, finest first.
        Without it, a Ward tree of the training data in ``mask_img`` is cut at ``levels``.
    standardize : bool
        Scale each feature to unit variance, rather than all features by a common factor.
    precision_shape, concentration : float
        The priors γ₁ and δ. The paper's are 1e-6 and 5, under which the free energy favours K = 1.
    max_iter, tol
        Stop after ``max_iter`` iterations, or when the mean gain in free energy is below ``tol``.
    n_draws : int
        Gibbs draws to average, after a burn-in of ``n_draws // 4``.
    random_state : int, RandomState or None
        For the sampler only.

    Attributes
    ----------
    coef_ : (n_features,) array
    intercept_ : float
    membership_ : (n_features, n_classes_) array
        Class probabilities, from the class of the smallest weights to that of the largest. In the
        spatial form, the mean over a voxel and its parcels, weighted by ``level_shares_``.
    n_classes_, n_iter_ : int
    free_energy_ : float
        A lower bound on the log evidence for the standardised target.
    free_energy_path_ : (n_iter_,) array
    level_shares_ : dict
        For "voxels", then each level such as "256 parcels": the variance of its contribution
        to the fitted values, as a proportion of the sum over levels.
    """

    solver: str = "variational"
    n_draws: int = 400
    random_state: Any = 0

    def _get_parameter_checks(self) -> list[tuple[str, bool, str]]:
        return [
            *super()._get_parameter_checks(),
            ("solver", self.solver in ("variational", "gibbs"), "'variational' or 'gibbs'"),
            ("n_draws", is_positive_integer(self.n_draws), "a positive integer"),
        ]

    @accept_images
    def fit(self, X: Any, y: Any, confounds: Any = None) -> Self:
        """Fit to (n_samples, n_voxels) maps, from which ``confounds`` have been regressed out."""
        self.check_settings()
        X, y = self._validate_training_data(X, y)
        require_memory("vbk", *X.shape)
        target = Target(y, confounds)
        self._feature_map = FeatureMap(X, self._get_parcels(X), self.standardize)
        features = target.project_samples(self._feature_map.transform(X))
        y, self._target_std = target.project_samples(target.values), target.std
        noise = GaussianNoise.initialize(y, VAGUE_PRIOR)
        state = self._fit_variational(features, self._feature_map.levels, noise)
        if self.solver == "gibbs":
            weights, membership = self._average_draws(features, state)
        else:
            weights, membership = state.weights, state.membership
            self._components = [_Component(weights, state.posterior, 1 / state.likelihood.tau)]
        self._n_samples = len(y)
        self._set_level_attributes(self._feature_map, features, weights, membership)
        coef, intercept = self._feature_map.to_affine(weights * self._target_std)
        self.coef_, self.intercept_ = coef[0], float(intercept[0] + target.mean)
        return self

    def _average_draws(
        self, features: np.ndarray, state: State[GaussianNoise]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean weights and membership, and store a subset of draws for prediction."""
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        draws = draw_samples(features, state.likelihood, state.mixtures, rng)
        burn_in, thinning = self.n_draws // 4, max(1, self.n_draws // _N_STORED_DRAWS)
        total, counts = np.zeros((len(features), 1)), np.zeros((len(features), self.n_classes_))
        self._components = []
        for index, draw in enumerate(islice(draws, burn_in, burn_in + self.n_draws)):
            weights = draw.posterior.compute_mean(state.likelihood.targets)
            total += weights
            counts[np.arange(len(counts)), draw.ranks] += 1
            if index % thinning == 0:
                self._components.append(_Component(weights, draw.posterior, 1 / draw.tau))
        return total / self.n_draws, counts / self.n_draws

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predictions and, with ``return_std``, their predictive standard deviations."""
        predicted = super().predict(X)
        if not return_std:
            return predicted
        blocks = iter_row_blocks(check_new_data(self, X))
        variances = [self._compute_predictive_variance(block) for _, block in blocks]
        return predicted, self._target_std * np.sqrt(np.concatenate(variances))

    def _compute_predictive_variance(self, X: np.ndarray) -> np.ndarray:
        features = self._feature_map.transform(X)
        # The intercept's posterior variance is the noise variance divided by the sample count.
        component_variances = [
            posterior.compute_score_variance(features) + noise * (1 + 1 / self._n_samples)
            for _, posterior, noise in self._components
        ]
        means = np.hstack([component.weights for component in self._components]).T @ features
        return np.mean(component_variances, axis=0) + means.var(axis=0)
