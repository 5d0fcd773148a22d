"""Detection of duplicate maps, exact or altered by rounding, scaling or resampling.

No fixed correlation threshold separates a copy from two raw BOLD volumes or two smooth maps. A copy
is instead much nearer to its original than the study's nearest-neighbour distances allow by chance.
"""

from collections.abc import Iterator
from zlib import crc32

import numpy as np

from parcelwise.core.matrix import find_nonzero, iter_slices

_SKETCH_SIZE = 512
_MIN_VOXEL_COUNT = 16
_NEIGHBOUR_COUNT = 12
_MAX_COPY_COUNT = 3
_BUCKET_SIZE, _HASH_TABLE_COUNT, _HASH_BIT_COUNT = 512, 12, 16
# The distance between standardised maps that float32 rounding alone can cause.
_MIN_DISTANCE = 1e-6
# The ratio of a copy's distance to the next map's. Among uncorrelated maps, 0.3 is r = 0.91.
_MAX_RATIO = 0.3
# Applies where distinct maps can be nearly equal: lesions, or classes with little noise.
_STRICT_RATIO = 0.02
# In raw BOLD, a subject's anatomy has far more variance than the differences between volumes.
_SAME_SUBJECT_RATIO = 5e-4
_MIN_RESCANNED_SUBJECT_COUNT = 3
_FALSE_POSITIVE_RATE = 1e-3
# The estimate of the intrinsic dimension is noisy, and too high a value gives false positives.
_DIMENSION_DISCOUNT = 0.7
_MIN_TAIL_MAP_COUNT, _TAIL_QUANTILE = 24, 0.15


def find_exact_copies(X: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield ``(row, earlier_row)`` for each row of ``X`` that equals an earlier one."""
    first_rows: dict[int, int] = {}
    for row, values in enumerate(X):
        earlier = first_rows.setdefault(crc32(values), row)
        if earlier != row and np.array_equal(X[earlier], values, equal_nan=True):
            yield row, earlier


def find_near_copies(X: np.ndarray, subjects: np.ndarray) -> list[tuple[int, int]]:
    """Return ``(row, earlier_row)`` for the pairs of maps that are implausibly similar.

    It reads ``X`` once, and its time grows as n log n in the number of maps.
    """
    if len(X) < 4 or X.shape[1] < _MIN_VOXEL_COUNT:
        return []
    neighbours, distances = _find_neighbours(_compute_sketches(X))
    ratios = distances[:, :-1] / distances[:, 1:]
    chance_ratio = _compute_chance_ratio(ratios)
    # A copy under another subject also resembles its original's other maps, so those are skipped.
    subjects = np.unique(subjects, return_inverse=True)[1]
    is_between_subjects = subjects[neighbours] != subjects[:, None]
    is_unrelated = is_between_subjects & (subjects[neighbours] != subjects[neighbours[:, :1]])
    unrelated_ratios = distances[:, 0] / _get_first_distance(distances, is_unrelated)
    np.copyto(ratios[:, 0], unrelated_ratios, where=is_between_subjects[:, 0])
    is_implausible = distances[:, :-1] < _compute_chance_distance(distances[:, 0])
    is_implausible = (is_implausible | (ratios < chance_ratio)) & (ratios < _MAX_RATIO)
    typical_distances = np.quantile(
        [distances[:, 0], _get_first_distance(distances, is_between_subjects)], 0.75, axis=1
    )
    pairs: set[tuple[int, int]] = set()
    rescans: set[tuple[int, int]] = set()
    for row, rank in np.argwhere(is_implausible[:, :_MAX_COPY_COUNT]).tolist():
        for neighbour in neighbours[row, : rank + 1].tolist():
            is_other_subject = bool(subjects[row] != subjects[neighbour])
            if distances[row, rank] > _MAX_RATIO * typical_distances[int(is_other_subject)]:
                # Most maps have a neighbour about this near, so it may be the study's structure.
                limit = _STRICT_RATIO if is_other_subject else _SAME_SUBJECT_RATIO
            else:
                limit = _STRICT_RATIO if _is_sparse(X[row], X[neighbours[row]]) else _MAX_RATIO
            if ratios[row, rank] < limit:
                may_be_rescan = not is_other_subject and ratios[row, rank] > _STRICT_RATIO
                pair = max(row, neighbour), min(row, neighbour)
                (rescans if may_be_rescan else pairs).add(pair)
    # Similar pairs within several subjects are a test-retest design, not mistakes.
    if len({subjects[row] for row, _ in rescans}) < _MIN_RESCANNED_SUBJECT_COUNT:
        pairs |= rescans
    return sorted(pairs)


def _get_first_distance(distances: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
    """Return each row's distance to its nearest eligible neighbour, or else to its last one."""
    return np.where(is_eligible, distances, distances[:, -1:]).min(axis=1)


def _is_sparse(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether a map is constant in most voxels where it or ``others`` have data, as a lesion is."""
    values = np.nan_to_num(values[find_nonzero(values) | find_nonzero(others).any(axis=0)])
    return bool(np.mean(np.abs(values - np.median(values)) < np.ptp(values) / 200) > 0.5)


def _compute_sketches(X: np.ndarray) -> np.ndarray:
    """Return a count sketch of each standardised map, which preserves distances within 10%."""
    size = min(_SKETCH_SIZE, X.shape[1])
    padded = np.zeros((-(-X.shape[1] // size), size), np.float32)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), padded.shape)
    values = padded.reshape(-1)[: X.shape[1]]
    sketches = np.empty((len(X), size))
    for sketch, row in zip(sketches, X, strict=True):
        values[:] = row
        np.copyto(values, 0, where=np.isnan(values))
        values -= values.mean()
        sketch[:] = np.einsum("ij,ij->j", padded, signs)
        sketch /= np.linalg.norm(sketch) or 1
    return sketches - sketches.mean(axis=0)


def _iter_buckets(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """Yield locality-sensitive hash buckets: similar rows very probably have one in common."""
    bucket_count = len(sketches) // _BUCKET_SIZE
    if bucket_count < _HASH_TABLE_COUNT:
        yield np.arange(len(sketches))
        return
    rng = np.random.default_rng(0)
    for _ in range(_HASH_TABLE_COUNT):
        bits = sketches @ rng.standard_normal((sketches.shape[1], _HASH_BIT_COUNT)) > 0
        yield from np.array_split(np.lexsort(bits.T), bucket_count)


def _find_neighbours(sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's approximate nearest neighbours and their distances, nearest first."""
    count = min(_NEIGHBOUR_COUNT, len(sketches) - 1)
    neighbours = np.full((len(sketches), count), -1)
    squared_distances = np.full(neighbours.shape, np.inf)
    norms = np.einsum("ij,ij->i", sketches, sketches)
    for bucket in _iter_buckets(sketches):
        members = sketches[bucket]
        indices = np.full(len(sketches) + 1, len(bucket))
        indices[bucket] = np.arange(len(bucket))
        for row_slice in iter_slices(len(bucket), 1, _BUCKET_SIZE):
            rows = bucket[row_slice]
            squares = np.empty((len(rows), len(bucket) + 1))
            squares[:, :-1] = norms[rows, None] + norms[bucket] - 2 * members[row_slice] @ members.T
            # Neither the row itself nor a known neighbour is a candidate. The last column receives
            # the known neighbours that are outside this bucket.
            excluded = indices[np.column_stack([rows, neighbours[rows]])]
            np.put_along_axis(squares, excluded, np.inf, 1)
            squares = np.hstack([squares[:, :-1], squared_distances[rows]])
            candidates = np.hstack([np.tile(bucket, (len(rows), 1)), neighbours[rows]])
            nearest = np.argpartition(squares, count - 1, axis=1)[:, :count]
            squared_distances[rows] = np.take_along_axis(squares, nearest, 1)
            neighbours[rows] = np.take_along_axis(candidates, nearest, 1)
    order = np.argsort(squared_distances, axis=1)
    squares = np.maximum(np.take_along_axis(squared_distances, order, 1), _MIN_DISTANCE**2)
    return np.take_along_axis(neighbours, order, 1), np.sqrt(squares)


def _compute_chance_ratio(ratios: np.ndarray) -> float:
    """Return the ratio of successive neighbours' distances that no map should reach by chance.

    In d dimensions, the k-th ratio is below r with probability r^(kd) (Levina and Bickel 2004).
    The median is taken, so that copies and clusters do not affect the estimate of d.
    """
    spacings = -np.log(ratios[:, 1:]) * np.arange(2, ratios.shape[1] + 1)
    inverse_dimension = np.median(spacings) / np.log(2) / _DIMENSION_DISCOUNT
    return float((_FALSE_POSITIVE_RATE / len(ratios)) ** inverse_dimension)


def _compute_chance_distance(distances: np.ndarray) -> float:
    """Return the nearest-neighbour distance that no map should fall below by chance.

    A time series has a low intrinsic dimension, but measurement noise keeps all its volumes a
    similar distance apart. This extrapolates the lower tail of ``distances`` as a power law.
    """
    if len(distances) < _MIN_TAIL_MAP_COUNT:
        return 0
    low, median = np.quantile(distances, [_TAIL_QUANTILE, 0.5])
    exponent = np.log(median / low) / np.log(0.5 / _TAIL_QUANTILE) / _DIMENSION_DISCOUNT**2
    return float(low * (_FALSE_POSITIVE_RATE / len(distances)) ** exponent)
