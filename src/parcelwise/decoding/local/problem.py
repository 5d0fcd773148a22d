"""What a local analysis decodes, and the interface of the solvers that fit it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from parcelwise.decoding.local.tiles import Predictions, Tile

CLASS_METRICS = ("accuracy", "balanced_accuracy")
TARGET_METRICS = ("explained_variance", "r2", "neg_mean_squared_error")


@dataclass(frozen=True, eq=False)
class Problem:
    """The arguments of `LocalDecoder` that its solver and its scorer share."""

    y: np.ndarray
    classes: Sequence[Any] | np.ndarray | None
    groups: np.ndarray
    scoring: str | Callable | None
    thread_count: int

    @property
    def class_count(self) -> int:
        """The number of classes; 0 for targets."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def needs_fitted_estimator(self) -> bool:
        """Whether ``scoring`` is computed by scikit-learn instead of from the predictions."""
        return self.scoring not in (
            None,
            *(CLASS_METRICS if self.class_count else TARGET_METRICS),
        )

    def encode_classes(self, outcomes: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Return the (n_samples, n_classes, n_outcomes) indicators of ``outcomes``."""
        indices = np.arange(self.class_count)[:, None]
        return (outcomes.T[:, None] == indices).astype(dtype, order="C")

    def get_training_classes(
        self, outcomes: np.ndarray, train: np.ndarray, is_balanced: bool
    ) -> np.ndarray:
        """Return ``outcomes[:, train]``; if ``is_balanced``, with -1 for each class's surplus.

        Equal priors are not enough to weigh classes equally: a smaller class's estimates are
        noisier, and fit every new sample worse. The surplus is dropped group by group.
        """
        y = outcomes[:, train].astype(np.intp, order="C")
        if is_balanced:
            _, groups = np.unique(self.groups[train], return_inverse=True)
            group_ranks = np.random.default_rng(train).permutation(groups.max() + 1)
            order = np.argsort(group_ranks[groups], kind="stable")
            counts = self.encode_classes(y[:, order], np.int32).cumsum(axis=0, dtype=np.int32)
            min_counts = counts[-1].min(axis=0, initial=len(train), where=counts[-1] > 0)
            ranks = np.take_along_axis(counts, y[:, order].T[:, None], axis=1)[:, 0]
            y[:, order] = np.where(ranks <= min_counts, y[:, order].T, -1).T
        return y


class Solver(Protocol):
    @property
    def max_tile_size(self) -> int: ...

    def iter_predictions(self, tile: Tile, outcomes: np.ndarray) -> Iterator[Predictions]:
        """Fit to each location, split and outcome. Class indices are int16, and targets float64."""
