"""Converting images to an estimator's features, with the workflow's handling of missing values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import find_nonzero, take_rows
from parcelwise.datasets.missing import (
    MissingEncoding,
    bin_outcomes,
    infer_missing_encoding,
    select_candidate_voxels,
    select_covered_voxels,
)
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import derive_space, list_all_volumes, load_space, to_path_list


@dataclass(frozen=True, eq=False)
class Masker:
    """The feature space of an estimator, and how it fills in missing values.

    Attributes
    ----------
    means : (n_features,) training means, which replace the values missing under ``encoding``
    is_excluded : (n_features,) the features of an explicit mask that are set to 0, for missing data
    """

    space: FeatureSpace
    encoding: MissingEncoding = MissingEncoding.NONE
    means: np.ndarray | float = 0
    is_excluded: np.ndarray | bool = False

    @classmethod
    def fit_transform(
        cls, images: Any, y: Any, is_classifier: bool, mask_img: Any
    ) -> tuple[Self, np.ndarray]:
        """Select features from the training images alone, and return their values too."""
        derived_mask = mask_img is None
        space = derive_space(images) if derived_mask else load_space(mask_img)
        X = _read_images(images, space, is_sparse=True)
        if np.shape(y) != (len(X),):
            raise InputError(f"There are {len(X)} maps, but `y` has shape {np.shape(y)}.")
        encoding = infer_missing_encoding(X, derived_mask)
        view = select_candidate_voxels(
            take_rows(X, np.arange(len(X))), space, encoding, derived_mask
        )
        if encoding is MissingEncoding.ZERO_OR_NAN and not all(find_nonzero(x).any() for x in X):
            _read_images(images, space, is_sparse=False)  # Raises an error that names the image.
        outcome = {"label": np.asarray(y, str)} if is_classifier else {"target": np.asarray(y)}
        columns = select_covered_voxels(
            view, bin_outcomes(pd.DataFrame(outcome)), encoding, derived_mask
        )
        is_excluded = ~np.isin(np.arange(space.n_features), columns)
        if derived_mask and is_excluded.any():
            space, X = space.select_features(columns), X.take(columns, axis=1)
            is_excluded = is_excluded[columns]
        encoding.mark_missing(X)
        is_observed = ~np.isnan(X)
        means = X.sum(axis=0, dtype=np.float64, where=is_observed) / is_observed.sum(axis=0).clip(1)
        masker = cls(space, encoding, means.astype(np.float32), is_excluded)
        return masker, masker._impute_missing(X)

    def transform(self, images: Any) -> np.ndarray:
        """Return the (n_maps, n_features) values of all volumes of ``images``."""
        X = _read_images(images, self.space, self.encoding is not MissingEncoding.ZERO_OR_NAN)
        self.encoding.mark_missing(X)
        return self._impute_missing(X)

    def _impute_missing(self, X: np.ndarray) -> np.ndarray:
        np.copyto(X, self.means, where=np.isnan(X))
        np.copyto(X, 0, where=self.is_excluded)
        return X


def _read_images(images: Any, space: FeatureSpace, is_sparse: bool) -> np.ndarray:
    files = list_all_volumes(to_path_list(images))
    X = np.empty((len(files), space.n_features), np.float32)
    space.load_samples(X, files, True, np.nan, is_sparse=is_sparse)
    return X
