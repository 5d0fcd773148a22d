"""Charts of scores and predictions."""

import math
from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from parcelwise.report.colours import BACKGROUND_LEVEL, ColourScale
from parcelwise.report.figure import COLOURS, GREY, create_figure, truncate_label
from parcelwise.report.formats import DECIMAL_METRICS, METRIC_NAMES, format_score

_MAX_ANNOTATED_CLASSES, _MAX_LABELLED_CLASSES = 10, 40
_PUBLISHED_LABEL = "The paper's"


def _create_panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, 3 if width < 5 else 2)
    rows = math.ceil(count / columns)
    figure = create_figure(width * columns, height * rows)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _label_score_axis(axis: Axis, metric: str) -> None:
    axis.set_label_text(METRIC_NAMES.get(metric, metric))
    if metric not in DECIMAL_METRICS:
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6):zg}%")


def _format_score_axis(axes: Axes, name: str) -> None:
    _label_score_axis(axes.yaxis, name)
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))


def _mark_published(axes: Axes, x: Any, published: pd.Series, colour: Any) -> None:
    if published.notna().any():
        axes.plot(x, published, "D", color=colour, mfc="none")
        if _PUBLISHED_LABEL not in axes.get_legend_handles_labels()[1]:
            axes.plot([], [], "D", color=GREY, mfc="none", label=_PUBLISHED_LABEL)


def plot_scores(scores: pd.DataFrame, summary: pd.DataFrame, metric: str, noun: str) -> Figure:
    """Each split's or unit's score as a point, with the mean, its interval and the chance level."""
    figure = create_figure(7, 1.2 + 0.4 * len(summary))
    axes, positions = figure.add_subplot(), np.arange(len(summary))
    rows = pd.Index(summary["model"]).get_indexer(scores["model"])
    jitter = np.random.default_rng(0).uniform(0.12, 0.32, len(rows))
    axes.plot(scores[metric], rows + jitter, "o", ms=3.5, alpha=0.5, mew=0, label=f"One {noun}")
    axes.hlines(positions, summary["low"], summary["high"], "black")
    axes.plot(summary[metric], positions, "ko", label="Mean, 95% CI")
    # A paper's plain accuracy is not comparable with balanced accuracy.
    if metric == "explained_variance" and summary["published"].notna().any():
        axes.plot(summary["published"], positions, "D", color=COLOURS[1], label=_PUBLISHED_LABEL)
    chance = summary["chance"].iloc[0]
    axes.axvline(chance, color=GREY, ls="--", label="Chance")
    axes.set_yticks(positions, map(truncate_label, summary["model"]))
    axes.set_ylim(len(summary) - 0.4, -0.5)
    if metric == "balanced_accuracy":
        axes.set_xlim(0, 1.02)
    _label_score_axis(axes.xaxis, metric)
    figure.legend(loc="outside upper center", ncols=5)
    return figure


def plot_unit_scores(units: pd.DataFrame, summary: pd.DataFrame, metric: str, noun: str) -> Figure:
    """Each unit's score and then the group's, with their intervals. Significant ones are filled."""
    names = pd.Index(units["unit"].unique())
    figure = create_figure(min(9, 3.2 + 0.12 * len(names) * (1 + len(summary))), 3.2)
    axes = figure.add_subplot()
    group_position = len(names) * 1.03 + 0.5
    offsets = np.linspace(-0.4, 0.4, len(summary) + 2)[1:-1]
    for offset, colour, model in zip(offsets, cycle(COLOURS), summary["model"]):
        rows = pd.concat([table[table["model"] == model] for table in (units, summary)])
        x = np.append(names.get_indexer(rows["unit"][:-1]), group_position) + offset
        axes.vlines(x, rows["low"], rows["high"], colour, lw=0.8, alpha=0.6)
        fills = np.where(rows["p_value"] <= 0.05, colour, "white")
        axes.scatter(x, rows[metric], 22, fills, edgecolors=colour, zorder=3, clip_on=False)
        axes.plot([], [], "o", color=colour, label=truncate_label(model))
    axes.axhline(summary["chance"].iloc[0], color=GREY, ls="--", label="Chance")
    step = math.ceil(len(names) / _MAX_LABELLED_CLASSES)
    labels = [*(truncate_label(name, 14) for name in names[::step]), "Group"]
    axes.set_xticks([*range(0, len(names), step), group_position], labels, rotation=90)
    axes.set_xlabel(noun.capitalize())
    _format_score_axis(axes, metric)
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def plot_roc_curves(roc: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """For each model, the mean of its classes' ROC curves."""
    figure = create_figure(5.6, 3.2)
    axes = figure.add_subplot(aspect="equal", xlim=(-0.01, 1), ylim=(0, 1.01))
    for model, rows in roc.groupby("model", sort=False):
        rates = rows[["false_positive_rate", "true_positive_rate"]]
        curve = rates.groupby(rows.groupby("class").cumcount()).mean()
        auc = format_score(summary.set_index("model")["roc_auc"][model], "roc_auc")
        axes.plot(*curve.to_numpy().T, label=f"{truncate_label(str(model), 18)} (AUC {auc})")
    axes.plot([0, 1], [0, 1], color=GREY, ls="--", label="Chance")
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    figure.legend(loc="outside right center")
    return figure


def plot_confusion_matrices(counts: dict[str, pd.DataFrame]) -> Figure:
    """For each model, the confusion matrix, normalised by true class."""
    names = [truncate_label(name, 22) for name in next(iter(counts.values())).index]
    size = min(8, 2.6 + 0.17 * len(names))
    figure, panels = _create_panels(len(counts), size + 0.2, size)
    for axes, (model, table) in zip(panels, counts.items(), strict=True):
        proportions = table.div(table.sum(axis=1), axis=0).to_numpy()
        image = axes.imshow(proportions, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set(title=truncate_label(model), xlabel="Predicted", ylabel="True")
        if len(names) <= _MAX_LABELLED_CLASSES:
            axes.set_xticks(
                range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor"
            )
            axes.set_yticks(range(len(names)), names)
        if len(names) <= _MAX_ANNOTATED_CLASSES:
            for (row, column), proportion in np.ndenumerate(proportions):
                text = f"{proportion:.0%}" * bool(np.isfinite(proportion))
                colour = "white" if proportion > 0.55 else "black"
                axes.text(
                    column, row, text, ha="center", va="center", c=colour, size=8, in_layout=False
                )
    if len(names) > _MAX_ANNOTATED_CLASSES:
        figure.colorbar(
            image,
            ax=panels,
            shrink=0.4,
            label="Share of the true class",
            format=PercentFormatter(1),
        )
    return figure


def plot_predictions(predictions: pd.DataFrame, target: str) -> Figure:
    """For each model, predicted against true values."""
    models = predictions.groupby("model", sort=False)
    figure, panels = _create_panels(models.ngroups, 3.2, 3)
    for axes, (model, rows) in zip(panels, models, strict=True):
        axes.plot(rows["target"], rows["predicted"], "o", ms=3, alpha=0.35, mew=0, rasterized=True)
        axes.axline((rows["target"].mean(),) * 2, slope=1, color=GREY, ls="--")
        axes.set_title(truncate_label(str(model)))
        axes.set(xlabel=f"Observed {target}", ylabel=f"Predicted {target}")
    return figure


def plot_null_distributions(nulls: pd.DataFrame, summary: pd.DataFrame, metric: str) -> Figure:
    """For each model, its score against those under permutation."""
    models = nulls.groupby("model", sort=False)
    figure, panels = _create_panels(models.ngroups, 4.9 if models.ngroups == 1 else 3.6, 2.4)
    for axes, (model, rows) in zip(panels, models, strict=True):
        # A test whose statistic is not the model's score lists that as permutation -1.
        is_null = rows["permutation"] >= 0
        observed = [*rows[metric][~is_null], summary.set_index("model")[metric][model]][0]
        null_scores = rows[metric][is_null].dropna()
        axes.hist(null_scores, 25, color="#aaaaaa", histtype="stepfilled", label="Permuted")
        axes.axvline(observed, label="Observed")
        axes.set(title=truncate_label(str(model)), ylabel="Permutations")
        _label_score_axis(axes.xaxis, metric)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return figure


def plot_learning_curves(curve: pd.DataFrame, metric: str, group: str) -> Figure:
    """Scores against the proportion of groups in the training set."""
    std_columns = {metric: "sd"} | ({"lowest_f1": "lowest_f1_sd"} if "lowest_f1" in curve else {})
    figure, panels = _create_panels(len(std_columns), 4.6, 3.4)
    for axes, (name, std_column) in zip(panels, std_columns.items(), strict=True):
        for model, rows in curve.groupby("model", sort=False):
            label = truncate_label(str(model))
            line = axes.errorbar(
                rows["fraction"], rows[name], rows[std_column], fmt="o-", ms=4, label=label
            )
            if name == metric:
                _mark_published(axes, rows["fraction"], rows["published"], line[0].get_color())
        axes.set_xlabel(f"Proportion of {group}s in the training set")
        _format_score_axis(axes, name)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def plot_sweep(sweep: pd.DataFrame, baselines: pd.DataFrame, setting: str, metric: str) -> Figure:
    """Scores against one setting, beside free energy if there is any, else the other models."""
    figure = create_figure(6, 3.4)
    axes, positions = figure.add_subplot(), np.arange(len(sweep))
    axes.errorbar(positions, sweep[metric], sweep["sd"], fmt="o-", label=sweep["name"].iloc[0])
    axes.set_xticks(positions, sweep["value"])
    axes.set_xlabel(setting)
    if "free_energy" in sweep and sweep["free_energy"].notna().all():
        energy_axes = axes.twinx()
        energy_axes.plot(
            positions, sweep["free_energy"], "s-", color=COLOURS[1], label="Free energy"
        )
        energy_axes.set_ylabel("Free energy")
        energy_axes.spines["right"].set_visible(True)
    else:
        styles = cycle(product(["--", ":", "-."], COLOURS[1:]))
        for model, score in zip(baselines["model"], baselines[metric], strict=True):
            line_style, colour = next(styles)
            axes.axhline(score, color=colour, ls=line_style, lw=1, label=truncate_label(model))
    _format_score_axis(axes, metric)
    figure.legend(loc="outside right center")
    return figure


def plot_probabilities(probabilities: Sequence[float], y_label: str) -> tuple[Figure, pd.DataFrame]:
    """A histogram of the simulation's label probabilities, and its counts."""
    counts, edges = np.histogram(probabilities, 20, (0, 1))
    figure = create_figure(4.6, 2.8)
    axes = figure.add_subplot()
    axes.stairs(counts, edges, fill=True)
    axes.set(xlabel="True probability of the label", ylabel=y_label)
    return figure, pd.DataFrame({"from": edges[:-1], "to": edges[1:], "count": counts})


def plot_quality_checks(checks: pd.DataFrame) -> Figure:
    """Each map's coverage and amplitude, with the flagged maps marked."""
    figure, panels = _create_panels(2, 4, 2.3)
    flagged = checks["flag"].notna()
    for axes, column in zip(panels, ("coverage", "amplitude"), strict=True):
        axes.plot(checks.index + 1, checks[column], ".", ms=3, rasterized=True)
        axes.plot(checks.index[flagged] + 1, checks[column][flagged], "o", ms=4)
        axes.set(xlabel="Map", ylabel=column.capitalize(), ylim=(0, 1.08 * checks[column].max()))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_feature_rows(
    colours: dict[str, np.ndarray], feature_noun: str, scale: ColourScale | None = None
) -> Figure:
    """A row of (n_features, 3 or 4) colours for each map of a space without geometry."""
    figure = create_figure(8, 1.4 + 0.3 * len(colours))
    axes, bar_axes = figure.subplots(1, 2, width_ratios=[60, 1])
    axes.imshow(np.array(list(colours.values())), aspect="auto", interpolation="none")
    axes.set_yticks(range(len(colours)), map(truncate_label, colours))
    axes.set(xlabel=f"Index of the {feature_noun}", facecolor=str(BACKGROUND_LEVEL))
    if scale:
        scale.add_colour_bar(figure, bar_axes)
    bar_axes.set_visible(bool(scale))
    return figure


def plot_model_table(table: pd.DataFrame) -> Figure:
    """A table of models by studies, with a colour for each study."""
    models, studies = pd.Index(table["model"].unique()), table.groupby("study", sort=False)
    figure = create_figure(3.5 + 0.45 * len(models), 3.8)
    axes = figure.add_subplot()
    offsets = np.linspace(-0.4, 0.4, studies.ngroups + 2)[1:-1]
    for offset, (study, rows) in zip(offsets, studies, strict=True):
        positions = models.get_indexer(rows["model"]) + offset
        container = axes.errorbar(positions, rows["score"], rows["sd"], fmt="o", ms=4, label=study)
        _mark_published(axes, positions, rows["published"], container[0].get_color())
    axes.set_xticks(range(len(models)), map(truncate_label, models), rotation=45, ha="right")
    _format_score_axis(
        axes, " or ".join(METRIC_NAMES[metric] for metric in table["metric"].unique())
    )
    figure.legend(loc="outside right center")
    return figure
