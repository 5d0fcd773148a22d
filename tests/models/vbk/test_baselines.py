import numpy as np
import pytest
from scipy.linalg import null_space
from sklearn import linear_model, svm

from parcelwise.core.errors import InputError
from parcelwise.models.vbk.baselines import ARD, RVM, SVR, ElasticNet, Ridge


@pytest.fixture(scope="module")
def wide_data():
    rng = np.random.default_rng(0)
    X = 0.3 * rng.standard_normal((30, 50)) + 1
    return X, 5 * X[:, :3].sum(axis=1) + rng.standard_normal(30)


def test_untuned_svr_matches_scikit_learn_in_original_units(wide_data):
    actual, reference = (
        SVR(tuned=False).fit(*wide_data),
        svm.SVR(kernel="linear", C=1, tol=1e-6).fit(*wide_data),
    )
    np.testing.assert_allclose(actual.coef_, reference.coef_[0], atol=5e-3)
    np.testing.assert_allclose(
        actual.predict(wide_data[0]), reference.predict(wide_data[0]), atol=1e-2
    )


def test_untuned_ridge_matches_bayesian_ridge(wide_data):
    reference = linear_model.BayesianRidge().fit(*wide_data)
    np.testing.assert_allclose(Ridge(tuned=False).fit(*wide_data).coef_, reference.coef_, atol=1e-2)


def test_untuned_elastic_net_matches_lars_path_at_half_l1_norm(wide_data):
    X, y = wide_data
    column_norms = np.linalg.norm(X - X.mean(axis=0), axis=0)
    augmented = np.vstack([(X - X.mean(axis=0)) / column_norms, np.sqrt(0.1) * np.eye(50)])
    path = linear_model.lars_path(augmented, np.r_[y - y.mean(), np.zeros(50)], method="lasso")[2]
    norms = np.abs(path).sum(axis=0)
    halfway = np.array([np.interp(norms[-1] / 2, norms, weights) for weights in path])
    np.testing.assert_allclose(
        ElasticNet(tuned=False).fit(X, y).coef_, 1.1 * halfway / column_norms, atol=2e-2
    )


def test_rvm_matches_ard_on_kernel_matrix():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 200))
    X -= X.mean(axis=0)
    kernel = X @ X.T / 200
    y = 3 * kernel[:, 4] - 2 * kernel[:, 9] + 0.05 * rng.standard_normal(40)
    reference = linear_model.ARDRegression().fit(kernel, y).coef_ @ X / 200
    assert np.corrcoef(RVM(tuned=False).fit(X, y).coef_, reference)[0, 1] > 0.999


@pytest.mark.parametrize("model", [Ridge, SVR, RVM, ElasticNet, ARD])
@pytest.mark.parametrize("tuned", [True, False])
def test_linear_signal_is_recovered(model, tuned):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((160, 8))
    y = 10 + X[:, 0] - X[:, 1] + 0.2 * rng.standard_normal(160)
    assert model(tuned).fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.7


def simulate_deconfounded_data(confound_count):
    rng = np.random.default_rng(0)
    confounds, X = rng.standard_normal((40, confound_count)), rng.standard_normal((40, 12))
    y = X[:, 0] - X[:, 1] + rng.standard_normal(40)
    basis = null_space(np.c_[np.ones(40), confounds].T)
    return basis @ basis.T @ X, y, confounds, basis


@pytest.mark.parametrize("model", [Ridge, SVR, RVM, ElasticNet, ARD])
@pytest.mark.parametrize("tuned", [True, False])
def test_the_effect_of_a_confound_on_the_target_does_not_change_the_weights(model, tuned):
    X, y, confounds, _ = simulate_deconfounded_data(2)
    expected = model(tuned).fit(X, y, confounds=confounds).coef_
    actual = model(tuned).fit(X, y + 20 * confounds[:, 0], confounds=confounds).coef_
    assert expected[0] > 0.3
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "reference"), [(Ridge, linear_model.BayesianRidge), (ARD, linear_model.ARDRegression)]
)
def test_evidence_counts_only_the_degrees_of_freedom_that_confounds_leave(model, reference):
    X, y, confounds, basis = simulate_deconfounded_data(20)
    # Without confounds, scikit-learn also counts the intercept's dimension as a sample.
    rows = np.r_[basis.T, np.zeros((1, 40))]
    expected = reference(fit_intercept=False).fit(rows @ X, rows @ y).coef_
    assert model(False).fit(X, y, confounds=confounds).coef_ == pytest.approx(expected, abs=5e-3)


def test_groups_prevent_leakage_from_duplicate_samples():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 3)
    X, y = rng.standard_normal((30, 60))[groups], rng.standard_normal(30)[groups]
    grouped, ungrouped = Ridge().fit(X, y, groups=groups), Ridge().fit(X, y, groups=range(90))
    assert np.linalg.norm(grouped.coef_) < 0.5 * np.linalg.norm(ungrouped.coef_)


def test_fit_exceeding_physical_memory_raises_early():
    with pytest.raises(InputError, match="'ard' needs about 24,00"):
        ARD().fit(np.eye(3, 1_000_000), [1.0, 2.0, 3.0])
