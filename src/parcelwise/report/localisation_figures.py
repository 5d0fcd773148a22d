"""The figures and viewer maps of searchlights and regions."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from parcelwise.report.figure import (
    COLOURS,
    GREY,
    ReportFigure,
    ViewerMap,
    create_figure,
    truncate_label,
)
from parcelwise.report.formats import METRIC_NAMES, join_words
from parcelwise.report.localisation_results import SpatialAnalysis, find_analysis
from parcelwise.report.map_figures import describe_underlay, draw_maps
from parcelwise.report.results import StudyResults

_MAX_UNIT_ROW_COUNT, _MAX_NATIVE_FIGURE_COUNT, _MAX_RANKED_COUNT = 12, 4, 30


def _get_scale(results: StudyResults) -> tuple[str, int, float]:
    """Return the label of a score, the factor by which it is shown, and chance after that."""
    if results.has_classes:
        return f"{METRIC_NAMES[results.metric]} (%)", 100, 100 / results.samples["label"].nunique()
    return METRIC_NAMES[results.metric], 1, 0


def iter_figures(results: StudyResults) -> Iterator[ReportFigure]:
    if searchlight := find_analysis(results, "searchlight"):
        yield from _iter_map_figures(searchlight)
    if regions := find_analysis(results, "regions"):
        yield _draw_ranking(regions)
        yield from _iter_map_figures(regions)


def _iter_map_figures(analysis: SpatialAnalysis) -> Iterator[ReportFigure]:
    results, name = analysis.results, analysis.directory
    scores = analysis.maps[analysis.maps["kind"] == "score"]
    is_group, within = scores["unit"] == "", results.settings.within
    subject = "The searchlight's score" if name == "searchlight" else "Each region's score"
    if is_group.any():
        mean = f", averaged over {within}s" * bool(within)
        yield _draw_scores(analysis, name, subject + mean, scores[is_group])
    if results.spaces.is_native:
        for index, unit in enumerate(scores["unit"].unique()[:_MAX_NATIVE_FIGURE_COUNT], 1):
            yield _draw_scores(analysis, f"{name}_{index}", subject, scores[scores["unit"] == unit])
    elif within:
        rows = scores[~is_group].drop_duplicates("unit", keep="last")
        count = (
            f"the first {_MAX_UNIT_ROW_COUNT} "
            if len(rows) > _MAX_UNIT_ROW_COUNT
            else "each of the "
        )
        subject += f" in {count}{within}s"
        yield _draw_scores(analysis, f"{name}_units", subject, rows[:_MAX_UNIT_ROW_COUNT])
        if analysis.get_path("prevalence", "") and name == "searchlight":
            yield from _iter_prevalence_figure(analysis)


def _draw_scores(
    analysis: SpatialAnalysis, name: str, subject: str, rows: pd.DataFrame
) -> ReportFigure:
    """Draw the significant scores of ``rows``; if there are none, all scores."""
    results, (label, factor, chance) = analysis.results, _get_scale(analysis.results)
    keys = list(zip(rows["unit"], rows["level"], strict=True))
    titles = [
        ", ".join(filter(None, [unit, level and f"{level} parcels"])) or analysis.directory.title()
        for unit, level in keys
    ]

    def read_maps(is_thresholded: bool) -> list[np.ndarray]:
        maps = [factor * analysis.read_map("score", *key, is_thresholded) for key in keys]
        # NaN would select the opaque colours of a thresholded map.
        return maps if is_thresholded else [np.nan_to_num(values, nan=chance) for values in maps]

    if not analysis.permutation_count:
        maps, caption = read_maps(False), f"{subject}, unthresholded and not tested."
    elif np.isfinite(maps := read_maps(True)).any():
        caption = f"{subject}, where {analysis.criterion}."
        if not (is_shown := np.isfinite(maps).any(axis=1)).all():
            caption += f" Nothing survives in {join_words(compress(titles, ~is_shown))}."
            titles, maps = list(compress(titles, is_shown)), list(compress(maps, is_shown))
            rows = rows[is_shown]
    else:
        maps, caption = read_maps(False), f"{subject}, unthresholded: nothing survives correction."
    figure = draw_maps(results, dict(zip(titles, maps, strict=True)), label, keys[0][0], chance)
    caption += f" {describe_underlay(results, keys[0][0])}"
    table = rows.assign(n_shown=np.isfinite(maps).sum(axis=1))
    return ReportFigure(name, analysis.directory, caption, figure, table)


def _iter_prevalence_figure(analysis: SpatialAnalysis) -> Iterator[ReportFigure]:
    results, values = analysis.results, 100 * analysis.read_map("prevalence", "", 0, True)
    if np.isfinite(values).any():
        caption = (
            f"The estimated proportion of {results.settings.within}s in the population with an "
            f"effect, where the group's {analysis.criterion}. {describe_underlay(results)}"
        )
        figure = draw_maps(results, {"Prevalence": values}, "Prevalence (%)")
        table = pd.Series(values, name="prevalence").describe().reset_index(name="percent")
        yield ReportFigure("prevalence", analysis.directory, caption, figure, table)


def _draw_ranking(analysis: SpatialAnalysis) -> ReportFigure:
    regions = analysis.results.read_table("regions")
    shown = regions.nlargest(_MAX_RANKED_COUNT, "score")
    caption = f"The {len(shown)} highest scores of {len(regions):,} regions."
    return ReportFigure("regions_ranked", "regions", caption, _plot_ranking(analysis, shown), shown)


def _plot_ranking(analysis: SpatialAnalysis, regions: pd.DataFrame) -> Figure:
    label, factor, chance = _get_scale(analysis.results)
    figure = create_figure(7, 1 + 0.19 * len(regions))
    axes, positions = figure.add_subplot(), np.arange(len(regions))
    scores, correction = factor * regions["score"].to_numpy(), analysis.correction
    p_values = regions.reindex(columns=[correction.p_kind]).to_numpy().ravel()
    is_significant = p_values <= correction.alpha
    other_name = "Not significant" if analysis.permutation_count else "Not tested"
    for is_member, colour, name in (
        (is_significant, COLOURS[1], analysis.criterion),
        (~is_significant, GREY, other_name),
    ):
        if is_member.any():
            axes.hlines(positions[is_member], chance, scores[is_member], colour, lw=1, alpha=0.5)
            axes.plot(scores[is_member], positions[is_member], "o", color=colour, label=name)
    axes.axvline(chance, color=GREY, ls="--", lw=1, label="Chance")
    names = regions.filter(["unit", "name"]).astype(str).agg(": ".join, axis=1)
    if "level" in regions and "x" in regions:
        names += [f" at {x:z.0f}, {y:z.0f}, {z:z.0f}" for x, y, z in regions[[*"xyz"]].to_numpy()]
    axes.set_yticks(positions, [truncate_label(name, 44) for name in names])
    axes.set(xlabel=label, ylim=(len(regions) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=3)
    return figure


def iter_viewer_maps(results: StudyResults) -> Iterator[ViewerMap]:
    label, factor, chance = _get_scale(results)
    for analysis in filter(None, (find_analysis(results, k) for k in ("searchlight", "regions"))):
        scores = analysis.maps[analysis.maps["kind"] == "score"]
        # The group comes first.
        for row in scores.sort_values("unit", key=lambda u: u != "", kind="stable").to_dict(
            "records"
        ):
            unit, level = row["unit"], row["level"]
            title = analysis.directory + f", {level} parcels" * bool(level)
            for is_thresholded in [True] * bool(analysis.permutation_count) + [False]:
                values = factor * analysis.read_map("score", unit, level, is_thresholded)
                if np.isfinite(values).any():
                    values = values if is_thresholded else np.nan_to_num(values, nan=chance)
                    threshold = analysis.criterion if is_thresholded else "unthresholded"
                    yield ViewerMap(
                        f"{title}: {threshold}", values, label, row["path"], unit, chance
                    )
