from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import create_design
from scipy import stats
from sklearn import metrics

from parcelwise.core.errors import InputError
from parcelwise.model_selection.permutations import permute_outcomes
from parcelwise.stats.permutation_tests import (
    combine_p_values,
    run_held_out_tests,
    run_refit_test,
    score_permutations,
)
from parcelwise.stats.prevalence import compute_prevalence_interval, estimate_prevalence
from parcelwise.stats.summary import compute_roc_table, summarise_scores, summarise_units

FITS = pd.DataFrame({"n_train": [40]})


def make_predictions(effect=1.0, subject_count=30, split_count=3, seed=0):
    """Two maps of each subject, whose decision values share a large offset."""
    rng = np.random.default_rng(seed)
    subjects, y = np.divmod(np.arange(2 * subject_count), 2)
    values = effect * (y - 0.5) + rng.normal(size=subject_count)[subjects]
    values = (values + rng.normal(0, 0.7, len(y))).round(1)
    table = pd.DataFrame({"model": "m", "split": subjects % split_count, "sample": range(len(y))})
    table = table.assign(subject=subjects.astype(str), group=subjects.astype(str))
    table["label"], table["predicted"] = (np.array(["a", "b"])[1 * v] for v in (y, values > 0))
    return table.assign(
        probability_a=np.nan, probability_b=np.nan, decision_a=-values, decision_b=values
    )


def run_test(table, design=None, count=999):
    permute = partial(permute_outcomes, table, design or create_design(), count, False)
    return run_held_out_tests(table, table, permute)


@pytest.mark.parametrize("positive", ["a", "b"])
def test_two_class_scores_match_scikit_learn(positive):
    table = make_predictions()
    row = summarise_scores(table, FITS, {}, positive).iloc[0]
    splits = [rows for _, rows in table.groupby("split")]
    auc = np.mean([metrics.roc_auc_score(rows["label"], rows["decision_b"]) for rows in splits])
    recall = metrics.recall_score(table["label"], table["predicted"], pos_label=positive)
    differences = np.diff(table["decision_b"])[::2]
    assert row["roc_auc"] == pytest.approx(auc)
    assert row["sensitivity"] == pytest.approx(recall)
    assert (row["sensitivity"] + row["specificity"]) / 2 == pytest.approx(row["balanced_accuracy"])
    assert row["forced_choice"] == pytest.approx(np.mean(np.sign(differences) + 1) / 2)
    for name in ("roc_auc", "sensitivity", "specificity", "forced_choice"):
        assert 0 <= row[f"{name}_low"] < row[name] < row[f"{name}_high"] <= 1
    curve = compute_roc_table(table, positive)
    assert set(curve["class"]) == {positive}
    area = np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"])
    assert area == pytest.approx(auc, abs=0.005)


def test_multiclass_auc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.choice(list("abc"), 60), rng.dirichlet(np.ones(3), 60)
    table = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in "abc"])
    table = table.assign(model="m", split=0, sample=range(60), group=range(60), label=labels)
    row = summarise_scores(table.assign(predicted="a"), FITS, {}).iloc[0]
    expected = metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
    assert row["roc_auc"] == pytest.approx(expected)
    assert "sensitivity" not in row


def test_splits_of_one_map_are_pooled_and_have_no_forced_choice():
    table = make_predictions().assign(split=range(60), group=range(60))
    row = summarise_scores(table, FITS, {}).iloc[0]
    expected = metrics.roc_auc_score(table["label"], table["decision_b"])
    assert row["roc_auc"] == pytest.approx(expected)
    assert row["roc_auc_low"] < expected < row["roc_auc_high"]
    assert "forced_choice" not in row
    assert run_test(table, count=19)["m"].min_p_values == {"": 1}


def test_unknown_positive_class_is_rejected():
    with pytest.raises(InputError, match="'c', which is not a class"):
        summarise_scores(make_predictions(), FITS, {}, "c")


def test_held_out_test_of_one_split_is_the_sign_test():
    table = make_predictions(subject_count=40, split_count=1, effect=0.5)
    correct_counts = (table["label"] == table["predicted"]).groupby(table["subject"]).sum()
    wins, losses = (correct_counts == 2).sum(), (correct_counts == 0).sum()
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    error = 4 * np.sqrt(expected / 20_000)
    assert run_test(table, count=20_000)["m"].p_values[""] == pytest.approx(expected, abs=error)


def test_held_out_outcomes_stay_within_subjects_whose_outcome_varies():
    table = make_predictions()
    rows = np.array([0, 3, 4, 7])
    outcomes = permute_outcomes(table, create_design(group="none"), 50, rows=rows)
    assert (outcomes == rows % 2).all()


@pytest.mark.parametrize("count", [1, 2, 5, 6])
def test_combined_p_value_is_valid_for_dependent_splits(count):
    ranks = np.array(list(permutations(range(count))))
    uniform = np.random.default_rng(0).random((4000, 1))
    # Each split's p-value is uniform, and they are small at different times or all at once.
    for offsets in (np.resize(ranks, (4000, count)) * 0.02, np.zeros((4000, count))):
        p_values = np.array(list(map(combine_p_values, (uniform + offsets) % 1)))
        assert (p_values <= 0.1).mean() < 0.115
    assert combine_p_values([0.01, 0.5, 0.02, 0.9]) == 0.04


def test_units_get_their_scores_and_tests():
    strong, null = make_predictions(effect=9), make_predictions(effect=0, seed=1)
    table = pd.concat([strong.assign(unit="01"), null.assign(unit="02")], ignore_index=True)
    table["sample"] = table.index
    design = create_design(within="unit")
    fits = pd.DataFrame({"unit": ["01", "02"], "n_train": 40})
    outcomes = permute_outcomes(table, design, 199)
    predicted = np.tile(1 * (table["predicted"] == "b"), (199, 1))
    refit_test = run_refit_test(table, score_permutations(table, outcomes, predicted))
    for tests in (run_test(table, design), {"m": refit_test}):
        units = summarise_units(table, fits, tests).set_index("unit")
        assert units["balanced_accuracy"]["01"] == 1
        assert units["p_value"]["01"] < 0.01 and units["p_value"]["02"] > 0.05
        row = summarise_scores(table, fits, tests).iloc[0]
        assert row["balanced_accuracy"] == pytest.approx(units["balanced_accuracy"].mean())
        if tests["m"].name == "refit":
            assert (row["n_significant_units"], row["n_units"]) == (1, 2)
        else:
            # A split tests only 20 maps of a unit.
            assert "prevalence" not in row


def test_centred_pairs_count_as_one_trial():
    row = summarise_scores(make_predictions(effect=20), FITS, {}, is_centred=True).iloc[0]
    assert row["low"] == pytest.approx(stats.binomtest(30, 30).proportion_ci(method="wilson").low)


def test_splits_of_one_pair_are_pooled_for_the_auc_but_not_for_forced_choice():
    table = make_predictions(split_count=30)
    row = summarise_scores(table, FITS, {}).iloc[0]
    expected = metrics.roc_auc_score(table["label"], table["decision_b"])
    assert row["roc_auc"] == pytest.approx(expected) and row["forced_choice"] > expected
    assert compute_roc_table(table)["true_positive_rate"].nunique() > 10


@pytest.mark.parametrize("count", [0, 1, 12, 20])
def test_prevalence_matches_a_numerical_posterior(count):
    grid = np.linspace(0, 1, 20_001)
    density = stats.binom.pmf(count, 20, 0.05 + 0.95 * grid)
    order = np.argsort(-density)
    inside = grid[order[density[order].cumsum() <= 0.95 * density.sum()]]
    assert estimate_prevalence(count, 20, 0.05) == pytest.approx(grid[order[0]], abs=1e-3)
    expected = inside.min(), inside.max()
    assert compute_prevalence_interval(count, 20, 0.05) == pytest.approx(expected, abs=2e-3)
