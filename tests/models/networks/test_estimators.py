import pickle
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from nibabel import Nifti1Image
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from parcelwise import InputError
from parcelwise.core.matrix import take_rows
from parcelwise.models.networks import classifier
from parcelwise.networks.estimators import (
    ConvNetwork,
    FeatureGroupingNetwork,
    FeedforwardNetwork,
    FGLNetwork,
    LogisticNetwork,
)
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import load_space

MASK = np.ones((7, 6, 5), np.int8)
MASK[0, :3] = 0
N_VOXELS = int(MASK.sum())
MASK_IMG = Nifti1Image(MASK, np.eye(4))
PARCELS = [np.arange(N_VOXELS) // size for size in (10, 45)]
TRAINING_SETTINGS = {"epochs": 8, "learning_rate": 0.01, "random_state": 0}
AFFINE = {
    "fgl": FGLNetwork(widths=(3, 3), parcels=PARCELS, **TRAINING_SETTINGS),
    "lr": LogisticNetwork(**TRAINING_SETTINGS),
    "fnn": FeedforwardNetwork(widths=(8, 4), **TRAINING_SETTINGS),
    "conv": ConvNetwork(channels=(4, 8), mask_img=MASK_IMG, **TRAINING_SETTINGS),
    "coordconv": ConvNetwork(
        channels=(4, 8), coordinates="all", mask_img=MASK_IMG, **TRAINING_SETTINGS
    ),
    "grouping": FeatureGroupingNetwork(n_groupings=3, mask_img=MASK_IMG, **TRAINING_SETTINGS),
}
NONLINEAR = {
    "fgl-max": clone(AFFINE["fgl"]).set_params(reduction="max", epochs=25, milestones=[]),
    "fnn-tanh": clone(AFFINE["fnn"]).set_params(activation="tanh"),
    "conv-elu": clone(AFFINE["coordconv"]).set_params(activation="elu"),
}


def parametrize_models(models):
    return pytest.mark.parametrize("model", models.values(), ids=models)


def simulate_data(seed, n_samples=90, n_voxels=N_VOXELS):
    class_indices = np.arange(n_samples) % 3
    signal = np.arange(n_voxels) * 3 // n_voxels == class_indices[:, None]
    X = np.random.default_rng(seed).normal(size=signal.shape) + 1.5 * signal
    return X.astype(np.float32), np.array(["a", "b", "c"])[class_indices]


@parametrize_models(AFFINE | NONLINEAR)
def test_a_simulated_signal_is_learned(model, device):
    fitted = clone(model).set_params(device=device).fit(*simulate_data(0))
    X, y = simulate_data(1)
    assert fitted.score(X, y) > 0.9
    assert fitted.loss_curve_[-1] < fitted.loss_curve_[0]
    assert hasattr(fitted, "coef_") == (model in AFFINE.values())
    single_row = pickle.loads(pickle.dumps(fitted)).predict_proba(X[:1])
    assert single_row == pytest.approx(
        fitted.predict_proba(take_rows(X, np.arange(90)))[:1], abs=1e-12
    )


def test_shuffled_labels_score_at_chance():
    X, y = simulate_data(0, 900)
    y = np.random.default_rng(0).permutation(y)
    fitted = clone(AFFINE["fgl"]).fit(X[:150], y[:150])
    assert fitted.score(X[150:], y[150:]) == pytest.approx(1 / 3, abs=0.06)


@parametrize_models(AFFINE)
def test_coef_equals_the_network_in_the_units_of_the_data(model, monkeypatch):
    networks, compute_affine_weights = [], classifier.compute_affine_weights
    monkeypatch.setattr(
        classifier,
        "compute_affine_weights",
        lambda *a: networks.append(a[0]) or compute_affine_weights(*a),
    )
    X, y = simulate_data(0)
    X = X * np.linspace(1, 50, N_VOXELS, dtype=np.float32) + 100
    fitted = clone(model).set_params(standardize=True, epochs=2, device="cpu").fit(X, y)
    expected = networks[0](torch.from_numpy((X - X.mean(0)) / X.std(0)))
    assert fitted.decision_function(X) == pytest.approx(expected.numpy(), abs=1e-3)


@parametrize_models(AFFINE)
def test_the_result_depends_only_on_the_seed(model):
    model = clone(model).set_params(epochs=1, device="cpu")
    before = torch.get_rng_state(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, repeated, other = (
        clone(model).set_params(random_state=seed).fit(*simulate_data(0)).coef_
        for seed in (0, 0, None)
    )
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert pickle.dumps(np.random.get_state()) == before[1]  # noqa: NPY002


@pytest.mark.parametrize("kernel_size", [2, 3, 4])
@pytest.mark.parametrize("shape", [(9, 1, 5), (3, 5, 7), (1, 1, 7), (8, 8, 1)])
def test_convolutions_cover_every_voxel_of_small_and_odd_grids(shape, kernel_size):
    mask_img = Nifti1Image(np.ones(shape, np.int8), np.eye(4))
    model = ConvNetwork(kernel_size=kernel_size, coordinates="all", mask_img=mask_img, epochs=1)
    assert model.fit(*simulate_data(0, 6, np.prod(shape))).coef_.any(axis=0).all()


def test_feature_grouping_accepts_a_slice_with_isolated_voxels():
    mask = np.ones((1, 9, 9), np.int8)
    mask[:, 1], mask[:, 0, 1::2] = 0, 0
    model = clone(AFFINE["grouping"]).set_params(mask_img=Nifti1Image(mask, np.eye(4)))
    assert (
        model.fit(*simulate_data(0, 90, mask.sum())).score(*simulate_data(1, 90, mask.sum())) > 0.9
    )


@pytest.fixture
def space_without_grid():
    volume = load_space(MASK_IMG)
    names = "n_features", "adjacency", "coordinates", "boundary"
    return Mock(FeatureSpace, **{name: getattr(volume, name) for name in names})


@parametrize_models({"fgl": FGLNetwork(widths=[3], levels=[8]), "grouping": AFFINE["grouping"]})
def test_a_feature_space_needs_no_grid(model, space_without_grid):
    actual, expected = (
        clone(model).set_params(mask_img=mask_img, **TRAINING_SETTINGS).fit(*simulate_data(0))
        for mask_img in (space_without_grid, MASK_IMG)
    )
    assert np.array_equal(actual.coef_, expected.coef_)


def test_convolutions_reject_a_space_without_a_grid(space_without_grid):
    with pytest.raises(InputError, match=r"'conv' and 'coordconv'.*surface"):
        ConvNetwork(mask_img=space_without_grid).fit(*simulate_data(0))


def test_parameters_are_counted():
    model = clone(AFFINE["fgl"]).set_params(widths=[3], weight_norm=False).fit(*simulate_data(0))
    u, v, bias, head = N_VOXELS * 3, 3, 20 * 3, (20 * 3 + 1) * 3
    assert model.n_parameters_ == u + v + bias + head


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("lr", {"epochs": 0}, "epochs must be"),
        ("lr", {"learning_rate": "1e-3"}, "learning_rate must be"),
        ("lr", {"milestones": 5}, "milestones must be"),
        ("lr", {"device": "gpu"}, "device must be"),
        ("lr", {"standardize": "no"}, "standardize must be"),
        ("fnn", {"activation": "swish"}, "activation must be"),
        ("fgl", {"widths": []}, "widths must be"),
        ("fgl", {"widths": [3, 3, 3]}, "3 layers"),
        ("fgl", {"parcels": PARCELS[0]}, "list of arrays"),
        ("conv", {"mask_img": None}, "requires mask_img"),
        ("conv", {"mask_img": Nifti1Image(MASK[1:], np.eye(4))}, "180 voxels"),
        ("conv", {"coordinates": "every"}, "coordinates must be"),
        ("grouping", {"cluster_fraction": 20}, "cluster_fraction must be"),
    ],
)
def test_invalid_settings_raise_input_error(name, settings, message):
    with pytest.raises(InputError, match=message):
        clone(AFFINE[name]).set_params(**settings).fit(*simulate_data(0))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_pass():
    results = check_estimator(LogisticNetwork(epochs=3, learning_rate=0.1), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
