"""Multinomial logistic regression on parcel sums: the FGL network with a constant ``u``.

Discriminant analysis assumes Gaussian classes. Where the classes are instead defined by sharp
boundaries, and samples outnumber parcels, cross-entropy estimates those far more precisely.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.linear.devices import Array, Backend, to_numpy

_PENALTIES = np.logspace(2, -2, 5)
_MAX_ITERATIONS = 300
# A large constant feature leaves the intercepts almost unpenalised.
_INTERCEPT_SCALING = 3.0


def _compute_log_softmax(logits: Array, backend: Backend) -> Array:
    xp = backend.xp
    shifted = logits - xp.max(logits, axis=0)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=0))


def solve_logistic(
    design: Array, targets: Array, penalty: float, initial_coef: np.ndarray, backend: Backend
) -> np.ndarray:
    """Return the (n_classes, n_features) weights that minimise the penalised cross-entropy.

    ``design`` is (n_features, n_samples). ``targets`` is (n_classes, n_samples) class indicators,
    each multiplied by its sample's weight.
    """
    xp = backend.xp
    sample_weights = xp.sum(targets, axis=0)

    def compute_objective(flat_coef: np.ndarray) -> tuple[float, np.ndarray]:
        coef = backend.upload(flat_coef.reshape(initial_coef.shape))
        log_p = _compute_log_softmax(coef @ design, backend)
        gradient = to_numpy((xp.exp(log_p) * sample_weights - targets) @ design.T)
        loss = penalty / 2 * flat_coef @ flat_coef - float(xp.sum(targets * log_p))
        return loss, gradient.ravel() + penalty * flat_coef

    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-5}
    result = minimize(
        compute_objective, initial_coef.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return result.x.reshape(initial_coef.shape)


class TunedLogistic:
    """Decreases the penalty until the inner folds' class-balanced log loss stops decreasing.

    Parameters
    ----------
    features : (n_samples, n_features) array, centred
    indicators : (n_classes, n_samples) array

    Attributes
    ----------
    held_out_logits : (n_classes, n_rows) array
        The logits of the held-out samples of ``splits`` at the best penalty.
    """

    def __init__(
        self,
        features: Array,
        indicators: np.ndarray,
        splits: Sequence[InnerSplit],
        backend: Backend,
    ) -> None:
        self._indicators, self._backend = indicators, backend
        self._std = float(backend.xp.std(features)) or 1
        self._features = features.T / self._std
        coefs = (np.zeros((len(indicators), len(self._features) + 1)),) * len(splits)
        targets = self._compute_balanced_targets(np.concatenate([split.test for split in splits]))
        min_loss = np.inf
        for penalty in _PENALTIES:
            results = [
                self._fit_split(split, penalty, initial_coef)
                for split, initial_coef in zip(splits, coefs, strict=True)
            ]
            coefs, split_logits = zip(*results, strict=True)
            logits = np.hstack(split_logits)
            loss = -np.vdot(targets, _compute_log_softmax(logits, Backend()))
            if loss >= min_loss:
                break
            min_loss, self.held_out_logits = loss, logits
            self._penalty, self._initial_coef = penalty, coefs[0]

    def _compute_balanced_targets(self, rows: np.ndarray) -> np.ndarray:
        indicators = self._indicators[:, rows]
        class_sizes = np.maximum(indicators.sum(axis=1, keepdims=True), 1)
        return indicators * len(rows) / (len(indicators) * class_sizes)

    def _fit_split(
        self, split: InnerSplit, penalty: float, initial_coef: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, and the logits of the held-out samples."""
        backend, xp = self._backend, self._backend.xp
        targets = backend.upload(self._compute_balanced_targets(split.train))
        split = backend.upload_split(split)
        features = split.residualize(self._features)
        design = xp.concat([features, xp.full_like(features[:1], _INTERCEPT_SCALING)])
        coef = solve_logistic(design[:, split.train], targets, penalty, initial_coef, backend)
        return coef, coef @ to_numpy(design[:, split.test])

    def refit(self, split: InnerSplit) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_classes, n_features) weights and (n_classes, 1) offsets for ``split``."""
        coef, _ = self._fit_split(split, self._penalty, self._initial_coef)
        return coef[:, :-1] / self._std, coef[:, -1:] * _INTERCEPT_SCALING
