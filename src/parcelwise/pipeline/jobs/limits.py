"""The checks that need a study's mask, and so cannot precede its first job."""

__lazy_modules__ = ["pandas", "parcelwise.spaces.units"]

from dataclasses import dataclass

import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.models.registry import ModelSpec
from parcelwise.models.vbk.memory import check_memory_limit
from parcelwise.parcellation.levels import check_levels
from parcelwise.spaces.units import UnitSpaces


@dataclass(frozen=True)
class SizeLimits:
    """Settings that bound the size of a study."""

    levels: list[int]
    within: str | None
    parcel_means: int | None
    models: list[ModelSpec]
    memory_gb: float | None
    needs_geometry: bool

    def check_study(self, samples: pd.DataFrame, spaces: UnitSpaces) -> None:
        """Raise an ``InputError`` if the models do not suit the space, or need too much memory."""
        space = spaces.load_space(next(iter(spaces.masks)))
        if space.feature_noun != "voxel" and (
            names := [m.name for m in self.models if m.needs_grid]
        ):
            raise InputError(
                f"The model '{names[0]}' needs a voxel grid, which surface and CIFTI maps do not "
                "have. Use another model, such as 'fgl3'."
            )
        if self.needs_geometry and not space.has_geometry:
            raise InputError(
                "These surface maps have no mesh, which `fgl`, trees and searchlights need. Set "
                "`mesh`, such as `mesh: fsaverage6` or `mesh: {left: lh.pial, right: rh.pial}`, or "
                "use `models: [linear]` without `searchlight`."
            )
        voxel_counts = spaces.count_features().values()
        check_levels(self.levels, min(voxel_counts))
        sample_count = samples[self.within].value_counts().max() if self.within else len(samples)
        shape = int(sample_count), self.parcel_means or max(voxel_counts)
        for spec in self.models:
            if not spec.is_network:
                required_bytes = spec.estimate_memory_bytes(*shape)
                check_memory_limit(spec.name, required_bytes, *shape, self.memory_gb)
