"""Training steps on a GPU against plain PyTorch on that GPU, both in float32 without TF32."""

import os

import numpy as np
import torch
from networks import N_CLASSES, compare_steps, create_baseline_fgl, iter_cases, load_study
from sklearn.base import clone
from timing import Row, measure_time

from parcelwise.core.matrix import take_rows
from parcelwise.models.networks.classifier import fit_splits
from parcelwise.models.networks.devices import OPTIMIZE_VARIABLE
from parcelwise.models.networks.estimators import FeatureGroupingNetwork, FGLNetwork

FGL_TARGET, ROUND_SECONDS = 10, 0.25
SPLIT_COUNT, SPLIT_SAMPLE_COUNT = 8, 2048


def compare_splits(X, parcels):
    """Time the fits of several splits sequentially and concurrently."""
    X = np.resize(X, (SPLIT_SAMPLE_COUNT, X.shape[1]))
    rng, train_count = np.random.default_rng(0), int(0.7 * len(X))
    views = [take_rows(X, rng.permutation(len(X))[:train_count]) for _ in range(SPLIT_COUNT)]
    labels = [view.rows % N_CLASSES for view in views]
    model = FGLNetwork(parcels=parcels, random_state=0, device="cuda")
    clone(model).set_params(epochs=1).fit(views[0], labels[0])
    sequential, concurrent = ([clone(model) for _ in views] for _ in range(2))
    sequential_seconds, _ = measure_time(
        lambda: list(map(FGLNetwork.fit, sequential, views, labels, strict=True))
    )
    concurrent_seconds, _ = measure_time(lambda: fit_splits(concurrent, views, labels))
    assert all(
        np.array_equal(a.coef_, b.coef_) for a, b in zip(sequential, concurrent, strict=True)
    )
    workload = f"`fgl3`, {SPLIT_COUNT} splits of {len(X):,} maps concurrently, complete fits"
    return Row(
        workload, "sequential fits", sequential_seconds, concurrent_seconds, None, "identical"
    )


def iter_rows():
    os.environ[OPTIMIZE_VARIABLE] = "1"
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    mask_img, X, parcels = load_study()
    with torch.cuda.stream(torch.cuda.Stream()):
        for workload, baseline, target, estimator, create_baseline in iter_cases(mask_img, parcels):
            if isinstance(estimator, FeatureGroupingNetwork):
                continue
            *seconds, agreement = compare_steps(
                X, estimator, create_baseline, "cuda", ROUND_SECONDS
            )
            target = FGL_TARGET if create_baseline is create_baseline_fgl else target
            yield Row(workload, baseline, *seconds, target, agreement)
    yield compare_splits(X, parcels)
