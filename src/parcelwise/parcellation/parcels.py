"""Ward parcels of training maps."""

from collections.abc import Sequence

import numpy as np

from parcelwise.core.matrix import Matrix, compute_column_moments, iter_column_blocks, take_rows
from parcelwise.parcellation.levels import resolve_levels
from parcelwise.parcellation.parcellation import Parcellation
from parcelwise.parcellation.ward import WardTree, ward_tree
from parcelwise.spaces.factory import SpaceLike, create_line_space

_MAX_MAP_COUNT = 2000
_MAX_DIMENSION = 200
_BLOCK_COLUMN_COUNT = 2000


def build_tree_from_maps(X: Matrix, space: SpaceLike, random_state: int | None = 0) -> WardTree:
    """Cluster standardised features by their values in the maps ``X``.

    A large ``X`` is subsampled and randomly projected, which approximately preserves the distances
    between features and bounds time and memory.
    """
    rng = np.random.default_rng(random_state)
    if len(X) > _MAX_MAP_COUNT:
        X = take_rows(X, np.sort(rng.choice(len(X), _MAX_MAP_COUNT, replace=False)))
    mean, std = np.array(compute_column_moments(X), np.float32)
    projection = None
    if len(X) > _MAX_DIMENSION:
        projection = np.linalg.qr(rng.standard_normal((len(X), _MAX_DIMENSION)))[0].T.astype("f4")
    # Column-major, as `merge_clusters` reads it, and filled in blocks that fit in the CPU cache.
    embedding = np.empty((min(len(X), _MAX_DIMENSION), X.shape[1]), np.float32, order="F")
    for columns, block in iter_column_blocks(X, 4 * len(X) * _BLOCK_COLUMN_COUNT):
        block = (block - mean[columns]) / std[columns]
        embedding[:, columns] = block if projection is None else projection @ block
    return ward_tree(embedding, space, overwrite=True)


def compute_ward_parcels(
    X: Matrix,
    space: SpaceLike | None,
    levels: Sequence[int] | None = None,
    random_state: int | None = 0,
) -> Parcellation:
    """Return nested Ward labels of the columns of ``X``, finest first.

    If ``space`` is None, each column is adjacent to the next.
    """
    if space is None:
        space = create_line_space(X.shape[1])
    levels = resolve_levels(levels, X.shape[1])
    return build_tree_from_maps(X, space, random_state).cuts(levels)
