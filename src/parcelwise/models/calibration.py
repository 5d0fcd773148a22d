"""Calibration of held-out class scores to logits, batched over problems.

Scores are (..., n_classes, n_samples) linear functions of maps that were centred on each fit's
training samples. ``indicators`` has their shape and marks each sample's class; it is 0 for a sample
whose class was absent from training. ``proportions`` and ``priors`` are (..., n_classes, 1).
"""

from typing import NamedTuple

import numpy as np

_MIN_SCALE = 1e-3
_MAX_ITERATIONS = 50
_TOLERANCE = 1e-3
_OFFSET_PENALTY = 10
# A likelihood-ratio statistic that noise rarely reaches.
_MIN_DEVIANCE = 10
_EPSILON = 1e-30


class Calibration(NamedTuple):
    """Outputs are ``scale * scores + offsets``; ``losses`` has one value per held-out sample."""

    scale: np.ndarray
    offsets: np.ndarray
    losses: np.ndarray

    def apply(self, weights: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compose the affine map ``weights, offsets`` with this calibration."""
        return self.scale * weights, self.scale * offsets + self.offsets


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over classes, in place."""
    logits -= logits.max(axis=-2, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=-2, keepdims=True)
    return logits


def compute_midpoint_offsets(
    scores: np.ndarray, indicators: np.ndarray, proportions: np.ndarray
) -> np.ndarray:
    """Return offsets that put each boundary midway between two classes' mean held-out scores.

    Training scores are biased: with many voxels, a small class's mean is mostly estimation error
    and so distant from every new map. Without held-out evidence of separation the offsets are 0,
    and the boundaries pass through the training mean for any class proportions.
    """
    class_count = scores.shape[-2]
    scores = scores - scores.mean(axis=-2, keepdims=True)
    counts = indicators.sum(axis=-1)[..., None, :]
    is_tested = counts > 0
    tested_count = np.maximum(is_tested.sum(axis=-1, keepdims=True), 1)
    # means[..., c, k] is the mean score for class c of the samples of class k.
    means = scores @ indicators.mT / np.maximum(counts, 1)
    variance = np.mean((scores - means @ indicators) ** 2, axis=(-2, -1), keepdims=True)
    # The training mean scores 0, which removes the error common to all class means.
    weights = proportions * is_tested.mT
    means -= means @ (weights / (weights.sum(axis=-2, keepdims=True) + _EPSILON))
    means *= is_tested

    contrasts = (np.eye(class_count) - is_tested / tested_count) * is_tested * is_tested.mT
    separation = np.sum(means * contrasts, axis=(-2, -1), keepdims=True)
    error_variance = variance * np.sum(is_tested / np.maximum(counts, 1), axis=-1, keepdims=True)
    # Positive-part James-Stein shrinkage, so that a chance separation moves no boundary.
    shrinkage = np.maximum(1 - error_variance / (separation**2 + _EPSILON), 0) * (separation > 0)
    # A class that could not be held out is assigned the mean separation of the others.
    imputed = separation / np.maximum(tested_count - 1, 1) * (np.eye(class_count) - 1 / class_count)
    means = np.where(is_tested, means, imputed)
    diagonal_means = np.diagonal(means, axis1=-2, axis2=-1)[..., None]
    return -shrinkage * (diagonal_means + means.mean(axis=-1, keepdims=True)) / 2


def compute_sample_weights(indicators: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return (..., 1, n_samples) weights whose total per class is proportional to its prior.

    They sum to the effective sample size, so that upweighting a rare class adds no confidence.
    """
    counts = indicators.sum(axis=-1, keepdims=True)
    weights = (priors / np.maximum(counts, 1)).mT @ indicators
    total, squares = (np.sum(weights**power, axis=-1, keepdims=True) for power in (1, 2))
    return weights * total / (squares + _EPSILON)


def fit_scale(scores: np.ndarray, indicators: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the positive ``scale`` that minimises the weighted log loss of the logits.

    The logits are ``scale * scores + log(priors)``, and the result is (..., 1, 1).
    """

    def sum_samples(values: np.ndarray) -> np.ndarray:
        return np.sum(weights * values, axis=(-2, -1), keepdims=True)

    scores = scores - scores.mean(axis=-2, keepdims=True)
    std = np.sqrt(np.mean(scores**2, axis=(-2, -1), keepdims=True))
    std[std == 0] = 1
    scores = scores / std
    weights, log_priors = compute_sample_weights(indicators, priors), np.log(priors + _EPSILON)
    # Add one pseudo-observation so that `scale` stays finite for separable classes.
    smoothing = 1 / (weights.sum(axis=-1, keepdims=True) + 1)
    observed = sum_samples(scores * ((1 - smoothing) * indicators + smoothing * priors))
    scale = np.full_like(std, _MIN_SCALE)
    is_active = np.ones(scale.shape, bool)
    for _ in range(_MAX_ITERATIONS):
        weighted_scores = _compute_softmax(scale * scores + log_priors) * scores
        expected = weighted_scores.sum(axis=-2, keepdims=True)
        curvature = sum_samples(weighted_scores * scores) - sum_samples(expected**2)
        step = (observed - sum_samples(expected)) / (curvature + 1e-6)
        # Clip the Newton step to limit overshoot and to keep `scale` positive.
        step = np.clip(step, np.maximum(_MIN_SCALE - scale, -scale / 2), 1 + scale / 2) * is_active
        scale += step
        is_active &= np.abs(step) > _TOLERANCE
        if not is_active.any():
            break
    return scale / std


def _compute_offset_step(logits: np.ndarray, targets: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return a Newton step on the penalised log loss; ``targets`` are weighted indicators.

    Without signal, the step follows the training set's class proportions, which leave-one-out makes
    anticorrelated with the test class. So it is shrunk by the evidence that the logits predict.
    """
    probabilities = _compute_softmax(logits)
    log_ratios = np.log((probabilities + _EPSILON) / (priors + _EPSILON))
    deviance = 2 * np.sum(targets * log_ratios, axis=(-2, -1), keepdims=True)
    shrinkage = 1 - _MIN_DEVIANCE / np.maximum(deviance, _MIN_DEVIANCE)
    weighted = targets.sum(axis=-2, keepdims=True) * probabilities
    totals = weighted.sum(axis=-1, keepdims=True)
    hessian = (totals + _OFFSET_PENALTY) * np.eye(logits.shape[-2]) - weighted @ probabilities.mT
    return shrinkage * np.linalg.solve(hessian, targets.sum(axis=-1, keepdims=True) - totals)


def calibrate_scores(
    scores: np.ndarray, midpoints: np.ndarray | None, indicators: np.ndarray, priors: np.ndarray
) -> Calibration:
    """Convert held-out scores to logits; their losses are weighted Brier scores.

    ``midpoints`` are from `compute_midpoint_offsets`, or None if the scores include intercepts.
    """
    scale = fit_scale(scores if midpoints is None else scores + midpoints, indicators, priors)
    offsets, weights = np.log(priors + _EPSILON), compute_sample_weights(indicators, priors)
    if midpoints is not None:
        offsets = offsets + scale * midpoints
        # Midpoints are the best boundaries only if the classes' scores have equal variances.
        offsets += _compute_offset_step(scale * scores + offsets, weights * indicators, priors)
    errors = _compute_softmax(scale * scores + offsets) - indicators
    return Calibration(scale, offsets, np.sum(weights * errors**2, axis=-2))
