import numpy as np
import pytest
import torch

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.voronoi import simulate_voronoi
from parcelwise.models.linear import ensemble
from parcelwise.models.linear.ensemble import compute_ensemble_weights
from parcelwise.models.linear.fgl import FGLClassifier, FGLRegressor
from parcelwise.models.linear.linear import LinearClassifier, LinearRegressor
from parcelwise.models.networks.layer import FixedGroupingLayer
from parcelwise.parcellation.bands import ScaleBands


def compute_gain_over_linear(study):
    fgl = FGLClassifier(study.mask_img).fit(study.X, study.y, study.groups)
    linear = LinearClassifier().fit(study.X, study.y, study.groups)
    return fgl.score(study.X_test, study.y_test) - linear.score(study.X_test, study.y_test)


@pytest.mark.parametrize(
    "signal, strength, min_gain",
    [("smooth", 0.4, -0.01), ("white", 0.2, 0), ("sparse", 0.2, 0.1)],
)
def test_fgl_matches_linear_and_exceeds_it_on_focal_signals(signal, strength, min_gain, make_study):
    gains = [compute_gain_over_linear(make_study(signal, strength, seed=seed)) for seed in range(8)]
    assert np.mean(gains) > min_gain


@pytest.mark.parametrize("is_large", [False, True])
def test_fgl_selects_the_parcel_level_of_the_voronoi_simulation(is_large, request):
    if is_large:
        request.getfixturevalue("force_streaming")
    X = np.empty((1600, 1024), np.float32)
    table, mask_img, groups = simulate_voronoi(X, 1600, size=32, n_sites=128)
    fgl = FGLClassifier(mask_img, parcels=[groups]).fit(X[:600], table.label[:600])
    assert fgl.score(X[600:], table.label[600:]) > 0.8
    assert fgl.level_shares_["32 parcels"] > 0.9


@pytest.mark.parametrize("level", ["voxels", "100 parcels", "10 parcels"])
def test_signal_level_has_the_largest_prior_variance(level):
    rng = np.random.default_rng(0)
    parcels = [np.arange(500) // 5, np.arange(500) // 50]
    nodes = {"voxels": np.arange(500), "100 parcels": parcels[0], "10 parcels": parcels[1]}[level]
    coef = rng.normal(size=500)[nodes]
    if level != "10 parcels":  # Remove the component of the next coarser level.
        width = 5 if level == "voxels" else 50
        coef -= coef.reshape(-1, width).mean(axis=1).repeat(width)
    X = rng.normal(size=(900, 500))
    y = X @ coef + 5 * rng.normal(size=900)
    fgl = FGLRegressor(parcels=parcels).fit(X[:400], y[:400])
    assert max(fgl.level_shares_, key=fgl.level_shares_.get) == level
    assert sum(fgl.level_shares_.values()) == pytest.approx(1)
    linear = LinearRegressor().fit(X[:400], y[:400])
    assert fgl.score(X[400:], y[400:]) > linear.score(X[400:], y[400:])


@pytest.mark.parametrize("model", [FGLClassifier, FGLRegressor])
def test_exported_network_matches_the_estimator(model, make_study):
    study = make_study()
    fgl = model(study.mask_img, levels=[50, 5]).fit(study.X + 3, study.y, study.groups)
    network = fgl.to_network()
    assert [m.n_out for m in network if isinstance(m, FixedGroupingLayer)] == [50, 5, 1]
    outputs = network(torch.from_numpy(study.X_test)).detach().numpy().squeeze()
    predict = fgl.decision_function if model is FGLClassifier else fgl.predict
    assert outputs == pytest.approx(predict(study.X_test), abs=1e-3)


def test_levels_are_nested_and_distinct():
    fine, coarse = np.array([7, 7, 3, 3, 5, 5]), np.array([0, 0, 0, 1, 1, 1])
    levels = ScaleBands([coarse, np.arange(6), fine, coarse], 6)
    assert levels.names == ["voxels", "4 parcels", "2 parcels"]
    assert list(levels.band_sizes) == [2, 2, 2]
    assert all(len(set(coarse[levels.labels[0] == parcel])) == 1 for parcel in range(4))


def test_parcels_of_another_mask_are_rejected():
    with pytest.raises(InputError, match="each of the 4 voxels"):
        FGLClassifier(parcels=[np.zeros(5, int)]).fit(np.eye(4), [0, 1, 0, 1])


def test_equal_losses_get_equal_weights_and_a_much_higher_loss_gets_zero():
    losses = np.random.default_rng(0).normal(size=400)
    weights = compute_ensemble_weights(np.array([losses, losses[::-1], losses + 1]))
    assert weights == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize("model", [FGLClassifier, FGLRegressor])
def test_permuted_predictions_equal_refits_of_the_fixed_prior(model, make_study, monkeypatch):
    study, rng = make_study(), np.random.default_rng(0)
    Y = rng.permuted(np.tile(study.y.reshape(-1, 3), (4, 1, 1)), axis=2).reshape(4, -1)
    fgl = model(parcels=[np.arange(500) // 5, np.arange(500) // 50])
    predicted = fgl.predict_permuted(study.X, Y, study.X_test[:50], study.groups)
    monkeypatch.setattr(ensemble, "compute_ensemble_weights", lambda losses: np.eye(len(losses))[0])
    expected = [fgl.fit(study.X, y, study.groups).predict(study.X_test[:50]) for y in Y]
    assert predicted == pytest.approx(np.array(expected), abs=1e-3)
