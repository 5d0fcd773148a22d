"""Reading maps in the same way for a study's matrix and for prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.datasets.missing import MissingEncoding, infer_missing_encoding
from parcelwise.datasets.tables.selection import select_training_cohort
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import MapFiles

_INSPECTED_MAP_COUNT = 12


@dataclass(frozen=True)
class MapReader:
    """The options of `FeatureSpace.load_samples`. A saved model stores them.

    Attributes
    ----------
    is_sparse : whether 0 is a value, as in lesion or thresholded maps
    keep_nan : whether missing values are read as NaN, instead of 0
    """

    smoothing_fwhm: float = 0
    is_sparse: bool = False
    keep_nan: bool = False
    preserve_background: bool = True

    @property
    def smoothed_encoding(self) -> MissingEncoding:
        """That of smoothed maps, whose own values no longer show it."""
        return MissingEncoding.NAN if self.is_sparse else MissingEncoding.ZERO_OR_NAN

    @classmethod
    def fit(
        cls,
        samples: pd.DataFrame,
        space: FeatureSpace,
        derived_mask: bool,
        by_run: bool,
        smoothing_fwhm: float,
    ) -> Self:
        """Infer the type of the maps from a few of them, before any smoothing."""
        dense_reader = cls(smoothing_fwhm, keep_nan=not derived_mask)
        if by_run:
            return dense_reader
        samples = select_training_cohort(samples)
        rows = np.sort(np.random.default_rng(0).permutation(len(samples))[:_INSPECTED_MAP_COUNT])
        try:
            maps = cls(is_sparse=True, keep_nan=True).read(samples.iloc[rows], space)
        except InputError:
            # Reading all maps raises this error again, with those of the other files.
            return dense_reader
        if (encoding := infer_missing_encoding(maps, derived_mask)) is MissingEncoding.ZERO_OR_NAN:
            return dense_reader
        # Where NaN stands for 0, it must be smoothed as 0.
        return cls(smoothing_fwhm, True, encoding is MissingEncoding.NAN or not smoothing_fwhm)

    def read(
        self, samples: pd.DataFrame, space: FeatureSpace, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the (n_maps, n_features) float32 values, in ``out`` if it is given."""
        files = MapFiles.from_table(samples)
        out = np.empty((len(files), space.n_features), np.float32) if out is None else out
        missing_value = np.nan if self.keep_nan else 0
        space.load_samples(
            out, files, self.preserve_background, missing_value, self.smoothing_fwhm, self.is_sparse
        )
        return out
