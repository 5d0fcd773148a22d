"""A model's predictions for permuted outcomes, fold by fold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from parcelwise.datasets.samples import get_outcome_column
from parcelwise.decoding.null_outcomes import draw_null_outcomes
from parcelwise.decoding.permutation_test import predict_permutations
from parcelwise.models.linear.priors import MAX_EXACT_SAMPLES
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.jobs.fits import iter_fits
from parcelwise.pipeline.outputs.cache import CacheEntry
from parcelwise.stats.permutation_tests import MIN_HELD_OUT_SAMPLES

_FILE_NAME = "predictions.npz"


def is_permutation_test_skipped(context: StudyContext, model: str, folds: Sequence[str]) -> bool:
    """Whether refitting is only the default, and the held-out test replaces it.

    It does if each permutation would cost a full fit. It also replaces the test of a fixed prior,
    if the test sets are large enough to give it power.
    """
    splits = [split for fold in folds for split in context.make_splits(fold)]
    if context.permute_if_exact and any(len(split.train) > MAX_EXACT_SAMPLES for split in splits):
        return True
    is_powered = all(len(split.test) >= MIN_HELD_OUT_SAMPLES for split in splits)
    return model in context.fixed_prior_models and is_powered


def get_permutations_entry(context: StudyContext, model: str, fold: str) -> CacheEntry:
    return context.get_entry(f"fits/{model}/.permutations/{fold}", f"permutations/{model}", model)


def update_permutations(context: StudyContext, model: str, fold: str) -> None:
    """Refit ``model`` to ``fold`` under each permutation, unless that is cached."""
    entry = get_permutations_entry(context, model, fold)
    if entry.is_current:
        return
    fits = iter_fits(context, model, fold, use_checkpoints=False)
    fixed_prior = model in context.fixed_prior_models
    test_rows, _, predicted = predict_permutations(fits, context.permutation_count, fixed_prior)
    arrays = {"sample": test_rows.index, "unit": test_rows["unit"].to_numpy(str)}
    with entry.open_for_update() as directory:
        np.savez(directory / _FILE_NAME, allow_pickle=False, predicted=predicted, **arrays)


def load_permutations(
    context: StudyContext, model: str, folds: Sequence[str]
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the arguments of `score_permutations` from the cached ``folds``."""
    samples, test_rows, predicted = context.dataset.samples, [], []
    for fold in folds:
        with np.load(get_permutations_entry(context, model, fold).directory / _FILE_NAME) as file:
            rows = samples[[get_outcome_column(samples)]].iloc[file["sample"]]
            test_rows.append(rows.assign(split=fold, unit=file["unit"]))
            predicted.append(file["predicted"])
    outcomes = draw_null_outcomes(context.preprocessor, context.design, context.permutation_count)
    if model in context.fixed_prior_models:
        outcomes = np.vstack([context.dataset.outcome[0], outcomes])
    return pd.concat(test_rows), outcomes, np.hstack(predicted)
