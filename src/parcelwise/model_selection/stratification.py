"""Seeded, stratified orderings of groups, from which splits are taken.

``groups`` holds each sample's group index, from 0 without gaps. ``y`` holds integer class indices,
or floating-point targets.
"""

import numpy as np

_GROUPS_PER_TARGET_STRATUM = 4
_MAX_TARGET_STRATA = 10


def assign_strata(groups: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each group's stratum. Groups with equal outcomes have the same stratum.

    For classes it is the class that is most over-represented in the group, and for a target the
    quantile bin of the group's mean.
    """
    group_sizes = np.bincount(groups)
    if y.dtype.kind == "f":
        # Rounded, so that the order of summation cannot separate equal means.
        means = np.round(np.bincount(groups, (y - y.mean()) / (y.std() or 1)) / group_sizes, 9)
        bin_count = np.clip(len(means) // _GROUPS_PER_TARGET_STRATUM, 1, _MAX_TARGET_STRATA)
        return np.searchsorted(np.quantile(means, np.arange(1, bin_count) / bin_count), means)
    (pair_groups, pair_classes), counts = np.unique([groups, y], axis=1, return_counts=True)
    order = np.lexsort((-counts / np.bincount(y)[pair_classes], pair_groups))
    return pair_classes[order][np.searchsorted(pair_groups, np.arange(len(group_sizes)))]


def assign_folds(
    groups: np.ndarray, y: np.ndarray, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each group's fold. A stratum's counts differ by at most one between folds."""
    strata = assign_strata(groups, y)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    return np.argsort(order) % fold_count


def order_groups(groups: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the group indices in a random order, every prefix of which is stratified.

    A class that is confined to one stratum of several groups has one of them at each end, so that
    it is in both the training and the test set whenever their sizes allow.
    """
    strata = assign_strata(groups, y)
    order = rng.permutation(len(strata))
    priorities = np.empty(len(order))
    for stratum in np.unique(strata):
        indices = np.flatnonzero(strata[order] == stratum)
        priorities[indices] = (np.arange(len(indices)) + rng.random()) / len(indices)
        is_confined = y.dtype.kind != "f" and (strata[groups[y == stratum]] == stratum).all()
        if is_confined and len(indices) > 1:
            priorities[indices[[0, -1]]] = rng.random(2) + np.array([-1, 1])
    return order[np.argsort(priorities, kind="stable")]
