"""Making `run` identify one acquisition within each subject."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelwise.core.names import sort_naturally
from parcelwise.datasets.tables.spreadsheet import find_missing_cells, parse_numbers

SESSION_COLUMNS = ("session", "ses", "sess", "session_id", "visit")
# The BIDS entities, other than `ses`, in which two acquisitions of a subject can differ.
ACQUISITION_ENTITIES = ("task", "acq", "ce", "dir", "run", "echo")
_SESSION_PATTERN = r"(?:ses-|(?:session|sess|ses|visit)[-_ ]?(?=\d))([a-z0-9]+)"
_DAY_PATTERN = r"day[-_ ]?(\d+)"
_MIN_SEGMENT_LENGTH = 8


@dataclass(frozen=True)
class _Qualifier:
    """A value for each row that may distinguish acquisitions with one run number.

    Unless ``is_conclusive``, it may instead distinguish the conditions of a single run.
    """

    name: str
    values: pd.Series
    is_conclusive: pd.Series | bool


def compute_run_names(
    table: pd.DataFrame,
    condition_columns: Sequence[str] = (),
    run_length_range: Sequence[int] | None = None,
) -> pd.Series:
    """Return `run`, qualified as in ``1_ses-2`` wherever it covers several acquisitions.

    Parameters
    ----------
    table : text cells, with the columns path, subject and run
    condition_columns : files that each contain one value of such a column are parts of one run
    run_length_range : the minimum and maximum length of a model's training runs, which identify
        the parts of one run where the conditions are unknown
    """
    names = table["run"].str.normalize("NFC")
    subjects = table["subject"].str.normalize("NFC")
    paths = table["path"].str.replace("\\", "/").map(os.path.normpath)

    def split_runs(qualifier: _Qualifier) -> pd.Series:
        if qualifier.values.nunique() < 2:
            return names
        run_ids = names.groupby([subjects, names]).ngroup()
        is_split = qualifier.values.groupby(run_ids).transform("nunique") > 1
        if not is_split.any():
            return names
        part_ids = run_ids.groupby([run_ids, qualifier.values]).ngroup()
        is_one_run = _match_run_length(run_ids, part_ids, run_length_range)
        for column in condition_columns:
            is_one_run |= _is_split_by_condition(run_ids, part_ids, table[column])
        is_split &= (qualifier.is_conclusive | ~is_one_run) & (qualifier.values != "")
        return names.mask(is_split, names + f"_{qualifier.name}-" + qualifier.values)

    for qualifier in _iter_qualifiers(table, paths):
        names = split_runs(qualifier)
    run_ids = names.groupby([subjects, names]).ngroup()
    directories = _number_directories(paths, run_ids, table[list(condition_columns)])
    names = split_runs(_Qualifier("part", directories, False))
    if "volume" in table:
        run_ids = names.groupby([subjects, names]).ngroup()
        volumes = parse_numbers(table["volume"])
        names = split_runs(_Qualifier("part", _number_time_series(paths, volumes, run_ids), False))
    return names


def _iter_qualifiers(table: pd.DataFrame, paths: pd.Series) -> Iterator[_Qualifier]:
    for column in (*SESSION_COLUMNS, "day"):
        if column in table:
            cells = table[column].mask(find_missing_cells(table[column]), "")
            # One non-empty value among empty cells does not indicate two sessions.
            values_by_run = cells.mask(cells == "").groupby([table["subject"], table["run"]])
            is_varying = values_by_run.transform("nunique") > 1
            values = cells.where(is_varying, "").str.removeprefix("ses-")
            yield _Qualifier("day" if column == "day" else "ses", values, column != "day")
    yield _Qualifier("ses", _extract_from_paths(paths, _SESSION_PATTERN), True)
    yield _Qualifier("day", _extract_from_paths(paths, _DAY_PATTERN), False)
    is_time_series = paths.str.contains(r"_bold\.[^/]*$")
    for entity in ACQUISITION_ENTITIES:
        values = _extract_from_paths(paths, f"{entity}-([a-z0-9]+)")
        yield _Qualifier(entity, values, is_time_series)


def _extract_from_paths(paths: pd.Series, pattern: str) -> pd.Series:
    """Return the group of the last match of ``pattern`` in each path, or an empty string."""
    regex = re.compile(rf"(?<![a-z]){pattern}", re.IGNORECASE)
    codes, unique_paths = pd.factorize(paths)
    matches = [["", *regex.findall(path)][-1] for path in unique_paths.tolist()]
    return pd.Series(np.array(matches, object)[codes], paths.index, str)


def _number_directories(
    paths: pd.Series, run_ids: pd.Series, conditions: pd.DataFrame
) -> pd.Series:
    """Number each run's directories from 1 if each repeats all of the run's conditions.

    Such directories, as in ``pre/`` and ``post/``, are sessions whatever their names.
    """
    directory_ids = pd.Series(pd.factorize(paths.map(os.path.dirname), sort=True)[0], paths.index)
    is_repetition = pd.Series(True, paths.index)
    for _, cells in conditions.items():
        counts = cells.groupby([run_ids, directory_ids]).transform("nunique")
        is_repetition &= (counts > 1) & (counts == cells.groupby(run_ids).transform("nunique"))
    numbers = directory_ids.groupby(run_ids).rank(method="dense").astype(int).astype(str)
    return numbers.where(is_repetition.groupby(run_ids).transform("all"), "")


def _number_time_series(paths: pd.Series, volumes: pd.Series, run_ids: pd.Series) -> pd.Series:
    """Number the 4-D files of each run from 1, or return empty strings if it has only one.

    In a file of concatenated runs, each contiguous segment counts as a file.
    """
    file_ids = pd.Index(sort_naturally(paths.unique())).get_indexer(paths)
    rows = pd.DataFrame({"file": file_ids, "volume": volumes, "run": run_ids})
    rows = rows[rows.groupby(["file", "run"])["run"].transform("size") > 1]
    rows = rows.sort_values(["file", "volume"])
    segments = rows[["file", "run"]].diff().ne(0).any(axis=1).cumsum()
    lengths = segments.groupby(segments).transform("size")
    has_long_segments = lengths.groupby(rows["file"]).transform("min") >= _MIN_SEGMENT_LENGTH
    # Short segments are interleaved runs, as in a file of betas sorted by stimulus.
    first_segments = segments.groupby(rows["file"]).transform("min")
    segments_by_run = segments.where(has_long_segments, first_segments).groupby(rows["run"])
    numbers = segments_by_run.rank(method="dense")[segments_by_run.transform("nunique") > 1]
    return numbers.astype(int).astype(str).reindex(paths.index, fill_value="")


def _is_split_by_condition(run_ids: pd.Series, part_ids: pd.Series, cells: pd.Series) -> pd.Series:
    """Flag runs that have several conditions, but only one in each part."""
    is_constant = cells.groupby(part_ids).transform("nunique") == 1
    has_multiple_conditions = cells.groupby(run_ids).transform("nunique") > 1
    return is_constant.groupby(run_ids).transform("all") & has_multiple_conditions


def _match_run_length(
    run_ids: pd.Series, part_ids: pd.Series, run_length_range: Sequence[int] | None
) -> pd.Series:
    """Flag runs whose length is at least as close to ``run_length_range`` as their parts'."""
    if run_length_range is None:
        return pd.Series(False, run_ids.index)

    def compute_log_distance(ids: pd.Series) -> pd.Series:
        lengths = ids.groupby(ids).transform("size")
        return np.log(lengths / lengths.clip(*run_length_range)).abs()

    part_distances = compute_log_distance(part_ids).groupby(run_ids).transform("mean")
    return compute_log_distance(run_ids) <= part_distances


def assign_run_names(table: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    """Use ``names`` for each `run` that is ambiguous among the rows of ``table``."""
    names = names[table.index]
    is_ambiguous = names.groupby([table["subject"], table["run"]]).transform("nunique") > 1
    if not is_ambiguous.any():
        return table
    return table.assign(run=names.where(is_ambiguous, table["run"]), source_run=table["run"])
