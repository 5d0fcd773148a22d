"""Running a batch of folds on the cores or the GPU of one job."""

__lazy_modules__ = ["parcelwise.pipeline.jobs.networks", "parcelwise.pipeline.jobs.permutations"]

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from parcelwise.core.processes import run_in_processes
from parcelwise.model_selection.splits import REFIT_SPLIT_ID
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.jobs.fits import get_fit_entry, update_fit, update_refit
from parcelwise.pipeline.jobs.networks import is_trained_on_gpu, update_network_fits
from parcelwise.pipeline.jobs.permutations import (
    get_permutations_entry,
    is_permutation_test_skipped,
    update_permutations,
)
from parcelwise.pipeline.jobs.trees import get_trees_entry, update_trees
from parcelwise.pipeline.outputs.cache import CacheEntry
from parcelwise.pipeline.resources import MIN_THREADED_BYTES

_PATTERNS_TASK = "patterns"


@dataclass(frozen=True, eq=False)
class Batch:
    """Some ``models`` on some ``folds`` of a study.

    Attributes
    ----------
    is_network, is_threaded : those of the models' ``ModelSpec``
    refit_models, permutation_models : refits and permutations to cache for later jobs, since they
        take less time here than those jobs would need to start
    update_patterns : caches the pattern test, which would otherwise leave the other cores idle
    """

    context: StudyContext
    folds: list[str]
    models: list[str]
    is_network: bool
    is_threaded: bool
    refit_models: list[str]
    permutation_models: list[str]
    update_patterns: Callable[[], object] | None = None

    def build_trees(self) -> list[CacheEntry]:
        run_in_processes(partial(update_trees, self.context), self.folds)
        return [get_trees_entry(self.context, fold) for fold in self.folds]

    def fit_models(self) -> list[CacheEntry]:
        context = self.context
        entries = [get_fit_entry(context, m, fold) for m in self.models for fold in self.folds]
        if self._uses_gpu:
            update_network_fits(context, self.models[0], self.folds)
        else:
            # The refit has the most samples, so it starts first.
            tasks = [REFIT_SPLIT_ID] * bool(self.refit_models)
            tasks += [_PATTERNS_TASK] * bool(self.update_patterns)
            self._run_tasks(self._run_fit_task, tasks + self.folds)
        return entries

    def permute_outcomes(self) -> None:
        (model,) = self.models
        entries = {fold: get_permutations_entry(self.context, model, fold) for fold in self.folds}
        if pending := [fold for fold, entry in entries.items() if not entry.is_current]:
            self._run_tasks(partial(update_permutations, self.context, model), pending)

    @property
    def _uses_gpu(self) -> bool:
        return self.is_network and is_trained_on_gpu(self.context, self.models[0])

    def _run_tasks(self, function: Callable[[str], None], tasks: list[str]) -> None:
        is_large = self.context.dataset.matrix.nbytes > MIN_THREADED_BYTES
        if (self.is_threaded and is_large) or self._uses_gpu:
            for task in tasks:
                function(task)
        else:
            run_in_processes(function, tasks)

    def _run_fit_task(self, task: str) -> None:
        """``task`` is a fold, the refit or the pattern test."""
        if task == _PATTERNS_TASK and self.update_patterns:
            self.update_patterns()
        elif task == REFIT_SPLIT_ID:
            for model in self.refit_models:
                update_refit(self.context, model)
        else:
            for model in self.models:
                update_fit(self.context, model, task)
            for model in self.permutation_models:
                if not is_permutation_test_skipped(self.context, model, [task]):
                    update_permutations(self.context, model, task)
