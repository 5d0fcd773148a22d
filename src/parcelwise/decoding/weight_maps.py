"""Applying a weight map, such as a published signature, to new maps."""

from typing import Any

import numpy as np
import pandas as pd

from parcelwise.core.matrix import iter_slices
from parcelwise.datasets.preparation import BATCH_BYTES
from parcelwise.spaces.factory import MapFiles, load_maps, load_space


def apply_weight_map(path: Any, samples: pd.DataFrame, intercept: float = 0) -> pd.DataFrame:
    """Return each map's dot product with the weights, on their grid, as ``decision``.

    ``coverage`` is the proportion of the absolute weights at which the map has data.
    """
    space = load_space(path, -np.inf)
    weights = load_maps(path, space)[0].astype(np.float64)
    columns = np.flatnonzero(weights)
    space, weights, parts = space.select_features(columns), weights[columns], []
    for rows in iter_slices(len(samples), 8 * len(weights), BATCH_BYTES):
        X = np.empty((rows.stop - rows.start, len(weights)), np.float32)
        space.load_samples(X, MapFiles.from_table(samples.iloc[rows]), preserve_background=True)
        parts.append([X @ weights + intercept, (X != 0) @ np.abs(weights) / np.abs(weights).sum()])
    decisions, coverages = np.hstack(parts)
    return pd.DataFrame({"decision": decisions, "coverage": coverages.round(4)})
