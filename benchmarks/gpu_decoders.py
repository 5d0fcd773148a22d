"""`fgl`, `linear` and the permutation test on a GPU, against all the CPU cores of its machine."""

import numpy as np
import torch
from inputs import create_brain_mask, iter_smooth_maps
from timing import Row, measure_time

from parcelwise.core.matrix import CachingView, iter_slices, take_rows
from parcelwise.core.threads import get_thread_count
from parcelwise.models.linear.fgl import FGLClassifier, FGLRegressor
from parcelwise.models.linear.linear import LinearClassifier, LinearRegressor
from parcelwise.models.patterns import compute_haufe_patterns
from parcelwise.parcellation.parcels import compute_ward_parcels

# 70% of HCP's 18,070 maps, as in one split.
TRAIN_COUNT, TEST_COUNT, CLASS_COUNT, NOISE_MAP_COUNT = 12_650, 460, 23, 100
PERMUTED_COUNT, PERMUTED_CLASS_COUNT, PERMUTATION_COUNT = 2000, 4, 1000
SMALL_COUNT = 230
# Weak enough that the accuracy is not 100%, so that agreement means something.
SIGNAL = 0.02


def simulate_maps(mask_img, y):
    """Return a sparse pattern for each class, in smooth shared noise and white noise."""
    maps = np.stack(list(iter_smooth_maps(mask_img, CLASS_COUNT + NOISE_MAP_COUNT)))
    signals, noise = torch.from_numpy(maps).cuda().split([CLASS_COUNT, NOISE_MAP_COUNT])
    signals = SIGNAL * signals * (signals > 1)
    options = {"device": "cuda", "generator": torch.Generator("cuda").manual_seed(0)}
    X = np.empty((len(y), maps.shape[1]), np.float32)
    for rows in iter_slices(len(y), X[0].nbytes):
        mixing = torch.randn(len(y[rows]), NOISE_MAP_COUNT, **options) / NOISE_MAP_COUNT**0.5
        block = signals[y[rows]] + mixing @ noise + torch.randn(X[rows].shape, **options)
        torch.from_numpy(X[rows]).copy_(block)
    return X


def compare_fits(name, model, target, X, y, subjects):
    """Time fits from a matrix in host memory, so that the GPU pays for the upload."""
    train = np.arange(TRAIN_COUNT)

    def fit_and_get_coef(device):
        model.set_params(device=device).fit(take_rows(X, train), y[train], subjects[train])
        return model.coef_

    cpu_seconds, _ = measure_time(lambda: fit_and_get_coef("cpu"))
    expected = model.predict(X[TRAIN_COUNT:])
    (first_seconds, first), (seconds, second) = (
        measure_time(lambda: fit_and_get_coef("cuda")) for _ in range(2)
    )
    assert np.array_equal(first, second), "Two fits on the GPU differ."
    agreement = np.mean(model.predict(X[TRAIN_COUNT:]) == expected)
    assert agreement > 0.95, agreement
    accuracy = np.mean(expected == y[TRAIN_COUNT:])
    work = f"`{name}` at HCP's size: {TRAIN_COUNT:,} × {X.shape[1]:,}, upload included"
    check = f"{agreement:.1%} of predictions agree, at {accuracy:.0%} accuracy; refits identical"
    baseline = f"The same on {get_thread_count()} CPU cores"
    return Row(work, baseline, cpu_seconds, min(first_seconds, seconds), target, check)


def compare_permutations(X):
    y, subjects = np.divmod(np.arange(PERMUTED_COUNT), PERMUTED_CLASS_COUNT)[::-1]
    Y = np.tile(y.reshape(-1, PERMUTED_CLASS_COUNT), (PERMUTATION_COUNT, 1, 1))
    Y = np.random.default_rng(0).permuted(Y, axis=2).reshape(PERMUTATION_COUNT, -1)

    def predict_permuted(device):
        model = LinearClassifier(device=device)
        return model.predict_permuted(X[:PERMUTED_COUNT], Y, X[-TEST_COUNT:], subjects)

    cpu_seconds, expected = measure_time(lambda: predict_permuted("cpu"))
    seconds, predicted = measure_time(lambda: predict_permuted("cuda"))
    agreement = np.mean(predicted == expected)
    assert agreement > 0.99, agreement
    work = f"{PERMUTATION_COUNT:,} permutations of `linear`: {PERMUTED_COUNT:,} × {X.shape[1]:,}"
    baseline = f"The same on {get_thread_count()} CPU cores"
    return Row(work, baseline, cpu_seconds, seconds, None, f"{agreement:.2%} of predictions agree")


def compare_small_fits(X, y, subjects, parcels, device="cuda"):
    """Check the exact solver, the regressors and the patterns, which the large fits do not use."""
    rows, columns = np.arange(SMALL_COUNT), np.arange(X.shape[1])
    models = [LinearClassifier(), FGLClassifier(parcels=parcels)]
    models += [LinearRegressor(), FGLRegressor(parcels=parcels)]

    def compute_maps(device):
        for model in models:
            view = CachingView(X, rows, columns)
            model.set_params(device=device).fit(view, y[rows], subjects[rows])
            coef = np.atleast_2d(model.coef_)
            yield from (coef, compute_haufe_patterns(view, coef[:1]))

    cpu_seconds, expected = measure_time(lambda: list(compute_maps("cpu")))
    seconds, actual = measure_time(lambda: list(compute_maps(device)))
    pairs = zip(actual, expected, strict=True)
    error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)
    assert error < 0.01, error
    work = f"`fgl` and `linear` for classes and a target: {SMALL_COUNT} × {X.shape[1]:,}"
    check = f"weights and patterns within {error:.0e}"
    return Row(
        work, f"The same on {get_thread_count()} CPU cores", cpu_seconds, seconds, None, check
    )


def load_study():
    mask_img = create_brain_mask()
    subjects, y = np.divmod(np.arange(TRAIN_COUNT + TEST_COUNT), CLASS_COUNT)
    X = simulate_maps(mask_img, y)
    return X, y, subjects, compute_ward_parcels(X[:200], mask_img)


def iter_rows():
    X, y, subjects, parcels = load_study()
    yield compare_fits("fgl", FGLClassifier(parcels=parcels), 10, X, y, subjects)
    yield compare_fits("linear", LinearClassifier(), None, X, y, subjects)
    yield compare_permutations(X)
    yield compare_small_fits(X, y, subjects, parcels)
