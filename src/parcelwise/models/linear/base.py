"""The scikit-learn interface common to `linear` and `fgl`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import BLOCK_BYTES, Matrix, iter_slices
from parcelwise.models import affine
from parcelwise.models.images import accept_images
from parcelwise.models.linear.devices import check_device, select_backend, to_numpy
from parcelwise.models.linear.priors import Prior, is_exactly_solvable
from parcelwise.models.linear.solvers import create_solver, multiply_rows
from parcelwise.models.linear.tasks import Classification, Regression, Task, check_class_weight
from parcelwise.models.linear.tuning import INNER_FOLD_COUNT, InnerFolds, fit_duals
from parcelwise.models.linear.voxels import Voxels, open_voxels

type OutputFunction = Callable[[Task], np.ndarray]


class TunedDecoder:
    """An affine decoder that tunes its hyperparameters on inner folds."""

    device: Any
    permutes_whole_fit: ClassVar[bool] = False
    reads_views: ClassVar[bool] = True

    def check_settings(self) -> None:
        check_device(self.device)
        check_class_weight(getattr(self, "class_weight", None))

    def _create_fixed_prior(self, X: Matrix, voxels: Voxels) -> Prior:
        """Return the prior that does not depend on the outcomes."""
        raise NotImplementedError

    def _fit_weights(self, prior: Prior, task: Task, folds: InnerFolds) -> tuple[np.ndarray, ...]:
        """Return the weights of the standardised voxels, and the (n_outputs, 1) offsets."""
        raise NotImplementedError

    def _fit_task(self, X: Matrix, task: Task, folds: InnerFolds) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_outputs, n_features) weights and the (n_outputs,) intercepts."""
        with open_voxels(X, select_backend(self.device, X.shape)) as voxels:
            weights, offsets = self._fit_weights(self._create_fixed_prior(X, voxels), task, folds)
            return voxels.to_input_units(weights, offsets[:, 0])

    def predict_permuted(
        self, X_train: Any, Y_train: Any, X_test: Any, groups: Any = None, confounds: Any = None
    ) -> np.ndarray:
        """Return what ``fit(X_train, y, groups, confounds).predict(X_test)`` would for each ``y``.

        ``Y_train`` is (n_permutations, n_train), and the result is (n_permutations, n_test).
        The tuning is repeated for each row, on inner folds stratified by the first. Above
        2,000 training samples no computation is reused, and each row costs a full fit.

        Unless ``permutes_whole_fit``, only the ensemble member whose prior does not depend on ``y``
        is fitted. Include the true outcomes as a row, and test the score of that row.
        """
        Y_train, model = np.asarray(Y_train), clone(self)
        if Y_train.ndim != 2 or not len(Y_train):
            raise InputError(f"Y_train has shape {Y_train.shape}; pass one row per permutation.")
        X_train, _ = affine.check_training_data(model, X_train, Y_train[0])
        X_test = affine.check_new_data(model, X_test)
        if not is_exactly_solvable(len(X_train)):
            fits = (model.fit(X_train, y, groups, confounds) for y in Y_train)
            return np.array([fit.predict(X_test) for fit in fits])

        y = Y_train[0]
        y = np.unique(y, return_inverse=True)[1] if is_classifier(self) else y.astype(np.float64)
        folds = InnerFolds(X_train, y, groups, confounds)
        with open_voxels(X_train, select_backend(self.device, X_train.shape)) as voxels:
            prior = self._create_fixed_prior(X_train, voxels)
            solver, test_kernel = create_solver(prior), prior.compute_test_kernel(X_test)

            def compute_outputs(task: Task) -> np.ndarray:
                duals, offsets, _ = fit_duals(solver, task, folds)
                return to_numpy(multiply_rows(voxels.backend.upload(duals), test_kernel)) + offsets

            return model._predict_rows(Y_train, compute_outputs)

    def _predict_rows(self, Y: np.ndarray, compute_outputs: OutputFunction) -> np.ndarray:
        raise NotImplementedError


def _split_into_batches(problems: np.ndarray, target_count: int) -> list[np.ndarray]:
    """Split ``problems`` into batches whose inner fits take at most ``BLOCK_BYTES``."""
    problem_bytes = 8 * INNER_FOLD_COUNT * target_count
    return [problems[batch] for batch in iter_slices(len(problems), problem_bytes, BLOCK_BYTES)]


class TunedClassifier(TunedDecoder, affine.AffineClassifier):
    class_weight: Any
    n_features_in_: int

    @accept_images
    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Fit to (n_samples, n_voxels) maps.

        Inner folds never split one of ``groups``. If (n_samples, n_confounds) ``confounds`` have
        been regressed out of ``X``, pass them, so that each inner fold refits their slopes.
        """
        X, y = self._validate_and_encode_labels(X, y)
        task = Classification(y, self.classes_, self.class_weight, X.shape[1])
        self.coef_, self.intercept_ = self._fit_task(X, task, InnerFolds(X, y, groups, confounds))
        return self

    def _predict_rows(self, Y: np.ndarray, compute_outputs: OutputFunction) -> np.ndarray:
        rows_by_classes = defaultdict(list)
        for row, y in enumerate(Y):
            # Permuting between subjects can remove a class from a training set.
            rows_by_classes[frozenset(y.tolist())].append(row)
        predictions: dict[int, np.ndarray] = {}
        for rows in rows_by_classes.values():
            classes = np.unique(Y[rows[0]])
            for batch in _split_into_batches(np.array(rows), len(classes) * Y.shape[1]):
                class_indices = np.searchsorted(classes, Y[batch])
                task = Classification(
                    class_indices, classes, self.class_weight, self.n_features_in_
                )
                outputs = compute_outputs(task)
                predictions.update(zip(batch, classes[outputs.argmax(axis=1)], strict=True))
        return np.array([predictions[row] for row in range(len(Y))])


class TunedRegressor(TunedDecoder, affine.AffineRegressor):
    @accept_images
    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Fit to (n_samples, n_voxels) maps, with the arguments of `TunedClassifier.fit`."""
        X, y = self._validate_training_data(X, y)
        coef, intercept = self._fit_task(X, Regression(y), InnerFolds(X, y, groups, confounds))
        self.coef_, self.intercept_ = coef[0], float(intercept[0])
        return self

    def _predict_rows(self, Y: np.ndarray, compute_outputs: OutputFunction) -> np.ndarray:
        batches = _split_into_batches(Y.astype(np.float64), Y.shape[1])
        return np.concatenate([compute_outputs(Regression(y))[:, 0] for y in batches])
