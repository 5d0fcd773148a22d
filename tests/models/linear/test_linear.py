import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import take_rows
from parcelwise.models.linear import base, priors
from parcelwise.models.linear.linear import LinearClassifier, LinearRegressor


def test_the_regressor_is_ridge_at_its_tuned_penalty(make_study):
    study = make_study(strength=1)
    model = LinearRegressor().fit(study.X, study.y, study.groups)
    ridge = make_pipeline(StandardScaler(), Ridge(model.alpha_)).fit(study.X, study.y)
    assert model.predict(study.X_test) == pytest.approx(ridge.predict(study.X_test), abs=1e-3)


def test_penalty_increases_with_the_noise():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(200, 40)), rng.normal(size=200)
    alphas = [LinearRegressor().fit(X, X.sum(axis=1) + s * noise).alpha_ for s in (0.1, 5, 20)]
    assert alphas[0] < 1 < alphas[1] < alphas[2]


def compute_gain_over_logistic_regression(study):
    model = LinearClassifier().fit(study.X, study.y, study.groups)
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(study.X, study.y)
    return model.score(study.X_test, study.y_test) - reference.score(study.X_test, study.y_test)


@pytest.mark.parametrize("signal", ["smooth", "white"])
@pytest.mark.parametrize("n_classes, n_studies", [(2, 8), (30, 1)])
def test_classifier_matches_logistic_regression(signal, n_classes, n_studies, make_study):
    studies = [make_study(signal, n_classes=n_classes, seed=seed) for seed in range(n_studies)]
    assert np.mean([compute_gain_over_logistic_regression(study) for study in studies]) > -0.02


def permute_within_subjects(y, count):
    """Such permutations leave the stratified inner folds unchanged."""
    by_subject = np.tile(y.reshape(-1, 3), (count, 1, 1))
    return np.random.default_rng(0).permuted(by_subject, axis=2).reshape(count, -1)


def predict_by_refitting(model, study, Y, X_test):
    return np.array([model().fit(study.X, y, study.groups).predict(X_test) for y in Y])


@pytest.mark.parametrize("names", [["a", "b", "c"], ["rare", "common", "common"]])
def test_permuted_predictions_equal_full_refits(names, make_study, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 120_000)
    study = make_study()
    y = np.array(names)[study.y]
    Y = permute_within_subjects(y, 20)
    Y[1, Y[1] == names[0]] = "zero"  # Permuting between subjects can change the set of classes.
    X_train, X_test = take_rows(study.X, np.arange(60)), take_rows(study.X_test, np.arange(50))
    predicted = LinearClassifier().predict_permuted(X_train, Y, X_test, study.groups)
    assert np.array_equal(predicted, predict_by_refitting(LinearClassifier, study, Y, X_test))


@pytest.mark.parametrize("max_exact_samples", [2000, 0])
def test_permuted_targets_equal_full_refits(max_exact_samples, make_study, monkeypatch):
    monkeypatch.setattr(priors, "MAX_EXACT_SAMPLES", max_exact_samples)
    study = make_study()
    Y = permute_within_subjects(study.y, 10)
    predicted = LinearRegressor().predict_permuted(study.X, Y, study.X_test, study.groups)
    assert predicted == pytest.approx(
        predict_by_refitting(LinearRegressor, study, Y, study.X_test), abs=1e-3
    )


def test_permutations_must_be_rows():
    with pytest.raises(InputError, match="one row per permutation"):
        LinearClassifier().predict_permuted(np.eye(4), [0, 1, 0, 1], np.eye(4))


def test_iterative_solver_matches_the_exact_solver(make_study, request):
    study = make_study("white", strength=0.15, n_classes=10, n_subjects=80)
    exact = LinearClassifier().fit(study.X, study.y, study.groups)
    request.getfixturevalue("force_streaming")
    iterative = LinearClassifier().fit(study.X, study.y, study.groups)
    test = study.X_test, study.y_test
    assert 0.3 < exact.score(*test) < 0.95
    assert iterative.score(*test) == pytest.approx(exact.score(*test), abs=0.02)
