import numpy as np
import pandas as pd
import pytest
from helpers import MASK, create_design, create_fits, simulate_study, write_study

import parcelwise as pw
from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding import feature_extraction
from parcelwise.decoding.folds import save_models
from parcelwise.decoding.planning import plan_splits
from parcelwise.decoding.preprocessing import Preprocessor


def simulate_offset_study(**options):
    """Return a study in which each subject has a large offset map."""
    samples, X = simulate_study(**options)
    subjects = samples["subject"].astype(int)
    offsets = np.random.default_rng(1).normal(0, 5, (subjects.max() + 1, X.shape[1]))
    return samples, np.float32(X + offsets[subjects])


def preprocess_matrix(samples, X, train, **options):
    dataset = Dataset.from_space(samples, X, MASK)
    return Preprocessor(dataset, standardize="subject", **options).fit(train)


def subtract_means(X, keys):
    return X - pd.DataFrame(X).groupby(keys).transform("mean").to_numpy()


def test_observed_values_are_centred_and_missing_ones_are_zero():
    samples, X = simulate_offset_study(n_subjects=20)
    X[0, :30] = X[-1, 50:60] = np.nan
    actual = preprocess_matrix(samples, X, np.arange(45)).X[:]
    expected = np.nan_to_num(subtract_means(X, samples["subject"]))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("within", [None, "site"])
def test_training_maps_test_maps_and_transfer_sides_are_centred_separately(within):
    samples, X = simulate_offset_study(n_runs=4, classes=tuple("abcd"))
    samples["transfer_side"] = np.where(samples["label"] < "c", "train", "test")
    is_unit = samples["site"] == "odd" if within else samples["site"] != ""
    is_train = (samples["run"] < "2") & (samples["transfer_side"] == "train") & is_unit
    features = preprocess_matrix(samples, X, np.flatnonzero(is_train), within=within)
    expected = subtract_means(X, [samples["subject"], samples["transfer_side"], is_train])
    np.testing.assert_allclose(features.X[:][is_unit], expected[is_unit], atol=1e-5)


def test_confound_slopes_are_effects_within_subjects():
    samples, X = simulate_offset_study(n_subjects=20, strength=0)
    ages = samples["age"].to_numpy(float) + 30 * samples["subject"].astype(int).to_numpy()
    samples["age"], X = ages.astype(str), np.float32(X + ages[:, None])
    features = preprocess_matrix(samples, X, np.arange(45), confounds=["age", "site"])
    np.testing.assert_allclose(features.slopes[0], 1, atol=0.1)
    assert not features.slopes[1:].any()
    assert features.X[45:].std() < 1


def compute_balanced_accuracy(samples, X, design):
    fits = create_fits(samples, X, "linear", design, standardize="subject")
    table = pd.concat(fit.predict_test() for fit in fits)
    return (table["label"] == table["predicted"]).groupby(table["label"]).mean().mean()


@pytest.mark.parametrize("group", ["subject", "run"])
def test_unbalanced_classes_give_chance_on_noise_despite_subject_offsets(group):
    scores = []
    for seed in range(12):
        samples, X = simulate_offset_study(
            n_subjects=12, n_runs=4, classes=tuple("wxyz"), strength=0, seed=seed
        )
        is_first = (samples["label"] == "w") == (samples["site"] == "odd")
        samples["label"] = np.where(is_first, "a", "b")
        scores.append(compute_balanced_accuracy(samples, X, create_design(group=group, seed=seed)))
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


def test_signal_is_decoded_despite_subject_offsets():
    samples, X = simulate_offset_study(n_subjects=12, strength=0.7)
    assert compute_balanced_accuracy(samples, X, create_design()) > 0.9


@pytest.mark.parametrize(
    ("transform", "group", "message"),
    [
        (lambda s: s.assign(label=s["site"]), "subject", "100% of the variance"),
        (lambda s: s.assign(label=s["site"] + s["label"]), "subject", "100% of the variance"),
        (lambda s: s.assign(subject=s["path"]), "subject", "single training map"),
        (lambda s: s[7:], "subject", "single .* map: '000'"),
        (lambda s: s.assign(label=(s["run"] < "2").astype(str)), "run", "in the test sets, 100%"),
        (
            lambda s: s.drop(columns="label").assign(
                target=s["subject"].astype(float) + s.index % 2 / 9
            ),
            "subject",
            "variance of the target",
        ),
    ],
)
def test_centring_that_would_remove_the_outcome_is_rejected(transform, group, message):
    samples, _ = simulate_study(classes=("a", "b"), n_runs=4)
    design = create_design(group=group)
    plan_splits(samples, design, 3, [], False, by_subject=True)
    with pytest.raises(pw.InputError, match=message):
        plan_splits(
            transform(samples).reset_index(drop=True), design, 3, [], False, by_subject=True
        )


@pytest.mark.parametrize("confounds", [[], ["age"]])
def test_saved_model_centres_each_new_subject(tmp_path, confounds):
    samples, X = simulate_offset_study(strength=0.3)
    samples["path"] = "maps/sub-" + samples["subject"] + "_" + samples["label"] + ".nii"
    (fit,) = create_fits(
        samples, X, "linear", create_design(), standardize="subject", confounds=confounds
    )
    model = tmp_path / "model"
    save_models(iter([fit]), "linear", model, tmp_path / "fit")
    test, expected = fit.split.test, fit.predict_test()["probability_a"]
    table = write_study(tmp_path, samples.iloc[test], X[test])
    np.testing.assert_allclose(pw.predict(model, table)["probability_a"], expected, atol=1e-4)
    if confounds:
        return
    paths, images = (
        [tmp_path / path for path in samples["path"][test]],
        list(map(MASK.to_img, X[test])),
    )
    np.testing.assert_allclose(pw.predict(model, paths)["probability_a"], expected, atol=1e-4)
    np.testing.assert_allclose(
        pw.predict(model, images[:3])["probability_a"], expected[:3], atol=1e-4
    )
    for incomplete in (paths[:1], paths[:5], images):
        with pytest.raises(pw.InputError, match="Pass all maps of one subject"):
            pw.predict(model, incomplete)


@pytest.mark.parametrize("max_row_count", [1, 7])
def test_predictions_do_not_depend_on_the_subjects_read_together(
    tmp_path, monkeypatch, max_row_count
):
    samples, X = simulate_offset_study(strength=0.3)
    (fit,) = create_fits(samples, X, "linear", create_design(), standardize="subject")
    save_models(iter([fit]), "linear", tmp_path / "model", tmp_path / "fit")
    rows = np.random.default_rng(0).permutation(len(X))
    table = write_study(tmp_path, samples.iloc[rows], X[rows])
    expected = pw.predict(tmp_path / "model", table)
    monkeypatch.setattr(feature_extraction, "BATCH_BYTES", 4 * X.shape[1] * max_row_count)
    pd.testing.assert_frame_equal(pw.predict(tmp_path / "model", table), expected)
