"""The permutation test of a study's pattern maps, which is the same for all of its models."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from parcelwise.core.tsv import write_tsv
from parcelwise.decoding.associations import count_contrasts, iter_correlation_blocks
from parcelwise.model_selection.splits import REFIT_SPLIT_ID
from parcelwise.pipeline.localisation.results import Maps, concatenate_tables, write_test_settings
from parcelwise.pipeline.localisation.settings import GROUP, AtlasFiles
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.spaces.base import FeatureSpace
from parcelwise.stats.spatial.clusters import build_cluster_table
from parcelwise.stats.spatial.corrections import Correction
from parcelwise.stats.spatial.null import NullDistribution, get_map_path

# Multiply-adds; under half a second on one core.
_WORK_BUDGET = 1.5e10
# With this many null maxima above the critical value, p is resolved to a tenth of alpha.
_MIN_TAIL_COUNT = 10


def limit_permutation_count(study: StudyData, maximum: int, alpha: float) -> int:
    """Return the hundreds of permutations that fit in the budget, unless alpha needs more."""
    work = study.preprocessor.dataset.matrix.size * count_contrasts(study.classes)
    affordable_count = 100 * int(_WORK_BUDGET / work / 100)
    return min(maximum, max(affordable_count, math.ceil(_MIN_TAIL_COUNT / alpha)))


def save_pattern_nulls(
    study: StudyData, permutation_count: int, stores_maps: bool, directory: Path
) -> None:
    """Test each unit's rows of the final refit, and in a common space all of them together."""
    preprocessor, design = study.preprocessor, study.design
    splits = design.make_splits(preprocessor.dataset.samples, REFIT_SPLIT_ID)
    outcomes = study.draw_outcomes(permutation_count)
    for unit in study.list_maps(has_group=not study.is_native):
        path = study.get_null_path(directory, unit)
        null = NullDistribution.create(
            len(outcomes), is_two_sided=True, map_path=get_map_path(path) if stores_maps else None
        )
        unit_rows = [split.train for split in splits if unit in (split.unit, GROUP)]
        for block in iter_correlation_blocks(preprocessor, unit_rows, design.group, outcomes):
            null.add_block(*block)
        null.save(path)


@dataclass(eq=False)
class PatternTest:
    """Corrects the saved null distributions, and collects the significant clusters.

    ``names`` are the classes, or the target's name. The correction covers all of them.
    """

    study: StudyData
    names: list[str]
    null_directory: Path
    correction: Correction
    atlas: AtlasFiles | None = None
    _tables: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict)

    def compute_p_maps(self, unit: str) -> Maps:
        """Return a unit's (n_names, n_features) corrected p-values by kind."""
        null = NullDistribution.load([self.study.get_null_path(self.null_directory, unit)])
        space, count = self.study.load_space(unit), count_contrasts(self.study.classes)
        adjacency = None
        if self.correction.needs_maps:
            adjacency = sparse.csr_array(sparse.block_diag([space.adjacency] * count))
        maps = self.correction.compute_maps(null, count * space.n_features, adjacency)
        maps = {kind: values.reshape(count, -1) for kind, values in maps.items()}
        if space.has_geometry:
            self._add_clusters(space, unit, maps)
        return {
            kind: np.broadcast_to(
                np.nan_to_num(maps[kind], nan=1), (len(self.names), space.n_features)
            )
            for kind in dict.fromkeys(["p_fwe", self.correction.p_kind])
        }

    def _add_clusters(self, space: FeatureSpace, unit: str, maps: Maps) -> None:
        atlas, correction = self.atlas, self.correction
        regions = atlas.load_feature_names(space, unit, self.study.is_native) if atlas else None
        # The one contrast of two classes is the second.
        names = self.names[-len(maps["score"]) :]
        for name, scores, p in zip(names, maps["score"], maps[correction.p_kind], strict=True):
            table = build_cluster_table(space, scores, p, correction.alpha, regions, is_signed=True)
            self._tables[unit, name] = table.rename(columns={"p": correction.p_kind})

    def write_tables(self, permutation_count: int, directory: Path) -> None:
        """Write the clusters of the units that `compute_p_maps` has tested."""
        write_test_settings(self.correction, permutation_count, directory)
        if self._tables:
            table = concatenate_tables(self._tables, ["unit", "class"])
            is_within = self.study.design.within is not None
            write_tsv(table.iloc[:, int(not is_within) :], directory / "clusters.tsv")
