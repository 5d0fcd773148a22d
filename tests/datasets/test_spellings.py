import pandas as pd
import pytest
from helpers import create_design, create_fits, simulate_study, write_study

from parcelwise.core.errors import InputError
from parcelwise.datasets.tables.spellings import (
    find_category_collisions,
    find_identifier_collisions,
)
from parcelwise.datasets.tables.table import read_table
from parcelwise.decoding.folds import save_models
from parcelwise.decoding.prediction import predict


@pytest.mark.parametrize(
    ("column", "values"),
    [
        *[
            ("subject", ["sub-01", variant])
            for variant in ("01", "1", "Sub-01", "sub01", "sub_01", "sub 01", "subject01")
        ],
        ("subject", ["sub-01", "sub\u201301"]),
        ("subject", ["sub-01", "sub-01\u200b"]),
        ("subject", ["sub-AB", "AB"]),
        ("subject", ["7", "7.0"]),
        ("subject", ["1-2", "1_2"]),
        ("run", ["run-1", "1"]),
        ("family", ["Family 1", "1"]),
        ("site", ["New York", "new\u00a0york"]),
        ("site", ["Genève", "Geneve"]),
    ],
)
def test_identifier_with_two_spellings_is_detected(column, values):
    assert len(find_identifier_collisions(pd.DataFrame({column: values}), column)) == 1


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("subject", ["001", "01", "1", "100307", "P01", "C01", "S01"]),
        ("subject", ["sub-01", "sub-001", "sub-010", "1-11", "11-1", "111"]),
        ("region", ["cortical", "subcortical", "-1", "1", "0.5", "05", "1.5", "15"]),
    ],
)
def test_distinct_identifiers_are_accepted(column, values):
    assert find_identifier_collisions(pd.DataFrame({column: values}), column) == []


@pytest.mark.parametrize(
    ("subject_labels", "collision_count"),
    [
        ([["left", "right"]] * 9 + [["Left", "right"]], 1),
        ([["left"] * 9 + ["Left"] + ["right"] * 10], 1),
        ([["left", "right"]] * 5 + [["Left", "Right"]] * 5, 2),
        ([["left hand", "left  hand", "foot"]] * 5, 1),
        ([["left_hand", "foot"]] * 9 + [["left hand", "foot"]], 1),
        ([["A", "B"]] * 9 + [["a", "B"]], 1),
        ([["M"], ["m"], ["F"], ["f"]] * 3, 2),
        ([["1", "2"], ["1.0", "2"]], 1),
        ([["A", "a", "B", "b"]] * 5, 0),
        ([["A"], ["a"], ["B"]] * 5, 0),
        ([["AA"]] * 16 + [["Aa"]] * 8 + [["aa"]], 0),
        ([["WORD", "word", "face"]] * 5, 0),
        ([["CS+"]] * 9 + [["CS-"], ["CS"], ["1"], ["-1"], ["01"], ["a>b"], ["a<b"]], 0),
    ],
)
def test_classes_collide_unless_evidently_intended(subject_labels, collision_count):
    table = pd.Series(subject_labels, name="label").explode().rename_axis("subject").reset_index()
    assert len(find_category_collisions(table, "label")) == collision_count


@pytest.mark.parametrize(
    ("column", "variant", "settings", "suffix"),
    [
        ("label", "Left", {}, ""),
        ("subject", "sub-000", {}, ""),
        ("site", "Even", {"columns": ["site"]}, ""),
        ("site", "Even", {"confounds": ["site"]}, ""),
        ("label", "Left", {"keep": {"label": ["left", "right"]}}, "`keep` matches only one"),
        ("label", "Left", {"drop": {"label": ["left"]}}, "`drop` matches only one"),
        ("label", "Left", {"relabel": {"left": "x"}}, "`relabel` matches only one"),
        (
            "site",
            "Even",
            {"transfer": {"column": "site", "train": ["odd"], "test": ["even"]}},
            "`transfer` matches only one",
        ),
    ],
)
def test_variant_spelling_error_lists_rows(tmp_path, column, variant, settings, suffix):
    samples, X = simulate_study(4, ("left", "right", "rest"))
    samples.loc[0, column] = variant
    message = rf"row 2: `{column}` is '{variant}', but '\w+' in rows \d.*{suffix}"
    with pytest.raises(InputError, match=message):
        read_table(write_study(tmp_path, samples, X), **settings)


def test_a_variant_spelling_can_be_merged_or_dropped(tmp_path):
    samples, X = simulate_study(4, ("left", "right"))
    samples.loc[0, "label"] = "Left"
    path = write_study(tmp_path, samples, X)
    assert list(read_table(path, relabel={"Left": "left"})["label"]) == ["left", "right"] * 4
    assert len(read_table(path, drop={"label": ["Left"]})) == 7
    assert len(read_table(path, keep={"label": ["left", "right"], "site": ["odd"]})) == 4
    assert len(read_table(path, keep={"label": ["left", "right"]}, drop={"label": ["Left"]})) == 7


def test_predict_rejects_variant_spelling_of_confound_category(tmp_path):
    samples, X = simulate_study()
    (fit,) = create_fits(samples, X, "linear", create_design(), "all", confounds=["site"])
    save_models(iter([fit]), "linear", tmp_path / "model", tmp_path / "fit")
    samples.loc[0, "site"] = "new"
    assert len(predict(tmp_path / "model", write_study(tmp_path, samples, X))) == len(samples)
    samples.loc[0, "site"] = "Even"
    with pytest.raises(InputError, match=r"row 2: `site` is 'Even'\. Write 'even'"):
        predict(tmp_path / "model", write_study(tmp_path, samples, X))
