"""From the solutions of `systems` to predicted targets and classes.

The nearest class mean m_c maximises xᵀG⁻¹m_c − m_cᵀG⁻¹m_c / 2. Sampling noise inflates the second
term, most for the smallest class, which is then never predicted. So, as in generalised
cross-validation, it is replaced by an estimate of the class's mean held-out score. For the centred
indicator a of a class of n_c samples, and the hat matrix H, that is

    (aᵀa − aᵀ(I − H)a / ρ) / n_c²,

where ρ is the fraction of a random outcome's variance that the fit leaves unexplained. Its
expectation is 0 without signal. ρ is estimated from a few random outcomes, the probes.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numba import njit
from scipy import sparse

from parcelwise.models.networks.simd import create_zeros, encode_width, load_row, store_row

PROBE_COUNT = 8
_VECTOR_WIDTH = 16


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """The outcomes of one training set. A class's score is ``scale * decision + offset``.

    Attributes
    ----------
    columns : (n_train, n_columns) centred outcomes A. For classes: the indicators of each class but
        the last, whose column is minus their sum, and then any probes.
    offsets, scales : (n_classes, n_outcomes); for targets, one row
    sums_of_squares : (n_classes, n_outcomes) aᵀa, if the offsets need the class means' norms
    """

    columns: np.ndarray
    offsets: np.ndarray
    scales: np.ndarray
    sums_of_squares: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    is_dual: bool = False

    @classmethod
    def for_targets(cls, y: np.ndarray) -> Self:
        means = y.mean(axis=1)
        # Unit scale keeps the targets within the range of float32.
        scales = np.abs(y.T - means).max(axis=0)
        scales[scales == 0] = 1
        return cls(
            ((y.T - means) / scales).astype(np.float32, order="C"), means[None], scales[None]
        )

    @classmethod
    def for_largest_indicator(cls, indicators: np.ndarray) -> Self:
        means = indicators.mean(axis=0)
        columns = (indicators - means)[:, :-1].reshape(len(indicators), -1)
        return cls(columns, np.where(means > 0, means, -np.inf), np.ones_like(means))

    @classmethod
    def for_nearest_mean(cls, indicators: np.ndarray, probes: np.ndarray, is_dual: bool) -> Self:
        counts = indicators.sum(axis=0)
        probes = probes - probes.mean(axis=0)
        probes /= np.linalg.norm(probes) or 1
        columns = np.hstack([cls.for_largest_indicator(indicators).columns, probes])
        offsets = np.where(counts > 0, np.float32(0), -np.inf)
        scales = 1 / np.maximum(counts, 1)
        if len(counts) == 2 and np.array_equal(*counts):
            # The two class means have the same norm.
            return cls(columns, offsets, scales)
        return cls(columns, offsets, scales, counts * (1 - counts / len(indicators)), is_dual)

    def predict(
        self,
        decisions: np.ndarray,
        whitened: np.ndarray,
        test_count: int,
        B: np.ndarray | None = None,
        membership: sparse.csr_array | None = None,
    ) -> np.ndarray:
        """Return (n_locations, n_test, n_outcomes) predictions from one split's `Solutions`.

        Solutions for the identity are first multiplied by ``B``, padded by `pad_columns`: by each
        location's rows of it, given ``membership``, and otherwise by all rows.
        """
        class_count, outcome_count = self.offsets.shape
        B = np.empty((0, _VECTOR_WIDTH), np.float32) if B is None else B
        if membership is None:
            starts, stops = np.zeros(len(decisions), np.intp), np.full(len(decisions), len(B))
            indices = np.arange(len(B))
        else:
            indptr, indices = membership.indptr.astype(np.intp), membership.indices.astype(np.intp)
            starts, stops = indptr[:-1], indptr[1:]
        B = B.reshape(len(B), B.shape[1] // _VECTOR_WIDTH, _VECTOR_WIDTH)
        operands = decisions, B, indices, starts, stops, encode_width(_VECTOR_WIDTH)
        shape = len(decisions), test_count, outcome_count
        if self.offsets.dtype == np.float64:
            values = np.empty(shape)
            _predict_targets(*operands, self.offsets[0], self.scales[0], values)
            return values
        values, classes = np.empty(shape, np.int16), tuple(range(class_count))
        rule = self.offsets, self.scales, self.sums_of_squares, self.is_dual, classes
        _predict_classes(*operands, whitened, *rule, values)
        return values


def pad_columns(columns: np.ndarray) -> np.ndarray:
    """Pad to an odd number of vectors, so that the rows map to different cache sets."""
    count = (-(-columns.shape[1] // _VECTOR_WIDTH) | 1) * _VECTOR_WIDTH
    return np.pad(columns, ((0, 0), (0, count - columns.shape[1])))


def allocate_aligned(row_count: int, column_count: int) -> np.ndarray:
    """Return a float32 matrix in which no vector spans two cache lines."""
    buffer = np.empty(row_count * column_count + _VECTOR_WIDTH, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % _VECTOR_WIDTH
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


@njit(cache=True, nogil=True)
def _multiply_blocks(
    operator: np.ndarray,
    row_count: int,
    is_triangular: np.bool_,
    B: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    width: np.ndarray,
) -> np.ndarray:
    """Return ``operator[:row_count] @ B[rows]`` as a view of ``out``, which has 3 spare rows."""
    last = row_count - 1
    for vector in range(B.shape[1]):
        for i in range(0, row_count, 4):
            first = second = third = fourth = create_zeros(B, width)
            i1, i2, i3 = (
                np.uintp(min(i + 1, last)),
                np.uintp(min(i + 2, last)),
                np.uintp(min(i + 3, last)),
            )
            for j in range(min(i + 4, len(rows)) if is_triangular else len(rows)):
                values = load_row(B, (rows[j], vector), width)
                first += values * operator[np.uintp(i), j]
                second += values * operator[i1, j]
                third += values * operator[i2, j]
                fourth += values * operator[i3, j]
            store_row(out, (i, vector), first)
            store_row(out, (i + 1, vector), second)
            store_row(out, (i + 2, vector), third)
            store_row(out, (i + 3, vector), fourth)
    return out[:row_count].reshape(row_count, out.shape[1] * out.shape[2])


@njit(cache=True, nogil=True)
def _predict_targets(
    decisions: np.ndarray,
    B: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    width: np.ndarray,
    offsets: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    test_count = out.shape[1]
    scratch = np.empty((test_count + 3, B.shape[1], B.shape[2]), np.float32)
    for location in range(len(out)):
        D, rows = decisions[location], indices[starts[location] : stops[location]]
        if len(B):
            D = _multiply_blocks(D, test_count, np.bool_(False), B, rows, scratch, width)
        for i in range(test_count):
            for p in range(len(offsets)):
                out[location, i, p] = D[i, p] * scales[p] + offsets[p]


@njit(cache=True, nogil=True, error_model="numpy")
def _predict_classes(
    decisions: np.ndarray,
    B: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    width: np.ndarray,
    whitened: np.ndarray,
    base_offsets: np.ndarray,
    scales: np.ndarray,
    sums_of_squares: np.ndarray,
    is_dual: bool,
    classes: tuple,
    out: np.ndarray,
) -> None:
    """The length of ``classes`` is a compile-time constant, so the outcomes are vectorised."""
    _, test_count, outcome_count = out.shape
    row_count = max(test_count, whitened.shape[1]) + 3
    scratch = np.empty((row_count, B.shape[1], B.shape[2]), np.float32)
    offsets, sums = base_offsets.copy(), np.empty(outcome_count, np.float32)
    for location in range(len(out)):
        D, Z = decisions[location], whitened[location]
        rows = indices[starts[location] : stops[location]]
        if len(sums_of_squares):
            if len(B):
                Z = _multiply_blocks(Z, len(rows), np.bool_(True), B, rows, scratch, width)
            _compute_offsets(Z, base_offsets, scales, sums_of_squares, is_dual, sums, offsets)
        if len(B):
            D = _multiply_blocks(D, test_count, np.bool_(False), B, rows, scratch, width)
        for i in range(test_count):
            for p in range(np.uintp(outcome_count)):
                total, best, best_class = np.float32(0), np.float32(-np.inf), np.int16(0)
                for c in range(len(classes)):
                    is_last = c == len(classes) - 1
                    decision = -total if is_last else D[i, np.uintp(c * outcome_count) + p]
                    total += decision
                    score = decision * scales[c, p] + offsets[c, p]
                    best_class = np.int16(c) if score > best else best_class
                    best = score if score > best else best
                out[location, i, p] = best_class


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_offsets(
    Z: np.ndarray,
    base_offsets: np.ndarray,
    scales: np.ndarray,
    sums_of_squares: np.ndarray,
    is_dual: bool,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute the module docstring's term from Z = L⁻¹B.

    A column's squared norm is aᵀHa in feature space, and aᵀ(I − H)a / λ in sample space.
    """
    last, outcome_count = len(out) - 1, out.shape[1]
    probe_norm = 0.0
    for c in range(last + 1):
        for p in range(outcome_count):
            out[c, p] = 0
    for i in range(len(Z)):
        for p in range(outcome_count):
            sums[p] = 0
        for c in range(last):
            first = np.uintp(c * outcome_count)
            for p in range(outcome_count):
                value = Z[i, first + np.uintp(p)]
                sums[p] += value
                out[c, p] += value * value
        for p in range(outcome_count):
            out[last, p] += sums[p] * sums[p]
        for probe in range(PROBE_COUNT):
            probe_norm += Z[i, last * outcome_count + probe] ** 2
    rho = probe_norm if is_dual else 1 - probe_norm
    for c in range(last + 1):
        for p in range(outcome_count):
            residual = out[c, p] if is_dual else sums_of_squares[c, p] - out[c, p]
            held_out = sums_of_squares[c, p] - residual / rho if rho > 0 else 0.0
            out[c, p] = base_offsets[c, p] - held_out * scales[c, p] ** 2 / 2
