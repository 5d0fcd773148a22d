import numpy as np
import pandas as pd
import pytest
from helpers import create_design, create_fits, simulate_study
from scipy import stats
from sklearn import metrics

from parcelwise.decoding.maps import aggregate_maps
from parcelwise.report.latex import write_latex
from parcelwise.stats.inference import adjust_holm, compare_models, estimate_score
from parcelwise.stats.permutation_tests import run_refit_test
from parcelwise.stats.scores import get_primary_metric, score_predictions
from parcelwise.stats.summary import summarise_scores
from parcelwise.stats.tables import build_model_table

FIT_SIZES = pd.DataFrame({"n_train": [40]})


def make_predictions(correct_counts, model="m", n_test=20, **columns):
    """Return predictions with ``correct_counts[k]`` correct samples in split k."""
    return pd.DataFrame(
        {
            "model": model,
            "split": np.repeat(range(len(correct_counts)), n_test),
            "group": np.tile(range(n_test), len(correct_counts)),
            "sample": np.tile(range(n_test), len(correct_counts)),
            "label": "a",
            "predicted": [("b", "a")[i < n] for n in correct_counts for i in range(n_test)],
            "probability_a": 0.5,
            "probability_b": 0.5,
            **columns,
        }
    )


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    y_true, predicted = rng.choice(list("abc"), (2, 200), p=[0.8, 0.1, 0.1])
    table = pd.DataFrame({"label": y_true, "predicted": predicted})
    actual = score_predictions(table.assign(probability_a=0, probability_b=0, probability_c=0))
    assert actual["accuracy"] == metrics.accuracy_score(y_true, predicted)
    assert actual["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y_true, predicted)
    )
    assert actual["lowest_f1"] == pytest.approx(
        metrics.f1_score(y_true, predicted, average=None).min()
    )
    assert (actual["chance"], actual["majority"]) == (1 / 3, np.mean(y_true == "a"))
    y_true, predicted = rng.normal([[0], [1]], 1, (2, 50))
    actual = score_predictions(pd.DataFrame({"target": y_true, "predicted": predicted}))
    assert actual["explained_variance"] == pytest.approx(
        metrics.explained_variance_score(y_true, predicted)
    )
    assert actual["r2"] == pytest.approx(metrics.r2_score(y_true, predicted))


def make_unbalanced_predictions(split_count, test_count):
    rng = np.random.default_rng(0)
    size = split_count * test_count
    labels, predicted = rng.choice(list("abc"), (2, size), p=[0.6, 0.25, 0.15])
    table = pd.DataFrame({"label": labels, "predicted": predicted, "sample": range(size)})
    table = table.assign(model="m", split=table.index // test_count, group=table.index)
    return table.assign(probability_a=0, probability_b=0, probability_c=0)


def test_primary_score_and_interval_use_per_split_balanced_accuracy():
    table = make_unbalanced_predictions(8, 60)
    splits = [(rows["label"], rows["predicted"]) for _, rows in table.groupby("split")]
    expected = [metrics.balanced_accuracy_score(*split) for split in splits]
    row = summarise_scores(table, pd.DataFrame({"n_train": [60]}), {}).iloc[0]
    half_width = stats.t.isf(0.025, 7) * np.std(expected, ddof=1) * np.sqrt(1 / 8 + 1)
    assert row[["low", "balanced_accuracy", "high"]].tolist() == pytest.approx(
        np.mean(expected) + np.array([-half_width, 0, half_width])
    )
    assert row["accuracy"] == pytest.approx(np.mean(table["label"] == table["predicted"]))


def test_splits_of_one_map_give_the_pooled_balanced_accuracy_and_its_variance():
    table = make_unbalanced_predictions(200, 1)
    actual = estimate_score(table, np.inf)
    assert actual.value == pytest.approx(
        metrics.balanced_accuracy_score(table["label"], table["predicted"])
    )
    is_correct = (table["label"] == table["predicted"]).groupby(table["label"])
    variance = np.sum(is_correct.mean() * (1 - is_correct.mean()) / is_correct.size()) / 9
    assert actual.standard_error == pytest.approx(np.sqrt(variance), rel=0.01)


def test_models_are_compared_on_balanced_accuracy_and_the_papers_tables_on_accuracy():
    table = make_unbalanced_predictions(8, 60)
    predictions = pd.concat([table.assign(predicted="a"), table.assign(model="n", predicted="c")])
    fit_sizes = pd.DataFrame({"n_train": [60]})
    assert compare_models(predictions, fit_sizes)["difference"][0] == pytest.approx(0)
    scores = build_model_table([("s", predictions, fit_sizes)], ["m", "n"], None, {"s": {}})[
        "score"
    ]
    assert list(scores) == pytest.approx([np.mean(table["label"] == name) for name in "ac"])


def test_paired_test_is_a_t_test_corrected_for_overlap():
    first, second = [15, 17, 14, 18, 16], [13, 14, 14, 15, 12]
    predictions = pd.concat([make_predictions(first, "x"), make_predictions(second, "y")])
    row = compare_models(predictions, FIT_SIZES).iloc[0]
    t = stats.ttest_rel(first, second).statistic / np.sqrt(1 + 5 * 20 / 40)
    assert row["difference"] == pytest.approx(0.12)
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(t, 4))


@pytest.mark.parametrize(("offset", "expected_p"), [(0, 1), (1, 2 / 2**5)])
def test_a_constant_difference_has_no_interval_and_gets_the_sign_test(offset, expected_p):
    counts = [15, 17, 14, 18, 16]
    tables = [
        make_predictions([count + offset for count in counts], "x"),
        make_predictions(counts, "y"),
    ]
    row = compare_models(pd.concat(tables), FIT_SIZES).iloc[0]
    assert row[["low", "high"]].isna().all()
    assert (row["difference"], row["p_value"]) == pytest.approx((offset / 20, expected_p))


def test_a_single_split_gets_the_interval_of_its_independent_groups():
    actual = estimate_score(make_predictions([14]), 40)
    expected = stats.ttest_1samp([1] * 14 + [0] * 6, 0).confidence_interval()
    assert actual.interval == pytest.approx(tuple(expected))


def test_within_subjects_the_interval_is_over_subjects():
    units = [
        make_predictions(correct_counts, unit=str(n))
        for n, correct_counts in enumerate([[10, 12], [16, 18], [14, 14]])
    ]
    expected = stats.ttest_1samp([0.55, 0.85, 0.7], 0).confidence_interval()
    assert estimate_score(pd.concat(units), 40).interval == pytest.approx(tuple(expected))


def test_splits_of_one_sample_are_pooled():
    y_true, noise = np.random.default_rng(0).standard_normal((2, 30))
    table = pd.DataFrame(
        {"split": range(30), "group": range(30), "target": y_true, "predicted": y_true + noise / 2}
    )
    actual = estimate_score(table, 29)
    assert actual.value == pytest.approx(
        metrics.explained_variance_score(y_true, table["predicted"])
    )
    assert actual.interval[0] < actual.value < actual.interval[1]


def test_intervals_cover_chance_on_noise():
    covered = []
    for seed in range(40):
        study = simulate_study(12, strength=0, seed=seed)
        tables = [
            create_fits(*study, "linear", create_design(), str(k))[0].predict_test().assign(split=k)
            for k in range(10)
        ]
        low, high = estimate_score(pd.concat(tables), 24).interval
        covered.append(low <= 1 / 3 <= high)
    assert np.mean(covered) >= 0.85


def test_perfect_score_gets_the_wilson_interval():
    row = summarise_scores(make_predictions([20, 20, 20]), FIT_SIZES, {}).iloc[0]
    expected = stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected))


def test_holm_adjusts_p_values_stepwise():
    np.testing.assert_allclose(
        adjust_holm(np.array([0.04, 0.01, 0.03, 0.6])), [0.09, 0.04, 0.09, 0.6]
    )


def test_the_p_value_counts_the_observed_score_and_its_ties():
    predictions = make_predictions([15, 15]).assign(label=lambda table: table["predicted"])
    nulls = pd.DataFrame({"model": "m", "balanced_accuracy": [0.5, 1.0, np.nan, 0.1]})
    assert (
        run_refit_test(
            predictions, nulls.assign(arrangement=range(4), permutation=range(4))
        ).p_values[""]
        == 3 / 5
    )


def test_the_table_has_the_papers_smallest_p_value_and_flags_discrepancies(tmp_path):
    predictions = pd.concat(
        [make_predictions(range(11, 21), "a_1"), make_predictions(range(10), "b")]
    )
    studies = [("50% & more", predictions, FIT_SIZES)]
    table = build_model_table(studies, ["b", "a_1"], "a_1", {"50% & more": {"b": 0.25, "a_1": 0.5}})
    assert table["p_rank_sum"][0] == pytest.approx(5.413e-06, rel=1e-3)
    assert list(table["flagged"]) == [False, True]
    write_latex(table, r"\input{x}", "a_1", tmp_path / "t.tex")
    latex = (tmp_path / "t.tex").read_text()
    assert r"50\% \& more" in latex
    assert r"a\_1 & 77.50 $\pm$ 15.14 \\" in latex
    assert r"\input" not in latex


def test_map_aggregation_skips_untrained_classes():
    maps = np.random.default_rng(0).standard_normal((5, 2, 7)).astype(np.float32)
    maps[0, 1] = np.nan
    actual = aggregate_maps(iter(maps))
    np.testing.assert_allclose(actual["mean"], np.nanmean(maps, axis=0), atol=1e-6)
    np.testing.assert_allclose(actual["sd"], np.nanstd(maps, axis=0, ddof=1), atol=1e-6)
    np.testing.assert_allclose(actual["stability"], np.nanmean(np.sign(maps), axis=0), atol=1e-6)


def test_many_splits_of_three_subjects_have_two_degrees_of_freedom():
    predictions = make_predictions([12, 14, 16] * 3).assign(group=lambda table: table["split"] % 3)
    assert estimate_score(predictions, 40).degrees_of_freedom == 2


def test_a_target_column_called_accuracy_is_still_a_target():
    assert get_primary_metric(pd.DataFrame(columns=["target", "accuracy"])) == "explained_variance"
