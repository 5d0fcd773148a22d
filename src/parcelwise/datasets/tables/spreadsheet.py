"""Parsing workbooks and delimited text, with the variations of manual editing and exports."""

__lazy_modules__ = ["python_calamine"]

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from parcelwise.core.errors import InputError
from parcelwise.core.names import normalize_column_name

type _Rows = Iterator[tuple[int, list[str]]]

MAX_ROWS = 1_000_000
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".tsv", ".csv", *_WORKBOOK_SUFFIXES, ".txt")
# A space is the default of R's `write.table`.
_DELIMITERS = "\t,; "
_FILE_PATTERN = re.compile(r"\.(nii|gz|img|hdr|gii|mg[hz]|head|brik)$", re.IGNORECASE)
_MISSING_VALUES = ("", "n/a", "#n/a")
_MAX_BYTES = 500 * 2**20
_MAX_TITLE_ROWS = 20
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_cells(
    path: Path, key: str = "path", columns: str = "path, subject, and label or target"
) -> pd.DataFrame:
    """Return the cells under the header row as text, indexed by their row in the file.

    The header is the first row with a ``key`` cell. ``columns`` describes it in error messages.
    """
    if not path.is_file():
        raise InputError(f"There is no table {path}. Correct the path.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES >> 20} MB. Check that it is the table.")
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        candidates, location = _iter_sheets(path), " in any sheet"
    else:
        text = _read_text(path)
        candidates = (_iter_rows(path, text, delimiter) for delimiter in _DELIMITERS)
        location = f"; its first row is {text.strip().partition('\n')[0][:100]!r}"
    for rows in candidates:
        for _, cells in islice(rows, _MAX_TITLE_ROWS):
            if key in (header := list(map(normalize_column_name, cells))):
                return _make_frame(path, header, rows)
    raise InputError(
        f"{path} has no `{key}` column{location}. It needs a header row with {columns}, "
        "separated by tabs, commas or semicolons."
    )


def _read_text(path: Path) -> str:
    content = path.read_bytes()
    # UTF-16 without a byte order mark is valid UTF-8, with a NUL in every ASCII character.
    encoding = "UTF-16" if b"\0" in content[:8] else "Windows-1252 or another legacy encoding"
    with suppress(UnicodeDecodeError):
        if encoding != "UTF-16":
            return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    raise InputError(
        f"{path} is not UTF-8 text, but looks like {encoding}. In a spreadsheet, save it as "
        "'CSV UTF-8' or as .xlsx."
    )


def _iter_sheets(path: Path) -> Iterator[_Rows]:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                values = sheet.to_python(skip_empty_area=False)
                rows = enumerate((list(map(_format_cell, row)) for row in values), 1)
                yield ((number, cells) for number, cells in rows if any(cells))
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}. Save it again.") from error


def _format_cell(value: object) -> str:
    """A workbook stores every number as a float, including subject 7."""
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def _iter_rows(path: Path, text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, 1):
            if any(cells := [cell.strip() for cell in cells]):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}. Check its quotes.") from error


def _make_frame(path: Path, header: list[str], rows: _Rows) -> pd.DataFrame:
    header = [re.sub(r"^path[ .-]?right$", "path_right", name) for name in header]
    if duplicates := [name for name in header if name and header.count(name) > 1]:
        first, second, *_ = (i for i, name in enumerate(header, 1) if name == duplicates[0])
        raise InputError(
            f"{path} has two columns called `{duplicates[0]}`, columns {first} and {second}. "
            "Rename or remove one."
        )
    records = dict(islice(rows, MAX_ROWS + 1))
    if len(records) > MAX_ROWS:
        raise InputError(f"{path} has over {MAX_ROWS:,} rows, the limit. Split the study.")
    if not records:
        raise InputError(f"{path} has a header but no rows. Add them.")
    if _has_row_names(header, list(records.values())):
        header = ["", *header]
    column_count = max(index for index, name in enumerate(header) if name) + 1
    for number, cells in records.items():
        if any(cells[column_count:]):
            raise InputError(
                f"{path}, row {number}: more cells than the header has names. "
                "Name every column, and put quotes around a cell that contains the delimiter."
            )
        records[number] = (cells + [""] * column_count)[:column_count]
    table = pd.DataFrame(list(records.values()), list(records), header[:column_count], dtype=str)
    if "subject" not in header and "participant_id" in header:
        table["subject"] = table["participant_id"]
    return table.loc[:, [bool(name) for name in table.columns]]


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R's `write.table` starts each row with a unique name, for which the header has no cell."""
    if any(len(cells) != len(header) + 1 for cells in rows) or not any(row[-1] for row in rows):
        return False
    # If the paths are under their header already, the extra cell is a stray delimiter's.
    index = header.index("path") if "path" in header else None
    is_aligned = index is not None and all(_FILE_PATTERN.search(row[index]) for row in rows)
    return len({cells[0] for cells in rows}) == len(rows) and not is_aligned


def find_missing_cells(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_MISSING_VALUES)


def find_numeric_cells(cells: pd.Series) -> pd.Series:
    return cells.str.replace("−", "-").map(_NUMBER_PATTERN.fullmatch).notna()


def parse_numbers(cells: pd.Series) -> pd.Series:
    """Parse numbers with a decimal point or comma. Invalid and ambiguous cells become NaN."""
    codes, unique_cells = pd.factorize(cells, use_na_sentinel=False)
    texts = [str(cell).replace("−", "-") for cell in unique_cells]
    texts = [text if _NUMBER_PATTERN.fullmatch(text) else "nan" for text in texts]
    # The comma in 1,234 may separate thousands, unless another cell has a decimal comma.
    if all(_THOUSANDS_PATTERN.fullmatch(text) for text in texts if "," in text):
        texts = ["nan" if "," in text else text for text in texts]
    numbers = np.array([float(text.replace(",", ".")) for text in texts])
    numbers[~np.isfinite(numbers)] = np.nan
    return pd.Series(numbers[codes], cells.index, name=cells.name)
