"""Images in and out of estimators: fitting to images, and weights and patterns as images."""

# The workflow passes matrices, and its jobs need none of these.
__lazy_modules__ = ["parcelwise.models.masker", "parcelwise.spaces.factory"]

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import MatrixView
from parcelwise.models.masker import Masker
from parcelwise.models.patterns import compute_haufe_patterns
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import is_image_input, load_space


def _are_images(X: Any) -> bool:
    is_matrix = (
        isinstance(X, MatrixView) or issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
    )
    return not is_matrix and is_image_input(X)


def accept_images[F: Callable[..., Any]](fit: F) -> F:
    """Decorate an estimator's ``fit``, so that ``X`` may be images or their paths."""

    @wraps(fit)
    def fit_images(self: Any, X: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
        vars(self).pop("masker_", None)
        vars(self).pop("pattern_", None)
        mask_img = getattr(self, "mask_img", None)
        if _are_images(X):
            masker, X = Masker.fit_transform(X, y, is_classifier(self), mask_img)
        elif mask_img is None or isinstance(mask_img, FeatureSpace):
            return fit(self, X, y, *args, **kwargs)
        else:
            masker = Masker(load_space(mask_img))
            X = X if isinstance(X, MatrixView) else np.asarray(X)
            if X.shape[1:] != (masker.space.n_features,):
                raise InputError(
                    f"`X` has shape {X.shape}, but needs a column for each of the "
                    f"{masker.space.n_features} {masker.space.feature_noun_plural} of `mask_img`."
                )
        parameters = {"mask_img": mask_img} if hasattr(self, "mask_img") else {}
        # The estimator takes its geometry from `mask_img`, which `fit` must leave unchanged.
        vars(self).update(dict.fromkeys(parameters, masker.space))
        try:
            fit(self, X, y, *args, **kwargs)
        finally:
            vars(self).update(parameters)
        self.masker_ = masker
        if hasattr(self, "coef_"):
            # An excluded feature is always 0, but may share the weight of its parcel.
            self.coef_ = np.where(masker.is_excluded, 0, self.coef_)
            coef = np.atleast_2d(self.coef_)
            # The mean over classes does not affect the probabilities.
            coef = coef - coef.mean(axis=0) if is_classifier(self) else coef
            self.pattern_ = compute_haufe_patterns(X, coef).reshape(self.coef_.shape)
        return self

    return cast("F", fit_images)


def transform_images(estimator: Any, X: Any) -> Any:
    """Return the features of ``X`` for a fitted estimator if it is images, and otherwise ``X``."""
    return _get_masker(estimator, InputError).transform(X) if _are_images(X) else X


def _get_masker(estimator: Any, error_type: type[Exception]) -> Masker:
    check_is_fitted(estimator)
    if hasattr(estimator, "masker_"):
        return estimator.masker_
    if getattr(estimator, "mask_img", None) is None:
        raise error_type(
            f"This {type(estimator).__name__} was fitted to an array without `mask_img`, so its "
            "features have no locations. Fit it to images, or set `mask_img`."
        )
    return Masker(load_space(estimator.mask_img))


class ImageAttributesMixin:
    """The maps of a linear model as images, for ``nilearn.plotting``.

    A regressor has one image. A classifier has a dict of each class's, as nilearn's Decoder has.
    """

    @property
    def coef_img_(self) -> Any:
        """The weights."""
        return self._create_images("coef_")

    @property
    def pattern_img_(self) -> Any:
        """The activation patterns of Haufe et al. 2014."""
        return self._create_images("pattern_")

    def _create_images(self: Any, attribute: str) -> Any:
        space = _get_masker(self, AttributeError).space
        values = getattr(self, attribute).astype(np.float32)
        if not is_classifier(self):
            return space.to_img(values)
        return dict(zip(self.classes_.tolist(), map(space.to_img, values), strict=True))
