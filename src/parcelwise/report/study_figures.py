"""The figures of a study, with their tables and captions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from parcelwise.core.processes import run_in_processes
from parcelwise.core.tsv import concatenate_tsv_files, write_tsv
from parcelwise.report import charts, localisation_figures, map_figures
from parcelwise.report.figure import ReportFigure, save_figure, truncate_label
from parcelwise.report.formats import join_words
from parcelwise.report.results import StudyResults
from parcelwise.report.viewer import write_viewer
from parcelwise.report.warnings import iter_warnings
from parcelwise.stats.scores import compute_confusion_matrix


def draw_figures(results: StudyResults, directory: Path, viewer_directory: Path) -> None:
    """Save every figure, ``figures.tsv``, which lists them, ``warnings.tsv`` and the viewer."""
    # The slowest come first, so that the workers finish together.
    groups = [
        map_figures.iter_map_figures,
        localisation_figures.iter_figures,
        _iter_score_figures,
        _iter_sweep_figures,
        _iter_error_figures,
        map_figures.iter_parcellation_figures,
        _iter_data_figures,
    ]
    with TemporaryDirectory() as temporary_directory:
        paths = [Path(temporary_directory, f"{index}.tsv") for index in range(len(groups))]
        tasks = [
            partial(_save_figures, results, group, directory, path)
            for group, path in zip(groups, paths, strict=True)
        ]
        tasks.append(partial(write_viewer, results, viewer_directory))
        run_in_processes(partial(_run_task, tasks), range(len(tasks)))
        write_tsv(concatenate_tsv_files(paths), directory / "figures.tsv")
    # The command prints these without loading any image.
    write_tsv(pd.DataFrame({"warning": list(iter_warnings(results))}), directory / "warnings.tsv")


def _run_task(tasks: Sequence[Callable[[], None]], index: int) -> None:
    """A task that was sent to a worker would have its own copy of the results' caches."""
    tasks[index]()


def _save_figures(
    results: StudyResults,
    iter_figures: Callable[[StudyResults], Iterator[ReportFigure]],
    directory: Path,
    index_path: Path,
) -> None:
    rows = []
    for item in iter_figures(results):
        save_figure(item.figure, item.table, directory, item.name)
        rows.append(
            (item.name, item.section, item.caption, round(item.figure.get_figwidth() * 100))
        )
    write_tsv(pd.DataFrame(rows, columns=["name", "section", "caption", "width"]), index_path)


def _iter_score_figures(results: StudyResults) -> Iterator[ReportFigure]:
    metric, summary, within = results.metric, results.summary, results.settings.within
    scores = results.read_table("units" if within else "scores")
    figure = charts.plot_scores(scores, summary, metric, within or "split")
    yield ReportFigure("scores", "scores", "Scores on held-out data.", figure, scores)
    main_summary = summary[summary["model"].isin(results.settings.main_models)]
    if within:
        caption = f"The score of each {within} and of the group, with 95% confidence intervals."
        caption += " Filled dots have p ≤ 0.05, uncorrected." * bool(results.settings.permutations)
        figure = charts.plot_unit_scores(scores, main_summary, metric, within)
        yield ReportFigure("units", "units", caption, figure, scores)
    roc = results.read_table("roc")
    if len(roc := roc[roc["model"].isin(results.settings.main_models)]):
        classes = "each class against the others, averaged over classes"
        if results.contrast:
            classes = " against ".join(results.contrast) + ", averaged"
        caption = f"ROC curves of {classes}{' and' * (not results.contrast)} over splits."
        yield ReportFigure("roc", "scores", caption, charts.plot_roc_curves(roc, summary), roc)
    if len(results.nulls):
        figure = charts.plot_null_distributions(results.nulls, summary, metric)
        caption = "The whole evaluation, tuning included, repeated on permuted outcomes."
        if len(models := summary["model"][summary["test"] == "refit_fixed_prior"]):
            caption += f" For {join_words(models)}, both scores are with the spatial prior fixed."
        yield ReportFigure("permutations", "scores", caption, figure, results.nulls)
    if results.settings.train_fractions:
        caption = "Learning curves: mean and standard deviation over splits."
        figure = charts.plot_learning_curves(
            results.curve, results.curve_metric, results.group_name
        )
        yield ReportFigure("learning_curve", "scores", caption, figure, results.curve)


def _iter_error_figures(results: StudyResults) -> Iterator[ReportFigure]:
    predictions = results.read_table("predictions")
    main_rows = predictions[predictions["model"].isin(results.settings.main_models)]
    if results.has_classes:
        counts = {
            str(model): compute_confusion_matrix(rows)
            for model, rows in main_rows.groupby("model", sort=False)
        }
        matrices = pd.concat(counts, names=["model", "label"]).rename_axis(columns="predicted")
        table = matrices.stack().reset_index(name="count")
        caption = "Confusion matrices over all splits; each row sums to 100%."
        figure = charts.plot_confusion_matrices(counts)
        yield ReportFigure("confusion", "errors", caption, figure, table)
    else:
        table = main_rows[["model", "target", "predicted"]]
        figure = charts.plot_predictions(table, truncate_label(results.target_name))
        yield ReportFigure("predictions", "errors", "Predictions in all splits.", figure, table)
    if results.settings.disagreement:
        first, second = results.settings.disagreement
        is_correct = predictions.assign(
            correct=predictions["label"] == predictions["predicted"]
        ).pivot(index=["split", "sample"], columns="model", values="correct")
        rows = is_correct.index[is_correct[first] & ~is_correct[second]].get_level_values("sample")
        probabilities = results.samples["label_probability"][rows].astype(float)
        chart = charts.plot_probabilities(probabilities, "Test samples")
        caption = f"Samples that {first} classifies correctly and {second} does not."
        yield ReportFigure("disagreement", "errors", caption, *chart)


def _iter_sweep_figures(results: StudyResults) -> Iterator[ReportFigure]:
    models = results.settings.models
    sweeps = {name: asdict(model.sweep) for name, model in models.items() if model.sweep}
    if not sweeps:
        return
    energy = results.read_table("fits").filter(["model", "free_energy"]).groupby("model").mean()
    metric, summary = results.curve_metric, results.summary.set_index("model")
    std = summary["accuracy_sd" if metric == "accuracy" else "sd"]
    summary = summary[[metric]].assign(sd=std).join(energy)
    baselines = summary.drop(list(sweeps)).reset_index()
    swept = pd.DataFrame.from_dict(sweeps, "index").join(summary).rename_axis("model").reset_index()
    for (name, setting), rows in swept.groupby(["name", "setting"], sort=False):
        figure = charts.plot_sweep(rows, baselines, setting, metric)
        caption = f"The effect of the setting {setting}: mean and standard deviation."
        table = rows.dropna(axis=1, how="all")
        yield ReportFigure(f"sweep_{name}_{setting}", "scores", caption, figure, table)


def _iter_data_figures(results: StudyResults) -> Iterator[ReportFigure]:
    if results.settings.simulation:
        yield map_figures.draw_simulated_samples(results)
    else:
        checks = results.read_table("checks")
        caption = "The proportion of the mask in which each map has data, and its root mean square."
        yield ReportFigure("checks", "checks", caption, charts.plot_quality_checks(checks), checks)
    if results.settings.simulation == "voronoi":
        probabilities = results.samples["label_probability"].astype(float)
        chart = charts.plot_probabilities(probabilities, "Samples")
        caption = "The true probability of each sample's label."
        yield ReportFigure("label_probabilities", "checks", caption, *chart)
