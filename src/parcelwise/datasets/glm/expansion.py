"""Expanding a table of runs into a table of betas, before any of them is estimated."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict
from hashlib import blake2b
from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError, format_suggestion, raise_input_errors
from parcelwise.core.names import normalize_column_name
from parcelwise.datasets.glm.confounds import check_confounds
from parcelwise.datasets.glm.events import list_regressors, read_events
from parcelwise.datasets.glm.settings import GlmSettings, Run
from parcelwise.datasets.glm.sidecars import (
    find_brain_mask,
    find_confounds,
    resolve_timing,
    split_name,
)
from parcelwise.datasets.tables.selection import RowSelection
from parcelwise.datasets.tables.spreadsheet import find_missing_cells
from parcelwise.datasets.tables.table import RUN_DIGEST, read_table, require_columns, resolve_paths
from parcelwise.spaces.scans import open_scan

_FILE_COLUMNS = ["path", "path_right", "events", "confounds", "mask"]
_RESERVED_COLUMNS = {*_FILE_COLUMNS, "subject", "run", "volume", "label", "target", "space"}
# Files that differ only in these entities hold the same acquisition.
_VERSION_ENTITIES = re.compile(r"_(echo|part|space|res|den|desc|rec)-[a-zA-Z0-9]+")
_TAIL_BYTES = 2**16


def has_events(cells: pd.DataFrame) -> bool:
    """Whether a table lists runs. In a table of maps, `events` may be a count or a note."""
    return "events" in cells and bool(cells["events"].str.contains(r"\.[A-Za-z]{3,4}$").any())


def read_beta_table(
    path: Path, runs: pd.DataFrame, settings: GlmSettings, prefix: str, **options: Any
) -> pd.DataFrame:
    """Return the samples of a table of runs, whose betas' paths start with ``prefix``.

    ``runs`` has the cells of the table at ``path``. ``options`` are those of :func:`read_table`.
    """
    require_columns(runs, path, ["subject", "events"])
    if "volume" in runs:
        raise InputError(f"{path} has `events`, so each row is a whole run. Remove `volume`.")
    if "run" not in runs:
        runs = runs.assign(run=(runs.groupby("subject").cumcount() + 1).astype(str))
    keep, drop = [
        {key: value for key, value in (options.get(name) or {}).items() if _is_in(runs, key)}
        for name in ("keep", "drop")
    ]
    selected = RowSelection(keep, drop).select_rows(runs).index
    if selected.empty:
        raise InputError(f"`keep` and `drop` leave no rows of {path}. Relax them.")
    files = runs.reindex(columns=_FILE_COLUMNS, fill_value="").apply(
        lambda cells: resolve_paths(cells, path).mask(find_missing_cells(cells), "")
    )
    used_columns = _list_used_columns(options)
    rows: dict[str, dict[str, str]] = {}
    problems = []
    for (number, cells), paths in zip(
        runs.to_dict("index").items(), files.to_dict("records"), strict=True
    ):
        if number not in selected:
            # An excluded run is not read, but `keep` and `drop` must still find its values.
            rows[str(number)] = cells | {"volume": "0"}
            continue
        try:
            run = _read_run(paths, settings)
            betas = _list_betas(run, settings, cells, used_columns)
        except InputError as error:
            problems.append(f"{path.name}, row {number}: {error}")
            continue
        rows |= {f"{number} ({name})": beta for name, beta in betas.items()}
    raise_input_errors(f"{path} cannot be used:", problems)
    _check_baseline(files["events"][selected], settings)
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=str).fillna("")
    samples = read_table(
        path, cells=cells.drop(columns=_FILE_COLUMNS[2:], errors="ignore"), **options
    )
    _check_uniform_confounds(samples, settings)
    samples = _assign_beta_paths(samples, runs["path"], prefix)
    check_distinct_runs(samples)
    return samples


def _check_baseline(event_files: Iterable[str], settings: GlmSettings) -> None:
    unmatched, conditions = set(map(str, settings.baseline)), set[str]()
    for file in event_files:
        if not unmatched:
            return
        conditions |= set(read_events(Path(file))[settings.condition])
        unmatched -= conditions
    for name in sorted(unmatched):
        raise InputError(
            f"`glm.baseline` names '{name}', which is no condition of the events. "
            f"{format_suggestion(name, sorted(conditions))}"
        )


def _is_in(runs: pd.DataFrame, column: str) -> bool:
    # `relabel` may define the values of `label`.
    return normalize_column_name(column) in set(runs) - {"label"}


def _list_used_columns(options: dict[str, Any]) -> set[str]:
    names = [
        options.get("label"),
        options.get("target"),
        (options.get("transfer") or {}).get("column"),
    ]
    names += [
        name for key in ("keep", "drop", "columns", "confounds") for name in options.get(key, ())
    ]
    return {normalize_column_name(name) for name in names if name}


def check_distinct_runs(samples: pd.DataFrame) -> None:
    """Reject rows of one acquisition, whose shared noise would leak into the test set."""
    if RUN_DIGEST not in samples:
        return
    runs = samples[samples[RUN_DIGEST] != ""].drop_duplicates("path")
    first_rows: dict[str, str] = {}
    problems = []
    for row, file in zip(
        runs["source_row"].str.partition(" (")[0], runs["source_bold"], strict=True
    ):
        keys = os.path.realpath(file), _VERSION_ENTITIES.sub("", os.path.normpath(file))
        if others := {first_rows.setdefault(key, row) for key in keys} - {row}:
            problems.append(f"{row}: the same acquisition as {others.pop()}, {file}.")
    raise_input_errors("List each run once, in one space and with its echoes combined:", problems)


def _read_run(paths: dict[Any, str], settings: GlmSettings) -> Run:
    if empty := [column for column in ("path", "events") if not paths[column]]:
        raise InputError(f"`{empty[0]}` has no value. Fill it in, or remove the row.")
    bold = Path(paths["path"])
    scan = open_scan(paths["path"], paths["path_right"])
    n_volumes, header_time = scan.read_timing()
    if n_volumes < 2:
        raise InputError(
            f"{bold} has one volume, but a row with `events` needs a BOLD time series."
        )
    confounds = paths["confounds"] or find_confounds(bold)
    mask = paths["mask"] or find_brain_mask(bold)
    for file in filter(None, (paths["path_right"], confounds, mask)):
        if not os.path.isfile(file):  # noqa: PTH113
            raise InputError(f"{file} does not exist. Correct the path or restore it.")
    if confounds:
        check_confounds(confounds, n_volumes, settings.confounds)
    elif settings.confounds:
        raise InputError(f"`glm.confounds` is set, but {bold} has no `confounds` file. Add one.")
    timing = resolve_timing(bold, header_time, settings)
    return Run(str(bold), paths["path_right"], paths["events"], confounds, mask, n_volumes, *timing)


def _list_betas(
    run: Run, settings: GlmSettings, cells: dict[Any, str], used_columns: Collection[str]
) -> dict[str, dict[str, str]]:
    """Return each beta's cells by a name for error messages: the run's, then the events'."""
    regressors = list_regressors(run, settings)
    if not any(regressor.is_sample for regressor in regressors):
        raise InputError(f"{run.events} has no event whose response is within the scan.")
    common = cells | run.to_cells() | {RUN_DIGEST: _compute_digest(run, settings)}
    betas: dict[str, dict[str, str]] = {}
    for trial, regressor in enumerate(regressors, 1):
        if not regressor.is_sample:
            continue
        beta = {"volume": str(len(betas))}
        if not {"label", "target"} & set(cells):
            beta["label"] = regressor.condition
        if settings.betas == "trial":
            beta["trial"] = str(trial)
        for column, value in regressor.rows[0].items():
            name = f"event_{column}" if column in _RESERVED_COLUMNS or column in common else column
            if all(row[column] == value for row in regressor.rows):
                beta[name] = value
            elif name in used_columns:
                raise InputError(
                    f"`{column}` varies among the '{regressor.condition}' events of {run.events}, "
                    f"which share one beta. Set `glm: {{condition: {column}}}`, or "
                    "`glm: {betas: trial}`."
                )
        betas[f"{Path(run.events).name}, row {regressor.row_numbers[0]}"] = common | beta
    return betas


def _compute_digest(run: Run, settings: GlmSettings) -> str:
    """Digest all that determines a run's betas, except code, without reading a whole scan.

    A gzip file ends with the checksum of its contents. Other scans count by modification time.
    """
    timing = run.n_volumes, run.repetition_time, run.slice_time_ref
    digest = blake2b(repr((asdict(settings), timing)).encode(), digest_size=8)
    for path in map(Path, filter(None, (run.bold, run.bold_right))):
        status = path.stat()
        with path.open("rb") as file:
            file.seek(max(0, status.st_size - _TAIL_BYTES))
            digest.update(file.read())
        digest.update(repr((status.st_size, path.suffix == ".gz" or status.st_mtime_ns)).encode())
    for name in (run.events, run.confounds, run.mask):
        digest.update(repr(name and zlib.crc32(Path(name).read_bytes())).encode())
    return digest.hexdigest()


def _check_uniform_confounds(samples: pd.DataFrame, settings: GlmSettings) -> None:
    """A classifier could detect which runs were denoised."""
    lacking = samples["source_bold"][samples["source_confounds"] == ""]
    if 0 < len(lacking) < len(samples) and settings.confounds != []:
        raise_input_errors(
            "These runs have no confounds file, unlike the others. Add theirs, exclude them, or "
            "set `glm: {confounds: []}`:",
            list(lacking.unique()),
        )


def _assign_beta_paths(samples: pd.DataFrame, cells: pd.Series, prefix: str) -> pd.DataFrame:
    """Replace each run's files by those of its betas, in a directory named after the run."""
    stems = {
        cell: re.sub(r"[^\w-]", "_", "_".join(split_name(cell))).removesuffix("_bold")[:150]
        for cell in cells
    }
    counts = Counter(stem.casefold() for stem in stems.values())
    paths = {}
    for row in samples.drop_duplicates("path").to_dict("records"):
        stem = stems[row["path"]]
        if counts[stem.casefold()] > 1:
            stem += f"_{zlib.crc32(row['path'].encode()):08x}"
        # The `space` entity tells later stages whether the betas are in a native space.
        space = "".join(f"{part}_" for part in split_name(stem) if part.startswith("space-"))
        scan = open_scan(row["source_bold"], row["source_bold_right"])
        paths[row["path"]] = [
            Path(prefix + stem, f"{space}betas{end}") for end in scan.map_suffixes
        ]
    original = samples["path"]
    for index, suffix in enumerate(["", "_right"][: 1 + ("path_right" in samples)]):
        files = {cell: values[index] for cell, values in paths.items()}
        samples[f"path{suffix}"] = original.map({k: v.as_posix() for k, v in files.items()})
        samples[f"source_file{suffix}"] = original.map(
            {k: str(v.absolute()) for k, v in files.items()}
        )
    return samples
