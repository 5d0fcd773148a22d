"""Linear support vector machines on standardised voxels, solved on their Gram matrix."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.svm import SVC, SVR

from parcelwise.core.errors import InputError
from parcelwise.model_selection.inner_folds import InnerSplit, make_inner_splits, validate_confounds
from parcelwise.models.affine import AffineClassifier, AffineRegressor
from parcelwise.models.calibration import calibrate_scores, compute_midpoint_offsets
from parcelwise.models.images import accept_images
from parcelwise.models.linear.devices import Backend
from parcelwise.models.linear.voxels import open_voxels

_INNER_FOLD_COUNT = 5


def _fit_duals(machine: SVC | SVR, gram: np.ndarray, y: np.ndarray) -> np.ndarray:
    duals = np.zeros(len(y))
    if np.ptp(y):
        machine.fit(gram, y)
        duals[machine.support_] = machine.dual_coef_[0]
    return duals


class _SVM:
    reads_views = True

    def __init__(self, *, mask_img: Any = None, C: float = 1.0) -> None:
        self.mask_img = mask_img
        self.C = C

    def check_settings(self) -> None:
        if not (isinstance(self.C, Real) and 0 < float(self.C) < np.inf):
            raise InputError(f"C must be a positive number, but it is {self.C!r}.")


class SVMClassifier(_SVM, AffineClassifier):
    """A class-weighted linear SVM for each class against the others.

    Inner folds set the decision boundaries for equal class priors, and calibrate the probabilities.
    """

    @accept_images
    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        self.check_settings()
        X, y = self._validate_and_encode_labels(X, y)
        indicators = np.eye(len(self.classes_))[:, y]
        scores, held_out = np.zeros((2, *indicators.shape))
        with open_voxels(X, Backend()) as voxels:
            gram = voxels.gram
            for split in make_inner_splits(X, y, groups, confounds, _INNER_FOLD_COUNT):
                train, test = split.train, split.test
                kernel = split.residualize(split.residualize(gram).T)[train]
                duals = self._fit_classes(kernel[:, train], indicators[:, train])
                scores[:, test] = duals @ kernel[:, test]
                held_out[:, test] = indicators[:, test] * indicators[:, train].any(1, keepdims=True)
            proportions = indicators.mean(axis=1, keepdims=True)
            offsets = compute_midpoint_offsets(scores, held_out, proportions)
            priors = np.full_like(proportions, 1 / len(proportions))
            weights, offsets = calibrate_scores(scores, offsets, held_out, priors).apply(
                voxels.combine_samples(self._fit_classes(gram, indicators)), np.zeros_like(priors)
            )
            self.coef_, self.intercept_ = voxels.to_input_units(weights, offsets[:, 0])
        return self

    def _fit_classes(self, gram: np.ndarray, indicators: np.ndarray) -> np.ndarray:
        machine = SVC(kernel="precomputed", C=self.C, class_weight="balanced")
        if len(indicators) == 2:
            return np.outer([-1, 1], _fit_duals(machine, gram, indicators[1]))
        return np.array([_fit_duals(machine, gram, row) for row in indicators])


class SVMRegressor(_SVM, AffineRegressor):
    """Linear support vector regression of the standardised target, with a tube of 0.1."""

    @accept_images
    def fit(self, X: Any, y: Any, confounds: Any = None) -> Self:
        self.check_settings()
        X, y = self._validate_training_data(X, y)
        # The maps no longer contain the part of the target that the confounds explain.
        split = InnerSplit.from_mask(np.ones(len(y), bool), validate_confounds(confounds, len(y)))
        machine, std = SVR(kernel="precomputed", C=self.C), y.std() or 1
        with open_voxels(X, Backend()) as voxels:
            gram = voxels.gram
            duals = std * _fit_duals(machine, gram, split.residualize(y) / std)
            offset = y.mean() + std * getattr(machine, "intercept_", np.zeros(1))
            coef, intercept = voxels.to_input_units(voxels.combine_samples(duals[None]), offset)
        self.coef_, self.intercept_ = coef[0], float(intercept[0])
        return self
