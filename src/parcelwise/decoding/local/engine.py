"""Cross-validated scores of many locations, for the observed outcomes and their permutations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from parcelwise.core.matrix import MatrixView
from parcelwise.core.threads import get_thread_count
from parcelwise.decoding.local.memory import limit_thread_count
from parcelwise.decoding.local.problem import Problem
from parcelwise.decoding.local.scoring import create_scorer
from parcelwise.decoding.local.solvers import create_solver
from parcelwise.decoding.local.tiles import iter_tiles, partition_locations
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Split


class LocalDecoder:
    """Fits an estimator to each location of one space, on fixed splits.

    Parameters
    ----------
    views : for each split, all samples as preprocessed for it. ``columns`` is sorted.
    splits : training and test rows
    y : (n_samples,) observed class indices or targets
    classes : the class names, or None for targets
    groups : (n_samples,) group of each sample
    estimator : one of `ESTIMATOR_NAMES`, or a scikit-learn estimator
    coordinates : (n_features, 3) positions, used only to process nearby locations together
    scoring : a scikit-learn scorer or its name, averaged over splits; None for the study's score
    thread_count : by default, the job's cores
    """

    def __init__(
        self,
        views: Iterable[MatrixView],
        splits: Sequence[Split],
        y: np.ndarray,
        classes: Sequence[Any] | np.ndarray | None,
        groups: np.ndarray,
        estimator: Any = "ridge",
        coordinates: np.ndarray | None = None,
        scoring: str | Callable | None = None,
        thread_count: int | None = None,
    ) -> None:
        self._rows = np.unique(np.concatenate([np.append(s.train, s.test) for s in splits]))
        self._splits = [
            Split(self._rows.searchsorted(split.train), self._rows.searchsorted(split.test))
            for split in splits
        ]
        self._views: list[MatrixView] = []
        for view in views:
            # Equal splits share a view, which is then read once, or at least its columns.
            if self._views and np.array_equal(view.columns, (last := self._views[-1]).columns):
                if view.base is last.base and not view.adjustments and not last.adjustments:
                    self._views.append(last)
                    continue
                view = replace(view, columns=last.columns)
            self._views.append(replace(view, rows=view.rows[self._rows]))
        self.covered_features = np.zeros(self._views[0].base.shape[1], bool)
        for view in self._views:
            self.covered_features[view.columns] = True
        self._coordinates = coordinates
        self._problem = Problem(
            y[self._rows], classes, groups[self._rows], scoring, thread_count or get_thread_count()
        )
        self._solver = create_solver(estimator, self._problem)

    @classmethod
    def from_study(
        cls,
        preprocessor: Preprocessor,
        splits: Sequence[Split],
        groups: np.ndarray,
        estimator: Any = "ridge",
    ) -> Self:
        """Fit the study's preprocessing to the training set of each split of one unit."""
        dataset = preprocessor.dataset
        views = (preprocessor.fit(split.train).X for split in tqdm(splits, "Preparing", delay=5))
        _, space = dataset.select_rows(splits[0].train)
        coordinates = space.coordinates if space.has_geometry else None
        y, classes = dataset.outcome
        decoder = cls(views, splits, y, classes, groups, estimator, coordinates)
        decoder.covered_features = decoder.covered_features[: space.n_features]
        return decoder

    def iter_scores(
        self, membership: sparse.csr_array, outcomes: np.ndarray, show_progress: bool = True
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield rows of ``membership``, in no order, and their (n_rows, n_outcomes) scores.

        Parameters
        ----------
        membership : (n_locations, n_features) matrix, non-zero at the features of each location.
            A location scores NaN if no split has any of its features.
        outcomes : (n_outcomes, n_samples) class indices or targets
        """
        membership = sparse.csr_array(membership, dtype=bool, copy=True)
        membership.data &= self.covered_features[membership.indices]
        membership.eliminate_zeros()
        membership.sum_duplicates()
        outcomes = outcomes[:, self._rows]
        scorer = create_scorer(self._problem, self._splits, outcomes)

        def score_locations(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            tiles = iter_tiles(membership[rows], self._views, self._splits)
            predictions = (p for t in tiles for p in self._solver.iter_predictions(t, outcomes))
            return rows, scorer.score(predictions, len(rows))

        if len(empty_rows := np.flatnonzero(np.diff(membership.indptr) == 0)):
            yield empty_rows, np.broadcast_to(np.nan, (len(empty_rows), len(outcomes)))
        partition = partition_locations(
            membership, self._coordinates, self._splits, len(outcomes), self._solver.max_tile_size
        )
        thread_count = limit_thread_count(
            self._problem.thread_count,
            int(np.diff(membership.indptr).max(initial=0)),
            max(len(split.train) for split in self._splits),
        )
        pool = ThreadPoolExecutor(thread_count)
        progress = tqdm(
            desc="Decoding",
            total=sum(map(len, partition)),
            unit=" locations",
            delay=2,
            mininterval=1,
            disable=not show_progress,
        )
        try:
            with threadpool_limits(1, "blas"), progress:
                for rows, scores in pool.map(
                    score_locations, partition, buffersize=2 * thread_count
                ):
                    progress.update(len(rows))
                    yield rows, scores
        finally:
            pool.shutdown(cancel_futures=True)

    def compute_scores(
        self, membership: sparse.csr_array, outcomes: np.ndarray, show_progress: bool = True
    ) -> np.ndarray:
        """Return the (n_locations, n_outcomes) scores of `iter_scores` as one array."""
        scores = np.empty((membership.shape[0], len(outcomes)))
        for rows, block in self.iter_scores(membership, outcomes, show_progress):
            scores[rows] = block
        return scores
