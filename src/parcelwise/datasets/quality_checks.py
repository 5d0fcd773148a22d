"""Quality checks of the maps: mask coverage, amplitude outliers and duplicates."""

import numpy as np
import pandas as pd
from scipy.special import chdtri

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.matrix import BLOCK_BYTES, Matrix, MatrixView, iter_row_blocks, take_rows
from parcelwise.datasets.duplicates import find_exact_copies, find_near_copies
from parcelwise.datasets.missing import (
    MissingEncoding,
    bin_outcomes,
    count_missing,
    find_nonzero,
    infer_missing_encoding,
)
from parcelwise.spaces.base import MIN_OVERLAP
from parcelwise.spaces.units import UnitSpaces

OUTCOME_FLAG = "coverage depends on the outcome"
_OUTLIER_Z_SCORE = 5
_OUTLIER_RATIO = 1.5
_LOW_COVERAGE = 0.8
# Two lesions can be equal by chance if they spare, or fill, nearly all of a mask.
_MIN_DISTINCTIVE_COUNT = 16
# A fraction of the mask. A smaller difference in coverage is not reported, however significant.
_MIN_REPORTED_FRACTION = 0.005
_COVERAGE_ALPHA = 0.01
# By chance, 5% of the incomplete voxels are significant, and almost none by a factor of 5.
_MIN_DEPENDENT_FRACTION, _STRONG_DEPENDENCE = 0.25, 5


def check_maps(
    X: np.ndarray,
    samples: pd.DataFrame,
    derived_mask: bool,
    spaces: UnitSpaces | None = None,
    encodings: list[MissingEncoding] | None = None,
) -> pd.DataFrame:
    """Reject duplicate and misaligned maps, and describe each map within its space.

    ``encodings`` has one item for each space. By default they are inferred from ``X``.

    Returns
    -------
    checks : for each map, its ``coverage`` of the mask, its root mean square ``amplitude``, a
        ``flag`` with the reason if it is an outlier, and whether 0 is a value (``sparse``)
    """
    views = [take_rows(X, np.arange(len(X)))]
    if spaces is not None:
        pairs = spaces.iter_spaces(samples)
        views = [MatrixView(X, rows, np.arange(space.n_features)) for rows, space in pairs]
    encodings = encodings or [infer_missing_encoding(view, derived_mask) for view in views]
    tables = [
        _describe_maps(view, samples.iloc[view.rows], encoding, derived_mask)
        for view, encoding in zip(views, encodings, strict=True)
    ]
    checks = samples.filter(["path", "volume", "subject"]).join(pd.concat(tables))
    names = samples["source_row"] + ": " + samples["path"]
    errors = _describe_copies(X, names, samples["subject"].to_numpy())
    if derived_mask:
        errors += [
            f"{names[row]} has data in only {coverage:.0%} of the voxels that most maps "
            "cover. Check that it is in their space and not thresholded, or remove it."
            for row, coverage in checks["coverage"].items()
            if coverage < MIN_OVERLAP
        ]
    raise_input_errors("These images cannot be used:", errors)
    return checks


def _describe_maps(
    X: MatrixView, samples: pd.DataFrame, encoding: MissingEncoding, derived_mask: bool
) -> pd.DataFrame:
    bins = bin_outcomes(samples)
    missing_counts, dependence = count_missing(X, bins, encoding)
    is_counted = missing_counts < len(X) / 2 if derived_mask else np.ones(X.shape[1], bool)
    if not is_counted.any():
        raise InputError(
            "The mask is empty: no voxel has data in most maps. Check that the maps are in "
            "one space and not thresholded, or set `mask`."
        )
    coverage, amplitude = measure_maps(X, is_counted, encoding)
    if not amplitude.any():
        raise InputError(
            "Every map is 0 or NaN throughout the mask. Check that it is in their space."
        )
    flags = np.full(len(X), "empty", object)
    is_outlier = _find_outliers(np.log(amplitude[amplitude > 0]))
    flags[amplitude > 0] = np.where(is_outlier, "unusual amplitude", "")
    flags = np.where(coverage < _LOW_COVERAGE * np.median(coverage), "low coverage", flags)
    is_affected = _find_outcome_dependent_coverage(coverage, bins)
    is_dependent = dependence > 1
    if is_dependent.sum() < _MIN_DEPENDENT_FRACTION * np.count_nonzero(dependence):
        is_dependent = dependence > _STRONG_DEPENDENCE
    if is_dependent.sum() >= _MIN_REPORTED_FRACTION * is_counted.sum():
        is_affected |= measure_maps(X, is_dependent, encoding)[0] < 1 - _MIN_DEPENDENT_FRACTION / 2
    flags = np.where(is_affected, OUTCOME_FLAG, flags)
    is_sparse = encoding is not MissingEncoding.ZERO_OR_NAN
    columns = {"coverage": coverage, "amplitude": amplitude, "flag": flags, "sparse": is_sparse}
    return pd.DataFrame(columns, samples.index)


def _find_outcome_dependent_coverage(coverage: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Mark the incomplete maps of low-coverage outcomes, if a Kruskal-Wallis test rejects."""
    table = pd.DataFrame({"coverage": coverage, "rank": pd.Series(coverage).rank()})
    means = table.groupby(bins).transform("mean")
    critical_value = chdtri(max(len(set(bins)) - 1, 1), _COVERAGE_ALPHA)
    is_significant = (len(bins) - 1) * means["rank"].var() > critical_value * table["rank"].var()
    limit = means["coverage"].max() - _MIN_REPORTED_FRACTION
    return is_significant & (means["coverage"].to_numpy() < limit) & (coverage < limit)


def measure_maps(
    X: Matrix,
    is_counted: np.ndarray | None = None,
    encoding: MissingEncoding = MissingEncoding.ZERO_OR_NAN,
) -> np.ndarray:
    """Return each map's coverage of the voxels ``is_counted``, and its root mean square."""
    is_counted = np.ones(X.shape[1], bool) if is_counted is None else is_counted
    coverage, amplitude = measures = np.empty((2, len(X)))
    for rows, block in iter_row_blocks(X, BLOCK_BYTES // 16):
        for row, values in enumerate(block, rows.start):
            coverage[row] = np.count_nonzero(is_counted & ~encoding.find_missing(values))
            nonzero = find_nonzero(values)
            values = np.where(nonzero, values, 0)
            squares = np.einsum("i,i", values, values, dtype=np.float64)
            amplitude[row] = np.sqrt(squares / max(np.count_nonzero(nonzero), 1))
    coverage /= is_counted.sum()
    return measures


def _describe_copies(X: np.ndarray, names: pd.Series, subjects: np.ndarray) -> list[str]:
    """Return an error per duplicate, which could leak from the training set to the test set."""
    near_copies = find_near_copies(X, subjects)
    relations = dict.fromkeys(near_copies, "is a rounded, rescaled or resampled copy of")
    relations |= dict.fromkeys(find_exact_copies(X), "has the same values as")
    return [
        f"{names[row]} {relation} {names[earlier]}. Remove one."
        for (row, earlier), relation in sorted(relations.items())
        if _is_distinctive(X[row]) and _is_distinctive(X[earlier])
    ]


def _is_distinctive(values: np.ndarray) -> bool:
    counts = np.unique(np.nan_to_num(values), return_counts=True)[1]
    return bool(len(counts) > 2 or (len(counts) == 2 and counts.min() >= _MIN_DISTINCTIVE_COUNT))


def _find_outliers(values: np.ndarray) -> np.ndarray:
    deviations = np.abs(values - np.median(values))
    robust_std = 1.4826 * np.median(deviations)
    return deviations > max(_OUTLIER_Z_SCORE * robust_std, np.log(_OUTLIER_RATIO))
