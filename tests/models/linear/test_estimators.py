"""Behaviour common to `linear` and `fgl`."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import MatrixView, take_rows
from parcelwise.models.linear.fgl import FGLClassifier, FGLRegressor
from parcelwise.models.linear.linear import LinearClassifier, LinearRegressor
from parcelwise.models.linear.tuning import InnerFolds
from parcelwise.models.vbk.classifier import VBKClassifier
from parcelwise.models.vbk.regressor import VBKRegressor

CLASSIFIERS = [LinearClassifier, FGLClassifier]
REGRESSORS = [LinearRegressor, FGLRegressor]


@parametrize_with_checks([model() for model in CLASSIFIERS + REGRESSORS])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_noise_gives_chance_and_uniform_probabilities(model, make_study):
    study = make_study(strength=0, n_classes=7)
    fitted = model().fit(study.X, study.y, study.groups)
    assert fitted.score(study.X_test, study.y_test) == pytest.approx(1 / 7, abs=0.045)
    assert fitted.predict_proba(study.X_test).max(axis=1).mean() < 0.23


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_subject_effects_do_not_inflate_confidence(model):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 4)
    X = rng.normal(size=(80, 300))[groups] + 0.1 * rng.normal(size=(320, 300))
    y, train = groups % 2, groups < 40

    def compute_confidence(groups):
        return model().fit(X[train], y[train], groups).predict_proba(X[~train]).max(axis=1).mean()

    assert compute_confidence(groups[train]) < 0.62 < compute_confidence(np.arange(train.sum()))
    assert compute_confidence(None) < 0.62


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize("order", ["blocks", "sorted by class", "shuffled within runs"])
def test_contiguous_runs_without_groups_are_not_overconfident(model, order):
    rng = np.random.default_rng(0)
    blocks = np.repeat(np.arange(4 * 60), 6)
    y = blocks % 4
    X = 0.15 * rng.normal(size=(4, 200))[y] + rng.normal(size=(240, 200))[blocks]
    X += 0.5 * rng.normal(size=X.shape)
    train = {
        "blocks": np.arange(240),
        "sorted by class": np.argsort(y[:240], kind="stable"),
        "shuffled within runs": rng.permuted(np.arange(240).reshape(10, 24), axis=1).ravel(),
    }[order]
    fitted = model().fit(X[train], y[train])
    confidence = fitted.predict_proba(X[240:]).max(axis=1).mean()
    assert confidence < fitted.score(X[240:], y[240:]) + 0.1


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize("sizes", [(6, 6), (9, 3), (4, 4, 4)])
def test_leave_one_out_on_high_dimensional_noise_gives_chance(model, sizes):
    rng, recalls = np.random.default_rng(0), []
    settings = {"parcels": [np.arange(400) // 10]} if model is FGLClassifier else {}
    for repeat in range(24):
        held_out = repeat % len(sizes)
        y = np.repeat(range(len(sizes)), sizes - np.eye(len(sizes), dtype=int)[held_out])
        fitted = model(**settings).fit(rng.normal(size=(len(y), 400)), y, np.arange(len(y)))
        recalls.append(np.mean(fitted.predict(rng.normal(size=(200, 400))) == held_out))
    assert np.mean(recalls) == pytest.approx(1 / len(sizes), abs=0.05)


@pytest.mark.parametrize("model", [*CLASSIFIERS, VBKClassifier])
def test_class_weight_sets_the_priors(model):
    rng = np.random.default_rng(0)
    y = np.repeat(["common", "rare"], [640, 160])
    X = rng.normal(size=(800, 5)) + 0.5 * (y == "rare")[:, None]
    X_test = rng.normal(size=(2000, 5)) + 0.25

    def predict_rare_rate(**settings):
        return np.mean(model(**settings).fit(X, y).predict(X_test) == "rare")

    assert predict_rare_rate() == pytest.approx(0.5, abs=0.06)
    assert predict_rare_rate(class_weight={"rare": 4}) == pytest.approx(predict_rare_rate())
    assert predict_rare_rate(class_weight=None) < 0.2
    with pytest.raises(InputError, match="class_weight must be"):
        predict_rare_rate(class_weight="equal")


@pytest.mark.parametrize("model", [*CLASSIFIERS, LinearRegressor, partial(VBKRegressor, 1)])
def test_regressing_out_random_confounds_preserves_accuracy(model):
    losses = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y, confounds = np.arange(440) % 2, rng.normal(size=(440, 4))
        X = rng.normal(size=(440, 600)) + np.outer(y, 0.15 * rng.normal(size=600))
        centred = confounds - confounds[:40].mean(axis=0)
        residuals = X - centred @ np.linalg.lstsq(centred[:40], X[:40])[0]
        baseline = model().fit(X[:40], y[:40]).score(X[40:], y[40:])
        fitted = model().fit(residuals[:40], y[:40], confounds=confounds[:40])
        losses.append(baseline - fitted.score(residuals[40:], y[40:]))
        if model in CLASSIFIERS:
            assert fitted.predict_proba(residuals[40:]).max(axis=1).mean() > 0.55
    assert np.mean(losses) < (0.04 if model in CLASSIFIERS else 0.1)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_probabilities_are_calibrated(model, make_study):
    study = make_study(n_subjects=60, strength=0.3)
    fitted = model().fit(study.X, study.y, study.groups)
    accuracy = fitted.score(study.X_test, study.y_test)
    assert 0.5 < accuracy < 0.95
    confidence = fitted.predict_proba(study.X_test).max(axis=1).mean()
    assert confidence == pytest.approx(accuracy, abs=0.07)


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize("n_groups", [1, 2, 3])
def test_fit_supports_few_groups_and_a_single_group_class(model, n_groups, make_study):
    study = make_study(strength=1)
    y = study.y.copy()
    y[0] = 9
    fitted = model().fit(study.X, y, study.groups % n_groups)
    assert list(fitted.classes_) == [0, 1, 2, 9]
    assert fitted.score(study.X_test, study.y_test) > 0.9


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_minority_class_has_high_recall(model, make_study):
    study = make_study(strength=0.6, n_classes=2, n_subjects=90)
    is_included = (study.y == 0) | (study.groups < 10)
    fitted = model().fit(study.X[is_included], study.y[is_included], study.groups[is_included])
    assert fitted.predict(study.X_test)[study.y_test == 1].mean() > 0.85
    assert fitted.predict(study.X_test)[study.y_test == 0].mean() < 0.15


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS)
def test_constant_maps_predict_the_majority_class_or_the_mean(model):
    y = np.array([0, 1, 1, 1] * 5)
    settings = {"class_weight": None} if model in CLASSIFIERS else {}
    predicted = model(**settings).fit(np.ones((20, 30)), y).predict(np.zeros((2, 30)))
    assert predicted == pytest.approx(1 if model in CLASSIFIERS else 0.75)


@pytest.mark.parametrize("model", REGRESSORS)
def test_predictions_are_equivariant_to_scaling(model, make_study):
    study = make_study()
    gain = np.geomspace(1e-3, 1e3, study.X.shape[1])
    baseline = model().fit(study.X, study.y, study.groups).predict(study.X_test)
    scaled = model().fit((study.X + 500.0) * gain, 1e-30 * (study.y + 1), study.groups)
    predicted = scaled.predict((study.X_test + 500.0) * gain)
    assert predicted * 1e30 - 1 == pytest.approx(baseline, abs=1e-2)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_large_view_is_never_materialised(model, make_study, force_streaming, monkeypatch):
    study = make_study(n_subjects=100, strength=0.5)
    monkeypatch.delattr(MatrixView, "__array__")
    fitted = model().fit(take_rows(study.X, np.arange(300)), study.y, study.groups)
    assert np.array_equal(fitted.coef_, model().fit(study.X, study.y, study.groups).coef_)


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_weights_are_bitwise_identical_across_thread_counts(model):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100, 25000), np.float32), np.arange(100) % 3
    settings = {"parcels": [np.arange(25000) // 50]} if model is FGLClassifier else {}
    coefs = []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            coefs.append(model(**settings).fit(X, y).coef_)
    assert np.array_equal(*coefs)


def test_groups_of_the_wrong_length_are_rejected():
    with pytest.raises(InputError, match="4 samples"):
        LinearClassifier().fit(np.eye(4), [0, 1, 0, 1], groups=[0, 1])


def test_fitting_does_not_import_torch():
    script = (
        "import sys, numpy as np, parcelwise as pw;"
        "pw.FGLClassifier(parcels=[np.arange(8) // 2]).fit(np.eye(8), [0, 1] * 4);"
        "pw.LinearClassifier().fit(np.eye(8), [0, 1] * 4);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("model", REGRESSORS)
def test_nearly_constant_voxels_do_not_amplify_new_maps(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(140, 60))
    y = X[:, :20].sum(axis=1)
    X[:100, 50:] = 1e-9 * (rng.random((100, 10)) < 0.03)
    assert model().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9


def test_the_only_inner_fold_of_a_large_study_tests_a_rare_class(force_streaming):
    for seed in range(10):
        groups = np.sort(np.random.default_rng(seed).integers(0, 40, 400))
        y = (groups < 3).astype(int)
        (split,) = InnerFolds(np.zeros((400, 1)), y, groups).splits
        assert y[split.test].any()
        assert y[split.train].any()
