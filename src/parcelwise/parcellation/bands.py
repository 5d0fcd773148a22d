"""Nested parcellations, and the orthogonal bands of spatial scale between them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from parcelwise.core.errors import InputError


class ScaleBands:
    """The voxels and zero or more nested parcellations of them, finest first.

    Band 0 of a map is its residual from the finest parcel means, band 1 is those means minus the
    next level's, and the last band is the coarsest means. The bands sum to the map.

    Parameters
    ----------
    parcels : sequence of (n_voxels,) label arrays
        A parcel that overlaps several coarser parcels is split between them. A level that does
        not subdivide the next is dropped.

    Attributes
    ----------
    labels : list of (n_voxels,) arrays
    bases : list of sparse (n_parcels, n_voxels) arrays
        One constant row of unit norm per parcel.
    coarsenings : list of sparse arrays
        From the finest parcels' coordinates to those of each coarser level.
    names, band_sizes : one entry per band
    """

    def __init__(self, parcels: Sequence[np.ndarray], n_voxels: int) -> None:
        self.labels: list[np.ndarray] = []
        nested_labels, parcel_counts = np.zeros(n_voxels, int), [0]
        for labels in sorted(_renumber_labels(parcels, n_voxels), key=np.max):
            nested_labels = np.unique(labels * n_voxels + nested_labels, return_inverse=True)[1]
            if parcel_counts[0] < nested_labels.max() + 1 < n_voxels:
                self.labels.insert(0, nested_labels)
                parcel_counts.insert(0, int(nested_labels.max()) + 1)
        self.bases = [_build_basis(labels) for labels in self.labels]
        self.coarsenings = [(basis @ self.bases[0].T).tocsc() for basis in self.bases[1:]]
        self.names = ["voxels", *(f"{count} parcels" for count in parcel_counts[:-1])]
        self.band_sizes = np.array(
            [fine - coarse for fine, coarse in pairwise([n_voxels, *parcel_counts])]
        )

    def compute_parcel_means(self, values: np.ndarray, level: int) -> np.ndarray:
        """Replace each value of an (n_voxels,) map by the mean of its parcel."""
        basis = self.bases[level]
        return basis.T @ (basis @ values)


def _renumber_labels(parcels: Sequence[np.ndarray], n_voxels: int) -> list[np.ndarray]:
    for labels in parcels:
        if np.shape(labels) != (n_voxels,):
            raise InputError(
                f"`parcels` must be a list of arrays with one label for each of the {n_voxels} "
                f"voxels, but contains one of shape {np.shape(labels)}."
            )
    return [np.unique(labels, return_inverse=True)[1] for labels in parcels]


def _build_basis(labels: np.ndarray) -> sparse.csc_array:
    values = (np.bincount(labels) ** -0.5).astype(np.float32)[labels]
    return sparse.csc_array((values, (labels, np.arange(len(labels)))))
