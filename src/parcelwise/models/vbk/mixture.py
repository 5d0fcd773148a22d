"""The variational factors q(z) q(α) q(π) that assign features to classes.

Each level of features has separate classes, so that an entire level can be shrunk to zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from parcelwise.models.vbk.priors import Gamma, Priors

_MAX_LLOYD_STEPS = 100
_EMPTY_CLASS_SIZE = 1e-3
_MERGE_LOG_RATIO = 0.1


@dataclass(frozen=True, eq=False)
class Mixture:
    """The classes of one level. q(π) is always optimal for ``membership``.

    Attributes
    ----------
    priors : Priors
    n_outputs : int
        The number of weights per feature, all of which belong to the feature's class.
    membership : (K, m) array
        q(z_j = k).
    alpha : Gamma of (K,) arrays
        q(α_k).
    """

    priors: Priors
    n_outputs: int
    membership: np.ndarray
    alpha: Gamma

    @classmethod
    def initialize(
        cls, priors: Priors, n_outputs: int, labels: np.ndarray, n_classes: int, variance: float
    ) -> Mixture:
        """Divide ``variance``, the total prior variance of the weights, equally among classes."""
        membership = _encode_one_hot(labels, n_classes)
        precisions = n_classes * np.maximum(membership.sum(axis=1), 1) / variance
        return cls._from_precisions(priors, n_outputs, membership, precisions)

    @classmethod
    def _from_precisions(
        cls, priors: Priors, n_outputs: int, membership: np.ndarray, precisions: np.ndarray
    ) -> Mixture:
        alpha = priors.precision.compute_posterior(n_outputs * membership.sum(axis=1), 0)
        return cls(priors, n_outputs, membership, alpha.with_mean(precisions))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.membership.sum(axis=1)

    @cached_property
    def feature_precisions(self) -> np.ndarray:
        """The diagonal of A."""
        return np.einsum("k,kj->j", self.alpha.mean, self.membership)

    @cached_property
    def _entropies(self) -> np.ndarray:
        return -np.einsum("kj,kj->j", self.membership, np.log(self.membership + 1e-300))

    def update_precisions(self, squared_weights: np.ndarray) -> Mixture:
        """Maximise over q(α), from each feature's expected squared weights."""
        totals = np.einsum("kj,j->k", self.membership, squared_weights)
        alpha = self.priors.precision.compute_posterior(self.n_outputs * self.sizes, totals)
        return replace(self, alpha=alpha)

    def update_membership(self, squared_weights: np.ndarray) -> Mixture:
        """Maximise over q(z), then q(π)."""
        logits = self._compute_logit_offsets()[:, None] - np.outer(
            self.alpha.mean / 2, squared_weights
        )
        logits -= logits.max(axis=0)
        # Clipping at -200 is below rounding error, and avoids slow subnormal results of exp.
        unnormalized = np.exp(np.maximum(logits, -200, out=logits), out=logits)
        return replace(self, membership=unnormalized / unnormalized.sum(axis=0))

    def _compute_logit_offsets(self) -> np.ndarray:
        """Return the terms of log q(z_j = k) that are the same for all features."""
        log_proportions = digamma(self.priors.concentration + self.sizes)
        return log_proportions + self.n_outputs / 2 * self.alpha.mean_log

    def find_best_classes(
        self, determination: np.ndarray, squared_means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's optimal class, and the free energy gain of reassigning only it.

        Unlike `update_membership`, this accounts for refitting q(w) after the reassignment.
        """
        factors = compute_leave_one_out(self.feature_precisions, determination, squared_means)
        offsets = self._compute_logit_offsets()
        reassigned = compute_feature_evidence(self.alpha.mean[:, None], *factors, self.n_outputs)
        reassigned += offsets[:, None]
        current = compute_feature_evidence(self.feature_precisions, *factors, self.n_outputs)
        current += self._entropies
        current += np.einsum("k,kj->j", offsets, self.membership)
        return reassigned.argmax(axis=0), reassigned.max(axis=0) - current

    def reassign_features(self, mask: np.ndarray, classes: np.ndarray) -> Mixture:
        """Assign the features selected by ``mask`` to their ``classes`` with probability 1."""
        membership = np.where(mask, _encode_one_hot(classes, len(self.sizes)), self.membership)
        return Mixture._from_precisions(self.priors, self.n_outputs, membership, self.alpha.mean)

    def merge_similar_classes(self) -> Mixture:
        """Merge two classes of nearly equal precision; return ``self`` if there are none."""
        nonempty = np.flatnonzero(self.sizes > _EMPTY_CLASS_SIZE)
        sorted_classes = nonempty[np.argsort(self.alpha.mean[nonempty])]
        log_ratios = np.diff(np.log(self.alpha.mean[sorted_classes]))
        if not (log_ratios < _MERGE_LOG_RATIO).any():
            return self
        target, source = pair = sorted_classes[log_ratios.argmin() :][:2]
        membership, precisions = self.membership.copy(), self.alpha.mean
        membership[target], membership[source] = membership[pair].sum(axis=0), 0
        precisions[target] = np.average(precisions[pair], weights=self.sizes[pair])
        precisions[source] = self.priors.precision.mean
        return Mixture._from_precisions(self.priors, self.n_outputs, membership, precisions)

    def with_precisions(self, precisions: np.ndarray) -> Mixture:
        return replace(self, alpha=self.alpha.with_mean(precisions))

    def compute_free_energy(self) -> float:
        """Return the terms that the mixture adds to the evidence for a fixed A."""
        n_classes, n_features = self.membership.shape
        delta = self.priors.concentration
        log_precision_difference = (
            self.sizes @ self.alpha.mean_log - np.log(self.feature_precisions).sum()
        )
        # For the optimal q(π), the terms in π reduce to a ratio of Dirichlet normalisers.
        log_normalizer_ratio = (
            (gammaln(delta + self.sizes) - gammaln(delta)).sum()
            + gammaln(n_classes * delta)
            - gammaln(n_classes * delta + n_features)
        )
        return float(
            self.n_outputs / 2 * log_precision_difference
            + log_normalizer_ratio
            + self._entropies.sum()
            - self.alpha.compute_kl_divergence(self.priors.precision)
        )

    def get_ordered_membership(self) -> np.ndarray:
        """Return the (m, K) membership from the smallest weights to the largest."""
        return self.membership[order_classes(self.alpha.mean, self.sizes)].T


def order_classes(precisions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Sort classes from the smallest weights to the largest.

    Empty classes follow the first, so that the first is always the background and, if several
    are non-empty, the last has the largest weights.
    """
    keys = np.where(sizes > _EMPTY_CLASS_SIZE, precisions, 0)
    keys = np.where(keys == keys.max(axis=-1, keepdims=True), np.inf, keys)
    keys = np.where(sizes > _EMPTY_CLASS_SIZE, keys, np.finfo(float).max)
    return np.argsort(-keys, kind="stable")


def compute_leave_one_out(precision: Any, determination: Any, squared_mean: Any) -> tuple[Any, Any]:
    """Return the likelihood factors of a weight with its prior term excluded.

    These are the sparsity factor s and the squared quality factor q² of Tipping and Faul (2003).
    """
    posterior_precision = precision / np.maximum(1 - determination, 1e-12)
    return posterior_precision * np.maximum(determination, 0), squared_mean * posterior_precision**2


def compute_feature_evidence(
    precision: Any, sparsity: Any, quality: Any, n_outputs: int
) -> np.ndarray:
    """Return the terms of the log evidence in one feature's precision α, except log α."""
    total = precision + sparsity
    return (quality / total - n_outputs * np.log(total)) / 2


def _encode_one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    return (labels == np.arange(n_classes)[:, None]).astype(np.float64)


def compute_f_statistics(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each centred feature's F statistic against the centred targets, up to a factor."""
    basis = np.linalg.qr(targets)[0].astype(features.dtype)
    explained = np.sum(np.einsum("ij,kj->ik", features, basis.T.copy()) ** 2, axis=1, dtype=float)
    total = np.einsum("ij,ij->i", features, features).astype(np.float64)
    return explained / np.maximum(total - explained, 1e-6 * total + np.finfo(float).tiny)


def cluster_values(values: np.ndarray, n_clusters: int) -> np.ndarray:
    """Cluster by deterministic 1-D k-means from evenly spaced centres; labels rise with value."""
    sorted_values = np.sort(values)
    cumulative_sums = np.concatenate([[0], sorted_values.cumsum()])
    centres = np.linspace(sorted_values[0], sorted_values[-1], n_clusters)
    for _ in range(_MAX_LLOYD_STEPS):
        thresholds = (centres[1:] + centres[:-1]) / 2
        bounds = np.concatenate(
            [[0], sorted_values.searchsorted(thresholds, "right"), [len(values)]]
        )
        counts = np.diff(bounds)
        sums = np.diff(cumulative_sums[bounds])
        new_centres = np.divide(sums, counts, out=centres.copy(), where=counts > 0)
        if np.array_equal(new_centres, centres):
            break
        centres = new_centres
    return thresholds.searchsorted(values)
