"""Running a study from Python, through the same workflow as the command."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.core.tsv import read_tsv
from parcelwise.pipeline.config import parse_config
from parcelwise.spaces.image_files import save_image

_TABLE_KEYS = ("table", "test_table")
_RESULT_TABLES = (
    *("summary", "scores", "predictions", "comparisons", "class_scores", "roc", "units"),
    *("learning_curve", "regions", "searchlight/clusters", "samples", "splits"),
)


class StudyTables(SimpleNamespace):
    """A data frame for each table of a study, and the paths ``directory`` and ``report``."""

    def __repr__(self) -> str:
        return f"StudyTables({', '.join(vars(self))})"


def run_study(
    table: PathLike | pd.DataFrame | None = None,
    name: str = "study",
    directory: PathLike = ".",
    cores: int | None = None,
    **settings: Any,
) -> StudyTables:
    """Run one study to its report in ``directory / "results"``, and return its tables.

    Parameters
    ----------
    table : a samples table, or a data frame whose ``path`` holds file names or images
    cores : by default all
    settings : the other keys of a study in the config
    """
    directory = Path(directory).absolute()
    # Checks `name` before it becomes part of a path.
    parse_config({"studies": {name: {"dataset": "demo"}}})
    inputs = directory / ".snakemake" / "parcelwise" / name / "inputs"
    settings = {
        key: value for key, value in ({"table": table} | settings).items() if value is not None
    }
    for key, value in settings.items():
        if key in _TABLE_KEYS and isinstance(value, pd.DataFrame):
            settings[key] = _write_table(value, inputs / f"{key}.tsv")
        elif key in ("mask", "regions") and hasattr(value, "shape"):
            settings[key] = save_image(value, inputs / key)["path"]
    config = json.loads(json.dumps({"studies": {name: settings}}, default=_convert_to_json))
    study = parse_config(config).studies[name]
    # Validation made the paths absolute, so they do not depend on the workflow's directory.
    resolved = study.model_dump(include={*_TABLE_KEYS, "mask", "mesh", "regions", "inference"})
    config["studies"][name] |= {key: resolved[key] for key in resolved.keys() & settings.keys()}
    with open_atomic_output(inputs / "study.json") as temporary_path:
        temporary_path.write_text(json.dumps(config))
    command = [sys.executable, "-m", "parcelwise", "run", f"--configfile={inputs}/study.json"]
    command += ["--cores", str(cores or "all")]
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")
    if process.returncode:
        raise InputError(process.stderr.strip())
    results = directory / "results" / name
    paths = {Path(stem).name: results / f"{stem}.tsv" for stem in _RESULT_TABLES}
    tables = {key: read_tsv(path) for key, path in paths.items() if path.exists()}
    return StudyTables(**tables, directory=results, report=results.with_name("index.html"))


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"A setting is {value!r}, but a config holds only text, numbers and lists.")


def _write_table(table: pd.DataFrame, path: Path) -> str:
    table = table.reset_index(drop=True)
    if "path" in table:
        images = table["path"].items()
        files = (save_image(image, path.with_suffix("") / str(row)) for row, image in images)
        table = table.assign(**pd.DataFrame(files))
    for column in table.filter(["path", "path_right", "events"]):
        table[column] = table[column].map(os.path.abspath, na_action="ignore")
    with open_atomic_output(path) as temporary_path:
        table.to_csv(temporary_path, sep="\t", index=False)
    return str(path)
