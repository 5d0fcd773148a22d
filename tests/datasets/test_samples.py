import csv
import io
import shutil

import pandas as pd
import pytest
from helpers import simulate_study, write_study
from hypothesis import given
from hypothesis import strategies as st

from parcelwise.core.errors import InputError
from parcelwise.core.names import make_file_stems, sort_naturally
from parcelwise.core.tsv import read_tsv, write_tsv
from parcelwise.datasets.samples import load_samples
from parcelwise.datasets.tables.spreadsheet import parse_numbers
from parcelwise.datasets.tables.table import read_table

VALID_TABLE = "path\tsubject\tlabel\n"
VALID_TABLE += "maps/0.nii.gz\t001\ta & b\nmaps/1.nii.gz\t01\t0.5\nmaps/2.nii.gz\tNA\t10\n"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("maps"), *simulate_study(2)).parent


def read_text_table(directory, text, **settings):
    (directory / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(directory / "t.csv", **settings)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_TABLE.replace("\n", "\r\n"),
        VALID_TABLE.replace("\n", "\r"),
        VALID_TABLE.replace("\t", ";"),
        VALID_TABLE.replace("\t", " , "),
        VALID_TABLE.replace("path\tsubject", " Path \tSUBJECT"),
        "My study, 2024\n\n" + VALID_TABLE.replace("\nmaps/1", "\n\t\t\nmaps/1") + "\n\n",
        "sep=;\n" + VALID_TABLE.replace("\t", ";").replace("\n", ";;\n"),
        "".join(
            f"{n or ''},{line}\n"
            for n, line in enumerate(VALID_TABLE.replace("\t", ",").splitlines())
        ),
        VALID_TABLE.replace("maps/", "maps\\"),
        '"' + VALID_TABLE.strip().replace("\t", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_format_variants_parse_identically(directory, text):
    table = read_text_table(directory, text)
    assert list(table["subject"]) == ["001", "01", "NA"]
    assert list(table["label"]) == ["a & b", "0.5", "10"]
    assert list(table["source_file"]) == [str(directory / f"maps/{n}.nii.gz") for n in range(3)]


class_names = st.text(
    st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), min_size=1, max_size=6
)


@given(name=class_names, delimiter=st.sampled_from("\t,;"))
def test_any_class_name_round_trips(directory, name, delimiter):
    name = pd.Series([f"{name.strip()}x"]).str.normalize("NFC")[0]
    text = io.StringIO()
    rows = [["path", "subject", "label"], ["maps/0.nii.gz", "1", name], ["maps/1.nii.gz", "2", "y"]]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    write_tsv(read_text_table(directory, text.getvalue()), directory / "saved.tsv")
    assert list(load_samples(directory / "saved.tsv")["label"]) == [name, "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_TABLE.replace("subject", "subjct"), r"no `subject` column.*'subjct'"),
        (VALID_TABLE.replace("path", "file"), "no `path` column"),
        (VALID_TABLE.replace("label", "condition"), "no `label`.*`label: condition`"),
        (VALID_TABLE.replace("\tlabel", "\tlabel\tLabel"), "two columns called `label`"),
        ("path,subject,label\n", "no rows"),
        (VALID_TABLE.encode("utf-16"), "not UTF-8"),
        (VALID_TABLE.replace("0.5", "10").replace("a & b", "10"), "single class"),
        (VALID_TABLE.replace("\t01\t", "\t\t"), "row 3: `subject` has no value"),
        (VALID_TABLE.replace("0.5", "n/a"), "row 3: `label` has no value"),
        (VALID_TABLE.replace("\t01\t", "\tna\t"), "row 4: `subject` is 'NA', but 'na'"),
        (VALID_TABLE.replace("0.5", "0\t5"), "row 3: more cells"),
        (VALID_TABLE.replace("\t0.5", '\t"0.5'), "row 3: `label` spans several lines"),
        (VALID_TABLE.replace("label", "target"), "row 2: `target` is 'a & b'"),
        (VALID_TABLE.replace("maps/2", "maps/../maps/0"), "row 4: the same image as t.csv, row 2"),
        ("path,subject,label,volume\nmaps/0.nii.gz,1,a,-1\n", "row 2: `volume` is '-1'"),
    ],
)
def test_invalid_table_error_names_file_row_and_cause(directory, text, message):
    with pytest.raises(InputError, match=f"(?s)t.csv.*{message}"):
        read_text_table(directory, text)


def test_one_error_lists_missing_truncated_and_duplicate_images(directory):
    (directory / "maps/partial.nii.gz").write_bytes(
        (directory / "maps/0.nii.gz").read_bytes()[:900]
    )
    rows = "maps/partial.nii.gz\t2\tx\nmaps/absent.nii.gz\t3\tx\nmaps/0.nii.gz\t4\tx\n"
    with pytest.raises(InputError) as error:
        read_text_table(directory, VALID_TABLE + rows)
    assert error.match(r"row 5: .*partial.nii.gz is truncated")
    assert error.match(r"row 6: .*absent.nii.gz does not exist")
    assert error.match("row 7: the same image")


def test_rows_are_filtered_before_validation(directory):
    table = read_text_table(
        directory,
        VALID_TABLE + "absent.nii\t\trest\n",
        drop={"Label": ["rest"]},
        keep={"label": [10, 0.5, "rest"]},
    )
    assert list(table["label"]) == ["0.5", "10"]
    with pytest.raises(InputError, match="No row has '1' in column `subject`"):
        read_text_table(directory, VALID_TABLE, drop={"subject": [1]})


def test_another_column_can_be_the_target(directory, tmp_path):
    shutil.copytree(directory / "maps", tmp_path / "maps")
    text = "path;subject;label;Rating\nmaps/0.nii.gz;1;a;1,5\nmaps/1.nii.gz;2;a;−2,250\n"
    table = read_text_table(tmp_path, text, target="rating")
    assert list(table["target"]) == [1.5, -2.25]
    assert "label" not in table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "7"], [None, 7]),
        (["1e-3", "inf", "1_0", "1.234,5"], [0.001, None, None, None]),
    ],
)
def test_ambiguous_numbers_parse_as_nan(cells, expected):
    pd.testing.assert_series_equal(
        parse_numbers(pd.Series(cells)), pd.Series(expected, dtype=float)
    )


def test_spreadsheet_formulas_are_escaped(tmp_path):
    labels = ["=1+1", "@x", "-cmd|x", "'=y", "-1", "+", "text"]
    write_tsv(pd.DataFrame({"label": labels}), tmp_path / "t.tsv")
    written = (tmp_path / "t.tsv").read_text().split()[1:]
    assert written == ["'=1+1", "'@x", "'-cmd|x", "''=y", "-1", "+", "text"]
    assert list(read_tsv(tmp_path / "t.tsv")["label"]) == labels


def test_names_sort_naturally_and_make_distinct_safe_files():
    assert sort_naturally(["10", "run10", "2", "0.5", "run2"]) == [
        "0.5",
        "2",
        "10",
        "run2",
        "run10",
    ]
    assert make_file_stems(["../a", "größe 1"]) == ["_._a", "größe_1"]
    assert make_file_stems(["a/b", "A b"]) == ["0_a_b", "1_A_b"]


def test_ambiguous_numeric_confound_is_not_parsed_as_categorical(directory):
    text = "path;subject;label;icv\nmaps/0.nii.gz;1;a;1,523\nmaps/1.nii.gz;2;b;{}\n"
    with pytest.raises(InputError, match="row 2: `icv` is '1,523'"):
        read_text_table(directory, text.format("1,401"), confounds=["icv"])
    assert list(read_text_table(directory, text.format("1,4"), confounds=["icv"])["icv"]) == [
        "1.523",
        "1.4",
    ]
    formatted = text.replace("1,523", "1,523,100").format("1,401,900")
    with pytest.raises(InputError, match="row 2: `icv` is '1,523,100'"):
        read_text_table(directory, formatted, confounds=["icv"])
    with pytest.raises(InputError, match="`icv` is predicted"):
        read_text_table(directory, text.format("1,4"), target="icv", confounds=["icv"])


def test_na_is_a_class_only_if_as_frequent_as_other_labels(tmp_path):
    samples, X = simulate_study(6, ("EU", "AS", "NA"))
    assert set(read_table(write_study(tmp_path, samples, X))["label"]) == {"EU", "AS", "NA"}
    samples["label"] = ["NA", *["EU", "AS"] * 8, "EU"]
    with pytest.raises(InputError, match="row 2: `label` is 'NA', which looks like a missing"):
        read_table(write_study(tmp_path, samples, X))


def test_continuous_labels_raise_input_error(tmp_path):
    samples, X = simulate_study()
    with pytest.raises(InputError, match="call the column `target`"):
        read_table(write_study(tmp_path, samples.assign(label=samples["age"]), X))
