"""The maps of a study's models that the report shows, and what each kind means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from parcelwise.report.localisation_results import find_analysis
from parcelwise.report.results import StudyResults


@dataclass(frozen=True)
class MapKind:
    """A ``name`` for the viewer, a ``label`` for the colour bar, and its figure's ``caption``."""

    name: str
    label: str
    caption: str


_PATTERN_LABEL = "Pattern (data units)"
# Sign stability is not shown: it would read as a test, but splits share their samples.
MAP_KINDS = {
    "significant_pattern": MapKind(
        "pattern, {threshold}",
        _PATTERN_LABEL,
        "The pattern of {subject}, where the {feature}'s correlation with the outcome has "
        "{threshold}.",
    ),
    "pattern": MapKind(
        "pattern, unthresholded",
        _PATTERN_LABEL,
        "The unthresholded Haufe pattern of {subject}: the change in each {feature} per standard "
        "deviation of the model's output.",
    ),
    "weights": MapKind(
        "weights",
        "Weight",
        "The weights of {subject}: what each {feature} is multiplied by, not where the signal is.",
    ),
    "membership": MapKind(
        "membership",
        "Probability",
        "Under {model}, each {feature}'s probability of being in the class of largest weights.",
    ),
    "weights_sd": MapKind(
        "SD of the weights",
        "SD of the weight",
        "The standard deviation over splits of the weights of {subject}.",
    ),
}


def list_model_maps(results: StudyResults) -> pd.DataFrame:
    """Return the rows of `StudyResults.maps` to show, in the order of `MAP_KINDS`.

    ``title`` names the class, contrast or target. A thresholded pattern has a ``p_path`` and a
    ``threshold``.
    """
    maps = results.maps.assign(title=results.maps["class"], p_path="", threshold="")
    if not results.has_classes:
        maps["title"] = results.target_name
    if results.settings.simulation != "regions":
        maps = maps[maps["kind"] != "weights_sd"]
    if contrast := results.contrast:
        # The two classes' maps differ only in sign.
        maps = maps[(maps["class"] != contrast[1]) | (maps["kind"] == "membership")]
        maps = maps.assign(title=" vs ".join(contrast))
    if analysis := find_analysis(results, "patterns"):
        p_kind = f"pattern_{analysis.correction.p_kind}"
        keys = ["model", "unit", "class"]
        p_paths = maps[maps["kind"] == p_kind].set_index(keys)["path"].rename("p_path")
        patterns = maps[maps["kind"] == "pattern"].drop(columns="p_path")
        significant = patterns.join(p_paths, keys, "inner").assign(
            kind="significant_pattern",
            threshold=analysis.criterion,
        )
        maps = pd.concat([maps, significant], ignore_index=True)
    maps = maps[maps["kind"].isin(MAP_KINDS)]
    return maps.sort_values("kind", key=pd.Index(MAP_KINDS).get_indexer, kind="stable")


def read_model_map(results: StudyResults, row: dict[Any, Any]) -> np.ndarray:
    """Return the values of a row of `list_model_maps`, with NaN where not significant."""
    values = results.read_map(row["path"], row["unit"])
    if not row["p_path"]:
        return values
    # The p-values are stored in single precision.
    alpha = np.float32(results.settings.inference["alpha"])
    return np.where(results.read_map(row["p_path"], row["unit"]) <= alpha, values, np.nan)
