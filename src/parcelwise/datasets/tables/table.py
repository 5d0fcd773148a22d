"""Validating a user's samples table and selecting its rows."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError, format_suggestion, raise_input_errors
from parcelwise.core.files import PathLike
from parcelwise.datasets.samples import find_matching_rows
from parcelwise.datasets.tables.runs import SESSION_COLUMNS, assign_run_names, compute_run_names
from parcelwise.datasets.tables.selection import TRANSFER_SIDE, RowSelection
from parcelwise.datasets.tables.spellings import (
    find_category_collisions,
    find_identifier_collisions,
)
from parcelwise.datasets.tables.spreadsheet import (
    find_missing_cells,
    find_numeric_cells,
    parse_numbers,
    read_cells,
)
from parcelwise.spaces.factory import MapFiles
from parcelwise.spaces.formats import is_surface_file

MAX_CLASSES = 500
# Only a table of betas has this column: a digest of the inputs of each run's GLM.
RUN_DIGEST = "source_digest"
_MAX_SINGLETONS = 10
_NA_SPELLINGS = ("NA", "NaN", "nan", "NULL", "<NA>")


def read_table(
    path: PathLike,
    label: str | None = None,
    target: str | None = None,
    keep: dict[str, list[Any]] | None = None,
    drop: dict[str, list[Any]] | None = None,
    columns: Sequence[str] = (),
    confounds: Sequence[str] = (),
    categorical: Sequence[str] = (),
    relabel: dict[str, Any] | None = None,
    transfer: dict[str, Any] | None = None,
    uniform_columns: Sequence[str] = (),
    cells: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Read a table, and return its selected rows or raise `InputError` with all problems.

    Parameters
    ----------
    label, target : the outcome column, if it has another name
    keep, drop : for some columns, the values whose rows are kept or dropped
    columns, confounds : other columns that must have no missing values
    categorical : the confounds that are categories, even if written as numbers
    relabel : new names for classes
    transfer : a ``column``, and its values to ``train`` and ``test`` on
    uniform_columns : columns that must have a single value, unless ``keep`` lists several
    cells : the text to validate instead of the file's

    Returns
    -------
    samples : text columns, except ``target`` and ``volume``. ``source_file`` is the image's
        absolute path, and ``source_row`` its file name and row number in the table. If labels or
        runs are renamed, ``source_label`` and ``source_run`` contain the original values. With
        ``transfer``, ``transfer_side`` is "train" or "test".
    """
    path = Path(path)
    if cells is None:
        cells = read_cells(path).drop(columns=RUN_DIGEST, errors="ignore")
    selection = RowSelection(keep or {}, drop or {}, transfer, relabel or {}, label or "label")
    require_columns(cells, path, selection.list_columns())
    table, outcome = _select_outcome(cells, path, label, target)
    outcome_column = label or target or outcome
    if outcome_column in confounds:
        raise InputError(f"`{outcome_column}` is predicted. Remove it from `confounds`.")
    used_columns = {*columns, *confounds, *([transfer["column"]] if transfer else [])}
    if (label or target) and (reserved := {"label", "target"} & used_columns - {outcome_column}):
        raise InputError(f"{path}: `{reserved.pop()}` is reserved for the outcome. Rename it.")
    if relabel:
        if outcome == "target":
            raise InputError(f"{path} has a `target`, but `relabel` renames classes. Remove it.")
        find_matching_rows(cells[outcome_column], list(relabel))  # Each key must occur.
        labels = table["label"]
        table = table.assign(label=selection.rename_classes(labels), source_label=labels)
    require_columns(table, path, ["subject"])
    table = table.loc[selection.select_rows(cells).index]
    if table.empty:
        raise InputError(f"`keep` and `drop` leave no rows of {path}. Relax them.")
    problems = list(selection.find_unmatched_spellings(cells))
    problems += selection.find_mixed_values(table, uniform_columns)
    raise_input_errors(f"{path} cannot be used:", problems)
    if transfer:
        table[TRANSFER_SIDE] = selection.compute_transfer_sides(cells.loc[table.index])
    required_columns = list(dict.fromkeys(["subject", outcome, *columns, *confounds]))
    table = locate_images(table, path, required_columns)
    problems += _find_empty_cells(table, ["path", *required_columns])
    categories = ["label"] if outcome == "label" else []
    for column in confounds:
        if column not in categorical and _is_numeric_column(table[column]):
            remedy = " If it contains categories, list it under `categorical`."
            problems += [problem + remedy for problem in _find_invalid_numbers(table, column)]
            # Convert decimal commas now, since detecting them needs the entire column.
            table[column] = table[column].str.replace(",", ".")
        else:
            categories.append(column)
    identifiers = [name for name in ("subject", *columns) if name != outcome]
    problems += find_spelling_problems(table, identifiers, categories)
    if "run" in table:
        # Include dropped rows: they show whether a file is a complete run or one condition of it.
        names = compute_run_names(cells, _list_condition_columns(cells, outcome, outcome_column))
        table, run_problems = resolve_runs(table, names, "run" in set(confounds) - set(categories))
        problems += run_problems
    if outcome == "target":
        problems += _find_invalid_numbers(table, "target")
        table["target"] = parse_numbers(table["target"])
    else:
        problems += _find_missing_labels(table)
    problems += _find_duplicate_images(table)
    # Reading the images is deferred to a later stage, unless the table is invalid anyway.
    files = list_image_files(table)
    if files and (problems or not all(map(os.path.isfile, files))):
        problems += MapFiles.from_table(table[table["path"] != ""]).find_read_errors()
    raise_input_errors(f"{path} cannot be used:", problems)
    _check_outcome(table[outcome], path)
    return table.reset_index(drop=True)


def require_columns(table: pd.DataFrame, path: Path, names: Sequence[str]) -> None:
    columns = list(table.columns)
    problems = [
        f"no `{name}` column. Add it, or rename one. {format_suggestion(name, columns)}"
        for name in names
        if name not in columns
    ]
    heading = f"{path} has the columns {', '.join(columns)}, but its header row has"
    raise_input_errors(heading, problems)


def _list_condition_columns(table: pd.DataFrame, outcome: str, outcome_column: str) -> list[str]:
    # In classification, `condition` often describes an entire session, as in drug and placebo.
    names = [outcome_column, "label", "trial_type"] + ["condition"] * (outcome == "target")
    return [name for name in dict.fromkeys(names) if name in table]


def resolve_runs(
    table: pd.DataFrame, names: pd.Series, is_numeric_confound: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Rename ambiguous runs to ``names``; return the table and the problems of that renaming."""
    renamed = assign_run_names(table, names)
    is_renamed = renamed["run"] != table["run"]
    ambiguous = table[is_renamed.groupby([table["subject"], table["run"]]).transform("any")]
    sessions = [name for name in SESSION_COLUMNS if name in table]
    sessions = [name for name in sessions if ambiguous[name].nunique() > 1]
    problems = list(_find_empty_cells(ambiguous, sessions))
    problems += find_spelling_problems(ambiguous, sessions)
    if is_numeric_confound and not ambiguous.empty:
        problems.append(
            f"{ambiguous['source_row'].iloc[0]}: `run` covers several sessions or files, so it "
            "cannot be a numeric confound. Copy the numbers to another column, and use that."
        )
    return renamed, problems


def _select_outcome(
    table: pd.DataFrame, path: Path, label: str | None, target: str | None
) -> tuple[pd.DataFrame, str]:
    outcome_names = [name for name in ("label", "target") if name in table]
    if column := label or target:
        require_columns(table, path, [column])
        outcome = "label" if label else "target"
        return table.drop(columns=outcome_names).assign(**{outcome: table[column]}), outcome
    if len(outcome_names) == 2:
        raise InputError(
            f"{path} has both `label` and `target`. "
            "Select the outcome with `label: label` or `target: target` in the config."
        )
    if not outcome_names:
        raise InputError(
            f"{path} has no `label` (classes) or `target` (numbers) column, only "
            f"{', '.join(table.columns)}. Rename one, or name it: `label: condition` in the "
            "config, or `--label condition` after `parcelwise init`."
        )
    return table, outcome_names[0]


def resolve_paths(cells: pd.Series, table_path: Path) -> pd.Series:
    """Return the absolute path of each cell, which is relative to its table."""
    directory = table_path.absolute().parent

    def resolve_path(cell: str) -> str:
        file = directory / os.path.expanduser(cell)  # noqa: PTH111
        if "\\" in cell and not os.path.exists(file):  # noqa: PTH110
            file = directory / cell.replace("\\", "/")
        return str(file)

    return cells.map({cell: resolve_path(cell) for cell in set(cells)})


def list_image_files(samples: pd.DataFrame) -> list[str]:
    """Return the distinct input images of both hemispheres. Betas are outputs, not inputs."""
    if RUN_DIGEST in samples:
        samples = samples[samples[RUN_DIGEST] == ""]
    files = samples.filter(["source_file", "source_file_right"]).to_numpy().ravel()
    return list(dict.fromkeys(files))


def locate_images(table: pd.DataFrame, path: Path, required_columns: Sequence[str]) -> pd.DataFrame:
    """Add ``source_file``, ``source_file_right`` and ``source_row``, and parse ``volume``."""
    require_columns(table, path, required_columns)
    table = table.assign(**{name: table[name].str.normalize("NFC") for name in required_columns})
    table = table.drop(columns="source_file_right", errors="ignore")
    table["source_file"] = resolve_paths(table["path"], path)
    table["source_row"] = [f"{path.name}, row {number}" for number in table.index]
    if "path_right" in table:
        problems = [*_find_empty_cells(table, ["path_right"]), *_find_unpaired_files(table)]
        raise_input_errors(f"{path} cannot be used:", problems)
        table["source_file_right"] = resolve_paths(table["path_right"], path)
    if len(table) and is_surface_file(table["source_file"].iloc[0]):
        raise_input_errors(f"{path} mixes surface spaces:", list(_find_mixed_spaces(table)))
    if "volume" in table:
        volumes = parse_numbers(table["volume"])
        is_index = (volumes >= 0) & (volumes < 2**31) & (volumes % 1 == 0)
        problems = _describe_invalid_cells(table, "volume", is_index, "a zero-based integer index")
        raise_input_errors(f"{path} cannot be used:", problems)
        table["volume"] = volumes.astype("Int64")
    return table


def _extract_entity(paths: pd.Series, key: str) -> pd.Series:
    """Return a BIDS entity of each file name, or NaN."""
    return paths.str.extract(rf"(?:^|[/\\_]){key}-([A-Za-z0-9]+)[^/\\]*$", expand=False)


def _find_unpaired_files(table: pd.DataFrame) -> Iterator[str]:
    for key in ("sub", "ses", "task", "run", "contrast", "space"):
        left, right = (_extract_entity(table[column], key) for column in ("path", "path_right"))
        for row in table.index[left.notna() & right.notna() & (left != right)]:
            yield (
                f"{table['source_row'][row]}: `path` has {key}-{left[row]}, but `path_right` has "
                f"{key}-{right[row]}. List both hemispheres of one map in each row."
            )


def _find_mixed_spaces(table: pd.DataFrame) -> Iterator[str]:
    """Templates such as fsaverage5 and fsLR 10k have equal vertex counts, but other vertices."""
    spaces = _extract_entity(table["path"], "space").dropna().str.lower().str.rstrip("0123456789")
    for row, space in spaces.drop_duplicates().items() if spaces.nunique() > 1 else []:
        yield f"{table['source_row'][row]} is in space-{space}. Resample all maps to one mesh."


def _find_empty_cells(table: pd.DataFrame, columns: Sequence[str]) -> Iterator[str]:
    for column in columns:
        cells = table[column].astype(str)
        for source_row in table["source_row"][find_missing_cells(cells)]:
            yield (
                f"{source_row}: `{column}` has no value. Fill it in, or exclude the row, as with "
                f"`drop: {{{column}: [n/a]}}`."
            )
        for source_row in table["source_row"][cells.str.contains("\n")]:
            yield f"{source_row}: `{column}` spans several lines. Close its quotation mark."


def _find_missing_labels(table: pd.DataFrame) -> Iterator[str]:
    """R writes NA for a missing value. If NA is as frequent as other labels, it is a class."""
    counts = table["label"].value_counts()
    rare_labels = counts.index[counts < counts.median() / 2]
    na_rows = table[table["label"].isin(rare_labels) & table["label"].isin(_NA_SPELLINGS)]
    for source_row, label in zip(na_rows["source_row"], na_rows["label"], strict=True):
        yield (
            f"{source_row}: `label` is '{label}', which looks like a missing value. Fill it in, "
            "exclude such rows with `drop`, or rename the class."
        )


def _is_numeric_column(cells: pd.Series) -> bool:
    """A column of formatted numbers, such as 1,523.5 or 12%, is numeric and not categorical."""
    is_formatted = cells.str.fullmatch(r"[+-]?\d[\d\s.,']*%?")
    return bool(find_numeric_cells(cells).any() or is_formatted.all())


def _describe_invalid_cells(
    table: pd.DataFrame, column: str, is_valid: pd.Series, expected: str
) -> list[str]:
    invalid = table[~is_valid & ~find_missing_cells(table[column])]
    return [
        f"{source_row}: `{column}` is '{cell}'. Write {expected}."
        for source_row, cell in zip(invalid["source_row"], invalid[column], strict=True)
    ]


def _find_invalid_numbers(table: pd.DataFrame, column: str) -> list[str]:
    is_number = parse_numbers(table[column]).notna()
    return _describe_invalid_cells(table, column, is_number, "a number, such as 1234.5")


def find_spelling_problems(
    table: pd.DataFrame, identifiers: Sequence[str], categories: Sequence[str] = ()
) -> list[str]:
    """Describe the values of ``identifiers`` and ``categories`` that have several spellings."""
    detectors = dict.fromkeys(categories, find_category_collisions)
    detectors |= dict.fromkeys(identifiers, find_identifier_collisions)
    collisions = chain.from_iterable(detector(table, name) for name, detector in detectors.items())
    return [collision.format_problem(table) for collision in collisions]


def _find_duplicate_images(table: pd.DataFrame) -> Iterator[str]:
    get_real_path = cache(os.path.realpath)
    volumes = table["volume"].fillna(0) if "volume" in table else [0] * len(table)
    first_rows: dict[tuple[str, int], str] = {}
    for _, files in table.filter(["source_file", "source_file_right"]).items():
        for source_row, file, volume in zip(table["source_row"], files, volumes, strict=True):
            if (key := (get_real_path(file), volume)) in first_rows:
                yield (
                    f"{source_row}: the same image as {first_rows[key]}, {file}. "
                    "Remove one row or, for a 4-D file, set `volume` in each row."
                )
            first_rows.setdefault(key, source_row)


def _check_outcome(values: pd.Series, path: Path) -> None:
    if values.nunique() < 2:
        raise InputError(
            f"{path}: every row has the {values.name} '{values.iloc[0]}', a single class or value. "
            "Decoding needs at least two."
        )
    if values.name != "label":
        return
    singleton_count = (values.value_counts() == 1).sum()
    if singleton_count > max(_MAX_SINGLETONS, len(values) / 2) and find_numeric_cells(values).all():
        raise InputError(
            f"{path}: most labels are numbers that occur once, so they cannot be learned as "
            "classes. To predict a number, call the column `target`."
        )
    if values.nunique() > MAX_CLASSES:
        raise InputError(
            f"{path} has {values.nunique()} classes, over the limit of {MAX_CLASSES}. "
            "To predict a number, call the column `target`."
        )
