import numpy as np
import pytest
from helpers import create_design, create_fits, get_signal_region, simulate_study, write_study
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import parcelwise as pw
from parcelwise.datasets.samples import encode_outcome
from parcelwise.decoding.folds import evaluate_fit, save_models
from parcelwise.models.construction import import_estimator_class
from parcelwise.pipeline.config import parse_config


def parse_study(*models):
    return parse_config({"studies": {"s": {"dataset": "demo", "models": [*models]}}}).studies["s"]


@pytest.mark.parametrize(
    ("path", "settings", "classes", "is_affine"),
    [
        ("sklearn.linear_model.LogisticRegression", {"alpha": 10}, "ab", True),
        ("sklearn.linear_model.LogisticRegression", {}, "abc", True),
        ("sklearn.linear_model.RidgeClassifier", {}, "abc", True),
        ("sklearn.svm.SVC", {"kernel": "linear"}, "ab", True),
        ("sklearn.svm.SVC", {"kernel": "linear"}, "abc", False),
        ("sklearn.svm.SVC", {}, "ab", False),
        ("sklearn.naive_bayes.GaussianNB", {}, "abc", False),
        ("sklearn.linear_model.Ridge", {}, None, True),
        ("sklearn.cross_decomposition.PLSRegression", {}, None, True),
        ("sklearn.neighbors.KNeighborsRegressor", {}, None, False),
    ],
)
def test_estimator_predicts_as_in_scikit_learn_and_when_saved(
    tmp_path, path, settings, classes, is_affine
):
    samples, X = simulate_study(12, classes or "ab", strength=0.3)
    if not classes:
        samples = samples.drop(columns="label").assign(target=X @ get_signal_region(0))
    X = 50 * X + 7
    (fit,) = create_fits(samples, X, {"model": path, "settings": settings}, create_design())
    train, test, (y, _) = fit.split.train, fit.split.test, encode_outcome(samples)
    reference = make_pipeline(StandardScaler(), import_estimator_class(path)(**settings))
    expected = reference.fit(X[train], y[train]).predict(X[test])
    result = evaluate_fit(fit, True)
    actual = result.predictions["predicted"]
    if is_classifier(reference):
        assert list(actual) == [classes[index] for index in expected]
    else:
        assert actual.to_numpy() == pytest.approx(expected, abs=1e-3)
    assert (result.maps is not None) == is_affine
    save_models([fit], "m", tmp_path / "model", tmp_path)
    assert (tmp_path / "model").exists() == is_affine
    if is_affine:
        assert result.maps["weights"].std(axis=1).min() > 0
        saved = pw.predict(tmp_path / "model", write_study(tmp_path, samples, X)).iloc[test]
        outputs = result.predictions.filter(regex="^(predicted|probability|decision)").dropna(
            axis=1
        )
        assert set(saved.filter(regex="^(predicted|probability|decision)")) == set(outputs)
        for name in outputs.select_dtypes("number"):
            assert saved[name].to_numpy() == pytest.approx(outputs[name].to_numpy(), abs=1e-3)


def test_only_affine_estimators_get_maps_by_default():
    nested = {"model": "sklearn.svm.SVC", "settings": {"C": "1e-2"}}
    study = parse_study(
        "sklearn.linear_model.LogisticRegression",
        {"model": "sklearn.ensemble.BaggingClassifier", "settings": {"estimator": nested}},
    )
    assert list(study.models) == ["LogisticRegression", "BaggingClassifier"]
    assert study.map_models == ["LogisticRegression"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("sklearn.ensemble.RandomForest", "cannot import"),
        ("os.getcwd", "not a scikit-learn estimator"),
        ("sklearn.decomposition.PCA", "neither a classifier nor a regressor"),
        ({"model": "sklearn.svm.SVC", "settings": {"kernal": "rbf"}}, "kernal"),
        ({"model": "sklearn.svm.SVC", "settings": {"C": -1}}, "'C' parameter"),
    ],
)
def test_invalid_estimators_are_rejected_with_the_config(entry, message):
    with pytest.raises(pw.InputError, match=message):
        parse_study(entry)


def test_svm_has_the_weights_of_scikit_learn():
    samples, X = simulate_study(20, "ab", strength=0.3)
    keep = np.arange(len(X)) % 6 != 0
    X, y = X[keep], (samples["label"] == "b").to_numpy(float)[keep]
    Z, std = StandardScaler().fit_transform(X), X.std(axis=0)
    expected = SVC(kernel="linear", class_weight="balanced").fit(Z, y).coef_[0] / std
    assert np.corrcoef(pw.SVMClassifier().fit(X, y).coef_[1], expected)[0, 1] > 0.9999
    expected = SVR(kernel="linear").fit(Z, (y - y.mean()) / y.std()).predict(Z) * y.std() + y.mean()
    assert pw.SVMRegressor().fit(X, y).predict(X) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("cv", [None, 3, {"model": "sklearn.model_selection.GroupKFold"}])
def test_a_search_over_a_pipeline_tunes_by_subject_and_has_weights(cv):
    paths = ["preprocessing.StandardScaler", "feature_selection.SelectKBest", "svm.LinearSVC"]
    steps = [[f"step{index}", {"model": f"sklearn.{path}"}] for index, path in enumerate(paths)]
    pipeline = {"model": "sklearn.pipeline.Pipeline", "settings": {"steps": steps}}
    settings = {"estimator": pipeline, "param_grid": {"step1__k": [5, 20]}, "cv": cv}
    entry = {"model": "sklearn.model_selection.GridSearchCV", "settings": settings}
    assert parse_study(entry).map_models == ["GridSearchCV"]
    (fit,) = create_fits(*simulate_study(12, "ab"), entry, create_design())
    search = fit.estimator.estimator_
    assert all(set(fit.groups[train]).isdisjoint(fit.groups[test]) for train, test in search.cv)
    assert np.count_nonzero(fit.estimator.coef_[0]) == search.best_params_["step1__k"]
