"""Missing voxels: how maps encode them, and which voxels have enough data to be features."""

__lazy_modules__ = ["scipy.spatial"]

from dataclasses import replace
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import chdtri

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import Matrix, MatrixView, find_nonzero, sample_maps
from parcelwise.datasets.samples import encode_outcome
from parcelwise.spaces.air import find_air_voxels
from parcelwise.spaces.base import FeatureSpace

# Requiring 100% would let signal dropout in one of thousands of maps remove a voxel.
MIN_COVERAGE = 0.9
# As in lesion-symptom mapping: the effect of a rarely lesioned voxel cannot be estimated.
MIN_SPARSE_COVERAGE = 0.05
_MIN_SPARSE_COUNT = 2
_SAMPLED_VALUE_COUNT = 4096
_DENSE_COVERAGE, _SPARSE_COVERAGE = 0.9, 0.25
_NEAR_ZERO_FRACTION, _MIN_NEAR_ZERO_RATE = 0.1, 0.02
_FADED_FRACTION, _MIN_FADED_RATE = 1e-3, 0.05
_MAX_PROBABILITY = 1.001
_TARGET_BIN_COUNT = 3
_DEPENDENCE_ALPHA = 0.05
_MIN_MISSING_RATE = 0.05
_MIN_RETAINED_FRACTION = 0.1
# At a lower dependence, chance alone would erode the edge of the brain.
_MIN_DILATED_DEPENDENCE = 2


class MissingEncoding(StrEnum):
    """Which values mean that a voxel has no data. Under ``NONE``, NaN stands for 0."""

    NONE = "none"
    NAN = "nan"
    ZERO_OR_NAN = "zero_or_nan"

    def find_missing(self, values: np.ndarray) -> np.ndarray:
        if self is MissingEncoding.ZERO_OR_NAN:
            return ~find_nonzero(values)
        return np.isnan(values) if self is MissingEncoding.NAN else np.zeros(values.shape, bool)

    def mark_missing(self, block: np.ndarray, *_: np.ndarray) -> None:
        """Recode ``block`` so that exactly its missing values are NaN. A view adjustment."""
        if self is MissingEncoding.ZERO_OR_NAN:
            np.copyto(block, np.nan, where=block == 0)
        elif self is MissingEncoding.NONE:
            np.copyto(block, 0, where=np.isnan(block))


def infer_missing_encoding(X: Matrix, derived_mask: bool = False) -> MissingEncoding:
    """Distinguish masked maps, whose zeros are missing, from lesion or thresholded maps.

    Masked maps have data in nearly the same voxels. Thresholded maps do not, and the distribution
    of their magnitudes is truncated at the threshold. The columns of a ``derived_mask`` on which
    the rows of ``X`` have no data do not affect the result.
    """
    maps = sample_maps(X)
    nonzero = find_nonzero(maps)
    counts, union_count = nonzero.sum(axis=1), nonzero.any(axis=0).sum()
    if not union_count:
        return MissingEncoding.ZERO_OR_NAN if derived_mask else MissingEncoding.NAN
    properties = [_describe_values(row[find_nonzero(row)]) for row in maps[counts > 0]]
    is_binary, is_thresholded, is_clipped = np.mean(properties, axis=0) > 0.5
    has_varying_support = np.quantile(counts, 0.9) < _DENSE_COVERAGE * union_count
    mask_count = union_count if derived_mask else X.shape[1]
    is_sparse = np.median(counts) < _SPARSE_COVERAGE * mask_count
    if is_binary or (is_thresholded and (has_varying_support or is_sparse)):
        # SPM writes NaN, not 0, below the threshold.
        return MissingEncoding.NAN if (maps == 0).any() else MissingEncoding.NONE
    maps, is_patchy = maps[counts > 0], _is_patchy(nonzero[counts > 0])
    if is_patchy and (is_clipped or _has_faded_edges(maps)):
        return MissingEncoding.NAN
    if derived_mask:
        # Smoothed lesions may overlap everywhere, but unlike tissue probabilities, only faintly.
        maxima = np.fmax.reduce(maps, axis=1, keepdims=True)
        is_patchy |= (
            maxima.max() <= _MAX_PROBABILITY
            and _has_faded_edges(maps)
            and _is_patchy(maps > _NEAR_ZERO_FRACTION * maxima)
        )
        is_zero_a_value = is_patchy and _is_continuous_at_zero(maps)
    else:
        is_scattered = has_varying_support and (is_clipped or is_sparse)
        is_zero_a_value = is_scattered or _is_continuous_at_zero(maps)
    return MissingEncoding.NAN if is_zero_a_value else MissingEncoding.ZERO_OR_NAN


def _is_patchy(supports: np.ndarray) -> bool:
    """Whether most of a typical map's support is outside the voxels that nearly all maps cover."""
    common_count = np.count_nonzero(supports.mean(axis=0) >= MIN_COVERAGE)
    return bool(common_count < np.median(supports.sum(axis=1)) / 2)


def _has_faded_edges(maps: np.ndarray) -> bool:
    """Whether many values of most maps are negligible, as in the tails of smoothed clusters."""
    magnitudes = (np.abs(row[find_nonzero(row)]) for row in maps)
    rates = [np.mean(values < _FADED_FRACTION * values.max()) for values in magnitudes]
    return bool(np.median(rates) > _MIN_FADED_RATE)


def _is_continuous_at_zero(maps: np.ndarray) -> bool:
    """Whether non-negative voxels that are 0 in some maps are also close to 0 in others.

    That holds for smoothed lesions and clipped densities, but not where a mask cuts off a map.
    """
    if (maps < 0).any():
        return False
    values = maps[:, (maps == 0).any(axis=0) & (maps > 0).any(axis=0)]
    is_near_zero = (values > 0) & (values < _NEAR_ZERO_FRACTION * np.fmax.reduce(values))
    return bool(is_near_zero.sum() > _MIN_NEAR_ZERO_RATE * np.count_nonzero(values > 0))


def _describe_values(values: np.ndarray) -> tuple[bool, bool, bool]:
    """Return whether a map's non-zero ``values`` are constant, thresholded, and clipped at 0."""
    values = values[:: 1 + len(values) // _SAMPLED_VALUE_COUNT]
    # Quantiles. Each fit needs those of 32 maps, for which `np.quantile` is slow.
    ranks = np.array([0, 0.05, 0.5, 0.75]) * (len(values) - 1)
    minimum, low, median, high = np.interp(ranks, np.arange(len(values)), np.sort(np.abs(values)))
    is_truncated = low - minimum <= (median - low) / 4
    return high == median, is_truncated and minimum > median / 10, is_truncated and values.min() > 0


def bin_outcomes(samples: pd.DataFrame) -> np.ndarray:
    """Return each sample's class index, or the tercile of its target."""
    y, classes = encode_outcome(samples)
    if classes is not None:
        return y
    return np.searchsorted(np.quantile(y, np.arange(1, _TARGET_BIN_COUNT) / _TARGET_BIN_COUNT), y)


def count_missing(
    X: MatrixView, bins: np.ndarray, encoding: MissingEncoding
) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's number of missing maps, and the dependence of those on ``bins``.

    The dependence is Pearson's chi-squared statistic over its critical value, so that above 1 is
    significant. It is 0 where too few maps are missing for a model to exploit it.
    """
    counts, weighted_squares, max_rates = np.zeros((3, X.shape[1]))
    distinct_bins = np.unique(bins)
    for rows in (X.rows[bins == index] for index in distinct_bins):
        bin_counts = np.zeros(X.base.shape[1], np.int32)
        for row in rows:
            bin_counts += encoding.find_missing(X.base[row])
        rates = bin_counts[X.columns] / len(rows)
        counts += bin_counts[X.columns]
        weighted_squares += len(rows) * rates**2
        np.maximum(max_rates, rates, out=max_rates)
    rates = counts / len(X)
    is_tested = (counts > 1) & (rates < 1) & (max_rates >= _MIN_MISSING_RATE)
    chi_squared = (weighted_squares - counts * rates) / np.where(
        is_tested, rates * (1 - rates), np.inf
    )
    return counts, chi_squared / chdtri(max(len(distinct_bins) - 1, 1), _DEPENDENCE_ALPHA)


def select_candidate_voxels(
    X: MatrixView, space: FeatureSpace, encoding: MissingEncoding, derived_mask: bool
) -> MatrixView:
    """Remove from a derived mask the air, or the voxels that few sparse training maps reach."""
    if not derived_mask:
        return X
    if encoding is MissingEncoding.ZERO_OR_NAN:
        return replace(X, columns=np.flatnonzero(~find_air_voxels(X, space)))
    return replace(X, columns=_select_nonzero_voxels(X))


def _select_nonzero_voxels(X: MatrixView) -> np.ndarray:
    """Return the columns of ``X.base`` that are non-zero in enough of the sparse maps ``X``."""
    counts = len(X) - count_missing(X, np.zeros(len(X)), MissingEncoding.ZERO_OR_NAN)[0]
    if (is_kept := counts >= max(_MIN_SPARSE_COUNT, MIN_SPARSE_COVERAGE * len(X))).any():
        return X.columns[is_kept]
    raise InputError(
        f"The mask is empty: no voxel is non-zero in more than {counts.max():.0f} of the {len(X)} "
        "training maps. Check that the maps are in one space, and set `smoothing_fwhm` or `mask`."
    )


def select_covered_voxels(
    X: MatrixView, bins: np.ndarray, encoding: MissingEncoding, derived_mask: bool
) -> np.ndarray:
    """Return the columns of ``X.base`` that have data in most of the training maps ``X``.

    A voxel whose missingness depends on the outcome ``bins`` is excluded, because imputed values
    vary less than measured ones and a model could learn that.
    """
    counts, dependence = count_missing(X, bins, encoding)
    present_counts = len(X) - counts
    required_count = MIN_COVERAGE * len(X)
    if present_counts.max() < (required_count if derived_mask else 1):
        raise InputError(
            f"The mask is empty: no voxel has data in {MIN_COVERAGE:.0%} of the training "
            "maps. If the maps are thresholded, set `mask`."
        )
    if not derived_mask:
        # Keep at least half of an explicit mask's voxels with data, for any missing rate.
        required_count = min(required_count, np.median(present_counts[present_counts > 0]))
    is_covered = present_counts >= required_count
    limit = max(1, np.quantile(dependence[is_covered], _MIN_RETAINED_FRACTION))
    return X.columns[is_covered & (dependence <= limit)]


def find_biased_voxels(
    X: MatrixView, bins: np.ndarray, encoding: MissingEncoding, space: FeatureSpace, fwhm: float
) -> np.ndarray:
    """Return the voxels within ``fwhm`` mm of one whose missingness depends on the outcome.

    Smoothing omits a missing neighbour, so their values differ between outcomes too.
    """
    is_dependent = count_missing(X, bins, encoding)[1] > _MIN_DILATED_DEPENDENCE
    coordinates = space.coordinates
    tree = KDTree(coordinates[X.columns[is_dependent]])
    distances, _ = tree.query(coordinates, distance_upper_bound=1.001 * fwhm)
    return np.flatnonzero(np.isfinite(distances))
