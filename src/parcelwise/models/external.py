"""Any scikit-learn estimator as a model of a study."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metaestimators import available_if

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import Matrix, compute_column_moments, floor_unreliable_stds
from parcelwise.model_selection.inner_folds import assign_inner_folds
from parcelwise.models.construction import filter_supported_kwargs, import_estimator_class

_PROBE_SHAPE = 60, 30
_INNER_FOLD_COUNT = 5
_ALLOWED_CLASSES = BaseEstimator, BaseCrossValidator, Kernel


def create_external_estimator(import_path: str, settings: dict[str, Any], seed: int) -> Any:
    """Instantiate a classifier or regressor, or raise an ``InputError`` that names the cause."""
    try:
        estimator_class = import_estimator_class(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import '{import_path}': {error}. Give the import path of an installed class, "
            "such as sklearn.ensemble.RandomForestClassifier."
        ) from None
    if not (isinstance(estimator_class, type) and issubclass(estimator_class, _ALLOWED_CLASSES)):
        raise InputError(f"'{import_path}' is not a scikit-learn estimator class.")
    defaults = filter_supported_kwargs(estimator_class, random_state=seed)
    if issubclass(estimator_class, BaseCrossValidator) and not settings.get("shuffle"):
        defaults = {}
    arguments = {key: _build_setting(value, seed) for key, value in settings.items()}
    try:
        estimator = estimator_class(**defaults | arguments)
    except TypeError as error:
        raise InputError(f"{error}. Correct the `settings` of '{import_path}'.") from None
    return estimator


def is_estimator_setting(value: Any) -> bool:
    """Return whether a setting's value describes a nested estimator."""
    return isinstance(value, dict) and "model" in value and value.keys() <= {"model", "settings"}


def _build_setting(value: Any, seed: int) -> Any:
    """Instantiate each ``{model, settings}`` mapping, so that meta-estimators can be configured."""
    if is_estimator_setting(value):
        return create_external_estimator(value["model"], value.get("settings", {}), seed)
    return [_build_setting(item, seed) for item in value] if isinstance(value, list) else value


def probe_estimator(import_path: str, settings: dict[str, Any]) -> tuple[bool, bool]:
    """Fit to noise, and return whether the estimator is a classifier and whether it is affine."""
    estimator = create_external_estimator(import_path, settings, 0)
    if not isinstance(estimator, BaseEstimator) or not (
        is_classifier(estimator) or is_regressor(estimator)
    ):
        raise InputError(f"'{import_path}' is neither a classifier nor a regressor.")
    X = np.random.default_rng(0).random(_PROBE_SHAPE, np.float32)
    rows = np.arange(len(X))
    if isinstance(estimator.get_params().get("class_weight"), dict):
        estimator.set_params(class_weight=None)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = ExternalModel(estimator, False).fit(X, rows % 2, rows // 2)
    except Exception as error:
        if type(error).__name__ == "InvalidParameterError":
            raise InputError(f"{error} Correct the `settings`.") from None
        # Settings that suit the study, such as a number of neighbours, may exceed this probe.
        return is_classifier(estimator), False
    return is_classifier(estimator), hasattr(model, "coef_")


def _find_coefficients(estimator: Any) -> np.ndarray | None:
    """Return candidate weights, also through a search, feature selection or a projection."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(estimator, Pipeline):
        if (coef := getattr(estimator, "coef_", None)) is None:
            return None
        return np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef).astype(float)
    coef = _find_coefficients(estimator[-1])
    for _, step in reversed(estimator.steps[:-1]):
        if coef is None or not hasattr(step, "inverse_transform"):
            return None
        if isinstance(step, StandardScaler):
            coef = coef if step.scale_ is None else coef / step.scale_
        else:
            coef = step.inverse_transform(coef) - step.inverse_transform(0 * coef)
    return coef


def _has_method(name: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, name))


class ExternalModel(BaseEstimator):
    """An estimator on voxels that are standardised on the training set, if ``standardize``.

    Attributes
    ----------
    coef_, intercept_ : as in `parcelwise.affine`; only if they reproduce the estimator's outputs
    has_softmax_ : whether the softmax of that affine map is the estimator's probabilities
    """

    def __init__(self, estimator: Any, standardize: bool = True) -> None:
        self.estimator = estimator
        self.standardize = standardize

    def fit(self, X: Matrix, y: np.ndarray, groups: Any = None) -> Self:
        self.mean_, self.std_ = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.standardize:
            self.mean_, std = compute_column_moments(X)
            self.std_ = floor_unreliable_stds(X, self.mean_, std)
        Z, self.estimator_ = self._transform(X), clone(self.estimator)
        try:
            self._assign_inner_folds(y, groups)
            self.estimator_.fit(Z, y, **filter_supported_kwargs(self.estimator.fit, groups=groups))
        except ValueError as error:
            if type(error).__name__ == "InvalidParameterError":
                raise
            raise InputError(f"{type(self.estimator).__name__} cannot be fitted: {error}") from None
        if is_classifier(self.estimator_):
            self.classes_ = self.estimator_.classes_
        if (coef := _find_coefficients(self.estimator_)) is not None:
            self._extract_affine_map(coef, Z[:100])
        return self

    def _assign_inner_folds(self, y: np.ndarray, groups: Any) -> None:
        """Give a `cv` parameter the groups, which scikit-learn's default folds would ignore."""
        parameters = self.estimator_.get_params(deep=False)
        if groups is None or len(set(groups)) < 2 or "cv" not in parameters:
            return
        if (cv := parameters["cv"]) is None or isinstance(cv, int):
            cv = PredefinedSplit(assign_inner_folds(y[:, None], y, groups, cv or _INNER_FOLD_COUNT))
        if isinstance(cv, BaseCrossValidator):
            # A splitter that does not use groups warns about them.
            with warnings.catch_warnings(action="ignore"):
                self.estimator_.set_params(cv=list(cv.split(y, y, groups)))

    def _transform(self, X: Matrix) -> np.ndarray:
        Z = np.array(X, np.float32)
        Z -= self.mean_
        Z /= self.std_
        return Z

    def _extract_affine_map(self, coef: np.ndarray, Z: np.ndarray) -> None:
        """One-versus-one machines and generalised linear models have a `coef_` of another kind."""
        estimator = self.estimator_
        outputs = getattr(estimator, "decision_function", estimator.predict)(Z).reshape(len(Z), -1)
        if coef.shape != (outputs.shape[1], Z.shape[1]):
            return
        products = Z @ coef.T
        intercept = (outputs - products).mean(axis=0)
        if np.abs(outputs - products - intercept).max() > 1e-3 * np.abs(outputs).max():
            return
        if is_classifier(estimator):
            if len(coef) == 1:
                coef, intercept = np.outer([-0.5, 0.5], coef), [-0.5, 0.5] * intercept
            self.has_softmax_ = hasattr(estimator, "predict_proba") and np.allclose(
                softmax(Z @ coef.T + intercept, axis=1), estimator.predict_proba(Z), atol=1e-4
            )
        self.coef_ = coef / self.std_
        self.intercept_ = intercept - self.coef_ @ self.mean_

    def predict(self, X: Matrix) -> np.ndarray:
        return np.ravel(self.estimator_.predict(self._transform(X)))

    @_has_method("predict_proba")
    def predict_proba(self, X: Matrix) -> np.ndarray:
        return self.estimator_.predict_proba(self._transform(X))

    @_has_method("decision_function")
    def decision_function(self, X: Matrix) -> np.ndarray:
        return self.estimator_.decision_function(self._transform(X))
