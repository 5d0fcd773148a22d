"""Adjustments of a ``MatrixView`` that also run on a GPU.

Their fields are arrays, indexed by the rows and columns of the view's ``base``. They use only
indexing and arithmetic operators, so they work on tensors once the fields are converted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, eq=False)
class ArrayAdjustment:
    """Base class. A subclass modifies ``block`` in place."""

    def __call__(self, block: Any, rows: Any, columns: Any) -> None:
        raise NotImplementedError

    def convert_arrays(self, convert: Callable[[Any], Any]) -> Self:
        """Return a copy with ``convert`` applied to every field."""
        return type(self)(**{name: convert(array) for name, array in vars(self).items()})


@dataclass(frozen=True, eq=False)
class ColumnScaling(ArrayAdjustment):
    """Subtract (n_columns,) ``means`` and divide by ``stds``."""

    means: Any
    stds: Any

    def __call__(self, block: Any, rows: Any, columns: Any) -> None:
        block -= self.means[columns]
        block /= self.stds[columns]


@dataclass(frozen=True, eq=False)
class RowScaling(ArrayAdjustment):
    """Subtract (n_rows, 1) ``means`` and divide by ``stds``."""

    means: Any
    stds: Any

    def __call__(self, block: Any, rows: Any, columns: Any) -> None:
        block -= self.means[rows]
        block /= self.stds[rows]


@dataclass(frozen=True, eq=False)
class ConfoundRemoval(ArrayAdjustment):
    """Subtract (n_rows, k) ``regressors`` times (k, n_columns) ``slopes``."""

    regressors: Any
    slopes: Any

    def __call__(self, block: Any, rows: Any, columns: Any) -> None:
        block -= self.regressors[rows] @ self.slopes[:, columns]
