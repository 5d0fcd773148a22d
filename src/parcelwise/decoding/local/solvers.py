"""Choosing the solver of an estimator: closed-form where one gives the same predictions."""

__lazy_modules__ = [
    "parcelwise.decoding.local.discriminant",
    "parcelwise.decoding.local.generic",
    "parcelwise.decoding.local.naive_bayes",
    "parcelwise.decoding.local.ridge",
    "parcelwise.decoding.local.svm",
    "sklearn.discriminant_analysis",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.svm",
]

from numbers import Real
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from parcelwise.core.errors import InputError
from parcelwise.decoding.local.discriminant import DiscriminantSolver
from parcelwise.decoding.local.estimator_names import check_estimator_name
from parcelwise.decoding.local.generic import GenericSolver
from parcelwise.decoding.local.naive_bayes import NaiveBayesSolver
from parcelwise.decoding.local.problem import Problem, Solver
from parcelwise.decoding.local.ridge import RidgeSolver
from parcelwise.decoding.local.svm import SVMSolver


def create_solver(estimator: Any, problem: Problem) -> Solver:
    """Return the solver of a name in `ESTIMATOR_NAMES`, or of a scikit-learn estimator."""
    if not isinstance(estimator, str):
        return _find_closed_form(estimator, problem) or GenericSolver(problem, estimator)
    check_estimator_name(estimator, problem.class_count > 0)
    if problem.needs_fitted_estimator:
        raise InputError(
            f"`estimator` '{estimator}' cannot be scored by {problem.scoring!r}. "
            "Omit `scoring`, or pass a scikit-learn estimator such as RidgeClassifier()."
        )
    if estimator == "ridge":
        return RidgeSolver(problem)
    solver_class = DiscriminantSolver if estimator == "lda" else NaiveBayesSolver
    return solver_class(problem, None, is_balanced=True)


def _find_closed_form(estimator: Any, problem: Problem) -> Solver | None:
    """Invalid parameters have no closed form, so that scikit-learn reports them."""
    if problem.needs_fitted_estimator:
        return None
    if type(estimator) is (RidgeClassifier if problem.class_count else Ridge):
        is_exact = estimator.solver in ("auto", "cholesky", "svd") and not estimator.positive
        is_unweighted = getattr(estimator, "class_weight", None) is None
        if is_exact and is_unweighted and estimator.fit_intercept:
            is_valid = _is_in_range(estimator.alpha, 1e100)
            return RidgeSolver(problem, float(estimator.alpha)) if is_valid else None
    if (
        type(estimator) is LinearSVC
        and estimator.get_params() == LinearSVC(dual=True, C=estimator.C).get_params()
    ):
        # Unseeded dual coordinate descent stops at a random point near the optimum.
        return SVMSolver(problem, estimator.C) if _is_in_range(estimator.C, 1e100) else None
    if not problem.class_count or type(estimator) not in (GaussianNB, LinearDiscriminantAnalysis):
        return None
    priors = None if estimator.priors is None else np.asarray(estimator.priors, np.float64)
    if priors is not None and not (
        priors.shape == (problem.class_count,) and priors.min() > 0 and np.isclose(priors.sum(), 1)
    ):
        return None
    if type(estimator) is GaussianNB:
        smoothing = estimator.var_smoothing
        return NaiveBayesSolver(problem, priors, smoothing) if _is_in_range(smoothing, 1) else None
    is_shrunk = estimator.shrinkage == "auto" or _is_in_range(estimator.shrinkage, 1)
    if is_shrunk and estimator.solver in ("lsqr", "eigen") and not estimator.covariance_estimator:
        return DiscriminantSolver(problem, priors, estimator.shrinkage)
    return None


def _is_in_range(value: Any, maximum: float) -> bool:
    return isinstance(value, Real) and 0 < float(value) <= maximum
