"""The corrected maps of an analysis, and the directory that they are written to."""

__lazy_modules__ = ["parcelwise.stats.prevalence"]

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from parcelwise.core.names import make_file_stems
from parcelwise.core.tsv import write_tsv
from parcelwise.pipeline.localisation.settings import GROUP
from parcelwise.spaces.base import FeatureSpace
from parcelwise.stats.prevalence import estimate_prevalence
from parcelwise.stats.spatial.corrections import Correction

type Maps = dict[str, np.ndarray]


@dataclass(eq=False)
class PrevalenceCounter:
    """For each location, the number of units that were tested, and that were significant."""

    alpha: float
    tested: np.ndarray | int = 0
    significant: np.ndarray | int = 0

    def add_unit(self, maps: Maps) -> None:
        # Uncorrected, as the estimate assumes the false-positive rate `alpha` at each location.
        if "p_value" in maps:
            self.tested = self.tested + ~np.isnan(maps["p_value"])
            self.significant = self.significant + (maps["p_value"] <= self.alpha)

    def compute_maps(self, group_scores: np.ndarray) -> Maps:
        if not np.any(self.tested):
            return {}
        prevalence = estimate_prevalence(self.significant, np.maximum(self.tested, 1), self.alpha)  # type: ignore[arg-type]
        return {"prevalence": np.where(np.isnan(group_scores), np.nan, prevalence)}


@dataclass(eq=False)
class MapWriter:
    """Writes the group's maps to ``directory``, each unit's to a subdirectory, and their index."""

    directory: Path
    units: list[str]
    records: list[Mapping[str, object]] = field(default_factory=list)

    def save_maps(
        self, space: FeatureSpace, unit: str, maps: Maps, level: int | None = None
    ) -> None:
        """Where nothing was scored, as outside the space, a p-value is 1 and any other value 0."""
        stem = "" if unit == GROUP else make_file_stems(self.units)[self.units.index(unit)]
        for kind, values in maps.items():
            is_labels, background = kind == "labels", float(kind.startswith("p_"))
            suffix = space.label_suffix if is_labels else space.map_suffix
            path = Path(stem, f"level{level}_" * bool(level) + kind + suffix)
            if not is_labels:
                values = np.nan_to_num(values, nan=background).astype(np.float32)
            space.save_map(values, self.directory / path, is_labels, background)
            record = {"unit": unit, "level": level, "kind": kind, "path": path.as_posix()}
            self.records.append(record)

    def save_index(self) -> None:
        write_tsv(pd.DataFrame(self.records), self.directory / "maps.tsv")


def write_test_settings(correction: Correction, permutation_count: int, directory: Path) -> None:
    """Record how the p-values in ``directory`` were computed."""
    record = asdict(correction) | {"n_permutations": permutation_count}
    write_tsv(pd.DataFrame([record]), directory / "inference.tsv")


def write_unit_tables(tables: Mapping[str, pd.DataFrame], path: Path, units_path: Path) -> None:
    """Write the units' rows to ``units_path``, and the group's to ``path``; without one, theirs."""
    units = {unit: table for unit, table in tables.items() if unit != GROUP}
    if units:
        write_tsv(concatenate_tables(units, ["unit"]), units_path)
    write_tsv(tables[GROUP] if GROUP in tables else concatenate_tables(units, ["unit"]), path)


def concatenate_tables(tables: Mapping, names: Sequence[str]) -> pd.DataFrame:
    """Stack tables, with their keys in the leading columns ``names``."""
    return pd.concat(tables, names=list(names)).reset_index(list(names))
