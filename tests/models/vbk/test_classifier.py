import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from parcelwise.models.vbk.classifier import VBKClassifier


def make_shifted_classes(n, m, shift, n_informative, n_labels=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % n_labels
    X = rng.standard_normal((n, m))
    for label in range(n_labels):
        X[labels == label, label * n_informative : (label + 1) * n_informative] += shift
    return X, labels


def test_large_sample_fit_matches_logistic_regression():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 4))
    scores = X @ rng.standard_normal((4, 3)) + [1, 0, -1]
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    actual = VBKClassifier(1, calibrate=False, class_weight=None).fit(X, labels).predict_proba(X)
    expected = LogisticRegression(alpha=1e-4, tol=1e-8).fit(X, labels).predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert np.abs(actual - softmax(scores, axis=1)).mean() < 0.02


def test_sparse_signal_is_recovered_better_than_by_logistic_regression():
    X, labels = make_shifted_classes(690, 500, shift=2.0, n_informative=1)
    model = VBKClassifier(2).fit(X[:90], labels[:90])
    baseline = LogisticRegression().fit(X[:90], labels[:90])
    assert model.score(X[90:], labels[90:]) > baseline.score(X[90:], labels[90:]) + 0.1
    assert model.membership_[:3, 1].min() > 0.9
    assert np.all(np.diff(model.free_energy_path_) >= 0)


@pytest.mark.parametrize("shift", [0.0, 0.35])
def test_confidence_matches_accuracy_on_high_dimensional_data(shift):
    X, labels = make_shifted_classes(720, 600, shift, n_informative=100)
    model = VBKClassifier().fit(X[:120], labels[:120], groups=np.arange(120) // 6)
    probabilities = model.predict_proba(X[120:])
    accuracy = model.score(X[120:], labels[120:])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)
    assert log_loss(labels[120:], probabilities) < np.log(3) + 0.03


def test_spatial_form_pools_weak_distributed_signal():
    X, labels = make_shifted_classes(400, 1000, shift=0.25, n_informative=100, n_labels=2)
    baseline = VBKClassifier(2, calibrate=False).fit(X[:60], labels[:60])
    spatial = VBKClassifier(2, spatial=True, parcels=[np.arange(1000) // 100], calibrate=False)
    spatial.fit(X[:60], labels[:60])
    assert spatial.score(X[60:], labels[60:]) > baseline.score(X[60:], labels[60:]) + 0.1
    assert list(spatial.level_shares_.values())[1] > 0.8


def test_calibration_is_skipped_when_label_occurs_in_one_group():
    X, labels = make_shifted_classes(30, 10, shift=4.0, n_informative=1)
    model = VBKClassifier().fit(X, labels, groups=labels)
    assert model.sharpness_ == 1
    assert model.score(X, labels) > 0.9
