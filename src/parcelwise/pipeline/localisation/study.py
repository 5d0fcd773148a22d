"""The units, spaces and permutations that all spatial tests of a study share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from parcelwise.core.files import PathLike
from parcelwise.decoding.null_outcomes import draw_null_outcomes
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Design
from parcelwise.pipeline.localisation.settings import GROUP
from parcelwise.spaces.base import FeatureSpace


@dataclass(frozen=True, eq=False)
class StudyData:
    preprocessor: Preprocessor
    design: Design

    @property
    def is_native(self) -> bool:
        return self.preprocessor.dataset.spaces.is_native

    @property
    def classes(self) -> list[str] | None:
        return self.preprocessor.dataset.outcome[1]

    @cached_property
    def units(self) -> list[str]:
        """The units that are decoded separately; without `within`, only ``GROUP``."""
        return list(self.design.get_units(self.preprocessor.dataset.samples))

    def list_maps(self, has_group: bool) -> list[str]:
        """Return the keys of an analysis's maps: the units, and last any group."""
        return list(dict.fromkeys([*self.units, *[GROUP] * has_group]))

    def load_space(self, unit: str) -> FeatureSpace:
        return self.preprocessor.dataset.spaces.load_space(unit if self.is_native else GROUP)

    def draw_outcomes(self, permutation_count: int) -> np.ndarray:
        """Return the observed outcome, followed by its permutations."""
        permuted = draw_null_outcomes(self.preprocessor, self.design, permutation_count)
        return np.vstack([self.preprocessor.dataset.outcome[0], permuted])

    def get_null_path(self, directory: PathLike, unit: str) -> Path:
        name = "group" if unit == GROUP else f"unit-{self.units.index(unit)}"
        return Path(directory, f"{name}.npz")
