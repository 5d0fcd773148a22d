"""The figures of a study's maps and parcellation, on any type of space."""

__lazy_modules__ = ["parcelwise.report.surface_figures"]

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components

from parcelwise.parcellation.parcellation import list_label_files
from parcelwise.report.brains import SlicePlotter
from parcelwise.report.charts import plot_feature_rows
from parcelwise.report.colours import ColourScale, colour_labels
from parcelwise.report.figure import ReportFigure
from parcelwise.report.model_maps import MAP_KINDS, list_model_maps, read_model_map
from parcelwise.report.results import StudyResults
from parcelwise.report.surface_figures import can_draw, plot_labels, plot_values
from parcelwise.report.volume_display import load_display
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.units import COMMON_SPACE

_MAX_ROW_COUNT = 32
_MAX_UNIT_ROW_COUNT = 12
_MAX_SPACE_COUNT = 4


def draw_maps(
    results: StudyResults,
    maps: Mapping[str, np.ndarray],
    label: str,
    unit: str = COMMON_SPACE,
    centre: float = 0,
) -> Figure:
    """Draw a row for each (n_features,) map of a unit's space, with one colour bar.

    Parameters
    ----------
    maps : the maps by name. To threshold one, set its other values to NaN.
    label : the quantity and its unit, for the colour bar
    centre : the value of no effect
    """
    scale = ColourScale.from_maps(maps.values(), label, centre)
    if display := load_display(results, results.get_space_key(unit)):
        is_regions = results.settings.simulation == "regions"
        outline = results.read_map("truth.nii.gz") if is_regions else None
        return SlicePlotter(display).plot_values(dict(maps), scale, outline)
    if can_draw(space := results.load_space(unit)):
        return plot_values(space, maps, scale)
    colours = {name: scale.get_colours(values) for name, values in maps.items()}
    return plot_feature_rows(colours, space.feature_noun, scale)


def _draw_labels(results: StudyResults, levels: dict[str, np.ndarray], unit: str) -> Figure:
    if display := load_display(results, unit):
        return SlicePlotter(display).plot_labels(levels)
    if can_draw(space := results.load_space(unit)):
        return plot_labels(space, levels)
    colours = dict(zip(levels, colour_labels(list(levels.values())), strict=True))
    return plot_feature_rows(colours, space.feature_noun)


def describe_underlay(results: StudyResults, unit: str = COMMON_SPACE) -> str:
    """Return the sentences that end the caption of a figure of `draw_maps`."""
    if results.settings.simulation:
        return "The true regions are outlined." * (results.settings.simulation == "regions")
    if not (display := load_display(results, results.get_space_key(unit))):
        has_mesh = results.load_space(unit).has_geometry
        return "The cortex is inflated." if has_mesh else "Set `mesh` to draw on the cortex."
    prefix = f"In the native space of {results.spaces.column} {unit}. " * results.spaces.is_native
    return prefix + display.description


def iter_map_figures(results: StudyResults) -> Iterator[ReportFigure]:
    maps = list_model_maps(results)
    # The VBK paper compares the models' weights on one scale.
    is_compared = results.settings.simulation == "regions"
    for unit, stem in islice(results.spaces.stems.items(), _MAX_SPACE_COUNT):
        drawn_names = set()
        for kind, rows in maps[maps["unit"] == unit].groupby("kind", sort=False):
            prefix = str(kind).removeprefix("significant_")
            # On a shared scale, sparse weights would make diffuse ones invisible.
            if rows["model"].is_unique and (is_compared or kind != "weights"):
                groups = {prefix: rows.set_index(rows["model"])}
            else:
                models = rows.set_index("title").groupby("model", sort=False)
                groups = {f"{prefix}_{model}": model_rows for model, model_rows in models}
            for name, group in groups.items():
                name += f"_{stem}" * bool(stem)
                # A pattern is drawn unthresholded only if no feature is significant.
                if name not in drawn_names and (item := _draw_rows(results, name, group)):
                    drawn_names.add(name)
                    yield item
    if not results.spaces.is_native and len(maps):
        # One model and one class: the viewer has every other.
        rows = maps[(maps["unit"] != COMMON_SPACE) & (maps["kind"] == "pattern")]
        rows = rows.drop_duplicates("unit").set_index("unit", drop=False)
        if item := _draw_rows(results, "unit_patterns", rows, _MAX_UNIT_ROW_COUNT):
            yield item


def _draw_rows(
    results: StudyResults, name: str, rows: pd.DataFrame, max_row_count: int = _MAX_ROW_COUNT
) -> ReportFigure | None:
    """Return the figure of ``rows``, labelled by their index, unless no value would be drawn."""
    shown = rows[:max_row_count].reset_index(names="row_name", allow_duplicates=True)
    records = shown.to_dict("records")
    maps = {record["row_name"]: read_model_map(results, record) for record in records}
    if not any(np.isfinite(values).any() for values in maps.values()):
        return None
    first = records[0]
    kind, unit = MAP_KINDS[first["kind"]], first["unit"]
    subject = first["model"] if shown["model"].nunique() == 1 else "each model"
    if "title" in shown and shown["title"].nunique() == 1:
        subject += f" for {first['title']}"
    sentences = [
        kind.caption.format(
            subject=subject, feature=results.load_space(unit).feature_noun, **first
        ),
        f"Each row is one {results.settings.within}." * (name == "unit_patterns"),
        f"The first {len(shown)} of {len(rows)}." * (len(rows) > len(shown)),
        describe_underlay(results, unit),
    ]
    figure = draw_maps(results, maps, kind.label, unit)
    extrema = _find_extrema(maps, results.load_space(unit))
    return ReportFigure(name, "maps", " ".join(filter(None, sentences)), figure, extrema)


def _find_extrema(maps: dict[str, np.ndarray], space: FeatureSpace) -> pd.DataFrame:
    coordinates = (
        space.coordinates if space.has_geometry else np.full((space.n_features, 3), np.nan)
    )
    rows = [
        (name, extreme, values[index], *coordinates[index])
        for name, values in maps.items()
        if np.isfinite(values).any()
        for extreme, index in (("highest", np.nanargmax(values)), ("lowest", np.nanargmin(values)))
    ]
    return pd.DataFrame(rows, columns=["map", "extreme", "height", "x", "y", "z"])


def iter_parcellation_figures(results: StudyResults) -> Iterator[ReportFigure]:
    settings = results.settings
    if not settings.tree:
        return
    unit, stem = next(iter(results.spaces.stems.items()))
    space = results.load_space(unit)
    paths = list_label_files(results.directory / "parcellation" / stem)
    levels = [space.load_labels(path) for path in paths]
    table = pd.DataFrame(map(_measure_parcels, levels))
    if space.has_geometry:
        adjacency = space.select_features(np.flatnonzero(levels[0])).adjacency
        table["n_islands"] = connected_components(adjacency, directed=False)[0]
    caption = "The true groups." if settings.tree.source == "true_groups" else "The parcellation."
    if settings.tree.source == "training":
        maps = f"the first {settings.within}'s maps" if settings.within else "all maps"
        maps += " on the training side" * bool(results.transfer_sides)
        caption = f"The Ward parcellation of {maps}. Each split used that of its training maps."
    names = [f"{count} parcels" for count in table["n_parcels"]]
    figure = _draw_labels(results, dict(zip(names, levels, strict=True)), unit)
    caption += f" {describe_underlay(results, unit)}" * (not settings.simulation)
    yield ReportFigure("parcellation", "parcellation", caption, figure, table)


def _measure_parcels(labels: np.ndarray) -> dict[str, int | np.integer]:
    sizes = np.bincount(labels)[1:]
    return {
        "n_parcels": len(sizes),
        "smallest": sizes.min(),
        "median": int(np.median(sizes)),
        "largest": sizes.max(),
    }


def draw_simulated_samples(results: StudyResults) -> ReportFigure:
    rows = np.array(np.load(results.directory / "matrix.npy", "r")[:3])
    maps = {f"Sample {number}": row for number, row in enumerate(rows, 1)}
    figure = draw_maps(results, maps, "Value")
    return ReportFigure("examples", "checks", "Synthetic images.", figure, results.samples[:3])
