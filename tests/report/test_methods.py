import re
from dataclasses import replace

import numpy as np
import pytest
from report.studies import MODELS, write_results
from scipy import stats
from sklearn.metrics import explained_variance_score, recall_score

from parcelwise.core.tsv import write_tsv
from parcelwise.report.methods import MethodsSection
from parcelwise.report.results import StudyResults

WITHIN = {"within": "subject", "group": "run", "design": "leave_one_out"}
BETWEEN_SITES = {"transfer": {"column": "site", "train": ["odd"], "test": ["even"]}}


def get_text(results):
    return " ".join(MethodsSection(results).paragraphs)


def score_rows(rows):
    if "label" in rows:
        return recall_score(rows["label"], rows["predicted"], average="macro")
    return explained_variance_score(rows["target"], rows["predicted"])


def compute_described_t_interval(text, rows, training_size):
    """Follow only the clauses that ``text`` has."""
    splits = [split for _, split in rows.groupby("split")]
    if "t interval over subjects" in text:
        units = (unit.groupby("split").apply(score_rows) for _, unit in rows.groupby("subject"))
        scores = [unit.mean() for unit in units]
        return stats.ttest_1samp(scores, 0).confidence_interval(), np.mean(scores)
    if "t interval over splits" in text:
        assert "multiplied by 1 / splits + test maps / training maps" in text
        assert "one fewer than the splits or the tested subjects, whichever were fewer" in text
        scores = list(map(score_rows, splits))
        score, count = np.mean(scores), min(len(splits), rows["subject"].nunique())
        factor = 1 / len(splits) + np.mean(list(map(len, splits))) / training_size
        variance = np.var(scores, ddof=1) * factor
    else:
        assert "t interval from the jackknife over test subjects" in text
        assert (len(splits) > 1) == ("pooled predictions" in text)
        scores = [score_rows(rows[rows["subject"] != name]) for name in set(rows["subject"])]
        score, count = score_rows(rows), len(scores)
        variance = (count - 1) * np.var(scores)
        if "multiplied by 1 + blocks / (blocks − 1)" in text:
            variance *= 1 + count / (count - 1)
    return score + np.sqrt(variance) * stats.t.ppf([0.025, 0.975], count - 1), score


def compute_wilson_interval(proportion, trial_count):
    """Solve the score test's quadratic equation."""
    k = stats.norm.ppf(0.975) ** 2 / trial_count
    return np.sort(np.roots([1 + k, -2 * proportion - k, proportion**2]))


@pytest.mark.parametrize(
    ("keys", "expected_methods"),
    [
        ({"signal": 1}, {"t"}),
        ({"signal": 20}, {"wilson"}),
        ({"signal": 2.5, "design": "kfold"}, {"t+wilson"}),
        (WITHIN, set()),
        (BETWEEN_SITES, set()),
        ({"target": "age", "signal": 1}, {"t"}),
        ({"target": "age", "signal": 1, "design": "leave_one_out"}, {"t"}),
    ],
)
def test_each_interval_is_the_one_that_the_methods_describe(tmp_path, keys, expected_methods):
    results = write_results(tmp_path, **keys)
    text, summary = get_text(results), results.summary.set_index("model")
    training_size = results.read_table("fits")["n_train"].mean()
    assert expected_methods <= set(summary["interval_method"])
    for model, rows in results.read_table("predictions").groupby("model"):
        t_bounds, score = compute_described_t_interval(text, rows, training_size)
        expected = np.minimum(t_bounds, 1)
        if "Wilson's interval" in text:
            assert "the wider of two, within 0 to 100%" in text and "K² / Σ(1/n) trials" in text
            sizes = rows.groupby("label")["sample"].nunique()
            wilson = compute_wilson_interval(score, len(sizes) ** 2 / (1 / sizes).sum())
            t_bounds = np.clip(t_bounds, 0, 1)
            widest = min(t_bounds[0], wilson[0]), max(t_bounds[1], wilson[1])
            clauses = re.search(r"This gave (.*?)\.", text)[1].split("; ")
            (name,) = [clause.split(" for ")[0] for clause in clauses if model in clause]
            # With one bound from each, Wilson's is the one nearer to 50%.
            mixed = (wilson[0], t_bounds[1]) if score > 0.5 else (t_bounds[0], wilson[1])
            expected = {"the t interval": t_bounds, "Wilson's interval": wilson}.get(name, mixed)
            np.testing.assert_allclose(expected, widest, atol=1e-6)
        np.testing.assert_allclose(
            summary.loc[model, ["low", "high"]].tolist(), expected, atol=1e-6
        )


def test_maps_within_subjects_are_not_described_as_one_model(tmp_path):
    text = get_text(write_results(tmp_path, **WITHIN))
    assert "refitted on all maps of each subject; the group's maps are their means" in text
    assert "population prevalence" in text


def test_every_model_test_and_option_is_named(tmp_path):
    results = write_results(tmp_path, positive_class="cold")
    forest = {"model": "sklearn.ensemble.RandomForestClassifier", "name": "forest"}
    changed = write_results(tmp_path / "other", models=[*MODELS, forest]).settings
    settings = replace(
        changed, smoothing_fwhm=6, standardize="subject", mesh="fsaverage5", relabel={"a": "heat"}
    )
    methods = MethodsSection(StudyResults(results.directory, settings))
    text = " ".join(methods.paragraphs)
    for phrase in (
        f"The model linear was {settings.models['linear'].spec.summary}",
        "The model forest was the estimator sklearn.ensemble.RandomForestClassifier",
        "For forest, features were z-scored",
        "equal priors in linear and svm.",
        "6 mm FWHM",
        "Each subject's mean map",
        "the mesh fsaverage5",
        "relabelled a as heat",
        "Sensitivity was the recall of cold",
        "To test linear and svm against chance, each fitted model was held fixed",
        "1.67 times the median",
    ):
        assert phrase in text
    first_citations = dict.fromkeys(map(int, re.findall(r"\[(\d+)\]", text)))
    assert list(first_citations) == list(range(1, len(methods.references) + 1))


def test_a_test_cohort_and_a_numeric_positive_class_are_named(tmp_path):
    results = write_results(tmp_path, **BETWEEN_SITES)
    samples = results.read_table("samples")
    samples["label"] = samples["label"].map({"cold": "01", "heat": "02"})
    samples["source_table"] = np.where(samples.index < 12, "test_table", "table")
    write_tsv(samples, tmp_path / "samples.tsv")
    write_tsv(results.read_table("summary").assign(positive_class="01"), tmp_path / "summary.tsv")
    text = get_text(StudyResults(tmp_path, replace(results.settings, test_table="b.tsv")))
    assert "the 20 maps of one cohort and testing on the 12 maps of an independent cohort" in text
    assert "recall of 01, and specificity that of 02" in text
