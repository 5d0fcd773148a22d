import json
import shutil

import numpy as np
import pandas as pd
import pytest
from bold_runs import (
    create_confounds,
    read_betas_table,
    save_scan,
    simulate_run,
    write_runs,
    write_tsv,
)

from parcelwise.core.errors import InputError

STEM = "sub-01/func/sub-01_task-a_run-1"


@pytest.fixture
def table(tmp_path):
    return write_runs(tmp_path)


def read_samples(table, **keys):
    return read_betas_table(table, **keys)[0]


def append_event(table, row):
    with (table.parent / f"{STEM}_events.tsv").open("a") as file:
        file.write("\t".join(map(str, row)) + "\n")


def assign_columns(table, **columns):
    write_tsv(pd.read_csv(table, sep="\t").assign(**columns), table)


def test_the_columns_of_events_are_outcomes_and_filters(table):
    keys = {"glm": {"betas": "trial"}, "target": "rating", "drop": {"trial_type": ["tool"]}}
    samples, events = read_samples(table, **keys), simulate_run(1)[0]
    trials = events.index[events["trial_type"] != "tool"]
    assert list(samples["target"][:8]) == list(trials + 1)
    assert list(samples["volume"][:8]) == list(trials)
    with pytest.raises(InputError, match=r"`rating` varies among the 'face' events.*betas: trial"):
        read_samples(table, target="rating")


def test_a_label_of_the_run_replaces_the_conditions(table):
    assign_columns(table, label=["drug", "placebo"])
    assert list(read_samples(table, keep={"trial_type": ["face"]})["label"]) == ["drug", "placebo"]


def test_baseline_unnamed_and_unsampled_events_give_no_beta(table):
    for row in ([140, 5, "rest"], [146, 1, "n/a"], [157, "n/a", "late"]):
        append_event(table, row)
    assert set(read_samples(table, glm={"baseline": ["rest"]})["label"]) == {
        "face",
        "house",
        "tool",
    }


def test_sessions_with_the_same_run_number_are_distinct_runs(table):
    assign_columns(table, run=1, session=["a", "b"])
    assert read_samples(table).groupby("run").size().to_dict() == {"1_ses-a": 3, "1_ses-b": 3}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([160, 0, "face"], "past the end of the scan, at 160 s"),
        ([150, 2000, "face"], "past the end of the scan"),
        (["n/a", 1, "face"], "`onset` is 'n/a'"),
        ([5, -1, "face"], "`duration` is '-1'"),
        (simulate_run(1)[0].iloc[0], "the same event as row 2"),
    ],
)
def test_an_invalid_event_is_named_unless_its_run_is_dropped(table, row, message):
    append_event(table, row)
    with pytest.raises(InputError, match=f"runs.tsv, row 2: .*events.tsv, row 14: .*{message}"):
        read_samples(table)
    assert set(read_samples(table, drop={"run": [1]})["run"]) == {"2"}


@pytest.mark.parametrize(
    ("header", "sidecar", "expected"),
    [
        ((2000, "msec"), 2, 2),
        ((2000, "sec"), 2, 2),
        ((1, "unknown"), 2.2, 2.2),
        ((2.1, "sec"), None, 2.1),
        ((2.5, "sec"), 2, "2.5 s in its header, but `RepetitionTime` is 2 s"),
        ((1, "unknown"), None, "no repetition time"),
        ((2, "sec"), 2000, "Write a number of seconds"),
    ],
)
def test_repetition_time(table, header, sidecar, expected):
    save_scan(simulate_run(1)[1], table.parent / f"{STEM}_bold.nii.gz", *header)
    (table.parent / f"{STEM}_bold.json").write_text(json.dumps({"RepetitionTime": sidecar}))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_samples(table)
    else:
        assert float(read_samples(table)["source_repetition_time"][0]) == expected
    assert read_samples(table, glm={"repetition_time": 3})["source_repetition_time"][0] == "3.0"


@pytest.mark.parametrize("entity", ["echo-2", "space-T1w"])
def test_two_versions_of_one_acquisition_raise_input_error(table, entity):
    paths = [f"{STEM}_bold.nii.gz", f"{STEM}_{entity}_bold.nii.gz"]
    shutil.copy(*(table.parent / path for path in paths))
    assign_columns(table, path=paths)
    with pytest.raises(InputError, match=r"row 3: the same acquisition as runs\.tsv, row 2"):
        read_samples(table)


def test_a_test_table_has_its_own_betas_and_shares_no_run(table, tmp_path):
    keys = {"within": "subject", "test_table": str(write_runs(tmp_path / "second"))}
    assert read_samples(table, **keys)["path"].nunique() == 4
    with pytest.raises(InputError, match="the same acquisition"):
        read_samples(table, **keys | {"test_table": str(shutil.copy(table, tmp_path / "b.tsv"))})


def test_invalid_confounds_raise_input_error(table):
    path = table.parent / f"{STEM}_desc-confounds_timeseries.tsv"
    with pytest.raises(InputError, match="has no `confounds` file"):
        read_samples(table, glm={"confounds": ["motion"]})
    write_tsv(create_confounds()[1:], path)
    with pytest.raises(InputError, match="79 rows, but the scan has 80 volumes"):
        read_samples(table)
    write_tsv(create_confounds(), path)
    with pytest.raises(InputError, match="Did you mean 'motion'"):
        read_samples(table, glm={"confounds": ["moton"]})
    with pytest.raises(InputError, match=r"(?s)unlike the others.*run-2_bold"):
        read_samples(table)


def test_the_digest_follows_the_data_and_not_their_location(table, tmp_path_factory):
    digests = read_samples(table)["source_digest"]
    copy = shutil.copytree(
        table.parent, tmp_path_factory.mktemp("a") / "b", copy_function=shutil.copy
    )
    series = simulate_run(1)[1]
    series[0, 0] += 1
    save_scan(series, copy / f"{STEM}_bold.nii.gz")
    is_equal = read_samples(copy / table.name)["source_digest"] == digests
    np.testing.assert_array_equal(is_equal, [False] * 3 + [True] * 3)
