"""What the jobs of the spatial analyses run. They cache scores apart from their correction."""

__lazy_modules__ = [
    "parcelwise.pipeline.localisation.patterns",
    "parcelwise.pipeline.localisation.regions",
    "parcelwise.pipeline.localisation.scoring",
    "parcelwise.pipeline.localisation.searchlight",
    "parcelwise.pipeline.localisation.study",
]

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parcelwise.pipeline.fingerprints import compute_fingerprint
from parcelwise.pipeline.jobs.context import StudyContext
from parcelwise.pipeline.localisation.patterns import (
    PatternTest,
    limit_permutation_count,
    save_pattern_nulls,
)
from parcelwise.pipeline.localisation.regions import define_regions, score_regions, write_regions
from parcelwise.pipeline.localisation.scoring import LocalScorer
from parcelwise.pipeline.localisation.searchlight import write_searchlight
from parcelwise.pipeline.localisation.settings import AtlasFiles, RegionSettings, ScoringSettings
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.pipeline.outputs.cache import CacheEntry
from parcelwise.stats.spatial.corrections import Correction


@dataclass(frozen=True, eq=False)
class LocalisationJobs:
    """A study's settings for the jobs below.

    Attributes
    ----------
    naming_atlas : the atlas that names clusters
    pattern_permutation_count : that of the config, or None to limit the study's
    task_fingerprints : the settings and code of the cache entries "regions" and "patterns"
    """

    context: StudyContext
    correction: Correction
    naming_atlas: AtlasFiles | None
    pattern_permutation_count: int | None
    task_fingerprints: dict[str, str]

    @property
    def _study(self) -> StudyData:
        return StudyData(self.context.preprocessor, self.context.design)

    def _update_entry(
        self, task: str, write_files: Callable[[Path], None], *values: object
    ) -> Path:
        fingerprints = self.task_fingerprints[task], self.context.data_fingerprint
        directory = self.context.directory / "fits" / f".{task}"
        entry = CacheEntry(directory, compute_fingerprint(*fingerprints, *values))
        if not entry.is_current:
            with entry.open_for_update() as temporary_directory:
                write_files(temporary_directory)
        return directory

    def score_searchlight(
        self, settings: ScoringSettings, radius: float, part: str, directory: str
    ) -> None:
        """``part`` is such as "1-of-4"."""
        number, count = map(int, part.split("-of-"))
        scorer = LocalScorer(self._study, settings, Path(directory))
        scorer.score_searchlight(radius, number - 1, count)

    def write_searchlight(self, parts: Sequence[str], directory: str) -> None:
        write_searchlight(self._study, parts, self.correction, self.naming_atlas, Path(directory))

    def decode_regions(
        self, settings: ScoringSettings, regions: RegionSettings, directory: str
    ) -> None:
        study = self._study
        sets = define_regions(study, regions)
        nulls = self._update_entry(
            "regions", lambda path: score_regions(LocalScorer(study, settings, path), sets)
        )
        atlas = None if self.naming_atlas == regions.atlas else self.naming_atlas
        write_regions(study, sets, nulls, self.correction, atlas, Path(directory))

    @property
    def has_fast_pattern_test(self) -> bool:
        """Whether the pattern test is limited by its default budget, and stores no null maps."""
        return self.pattern_permutation_count is None and not self.correction.needs_maps

    def update_pattern_nulls(self) -> tuple[int, Path | None]:
        """Return the number of permutations of the pattern test, and any directory of its nulls."""
        study, correction, count = self._study, self.correction, self.pattern_permutation_count
        if count is None:
            count = limit_permutation_count(study, self.context.permutation_count, correction.alpha)
        if not count:
            return 0, None
        arguments = count, correction.needs_maps
        nulls = self._update_entry(
            "patterns", lambda path: save_pattern_nulls(study, *arguments, path), arguments
        )
        # The stored maps of an earlier cluster correction can take gigabytes.
        for path in [] if correction.needs_maps else nulls.glob("*.f16"):
            path.unlink(missing_ok=True)
        return count, nulls

    @contextmanager
    def open_pattern_test(
        self, names: list[str], directory: Path
    ) -> Iterator[Callable[[str], dict[str, np.ndarray]]]:
        """Yield the `test_patterns` argument of `write_maps`, and then write the cluster table."""
        count, nulls = self.update_pattern_nulls()
        if not nulls:
            yield lambda _: {}
            return
        test = PatternTest(self._study, names, nulls, self.correction, self.naming_atlas)
        yield test.compute_p_maps
        test.write_tables(count, directory)
