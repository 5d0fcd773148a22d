"""The dataset of a study: a samples table, its matrix and the feature space of the columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from parcelwise.core.files import PathLike
from parcelwise.core.matrix import MatrixView
from parcelwise.datasets.samples import encode_outcome, load_samples
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.units import UnitSpaces


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each row of ``matrix`` starts with the features of its sample's space."""

    samples: pd.DataFrame
    matrix: np.ndarray
    spaces: UnitSpaces

    @classmethod
    def from_space(cls, samples: pd.DataFrame, matrix: np.ndarray, space: FeatureSpace) -> Self:
        return cls(samples, matrix, UnitSpaces.from_space(space))

    @classmethod
    def load(cls, samples: PathLike, matrix: PathLike, mask: PathLike) -> Self:
        """Open a study's files, with the matrix memory-mapped."""
        return cls(load_samples(samples), np.load(matrix, "r"), UnitSpaces.load(mask))

    @cached_property
    def outcome(self) -> tuple[np.ndarray, list[str] | None]:
        """The result of `encode_outcome`, which every unit and split shares."""
        return encode_outcome(self.samples)

    def get_space_key(self, rows: np.ndarray) -> str:
        """Return the key in ``spaces`` of the space that ``rows`` are in."""
        return str(self.spaces.get_units(self.samples)[rows[0]])

    def select_rows(self, rows: np.ndarray) -> tuple[MatrixView, FeatureSpace]:
        """Return a view of ``rows``, which are in one space, and that space."""
        space = self.spaces.load_space(self.get_space_key(rows))
        return MatrixView(self.matrix, rows, np.arange(space.n_features)), space
