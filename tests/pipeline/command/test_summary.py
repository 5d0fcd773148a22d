import numpy as np
import pandas as pd

from parcelwise.core.tsv import write_tsv
from parcelwise.pipeline.command.summary import format_causes, format_scores, format_warnings


def write_results(directory, metric="balanced_accuracy", models=("fgl", "linear")):
    summary = pd.DataFrame(
        {"model": models, metric: 0.781, "low": 0.7, "high": 0.85, "chance": 0.5}
    )
    summary["p_value"] = np.where(summary["model"] == "linear", 0.001, np.nan)
    write_tsv(summary, directory / "summary.tsv")
    write_tsv(pd.DataFrame({"warning": ["Two\nlines."]}), directory / "figures/warnings.tsv")


def test_each_row_has_the_metric_interval_and_p_value(tmp_path):
    write_results(tmp_path / "pain")
    write_results(tmp_path / "age", "explained_variance", ["vbk"])
    lines = format_scores(tmp_path, ["pain", "age", "absent"])
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "pain fgl balanced accuracy 78.1% 70.0% to 85.0% 50.0% –",
        "pain linear balanced accuracy 78.1% 70.0% to 85.0% 50.0% 0.001",
        "age vbk explained variance 0.781 0.700 to 0.850 0.500 –",
    ]
    assert format_warnings(tmp_path, ["age"]) == ["Warning (age): Two lines."]


def test_truncated_output_shows_every_study_before_further_models(tmp_path):
    studies = [f"study{index}" for index in range(15)]
    for study in studies:
        write_results(tmp_path / study, models=list("abcdef"))
    scores, warnings = format_scores(tmp_path, studies), format_warnings(tmp_path, studies)
    assert {line.split()[0] for line in scores[1:-1]} == set(studies)
    assert "68 more" in scores[-1] and "7 more" in warnings[-1]
    assert len(scores) + len(warnings) <= 33


def test_causes_are_deduplicated_and_keep_their_last_line():
    assert format_causes(["a\n", "b", "a", ""]) == "a\nb"
    lines = format_causes(["\n".join(map(str, range(500)))]).splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("0", "499", 31)
