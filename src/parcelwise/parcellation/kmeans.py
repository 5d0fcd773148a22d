"""Imperfect groups for the FGL paper's Table S1: k-means clusters of the voxels."""

__lazy_modules__ = ["sklearn.cluster"]

import numpy as np
from sklearn.cluster import KMeans

from parcelwise.core.matrix import Matrix, iter_row_blocks
from parcelwise.spaces.base import FeatureSpace

_MAX_MAP_COUNT = 1000


def compute_kmeans_parcels(
    X: Matrix, y: np.ndarray, space: FeatureSpace, n_clusters: int, features: str, seed: int
) -> np.ndarray:
    """Return (n_features,) zero-based cluster labels.

    Parameters
    ----------
    features : "values" or "profiles"
        Cluster voxels by their values in up to 1,000 training maps, or by their mean in each
        class together with their position, the two weighted equally.
    """
    if features == "values":
        points = X[:: -(-len(X) // _MAX_MAP_COUNT)].T
    else:
        class_weights = (np.unique(y)[:, None] == y).astype(np.float32)
        class_weights /= class_weights.sum(axis=1, keepdims=True)
        profiles = np.sum(
            [class_weights[:, rows] @ block for rows, block in iter_row_blocks(X)], axis=0
        ).T
        parts = (profiles, space.coordinates)
        points = np.hstack([part / np.sqrt(part.var(axis=0).sum()) for part in parts])
    labels = KMeans(n_clusters, random_state=seed).fit_predict(points)
    return np.unique(labels, return_inverse=True)[1]
