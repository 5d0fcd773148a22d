"""The style of all figures, and their output files."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from fontTools import subset
from matplotlib import font_manager
from matplotlib.figure import Figure

from parcelwise.core.files import open_atomic_output
from parcelwise.core.tsv import write_tsv

# Okabe and Ito's palette, which is distinguishable with colour-vision deficiency.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = "#666666"
_DPI = 150
_LATIN_FONT, _FULL_FONT = "DejaVu Sans Latin", "DejaVu Sans"


def _register_latin_font() -> None:
    """Register a cached subset of matplotlib's font.

    Embedding TrueType parses the whole font for each PDF, which takes as long as the drawing.
    """
    path = Path(mpl.get_cachedir(), f"parcelwise-latin-{mpl.__version__}.ttf")
    if not path.exists():
        options = subset.Options(layout_features=["kern"], drop_tables=["FFTM", "GSUB", "MATH"])
        subsetter = subset.Subsetter(options)
        subsetter.populate(unicodes=[*range(32, 127), *map(ord, "±²×–−…≤")])
        with subset.load_font(font_manager.findfont(_FULL_FONT), options) as font:
            subsetter.subset(font)
            with open_atomic_output(path) as temporary_path:
                font.save(temporary_path)
    entry = font_manager.FontEntry(str(path), name=_LATIN_FONT, size="scalable")
    font_manager.fontManager.ttflist.append(entry)


_register_latin_font()
mpl.rcParams.update(
    {
        "axes.prop_cycle": mpl.cycler(color=COLOURS),  # type: ignore[attr-defined]
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "font.family": [_LATIN_FONT, _FULL_FONT],
        "font.size": 9,
        "legend.frameon": False,
        # Journals reject matplotlib's default Type 3 fonts, which cannot be edited.
        "pdf.fonttype": 42,
        # Users' names may contain dollar signs.
        "text.parse_math": False,
    }
)


@dataclass(frozen=True)
class ReportFigure:
    name: str
    section: str
    caption: str
    figure: Figure
    table: pd.DataFrame


@dataclass(frozen=True)
class ViewerMap:
    """(n_features,) ``values``, NaN where hidden, of the file at ``path`` within the study.

    ``p_path`` is the map of p-values that thresholded them, if any.
    """

    title: str
    values: np.ndarray
    label: str
    path: str
    unit: str = ""
    centre: float = 0
    p_path: str = ""


def create_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=_DPI, layout="constrained")


def truncate_label(name: str, max_length: int = 28) -> str:
    return (
        name
        if len(name) <= max_length
        else f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"
    )


def save_figure(figure: Figure, table: pd.DataFrame, directory: Path, name: str) -> None:
    """Write a figure as PNG and PDF, and its data as TSV."""
    with open_atomic_output(directory / f"{name}.png") as temporary_path:
        figure.savefig(temporary_path, pil_kwargs={"compress_level": 3})
    # Recomputing the layout would take as long as drawing.
    figure.set_layout_engine(None)
    with open_atomic_output(directory / f"{name}.pdf") as temporary_path:
        figure.savefig(temporary_path, metadata={"CreationDate": None})
    write_tsv(table, directory / f"{name}.tsv")
