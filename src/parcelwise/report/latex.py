"""A table of models by studies as LaTeX, for the booktabs package."""

import math

import pandas as pd

from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.report.formats import format_p_value, format_percent

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "±": r"$\pm$"}
)


def _format_rows(table: pd.DataFrame, cells: list[str]) -> list[str]:
    """Pivot ``cells`` to a row for each model and a column for each study."""
    grid = table.assign(cell=cells).pivot(index="model", columns="study", values="cell")
    grid = grid.reindex(index=table["model"].unique(), columns=table["study"].unique()).fillna("–")
    return [_format_row([str(model), *row]) for model, row in grid.iterrows()]


def _format_row(cells: list[str]) -> str:
    return " & ".join(cell.translate(_ESCAPES) for cell in cells) + r" \\"


def write_latex(table: pd.DataFrame, caption: str, reference: str | None, path: PathLike) -> None:
    """Write the scores and, under them, the tests against the reference."""
    studies = list(table["study"].unique())
    scores = [
        format_percent(score, 2) + f" ± {format_percent(sd, 2)}" * math.isfinite(sd)
        for score, sd in zip(table["score"], table["sd"], strict=True)
    ]
    lines = [_format_row(["Score (%)", *studies]), r"\midrule", *_format_rows(table, scores)]
    if "p_paired" in table:
        tested = table[table["model"] != reference]
        pairs = zip(tested["p_rank_sum"], tested["p_paired"], strict=True)
        title = f"p against {reference}: rank-sum / corrected paired".translate(_ESCAPES)
        lines += [r"\midrule", rf"\multicolumn{{{len(studies) + 1}}}{{l}}{{{title}}} \\"]
        lines += _format_rows(
            tested,
            [
                f"{format_p_value(rank_sum)} / {format_p_value(paired)}"
                for rank_sum, paired in pairs
            ],
        )
    header = [r"\begin{table}", r"\centering", rf"\caption{{{caption.translate(_ESCAPES)}}}"]
    header += [rf"\begin{{tabular}}{{l{'c' * len(studies)}}}", r"\toprule"]
    footer = [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    with open_atomic_output(path) as temporary_path:
        temporary_path.write_text("\n".join(header + lines + footer), "utf-8")
