from zipfile import ZipFile

import pandas as pd
import pytest
from helpers import simulate_study, write_study

from parcelwise.core.errors import InputError
from parcelwise.datasets.tables.spreadsheet import read_cells
from parcelwise.datasets.tables.table import read_table

HEADER, ROWS = ["path", "subject", "target"], [["a b.nii", "007", 0.1], ["c.nii", 7, 25]]
EXPECTED = pd.DataFrame([list(map(str, row)) for row in ROWS], columns=HEADER)


def write_workbook(path, sheets):
    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    schema = "http://schemas.openxmlformats.org"
    relationships = f"{schema}/officeDocument/2006/relationships"
    with ZipFile(path, "w") as archive:
        entries = links = ""
        for index, rows in enumerate(sheets, 1):
            cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            content = f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/{index}.xml", content)
            entries += f'<sheet name="s{index}" sheetId="{index}" r:id="r{index}"/>'
            links += f'<Relationship Id="r{index}" Type="{relationships}/worksheet" '
            links += f'Target="worksheets/{index}.xml"/>'
        content = f'<workbook xmlns:r="{relationships}"><sheets>{entries}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", content)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        link = f'Id="r" Type="{relationships}/officeDocument" Target="xl/workbook.xml"'
        archive.writestr("_rels/.rels", f"<Relationships><Relationship {link}/></Relationships>")


def test_the_first_sheet_with_a_header_is_read(tmp_path):
    write_workbook(path := tmp_path / "a.xlsx", [[["Notes"]], [["Title"], HEADER, *ROWS]])
    pd.testing.assert_frame_equal(read_cells(path), EXPECTED.set_axis([3, 4]))
    path.write_text("path\tsubject")
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_cells(path)


@pytest.mark.parametrize(
    "text",
    [
        '"path" "subject" "target"\n"1" "a b.nii" "007" 0.1\n"2" "c.nii" "7" 25\n',
        "path\tsubject\ttarget\nx\ta b.nii\t007\t0.1\ny\tc.nii\t7\t25\n",
        '"","path","subject","target"\n"1","a b.nii","007",0.1\n"2","c.nii","7",25\n',
        "path,subject,target\na b.nii,007,0.1,\nc.nii,7,25,\n",
        "path,Participant_ID,target\ra b.nii,007,0.1\rc.nii,7,25\r",
    ],
)
def test_text_variants_give_the_clean_table(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text, newline="")
    pd.testing.assert_frame_equal(read_cells(path)[HEADER], EXPECTED.set_axis([2, 3]))


def test_decimal_commas_in_a_csv_are_not_taken_for_row_names(tmp_path):
    (path := tmp_path / "a.csv").write_text("path,subject,target\na.nii,1,0,5\nb.nii,2,1,5\n")
    with pytest.raises(InputError, match="row 2: more cells"):
        read_cells(path)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1252", "Windows-1252"), ("utf-16", "UTF-16"), ("utf-16-le", "UTF-16")],
)
def test_another_encoding_is_named(tmp_path, encoding, name):
    (path := tmp_path / "a.tsv").write_text("path\tlabel\na.nii\tgröße\n", encoding)
    with pytest.raises(InputError, match=f"{name}.*CSV UTF-8"):
        read_cells(path)


@pytest.mark.parametrize(("shift", "message"), [(0, "same image as"), (1, "has no value")])
def test_path_right_is_checked_like_path(tmp_path, shift, message):
    path = write_study(tmp_path, *simulate_study(2))
    table = pd.read_csv(path, sep="\t")
    table.assign(path_right=table["path"].shift(shift)).to_csv(path, sep="\t", index=False)
    with pytest.raises(InputError, match=f"row 2: .*{message}"):
        read_table(path)
