"""VBK classification: the mixture prior under a multinomial logistic likelihood."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from parcelwise.core.matrix import Matrix, compute_affine_scores
from parcelwise.model_selection.inner_folds import InnerSplit, make_inner_splits
from parcelwise.models.affine import AffineClassifier
from parcelwise.models.images import accept_images
from parcelwise.models.linear.tasks import Classification, check_class_weight
from parcelwise.models.vbk.base import MixtureMixin
from parcelwise.models.vbk.features import FeatureMap
from parcelwise.models.vbk.likelihoods import SoftmaxBound
from parcelwise.models.vbk.memory import require_memory

_CALIBRATION_FOLDS = 3


@dataclass(kw_only=True, eq=False, repr=False)
class VBKClassifier(MixtureMixin, AffineClassifier):
    """Multinomial logistic regression with the prior of `VBKRegressor`.

    All weights of a feature belong to one mixture class. ``n_classes`` counts mixture classes;
    the labels are in ``classes_``. Parameters and attributes are those of the regressor's
    variational solver, and the following.

    Parameters
    ----------
    calibrate : bool
        Fit the scale of the scores and the class boundaries to held-out training samples, in folds
        that respect ``groups``. It costs three more fits. Without it, probabilities are
        underconfident and favour the larger classes when features outnumber samples.
    class_weight : see `LinearClassifier`

    Attributes
    ----------
    sharpness_ : float
        The factor by which calibration multiplied ``coef_``.
    """

    standardize: bool = True
    calibrate: bool = True
    class_weight: Any = "balanced"

    def check_settings(self) -> None:
        super().check_settings()
        check_class_weight(self.class_weight)

    @accept_images
    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Fit to (n_samples, n_voxels) maps, with the arguments of `LinearClassifier.fit`."""
        self.check_settings()
        X, codes = self._validate_and_encode_labels(X, y)
        require_memory("vbk", *X.shape)
        task = Classification(codes, self.classes_, self.class_weight, X.shape[1])
        parcels = self._get_parcels(X)
        centring_intercept = self._fit_posterior(X, codes, parcels)
        splits = [
            split
            for split in make_inner_splits(X, codes, groups, confounds, _CALIBRATION_FOLDS)
            if self.calibrate and task.targets[:, split.train].any(axis=1).all()
        ]
        self.sharpness_ = 1.0
        if not splits:
            self.intercept_ += np.log(task.priors / task.proportions + 1e-30)[:, 0]
            return self
        calibration = task.calibrate(self._predict_held_out(X, codes, parcels, splits), splits)
        self.sharpness_ = calibration.scale.item()
        self.coef_, intercept = calibration.apply(self.coef_, centring_intercept[:, None])
        self.intercept_ = intercept[:, 0]
        return self

    def _fit_posterior(
        self, X: Matrix, codes: np.ndarray, parcels: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Fit the attributes; return the intercept that gives the mean of ``X`` a score of 0."""
        feature_map = FeatureMap(X, parcels, self.standardize)
        features = feature_map.transform(X)
        state = self._fit_variational(features, feature_map.levels, SoftmaxBound.initialize(codes))
        self._set_level_attributes(feature_map, features, state.weights, state.membership)
        coef, intercept = feature_map.to_affine(state.weights)
        label_basis = state.likelihood.contrasts.T
        self.coef_ = label_basis @ coef
        self.intercept_ = label_basis @ (intercept + state.likelihood.offset)
        return label_basis @ intercept

    def _predict_held_out(
        self, X: Matrix, codes: np.ndarray, parcels: Sequence[np.ndarray], splits: list[InnerSplit]
    ) -> np.ndarray:
        """Reinitialise and refit on each fold, since feature selection can overfit too."""
        fold_model, scores = copy(self).set_params(n_classes=self.n_classes_), []
        for split in splits:
            X_train, X_test = split.select_rows(X)
            centring_intercept = fold_model._fit_posterior(X_train, codes[split.train], parcels)
            scores.append(compute_affine_scores(X_test, fold_model.coef_, centring_intercept))
        return np.vstack(scores).T
