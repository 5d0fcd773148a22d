"""The targets, loss and readout of classification and of regression.

Arrays are (..., n_outputs, n_samples); leading axes hold independent problems. Ridge predictions
become *scores* by `compute_readout`, and scores become outputs by `calibrate`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from parcelwise.core.errors import InputError
from parcelwise.model_selection.inner_folds import InnerSplit
from parcelwise.models.calibration import (
    Calibration,
    calibrate_scores,
    compute_midpoint_offsets,
    compute_sample_weights,
)
from parcelwise.models.linear.solvers import PENALTIES, multiply_rows

_EPSILON = 1e-30
# The Bayes-optimal penalty is proportional to the ratio of unexplained to explained variance.
_PENALTY_PER_NOISE_RATIO, _MIN_EXPLAINED = 0.05, 0.01


class Regression:
    """Ridge regression of (..., n_samples) targets."""

    def __init__(self, y: np.ndarray) -> None:
        self.mean = y.mean(axis=-1)[..., None, None]
        std = y.std(axis=-1)[..., None, None]
        self.std = np.where(std > 0, std, 1)
        self.targets = (y[..., None, :] - self.mean) / self.std

    def get_validation_targets(self, splits: Sequence[InnerSplit]) -> np.ndarray:
        """Return the ideal predictions for the held-out samples of ``splits``."""
        parts = [self.targets[..., split.test] - self._get_mean(split) for split in splits]
        return np.concatenate(parts, axis=-1)

    def compute_penalty_costs(self, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Return the (..., n_penalties) costs by which penalties are compared.

        The arguments are sums over the held-out samples: of the predictions times the validation
        targets, and of the squared predictions.
        """
        return squares - 2 * products

    def _get_mean(self, split: InnerSplit) -> np.ndarray:
        return self.targets[..., split.train].mean(axis=-1, keepdims=True)

    def compute_readout(
        self, class_sums: np.ndarray, split: InnerSplit
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``mixing, offsets``: the scores are ``mixing @ predictions + offsets``."""
        return np.ones_like(self.mean), self._get_mean(split)

    def calibrate(self, scores: np.ndarray, splits: Sequence[InnerSplit]) -> Calibration:
        """Evaluate the held-out scores of ``splits``, whose calibration restores the units."""
        rows = np.concatenate([split.test for split in splits])
        losses = (scores - self.targets[..., rows])[..., 0, :] ** 2
        return Calibration(self.std, self.mean, losses)


def check_class_weight(class_weight: Any) -> None:
    is_valid = class_weight is None or class_weight == "balanced"
    if isinstance(class_weight, dict):
        weights = class_weight.values()
        is_valid = all(isinstance(w, int | float | np.number) and 0 <= w < np.inf for w in weights)
    if not is_valid:
        raise InputError(
            "class_weight must be 'balanced', None (null in a config) or a mapping from class to "
            f"a non-negative number, but it is {class_weight!r}."
        )


class Classification:
    """Regularised discriminant analysis of (..., n_samples) indices into ``classes``.

    Ridge regression of the class indicators spans the discriminant directions, so a small
    matrix converts its predictions to discriminant scores. ``class_weight`` sets the class
    priors, in proportion to each class's total weight.
    """

    def __init__(
        self, y: np.ndarray, classes: np.ndarray, class_weight: Any, n_features: int
    ) -> None:
        check_class_weight(class_weight)
        self.targets = (y[..., None, :] == np.arange(len(classes))[:, None]).astype(np.float64)
        self.proportions = self.targets.mean(axis=-1, keepdims=True)
        totals = np.ones_like(self.proportions)
        if class_weight != "balanced":
            weights = compute_class_weight(class_weight, classes=classes, y=classes)
            totals = self.proportions * weights[:, None]
        self.priors = totals / totals.sum(axis=-2, keepdims=True)
        # The error of a class's mean adds variance n_features / class size to its score. Unless
        # that is equalised, the smallest class has the highest score too often.
        self._class_scales = (1 + n_features / self.targets.sum(axis=-1, keepdims=True)) ** -0.5

    def _count_training_samples(self, split: InnerSplit) -> np.ndarray:
        is_train = np.bincount(split.train, minlength=self.targets.shape[-1])
        return multiply_rows(self.targets, is_train[:, None].astype(np.float64))

    def get_held_out_indicators(self, splits: Sequence[InnerSplit]) -> np.ndarray:
        """Return the held-out samples' class indicators, or 0 if their fit lacks their class."""
        parts = [self.targets.take(split.test, axis=-1) for split in splits]
        for part, split in zip(parts, splits, strict=True):
            part *= self._count_training_samples(split) > 0
        return np.concatenate(parts, axis=-1)

    def get_validation_targets(self, splits: Sequence[InnerSplit]) -> np.ndarray:
        """Return the ideal predictions for the held-out samples of ``splits``."""
        indicators = self.get_held_out_indicators(splits)
        weighted = indicators * compute_sample_weights(indicators, self.priors)
        weights = weighted.sum(axis=-2, keepdims=True)
        totals = weighted.sum(axis=-1, keepdims=True)
        targets = weighted - weights * totals / (totals.sum(axis=-2, keepdims=True) + _EPSILON)
        return targets / (np.linalg.norm(targets, axis=(-2, -1), keepdims=True) + _EPSILON)

    def compute_penalty_costs(self, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Return each penalty's negative log posterior. Scale is ignored: it is refitted.

        The held-out fit varies little with the penalty when voxels outnumber samples, so that its
        optimum is mostly noise. A log-normal prior then decides, with a standard deviation of one
        decade. The likelihood is halved because overlapping training sets correlate the errors.
        """
        explained = np.clip(np.maximum(products, 0) ** 2 / (squares + _EPSILON), 1e-6, 1 - 1e-6)
        best = np.maximum(explained.max(axis=-1, keepdims=True), _MIN_EXPLAINED)
        expected_penalty = _PENALTY_PER_NOISE_RATIO * (1 - best) / best
        log_likelihood = -self.targets.shape[-1] / 4 * np.log(1 - explained)
        return np.log10(PENALTIES / expected_penalty) ** 2 / 2 - log_likelihood

    def compute_readout(
        self, class_sums: np.ndarray, split: InnerSplit
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``mixing, offsets``: the scores are ``mixing @ predictions + offsets``.

        ``class_sums`` is the (..., n_classes, n_outputs) sum of each class's training predictions.
        """
        counts = self._count_training_samples(split)
        contrasts = (np.eye(counts.shape[-2]) - counts.mT / len(split.train)) * (counts > 0)
        # The within-class scatter, penalty included. Calibration determines its scale.
        scatter = counts * contrasts - class_sums
        scatter /= np.trace(scatter, axis1=-2, axis2=-1)[..., None, None] + _EPSILON
        # The added terms make it invertible; ``contrasts`` removes the constant.
        mixing = contrasts @ np.linalg.inv(scatter + 1 + 1e-6 * np.eye(counts.shape[-2]))
        return self._class_scales * mixing, np.zeros_like(counts)

    def calibrate(self, scores: np.ndarray, splits: Sequence[InnerSplit]) -> Calibration:
        """Calibrate the held-out scores of ``splits`` to logits, and compute their losses."""
        indicators = self.get_held_out_indicators(splits)
        offsets = compute_midpoint_offsets(scores, indicators, self.proportions)
        return calibrate_scores(scores, offsets, indicators, self.priors)


Task = Classification | Regression
