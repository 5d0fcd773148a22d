"""Combining a study's `table` and `test_table`, which must be independent."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.names import normalize_column_name
from parcelwise.datasets.samples import find_matching_rows, get_outcome_column
from parcelwise.datasets.tables.selection import SOURCE_TABLE, TRANSFER_SIDE, normalize_value
from parcelwise.datasets.tables.spreadsheet import parse_numbers, read_cells
from parcelwise.datasets.tables.table import find_spelling_problems

type Settings = dict[str, Any]
# Validates the cells of the table at a path, given the keyword arguments of `read_table`.
type TableReader = Callable[[Path, pd.DataFrame, Settings], pd.DataFrame]

_SIDES = {"table": "train", "test_table": "test"}


def read_cohorts(
    table: Path,
    test_table: Path,
    read: TableReader,
    settings: Settings,
    group: str,
    within: str | None,
) -> pd.DataFrame:
    """Return the samples of both tables, with their ``source_table`` and ``transfer_side``.

    A value in ``keep``, ``drop`` or ``relabel`` needs to occur in only one table. With
    ``transfer``, each table contributes the rows of its own side.
    """
    paths = dict(zip(_SIDES, (table, test_table), strict=True))
    cells = {key: read_cells(path) for key, path in paths.items()}
    all_rows, cohorts = pd.concat(cells.values()), []
    for key, path in paths.items():
        rows = cells[key]
        if transfer := settings.get("transfer"):
            if transfer["column"] not in rows:
                raise InputError(f"{path} has no `{transfer['column']}` column for `transfer`.")
            rows = rows[find_matching_rows(rows[transfer["column"]], transfer[_SIDES[key]])]
        samples = read(path, rows, _restrict_settings(settings, rows, all_rows))
        if table.name == test_table.name:
            samples["source_row"] = f"{path.absolute().parent.name}/" + samples["source_row"]
        cohorts.append(samples.assign(**{SOURCE_TABLE: key, TRANSFER_SIDE: _SIDES[key]}))
    train, test = cohorts
    return _combine_cohorts(train, test, settings.get("confounds", ()), group, within)


def _restrict_settings(
    settings: Settings, cells: pd.DataFrame, all_cells: pd.DataFrame
) -> Settings:
    """Remove the values that are in ``all_cells`` but not in ``cells``; misspellings remain."""
    label_column = settings.get("label") or "label"
    relabel = {normalize_value(old): new for old, new in (settings.get("relabel") or {}).items()}

    def list_values(table: pd.DataFrame, column: str) -> set[str]:
        values = set(map(normalize_value, table[column].dropna())) if column in table else set()
        if column == label_column:
            values |= {normalize_value(relabel[value]) for value in values & relabel.keys()}
        return values

    def restrict_values(name: str, values: Any) -> list[Any]:
        column = normalize_column_name(name)
        absent_values = list_values(all_cells, column) - list_values(cells, column)
        return [value for value in values if normalize_value(value) not in absent_values]

    keep, drop = settings.get("keep") or {}, settings.get("drop") or {}
    labels, all_labels = (
        set(map(normalize_value, t.get(label_column, []))) for t in (cells, all_cells)
    )
    return settings | {
        "transfer": None,
        "relabel": {old: new for old, new in relabel.items() if old not in all_labels - labels},
        "keep": {name: restrict_values(name, values) or values for name, values in keep.items()},
        "drop": {
            name: present
            for name, values in drop.items()
            if (present := restrict_values(name, values))
        },
    }


def _combine_cohorts(
    train: pd.DataFrame, test: pd.DataFrame, confounds: list[str], group: str, within: str | None
) -> pd.DataFrame:
    outcome = get_outcome_column(train)
    if get_outcome_column(test) != outcome:
        raise InputError(
            f"`table` has a `{outcome}` column, but `test_table` a `{get_outcome_column(test)}`. "
            "Give both the same outcome."
        )
    identifiers = ["subject"]
    # Such names are local to a subject: run 1 of one table is not run 1 of the other.
    local_columns = ["run"] * ("run" in train and "run" in test and within == "subject")
    if group in train and group != "subject":
        is_local = any(rows.groupby("subject")[group].nunique().max() > 1 for rows in (train, test))
        (local_columns if is_local or group == "run" else identifiers).append(group)
    for column in dict.fromkeys(local_columns):
        if set(train[column]) & set(test[column]):
            test = test.assign(**{column: test[column] + " (test)"})
    samples = pd.concat([train, test], ignore_index=True)
    text_columns = samples.columns.difference(["target", "volume"])
    samples[text_columns] = samples[text_columns].fillna("")

    problems = list(_find_shared_images(samples))
    for column in (name for name in identifiers if name != within):
        problems += _find_shared_values(train, test, column)
    categories = [name for name in confounds if parse_numbers(samples[name]).isna().any()]
    locations = samples["source_row"].str.replace(r"^(.*), row (\d+)", r"\2 of \1", regex=True)
    categories += ["label"] * (outcome == "label")
    problems += find_spelling_problems(samples.set_index(locations), identifiers, categories)
    raise_input_errors("`table` and `test_table` cannot be combined:", problems)
    return samples


def _find_shared_images(samples: pd.DataFrame) -> Iterator[str]:
    real_paths = {file: os.path.realpath(file) for file in set(samples["source_file"])}
    keys = [samples["source_file"].map(real_paths)]
    keys += [samples["volume"].fillna(0)] if "volume" in samples else []
    first_rows = samples.groupby(keys)["source_row"].transform("first")
    is_repeated = samples.groupby(keys).cumcount() > 0
    for row, first_row in zip(
        samples["source_row"][is_repeated], first_rows[is_repeated], strict=True
    ):
        yield f"{row}: the same image as {first_row}, which would leak. Remove one row."


def _find_shared_values(train: pd.DataFrame, test: pd.DataFrame, column: str) -> Iterator[str]:
    first_rows = train.drop_duplicates(column).set_index(column)["source_row"]
    shared = test[test[column].isin(first_rows.index)].drop_duplicates(column)
    for row, value in zip(shared["source_row"], shared[column], strict=True):
        yield (
            f"{row}: {column} '{value}' is also in {first_rows[value]}, so training would leak "
            "into the test. Remove it from one table or, if they are distinct, rename one."
        )
