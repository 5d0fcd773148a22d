"""The estimator contract that the workflow requires of VBK and its baselines."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import take_rows
from parcelwise.models.vbk.baselines import ARD, RVM, SVR, ElasticNet, Ridge
from parcelwise.models.vbk.classifier import VBKClassifier
from parcelwise.models.vbk.regressor import VBKRegressor

BASELINES = [Ridge, SVR, RVM, ElasticNet, ARD]
GIBBS = VBKRegressor(2, solver="gibbs", n_draws=8)
REGRESSORS = [VBKRegressor(), GIBBS, *(model() for model in BASELINES)]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 40))
    X[:, 7] = 3.3
    return X, X[:, :3].sum(axis=1) + 0.5 * rng.standard_normal(30)


@pytest.mark.parametrize(
    "model", [VBKRegressor(), GIBBS, VBKClassifier(2, max_iter=12), Ridge(tuned=False)], ids=repr
)
def test_scikit_learn_checks(model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("model", REGRESSORS, ids=repr)
def test_fit_is_equivariant_to_scale_and_offset(model, data):
    X, y = data
    unscaled, scaled = clone(model).fit(X, y), clone(model).fit(1e4 * X + 5e4, 1e-5 * y - 2e-5)
    tolerance = 1e-2 if isinstance(model, SVR) else 1e-5  # libsvm stops early.
    np.testing.assert_allclose(scaled.coef_ * 1e9, unscaled.coef_, atol=tolerance)
    predicted = (scaled.predict(1e4 * X + 5e4) + 2e-5) * 1e5
    np.testing.assert_allclose(predicted, unscaled.predict(X), atol=tolerance)
    assert unscaled.coef_[7] == 0


@pytest.mark.parametrize("model", [VBKRegressor(), VBKClassifier(), Ridge()], ids=repr)
def test_matrix_view_and_array_give_equal_coefficients(model, data):
    X, y = data[0].astype(np.float32), np.sign(data[1])
    lazy = clone(model).fit(take_rows(X, np.arange(5, 30)), y[5:])
    np.testing.assert_allclose(lazy.coef_, clone(model).fit(X[5:], y[5:]).coef_)


@pytest.mark.parametrize("model", [*REGRESSORS, *(m(tuned=False) for m in BASELINES)], ids=repr)
def test_a_constant_target_is_predicted(model, data):
    X = data[0][:12]
    np.testing.assert_allclose(clone(model).fit(X, np.full(12, 0.1)).predict(2 * X), 0.1, atol=1e-6)


def test_error_lists_all_invalid_parameters(data):
    with pytest.raises(InputError, match=r"(?s)n_classes is 0.*solver is 'mcmc'"):
        VBKRegressor(0, solver="mcmc").fit(*data)


def test_identical_samples_raise_input_error():
    with pytest.raises(InputError, match="identical"):
        VBKRegressor().fit(np.ones((5, 3)), np.arange(5))


def test_memory_module_does_not_import_numpy():
    code = "import sys, parcelwise.models.vbk.memory; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
