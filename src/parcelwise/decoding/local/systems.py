"""The penalised linear systems of a tile, one for each location and split.

Let X be a location's training rows and T its test rows, both minus the training mean.

=============  ===========  =====  =========================
Form           G = LLᵀ      P      B, for centred outcomes A
=============  ===========  =====  =========================
feature space  XᵀX + λI     T      XᵀA
sample space   XXᵀ + λI     TXᵀ    A
=============  ===========  =====  =========================

In both forms, ridge predicts PG⁻¹B. G and P do not depend on the outcomes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from parcelwise.core.matrix import iter_slices
from parcelwise.decoding.local.batched import LANE_COUNT, compute_penalty, solve_in_lanes
from parcelwise.decoding.local.tiles import Tile
from parcelwise.model_selection.splits import Split

# Above this order, the matrices of all lanes exceed the cache, and LAPACK is faster.
_MAX_LANE_ORDER = 288


@dataclass(frozen=True, eq=False)
class Solutions:
    """float32 arrays, padded with zeros.

    Attributes
    ----------
    decisions : (n_splits, n_locations, n_test, n_columns) PG⁻¹B
    whitened : (n_splits, n_locations, order, n_columns) L⁻¹B; ``order`` is 0 unless requested
    """

    decisions: np.ndarray
    whitened: np.ndarray


def get_order(tile: Tile, is_dual: bool) -> int:
    """Return the size of the largest G."""
    if is_dual:
        return max(len(split.train) for split in tile.splits.values())
    return max(1, int(tile.sizes.max()))


def solve_systems(
    tile: Tile, is_dual: bool, alpha: float, rhs: np.ndarray | None, with_whitened: bool
) -> Solutions:
    """Solve for each location and split of ``tile``.

    Parameters
    ----------
    is_dual : whether to use the sample-space form
    alpha : the penalty λ, or 0 for one that is proportional to the trace of G
    rhs : B, as (n_splits, n_features or n_train, n_columns) values; None for the identity
    """
    splits, order = list(tile.splits.values()), get_order(tile, is_dual)
    column_count = order if rhs is None else rhs.shape[2]
    shape, test_count = (len(splits), len(tile.sizes)), max(len(split.test) for split in splits)
    solutions = Solutions(
        np.zeros((*shape, test_count, column_count), np.float32),
        np.zeros((*shape, order * with_whitened, column_count), np.float32),
    )
    is_batched = order <= _MAX_LANE_ORDER and 2 * len(tile.sizes) >= LANE_COUNT
    if is_batched and 8 * LANE_COUNT * len(tile.X) * tile.sizes.max() <= 2**27:
        solve_in_lanes(tile, is_dual, alpha, rhs, solutions.decisions, solutions.whitened)
        return solutions
    iter_systems = _iter_sample_systems if is_dual else _iter_feature_systems
    for location, members in enumerate(tile.list_members()):
        # A location whose features this tile lacks has solutions of 0.
        systems = iter_systems(tile, members, splits) if is_dual or len(members) else ()
        for index, (G, P, total) in enumerate(systems):
            train_count = len(splits[index].train)
            penalty = compute_penalty(alpha, np.trace(G), total, len(members), train_count)
            G.flat[:: len(G) + 1] += penalty
            rows = slice(len(G)) if is_dual else members
            Z, decisions = _solve_in_place(G, P, None if rhs is None else rhs[index, rows])
            if with_whitened:
                solutions.whitened[index, location, : len(G), : Z.shape[1]] = Z
            solutions.decisions[index, location, : len(P), : Z.shape[1]] = decisions
    return solutions


def _solve_in_place(
    G: np.ndarray, P: np.ndarray, B: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return L⁻¹B and PG⁻¹B. They overwrite G and P, which take gigabytes for a large region."""
    # LAPACK copies any array that is not column-major.
    L = cholesky(G.T, lower=True, overwrite_a=True, check_finite=False)
    if B is None:
        Z = dtrtri(L, lower=True, overwrite_c=True)[0]
        whitened_tests = dtrmm(1, Z, P.T, lower=True, overwrite_b=True)
        return Z, dtrmm(1, Z, whitened_tests, lower=True, trans_a=True, overwrite_b=True).T
    Z = solve_triangular(L, B, lower=True, check_finite=False)
    if len(P) < Z.shape[1]:
        return Z, solve_triangular(L, P.T, lower=True, check_finite=False).T @ Z
    return Z, P @ solve_triangular(L, Z, "T", lower=True, check_finite=False)


type Systems = Iterator[tuple[np.ndarray, np.ndarray, float]]


def _iter_feature_systems(tile: Tile, members: np.ndarray, splits: list[Split]) -> Systems:
    """Yield G without its penalty, P, and the sum of squares that bounds G's rounding error."""
    X = tile.X
    X = X[:, members] if isinstance(X, np.ndarray) else replace(X, columns=X.columns[members])
    origin = X[splits[0].train[:1]][0].astype(np.float64)

    def compute_moments(selection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gram, sums = np.zeros((len(members),) * 2), np.zeros(len(members))
        for block in iter_slices(len(selection), 8 * len(members)):
            values = X[selection[block]] - origin
            gram += values.T @ values
            sums += values.sum(axis=0)
        return gram, sums

    totals = None
    for split in splits:
        rest = tile.find_subtracted_rows(split)
        gram, sums = compute_moments(rest if len(rest) else split.train)
        squares = np.trace(gram)
        if len(rest):
            totals = totals or compute_moments(np.arange(len(X)))
            gram, sums, squares = totals[0] - gram, totals[1] - sums, np.trace(totals[0])
        mean = sums / len(split.train)
        gram -= np.outer(mean, sums)
        yield gram, X[split.test] - (origin + mean), squares


def _iter_sample_systems(tile: Tile, members: np.ndarray, splits: list[Split]) -> Systems:
    kernel = np.zeros((len(tile.X),) * 2)
    for block in iter_slices(len(members), 8 * len(tile.X)):
        X = tile.X[:, members[block]].astype(np.float64)
        X -= X[splits[0].train[0]]
        kernel += X @ X.T
    for split in splits:
        G, P = (kernel[np.ix_(rows, split.train)] for rows in (split.train, split.test))
        means = G.mean(axis=0)
        for products in (G, P):
            products -= means
            products -= products.mean(axis=1, keepdims=True)
        yield G, P, np.trace(kernel)
