import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import AFFINE, MASK, create_design, create_fits, simulate_study

from parcelwise.core.errors import InputError
from parcelwise.datasets.preparation import standardize_runs
from parcelwise.datasets.tables.table import read_table
from parcelwise.decoding.folds import save_models
from parcelwise.decoding.planning import plan_splits
from parcelwise.decoding.prediction import predict


def build_table(template, labels="AABBAABB"):
    """Return two runs in each of two acquisitions `a`. Maps are 3-D if `template` has `index`."""
    rows = [
        {"a": a, "subject": "01", "run": str(run), "index": index, "label": label}
        for a in (1, 2)
        for run in (1, 2)
        for index, label in enumerate(labels)
    ]
    table = pd.DataFrame(rows).assign(path=[template.format(**row) + ".nii" for row in rows])
    return table if "{index}" in template else table.assign(volume=table.groupby("path").cumcount())


@pytest.fixture
def round_trip_table(tmp_path):
    def write_and_read(table, **settings):
        for path in set(table["path"]):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).touch()
        table.to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv", **settings)

    return write_and_read


@pytest.mark.parametrize(
    ("template", "column", "suffix"),
    [
        ("{a}{run}{index}", "Session", "ses-"),
        ("{a}{run}", "ses", "ses-"),
        ("{a}{run}{index}", "day", "day-"),
        ("ses-{a}/run{run}/beta{index}", None, "ses-"),
        ("Session_{a}/{run}_{index}", None, "ses-"),
        ("x_dir-{a}_run-{run}_trial-{index}", None, "dir-"),
        ("x_task-{a}_run-{run}_bold", None, "task-"),
        ("scan{a}/run{run}", None, "part-"),
        ("{a}{run}_{label}", "session", "ses-"),
        ("concatenated", None, "part-"),
    ],
)
def test_restarting_run_numbers_are_made_unique(round_trip_table, template, column, suffix):
    table = build_table(template).sample(frac=1, random_state=0)
    samples = round_trip_table(table.assign(**{column: table["a"]}) if column else table)
    assert list(samples["run"]) == list(table["run"] + f"_{suffix}" + table["a"].astype(str))
    assert list(samples["source_run"]) == list(table["run"])


@pytest.mark.parametrize(
    ("template", "labels"),
    [
        ("run{run}_trial{a}{index}", "AABB"),
        ("run{run}_{label}", "AABB"),
        ("run{run}_block{a}{label}", "AABB"),
        ("run-{run}_task-{label}_beta", "AABB"),
        ("run{run}", "AABB"),
        ("sorted_by_stimulus", "AB"),
    ],
)
def test_files_of_one_run_keep_one_run_name(round_trip_table, template, labels):
    table = build_table(template, labels)
    samples = round_trip_table(table)
    assert list(samples["run"]) == list(table["run"])
    assert "source_run" not in samples


def test_per_condition_files_keep_run_name_with_target_or_relabel(round_trip_table):
    table = build_table("run{run}_{label}", "AABBCC")
    assert set(round_trip_table(table, target="index")["run"]) == {"1", "2"}
    assert set(
        round_trip_table(table, relabel={"A": "B"}, keep={"index": [0, 1, 2, 3, 4]})["run"]
    ) == {*"12"}


def test_runs_are_renamed_only_where_they_are_ambiguous(round_trip_table):
    table = build_table("ses-{a}_{run}")
    assert set(round_trip_table(table, keep={"a": [2]})["run"]) == {"1", "2"}
    table.loc[(table["a"] == 2) & (table["run"] == "2"), "run"] = "3"
    assert set(round_trip_table(table)["run"]) == {"1_ses-1", "1_ses-2", "2", "3"}
    assert set(round_trip_table(table, drop={"run": [1]})["run"]) == {"2", "3"}
    transfer = {"column": "run", "train": [1, 2], "test": [3]}
    samples = round_trip_table(table, transfer=transfer)
    assert list(samples["transfer_side"] == "test") == list(table["run"] == "3")


def test_dropped_rows_are_used_to_identify_runs(round_trip_table):
    table = build_table("scan{a}{run}", "RRAA")
    table.loc[(table["a"] == 2) & (table["label"] == "A"), "label"] = "B"
    assert round_trip_table(table, drop={"label": ["R"]})["run"].nunique() == 4


def test_invalid_session_column_raises_input_error(round_trip_table):
    table = build_table("{a}{run}{index}")
    table["session"] = table["a"].map({1: "pre", 2: "post"})
    with pytest.raises(InputError, match="cannot be a numeric confound"):
        round_trip_table(table, confounds=["run"])
    for value, message in [("", "row 2: `session` has no value"), ("Pre", "'Pre', but 'pre'")]:
        table.loc[0, "session"] = value
        with pytest.raises(InputError, match=message):
            round_trip_table(table)


def test_echoes_of_one_run_cannot_be_split_across_train_and_test(round_trip_table):
    samples = round_trip_table(build_table("x_run-{run}_echo-{a}_bold"))
    assert samples["run"].nunique() == 4
    with pytest.raises(InputError, match="another echo"):
        plan_splits(samples, create_design("leave_one_out", "run"), 1, [], by_run=True)


@pytest.mark.parametrize("template", ["scan{a}{run}", "ses-{a}_{run}_{label}", "{a}{run}{label}"])
def test_predict_standardizes_each_run_separately(tmp_path, template):
    table = build_table(template)
    if template == "{a}{run}{label}":
        table["run"] += table["a"].astype(str)
    rng = np.random.default_rng(0)
    pattern = rng.normal(size=MASK.n_features)
    X = np.outer(np.where(table["label"] == "A", 0.1, -0.1), pattern)
    X += rng.normal(size=X.shape)
    X += rng.normal(1000, 50, (2, MASK.n_features))[table["a"] - 1]
    for path, rows in table.groupby("path").indices.items():
        volumes = np.zeros((*MASK.grid.shape, len(rows)), np.float32)
        volumes[MASK.voxels] = X[rows].T
        nib.Nifti1Image(volumes, AFFINE).to_filename(tmp_path / path)
    table[["path", "subject", "run", "volume"]].to_csv(tmp_path / "new.csv", index=False)
    samples, X = table.assign(run=table.index.map(lambda row: str(row // 8))), X.astype(np.float32)
    standardize_runs(X, samples)
    (fit,) = create_fits(samples, X, "linear", create_design(group="run"), "all", standardize="run")
    save_models(iter([fit]), "linear", tmp_path / "model", tmp_path / "fit")
    probabilities = predict(tmp_path / "model", tmp_path / "new.csv").filter(like="probability")
    np.testing.assert_allclose(probabilities, fit.estimator.predict_proba(X), atol=1e-5)


def build_runs(run_labels, subject_count=4):
    rows = [
        (f"s{subject}", str(run), label)
        for subject in range(subject_count)
        for run, labels in enumerate(run_labels)
        for label in labels
    ]
    return pd.DataFrame(rows, columns=["subject", "run", "label"])


@pytest.mark.parametrize(
    "run_labels",
    [
        ["AAAA", "BBBB"],
        ["AAAA", "BBBB", "AABB", "ABAB"],
        ["A" * 19 + "B", "B" * 19 + "A"],
        ["AABB"] * 5 + ["CCCC"],
    ],
)
def test_standardizing_is_rejected_if_it_removes_class_effect(run_labels):
    samples = build_runs(run_labels)
    plan_splits(samples, create_design(), 2, [], by_run=False)
    with pytest.raises(InputError, match=r"`standardize: run` .* remove the effect"):
        plan_splits(samples, create_design(), 2, [], by_run=True)


@pytest.mark.parametrize(
    "run_labels", [["AB"], ["AABB"] * 3 + ["AAAA"], ["A" * 9 + "B"] * 2, ["AABB", "CCDD"]]
)
def test_standardizing_is_accepted_where_classes_vary_within_runs(run_labels):
    assert len(plan_splits(build_runs(run_labels), create_design(), 2, [], by_run=True)) == 2


def test_standardizing_needs_a_target_that_varies_within_runs():
    samples = simulate_study(6, n_runs=2)[0].drop(columns="label")
    run_means, noise = samples.index // 3, np.resize([-1, 0, 1], len(samples))
    plan_splits(samples.assign(target=run_means + 3 * noise), create_design(), 2, [], by_run=True)
    for scale in (0, 0.1):
        with pytest.raises(InputError, match="variance of the target is between runs"):
            plan_splits(
                samples.assign(target=run_means + scale * noise), create_design(), 2, [], True
            )


def test_standardizing_is_checked_for_each_unit():
    samples = build_runs(["AB"] * 4, 8)
    samples.loc[samples["subject"] == "s3", "label"] = list("AABBAABB")
    with pytest.raises(InputError, match="4 of the 4 runs of subject 's3'"):
        plan_splits(samples, create_design("leave_one_out", "run", "subject"), 1, [], by_run=True)


def test_directories_that_repeat_the_conditions_of_a_run_are_sessions(round_trip_table):
    table = build_table("x{a}/{run}_{index}")
    expected = table["run"] + "_part-" + table["a"].astype(str)
    assert list(round_trip_table(table)["run"]) == list(expected)
    table.loc[table["a"] == 2, "label"] += "2"
    assert list(round_trip_table(table)["run"]) == list(table["run"])
