"""Writing TSV files, and reading them with identifier columns as strings."""

__lazy_modules__ = ["pandas"]

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pandas as pd

from parcelwise.core.files import PathLike, open_atomic_output

# A spreadsheet would evaluate such a cell as a formula; a leading apostrophe escapes it.
_FORMULA_PATTERN = r"'*(?:[=@]|[+-].*[^\d.,eE+-])"
_ESCAPED_PATTERN = f"^'({_FORMULA_PATTERN})"
_ID_COLUMNS = [
    *("study", "model", "path", "subject", "group", "unit"),
    *("label", "class", "versus", "value", "positive_class"),
]


def _replace_in_strings(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    table = table.copy()
    for column in table.columns:
        if pd.api.types.infer_dtype(table[column]) == "string":
            values = table[column].dropna().drop_duplicates()
            if values.str.match(pattern).any():
                table[column] = table[column].str.replace(pattern, replacement, regex=True)
    table.columns = table.columns.astype(str).str.replace(pattern, replacement, regex=True)
    return table


def print_tsv(table: pd.DataFrame, stream: TextIO) -> None:
    escaped = _replace_in_strings(table, f"^({_FORMULA_PATTERN})", r"'\1")
    escaped.to_csv(stream, sep="\t", index=False, lineterminator="\n")


def write_tsv(table: pd.DataFrame, path: PathLike) -> None:
    with (
        open_atomic_output(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as stream,
    ):
        print_tsv(table, stream)


def read_tsv(path: PathLike, all_text: bool = False) -> pd.DataFrame:
    """Read a table that :func:`write_tsv` wrote, so that subject ``001`` is not the number 1."""
    columns = list(pd.read_csv(path, sep="\t", nrows=0).columns)
    string_columns = columns if all_text else _ID_COLUMNS + ["predicted"] * ("label" in columns)
    table = pd.read_csv(
        path,
        sep="\t",
        dtype=dict.fromkeys(string_columns, str),
        keep_default_na=False,
        na_values={column: [""] for column in columns if column not in string_columns},
    )
    return _replace_in_strings(table, _ESCAPED_PATTERN, r"\1")


def read_text_columns(path: PathLike) -> dict[str, list[str]]:
    """Return each column's cells as they are stored, without importing pandas."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        columns = zip(*csv.reader(file, delimiter="\t"), strict=True)
        return {re.sub(_ESCAPED_PATTERN, r"\1", name): cells for name, *cells in columns}


def concatenate_tsv_files(paths: Iterable[PathLike]) -> pd.DataFrame:
    tables = [read_tsv(path) for path in paths]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
