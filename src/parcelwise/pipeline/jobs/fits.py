"""The fit of a model to a fold, and its refit to all samples."""

__lazy_modules__ = [
    "numpy",
    "parcelwise.decoding.fitting",
    "parcelwise.decoding.folds",
    "parcelwise.decoding.parcels",
    "parcelwise.model_selection.splits",
]

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from parcelwise.decoding.fitting import FitSettings, SplitFit
from parcelwise.decoding.folds import iter_split_fits, record_fold, save_models
from parcelwise.decoding.parcels import create_parcel_source
from parcelwise.model_selection.splits import REFIT_SPLIT_ID
from parcelwise.models.devices import resolve_device
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.jobs.trees import update_trees
from parcelwise.pipeline.outputs.cache import CacheEntry

_MAP_ATTRIBUTES = ("coef_", "intercept_", "classes_", "membership_")


def iter_fits(
    context: StudyContext, model: str, fold: str, use_checkpoints: bool = True
) -> Iterator[SplitFit]:
    """Yield an untrained fit for each split of ``fold``."""
    settings, source = FitSettings(**context.fit_settings[model]), None
    if settings.settings.get("device") == "auto" and not settings.is_external:
        # This job has requested a GPU, so it uses any that it has for a matrix of any size.
        device = resolve_device("auto").type
        settings = replace(settings, settings=settings.settings | {"device": device})
    if settings.tree:
        trees = update_trees(context, fold) if context.has_split_trees else None
        source = create_parcel_source(trees, context.directory / "parcellation", context.levels)
    for fit in iter_split_fits(context.preprocessor, context.design, settings, fold, source):
        if use_checkpoints:
            name = f"{fold}-{fit.position}.checkpoint"
            fit.checkpoint = context.directory / "logs/train" / model / name
        yield fit


def get_fit_entry(context: StudyContext, model: str, fold: str) -> CacheEntry:
    return context.get_entry(f"fits/{model}/{fold}", f"fits/{model}", model)


def update_fit(
    context: StudyContext, model: str, fold: str, fits: Iterator[SplitFit] | None = None
) -> None:
    """Fit ``model`` to ``fold`` unless that is cached. ``fits`` may be trained already."""
    entry = get_fit_entry(context, model, fold)
    if entry.is_current:
        return
    fits = fits or iter_fits(context, model, fold)
    # Folds of a learning curve have no maps.
    with_maps = fold.isdigit() and model in context.map_models
    with entry.open_for_update() as directory:
        if fold.isdigit() and not with_maps:
            fits = _save_coefficients(fits, directory)
        record_fold(fits, model, fold, with_maps, directory)


def _save_coefficients(fits: Iterator[SplitFit], directory: Path) -> Iterator[SplitFit]:
    """Store what maps are computed from, so that adding to `map_models` needs no new fit."""
    for fit in fits:
        yield fit
        if hasattr(fit.estimator, "coef_"):
            names = [name for name in _MAP_ATTRIBUTES if hasattr(fit.estimator, name)]
            arrays = {name: getattr(fit.estimator, name) for name in names}
            arrays["coef_"] = arrays["coef_"].astype(np.float32)
            np.savez(directory / f"coefficients-{fit.position}.npz", allow_pickle=False, **arrays)


def update_refit(context: StudyContext, model: str) -> Path:
    """Fit ``model`` to all samples unless that is cached, and return the cache directory."""
    entry = context.get_entry(f"fits/{model}/.refit", f"fits/{model}", model)
    if not entry.is_current:
        with entry.open_for_update() as directory:
            fits = iter_fits(context, model, REFIT_SPLIT_ID)
            save_models(fits, model, directory / "model", directory / "maps")
    return entry.directory
