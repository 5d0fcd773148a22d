"""A run's nuisance regressors: fMRIPrep's through nilearn, or any table of numbers."""

__lazy_modules__ = ["nilearn.interfaces.fmriprep"]

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from nilearn.interfaces.fmriprep import load_confounds

from parcelwise.core.errors import InputError, format_suggestion

# For each name of `glm.confounds`, nilearn's strategies and options.
_STRATEGIES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "motion": (["motion"], {"motion": "basic"}),
    "motion24": (["motion"], {"motion": "full"}),
    "wm_csf": (["wm_csf"], {}),
    "global_signal": (["global_signal"], {}),
    # fMRIPrep computes the components after this filter.
    "compcor": (["compcor", "high_pass"], {"n_compcor": 5}),
    "scrub": (["scrub"], {}),
}


def _detect_layout(first_line: str) -> tuple[str, list[str]]:
    """Return the delimiter and the header, which SPM's and FSL's motion parameters lack."""
    delimiter = next((mark for mark in "\t," if mark in first_line), r"\s+")
    cells = [cell.strip(' "') for cell in re.split(delimiter, first_line.strip())]
    is_numeric = all(re.fullmatch(r"[-+.\d][-+.\deE]*|n/a|NaN|", cell) for cell in cells)
    return delimiter, [] if is_numeric else cells


def is_fmriprep_table(header: list[str]) -> bool:
    return "trans_x" in header


def read_header(path: Path | str) -> list[str]:
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        return _detect_layout(file.readline())[1]


def check_confounds(path: str, n_volumes: int, names: list[str] | None) -> None:
    """Check the row count and the columns, without parsing the numbers."""
    header = read_header(path)
    row_count = len(Path(path).read_bytes().strip().splitlines()) - bool(header)
    if row_count != n_volumes:
        raise InputError(
            f"{path} has {row_count} rows, but the scan has {n_volumes} volumes. "
            "Use the confounds of this run, with one row for each volume."
        )
    if names is None and "FramewiseDisplacement" in header:
        raise InputError(
            f"{path} has the column names of fMRIPrep before 1.2. List those to use, as in "
            "`glm: {confounds: [X, Y, Z, RotX, RotY, RotZ]}`."
        )
    choices = [*_STRATEGIES] * is_fmriprep_table(header) + header
    if unknown := [name for name in names or [] if name not in choices]:
        suggestion = format_suggestion(unknown[0], choices[:50]) if choices else "Add a header row."
        raise InputError(f"{path} has no column '{unknown[0]}' for `glm.confounds`. {suggestion}")


def load_run_confounds(
    path: str, n_volumes: int, names: list[str] | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the regressors, and the indices of the volumes to fit."""
    volumes = np.arange(n_volumes)
    if not path:
        return pd.DataFrame(index=volumes), volumes
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        delimiter, header = _detect_layout(file.readline())
    try:
        table = pd.read_csv(path, sep=delimiter, header=0 if header else None)
        if is_fmriprep_table(header):
            names = ["motion"] if names is None else names
            loaded, sample_mask = _load_strategies(table, path, names)
            volumes = volumes if sample_mask is None else sample_mask
            columns = [name for name in names if name not in {*_STRATEGIES, *loaded}]
            table = pd.concat([table[columns], loaded], axis=1)
        elif names is not None:
            table = table.rename(columns=str.strip)[names] if names else table[[]]
        else:
            # An index that R or pandas wrote, or a trailing delimiter.
            table = table.loc[:, ~table.columns.astype(str).str.startswith("Unnamed: ")]
        table = table.dropna(axis=1, how="all").astype(float)
    except ValueError as error:
        raise InputError(f"{path} cannot be used for `glm.confounds`: {error}") from error
    # A derivative has no value at the first volume.
    table.iloc[:2] = table.iloc[:2].bfill()
    if not np.isfinite(table).to_numpy().all():
        column = table.columns[~np.isfinite(table).all()][0]
        raise InputError(f"{path} has missing values in column `{column}`. Fill them in.")
    return table, volumes


def _load_strategies(
    table: pd.DataFrame, path: str, names: list[str]
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """nilearn finds the confounds by an image's name, so it gets a copy under such a name."""
    strategies, options = ["non_steady_state"], dict[str, Any]()
    for name in filter(names.__contains__, _STRATEGIES):
        strategies += _STRATEGIES[name][0]
        options |= _STRATEGIES[name][1]
    with TemporaryDirectory() as directory:
        stem = f"{directory}/sub-0_task-0"
        table.to_csv(f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False)
        if "compcor" in names and (sidecar := Path(path).with_suffix(".json")).is_file():
            shutil.copyfile(sidecar, f"{stem}_desc-confounds_timeseries.json")
        image = f"{stem}_space-0_desc-preproc_bold.nii.gz"
        confounds, sample_mask = load_confounds(image, list(dict.fromkeys(strategies)), **options)
    return confounds, sample_mask
