"""The maps of a fold that was fitted before its model was added to `map_models`."""

__lazy_modules__ = ["parcelwise.decoding.folds", "parcelwise.decoding.patterns"]

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from parcelwise.decoding.folds import save_fit_maps
from parcelwise.decoding.patterns import compute_fit_maps
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.jobs.fits import iter_fits


def update_maps(context: StudyContext, model: str, fold: str) -> Path:
    """Convert a fit's stored coefficients to maps, if it has any, and return its directory."""
    directory = context.directory / "fits" / model / fold
    if any(directory.glob("coefficients-*.npz")):
        for fit in iter_fits(context, model, fold):
            if (path := directory / f"coefficients-{fit.position}.npz").exists():
                with np.load(path) as arrays:
                    fit.estimator = SimpleNamespace(**arrays)
                save_fit_maps(fit, compute_fit_maps(fit), directory)
                path.unlink()
    return directory
