import numpy as np
import pandas as pd
import pytest
from helpers import MASK, create_design, create_fits, get_signal_region, simulate_study
from sklearn.linear_model import LinearRegression

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import MatrixView, compute_column_moments
from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.preparation import standardize_runs
from parcelwise.decoding import fitting
from parcelwise.decoding.patterns import compute_fit_maps, compute_haufe_patterns
from parcelwise.decoding.permutation_test import predict_permutations
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Design
from parcelwise.models.linear import devices, voxels
from parcelwise.stats.scores import score_predictions

DESIGNS = {
    "holdout": create_design(),
    "kfold": create_design("kfold", k=4),
    "leave_one_out": create_design("leave_one_out"),
    "within": create_design("leave_one_out", "run", "subject"),
    "site": create_design(
        "transfer", transfer={"column": "site", "train": ["odd"], "test": ["even"]}
    ),
    "condition": create_design(
        "transfer", transfer={"column": "run", "train": [0, 1], "test": [2]}
    ),
}
SHORT_NETWORK_FIT = {"model": "fgl3", "settings": {"epochs": 2, "standardize": True}}


def compute_accuracy(samples, X, model, directory=None, n_splits=5, **options):
    tables = [
        fit.predict_test()
        for index in range(n_splits)
        for fit in create_fits(samples, X, model, create_design(), str(index), directory, **options)
    ]
    return score_predictions(pd.concat(tables))["accuracy"]


@pytest.mark.parametrize("model", ["linear", "fgl", "vbk", SHORT_NETWORK_FIT], ids=str)
@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize("standardize", ["image", "run"])
def test_model_is_independent_of_test_maps_labels_and_confounds(
    tmp_path, monkeypatch, model, name, standardize
):
    samples, X = simulate_study(5, n_runs=3)
    X[:, :20] = 0
    # Splits are stratified by outcome, so independence holds for fixed splits.
    splits = DESIGNS[name].make_splits(samples, "0")
    monkeypatch.setattr(Design, "make_splits", lambda *_: splits)
    test = splits[0].test
    altered, X_altered = samples.copy(), X.copy()
    altered.loc[test, ["label", "age"]] = "0 new", "999"
    # Change both the values and the set of missing voxels.
    X_altered[test] = np.random.default_rng(1).normal(5, 9, (len(test), X.shape[1]))
    X_altered[test, 100:200] = 0
    models = []
    for table, matrix in ((samples, X), (altered, X_altered)):
        if standardize == "run":
            standardize_runs(matrix, table)
        options = {"derived_mask": True, "standardize": standardize, "confounds": ["age", "site"]}
        fit = create_fits(table, matrix, model, DESIGNS[name], directory=tmp_path, **options)[0]
        models.append([*fit.get_affine_map(), fit.features.slopes, fit.features.space.voxels])
    for before, after in zip(*models, strict=True):
        np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("model", ["linear", "fgl"])
def test_subject_effects_with_one_label_per_subject_score_at_chance(tmp_path, model):
    samples, X = simulate_study(60, n_runs=1, strength=0)
    subjects = samples["subject"].astype(int)
    X += 3 * np.random.default_rng(1).standard_normal((60, X.shape[1]), np.float32)[subjects]
    assert compute_accuracy(samples.assign(label=samples["site"]), X, model, tmp_path) < 0.65


def test_noise_with_seven_classes_scores_at_chance():
    samples, X = simulate_study(30, tuple("abcdefg"), strength=0)
    assert compute_accuracy(samples, X, "linear") == pytest.approx(1 / 7, abs=0.06)


def test_confound_regression_removes_a_purely_confounded_signal():
    samples, X = simulate_study(40, ("a", "b"), strength=0)
    motion = (samples["label"] == "a") + np.random.default_rng(1).normal(0, 0.4, len(samples))
    X += np.outer(motion, get_signal_region(0)).astype(np.float32)
    samples["motion"] = motion.astype(str)
    assert compute_accuracy(samples, X, "linear") > 0.8
    assert compute_accuracy(samples, X, "linear", confounds=["motion"]) == pytest.approx(
        0.5, abs=0.15
    )


def test_confound_regression_matches_least_squares_on_the_training_rows():
    samples, X = simulate_study()
    train = np.arange(15)
    dataset = Dataset.from_space(samples, X, MASK)
    features = Preprocessor(dataset, confounds=["age", "site"]).fit(train)
    regressors = np.column_stack([samples["age"].astype(float), samples["site"] == "odd"])
    residuals = X - LinearRegression().fit(regressors[train], X[train]).predict(regressors)
    np.testing.assert_allclose(features.X[:], residuals + X[train].mean(axis=0), atol=1e-4)


def test_class_weight_in_a_config_is_keyed_by_class_name():
    samples, X = simulate_study(10, ("10", "2"), strength=0)

    def predict_labels(class_weight):
        model = {"model": "linear", "settings": {"class_weight": class_weight}}
        return set(create_fits(samples, X, model, create_design())[0].predict_test()["predicted"])

    assert predict_labels({10: 1000}) == {"10"}
    assert predict_labels({"2": 1000}) == {"2"}
    with pytest.raises(InputError, match="names '1', which is not a class"):
        predict_labels({1: 5})


def test_untrained_class_keeps_its_column_with_probability_zero():
    samples, X = simulate_study(5, ("10", "2", "0.5"))
    samples.loc[0, "label"] = "3"
    (fit,) = create_fits(samples, X, "linear", create_design("leave_one_out"))
    table = fit.predict_test().filter(like="probability_")
    assert list(table) == [f"probability_{name}" for name in ("0.5", "2", "3", "10")]
    assert (table["probability_3"] == 0).all()
    assert list(fit.predict_test()["predicted"]) == ["10", "2", "0.5"]
    is_nan = np.isnan(compute_fit_maps(fit)["weights"]).all(axis=1)
    assert is_nan.tolist() == [False, False, True, False]


def test_parcel_means_give_voxel_weights_that_reproduce_the_predictions(tmp_path):
    samples, X = simulate_study(12)
    samples = samples.drop(columns="label").assign(target=X[:, get_signal_region(0)].mean(axis=1))
    (fit,) = create_fits(samples, X, "ridge", create_design(), directory=tmp_path, parcel_means=20)
    coef, intercept = fit.get_affine_map()
    assert len(np.unique(coef.round(12))) == 20
    np.testing.assert_allclose(
        X[fit.split.test] @ coef[0] + intercept, fit.predict_test()["predicted"], atol=1e-5
    )


@pytest.mark.parametrize("model", ["linear", "fgl", SHORT_NETWORK_FIT], ids=str)
def test_non_resident_matrix_gives_the_same_model(tmp_path, monkeypatch, model):
    study = (*simulate_study(), model, create_design(), "0", tmp_path)
    resident = create_fits(*study)[0].get_affine_map()[0]
    monkeypatch.setattr(fitting, "_MAX_RESIDENT_BYTES", 0)
    # `linear` and `fgl` always take a view, and have their own limit.
    monkeypatch.setattr(devices, "_MAX_RESIDENT_CPU_BYTES", 0)
    (fit,) = create_fits(*study)
    assert isinstance(fit.read_training_features(), MatrixView)
    np.testing.assert_allclose(fit.get_affine_map()[0], resident, atol=1e-5)


def test_haufe_patterns_exclude_a_suppressor_voxel():
    signal, noise = np.random.default_rng(0).standard_normal((2, 20_000))
    X = np.column_stack([signal + noise, noise]) + 50
    np.testing.assert_allclose(
        compute_haufe_patterns(X, np.array([[1.0, -1.0]])), [[1, 0]], atol=0.03
    )


def test_moments_stay_accurate_for_raw_bold():
    X = np.random.default_rng(0).normal(1e4, 0.1, (50, 4)).astype(np.float32)
    X[:, 0] = 7
    mean, std = compute_column_moments(X)
    np.testing.assert_allclose(mean, X.mean(axis=0, dtype=float))
    np.testing.assert_allclose(std, [1, *X[:, 1:].std(axis=0, dtype=float)])


def test_models_and_patterns_of_a_split_share_one_standardised_matrix(tmp_path, monkeypatch):
    (fit,) = create_fits(*simulate_study(), "linear", create_design(), "0", tmp_path)
    train = fit.split.train
    expected = fit.create_estimator().fit(fit.features.X[train], fit.y[train], fit.groups)
    np.testing.assert_allclose(fit.estimator.coef_, expected.coef_, atol=1e-6)
    monkeypatch.delattr(voxels, "Voxels")
    predict_permutations([fit], 5)
    pattern = compute_fit_maps(fit)["pattern"]
    X = fit.features.X[train].astype(float)
    scores = (X - X.mean(axis=0)) @ fit.get_affine_map()[0].T
    reference = np.linalg.pinv(scores, rcond=1e-8) @ X
    assert np.corrcoef(pattern.ravel(), reference.ravel())[0, 1] == pytest.approx(1, abs=1e-6)


def test_patterns_do_not_retain_a_standardised_matrix(tmp_path):
    (fit,) = create_fits(*simulate_study(), SHORT_NETWORK_FIT, create_design(), "0", tmp_path)
    compute_fit_maps(fit)
    assert not fit.features.X_train.cache


def test_vbk_has_one_membership_map():
    (fit,) = create_fits(*simulate_study(), "vbk", create_design())
    actual = compute_fit_maps(fit)["membership"]
    np.testing.assert_allclose(actual, fit.estimator.membership_[:, -1:].T, atol=1e-7)
