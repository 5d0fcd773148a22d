"""Complete fits of every network on a GPU: agreement with the CPU, and determinism."""

import os
import sys
from unittest.mock import patch

import numpy as np
from inputs import create_brain_mask, iter_smooth_maps
from sklearn.base import clone
from timing import Row, measure_time

from parcelwise.models.networks import batches
from parcelwise.models.networks.devices import OPTIMIZE_VARIABLE
from parcelwise.models.networks.estimators import (
    ConvNetwork,
    FeatureGroupingNetwork,
    FeedforwardNetwork,
    FGLNetwork,
    LogisticNetwork,
)
from parcelwise.models.networks.layer import ORDERS
from parcelwise.parcellation.parcels import compute_ward_parcels

# Each epoch ends with a partial batch, and the learning rate decays after both graphs are captured.
TRAIN_COUNT, TEST_COUNT, CLASS_COUNT = 80, 16, 12
TRAINING_SETTINGS = {"epochs": 3, "milestones": [2], "random_state": 0}
TOLERANCE = 1e-3


def create_estimators(mask_img, parcels):
    fgl_options = {
        "fgl1": {"widths": [8]},
        "fgl2": {"widths": [8, 64]},
        "fgl3": {},
        "fgl3, node gains": {"weight_norm": "node", "init": "code"},
        "fgl3, no gains, standardized": {"weight_norm": False, "standardize": True},
        "fgl3, tanh": {"activation": "tanh"},
        "fgl1, max": {"widths": [8], "reduction": "max"},
        "fgl2, not nested": {"widths": [8, 64], "parcels": [parcels[0], parcels[1][::-1]]},
        **{f"fgl2, {order}": {"widths": [8, 64], "order": order} for order in ORDERS[1:]},
    }
    return {
        **{
            name: FGLNetwork(**{"parcels": parcels} | options)
            for name, options in fgl_options.items()
        },
        "lr": LogisticNetwork(),
        "fnn": FeedforwardNetwork(),
        "conv": ConvNetwork(mask_img=mask_img),
        "coordconv": ConvNetwork(coordinates="all", mask_img=mask_img),
        "feature_grouping": FeatureGroupingNetwork(n_groupings=3, mask_img=mask_img),
    }


def check_estimator(name, estimator, X, device):
    """Return the seconds of a fit on the CPU and on ``device``, and their relative difference."""

    def fit_and_score(device):
        model = clone(estimator).set_params(device=device, **TRAINING_SETTINGS)
        model.fit(X[:TRAIN_COUNT], np.arange(TRAIN_COUNT) % CLASS_COUNT)
        return model.decision_function(X[TRAIN_COUNT:])

    cpu_seconds, expected = measure_time(lambda: fit_and_score("cpu"))
    scores = fit_and_score(device)
    gpu_seconds, repeated = measure_time(lambda: fit_and_score(device))
    with patch.object(batches, "_get_budget_bytes", return_value=0):
        streamed = fit_and_score(device)
    error = np.linalg.norm(scores - expected) / np.linalg.norm(expected)
    print(f"{name}: scores within {error:.0e} of the CPU's", file=sys.stderr)
    assert error < TOLERANCE, f"{name}: the scores differ from the CPU's by {error:.0e}"
    assert np.array_equal(repeated, scores), f"{name}: the same seed gives different scores"
    assert np.array_equal(streamed, scores), f"{name}: streaming gives different scores"
    return cpu_seconds, gpu_seconds, error


def iter_rows(device="cuda"):
    mask_img = create_brain_mask(8000, voxel_size=6.0)
    X = np.stack(list(iter_smooth_maps(mask_img, TRAIN_COUNT + TEST_COUNT)))
    estimators = create_estimators(mask_img, compute_ward_parcels(X[:TRAIN_COUNT], mask_img))
    for value, mode in {"0": "default", "1": "optimized"}.items():
        os.environ[OPTIMIZE_VARIABLE] = value
        results = np.array([check_estimator(*item, X, device) for item in estimators.items()])
        agreement = f"scores within {results[:, 2].max():.0e}; identical when repeated or streamed"
        workload = f"Every network and layer option, {TRAIN_COUNT} maps of 8,000 voxels, {mode}"
        yield Row(workload, "the same on the CPU", *results[:, :2].sum(axis=0), None, agreement)
