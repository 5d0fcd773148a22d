"""Confound columns as a centred design matrix, with the coding fitted to the training samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from parcelwise.core.errors import raise_input_errors
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.tables.spreadsheet import parse_numbers


@dataclass(frozen=True)
class Confound:
    """A numeric column, or one indicator per category.

    ``means`` centre the regressors. With ``by_subject``, each subject's own means do, as they do
    its maps: slopes are then effects within subjects.
    """

    name: str
    categories: list[str] | None
    means: list[float]
    by_subject: bool = False

    @classmethod
    def fit(cls, cells: pd.Series, categorical: bool, by_subject: bool = False) -> Confound:
        numbers = parse_numbers(cells)
        if categorical or numbers.isna().any():
            proportions = cells.value_counts(normalize=True)[sort_naturally(cells)]
            return cls(str(cells.name), list(proportions.index), proportions.tolist(), by_subject)
        return cls(str(cells.name), None, [float(numbers.mean())], by_subject)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        regressors = self._encode_cells(table)
        if not self.by_subject:
            return regressors
        frame, subjects = pd.DataFrame(regressors), table["subject"].to_numpy()
        # Subtracting the first value makes a regressor that is constant in a subject exactly 0.
        frame -= frame.groupby(subjects).transform("first")
        return (frame - frame.groupby(subjects).transform("mean")).to_numpy()

    def _encode_cells(self, table: pd.DataFrame) -> np.ndarray:
        cells = table[self.name].astype(str)
        if self.categories is None:
            numbers = parse_numbers(cells)
            invalid_cells = [f"'{cell}'" for cell in cells[numbers.isna()]]
            raise_input_errors(f"`{self.name}` must be a number, but is", invalid_cells)
            return numbers.to_numpy()[:, None] - self.means
        indicators = cells.to_numpy(object)[:, None] == np.array(self.categories, object)
        # A category absent from training has no estimated effect, so its regressors are 0.
        return (indicators - np.array(self.means)) * indicators.any(axis=1, keepdims=True)


def build_design_matrix(confounds: Sequence[Confound], table: pd.DataFrame) -> np.ndarray:
    """Return the (n_samples, n_regressors) values of the confounds."""
    regressors = (confound.encode(table) for confound in confounds)
    return np.hstack([np.empty((len(table), 0)), *regressors])
