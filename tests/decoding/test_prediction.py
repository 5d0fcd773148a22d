import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import MASK, create_design, create_fits, get_signal_region, simulate_study, write_study
from scipy.signal import lfilter
from sklearn import metrics

import parcelwise as pw
from parcelwise.datasets.preparation import standardize_runs
from parcelwise.decoding.folds import save_models
from parcelwise.decoding.serialization import export_models
from parcelwise.pipeline.cli import main


@pytest.fixture
def study(tmp_path):
    """A saved model, and the samples, matrix and table of other subjects."""
    fits = create_fits(*simulate_study(12, "ab", strength=0.3), "linear", create_design(), "all")
    save_models(fits, "linear", tmp_path / "model", tmp_path)
    samples, X = simulate_study(15, "ab", strength=0.3, seed=1)
    return tmp_path / "model", samples, X, write_study(tmp_path, samples, X)


def test_images_in_memory_give_the_predictions_of_their_files(study):
    model, _, X, table = study
    expected = pw.predict(model, table)["decision_b"]
    images = [MASK.to_img(row) for row in X]
    for argument in (images, nib.concat_images(images), images[0]):
        actual = pw.predict(model, argument)
        assert actual["decision_b"].to_numpy() == pytest.approx(expected[: len(actual)])
    assert actual["path"][0] == "image 0"


def test_a_table_with_outcomes_is_scored(study, tmp_path, capsys):
    model, samples, _, table = study
    main(["predict", str(model), str(table), "--scores", str(tmp_path / "scores.tsv")])
    scores, predictions = pd.read_csv(tmp_path / "scores.tsv", sep="\t"), pw.predict(model, table)
    expected = metrics.balanced_accuracy_score(samples["label"], predictions["predicted"])
    assert scores["balanced_accuracy"][0] == pytest.approx(expected)
    assert scores["low"][0] < expected and scores["p_value"][0] < 0.05
    samples.replace({"label": {"a": "c"}}).to_csv(table, sep="\t", index=False)
    main(["predict", str(model), str(table)])
    assert "not scored. The label 'c'" in capsys.readouterr().err


def test_a_weight_map_gives_dot_products(study, tmp_path):
    _, samples, X, table = study
    weights = (0.5 * get_signal_region(0) - get_signal_region(1)).astype(np.float32)
    MASK.to_img(weights).to_filename(tmp_path / "signature.nii.gz")
    predictions = pw.predict(tmp_path / "signature.nii.gz", table, intercept=2)
    assert predictions["decision"].to_numpy() == pytest.approx(X @ weights + 2, abs=1e-4)
    scores = pw.score_predictions(predictions, "a")
    expected = metrics.roc_auc_score(samples["label"] == "a", X @ weights)
    assert scores["roc_auc"] == pytest.approx(expected)
    assert "balanced_accuracy" not in scores
    in_memory = pw.predict(MASK.to_img(weights), table, intercept=2)
    assert in_memory["decision"].equals(predictions["decision"])


def test_training_maps_are_marked_and_not_scored(study, tmp_path):
    model, _, _, table = study
    training_table = write_study(tmp_path / "old", *simulate_study(12, "ab", strength=0.3))
    with pytest.raises(pw.InputError, match="trained on these maps"):
        pw.score_predictions(pw.predict(model, training_table))
    rows = pd.concat(
        pd.read_csv(path, sep="\t").assign(path=lambda t, p=path: f"{p.parent}/" + t["path"])
        for path in (table, training_table)
    )
    predictions = pw.predict(model, rows)
    assert list(predictions["in_training"]) == [False] * 30 + [True] * 24
    assert pw.score_predictions(predictions)["n_maps"] == 30


def test_scores_follow_the_outcome_settings_of_the_study(study, tmp_path_factory):
    model, samples, _, table = study
    expected = pw.score_predictions(pw.predict(model, table), "a")
    settings = {"label": "condition", "relabel": {"heat": "a"}, "positive_class": "a"}
    export_models(model.parent, exported := tmp_path_factory.mktemp("exported"), settings)
    renamed = samples.assign(condition=samples["label"].replace("a", "heat"), label="other")
    renamed.to_csv(table, sep="\t", index=False)
    assert pw.score_predictions(pw.predict(exported / "model", table)).equals(expected)


def simulate_block_predictions(seed, effect):
    """Return predictions with AR(1) noise for 10 files, each with 4 blocks of 9 volumes."""
    rng, runs = np.random.default_rng(seed), np.arange(10).repeat(36).astype(str)
    y = rng.permuted(np.tile([0, 1], (10, 2)), axis=1).repeat(9)
    decisions = lfilter([0.6], [1, -0.8], rng.normal(size=(10, 36))).ravel() + effect * (y - 0.5)
    table = pd.DataFrame({"path": runs, "volume": np.arange(360) % 36, "subject": "1", "run": runs})
    table = table.assign(label=np.where(y, "b", "a"), predicted=np.where(decisions > 0, "b", "a"))
    return table.assign(decision_a=-decisions, decision_b=decisions)


@pytest.mark.parametrize("absent_columns", [[], ["subject", "run"]], ids=str)
def test_autocorrelated_volumes_give_the_nominal_error_rate_and_keep_power(absent_columns):
    def count_rejections(effect, study_count):
        tables = (simulate_block_predictions(seed, effect) for seed in range(study_count))
        scores = (pw.score_predictions(table.drop(columns=absent_columns)) for table in tables)
        return sum(row["p_value"] <= 0.05 for row in scores)

    assert count_rejections(0, 60) <= 6
    assert count_rejections(1, 5) == 5


def test_a_run_in_separate_files_is_permuted_as_a_time_series(tmp_path):
    samples, X = simulate_study(4, "aaaaaabbbbbb", 2)
    standardize_runs(X, samples)
    fits = create_fits(samples, X, "linear", create_design(), "all", standardize="run")
    save_models(fits, "linear", tmp_path / "model", tmp_path)
    table = write_study(tmp_path, *simulate_study(1, "aaaaaabbbbbb", 2, seed=1))
    with pytest.warns(UserWarning, match="cannot be below"):
        scores = pw.score_predictions(pw.predict(tmp_path / "model", table))
    # Two runs of two blocks have four arrangements.
    assert scores["balanced_accuracy"] == 1
    assert scores["p_value"] == pytest.approx(1 / 4, abs=0.05)


def test_scoring_warns_if_the_permutations_cannot_give_a_small_p_value():
    labels = np.repeat(["a", "b"], 20)
    decisions = np.where(labels == "b", 1, -1) + np.random.default_rng(0).normal(0, 0.1, 40)
    table = pd.DataFrame({"path": "maps.nii", "volume": range(40), "label": labels})
    table = table.assign(predicted=labels, decision_a=-decisions, decision_b=decisions)
    with pytest.warns(UserWarning, match="add a `subject` column"):
        assert pw.score_predictions(table)["p_value"] > 0.05
    with warnings.catch_warnings(action="error"):
        assert pw.score_predictions(table.assign(subject=range(40)))["p_value"] < 0.01
