"""Dividing locations into tiles: nearby locations, whose features are read and solved together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from parcelwise.core.matrix import BLOCK_BYTES, Matrix, MatrixView, iter_slices
from parcelwise.model_selection.splits import Split

# The most outcomes that are predicted at once, so that memory does not grow with permutations.
OUTCOME_CHUNK_SIZE = 256
# Enough for a thread pool, and independent of its size, so that the scores are too.
_MIN_TILE_COUNT = 32


@dataclass(frozen=True, eq=False)
class Tile:
    """Locations, and the splits that preprocess their features identically.

    Attributes
    ----------
    X : (n_samples, n_features) values; a view if one location's exceed the memory limit
    membership : (n_locations, n_features) sparse matrix
    splits : rows of ``X``, keyed by the index of the split
    """

    X: Matrix
    membership: sparse.csr_array
    splits: dict[int, Split]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.membership.indptr)

    def list_members(self) -> list[np.ndarray]:
        """Return the columns of ``X`` for each location."""
        return np.split(self.membership.indices, self.membership.indptr[1:-1])

    def find_subtracted_rows(self, split: Split) -> np.ndarray:
        """Return the rows outside the training set, if subtracting them from a total is cheaper."""
        is_rest = np.ones(len(self.X), bool)
        is_rest[split.train] = False
        has_no_repeats = len(split.train) + is_rest.sum() == len(is_rest)
        is_cheaper = len(self.splits) > 1 and len(is_rest) < 2 * len(split.train)
        return np.flatnonzero(is_rest & has_no_repeats & is_cheaper)

    def pad_locations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Xᵀ in float64 above a row of zeros, and equally many rows of it per location."""
        features = np.zeros((self.X.shape[1] + 1, len(self.X)))
        features[:-1] = self.X[:].T
        members = np.full((len(self.sizes), max(1, self.sizes.max())), -1)
        members[np.arange(members.shape[1]) < self.sizes[:, None]] = self.membership.indices
        return features, members


@dataclass(frozen=True, eq=False)
class Predictions:
    """The (n_locations, n_test, n_outcomes) ``values`` of a split, for a slice of the outcomes."""

    split: int
    outcomes: slice
    values: np.ndarray


def iter_outcome_chunks(outcome_count: int, class_count: int) -> Iterator[slice]:
    """Chunks are smaller for many classes, and are a multiple of the SIMD width."""
    size = min(OUTCOME_CHUNK_SIZE, 16 * max(1, 64 // max(1, class_count)))
    return iter_slices(outcome_count, 1, size)


def partition_locations(
    membership: sparse.csr_array,
    coordinates: np.ndarray | None,
    splits: Sequence[Split],
    outcome_count: int,
    max_size: int,
) -> list[np.ndarray]:
    """Return the rows of ``membership`` in each tile, which has ``max_size`` or fewer."""
    sizes = np.diff(membership.indptr)
    train_count = max(len(split.train) for split in splits)
    test_count = max(len(split.test) for split in splits)
    # The larger of a location's features and training samples is eliminated from its system.
    orders = np.minimum(sizes, train_count)
    chunk_size = min(outcome_count, OUTCOME_CHUNK_SIZE)
    location_bytes = 4 * (orders + test_count) * np.minimum(orders, 4 * outcome_count + 8)
    location_bytes += 4 * test_count * chunk_size + 16 * outcome_count
    feature_bytes = 4 * (train_count + test_count) + 16 * chunk_size

    def iter_halves(rows: np.ndarray) -> Iterator[np.ndarray]:
        if len(rows) <= max_size:
            feature_count = len(find_features(membership[rows]))
            byte_count = location_bytes[rows].sum() + feature_bytes * feature_count
            if len(rows) == 1 or byte_count <= BLOCK_BYTES:
                yield rows
                return
        for half in np.split(rows, [len(rows) // 2]):
            yield from iter_halves(half)

    max_size = min(max_size, max(8, len(sizes) // _MIN_TILE_COUNT))
    tiles: list[np.ndarray] = []
    for is_selected in (sizes >= train_count, (sizes > 0) & (sizes < train_count)):
        if len(rows := np.flatnonzero(is_selected)):
            if coordinates is not None:
                # Halving the leaf order of a k-d tree gives compact tiles, with shared features.
                middles = membership.indices[membership.indptr[rows] + sizes[rows] // 2]
                rows = rows[KDTree(coordinates[middles], leafsize=8).indices]
            tiles += iter_halves(rows)
    return tiles


def find_features(membership: sparse.csr_array) -> np.ndarray:
    """Return the features that belong to any location."""
    is_member = np.zeros(membership.shape[1], bool)
    is_member[membership.indices] = True
    return np.flatnonzero(is_member)


def iter_tiles(
    membership: sparse.csr_array, views: Sequence[MatrixView], splits: Sequence[Split]
) -> Iterator[Tile]:
    """Read each split's features from its view, joining consecutive splits if they are equal."""
    features, tile = find_features(membership), None
    previous_view, previous_columns = None, features[:0]
    for index, (view, split) in enumerate(zip(views, splits, strict=True)):
        if tile and view is previous_view:
            tile.splits[index] = split
            continue
        positions = np.searchsorted(view.columns, features).clip(max=len(view.columns) - 1)
        columns = features[view.columns[positions] == features]
        X: Matrix = replace(view, columns=columns)
        is_resident = 4 * len(X) * len(columns) <= BLOCK_BYTES
        X = X[:] if is_resident else X
        is_comparable = is_resident and np.array_equal(columns, previous_columns)
        if tile and is_comparable and np.array_equal(X, tile.X):
            tile.splits[index] = split
        else:
            if tile:
                yield tile
            tile = Tile(X, membership[:, columns], {index: split})
            if not len(columns):
                # One unused feature spares the solvers arrays without columns.
                empty_membership = sparse.csr_array((membership.shape[0], 1), dtype=bool)
                tile = Tile(np.zeros((len(X), 1), np.float32), empty_membership, tile.splits)
        previous_view, previous_columns = view, columns
    if tile:
        yield tile
