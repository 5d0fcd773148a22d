"""The settings that the jobs of an analysis receive, in types that need no config validation."""

__lazy_modules__ = ["parcelwise.models.external", "parcelwise.datasets.atlases"]

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parcelwise.datasets.atlases import load_atlas
from parcelwise.models.external import create_external_estimator
from parcelwise.spaces.base import FeatureSpace

TREE_ATLAS = "tree"
SUBJECT_PLACEHOLDER = "{subject}"
# The key of the whole study, or of the mean over its units.
GROUP = ""


@dataclass(frozen=True)
class AtlasFiles:
    """A label image, or with ``SUBJECT_PLACEHOLDER`` one for each unit, and the table of names."""

    path: str
    names_path: str | None

    @property
    def is_per_unit(self) -> bool:
        return SUBJECT_PLACEHOLDER in self.path

    def get_path(self, unit: str) -> str:
        return self.path.replace(SUBJECT_PLACEHOLDER, unit)

    def load(self, space: FeatureSpace, unit: str) -> tuple[np.ndarray, dict[int, str]]:
        return load_atlas(space, self.get_path(unit), self.names_path)

    def load_feature_names(
        self, space: FeatureSpace, unit: str, is_native: bool
    ) -> np.ndarray | None:
        """Return each feature's region name, or None if the atlas is not in the unit's space."""
        if unit == GROUP if self.is_per_unit else is_native:
            return None
        labels, names = self.load(space, unit)
        return np.array([names.get(label, "") for label in labels.tolist()], object)


@dataclass(frozen=True)
class ScoringSettings:
    """What determines the scores of an analysis and their permutation distribution.

    Attributes
    ----------
    estimator, parameters : a closed-form estimator's name, or an import path and its arguments
    stores_maps : whether a cluster correction needs each permutation's map
    """

    estimator: str
    parameters: dict[str, Any]
    split_count: int
    permutation_count: int
    stores_maps: bool = False

    @property
    def is_external(self) -> bool:
        return "." in self.estimator

    def create_estimator(self, seed: int = 0) -> Any:
        if not self.is_external:
            return self.estimator
        return create_external_estimator(self.estimator, self.parameters, seed)


@dataclass(frozen=True)
class RegionSettings:
    """The regions of ``atlas``, or else the parcels of a tree.

    Attributes
    ----------
    levels : the parcel counts at which a Ward tree of all maps is cut
    parcellation : a directory of label images that replaces that tree
    """

    atlas: AtlasFiles | None
    levels: list[int] | None = None
    parcellation: Path | None = None
