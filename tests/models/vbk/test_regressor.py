import tracemalloc

import numpy as np
import pytest
from scipy.linalg import helmert
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import BayesianRidge

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.regions import simulate_regions
from parcelwise.models.vbk.baselines import ElasticNet
from parcelwise.models.vbk.memory import estimate_peak_bytes
from parcelwise.models.vbk.regressor import VBKRegressor


def draw_from_model(n, m, seed, n_large=5):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, m))
    weights = rng.standard_normal(m) * np.where(np.arange(m) < n_large, 2, 0.05)
    return X, 4 + X @ weights + rng.standard_normal(n)


@pytest.mark.parametrize(("n", "m"), [(80, 20), (60, 70)])
def test_one_class_is_bayesian_ridge(n, m):
    X, y = draw_from_model(n + 10, m, seed=0)
    X, y, X_new = X[:n], y[:n], X[n:]
    model = VBKRegressor(1, precision_shape=1e-6, tol=1e-12, max_iter=1000).fit(X, y)
    # BayesianRidge does not count the intercept's degree of freedom, so fit it to contrasts.
    reference = BayesianRidge(fit_intercept=False, tol=1e-10, max_iter=5000)
    reference.fit(helmert(n) @ X, helmert(n) @ y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-4)
    mean, std = reference.predict(X_new - X.mean(axis=0), return_std=True)
    expected = mean + y.mean(), np.sqrt(std**2 + 1 / (n * reference.alpha_))
    np.testing.assert_allclose(model.predict(X_new, return_std=True), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("solver", "m", "n_sets"),
    [("variational", 30, 20), ("variational", 150, 20), ("gibbs", 100, 8)],
)
def test_90_percent_intervals_have_nominal_coverage(solver, m, n_sets):
    covered = []
    for seed in range(n_sets):
        X, y = draw_from_model(380, m, seed)
        model = VBKRegressor(2, solver=solver, n_draws=60).fit(X[:80], y[:80])
        mean, std = model.predict(X[80:], return_std=True)
        covered.append(np.abs(y[80:] - mean) < 1.645 * std)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


def test_free_energy_distinguishes_sparse_from_dense_weights():
    sparse, dense = (draw_from_model(120, 60, 0, n_large) for n_large in [6, 60])
    selected = VBKRegressor("auto").fit(*sparse)
    assert selected.n_classes_ == 2
    assert selected.free_energy_ == VBKRegressor(2).fit(*sparse).free_energy_
    assert VBKRegressor("auto").fit(*dense).n_classes_ == 1


def test_paper_simulation_regions_are_recovered():
    table, X, _, regions = simulate_regions(n_trials=3, n_test=400, seed=1000)
    gains, memberships = [], []
    for images, y in zip(np.split(X, 3), np.split(table.target.to_numpy(), 3), strict=True):
        vbk, enet = (model.fit(images[:200], y[:200]) for model in [VBKRegressor(), ElasticNet()])
        gains.append(vbk.score(images[200:], y[200:]) - enet.score(images[200:], y[200:]))
        assert np.all(np.diff(vbk.free_energy_path_) >= 0)
        np.testing.assert_allclose(vbk.membership_.sum(axis=1), 1)
        memberships.append(vbk.membership_[:, -1])
    assert np.mean(memberships, axis=0)[regions > 0].mean() > 0.7
    assert np.mean(memberships, axis=0)[regions == 0].mean() < 0.02
    assert np.mean(gains) > 0.04


def test_cluster_among_smooth_features_is_recovered_within_memory_estimate():
    rng = np.random.default_rng(0)
    X = gaussian_filter1d(rng.standard_normal((160, 45_000), np.float32), 3)
    y = rng.standard_normal(160)
    X[:, 500:560] += 0.3 * y[:, None]
    tracemalloc.start()
    model = VBKRegressor().fit(X[:100], y[:100])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.score(X[100:], y[100:]) > 0.7
    assert 500 <= np.abs(model.coef_).argmax() < 560
    assert peak < estimate_peak_bytes("vbk", 100, 45_000) / 4


@pytest.mark.parametrize(("width", "level"), [(1, 0), (10, 1), (100, 2)])
def test_spatial_form_selects_level_of_signal(width, level):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 600))
    y = X[:, 100 : 100 + width].sum(axis=1) / np.sqrt(width) + 0.4 * rng.standard_normal(200)
    parcels = [np.arange(600) // 10, np.arange(600) // 100]
    model = VBKRegressor(2, spatial=True, parcels=parcels).fit(X[:100], y[:100])
    assert list(model.level_shares_) == ["voxels", "60 parcels", "6 parcels"]
    assert list(model.level_shares_.values())[level] > 0.8
    assert model.membership_[100 : 100 + width, 1].min() > 0.8
    assert model.score(X[100:], y[100:]) > 0.7


def test_spatial_form_builds_ward_tree_without_parcels():
    table, X, mask_img, _ = simulate_regions(n_trials=1, n_train=40, seed=1000)
    model = VBKRegressor(spatial=True, mask_img=mask_img, levels=[50, 5]).fit(X, table.target)
    assert list(model.level_shares_) == ["voxels", "50 parcels", "5 parcels"]


def test_parcels_of_wrong_length_raise_input_error():
    with pytest.raises(InputError, match="one label for each column"):
        VBKRegressor(spatial=True, parcels=[np.zeros(3, int)]).fit(*draw_from_model(10, 8, 0))
