"""Feature grouping as a stochastic regulariser (Aydore et al., 2018)."""

from functools import partial

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Generator, Tensor
from torch.linalg import vector_norm
from tqdm import trange

from parcelwise.core.matrix import Matrix
from parcelwise.models.networks.dense import Dense
from parcelwise.models.networks.indexing import sum_by_label
from parcelwise.models.networks.models import Network
from parcelwise.parcellation.parcellation import Parcellation
from parcelwise.spaces.base import FeatureSpace


def compute_rena_labels(X: np.ndarray, adjacency: sparse.csr_array, n_clusters: int) -> np.ndarray:
    """Cluster the columns of ``X`` by ReNA (Hoyos-Idrobo et al., 2019), on any graph.

    Each round merges every cluster with its most similar neighbour. The last round keeps only the
    shortest of these edges. Connected components of ``adjacency`` never merge.
    """
    means, labels = np.ascontiguousarray(X.T), np.arange(X.shape[1])
    while len(means) > n_clusters and (edges := np.array(sparse.triu(adjacency, 1).nonzero())).size:
        differences = means[edges[0]]
        differences -= means[edges[1]]
        edges = edges[:, np.vecdot(differences, differences).argsort(stable=True)]
        # Ties are ordered, so the nearest-neighbour edges have no cycle and each is one merge.
        nearest = np.unique(np.unique_all(edges.T).indices // 2)[: len(means) - n_clusters]
        forest = sparse.coo_array((np.ones(len(nearest)), edges[:, nearest]), adjacency.shape)
        merged = connected_components(forest, directed=False)[1]
        averaging = Parcellation([merged]).build_mean_operator().astype(X.dtype)
        means, labels = averaging @ means, merged[labels]
        adjacency = averaging @ adjacency @ averaging.T
    return labels


def compute_rena_bank(
    X: Matrix, space: FeatureSpace, n_groupings: int, n_clusters: int, n_rows: int, rng: Generator
) -> Tensor:
    """Return (n_groupings, n_features) labels, each row from ReNA on ``n_rows`` random rows."""
    bank, adjacency = np.empty((n_groupings, X.shape[1]), np.int32), space.adjacency
    for index in trange(n_groupings, desc="Clustering", unit="grouping", delay=2, leave=False):
        rows = torch.randperm(len(X), generator=rng)[:n_rows].sort().values.numpy()
        bank[index] = compute_rena_labels(X[rows], adjacency, n_clusters)
    return torch.from_numpy(bank)


class GroupedLogistic(Network):
    """Logistic regression trained on ΦᵀΦx, with a Φ drawn from the bank at each step.

    Φ has one row per cluster, which is 1/√size on its voxels. Prediction uses ``x`` itself.
    """

    is_affine = True
    bank: Tensor

    def __init__(self, bank: Tensor, n_classes: int, weight_norm: bool, rng: Generator) -> None:
        super().__init__()
        self.register_buffer("bank", bank)
        self.n_clusters = int(bank.max()) + 1
        self.dense = Dense(bank.shape[1], n_classes, weight_norm, rng)
        self.seed = rng.initial_seed()

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(x)

    def draw_labels(self, step: int) -> Tensor:
        """Return the clustering that a training step uses."""
        return self.bank[np.random.default_rng([self.seed, step]).integers(len(self.bank))].long()

    def draw_step_inputs(self, step: int) -> tuple[Tensor, ...]:
        return (self.draw_labels(step),)

    def compute_training_scores(self, x: Tensor, *step_inputs: Tensor) -> Tensor:
        weight = self.dense.weight
        pool = partial(sum_by_label, labels=step_inputs[0], label_count=self.n_clusters)
        # W ΦᵀΦx = (W Φᵀ)(Φx), with both factors of 1/√size applied to x.
        means = pool(x).div_(pool(torch.ones_like(x[:1])).clamp_(min=1))
        scores = pool(weight) @ means.T
        if self.dense.gain is not None:
            scores = scores * self.dense.gain / vector_norm(weight, dim=1, keepdim=True)
        return scores.T + self.dense.bias
