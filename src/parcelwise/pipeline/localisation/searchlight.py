"""The searchlight's maps and cluster tables, from the null distributions of its jobs."""

from collections.abc import Sequence
from pathlib import Path

from parcelwise.core.files import PathLike
from parcelwise.pipeline.localisation.results import (
    MapWriter,
    PrevalenceCounter,
    write_test_settings,
    write_unit_tables,
)
from parcelwise.pipeline.localisation.settings import GROUP, AtlasFiles
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.stats.spatial.clusters import build_cluster_table
from parcelwise.stats.spatial.corrections import Correction
from parcelwise.stats.spatial.null import NullDistribution


def write_searchlight(
    study: StudyData,
    part_directories: Sequence[PathLike],
    correction: Correction,
    atlas: AtlasFiles | None,
    directory: Path,
) -> None:
    writer, prevalence = MapWriter(directory, study.units), PrevalenceCounter(correction.alpha)
    tables = {}
    for unit in study.list_maps(has_group=not study.is_native):
        space = study.load_space(unit)
        null = NullDistribution.load([study.get_null_path(part, unit) for part in part_directories])
        adjacency = space.adjacency if correction.needs_maps else None
        maps = correction.compute_maps(null, space.n_features, adjacency)
        if unit == GROUP:
            maps |= prevalence.compute_maps(maps["score"])
        elif not study.is_native:
            prevalence.add_unit(maps)
        writer.save_maps(space, unit, maps)
        # An empty table would read as a test that found nothing.
        if not null.permutation_count:
            continue
        names = atlas.load_feature_names(space, unit, study.is_native) if atlas else None
        p_values = maps[correction.p_kind]
        table = build_cluster_table(space, maps["score"], p_values, correction.alpha, names)
        tables[unit] = table.rename(columns={"p": correction.p_kind})
    writer.save_index()
    write_test_settings(correction, null.permutation_count, directory)
    if tables:
        write_unit_tables(tables, directory / "clusters.tsv", directory / "unit_clusters.tsv")
