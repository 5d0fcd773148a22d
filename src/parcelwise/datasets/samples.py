"""The validated samples table of a study: one row per map."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.core.files import PathLike
from parcelwise.core.names import sort_naturally
from parcelwise.core.tsv import read_tsv

NO_GROUP = "none"


def load_samples(path: PathLike) -> pd.DataFrame:
    """Read a samples table that was validated and saved."""
    samples = read_tsv(path, all_text=True)
    for column, dtype in (("target", "float64"), ("volume", "Int64")):
        if column in samples:
            samples[column] = pd.to_numeric(samples[column]).astype(dtype)
    return samples


def get_outcome_column(table: pd.DataFrame) -> str:
    """Return the name of the outcome column of a table of samples or predictions."""
    return "label" if "label" in table else "target"


def encode_outcome(samples: pd.DataFrame) -> tuple[np.ndarray, list[str] | None]:
    """Return the targets and None, or the class indices and the class names."""
    if get_outcome_column(samples) == "target":
        return samples["target"].to_numpy(float), None
    return encode_names(samples["label"])


def encode_names(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's index among the distinct names, and those in natural sort order."""
    # With `within`, each unit's fit calls this on the whole table, so Python visits no cell.
    codes, unique_cells = pd.factorize(np.asarray(cells), use_na_sentinel=False)
    names = sort_naturally(unique_cells)
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices[name] for name in unique_cells], np.intp)[codes], names


def find_matching_rows(cells: pd.Series, values: Sequence[Any]) -> pd.Series:
    """Return a mask of the ``cells`` that equal one of ``values``, each of which must occur."""
    expected_values = [unicodedata.normalize("NFC", str(value)) for value in values]
    cells = cells.astype(str).str.normalize("NFC")
    actual_values = sort_naturally(cells.unique())
    for value in expected_values:
        if value not in actual_values:
            raise InputError(
                f"No row has '{value}' in column `{cells.name}`. "
                f"{format_suggestion(value, actual_values[:50])} "
                "In the config, put quotes around a value such as '01' or 'no'."
            )
    return cells.isin(expected_values)
