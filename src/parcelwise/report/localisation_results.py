"""Reading the results of a searchlight, a region analysis or the test of the patterns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from parcelwise.report.results import StudyResults
from parcelwise.stats.spatial.corrections import Correction

_CRITERIA = {
    "max_statistic": "FWE-corrected p",
    "cluster_mass": "cluster-level FWE-corrected p",
    "tfce": "TFCE FWE-corrected p",
    "fdr": "FDR-corrected p",
}


@dataclass(frozen=True, eq=False)
class SpatialAnalysis:
    """The results in ``directory``, which is relative to the study's."""

    results: StudyResults
    directory: str

    @cached_property
    def _settings(self) -> dict[Any, Any]:
        return self.results.read_table(f"{self.directory}/inference").to_dict("records")[0]

    @property
    def permutation_count(self) -> int:
        return self._settings["n_permutations"]

    @property
    def correction(self) -> Correction:
        return Correction(
            *(self._settings[key] for key in ("method", "alpha", "cluster_threshold"))
        )

    @property
    def criterion(self) -> str:
        return f"{_CRITERIA[self.correction.method]} ≤ {self.correction.alpha:g}"

    @cached_property
    def maps(self) -> pd.DataFrame:
        """The ``path`` in the study of each map, by ``unit``, ``level`` (or 0) and ``kind``."""
        table = self.results.read_table(f"{self.directory}/maps")
        table["level"] = table["level"].fillna(0).astype(int)
        return table.assign(path=f"{self.directory}/" + table["path"])

    def get_path(self, kind: str, unit: str, level: int = 0) -> str | None:
        keys = self.maps[["kind", "unit", "level"]]
        return next(iter(self.maps["path"][(keys == (kind, unit, level)).all(axis=1)]), None)

    def read_map(
        self, kind: str, unit: str, level: int = 0, is_thresholded: bool = False
    ) -> np.ndarray:
        """Return NaN where nothing was scored or, if ``is_thresholded``, nothing is significant."""

        def read_kind(name: str) -> np.ndarray:
            return self.results.read_map(str(self.get_path(name, unit, level)), unit)

        is_shown = read_kind("score") != 0
        if is_thresholded:
            # The p-values are stored in single precision.
            is_shown = read_kind(self.correction.p_kind) <= np.float32(self.correction.alpha)
        return np.where(is_shown, read_kind(kind), np.nan)


def find_analysis(results: StudyResults, key: str) -> SpatialAnalysis | None:
    """Return the analysis "searchlight", "regions" or "patterns", if the study ran it."""
    if key != "patterns":
        return SpatialAnalysis(results, key) if getattr(results.settings, key) else None
    models = results.maps["model"][results.maps["kind"] == "pattern_p_fwe"]
    return SpatialAnalysis(results, f"maps/{models.iloc[0]}") if len(models) else None
