"""Reading and preparing new maps as a saved model's training maps were."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from parcelwise.core.matrix import MatrixView, iter_slices, take_rows
from parcelwise.datasets.preparation import BATCH_BYTES, standardize_runs
from parcelwise.decoding.imputation import center_groups, standardize_images

if TYPE_CHECKING:
    from parcelwise.decoding.serialization import SavedModel


def iter_features(
    model: SavedModel, samples: pd.DataFrame, design: np.ndarray
) -> Iterator[tuple[np.ndarray, MatrixView]]:
    """Yield batches of row indices and their features. ``design`` has the confounds' regressors."""
    if model.standardize == "run":
        batches = list(samples.groupby(["subject", "run"]).indices.values())
    elif model.standardize == "subject":
        samples = samples.assign(subject=_infer_subjects(samples))
        batches = list(samples.groupby("subject").indices.values())
    else:
        slices = iter_slices(len(samples), 4 * model.space.n_features, BATCH_BYTES)
        batches = [np.arange(len(samples))[row_slice] for row_slice in slices]
    # Reading many runs or subjects together uses all threads, and decompresses a shared file once.
    for group in _group_batches(batches, BATCH_BYTES // (4 * model.space.n_features)):
        X = model.reader.read(samples.iloc[np.concatenate(group)], model.space)
        blocks = np.split(X, np.cumsum([len(rows) for rows in group[:-1]], dtype=int))
        for rows, block in zip(group, blocks, strict=True):
            yield rows, _prepare_features(model, block, samples.iloc[rows], design[rows])


def _group_batches(batches: list[np.ndarray], max_row_count: int) -> Iterator[list[np.ndarray]]:
    """Yield consecutive batches with at most ``max_row_count`` rows, or one larger batch."""
    group, row_count = list[np.ndarray](), 0
    for rows in batches:
        if group and row_count + len(rows) > max_row_count:
            yield group
            group, row_count = [], 0
        group.append(rows)
        row_count += len(rows)
    if group:
        yield group


def _infer_subjects(samples: pd.DataFrame) -> pd.Series:
    """Return the ``subject`` cells, or where one is empty, the last BIDS subject of the path."""
    paths = samples["path"].map(lambda path: Path(path).as_posix())
    entities = paths.str.extract(r".*(?:^|[/_])(sub-[A-Za-z0-9]+)", expand=False).fillna("")
    return samples["subject"].mask(samples["subject"] == "", entities)


def _prepare_features(
    model: SavedModel, X: np.ndarray, samples: pd.DataFrame, design: np.ndarray
) -> MatrixView:
    if model.standardize == "run":
        model.training_ranges.check_run(samples)
        standardize_runs(X, samples, model.encoding)
    model.training_ranges.check_maps(X, samples)
    view = replace(take_rows(X, np.arange(len(X))), adjustments=(model.encoding.mark_missing,))
    if model.standardize == "subject":
        model.training_ranges.check_subject(samples)
        view = center_groups(view, np.zeros(len(X)))
    if model.imputer:
        return model.imputer.transform(view, design)
    return standardize_images(view) if model.standardize == "image" else view
