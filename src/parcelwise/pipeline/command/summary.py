"""The final message of a run: its scores and warnings, or the cause of its failure."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from parcelwise.core.tsv import read_tsv
from parcelwise.report.formats import METRIC_NAMES, format_interval, format_p_value, format_score

# With the header, the report's path and the notices on standard error, at most 40 lines.
_MAX_SCORE_LINES = 22
_MAX_WARNING_LINES = 8
_MAX_FAILURE_LINES = 30


def format_scores(results_directory: Path, studies: Iterable[str]) -> list[str]:
    """Return the lines of a table with each model's score, interval and p-value."""
    rows = []
    for study, summary in _read_tables(results_directory, studies, "summary.tsv").items():
        metric = "balanced_accuracy" if "balanced_accuracy" in summary else "explained_variance"
        rows += [
            {
                "Study": study,
                "Model": row["model"],
                "Metric": METRIC_NAMES[metric].lower(),
                "Score": format_score(row[metric], metric),
                "95% interval": format_interval(row["low"], row["high"], metric),
                "Chance": format_score(row["chance"], metric),
                "p-value": format_p_value(row["p_value"]),
            }
            for row in summary.to_dict("records")
        ]
    if not rows:
        return []
    # Every study's first model precedes any study's second.
    ranks = pd.DataFrame(rows).groupby("Study").cumcount()
    selected = [rows[index].values() for index in sorted(ranks.nsmallest(_MAX_SCORE_LINES).index)]
    table = [rows[0].keys(), *selected]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]
    if omitted_count := len(rows) - len(selected):
        lines.append(f"... and {omitted_count} more in results/*/summary.tsv.")
    return lines


def format_warnings(results_directory: Path, studies: Iterable[str]) -> list[str]:
    tables = _read_tables(results_directory, studies, "figures/warnings.tsv")
    lines = [
        f"Warning ({study}): {' '.join(text.split())}"
        for study, table in tables.items()
        for text in table["warning"]
    ]
    if omitted_lines := lines[_MAX_WARNING_LINES:]:
        lines[_MAX_WARNING_LINES:] = [f"... and {len(omitted_lines)} more warnings in the report."]
    return lines


def _read_tables(directory: Path, studies: Iterable[str], name: str) -> dict[str, pd.DataFrame]:
    paths = {study: directory / study / name for study in studies}
    return {study: read_tsv(path) for study, path in paths.items() if path.exists()}


def format_causes(causes: Iterable[str]) -> str:
    """Join the distinct ``causes``. If too long, keep the start and the end, as of a traceback."""
    lines = "\n".join(dict.fromkeys(filter(None, map(str.strip, causes)))).splitlines()
    if len(lines) > _MAX_FAILURE_LINES:
        kept_count = _MAX_FAILURE_LINES // 2
        lines[kept_count:-kept_count] = [f"  ... {len(lines) - 2 * kept_count} lines omitted ..."]
    return "\n".join(lines)
