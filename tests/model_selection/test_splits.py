import numpy as np
import pytest
from helpers import create_design, simulate_study
from hypothesis import given
from hypothesis import strategies as st

from parcelwise.core.errors import InputError
from parcelwise.decoding.planning import plan_splits

SAMPLES, _ = simulate_study(10, n_runs=3)


def get_split_values(samples, split, column="subject"):
    return set(samples[column].iloc[split.train]), set(samples[column].iloc[split.test])


@given(n=st.integers(3, 30), seed=st.integers(0, 999), index=st.integers(0, 20))
def test_holdout_separates_subjects_for_any_row_order(n, seed, index):
    samples, _ = simulate_study(n, seed=seed)
    (split,) = create_design(seed=seed).make_splits(samples, str(index))
    train, test = get_split_values(samples, split)
    assert not train & test
    assert (len(test), len(train)) == (round(0.3 * n), n - round(0.3 * n))
    shuffled = samples.sample(frac=1, random_state=seed).reset_index(drop=True)
    assert get_split_values(
        shuffled, create_design(seed=seed).make_splits(shuffled, str(index))[0]
    ) == (
        train,
        test,
    )


@pytest.mark.parametrize(
    ("scheme", "count"),
    [
        (create_design("kfold", k=4), 4),
        (create_design("leave_one_out"), 10),
        (create_design("leave_one_out", "run", "subject"), 3),
    ],
)
def test_exhaustive_designs_test_each_sample_once(scheme, count):
    assert scheme.count_splits(SAMPLES, 4) == count
    splits = [split for index in range(count) for split in scheme.make_splits(SAMPLES, str(index))]
    assert sorted(np.concatenate([split.test for split in splits])) == list(SAMPLES.index)
    for split in splits:
        assert not set.intersection(*get_split_values(SAMPLES, split, scheme.group))
        assert not scheme.within or get_split_values(SAMPLES, split) == ({split.unit}, {split.unit})


def test_a_learning_curve_shrinks_the_training_set_and_keeps_the_test_set():
    small, medium, full = (
        create_design().make_splits(SAMPLES, fold)[0] for fold in ("2_0.2", "2_0.5", "2")
    )
    assert set(small.train) < set(medium.train) < set(full.train)
    assert len(get_split_values(SAMPLES, small)[0]) == 2
    assert list(small.test) == list(full.test)


def test_transfer_between_sites_is_one_split():
    scheme = create_design(
        "transfer", transfer={"column": "site", "train": ["odd"], "test": ["even"]}
    )
    (split,) = scheme.make_splits(SAMPLES, "0")
    assert scheme.count_splits(SAMPLES, 10) == 1
    assert get_split_values(SAMPLES, split, "site") == ({"odd"}, {"even"})
    assert len(split.train) + len(split.test) == len(SAMPLES)


def test_transfer_between_conditions_also_holds_out_subjects():
    scheme = create_design("transfer", transfer={"column": "run", "train": [0, 1], "test": [2]})
    (split,) = scheme.make_splits(SAMPLES, "4")
    assert scheme.count_splits(SAMPLES, 10) == 10
    assert get_split_values(SAMPLES, split, "run") == ({"0", "1"}, {"2"})
    assert not set.intersection(*get_split_values(SAMPLES, split))


@pytest.mark.parametrize("scheme", [create_design(), create_design("kfold", k=4)])
def test_one_label_per_subject_is_stratified(scheme):
    samples, _ = simulate_study(20, ("a",), n_runs=2)
    samples["label"] = np.where(samples["subject"].astype(int) < 4, "patient", "control")
    held_out = set()
    for index in range(4):
        (split,) = scheme.make_splits(samples, str(index))
        tested = samples.iloc[split.test].drop_duplicates("subject")
        assert (tested["label"] == "patient").sum() == 1
        held_out.add(frozenset(tested["subject"]))
    assert len(held_out) == 4


def test_a_learning_curve_is_stratified():
    samples, _ = simulate_study(40, ("a",))
    samples["label"] = np.where(samples["subject"].astype(int) < 6, "patient", "control")
    for index in range(10):
        (split,) = create_design().make_splits(samples, f"{index}_0.1")
        assert sorted(samples["label"].iloc[split.train]) == ["control"] * 3 + ["patient"]


@pytest.mark.parametrize(("column", "train", "test"), [("site", "odd", "even"), ("run", "0", "2")])
def test_the_saved_model_of_a_transfer_trains_on_the_training_side(column, train, test):
    scheme = create_design(
        "transfer", transfer={"column": column, "train": [train], "test": [test]}
    )
    (split,) = scheme.make_splits(SAMPLES, "all")
    assert list(split.train) == list(np.flatnonzero(SAMPLES[column] == train))


def test_single_subject_class_is_listed_as_untrained_in_its_split():
    samples = SAMPLES.copy()
    samples.loc[samples["subject"] == "004", "label"] = "rare"
    table = plan_splits(samples, create_design("leave_one_out"), 10, [], by_run=False)
    rows = table.query("untrained_classes != ''")[["split", "untrained_classes"]]
    assert rows.to_numpy().tolist() == [[4, "rare"]]


@pytest.mark.parametrize(
    ("samples", "scheme", "message"),
    [
        (simulate_study(2)[0], create_design(), "Too few subjects: the table has 2.*`group: run`"),
        (SAMPLES, create_design("kfold", k=11), "needs 11"),
        (
            SAMPLES.assign(label=(SAMPLES["subject"] == "000").astype(str)),
            create_design("leave_one_out"),
            "Split 0 .* single",
        ),
        (SAMPLES, create_design(group="none"), "one run in both the training and test sets"),
    ],
)
def test_invalid_designs_are_rejected(samples, scheme, message):
    with pytest.raises(InputError, match=message):
        plan_splits(samples, scheme, 3, [], by_run=True)


def test_a_few_subjects_at_both_sites_are_only_tested():
    samples = SAMPLES.copy()
    samples.loc[0, "site"] = "odd"
    scheme = create_design(
        "transfer", transfer={"column": "site", "train": ["odd"], "test": ["even"]}
    )
    (split,) = scheme.make_splits(samples, "0")
    assert scheme.count_splits(samples, 10) == 1
    assert get_split_values(samples, split) == (
        {f"00{n}" for n in "13579"},
        {f"00{n}" for n in "02468"},
    )


def test_one_label_per_subject_cannot_be_tested_on_the_same_subjects():
    with pytest.raises(InputError, match="subject identity alone would predict"):
        plan_splits(SAMPLES.assign(label=SAMPLES["site"]), create_design(group="run"), 3, [], False)


@pytest.mark.parametrize(
    ("confounds", "message"),
    [(["subject"], "`subject` is absent from training"), (["path"], "leaves nothing to decode")],
)
def test_confounds_that_cannot_be_removed_are_rejected(confounds, message):
    plan_splits(SAMPLES, create_design(), 3, [], False, ["age", "site"])
    with pytest.raises(InputError, match=message):
        plan_splits(SAMPLES, create_design(), 3, [], False, confounds, confounds)
