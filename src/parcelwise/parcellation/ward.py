"""Ward clustering constrained by the adjacency graph of a space, and its nested cuts."""

__lazy_modules__ = ["parcelwise.parcellation.merging", "scipy.spatial"]

from collections.abc import Sequence
from dataclasses import dataclass
from zipfile import BadZipFile

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.parcellation.levels import check_levels
from parcelwise.parcellation.merging import merge_clusters
from parcelwise.parcellation.parcellation import Parcellation
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import SpaceLike, load_space, restore_space

FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class WardTree:
    """A cluster hierarchy over the features of a space.

    Attributes
    ----------
    children : (n_features - n_components, 2) array
        The merges in order, in scikit-learn's format: row ``i`` forms node ``n_features + i``.
    bridges : (n_components - 1, 3) array
        For each connected component except the largest, smallest first: one of its features, the
        nearest feature of a larger component, and its size.
    space : FeatureSpace
    """

    children: np.ndarray
    bridges: np.ndarray
    space: FeatureSpace

    @property
    def n_voxels(self) -> int:
        return self.space.n_features

    @property
    def n_components(self) -> int:
        return len(self.bridges) + 1

    def cut(self, n_parcels: int) -> np.ndarray:
        """Return (n_features,) zero-based labels. Any two cuts are nested.

        Parcels are connected if ``n_parcels >= n_components``. Otherwise, the smallest connected
        components are merged with their nearest larger component.
        """
        check_levels([n_parcels], self.n_voxels)
        n_bridges = max(0, self.n_components - n_parcels)
        return self._compute_labels(self.n_voxels - n_parcels - n_bridges, n_bridges)

    def cuts(self, levels: Sequence[int]) -> Parcellation:
        """Return nested labels for several parcel counts, finest first.

        The labels equal those of :meth:`cut`, unless a level is below ``n_components``. Then all
        small components are merged with their nearest parcel, as far as nesting allows, so that
        the large components remain subdivided.
        """
        check_levels(levels, self.n_voxels)
        parcels, n_merges = Parcellation(), 0
        for n_parcels in sorted(levels, reverse=True):
            n_links, n_bridges = self.n_voxels - n_parcels, 0
            if n_parcels < self.n_components:
                n_small = int((self.bridges[:, 2] < self.n_voxels / n_parcels).sum())
                n_bridges = max(min(n_small, n_links - n_merges), self.n_components - n_parcels)
            n_merges = n_links - n_bridges
            parcels.append(self._compute_labels(n_merges, n_bridges))
        return parcels

    def _compute_labels(self, n_merges: int, n_bridges: int) -> np.ndarray:
        n_nodes = self.n_voxels + n_merges
        parents = np.repeat(np.arange(self.n_voxels, n_nodes), 2)
        sources = np.concatenate([self.children[:n_merges].ravel(), self.bridges[:n_bridges, 0]])
        targets = np.concatenate([parents, self.bridges[:n_bridges, 1]])
        graph = sparse.coo_array((np.ones(len(sources)), (sources, targets)), (n_nodes, n_nodes))
        return connected_components(graph, directed=False)[1][: self.n_voxels].astype(np.int64)

    def save(self, path: PathLike) -> None:
        """Write the tree and its space as a ``.npz`` file without pickles."""
        with open_atomic_output(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                children=self.children.astype(np.int32),
                bridges=self.bridges,
                allow_pickle=False,
                **self.space.to_arrays(),
            )

    @classmethod
    def load(cls, path: PathLike) -> WardTree:
        """Read a tree that :meth:`save` wrote."""
        try:
            with np.load(path) as file:
                arrays = dict(file)
            version = int(arrays["format_version"])
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} is corrupt or is not a tree. Build it again.") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer parcelwise. Upgrade to read it.")
        space = restore_space(arrays)
        return cls(arrays["children"].astype(np.int64), arrays["bridges"], space)


def ward_tree(X: np.ndarray, mask_img: SpaceLike, *, overwrite: bool = False) -> WardTree:
    """Cluster the features of a space, merging only adjacent clusters.

    Within each connected component, the merges are those of ``sklearn.cluster.ward_tree``.

    Parameters
    ----------
    X : (n_observations, n_features) array
    mask_img : path, nibabel image or FeatureSpace
    overwrite : bool
        Use ``X`` as the working buffer if it is in Fortran order, which saves a copy. A float32
        ``X`` is then clustered in float32, which is faster but can reorder nearly tied merges.
    """
    space, X = load_space(mask_img), np.asarray(X)
    if X.ndim != 2 or X.shape[1] != space.n_features or not len(X):
        raise InputError(
            f"X has shape {X.shape}, but must be (n_observations, {space.n_features})."
        )
    if not np.isfinite(X).all():
        raise InputError("X contains NaN or infinite values. Replace them, as `load_maps` does.")
    graph = space.adjacency
    dtype = np.float32 if overwrite and X.dtype == np.float32 else np.float64
    centroids = np.array(X.T, dtype, order="C", copy=None if overwrite else True)
    children = merge_clusters(centroids, graph.indptr.astype("i4"), graph.indices.astype("i4"))
    is_connected = len(children) == space.n_features - 1
    bridges = np.empty((0, 3), int) if is_connected else _find_bridges(graph, space)
    return WardTree(children, bridges, space)


def _find_bridges(graph: sparse.csr_array, space: FeatureSpace) -> np.ndarray:
    """Return `WardTree.bridges`: the shortest link from each component to a larger one."""
    n_components, component_labels = connected_components(graph, directed=False)
    sizes = np.bincount(component_labels)
    size_order = np.argsort(-sizes, kind="stable")
    # The nearest features of two components are on their boundaries.
    boundary = space.boundary
    ranks = np.argsort(size_order)[component_labels[boundary]]
    points = space.coordinates[boundary]
    min_distances, nearest_indices = np.full(len(boundary), np.inf), np.zeros(len(boundary), int)
    # Each iteration queries the smaller half of a rank range against the larger, then bisects it.
    stack = [(0, n_components, np.arange(len(boundary)))]
    while stack:
        low, high, members = stack.pop()
        if high - low > 1:
            middle = (low + high) // 2
            larger, smaller = members[ranks[members] < middle], members[ranks[members] >= middle]
            distances, indices = KDTree(points[larger]).query(points[smaller])
            is_closer = distances < min_distances[smaller]
            min_distances[smaller[is_closer]] = distances[is_closer]
            nearest_indices[smaller[is_closer]] = larger[indices[is_closer]]
            stack += [(low, middle, larger), (middle, high, smaller)]
    order = np.lexsort((min_distances, ranks))
    endpoints = order[np.searchsorted(ranks[order], np.arange(n_components - 1, 0, -1))]
    sources, targets = boundary[endpoints], boundary[nearest_indices[endpoints]]
    return np.column_stack([sources, targets, sizes[size_order[:0:-1]]])
