import numpy as np
import pandas as pd
import pytest
from helpers import create_design, create_fits, simulate_study

from parcelwise.datasets.samples import encode_outcome
from parcelwise.decoding.permutation_test import predict_permutations
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.stats.permutation_tests import score_permutations
from parcelwise.stats.summary import summarise_scores

SAMPLES, _ = simulate_study(6, n_runs=2)


def create_split_fits(samples, X, model="linear", n_splits=3, seed=0):
    return [
        fit
        for k in range(n_splits)
        for fit in create_fits(samples, X, model, create_design(seed=seed), str(k))
    ]


def compute_observed_score(split_fits):
    tables = [fit.predict_test().assign(model="m", split=fit.fold) for fit in split_fits]
    fit_sizes = pd.DataFrame({"n_train": [1]})
    row = summarise_scores(pd.concat(tables), fit_sizes, {}).iloc[0]
    return row.get("balanced_accuracy", row.get("explained_variance"))


@pytest.mark.parametrize(
    ("label_column", "block_columns", "unit_columns"),
    [
        ("label", ["subject", "run"], ["path"]),
        ("run", ["subject"], ["subject", "run"]),
        ("site", ["study"], ["subject"]),
    ],
)
def test_labels_are_permuted_within_exchangeability_blocks(
    label_column, block_columns, unit_columns
):
    samples = SAMPLES.assign(label=SAMPLES[label_column], study=0)
    y, _ = encode_outcome(samples)
    permuted = permute_outcomes(samples, create_design(), 50)
    assert len(np.unique(permuted, axis=0)) > 10
    for rows in samples.groupby(block_columns).indices.values():
        assert (np.sort(permuted[:, rows]) == np.sort(y[rows])).all()
    for rows in samples.groupby(unit_columns).indices.values():
        assert (permuted[:, rows] == permuted[:, rows[:1]]).all()


def test_labels_determined_by_the_transfer_column_are_permuted_within_each_side():
    samples, _ = simulate_study(6, tuple("abcd"))
    samples["transfer_side"] = np.where(samples["label"] < "c", "train", "test")
    samples = samples.assign(condition=samples["label"], label=["high", "low"] * 12)
    transfer = {"column": "condition", "train": ["a", "b"], "test": ["c", "d"]}
    permuted = permute_outcomes(samples, create_design("transfer", transfer=transfer), 50)
    assert len(np.unique(permuted, axis=0)) > 40
    assert (permuted.reshape(50, 12, 2).sum(axis=2) == 1).all()


def test_time_series_is_permuted_in_blocks():
    samples = pd.DataFrame({"label": list("aaabbbcccaaa"), "volume": range(12)})
    permuted = permute_outcomes(samples.assign(subject="1", source_file="f"), create_design(), 30)
    assert (np.ptp(permuted.reshape(30, 4, 3), axis=2) == 0).all()
    assert len(np.unique(permuted, axis=0)) > 5


@pytest.mark.parametrize(
    ("model", "outcome"), [("linear", "label"), ("linear", "target"), ("ridge", "target")]
)
def test_each_null_score_equals_a_full_analysis_of_permuted_outcomes(model, outcome):
    samples, X = simulate_study(8, strength=0.1)
    if outcome == "target":
        samples = samples.drop(columns="label").assign(target=samples["age"].astype(float))
    null_scores = score_permutations(
        *predict_permutations(create_split_fits(samples, X, model), 3)
    ).iloc[:, 1]
    for score, y in zip(null_scores, permute_outcomes(samples, create_design(), 3), strict=True):
        relabelled = samples.assign(**{outcome: y if outcome == "target" else y.astype(str)})
        assert score == pytest.approx(
            compute_observed_score(create_split_fits(relabelled, X, model)), abs=1e-6
        )


@pytest.mark.parametrize(
    "label_column", ["label", "site"], ids=["within subjects", "between subjects"]
)
def test_false_positive_rate_is_nominal(label_column):
    p_values = []
    for seed in range(150):
        samples, X = simulate_study(14, strength=0, seed=seed)
        subject_effects = np.random.default_rng([1, seed]).standard_normal((14, X.shape[1]), "f4")
        X += subject_effects.repeat(3, axis=0)
        split_fits = create_split_fits(
            samples.assign(label=samples[label_column]), X, n_splits=2, seed=seed
        )
        null_scores = score_permutations(*predict_permutations(split_fits, 99))["balanced_accuracy"]
        p_values.append(
            (1 + (null_scores >= compute_observed_score(split_fits) - 1e-12).sum()) / 100
        )
    # 2 to 14 rejections of 150 is the binomial 99% range; ties can only lower the count.
    assert 2 <= (np.array(p_values) <= 0.05).sum() <= 14
    assert 0.42 < np.mean(p_values) < 0.65


def test_time_series_in_separate_files_is_permuted_in_blocks():
    samples = pd.DataFrame({"label": list("aaabbbcccaaa"), "subject": "1", "run": "1"})
    permuted = permute_outcomes(samples, create_design(), 30, is_series=True)
    assert (np.ptp(permuted.reshape(30, 4, 3), axis=2) == 0).all()


def test_a_target_keeps_its_fit_to_the_confounds_and_its_blocks():
    rng, subjects = np.random.default_rng(0), np.arange(40).repeat(2)
    age = rng.normal(size=40)[subjects]
    samples = pd.DataFrame({"subject": subjects, "target": age + rng.normal(0, 0.3, 40)[subjects]})
    confounds = (age + rng.normal(0, 0.01, 80))[:, None]
    permuted = permute_outcomes(samples, create_design(), 20, confounds=confounds)
    assert np.corrcoef(age, permuted)[0, 1:].min() > 0.9
    assert (permuted[:, ::2] == permuted[:, 1::2]).all() and permuted.std(axis=0).min() > 0.1


def test_volumes_in_random_order_are_permuted_singly_and_clustered_ones_by_class():
    rng, runs = np.random.default_rng(0), np.arange(8).repeat(24)
    samples = pd.DataFrame({"subject": "1", "run": runs})
    for block_length in (1, 4):
        orders = [rng.permutation(np.resize(["a", "b"], 24 // block_length)) for _ in range(8)]
        samples["label"] = np.concatenate(orders).repeat(block_length)
        permuted = permute_outcomes(samples, create_design(), 30, is_series=True).reshape(30, 8, 24)
        assert (permuted.sum(axis=2) == 12).all()
        matches = permuted == encode_outcome(samples)[0].reshape(8, 24)
        assert (np.ptp(1 * matches, axis=2) == 0).all() == (block_length == 4)
