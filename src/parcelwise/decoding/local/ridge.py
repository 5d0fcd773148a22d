"""Ridge for targets and classes, with one factorisation for all classes and permutations."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

import numpy as np

from parcelwise.core.matrix import BLOCK_BYTES
from parcelwise.decoding.local import decisions
from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.systems import get_order, solve_systems
from parcelwise.decoding.local.tiles import (
    OUTCOME_CHUNK_SIZE,
    Predictions,
    Tile,
    iter_outcome_chunks,
)


@dataclass(frozen=True, eq=False)
class RidgeSolver:
    """scikit-learn's `Ridge` or `RidgeClassifier` with a positive ``alpha``; with 0, the default.

    The default's penalty is proportional to the training variance. It assigns a sample to the
    nearest class mean in the metric G⁻¹, which weighs the classes equally.
    """

    problem: Problem
    alpha: float = 0
    max_tile_size = 1024

    @property
    def is_nearest_mean(self) -> bool:
        return self.problem.class_count > 0 and not self.alpha

    @cached_property
    def probes(self) -> np.ndarray:
        """(n_samples, n_probes) random outcomes, constant in each group that has one class."""
        _, groups = np.unique(self.problem.groups, return_inverse=True)
        class_counts = np.bincount(np.unique([groups, self.problem.y], axis=1)[0])
        units = np.where(class_counts[groups] == 1, groups, len(groups) + np.arange(len(groups)))
        shape = 2 * len(groups), decisions.PROBE_COUNT
        return np.random.default_rng(0).standard_normal(shape, np.float32)[units]

    def iter_predictions(self, tile: Tile, outcomes: np.ndarray) -> Iterator[Predictions]:
        is_dual = bool(tile.sizes.max() >= get_order(tile, is_dual=True))
        order = get_order(tile, is_dual)
        column_count = len(outcomes) * max(1, self.problem.class_count - 1)
        column_count += decisions.PROBE_COUNT * self.is_nearest_mean
        # With many columns in B, solving for the identity and multiplying by B is cheaper.
        is_operator = column_count > min(order, OUTCOME_CHUNK_SIZE)
        row_count = order * self.is_nearest_mean + max(len(s.test) for s in tile.splits.values())
        split_bytes = 4 * len(tile.sizes) * row_count * (order if is_operator else column_count)
        split_bytes += 4 * len(tile.X) + 4 * max(tile.X.shape) * column_count * (not is_operator)
        for batch in batched(tile.splits.items(), max(1, BLOCK_BYTES // split_bytes), strict=False):
            part = replace(tile, splits=dict(batch))
            if is_operator:
                yield from self._predict_by_operators(part, is_dual, outcomes)
            else:
                yield from self._predict_directly(part, is_dual, outcomes)

    def _predict_directly(
        self, tile: Tile, is_dual: bool, outcomes: np.ndarray
    ) -> Iterator[Predictions]:
        trains = [split.train for split in tile.splits.values()]
        rules = [self._create_rule(outcomes, train, is_dual) for train in trains]
        row_count = max(map(len, trains)) if is_dual else tile.X.shape[1]
        rhs = np.zeros((len(trains), row_count, rules[0].columns.shape[1]), np.float32)
        for B, train, rule in zip(rhs, trains, rules, strict=True):
            B[: len(train) if is_dual else None] = (
                rule.columns if is_dual else _shift_rows(tile, train).T @ rule.columns
            )
        solutions = solve_systems(tile, is_dual, self.alpha, rhs, self.is_nearest_mean)
        for position, (index, split) in enumerate(tile.splits.items()):
            values = rules[position].predict(
                solutions.decisions[position], solutions.whitened[position], len(split.test)
            )
            yield Predictions(index, slice(len(outcomes)), values)

    def _predict_by_operators(
        self, tile: Tile, is_dual: bool, outcomes: np.ndarray
    ) -> Iterator[Predictions]:
        solutions = solve_systems(tile, is_dual, self.alpha, None, self.is_nearest_mean)
        for position, (index, split) in enumerate(tile.splits.items()):
            X_train = None if is_dual else _shift_rows(tile, split.train)
            for chunk in iter_outcome_chunks(len(outcomes), self.problem.class_count):
                rule = self._create_rule(outcomes[chunk], split.train, is_dual)
                A = B = decisions.pad_columns(rule.columns)
                if X_train is not None:
                    B = decisions.allocate_aligned(X_train.shape[1], A.shape[1])
                    np.matmul(X_train.T, A, out=B)
                values = rule.predict(
                    solutions.decisions[position],
                    solutions.whitened[position],
                    len(split.test),
                    B,
                    None if is_dual else tile.membership,
                )
                yield Predictions(index, chunk, values)

    def _create_rule(
        self, outcomes: np.ndarray, train: np.ndarray, is_dual: bool
    ) -> decisions.DecisionRule:
        y = outcomes[:, train]
        if not self.problem.class_count:
            return decisions.DecisionRule.for_targets(y)
        indicators = self.problem.encode_classes(y)
        if self.alpha:
            return decisions.DecisionRule.for_largest_indicator(indicators)
        return decisions.DecisionRule.for_nearest_mean(indicators, self.probes[train], is_dual)


def _shift_rows(tile: Tile, rows: np.ndarray) -> np.ndarray:
    """Return ``rows`` minus the first, which leaves their products with centred outcomes exact."""
    X = tile.X[rows]
    X -= X[0].copy()
    return X
