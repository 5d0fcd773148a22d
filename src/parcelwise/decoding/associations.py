"""Each feature's partial correlation with the outcome, which is the test statistic of patterns.

The Haufe pattern of a least-squares decoder is proportional to the features' covariance with the
outcome. A fixed model's pattern is no test statistic: its scores covary with the noise in them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from parcelwise.core.matrix import MatrixView, iter_slices, take_rows
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.decoding.confounds import build_design_matrix
from parcelwise.decoding.preprocessing import Preprocessor

_BLOCK_BYTES = 2**23
# Of a column's sum of squares. A smaller residual is rounding error.
_MIN_RESIDUAL_FRACTION = 1e-12


@dataclass(frozen=True, eq=False)
class _UnitData:
    """One unit's preprocessed maps, and the nuisance effects to remove from maps and outcomes.

    Attributes
    ----------
    block_indices, block_means : each row's block, and the (n_blocks, n_rows) averaging operator
    confound_basis : (n_rows, n) orthonormal basis of the confounds, centred within blocks
    """

    X: MatrixView
    block_indices: np.ndarray
    block_means: sparse.csr_array
    confound_basis: np.ndarray

    @classmethod
    def create(cls, preprocessor: Preprocessor, rows: np.ndarray, group: str) -> Self:
        features, samples = preprocessor.fit(rows), preprocessor.dataset.samples.iloc[rows]
        blocks = _find_blocks(samples, group)
        means = sparse.csr_array((1 / np.bincount(blocks)[blocks], (blocks, np.arange(len(rows)))))
        design = build_design_matrix(features.confounds, samples)
        design /= np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
        basis, singular_values, _ = np.linalg.svd(design - (means @ design)[blocks], False)
        basis = basis[:, singular_values > 1e-8].astype(np.float32)
        return cls(take_rows(features.X, rows), blocks, means, basis)

    def remove_nuisance(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of (n_rows, n) ``values``; exactly 0 for a column without any."""
        residuals = values - (self.block_means @ values).astype(np.float32)[self.block_indices]
        if self.confound_basis.size:
            residuals -= self.confound_basis @ (self.confound_basis.T @ residuals)
        is_varying = _sum_squares(residuals) > _MIN_RESIDUAL_FRACTION * _sum_squares(values)
        return residuals * is_varying

    def read_residuals(self, features: slice) -> np.ndarray:
        """Return the residuals of a range of the space's features; 0 for those not selected."""
        selected = slice(*np.searchsorted(self.X.columns, [features.start, features.stop]))
        block = np.zeros((len(self.X), features.stop - features.start), np.float32)
        block[:, self.X.columns[selected] - features.start] = self.X[:, selected]
        return self.remove_nuisance(block)


def _sum_squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", values, values, dtype=np.float64)


def _find_blocks(samples: pd.DataFrame, group: str) -> np.ndarray:
    """Index the finest blocks, such as runs or subjects, in most of which the outcome varies."""
    candidates = [np.zeros(len(samples), int)]
    for keys in ([group], ["subject"], ["subject", "run"]):
        if set(keys) <= set(samples):
            blocks = samples.groupby(keys)
            if (blocks[get_outcome_column(samples)].transform("nunique") > 1).mean() > 0.5:
                candidates.append(blocks.ngroup().to_numpy())
    return max(candidates, key=np.max)


def count_contrasts(classes: Sequence[str] | None) -> int:
    """Return the number of distinct tests at a feature: one for a target, or for two classes."""
    return len(classes) if classes and len(classes) > 2 else 1


def iter_correlation_blocks(
    preprocessor: Preprocessor, unit_rows: Sequence[np.ndarray], group: str, outcomes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of correlations of each class against the others, or of the target.

    Parameters
    ----------
    unit_rows : the rows of each unit of one space. Units are adjusted separately, then pooled.
    outcomes : (n_outcomes, n_samples) class indices or targets

    Yields
    ------
    locations : ``contrast * n_features + feature``. The contrast of two classes is the second one.
    correlations : (n_outcomes, len(locations)) array; NaN for a feature without variance
    """
    dataset = preprocessor.dataset
    feature_count = dataset.select_rows(unit_rows[0])[1].n_features
    units = [_UnitData.create(preprocessor, rows, group) for rows in unit_rows]
    classes = dataset.outcome[1]
    contrast_count, sample_count = count_contrasts(classes), sum(map(len, unit_rows))
    contrasts = np.empty((len(outcomes), contrast_count, sample_count), np.float32)
    for index in range(contrast_count):
        label = index if contrast_count > 1 else 1
        values = outcomes == label if classes else outcomes - outcomes[0].mean()
        pairs = zip(units, unit_rows, strict=True)
        residuals = np.vstack([u.remove_nuisance(values.T[rows].astype("f4")) for u, rows in pairs])
        norms = np.sqrt(_sum_squares(residuals))
        contrasts[:, index] = (residuals / np.where(norms > 0, norms, 1)).T
    stacked = contrasts.reshape(-1, sample_count)
    offsets = feature_count * np.arange(contrast_count)[:, None]
    # The product fits in the CPU cache, and a block of maps is at most 8 times as large.
    feature_bytes = 4 * max(len(stacked), sample_count // 8)
    for features in iter_slices(feature_count, feature_bytes, _BLOCK_BYTES):
        X = np.vstack([unit.read_residuals(features) for unit in units])
        norms = np.sqrt(_sum_squares(X))
        X /= np.where(norms > 0, norms, np.nan).astype(np.float32)
        locations = offsets + np.arange(features.start, features.stop)
        yield locations.ravel(), (stacked @ X).reshape(len(outcomes), -1)
