"""The regions of an atlas or a tree: their definition, their scores and their table."""

__lazy_modules__ = ["parcelwise.parcellation.parcels", "parcelwise.parcellation.parcellation"]

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import take_rows
from parcelwise.parcellation.parcellation import Parcellation, list_label_files
from parcelwise.parcellation.parcels import compute_ward_parcels
from parcelwise.pipeline.localisation.results import (
    MapWriter,
    PrevalenceCounter,
    write_test_settings,
    write_unit_tables,
)
from parcelwise.pipeline.localisation.scoring import LocalScorer
from parcelwise.pipeline.localisation.settings import GROUP, AtlasFiles, RegionSettings
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.spaces.base import FeatureSpace
from parcelwise.stats.prevalence import compute_prevalence_interval
from parcelwise.stats.spatial.clusters import format_overlap
from parcelwise.stats.spatial.corrections import Correction
from parcelwise.stats.spatial.null import NullDistribution


@dataclass(frozen=True, eq=False)
class RegionSet:
    """The regions of one unit.

    Attributes
    ----------
    table : the ``region`` label and ``name`` of each region; for a tree, also its ``level``
    indices : (n_levels, n_features) each feature's row of ``table``, or -1. None for a group whose
        units have separate atlases.
    """

    table: pd.DataFrame
    indices: np.ndarray | None

    @classmethod
    def from_parcels(cls, parcels: Parcellation, columns: np.ndarray, feature_count: int) -> Self:
        """``parcels`` label the features ``columns``. A level is named by its number of parcels."""
        levels = {int(labels.max()) + 1: labels for labels in reversed(parcels)}
        indices, rows = np.full((len(levels), feature_count), -1), list[tuple[int, int, str]]()
        for level_indices, (level, labels) in zip(indices, levels.items(), strict=True):
            level_indices[columns] = len(rows) + labels
            rows += [(level, label, f"parcel {label} of {level}") for label in range(1, level + 1)]
        return cls(pd.DataFrame(rows, columns=["level", "region", "name"]), indices)

    def build_membership(self) -> sparse.csr_array:
        indices = np.asarray(self.indices)
        is_member = indices >= 0
        pairs = indices[is_member], np.nonzero(is_member)[1]
        shape = len(self.table), indices.shape[1]
        return sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape)


def define_regions(study: StudyData, settings: RegionSettings) -> dict[str, RegionSet]:
    """Return the regions of each unit, and of the group if they correspond between units."""
    if settings.atlas:
        sets = _load_atlas_regions(study, settings.atlas)
    else:
        keys = study.units if study.is_native else [GROUP]
        sets = {key: _cut_tree_regions(study, key, settings) for key in keys}
    return sets | {unit: sets[unit if unit in sets else GROUP] for unit in study.units}


def _load_atlas_regions(study: StudyData, atlas: AtlasFiles) -> dict[str, RegionSet]:
    """Equal labels in the atlases of different units are the same region."""
    if study.is_native and not atlas.is_per_unit:
        raise InputError(
            f"Each {study.design.within}'s maps are in a different native space, so the atlas "
            f"{atlas.path} cannot match them all. Give each its own, as in `regions: "
            "'atlases/{subject}.nii.gz'`, or use `regions: tree`."
        )
    keys = study.units if atlas.is_per_unit else [GROUP]
    atlases = {key: atlas.load(study.load_space(key), key) for key in keys}
    names = dict(sorted(item for _, names in atlases.values() for item in names.items()))
    table = pd.DataFrame({"region": list(names), "name": list(names.values())})
    return {GROUP: RegionSet(table, None)} | {
        key: RegionSet(table, pd.Index(table["region"]).get_indexer(labels)[None])
        for key, (labels, _) in atlases.items()
    }


def _cut_tree_regions(study: StudyData, unit: str, settings: RegionSettings) -> RegionSet:
    dataset, space = study.preprocessor.dataset, study.load_space(unit)
    if settings.parcellation:
        parcels = Parcellation.load(list_label_files(settings.parcellation), space)
        return RegionSet.from_parcels(parcels, np.arange(space.n_features), space.n_features)
    rows = np.flatnonzero(dataset.spaces.get_units(dataset.samples) == unit)
    features = study.preprocessor.fit(rows)
    X = take_rows(features.X, rows)
    # The random projection of the maps could round differently with more threads.
    with threadpool_limits(1):
        parcels = compute_ward_parcels(X, features.space, settings.levels, study.design.seed)
    return RegionSet.from_parcels(parcels, X.columns, space.n_features)


def score_regions(scorer: LocalScorer, sets: dict[str, RegionSet]) -> None:
    memberships = {unit: sets[unit].build_membership() for unit in scorer.study.units}
    scorer.score_regions(memberships, has_group=GROUP in sets)


def write_regions(
    study: StudyData,
    sets: dict[str, RegionSet],
    null_directory: Path,
    correction: Correction,
    atlas: AtlasFiles | None,
    directory: Path,
) -> None:
    """Write the maps to ``directory``, and the table beside it, with the suffix ``.tsv``.

    The table lists each region's overlap with any ``atlas``.
    """
    writer, prevalence = MapWriter(directory, study.units), PrevalenceCounter(correction.alpha)
    tables = {}
    for unit in study.list_maps(has_group=GROUP in sets):
        regions = sets[unit]
        null = NullDistribution.load([study.get_null_path(null_directory, unit)])
        values = correction.compute_maps(null, len(regions.table))
        if unit == GROUP:
            values |= prevalence.compute_maps(values["score"])
        elif GROUP in sets:
            prevalence.add_unit(values)
        if regions.indices is None:
            sizes = [np.diff(sets[name].build_membership().indptr) for name in study.units]
            table = regions.table.assign(n_features=np.mean(sizes, axis=0).round().astype(int))
        else:
            space = study.load_space(unit)
            names = atlas.load_feature_names(space, unit, study.is_native) if atlas else None
            table = _describe_regions(regions, space, names)
            _save_maps(writer, space, unit, regions, values)
        table = table.assign(**values)
        if "prevalence" in values:
            table[["prevalence_low", "prevalence_high"]] = np.round(
                _compute_intervals(prevalence), 7
            )
        tables[unit] = table.dropna(subset="score").sort_values(
            "score", ascending=False, kind="stable"
        )
    writer.save_index()
    method = "max_statistic" if correction.needs_maps else correction.method
    write_test_settings(replace(correction, method=method), null.permutation_count, directory)
    write_unit_tables(tables, directory.with_suffix(".tsv"), directory / "unit_regions.tsv")


def _describe_regions(
    regions: RegionSet, space: FeatureSpace, names: np.ndarray | None
) -> pd.DataFrame:
    membership = regions.build_membership()
    table = regions.table.assign(n_features=np.diff(membership.indptr))
    if space.has_geometry:
        sizes = np.maximum(np.diff(membership.indptr), 1)[:, None]
        table[[*"xyz"]] = (membership @ space.coordinates / sizes).round(1)
    if names is not None:
        members = np.split(names[membership.indices], membership.indptr[1:-1])
        table["regions"] = list(map(format_overlap, members))
    return table


def _save_maps(
    writer: MapWriter,
    space: FeatureSpace,
    unit: str,
    regions: RegionSet,
    values: dict[str, np.ndarray],
) -> None:
    labels = np.append(regions.table["region"], 0).astype(np.int32)
    for indices in np.asarray(regions.indices):
        level = regions.table["level"].iloc[indices.max()] if "level" in regions.table else None
        # Index -1 selects the appended value.
        maps = {kind: np.append(column, np.nan)[indices] for kind, column in values.items()}
        writer.save_maps(space, unit, maps | {"labels": labels[indices]}, level)


def _compute_intervals(prevalence: PrevalenceCounter) -> list[tuple[float, float]]:
    counts = list(zip(*np.array([prevalence.significant, prevalence.tested]).tolist(), strict=True))
    intervals = {
        (k, n): compute_prevalence_interval(k, n, prevalence.alpha) for k, n in set(counts)
    }
    return [intervals[pair] for pair in counts]
