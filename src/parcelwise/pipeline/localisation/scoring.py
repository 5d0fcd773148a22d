"""Decoding every location of every unit under each permutation, and averaging over the units."""

__lazy_modules__ = ["parcelwise.decoding.local.engine"]

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from parcelwise.core.matrix import iter_slices
from parcelwise.decoding.local.engine import LocalDecoder
from parcelwise.model_selection.splits import Split
from parcelwise.pipeline.localisation.settings import GROUP, ScoringSettings
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.stats.spatial.null import NullDistribution, get_map_path

# A mean over fewer units has a larger variance, and would dominate the null maxima.
_MIN_UNIT_FRACTION = 0.9
_GROUP_SUM_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class LocalScorer:
    """Saves the null distributions of an analysis in ``directory``."""

    study: StudyData
    settings: ScoringSettings
    directory: Path

    @cached_property
    def _splits(self) -> dict[str, list[Split]]:
        # Splits that are stratified by the true target favour it over its permutations.
        design = replace(self.study.design, stratifies_targets=False)
        samples = self.study.preprocessor.dataset.samples
        splits = defaultdict(list)
        for index in range(design.count_splits(samples, self.settings.split_count)):
            for split in design.make_splits(samples, str(index)):
                splits[split.unit].append(split)
        return splits

    @cached_property
    def _outcomes(self) -> np.ndarray:
        return self.study.draw_outcomes(self.settings.permutation_count)

    def score_searchlight(self, radius: float, part: int = 0, part_count: int = 1) -> None:
        """Score one of ``part_count`` contiguous ranges of each space's centres."""
        has_group = not self.study.is_native
        for decoders in self._iter_decoders(has_group):
            spheres = self.study.load_space(next(iter(decoders))).find_neighborhoods(radius)
            is_centre = {unit: decoder.covered_features for unit, decoder in decoders.items()}
            centres = np.flatnonzero(np.any(list(is_centre.values()), axis=0))
            centres = np.array_split(centres, part_count)[part]
            self._score_locations(
                decoders, dict.fromkeys(decoders, spheres), centres, is_centre, has_group
            )

    def score_regions(self, memberships: Mapping[str, sparse.csr_array], has_group: bool) -> None:
        """Score each unit's (n_regions, n_features) regions, which correspond if ``has_group``."""
        for decoders in self._iter_decoders(has_group):
            regions = np.arange(memberships[next(iter(decoders))].shape[0])
            is_scored = dict.fromkeys(decoders, np.ones(len(regions), bool))
            self._score_locations(decoders, memberships, regions, is_scored, has_group)

    def _iter_decoders(self, has_group: bool) -> Iterator[dict[str, LocalDecoder]]:
        """Yield the decoders of all units together, or without a group one at a time."""
        preprocessor, design = self.study.preprocessor, self.study.design
        groups = design.get_groups(preprocessor.dataset.samples)
        estimator = self.settings.create_estimator(design.seed)
        for units in [self.study.units] if has_group else [[unit] for unit in self.study.units]:
            yield {
                unit: LocalDecoder.from_study(preprocessor, self._splits[unit], groups, estimator)
                for unit in units
            }

    def _create_null(self, unit: str) -> NullDistribution:
        path, classes = self.study.get_null_path(self.directory, unit), self.study.classes
        map_path = get_map_path(path) if self.settings.stores_maps else None
        chance = 1 / len(classes) if classes else 0
        return NullDistribution.create(len(self._outcomes), chance, map_path=map_path)

    def _score_locations(
        self,
        decoders: Mapping[str, LocalDecoder],
        memberships: Mapping[str, sparse.csr_array],
        locations: np.ndarray,
        is_scored: Mapping[str, np.ndarray],
        has_group: bool,
    ) -> None:
        """Save the null distribution of each unit, and with ``has_group`` of their mean.

        Units are permuted independently, so each row of the mean combines one permutation of
        each unit (Stelzer et al. 2013, NeuroImage 65:69).
        """
        has_group, row_count = has_group and GROUP not in decoders, len(self._outcomes)
        nulls = {unit: self._create_null(unit) for unit in [*decoders, *[GROUP] * has_group]}
        for chunk in iter_slices(len(locations), 4 * row_count * has_group, _GROUP_SUM_BYTES):
            chunk_locations = locations[chunk]
            sums = np.zeros((len(chunk_locations), row_count * has_group), np.float32)
            counts = np.zeros(len(chunk_locations), np.float32)
            for unit, decoder in decoders.items():
                indices = np.flatnonzero(is_scored[unit][chunk_locations])
                membership = memberships[unit][chunk_locations[indices]]
                for block, scores in decoder.iter_scores(membership, self._outcomes):
                    nulls[unit].add_block(chunk_locations[indices[block]], scores.T)
                    if has_group:
                        has_score = ~np.isnan(scores[:, 0])
                        sums[indices[block][has_score]] += scores[has_score]
                        counts[indices[block][has_score]] += 1
            covered = np.flatnonzero(counts >= _MIN_UNIT_FRACTION * len(decoders))
            for rows in iter_slices(len(covered), 32 * row_count):
                means = sums[covered[rows]] / counts[covered[rows], None]
                nulls[GROUP].add_block(chunk_locations[covered[rows]], means.T)
        for unit, null in nulls.items():
            null.save(self.study.get_null_path(self.directory, unit))
