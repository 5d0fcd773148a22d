"""Recognising the kind of a directory of images, and listing them in a table."""

import os
from pathlib import Path

import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.sources.bids import draft_table, is_contrast_map
from parcelwise.datasets.sources.bold import BOLD_ENDINGS, draft_run_table
from parcelwise.datasets.sources.first_level import draft_feat_table, draft_spm_table


def _list_files(directory: Path) -> list[Path]:
    files: list[str] = []
    for parent, children, names in os.walk(directory):
        children[:] = [name for name in children if not name.startswith(".")]
        files += [f"{parent}/{name}" for name in names if not name.startswith(".")]
    return list(map(Path, sort_naturally(files)))


def draft_directory_table(
    directory: Path,
    base_directory: Path,
    statistic: str | None = None,
    space: str | None = None,
    events_directory: Path | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return a table with paths relative to ``base_directory``, and notes for the user.

    Finished first-level maps take precedence over BOLD runs, unless an argument concerns runs.
    """
    directory = Path(os.path.abspath(directory))  # noqa: PTH100
    files, notes = _list_files(directory), list[str]()
    scans = [path for path in files if path.name.endswith(BOLD_ENDINGS)]
    if scans and (space or events_directory):
        files = []
    if maps := list(filter(is_contrast_map, files)):
        table = draft_table(directory, maps, statistic)
    elif designs := [path for path in files if path.name == "SPM.mat"]:
        table = draft_spm_table(designs, statistic)
    elif designs := [p for p in files if p.name == "design.con" and p.parent.suffix == ".feat"]:
        table = draft_feat_table(designs, statistic)
    elif scans:
        table = draft_run_table(scans, space, events_directory, notes)
    else:
        raise InputError(
            f"{directory} has no SPM.mat, no FEAT directory, and no images named like "
            "sub-01_task-faces_bold.nii.gz or sub-01_contrast-faces_stat-z_statmap.nii.gz. "
            "Pass a table with the columns path, subject and label instead."
        )
    if not maps and designs:
        examples = ", ".join(table["subject"].unique()[:4])
        notes.append(
            f"`subject` ({examples}, ...) and `run` come from the directories' names: check them."
        )
    table = table.loc[:, (table != "").any()].copy()
    # A relative path through `..` starts from the real directory.
    for column in table.filter(["path", "path_right", "events"]):
        table[column] = [os.path.relpath(path, base_directory.resolve()) for path in table[column]]
    return table, notes
