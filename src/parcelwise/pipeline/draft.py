"""Generating a config for a table or a directory of images, for `parcelwise init`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import normalize_column_name, sort_naturally
from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.glm.events import read_events
from parcelwise.datasets.glm.expansion import has_events
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.datasets.sources.directories import draft_directory_table
from parcelwise.datasets.tables.spreadsheet import find_missing_cells, read_cells
from parcelwise.datasets.tables.table import RUN_DIGEST, resolve_paths
from parcelwise.model_selection.splits import MIN_GROUPS
from parcelwise.pipeline.preflight import read_user_samples
from parcelwise.pipeline.schema import Settings
from parcelwise.pipeline.study_config import Study
from parcelwise.spaces.factory import infer_mesh_name, is_surface_file
from parcelwise.spaces.scans import has_native_spaces

_BASELINE_NAMES = ("rest", "baseline", "fixation", "fix", "null", "blank", "iti", "isi")
_MAX_HELD_OUT_RUNS = 20
_COMMENTS = {
    "keep": "the task with most runs",
    "glm": "`betas: trial` gives one beta for each trial",
    "mask": "found beside the runs",
    "within": "the subjects are in their native spaces",
    "group": "never in both the training and the test set",
    "design": "each split holds out one {group}",
    "splits": "each holds out 30% of the {group}s",
}
_SUGGESTIONS = {
    "mesh": ("{left: L.surf.gii, right: R.surf.gii}", "for fgl, smoothing and searchlights"),
    "mask": ("mask.nii.gz", "by default, derived from the maps"),
    "drop": ("{label: [rest]}", "rows to exclude"),
    "standardize": ("run", "z-score within each `run`, as raw BOLD needs"),
    "confounds": ("[age, site]", "columns to regress out inside each split"),
    "smoothing_fwhm": ("6", "in millimetres"),
    "searchlight": ("{radius: 6}", "where the information is, sphere by sphere"),
    "regions": ("atlas.nii.gz", "the same for each region of an atlas, or of the `tree`"),
}


def draft_study(
    source: Path,
    config: Path,
    statistic: str | None = None,
    label: str | None = None,
    space: str | None = None,
    events_directory: Path | None = None,
) -> str:
    """Write ``config`` for a table or a directory, and return a description of the study."""
    _check_absent(config)
    candidates = [source / f"samples.{end}" for end in ("tsv", "csv", "xlsx")]
    if table := next(filter(Path.is_file, candidates), None) if source.is_dir() else source:
        return _write_config(config, table, table.resolve().parent, label)
    _check_absent(table := config.with_name("samples.tsv"))
    rows, notes = draft_directory_table(source, config.parent, statistic, space, events_directory)
    write_tsv(rows, table)
    try:
        return "\n".join([*notes, _write_config(config, table, source.resolve(), label)])
    except InputError as error:
        raise InputError(
            f"{error}\nCorrect {table} or its files, then run `parcelwise init {table}`."
        ) from error


def _write_config(config: Path, table: Path, directory: Path, label: str | None) -> str:
    cells = read_cells(table)
    if has_events(cells):
        settings = _choose_glm(cells, table, label)
    else:
        settings = {"label": label} if label else {}
    study = Study.model_validate({"table": str(table.absolute()), **settings})
    samples = read_user_samples(study)
    if RUN_DIGEST in samples:
        # The betas do not exist yet.
        samples = samples.assign(source_file=samples["source_bold"])
    name = re.sub(r"\W+", "-", directory.name).strip("-")[:40].strip("-")
    if name.lower() in ("", "logs", "masks", "tables", "trees"):
        name = "study"
    path = _format_path(table, config)
    description = f"{_describe_samples(samples)}, listed in {_format_value(path)}."
    settings = {"table": path, **settings} | _choose_models(samples) | _choose_design(samples)
    is_surface = is_surface_file(samples["source_file"].iloc[0])
    # The data set's own brain mask is better than one estimated from the intensities of each run.
    is_unmasked = RUN_DIGEST in samples and not any(samples["source_mask"]) and not is_surface
    if is_unmasked and "within" not in settings and (mask := directory / "mask.nii.gz").is_file():
        settings["mask"] = _format_path(mask, config)
    lines = [
        f"# {description}",
        f"# Run with: parcelwise run --configfile {config.name}",
        "studies:",
        f"  {_format_value(name)}:",
        *_format_settings(settings, is_surface),
    ]
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text("\n".join(lines) + "\n", "utf-8")
    if get_outcome_column(samples) == "label":
        counts = samples["label"].value_counts().items()
        return f"{description}\nClasses: {', '.join(f'{label} ({n})' for label, n in counts)}."
    return description


def _choose_glm(runs: pd.DataFrame, table: Path, label: str | None) -> Settings:
    settings: Settings = {"glm": {"betas": "run"}}
    condition = normalize_column_name(label or "trial_type")
    if label and condition in runs:
        settings["label"], condition = label, "trial_type"
    elif label:
        settings["glm"]["condition"] = condition
    # Classes from different tasks would differ in everything that their runs differ in.
    if (
        "task" in runs
        and runs["task"].nunique() > 1
        and not {"label", "target"} & {*settings, *runs}
    ):
        settings["keep"] = {"task": [task := runs["task"].value_counts().idxmax()]}
        runs = runs[runs["task"] == task]
    conditions: set[str] = set()
    for path in set(resolve_paths(runs["events"], table)):
        # Reading the samples reports such errors, with their rows.
        with suppress(InputError, KeyError):
            cells = read_events(Path(path))[condition]
            conditions |= set(cells[~find_missing_cells(cells)])
    baseline = [name for name in sort_naturally(conditions) if name.lower() in _BASELINE_NAMES]
    if baseline and len(conditions) - len(baseline) > 1:
        settings["glm"]["baseline"] = baseline
    return settings


def _choose_models(samples: pd.DataFrame) -> Settings:
    if not is_surface_file(path := samples["source_file"].iloc[0]):
        return {"models": ["fgl", "linear"]}
    if mesh := infer_mesh_name(path):
        return {"mesh": mesh, "models": ["fgl", "linear"]}
    return {"models": ["linear"]}


def _choose_design(samples: pd.DataFrame) -> Settings:
    """Hold out subjects, or runs if the subjects are too few or in different spaces."""
    across_subjects: Settings = {"splits": 10, "group": "subject"}
    if "run" not in samples:
        return across_subjects
    group = "acquisition" if "acquisition" in samples else "run"
    subjects = samples.groupby("subject")
    run_counts = subjects[group].nunique()
    is_within = (
        run_counts.min() > 1
        and subjects[get_outcome_column(samples)].nunique().min() > 1
        and has_native_spaces(samples)
    )
    if not is_within and len(subjects) >= MIN_GROUPS:
        return across_subjects
    settings: Settings = {"within": "subject"} if is_within else {}
    is_few = RUN_DIGEST in samples and run_counts.max() <= _MAX_HELD_OUT_RUNS
    if is_few or run_counts.min() < MIN_GROUPS:
        return settings | {"design": "leave_one_out", "group": group}
    return settings | {"splits": 10, "group": group}


def _format_path(path: Path, config: Path) -> str:
    """Return a path relative to ``config`` if the two are likely to be moved together."""
    relative = Path(os.path.relpath(path.resolve(), config.parent.resolve())).as_posix()
    return str(path.resolve()) if relative.startswith("../..") else relative


def _format_settings(settings: Settings, is_surface: bool) -> Iterator[str]:
    for key, value in settings.items():
        line = f"    {key}: {_format_value(value)}"
        comment = _COMMENTS.get(key, "").format(group=settings["group"])
        yield f"{line:<31} # {comment}" if comment else line
    for key, (value, comment) in _SUGGESTIONS.items():
        if key not in settings and (is_surface or key != "mesh"):
            value = value.replace(".nii.gz", "_hemi-L.label.gii") if is_surface else value
            yield f"{f'    # {key}: {value}':<31} # {comment}"


def _format_value(value: Any) -> str:
    """Return YAML's flow style, with quotes around any string that could be another type."""
    match value:
        case dict():
            return (
                f"{{{', '.join(f'{key}: {_format_value(item)}' for key, item in value.items())}}}"
            )
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case "run" | "subject" | "fgl" | "linear" | "leave_one_out" | "acquisition":
            return value
    return json.dumps(value, ensure_ascii=False)


def _check_absent(path: Path) -> None:
    if path.exists():
        raise InputError(
            f"{path} exists already, and was not modified. Move it, or use another directory."
        )


def _describe_samples(samples: pd.DataFrame) -> str:
    n_subjects, is_label = samples["subject"].nunique(), get_outcome_column(samples) == "label"
    outcome = f"{samples['label'].nunique()} classes" if is_label else "a target"
    noun = f"betas from {samples['path'].nunique()} runs" if RUN_DIGEST in samples else "maps"
    return f"{len(samples)} {noun} of {n_subjects} subject{'s' * (n_subjects > 1)}, with {outcome}"
