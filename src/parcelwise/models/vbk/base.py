"""Validation, initialisation, selection of K and attributes common to both VBK estimators."""

# Only the spatial form needs this module, which imports numba.
__lazy_modules__ = ["parcelwise.parcellation.parcels"]

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from parcelwise.core.errors import raise_input_errors
from parcelwise.core.matrix import Matrix
from parcelwise.models.vbk.features import FeatureMap
from parcelwise.models.vbk.likelihoods import Likelihood
from parcelwise.models.vbk.mixture import Mixture, cluster_values, compute_f_statistics
from parcelwise.models.vbk.priors import VAGUE_PRIOR, Gamma, Priors
from parcelwise.models.vbk.variational import State, maximise_free_energy
from parcelwise.models.vbk.weights import make_solver, multiply_matrices
from parcelwise.parcellation.parcels import compute_ward_parcels

AUTO_CLASS_COUNTS = range(1, 6)


def is_positive_integer(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _is_positive_number(value: Any) -> bool:
    return isinstance(value, int | float) and value > 0


@dataclass(kw_only=True, eq=False, repr=False)
class MixtureMixin:
    """The common parameters, which `VBKRegressor` describes, and the variational fit."""

    n_classes: int | str = field(default=3, kw_only=False)
    spatial: bool = False
    levels: Sequence[int] | None = None
    parcels: Sequence[np.ndarray] | None = None
    mask_img: Any = None
    standardize: bool = False
    precision_shape: float = 0.1
    concentration: float = 1.0
    max_iter: int = 200
    tol: float = 1e-2

    def _get_parameter_checks(self) -> list[tuple[str, bool, str]]:
        """Return each parameter's name, whether its value is valid, and the valid values."""
        is_valid_count = self.n_classes == "auto" or is_positive_integer(self.n_classes)
        return [
            ("n_classes", is_valid_count, "a positive integer, or 'auto'"),
            ("max_iter", is_positive_integer(self.max_iter), "a positive integer"),
            ("tol", isinstance(self.tol, Real) and self.tol >= 0, "a non-negative number"),
            ("precision_shape", _is_positive_number(self.precision_shape), "a positive number"),
            ("concentration", _is_positive_number(self.concentration), "a positive number"),
        ]

    def check_settings(self) -> None:
        problems = [
            f"{name} is {getattr(self, name)!r}; use {expected}."
            for name, is_valid, expected in self._get_parameter_checks()
            if not is_valid
        ]
        raise_input_errors(f"{type(self).__name__} has invalid settings:", problems)

    def _get_parcels(self, X: Matrix) -> Sequence[np.ndarray]:
        if not self.spatial:
            return []
        if self.parcels is not None:
            return self.parcels
        return compute_ward_parcels(X, self.mask_img, self.levels)

    def _fit_variational[L: Likelihood](
        self, features: np.ndarray, levels: list[slice], likelihood: L
    ) -> State[L]:
        solve = make_solver(features)
        f_statistics = compute_f_statistics(features, likelihood.targets)
        n_outputs, variance = likelihood.targets.shape[1], 1 / (likelihood.tau * len(levels))

        def fit_mixtures(n_classes: int) -> tuple[State[L], np.ndarray]:
            mixtures = []
            for level in levels:
                labels = cluster_values(f_statistics[level], n_classes)
                # The rate bounds a class's variance from below, so divide it by the feature count.
                precision_prior = Gamma(self.precision_shape, VAGUE_PRIOR.rate / len(labels))
                priors = Priors(precision_prior, self.concentration)
                mixtures.append(Mixture.initialize(priors, n_outputs, labels, n_classes, variance))
            return maximise_free_energy(solve, likelihood, mixtures, self.max_iter, self.tol)

        class_counts = AUTO_CLASS_COUNTS if self.n_classes == "auto" else [int(self.n_classes)]
        fits = map(fit_mixtures, class_counts)
        state, self.free_energy_path_ = max(fits, key=lambda fit: fit[0].free_energy)
        self.free_energy_ = state.free_energy
        self.n_classes_ = len(state.mixtures[0].sizes)
        self.n_iter_ = len(self.free_energy_path_)
        return state

    def _set_level_attributes(
        self,
        feature_map: FeatureMap,
        features: np.ndarray,
        weights: np.ndarray,
        membership: np.ndarray,
    ) -> None:
        """Set ``level_shares_`` and ``membership_`` from the features' weights and membership."""
        levels = feature_map.levels
        scores = (multiply_matrices(features[level].T, weights[level]) for level in levels)
        squared_norms = np.array([np.square(score, dtype=float).sum() for score in scores]) + 1e-300
        proportions = squared_norms / squared_norms.sum()
        names = ["voxels", *(f"{level.stop - level.start} parcels" for level in levels[1:])]
        self.level_shares_: dict[str, float] = {}
        for name, proportion in zip(names, proportions, strict=True):
            self.level_shares_[name] = self.level_shares_.get(name, 0) + float(proportion)
        self.membership_ = feature_map.to_voxel_membership(membership, proportions)
