"""Reading the result files of a study."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from parcelwise.core.tsv import concatenate_tsv_files, read_tsv
from parcelwise.datasets.samples import NO_GROUP, encode_outcome, load_samples
from parcelwise.model_selection.splits import get_train_fraction
from parcelwise.report.formats import join_words
from parcelwise.report.settings import StudySettings
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.formats import find_space_file
from parcelwise.spaces.units import COMMON_SPACE, UnitSpaces
from parcelwise.stats.published import add_published_scores
from parcelwise.stats.scores import get_paper_metric, get_primary_metric


@dataclass(eq=False)
class StudyResults:
    """A study's directory, and the settings that determine which of its files are current."""

    directory: Path
    settings: StudySettings

    def read_table(self, name: str) -> pd.DataFrame:
        return read_tsv(self.directory / f"{name}.tsv")

    @cached_property
    def samples(self) -> pd.DataFrame:
        return load_samples(self.directory / "samples.tsv")

    @property
    def metric(self) -> str:
        return get_primary_metric(self.samples)

    @property
    def has_classes(self) -> bool:
        return "label" in self.samples

    @property
    def target_name(self) -> str:
        return self.settings.target or "target"

    @cached_property
    def contrast(self) -> tuple[str, str] | None:
        """The positive and the negative class, if there are two."""
        if not self.has_classes or len(classes := encode_outcome(self.samples)[1] or []) != 2:
            return None
        positive = self.read_table("summary").get("positive_class", classes[1:])[0]
        return (classes[0], classes[1]) if positive == classes[0] else (classes[1], classes[0])

    @property
    def curve_metric(self) -> str:
        """The metric of learning curves and sweeps: the paper's, if the study reproduces one."""
        return get_paper_metric(self.samples) if self.settings.published else self.metric

    @cached_property
    def spaces(self) -> UnitSpaces:
        return UnitSpaces.load(find_space_file(self.directory))

    @property
    def is_synthetic(self) -> bool:
        return bool(self.settings.simulation) or self.settings.dataset == "demo"

    @property
    def group_name(self) -> str:
        """The noun for a held-out group."""
        group = self.settings.group
        return "sample" if group == NO_GROUP or self.settings.simulation == "voronoi" else group

    @cached_property
    def split_count(self) -> int:
        return self.read_table("splits")["split"].nunique()

    @property
    def transfer_sides(self) -> tuple[str, str] | None:
        """Phrases for the training and the test maps, if they are of different kinds."""
        if self.settings.test_table:
            counts = self.samples["source_table"].value_counts()
            return (
                f"the {counts['table']:,} maps of one cohort",
                f"the {counts['test_table']:,} maps of an independent cohort",
            )
        if not (transfer := self.settings.transfer):
            return None
        train, test = map(join_words, (transfer.train, transfer.test))
        prefix = f"{transfer.column} " * (transfer.column != "label")
        return prefix + train, prefix + test

    @cached_property
    def summary(self) -> pd.DataFrame:
        table, fraction = self.read_table("summary"), get_train_fraction(self.settings.test_size)
        published = pd.Series([self._get_published(model, fraction) for model in table["model"]])
        std_column = "accuracy_sd" if self.has_classes else "sd"
        return add_published_scores(table, get_paper_metric(self.samples), published, std_column)

    @cached_property
    def nulls(self) -> pd.DataFrame:
        models = self.settings.permutation_models
        paths = (self.directory / f"permutations/{name}.tsv" for name in models)
        # The file of a model whose test was skipped has only a header.
        return concatenate_tsv_files(paths).infer_objects()

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The mean and standard deviation over splits at each point of the learning curve."""
        points = self.read_table("learning_curve").groupby(["model", "fraction"], sort=False)
        columns = {self.curve_metric: (self.curve_metric, "mean"), "sd": (self.curve_metric, "std")}
        if self.has_classes:
            columns |= {"lowest_f1": ("lowest_f1", "mean"), "lowest_f1_sd": ("lowest_f1", "std")}
        table = points.agg(**columns).reset_index()
        published = table["model"].combine(table["fraction"], self._get_published).astype(float)
        return add_published_scores(table, self.curve_metric, published)

    def _get_published(self, model: str, fraction: float) -> float:
        return self.settings.published.get(model, {}).get(fraction, np.nan)

    @cached_property
    def maps(self) -> pd.DataFrame:
        """The ``model``, ``unit``, ``class``, ``kind`` and ``path`` of each map in the study."""
        tables = [pd.DataFrame(columns=["model", "unit", "class", "kind", "path"])]
        for model in self.settings.map_models:
            table = self.read_table(f"maps/{model}/maps")
            tables.append(table.assign(model=model, path=f"maps/{model}/" + table["path"]))
        return pd.concat(tables, ignore_index=True).fillna({"unit": COMMON_SPACE})

    @property
    def map_models(self) -> list[str]:
        """The models that have maps. An external estimator may prove not to be affine."""
        return list(self.maps["model"].unique())

    def get_space_key(self, unit: str) -> str:
        return unit if self.spaces.is_native else COMMON_SPACE

    def load_space(self, unit: str = COMMON_SPACE) -> FeatureSpace:
        return _load_space(self, self.get_space_key(unit))

    def read_map(self, path: str, unit: str = COMMON_SPACE) -> np.ndarray:
        """Return the read-only (n_features,) values of a map at ``path`` within the study."""
        return _read_map(self.load_space(unit), self.directory / path)

    def find_used_features(self, unit: str = COMMON_SPACE) -> np.ndarray:
        """Return whether the models used each feature of a unit's space. They exclude air."""
        maps = self.maps
        maps = maps[(maps["unit"] == self.get_space_key(unit)) & (maps["kind"] == "pattern")]
        is_used = np.zeros(self.load_space(unit).n_features, bool)
        for path in maps.drop_duplicates("model")["path"]:
            is_used |= self.read_map(path, unit) != 0
        return is_used if is_used.any() else ~is_used


@lru_cache(maxsize=8)
def _load_space(results: StudyResults, space_key: str) -> FeatureSpace:
    return results.spaces.load_space(space_key)


@lru_cache(maxsize=128)
def _read_map(space: FeatureSpace, path: Path) -> np.ndarray:
    """The figures and the viewer show the same maps."""
    values = space.load_map(path)
    values.flags.writeable = False
    return values
