"""A table of runs from a BIDS dataset or fMRIPrep's derivatives."""

__lazy_modules__ = ["bids.layout"]

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from bids.layout import parse_file_entities

from parcelwise.core.errors import InputError, format_suggestion, raise_input_errors
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.glm.sidecars import find_applicable_files
from parcelwise.datasets.sources.bids import pair_hemispheres

BOLD_ENDINGS = tuple(f"_bold{end}" for end in (".nii", ".nii.gz", ".dtseries.nii", ".func.gii"))
_RUN_ENTITIES = ["task", "acquisition", "ceagent", "direction", "run"]
_VERSION_ENTITIES = ["desc", "space", "res", "den", "reconstruction", "format"]
_VARIANT_ENTITIES = ["res", "reconstruction"]
_NATIVE_SPACES = ("T1w", "anat", "fsnative", "")
# Where a project keeps its raw data, relative to the derivatives or to a directory above them.
_RAW_DIRECTORIES = (".", "sourcedata/raw", "sourcedata", "rawdata", "bids", "BIDS")


def draft_run_table(
    files: Sequence[Path], space: str | None, events_directory: Path | None, notes: list[str]
) -> pd.DataFrame:
    """Return a row for each run that has events, and append what it excludes to ``notes``."""
    records = [
        {key: str(value) for key, value in parse_file_entities(f"/{path.name}").items()}
        for path in files
    ]
    columns = ["subject", "session", *_RUN_ENTITIES, *_VERSION_ENTITIES, "hemi", "echo", "part"]
    scans = pd.DataFrame(records).reindex(columns=columns).astype(object).fillna("")
    scans["file"] = list(map(str, files))
    scans["format"] = scans["file"].str.extract(r"_bold\.(\w+)[^/]*$")
    scans = scans[(scans["subject"] != "") & scans["part"].isin(["", "mag"])]
    scans = _select_echo(pair_hemispheres(_select_version(scans, space, notes)), notes)
    raise_input_errors(
        "These files hold the same run. Pass the directory of one pipeline:",
        list(scans["file"][scans.duplicated(["subject", "session", *_RUN_ENTITIES], keep=False)]),
    )
    scans["events"] = [_find_events(Path(file), events_directory) for file in scans["file"]]
    lacking, scans = scans[scans["events"] == ""], scans[scans["events"] != ""]
    if scans.empty:
        raise InputError(
            f"No events file was found for {lacking['file'].iloc[0]} or any other run. "
            "Name the BIDS directory that has them with `--events DIRECTORY`."
        )
    for file in lacking["file"][lacking["task"].isin(scans["task"])]:
        notes.append(f"{Path(file).name} has no events file, so it is not listed.")
    # A name is unique within its subject, so that holding out a run holds out one acquisition.
    counts = scans.groupby("subject")[["session", *_RUN_ENTITIES[:-1]]].nunique().max()
    parts = scans[[*counts.index[counts > 1], "run"]].to_numpy()
    table = {
        "path": scans["file"],
        "path_right": scans["file_right"],
        "subject": "sub-" + scans["subject"],
        "session": scans["session"],
        "task": scans["task"],
        "run": [" ".join(filter(None, row)) or "1" for row in parts],
        "events": scans["events"],
    }
    return pd.DataFrame(table)


def _select_version(scans: pd.DataFrame, space: str | None, notes: list[str]) -> pd.DataFrame:
    """Prefer preprocessed data, then a template's volumes, then the version with most runs."""
    spaces = sort_naturally(filter(None, scans["space"]))
    if space and space not in spaces:
        suggestion = format_suggestion(space, spaces) if spaces else "Remove `--space`."
        raise InputError(f"No BOLD file is in the space '{space}'. {suggestion}")
    if scans.empty:
        raise InputError("No BOLD file is named like sub-01_task-faces_bold.nii.gz. Pass a table.")

    def rank_version(rows: pd.DataFrame) -> tuple[int, ...]:
        row = rows.iloc[0]
        is_preprocessed = row["desc"] == "preproc" or (row["desc"] == "" and row["space"] != "")
        is_mni, is_template = row["space"].startswith("MNI"), row["space"] not in _NATIVE_SPACES
        run_count = len(rows.drop_duplicates(["subject", "session", *_RUN_ENTITIES]))
        is_volume, is_cifti = row["format"] == "nii", row["format"] == "dtseries"
        return is_preprocessed, is_template, is_mni, run_count, is_volume, is_cifti

    candidates = scans[scans["space"] == space] if space else scans
    versions = candidates.groupby(
        [key for key in _VERSION_ENTITIES if key not in _VARIANT_ENTITIES]
    )
    rows = max((rows for _, rows in versions), key=rank_version)
    # Runs may differ in resolution or reconstruction, so each takes its most common variant.
    keys, variants = ["subject", "session", *_RUN_ENTITIES], rows.groupby(_VARIANT_ENTITIES)
    ranks = variants.ngroup() - len(rows) * variants["file"].transform("size")
    rows = rows[ranks == ranks.groupby([rows[key] for key in keys]).transform("min")]
    for file in (
        pd.concat([rows, scans]).drop_duplicates(keys)["file"].drop(rows.index, errors="ignore")
    ):
        notes.append(f"{Path(file).name} lacks the version of the other runs, so it is not listed.")
    scans = rows
    selected = scans.iloc[0]
    if others := [name for name in spaces if name != selected["space"] and not space]:
        notes.append(f"Using space {selected['space']}. `--space` selects {' or '.join(others)}.")
    if not (selected["space"] or selected["desc"]):
        notes.append("These scans look raw, and the GLM does not correct them for head motion.")
    return scans


def _select_echo(scans: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Keep the combination of the echoes, or else the middle one."""
    if (scans["echo"] == "").all():
        return scans
    runs = scans.groupby(["subject", "session", *_RUN_ENTITIES])["echo"]
    selected = runs.transform(lambda e: e.min() and sort_naturally(e)[e.nunique() // 2])
    if (selected != "").any():
        notes.append("The echoes are not combined, so only the middle one of each run is listed.")
    return scans[scans["echo"] == selected]


def _find_events(bold: Path, events_directory: Path | None) -> str:
    root = next(
        (path.parent for path in bold.parents[:3] if path.name.startswith("sub-")), bold.parent
    )
    for directory in [events_directory] if events_directory else _iter_raw_directories(root):
        location = directory.absolute() / bold.parent.relative_to(root)
        if files := find_applicable_files(bold, "_events.tsv", location):
            # HeuDiConv writes a header without rows for a run that has no events.
            return str(files[-1]) * (len(files[-1].read_bytes().strip().splitlines()) != 1)
    return ""


def _iter_raw_directories(root: Path) -> Iterator[Path]:
    yield root
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        link = json.loads((root / "dataset_description.json").read_bytes())["DatasetLinks"]["raw"]
        yield root / link.removeprefix("file://")
    for parent in [root, *root.parents[:3]]:
        for name in _RAW_DIRECTORIES:
            if (parent / name / "dataset_description.json").is_file() or (
                parent / "derivatives"
            ) in [root, *root.parents]:
                yield Path(os.path.normpath(parent / name))
