"""Base classes of the decoders: input validation, and prediction from one weight map per output."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import Matrix, MatrixView, compute_affine_scores
from parcelwise.models.images import ImageAttributesMixin, transform_images

_FLOAT_DTYPES = [np.float32, np.float64]


def check_training_data(estimator: BaseEstimator, X: Any, y: Any) -> tuple[Matrix, np.ndarray]:
    """Validate as scikit-learn does, without materialising a ``MatrixView``."""
    if not isinstance(X, MatrixView):
        return validate_data(estimator, X, y, dtype=_FLOAT_DTYPES, ensure_min_samples=2)
    y = validate_data(estimator, y=y)
    check_consistent_length(X.rows, y)
    estimator.n_features_in_ = X.shape[1]
    return X, y


def check_new_data(estimator: BaseEstimator, X: Any) -> Matrix:
    """Validate a fitted estimator's matrix or images, without materialising a ``MatrixView``."""
    check_is_fitted(estimator)
    X = transform_images(estimator, X)
    if isinstance(X, MatrixView):
        return validate_data(estimator, X, reset=False, skip_check_array=True)
    return validate_data(estimator, X, reset=False, dtype=_FLOAT_DTYPES)


class AffineClassifier(ImageAttributesMixin, ClassifierMixin, BaseEstimator):
    """A classifier whose class probabilities are ``softmax(X @ coef_.T + intercept_)``.

    Attributes
    ----------
    classes_ : (n_classes,) array
    coef_ : (n_classes, n_features) array
        One row per class, also when there are two, in the units of ``X``.
    intercept_ : (n_classes,) array
    """

    coef_: np.ndarray
    intercept_: np.ndarray

    def _validate_and_encode_labels(self, X: Any, y: Any) -> tuple[Matrix, np.ndarray]:
        """Set ``classes_`` and return ``X`` with each sample's index into ``classes_``."""
        X, y = check_training_data(self, X, y)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("The training samples contain only one class; two or more are needed.")
        return X, class_indices

    def _compute_scores(self, X: Any) -> np.ndarray:
        return compute_affine_scores(check_new_data(self, X), self.coef_, self.intercept_)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the class scores; with two classes, the score of class 1 minus that of class 0."""
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(self._compute_scores(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        class_indices = self._compute_scores(X).argmax(axis=1)
        return self.classes_[class_indices]


class AffineRegressor(ImageAttributesMixin, RegressorMixin, BaseEstimator):
    """A regressor that predicts ``X @ coef_ + intercept_``, in the units of ``X``."""

    coef_: np.ndarray
    intercept_: float

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Matrix, np.ndarray]:
        X, y = check_training_data(self, X, y)
        return X, y.astype(np.float64)

    def predict(self, X: Any) -> np.ndarray:
        X = check_new_data(self, X)
        return compute_affine_scores(X, self.coef_[None], np.array([self.intercept_]))[:, 0]
