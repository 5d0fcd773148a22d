"""Connected clusters of locations on a graph, and the table that describes them."""

__lazy_modules__ = ["scipy.sparse.csgraph"]

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from parcelwise.spaces.base import FeatureSpace

_MAX_NAME_COUNT = 3


def label_clusters(locations: np.ndarray, adjacency: sparse.csr_array) -> np.ndarray:
    """Return the zero-based connected component of each of the indices ``locations``."""
    return connected_components(adjacency[locations][:, locations], directed=False)[1]


def compute_cluster_masses(
    heights: np.ndarray, adjacency: sparse.csr_array, threshold: float
) -> np.ndarray:
    """Return the summed height of each location's cluster above ``threshold``, or else 0."""
    masses, locations = np.zeros(len(heights)), np.flatnonzero(heights > threshold)
    labels = label_clusters(locations, adjacency)
    masses[locations] = np.bincount(labels, heights[locations])[labels]
    return masses


def build_cluster_table(
    space: FeatureSpace,
    scores: np.ndarray,
    p_values: np.ndarray,
    alpha: float,
    names: np.ndarray | None = None,
    is_signed: bool = False,
) -> pd.DataFrame:
    """Return a row for each cluster of features with ``p_values <= alpha``, highest peak first.

    Parameters
    ----------
    names : (n_features,) the name of each feature's atlas region, or "" outside the atlas
    is_signed : whether peaks are absolute, and features of opposite sign are in separate clusters

    Returns
    -------
    ``cluster``, the peak's ``x``, ``y`` and ``z``, ``n_features``, the peak's ``score``,
    ``mean_score`` and the lowest ``p``; on a surface, ``structure``; and with ``names``, the
    ``peak_region`` and the ``regions`` that hold the largest proportions of the cluster.
    """
    features = np.flatnonzero(p_values <= alpha)
    features = features[
        np.argsort(-(np.abs(scores) if is_signed else scores)[features], kind="stable")
    ]
    labels, coordinates = features, np.empty((0, 3))
    if len(features):
        is_negative, adjacency = is_signed & (scores[features] < 0), space.adjacency
        labels = np.empty_like(features)
        labels[~is_negative] = label_clusters(features[~is_negative], adjacency)
        labels[is_negative] = -1 - label_clusters(features[is_negative], adjacency)
        labels = pd.factorize(labels)[0]
        coordinates = space.coordinates[features].round(1)
    members = pd.DataFrame(coordinates, columns=[*"xyz"]).assign(
        cluster=labels + 1, score=scores[features], p=p_values[features]
    )
    columns = {axis: (axis, "first") for axis in "xyz"}
    if (structures := space.structures)[0]:
        members["structure"], columns["structure"] = structures[features], ("structure", "first")
    columns |= {"n_features": ("score", "size"), "score": ("score", "first")}
    columns |= {"mean_score": ("score", "mean"), "p": ("p", "min")}
    if names is not None:
        members["name"] = names[features]
        columns |= {"peak_region": ("name", "first"), "regions": ("name", format_overlap)}  # type: ignore[dict-item]
    return members.groupby("cluster").agg(**columns).reset_index()


def format_overlap(names: np.ndarray | pd.Series) -> str:
    """List the most frequent of the features' region ``names``, with their proportions."""
    proportions = pd.Series(names).value_counts(normalize=True).drop("", errors="ignore")
    largest = proportions.head(_MAX_NAME_COUNT).items()
    return ", ".join(f"{name} ({proportion:.0%})" for name, proportion in largest)
