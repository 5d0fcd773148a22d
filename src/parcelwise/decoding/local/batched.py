"""The small systems of `systems`, solved for several locations at once: one in each SIMD lane.

A Cholesky factorisation of order 33 is too small for LAPACK to vectorise. The last axis of every
work array here is the lane, and locations with fewer features are padded with zeros.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit

from parcelwise.decoding.local.tiles import Tile
from parcelwise.models.networks.simd import (
    add_to_row,
    create_zeros,
    encode_width,
    load_row,
    store_row,
)

LANE_COUNT = 8
# `_multiply_rows` reads this many rows at once, so work arrays have as many spare rows.
_ROW_BLOCK = 4
# The samples whose products are accumulated at once, so that they remain in the cache.
_SAMPLE_BLOCK = 32
# Up to this many folds, their Gram matrices are kept, and their sum is the total.
_MAX_PART_COUNT = 12


@njit(cache=True, nogil=True)
def compute_penalty(
    alpha: float, trace: float, total: float, feature_count: int, train_count: int
) -> float:
    """Return λ, given the training scatter's ``trace`` and the ``total`` it was subtracted from."""
    if trace <= 1e-12 * total:
        # The features are constant in the training set, so the weights must vanish.
        return 1e100
    if alpha > 0:
        # A smaller penalty than the rounding error would leave G indefinite.
        return max(alpha, 1e-13 * total)
    return trace * (1 / feature_count + 1 / train_count)


def solve_in_lanes(
    tile: Tile,
    is_dual: bool,
    alpha: float,
    rhs: np.ndarray | None,
    decisions: np.ndarray,
    whitened: np.ndarray,
) -> None:
    """Fill the arrays of `systems.Solutions`."""
    X, splits = np.asarray(tile.X), list(tile.splits.values())
    # The last feature is the padding.
    features = np.zeros((X.shape[1] + 1, len(X)), np.float32)
    # Subtracting a sample avoids cancellation where the mean far exceeds the standard deviation.
    features[:-1] = (X - X[splits[0].train[0]]).T
    trains, tests = [split.train for split in splits], [split.test for split in splits]
    solve: Callable[..., None] = _solve_sample_systems
    if not is_dual:
        rests = [tile.find_subtracted_rows(split) for split in splits]
        is_partition = np.array_equal(np.sort(np.concatenate(rests)), np.arange(len(X)))
        part_count = len(splits) if is_partition and len(splits) <= _MAX_PART_COUNT else 0
        solve = partial(_solve_feature_systems, _pack_rows(rests), part_count)
    solve(
        features,
        tile.membership.indptr.astype(np.intp),
        tile.membership.indices.astype(np.intp),
        np.argsort(tile.sizes, kind="stable"),
        *(_pack_rows(rows) for rows in (trains, tests)),
        float(alpha),
        np.empty((0, 0, 0), np.float32) if rhs is None else rhs,
        decisions,
        whitened,
        encode_width(LANE_COUNT),
    )


def _pack_rows(row_sets: list[np.ndarray]) -> np.ndarray:
    """Return an array whose rows hold the size of a set, and then its elements."""
    packed = np.zeros((len(row_sets), 1 + max(map(len, row_sets))), np.intp)
    for target, rows in zip(packed, row_sets, strict=True):
        target[: 1 + len(rows)] = np.append(len(rows), rows)
    return packed


@njit(cache=True, inline="always")
def _unpack_rows(packed: np.ndarray, index: int) -> np.ndarray:
    return packed[index, 1 : 1 + packed[index, 0]]


@njit(cache=True, nogil=True, error_model="numpy")
def _solve_feature_systems(
    rests: np.ndarray,
    part_count: int,
    features: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    by_size: np.ndarray,
    trains: np.ndarray,
    tests: np.ndarray,
    alpha: float,
    rhs: np.ndarray,
    decisions: np.ndarray,
    whitened: np.ndarray,
    width: np.ndarray,
) -> None:
    """A training set's Gram matrix is the total minus that of its ``rests``, if it has any."""
    sample_count, column_count = features.shape[1], decisions.shape[3]
    max_size = indptr[by_size[-1] + 1] - indptr[by_size[-1]]
    # The last feature is the constant 1, whose products are the sums of the others.
    values = np.zeros((sample_count, max_size + 1, LANE_COUNT))
    scratch = np.zeros((max_size + 1 + _ROW_BLOCK, _SAMPLE_BLOCK + 1, LANE_COUNT))
    parts = np.zeros((part_count + 1, max_size + 1 + _ROW_BLOCK, max_size + 1, LANE_COUNT))
    total = parts[part_count]
    system = np.zeros((max_size + 1 + column_count + _ROW_BLOCK, max_size + 1, LANE_COUNT))
    test_rows = np.zeros((decisions.shape[2], max_size, LANE_COUNT))
    means, squares = np.zeros((1, max_size, LANE_COUNT)), np.zeros(LANE_COUNT)
    all_rows = np.arange(sample_count)
    for start in range(0, len(by_size), LANE_COUNT):
        locations = by_size[start : start + LANE_COUNT]
        size = _gather_lanes(features, indptr, indices, locations, values)
        for row in range(sample_count):
            store_row(values, (row, size), create_zeros(values, width) + 1.0)
        _add_triangles(total, -1.0, total, total, size + 1, width)
        for split in range(part_count):
            part, rest = parts[split], _unpack_rows(rests, split)
            _add_triangles(part, -1.0, part, part, size + 1, width)
            _add_products(values, rest, size + 1, 1.0, scratch, part, width)
            _add_triangles(total, 1.0, part, total, size + 1, width)
        if rests.shape[1] > 1 and not part_count:
            _add_products(values, all_rows, size + 1, 1.0, scratch, total, width)
        for split in range(len(trains)):
            train, rest = _unpack_rows(trains, split), _unpack_rows(rests, split)
            if part_count:
                _add_triangles(total, -1.0, parts[split], system, size + 1, width)
            else:
                _add_triangles(total, 0.0 if len(rest) else -1.0, total, system, size + 1, width)
                rows, sign = (rest, -1.0) if len(rest) else (train, 1.0)
                _add_products(values, rows, size + 1, sign, scratch, system, width)
            _compute_traces(total if len(rest) else system, size, squares)
            for i in range(size):
                mean = load_row(system, (size, i), width) * (1 / len(train))
                store_row(means, (0, i), mean * -1.0)
                for j in range(i + 1):
                    add_to_row(system, (i, j), load_row(system, (size, j), width) * (mean * -1.0))
            test = _unpack_rows(tests, split)
            for i in range(len(test)):
                for j in range(size):
                    value = load_row(values, (test[i], j), width) + load_row(means, (0, j), width)
                    store_row(test_rows, (i, j), value)
            _set_identity(system, size, column_count, 0.0 if len(rhs) else 1.0, width)
            for lane in range(len(locations) if len(rhs) else 0):
                first = indptr[locations[lane]]
                for j in range(indptr[locations[lane] + 1] - first):
                    for column in range(column_count):
                        system[size + column, j, lane] = rhs[split, indices[first + j], column]
            _add_penalties(system, size, alpha, squares, indptr, locations, len(train))
            _solve_systems(
                system,
                size,
                test_rows,
                len(test),
                locations,
                decisions[split],
                whitened[split],
                width,
            )


@njit(cache=True, nogil=True, error_model="numpy")
def _solve_sample_systems(
    features: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    by_size: np.ndarray,
    trains: np.ndarray,
    tests: np.ndarray,
    alpha: float,
    rhs: np.ndarray,
    decisions: np.ndarray,
    whitened: np.ndarray,
    width: np.ndarray,
) -> None:
    sample_count, column_count, max_order = (
        features.shape[1],
        decisions.shape[3],
        trains.shape[1] - 1,
    )
    max_size = indptr[by_size[-1] + 1] - indptr[by_size[-1]]
    values = np.zeros((sample_count + _ROW_BLOCK, max_size | 1, LANE_COUNT))
    kernel = np.zeros((sample_count + _ROW_BLOCK, sample_count | 1, LANE_COUNT))
    system = np.zeros((max_order + column_count + _ROW_BLOCK, max_order | 1, LANE_COUNT))
    test_rows = np.zeros((decisions.shape[2], max_order | 1, LANE_COUNT))
    means, squares = np.zeros((1, sample_count, LANE_COUNT)), np.zeros(LANE_COUNT)
    for start in range(0, len(by_size), LANE_COUNT):
        locations = by_size[start : start + LANE_COUNT]
        size = _gather_lanes(features, indptr, indices, locations, values)
        _add_triangles(kernel, -1.0, kernel, kernel, sample_count, width)
        for first in range(0, size, _SAMPLE_BLOCK):
            stop = min(first + _SAMPLE_BLOCK, size)
            _add_row_products(values, sample_count, first, stop, 1.0, kernel, width)
        for i in range(sample_count):
            for j in range(i):
                store_row(kernel, (j, i), load_row(kernel, (i, j), width))
        _compute_traces(kernel, sample_count, squares)
        for split in range(len(trains)):
            train, test = _unpack_rows(trains, split), _unpack_rows(tests, split)
            order = len(train)
            grand_mean = create_zeros(kernel, width)
            for i in range(sample_count):
                mean = create_zeros(kernel, width)
                for j in train:
                    mean += load_row(kernel, (i, j), width)
                store_row(means, (0, i), mean * (-1 / order))
            for i in train:
                grand_mean += load_row(means, (0, i), width) * (-1 / order)
            for i in range(order + len(test)):
                row = train[i] if i < order else test[i - order]
                target, index = (system, i) if i < order else (test_rows, i - order)
                offset = grand_mean + load_row(means, (0, row), width)
                for j in range(min(i + 1, order)):
                    value = load_row(kernel, (row, train[j]), width) + offset
                    store_row(target, (index, j), value + load_row(means, (0, train[j]), width))
            _set_identity(system, order, column_count, 1.0, width)
            for column in range(column_count if len(rhs) else 0):
                for j in range(order):
                    value = create_zeros(system, width) + rhs[split, j, column]
                    store_row(system, (order + column, j), value)
            _add_penalties(system, order, alpha, squares, indptr, locations, order)
            _solve_systems(
                system,
                order,
                test_rows,
                len(test),
                locations,
                decisions[split],
                whitened[split],
                width,
            )


@njit(cache=True, nogil=True)
def _gather_lanes(
    features: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    locations: np.ndarray,
    out: np.ndarray,
) -> int:
    """Copy each location's features into its lane, and return the size of the last and largest."""
    size = indptr[locations[-1] + 1] - indptr[locations[-1]]
    rows = np.empty(LANE_COUNT, np.uintp)
    for j in range(size):
        for lane in range(LANE_COUNT):
            location = locations[min(lane, len(locations) - 1)]
            is_member = indptr[location] + j < indptr[location + 1]
            rows[lane] = indices[indptr[location] + j] if is_member else len(features) - 1
        for lane in range(0, LANE_COUNT, 4):
            first, second, third, fourth = (
                rows[lane],
                rows[lane + 1],
                rows[lane + 2],
                rows[lane + 3],
            )
            for i in range(features.shape[1]):
                out[i, j, lane] = features[first, i]
                out[i, j, lane + 1] = features[second, i]
                out[i, j, lane + 2] = features[third, i]
                out[i, j, lane + 3] = features[fourth, i]
    return size


@njit(cache=True, nogil=True)
def _multiply_rows(
    A: np.ndarray, i: int, B: np.ndarray, j: int, start: int | np.intp, stop: int, width: np.ndarray
) -> tuple:
    """Return the products of four rows of ``A``, from row ``i``, with row ``j`` of ``B``."""
    first = second = third = fourth = create_zeros(A, width)
    for column in range(start, stop):
        factor = load_row(B, (j, column), width)
        first += load_row(A, (i, column), width) * factor
        second += load_row(A, (i + 1, column), width) * factor
        third += load_row(A, (i + 2, column), width) * factor
        fourth += load_row(A, (i + 3, column), width) * factor
    return first, second, third, fourth


@njit(cache=True, nogil=True)
def _add_row_products(
    A: np.ndarray,
    count: int,
    start: int | np.intp,
    stop: int,
    sign: float,
    out: np.ndarray,
    width: np.ndarray,
) -> None:
    """Add ``sign * A[:count, start:stop] @ A[:count, start:stop].T`` to a lower triangle."""
    for i in range(0, count, _ROW_BLOCK):
        for j in range(min(i + _ROW_BLOCK, count)):
            first, second, third, fourth = _multiply_rows(A, i, A, j, start, stop, width)
            add_to_row(out, (i, j), first * sign)
            add_to_row(out, (i + 1, j), second * sign)
            add_to_row(out, (i + 2, j), third * sign)
            add_to_row(out, (i + 3, j), fourth * sign)


@njit(cache=True, nogil=True)
def _add_products(
    values: np.ndarray,
    rows: np.ndarray,
    size: int,
    sign: float,
    scratch: np.ndarray,
    out: np.ndarray,
    width: np.ndarray,
) -> None:
    """Add ``sign * values[rows, :size].T @ values[rows, :size]`` to a lower triangle."""
    for start in range(0, len(rows), _SAMPLE_BLOCK):
        count = min(_SAMPLE_BLOCK, len(rows) - start)
        for i in range(count):
            for j in range(size):
                store_row(scratch, (j, i), load_row(values, (rows[start + i], j), width))
        _add_row_products(scratch, size, np.intp(0), count, sign, out, width)


@njit(cache=True, nogil=True)
def _add_triangles(
    A: np.ndarray, scale: float, B: np.ndarray, out: np.ndarray, size: int, width: np.ndarray
) -> None:
    """Set a lower triangle to ``A + scale * B``."""
    for i in range(size):
        for j in range(i + 1):
            store_row(out, (i, j), load_row(A, (i, j), width) + load_row(B, (i, j), width) * scale)


@njit(cache=True, nogil=True)
def _set_identity(
    system: np.ndarray, order: int, column_count: int, scale: float, width: np.ndarray
) -> None:
    """Set Bᵀ, which is stored below G, to ``scale`` times the identity."""
    for column in range(column_count):
        for j in range(order):
            value = create_zeros(system, width) + scale * (j == column)
            store_row(system, (order + column, j), value)


@njit(cache=True, nogil=True)
def _compute_traces(matrix: np.ndarray, order: int, out: np.ndarray) -> None:
    for lane in range(LANE_COUNT):
        out[lane] = 0
        for i in range(order):
            out[lane] += matrix[i, i, lane]


@njit(cache=True, nogil=True)
def _add_penalties(
    system: np.ndarray,
    order: int,
    alpha: float,
    squares: np.ndarray,
    indptr: np.ndarray,
    locations: np.ndarray,
    train_count: int,
) -> None:
    for lane in range(LANE_COUNT):
        location, trace = locations[min(lane, len(locations) - 1)], 0.0
        for i in range(order):
            trace += system[i, i, lane]
        size = indptr[location + 1] - indptr[location]
        penalty = compute_penalty(alpha, trace, squares[lane], size, train_count)
        for i in range(order):
            system[i, i, lane] += penalty


@njit(cache=True, nogil=True, error_model="numpy")
def _solve_systems(
    system: np.ndarray,
    order: int,
    test_rows: np.ndarray,
    test_count: int,
    locations: np.ndarray,
    decisions: np.ndarray,
    whitened: np.ndarray,
    width: np.ndarray,
) -> None:
    """Factorise G above Bᵀ, which turns Bᵀ into (L⁻¹B)ᵀ, and then back-substitute and predict."""
    column_count, zero = decisions.shape[2], np.intp(0)
    products = np.empty((1, column_count + _ROW_BLOCK, LANE_COUNT))
    # Four rows remain in the cache while they are reduced by each earlier row.
    for i in range(0, order + column_count, _ROW_BLOCK):
        for j in range(min(i + _ROW_BLOCK, order)):
            first, second, third, fourth = _multiply_rows(system, i, system, j, zero, j, width)
            add_to_row(system, (i, j), first * -1.0)
            add_to_row(system, (i + 1, j), second * -1.0)
            add_to_row(system, (i + 2, j), third * -1.0)
            add_to_row(system, (i + 3, j), fourth * -1.0)
            if j >= i:
                # The diagonal holds the reciprocals of L's.
                for lane in range(LANE_COUNT):
                    system[j, j, lane] = 1 / np.sqrt(system[j, j, lane])
            reciprocal = load_row(system, (j, j), width)
            for row in range(max(i, j + 1), i + _ROW_BLOCK):
                store_row(system, (row, j), load_row(system, (row, j), width) * reciprocal)
    for lane in range(len(locations)):
        for j in range(min(order, whitened.shape[1])):
            for column in range(column_count):
                whitened[locations[lane], j, column] = system[order + column, j, lane]
    for j in range(order - 1, -1, -1):
        for i in range(order, order + column_count):
            weight = load_row(system, (i, j), width) * load_row(system, (j, j), width)
            store_row(system, (i, j), weight)
            for earlier in range(j):
                change = load_row(system, (j, earlier), width) * (weight * -1.0)
                store_row(system, (i, earlier), load_row(system, (i, earlier), width) + change)
    for i in range(test_count):
        for column in range(0, column_count, _ROW_BLOCK):
            first, second, third, fourth = _multiply_rows(
                system, order + column, test_rows, i, zero, order, width
            )
            store_row(products, (0, column), first)
            store_row(products, (0, column + 1), second)
            store_row(products, (0, column + 2), third)
            store_row(products, (0, column + 3), fourth)
        for lane in range(len(locations)):
            for column in range(column_count):
                decisions[locations[lane], i, column] = products[0, column, lane]
