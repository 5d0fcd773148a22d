"""Any scikit-learn estimator, refitted for each location, split and outcome."""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from sklearn import config_context, set_config
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from parcelwise.core.processes import THREAD_VARIABLES
from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.tiles import Predictions, Tile, iter_outcome_chunks

# With more samples, an easy problem is solved before a full kernel is copied.
_MAX_KERNEL_SAMPLE_COUNT = 1000


class GenericSolver:
    """Estimators hold the GIL, so each thread of the engine waits for a worker process."""

    max_tile_size = 32

    def __init__(self, problem: Problem, estimator: Any) -> None:
        self.problem, self.estimator, self.pool = problem, clone(estimator), None
        if problem.thread_count > 1:
            # loky can pickle the estimators and scorers that a notebook defines.
            self.pool = ProcessPoolExecutor(
                problem.thread_count, env=dict.fromkeys(THREAD_VARIABLES, "1")
            )

    def iter_predictions(self, tile: Tile, outcomes: np.ndarray) -> Iterator[Predictions]:
        tile = Tile(tile.X[:], tile.membership, tile.splits)
        for chunk in iter_outcome_chunks(len(outcomes), self.problem.class_count):
            args = self.problem, self.estimator, tile, outcomes[chunk]
            results = self.pool.submit(_predict, *args).result() if self.pool else _predict(*args)
            yield from (Predictions(index, chunk, values) for index, values in results.items())


def _predict(
    problem: Problem, template: Any, tile: Tile, outcomes: np.ndarray
) -> dict[int, np.ndarray]:
    """Return each split's values. The parameters of ``template`` are validated only once."""
    classes = np.asarray(problem.classes) if problem.class_count else None
    scorer = problem.needs_fitted_estimator and check_scoring(template, problem.scoring)
    labels = outcomes if classes is None else classes[outcomes]
    dtype = np.float64 if scorer or classes is None else np.int16
    results = {
        index: np.zeros((len(tile.sizes), 1 if scorer else len(split.test), len(outcomes)), dtype)
        for index, split in tile.splits.items()
    }
    if uses_kernel := not scorer and _accepts_linear_kernel(template, len(tile.X)):
        template = clone(template).set_params(kernel="precomputed")
    with config_context(assume_finite=True):
        for location, index, X_train, X_test in _iter_inputs(tile, uses_kernel):
            split = tile.splits[index]
            for p, y in enumerate(labels):
                estimator = _fit(problem, template, X_train, y[split.train])
                if scorer:
                    value = scorer(estimator, X_test, y[split.test])
                else:
                    value = np.ravel(estimator.predict(X_test))
                if classes is not None and not scorer:
                    value = (value[:, None] == classes).argmax(axis=1)
                results[index][location, :, p] = value
                if type(estimator) is type(template):
                    set_config(skip_parameter_validation=True)
    return results


def _accepts_linear_kernel(estimator: Any, sample_count: int) -> bool:
    """Whether libsvm, which computes each fit's products one by one, can be given them instead."""
    is_linear = type(estimator) in (SVC, NuSVC, SVR, NuSVR) and estimator.kernel == "linear"
    return is_linear and sample_count <= _MAX_KERNEL_SAMPLE_COUNT


def _iter_inputs(
    tile: Tile, uses_kernel: bool
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield each location and split, with its training and test features or linear kernels."""
    for location, members in enumerate(tile.list_members()):
        X = tile.X[:, members]
        if is_kernel := uses_kernel and len(members) > 0:
            X = X.astype(np.float64)
            X = X @ X.T
        for index, split in tile.splits.items():
            columns = X.take(split.train, axis=1) if is_kernel else X
            yield location, index, columns[split.train], columns[split.test]


def _fit(problem: Problem, template: Any, X: np.ndarray, y: np.ndarray) -> Any:
    # A split may drop all features of a location, and a permutation may leave one class.
    if not X.shape[1] or (y == y[0]).all():
        return (DummyClassifier() if problem.class_count else DummyRegressor()).fit(X, y)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # Copying an unfitted estimator is several times faster than cloning it.
        return deepcopy(template).fit(X, y)
