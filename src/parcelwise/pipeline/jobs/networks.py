"""Training the folds of a network concurrently, on one resident copy of the matrix."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice

from parcelwise.decoding.fitting import SplitFit
from parcelwise.models.networks.classifier import fit_splits
from parcelwise.models.networks.devices import choose_device
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.jobs.fits import get_fit_entry, iter_fits, update_fit

# The number that a GPU trains concurrently. A finished split has no checkpoint, and is cached only
# when `fit_splits` returns, so with more per call a preempted job would lose finished splits.
_SPLITS_PER_CALL = 4


def is_trained_on_gpu(context: StudyContext, model: str) -> bool:
    device = context.fit_settings[model]["settings"].get("device", "auto")
    return choose_device(device).type == "cuda"


def update_network_fits(context: StudyContext, model: str, folds: Sequence[str]) -> None:
    """Fit ``model`` to those of ``folds`` that are not cached."""
    pending = [fold for fold in folds if not get_fit_entry(context, model, fold).is_current]
    fits = _train_concurrently(fit for fold in pending for fit in iter_fits(context, model, fold))
    for fold in pending:
        update_fit(context, model, fold, islice(fits, len(context.make_splits(fold))))


def _train_concurrently(fits: Iterable[SplitFit]) -> Iterator[SplitFit]:
    for group in batched(fits, _SPLITS_PER_CALL, strict=False):
        estimators = [fit.create_estimator() for fit in group]
        matrices = [fit.read_training_features() for fit in group]
        start = time.perf_counter()
        fit_splits(estimators, matrices, [fit.y[fit.split.train] for fit in group])
        seconds = (time.perf_counter() - start) / len(group)
        for fit, estimator in zip(group, estimators, strict=True):
            fit.estimator, fit.seconds = estimator, seconds
        yield from group
