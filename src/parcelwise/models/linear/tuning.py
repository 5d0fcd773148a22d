"""Selection of the penalty by stratified, grouped inner cross-validation."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from parcelwise.core.matrix import Matrix
from parcelwise.model_selection.inner_folds import (
    InnerSplit,
    assign_inner_folds,
    validate_confounds,
)
from parcelwise.models.calibration import Calibration
from parcelwise.models.linear.devices import to_numpy
from parcelwise.models.linear.priors import is_exactly_solvable
from parcelwise.models.linear.solvers import RidgePath, Solver, multiply_rows
from parcelwise.models.linear.tasks import Task

INNER_FOLD_COUNT = 8
_SUFFICIENT_HELD_OUT_COUNT = 500


class InnerFolds:
    """The inner fits of the training set ``X, y``.

    Attributes
    ----------
    ids : (n_samples,) array
        Each sample's fold.
    splits : list of InnerSplit
        One for each fold, or fewer if they hold out enough samples.
    refit_split : InnerSplit
        Trains on all samples.
    """

    def __init__(self, X: Matrix, y: np.ndarray, groups: Any = None, confounds: Any = None) -> None:
        confounds = validate_confounds(confounds, len(y))
        self.ids = assign_inner_folds(X, y, groups, INNER_FOLD_COUNT)
        folds, sizes = np.unique(self.ids, return_counts=True)
        classes = np.zeros(len(y), int) if y.dtype.kind == "f" else y
        # Prefer the folds that test the most classes and, of those, are nearest the expected size.
        class_counts = [
            len(np.intersect1d(classes[self.ids == fold], classes[self.ids != fold]))
            for fold in folds
        ]
        size_errors = np.abs(np.log(sizes * INNER_FOLD_COUNT / len(y)))
        class_sizes = np.unique_counts(classes).counts
        effective_size = len(class_sizes) ** 2 / np.sum(1 / class_sizes)
        count = ceil(INNER_FOLD_COUNT * _SUFFICIENT_HELD_OUT_COUNT / effective_size)
        count = count if is_exactly_solvable(len(y)) else 1
        folds = np.sort(folds[np.lexsort((size_errors, np.negative(class_counts)))[:count]])
        self.splits = [InnerSplit.from_mask(self.ids != fold, confounds) for fold in folds]
        self.refit_split = InnerSplit.from_mask(np.ones(len(y), bool), confounds)


class TuningResult(NamedTuple):
    """Each problem's best penalty, the calibration of its held-out scores, and the inner fits."""

    penalty_index: np.ndarray
    calibration: Calibration
    paths: list[RidgePath]


def _select_penalty(task: Task, splits: Sequence[InnerSplit], *paths: RidgePath) -> np.ndarray:
    backend, sums = paths[0].backend, 0
    ends = np.cumsum([len(split.test) for split in splits])
    targets = np.split(task.get_validation_targets(splits).astype(np.float32), ends[:-1], axis=-1)
    for path, split, target in zip(paths, splits, targets, strict=True):
        predictions = path.predict_all_penalties(backend.upload(split.test))
        products = (predictions @ backend.upload(target)[..., None])[..., 0]
        sums += backend.xp.stack([products, backend.xp.vecdot(predictions, predictions)])
    costs = task.compute_penalty_costs(*to_numpy(sums).sum(axis=-2))
    # Among equal costs, select the strongest penalty.
    return costs.shape[-1] - 1 - costs[..., ::-1].argmin(axis=-1)


def tune_penalty(solvers: Iterator[Solver], task: Task, folds: InnerFolds) -> TuningResult:
    """Find the best penalty and calibrate its scores, taking one solver for each inner fit."""
    paths = [
        solver.solve(task.targets, split, partial(_select_penalty, task, [split]))
        for split, solver in zip(folds.splits, solvers, strict=False)
    ]
    backend = paths[0].backend
    penalty_index = _select_penalty(task, folds.splits, *paths)
    scores = []
    for path, split in zip(paths, folds.splits, strict=True):
        coefficients = path.get_coefficients(penalty_index)
        mixing, offsets = task.compute_readout(to_numpy(path.loadings @ coefficients.mT), split)
        predictions = multiply_rows(coefficients, path.scores[:, backend.upload(split.test)])
        scores.append(mixing @ to_numpy(predictions) + offsets)
    calibration = task.calibrate(np.concatenate(scores, axis=-1), folds.splits)
    return TuningResult(penalty_index, calibration, paths)


class DualModel(NamedTuple):
    """A fit to all samples: outputs are ``mixing @ duals @ kernel + offsets``."""

    duals: np.ndarray
    mixing: np.ndarray
    offsets: np.ndarray


def refit_model(solver: Solver, task: Task, tuned: TuningResult, folds: InnerFolds) -> DualModel:
    """Fit all samples at the tuned penalty."""
    split = folds.refit_split
    path = solver.solve(task.targets, split, lambda _: tuned.penalty_index)
    coefficients = path.get_coefficients(tuned.penalty_index)
    readout = task.compute_readout(to_numpy(path.loadings @ coefficients.mT), split)
    duals = to_numpy(multiply_rows(coefficients, path.axes))
    return DualModel(duals, *tuned.calibration.apply(*readout))


def fit_duals(solver: Solver, task: Task, folds: InnerFolds) -> tuple[np.ndarray, ...]:
    """Tune and refit one prior; return the outputs' duals and offsets, and the penalty index."""
    tuned = tune_penalty(repeat(solver), task, folds)
    duals, mixing, offsets = refit_model(solver, task, tuned, folds)
    return mixing @ duals, offsets, tuned.penalty_index
