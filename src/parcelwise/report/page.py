"""The report: one HTML page that opens offline and links to every result."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from parcelwise import __version__
from parcelwise.core.files import open_atomic_output
from parcelwise.core.names import sort_naturally
from parcelwise.core.tsv import read_tsv
from parcelwise.report.formats import (
    METRIC_NAMES,
    format_interval,
    format_p_value,
    format_percent,
    format_score,
)
from parcelwise.report.localisation import build_context
from parcelwise.report.methods import MethodsSection
from parcelwise.report.results import StudyResults
from parcelwise.report.settings import StudySettings, TableSettings

_STUDY_TABLES = (
    *("summary", "scores", "predictions", "comparisons"),
    *("class_scores", "fits", "splits", "samples"),
)
_SECONDARY_SCORES = {
    "roc_auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "forced_choice": "forced-choice accuracy",
}


def write_page(
    path: Path, studies: dict[str, StudySettings], tables: dict[str, TableSettings]
) -> None:
    """Write the page of the studies and tables whose directories are next to ``path``."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("page_files")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=format_percent, p_value=format_p_value, score=format_score)
    templates.globals.update(format_interval=format_interval)
    page = templates.get_template("page.html").render(
        studies=[
            _build_study_context(StudyResults(path.parent / name, settings)) | {"number": number}
            for number, (name, settings) in enumerate(studies.items(), 1)
        ],
        tables=[_build_table_context(path.parent, *item) for item in tables.items()],
        version=__version__,
    )
    with open_atomic_output(path) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def _to_records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.to_dict("records")


def _build_study_context(results: StudyResults) -> dict[str, Any]:
    settings, summary, read_table = results.settings, results.summary, results.read_table
    files = [f"{name}.tsv" for name in _STUDY_TABLES]
    space = results.load_space(next(iter(results.spaces.masks)))
    files += [path.name for path in space.list_map_files(f"mask{space.map_suffix}")]
    files += ["roc.tsv"] * results.has_classes + ["units.tsv"] * bool(settings.within)
    files += ["masks/"] * results.spaces.is_native
    files += ["learning_curve.tsv"] * bool(settings.train_fractions)
    files += ["checks.tsv"] * (not settings.simulation)
    files += ["searchlight/"] * bool(settings.searchlight) + ["regions/"] * bool(settings.regions)
    files += ["parcellation/"] * bool(settings.tree)
    files += [f"maps/{model}/" for model in results.map_models]
    files += [f"models/{model}/" for model in results.map_models if model in settings.refit_models]
    checks = pd.DataFrame({"flag": []}) if settings.simulation else read_table("checks")
    curve = results.curve.dropna(subset="published") if settings.train_fractions else pd.DataFrame()
    weights = read_table("fits").set_index("model").filter(regex="^share_").dropna(how="all")
    return {
        "name": results.directory.name,
        "synthetic": results.is_synthetic,
        "simulated": bool(settings.simulation),
        "metric": results.metric,
        "curve_metric": results.curve_metric,
        "metric_name": METRIC_NAMES[results.metric],
        "summary": _to_records(summary),
        "settings": settings,
        "feature_noun": space.feature_noun_plural,
        "outcome": _describe_outcome(results),
        "transfer_sides": results.transfer_sides,
        "secondary_scores": {
            key: name for key, name in _SECONDARY_SCORES.items() if key in summary
        },
        "units": _to_records(read_table("units")),
        "has_published": bool(summary["published"].notna().any()),
        "curve": _to_records(curve),
        "comparisons": _to_records(read_table("comparisons")),
        "class_scores": _to_records(read_table("class_scores")),
        "level_weights": {
            model: _average_level_weights(rows) for model, rows in weights.groupby("model")
        },
        "figures": _to_records(read_table("figures/figures")),
        "maps": _to_records(read_table("viewer/maps")),
        "counts": _count_classes(results.samples),
        "flagged": _to_records(checks.dropna(subset="flag")),
        "warnings": list(read_table("figures/warnings")["warning"]),
        "localisation": build_context(results),
        "methods": MethodsSection(results),
        "files": files,
    }


def _describe_outcome(results: StudyResults) -> str:
    if results.contrast:
        return " versus ".join(results.contrast)
    if results.has_classes:
        return f"{results.samples['label'].nunique()} classes"
    return results.settings.target or "the target"


def _average_level_weights(weights: pd.DataFrame) -> dict[str, float]:
    """Average a model's `share_*` columns by level, although parcel counts differ between fits."""
    names = sort_naturally(weights.columns)[::-1]
    levels = weights[names].stack().dropna().rename_axis(["model", "name"]).reset_index(name="mean")
    levels["rank"] = np.concatenate([np.arange(count) for count in weights.count(axis=1)])
    means = levels.groupby("rank").agg({"name": "first", "mean": "mean"})
    return dict(zip(means["name"].str.removeprefix("share_"), means["mean"], strict=True))


def _count_classes(samples: pd.DataFrame) -> list[tuple[str, int, int]]:
    """Return each class with its numbers of maps and subjects."""
    if "label" not in samples:
        return []
    counts = samples.groupby("label")["subject"].agg(["size", "nunique"])
    return list(counts.loc[sort_naturally(counts.index)].itertuples())


def _build_table_context(directory: Path, name: str, settings: TableSettings) -> dict[str, Any]:
    table = read_tsv(directory / "tables" / f"{name}.tsv")
    return asdict(settings) | {
        "name": name,
        "cells": {(row["model"], row["study"]): row for row in _to_records(table)},
        "has_published": bool(table["published"].notna().any()),
    }
