"""Folds within a training set, for tuning and calibration."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import Matrix, MatrixView, iter_column_blocks, take_rows
from parcelwise.model_selection.stratification import assign_folds

_SIMILARITY_FEATURE_COUNT = 2000


@dataclass(frozen=True, eq=False)
class InnerSplit:
    """One inner fit's samples, with the intercept and confound slopes refitted to them.

    Attributes
    ----------
    train, test : integer arrays
    design : (n_regressors, n_samples) array
        A constant, then the confounds.
    pseudoinverse : (n_samples, n_regressors) array
        The pseudoinverse of the design's training columns; 0 for the other samples.
    """

    train: np.ndarray
    test: np.ndarray
    design: np.ndarray
    pseudoinverse: np.ndarray

    @classmethod
    def from_mask(cls, is_train: np.ndarray, confounds: np.ndarray | None = None) -> Self:
        """Build the split from a boolean mask and (n_samples, n_confounds) regressors."""
        design = np.ones((1, len(is_train)))
        if confounds is not None:
            centred = confounds - confounds[is_train].mean(axis=0)
            design = np.vstack([design, (centred / _compute_column_scales(confounds)).T])
        pseudoinverse = np.linalg.pinv(design * is_train, rtol=1e-8) * is_train[:, None]
        return cls(np.flatnonzero(is_train), np.flatnonzero(~is_train), design, pseudoinverse)

    def residualize(self, values: np.ndarray) -> np.ndarray:
        """Subtract from (..., n_samples) values their regression on the training samples."""
        return values - values @ self.pseudoinverse @ self.design

    def select_rows(self, X: Matrix) -> tuple[Matrix, Matrix]:
        """Return the training and test rows of ``X``, with the confounds' slopes refitted."""
        if len(self.design) > 1:
            blocks = (
                self.residualize(block.T).T.astype(block.dtype)
                for _, block in iter_column_blocks(X)
            )
            X = np.hstack(list(blocks))
        if isinstance(X, MatrixView):
            return take_rows(X, self.train), take_rows(X, self.test)
        return X[self.train], X[self.test]

    def project_duals(self, duals: np.ndarray) -> np.ndarray:
        """Return ``d`` such that ``d @ X`` is ``duals @ X`` with ``X`` residualised."""
        return duals - duals @ self.design.T @ self.pseudoinverse.T

    def project_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return the training samples' residuals of ``targets``, and 0 for the test samples."""
        targets = targets.copy()
        targets[..., self.test] = 0
        return self.project_duals(targets)


def _compute_column_scales(values: np.ndarray) -> np.ndarray:
    ranges = np.ptp(values, axis=0)
    return np.where(ranges > 0, ranges, 1)


def validate_confounds(confounds: Any, sample_count: int) -> np.ndarray | None:
    """Return (n_samples, n_confounds) floats, or None if there are no confounds."""
    if confounds is None or not np.size(confounds):
        return None
    confounds = np.asarray(confounds, np.float64)
    if confounds.ndim != 2 or len(confounds) != sample_count or not np.isfinite(confounds).all():
        raise InputError(
            f"`confounds` must be finite, with one row for each of the {sample_count} samples and "
            f"one column for each regressor, but it has shape {confounds.shape}."
        )
    return confounds


def assign_inner_folds(X: Matrix, y: np.ndarray, groups: Any, fold_count: int) -> np.ndarray:
    """Return each sample's fold, stratified by ``y``: class indices or floating-point targets.

    No group is split. With fewer than two, folds are contiguous instead, because neighbouring
    rows often come from one subject or run.
    """
    if groups is not None:
        if np.shape(groups) != y.shape:
            raise InputError(
                f"`groups` has shape {np.shape(groups)}, but there are {len(y)} samples."
            )
        group_names, group_indices = np.unique(groups, return_inverse=True)
        if len(group_names) > 1:
            rng = np.random.default_rng(0)
            return assign_folds(group_indices, y, fold_count, rng)[group_indices]
    folds = _assign_contiguous_folds(X, y, fold_count)
    return folds if np.ptp(folds) else np.arange(len(y)) % fold_count


def _assign_contiguous_folds(X: Matrix, y: np.ndarray, fold_count: int) -> np.ndarray:
    """Divide each class into contiguous folds, between blocks of correlated rows if possible."""
    features = X[:, :: -(-X.shape[1] // _SIMILARITY_FEATURE_COUNT)].astype(np.float32)
    classes = np.zeros(len(y), int) if y.dtype.kind == "f" else y
    folds = np.empty(len(y), int)
    for class_index in np.unique(classes):
        rows = np.flatnonzero(classes == class_index)
        _, starts, blocks, lengths = np.unique_all(_find_correlated_blocks(features[rows]))
        # A slow drift merges all rows into one block, which must be divided.
        is_short = lengths[blocks] <= len(rows) / 2
        centres = np.where(is_short, (starts + lengths / 2)[blocks], np.arange(len(rows)) + 0.5)
        folds[rows] = centres * fold_count // len(rows)
    return folds


def _find_correlated_blocks(features: np.ndarray) -> np.ndarray:
    """Return each row's block: a series of rows whose correlation exceeds that of distant rows."""
    features = features - features.mean(axis=0)
    features /= _compute_column_scales(features)
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-30
    baseline = np.vecdot(features, np.roll(features, len(features) // 2, axis=0))
    is_start = np.vecdot(features[1:], features[:-1]) <= baseline.mean() + 2 * baseline.std()
    return np.concatenate([[0], np.cumsum(is_start)])


def make_inner_splits(
    X: Matrix, y: np.ndarray, groups: Any, confounds: Any, fold_count: int
) -> list[InnerSplit]:
    """Return a split for each non-empty fold of `assign_inner_folds`."""
    folds = assign_inner_folds(X, y, groups, fold_count)
    confounds = validate_confounds(confounds, len(y))
    return [InnerSplit.from_mask(folds != fold, confounds) for fold in np.unique(folds)]
