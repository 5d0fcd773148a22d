"""A reduced version of benchmarks/null_studies.py."""

import numpy as np
import pandas as pd
import pytest
from null_studies import (
    DESIGNS,
    PEERS,
    compute_coverage,
    create_fits,
    evaluate_study,
    list_cases,
    list_studies,
    simulate_study,
)
from scipy import stats
from sklearn.metrics import roc_auc_score

from parcelwise.stats.summary import summarise_scores


def evaluate_design(design, repeats):
    cases = list_cases([2 if design == "within" else 12])
    studies = list_studies([case for case in cases if case.design == design], repeats)
    return pd.DataFrame([evaluate_study(*study) for study in studies])


@pytest.mark.parametrize("design", DESIGNS)
def test_noise_gives_chance_and_nominal_error_rates(design):
    results = evaluate_design(design, {("linear", 0): 2, ("fgl", 0): 0.5})
    for _, studies in results.groupby("labels"):
        scores = studies["balanced_accuracy"]
        assert abs(scores.mean() - 0.5) < 0.03 + 3 * scores.sem()
    for column in ("p_value", "held_out_p_value"):
        p_values = results[column].dropna()
        assert (p_values <= 0.05).sum() <= stats.binom.isf(0.005, len(p_values), 0.05)
    assert compute_coverage(results) >= 0.8


@pytest.mark.parametrize("design", DESIGNS)
def test_linear_is_not_inferior_to_class_weighted_scikit_learn(design):
    results = evaluate_design(design, {("linear", 9): 1})
    differences = results["balanced_accuracy"] - results[results[list(PEERS)].mean().idxmax()]
    assert differences.mean() > -0.02
    assert results["balanced_accuracy"].mean() > 0.6


def test_pooled_auc_is_independent_of_the_confidence_of_each_fit():
    (case,) = [
        case
        for case in list_cases([12])
        if (case.design, case.labels, case.ratio, case.has_confounds)
        == ("leave_one_out", "between", 1, False)
    ]
    fits = create_fits(case, "linear", *simulate_study(case, 4, 0), 0)
    table = pd.concat(fit.predict_test().assign(model="m", split=fit.fold) for fit in fits)
    distances = [
        fit.estimator.decision_function(fit.read_test_features())[0]
        / np.linalg.norm(np.diff(fit.estimator.coef_, axis=0))
        for fit in fits
    ]
    summary = summarise_scores(table, pd.DataFrame({"n_train": [11]}), {})
    assert summary["roc_auc"][0] == pytest.approx(roc_auc_score(table["label"], distances))
    assert roc_auc_score(table["label"], table["decision_patient"]) != summary["roc_auc"][0]
