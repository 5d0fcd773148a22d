"""Threshold-free cluster enhancement on a graph (Smith and Nichols 2009, NeuroImage 44:83)."""

import numpy as np
from numba import njit
from scipy import sparse


def compute_tfce(heights: np.ndarray, adjacency: sparse.csr_array) -> np.ndarray:
    """Return the exact integral of extent**0.5 * height**2 under each positive height."""
    positive = np.flatnonzero(heights > 0)
    order = positive[np.argsort(-heights[positive])]
    return _integrate_clusters(heights, order, adjacency.indptr, adjacency.indices)


@njit(cache=True, nogil=True)
def _integrate_clusters(
    heights: np.ndarray, order: np.ndarray, indptr: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Add the nodes to a union-find forest in ``order`` of descending height.

    A node's integral is the sum of ``increments`` from it to its root. Each root assumes that its
    cluster keeps its size down to height 0, and a merge corrects that for both clusters.
    """
    parents, sizes = np.full(len(heights), -1, np.int32), np.ones(len(heights), np.int32)
    increments = np.zeros(len(heights))
    for node in order:
        root = parents[node] = node
        increments[node] = remainder = float(heights[node]) ** 3 / 3
        for other in indices[indptr[node] : indptr[node + 1]]:
            if parents[other] < 0:
                continue
            while parents[other] != other:
                other = parents[other]
            if other == root:
                continue
            child, root = (other, root) if sizes[other] <= sizes[root] else (root, other)
            extent = np.sqrt(sizes[root] + sizes[child])
            increments[root] += remainder * (extent - np.sqrt(sizes[root]))
            increments[child] += remainder * (extent - np.sqrt(sizes[child])) - increments[root]
            parents[child] = root
            sizes[root] += sizes[child]
    integrals = increments.copy()
    for node in order:
        ancestor = node
        while parents[ancestor] != ancestor:
            ancestor = parents[ancestor]
            integrals[node] += increments[ancestor]
    return integrals
