"""Feature selection, imputation, scaling and confound regression, fitted to the training set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from parcelwise.core.adjustments import ConfoundRemoval
from parcelwise.core.errors import InputError
from parcelwise.core.matrix import CachingView, MatrixView, iter_row_blocks, take_rows
from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.missing import (
    MissingEncoding,
    bin_outcomes,
    find_biased_voxels,
    infer_missing_encoding,
    select_candidate_voxels,
    select_covered_voxels,
)
from parcelwise.datasets.reader import MapReader
from parcelwise.datasets.tables.selection import TRANSFER_SIDE
from parcelwise.decoding.confounds import Confound, build_design_matrix
from parcelwise.decoding.imputation import (
    Imputer,
    center_groups,
    compute_least_squares_solver,
    standardize_images,
)
from parcelwise.spaces.base import FeatureSpace


@dataclass(frozen=True, eq=False)
class PreprocessedData:
    """All samples of a study, preprocessed for one split.

    Attributes
    ----------
    X : (n_samples, n_voxels) view; in native spaces, only the training unit's rows are valid
    X_train : its training rows, whose standardised values and Gram matrix all models share
    space : the feature space of the columns of ``X``
    confounds, slopes : the confounds, and the (n_regressors, n_voxels) effects that were removed
    encoding : which values of the maps are missing
    fit_imputer : returns the fitted imputer. Complete maps need it only for a saved model.
    """

    X: MatrixView
    X_train: CachingView
    space: FeatureSpace
    confounds: list[Confound]
    slopes: np.ndarray
    encoding: MissingEncoding
    fit_imputer: Callable[[], Imputer]


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A dataset and its preprocessing options."""

    dataset: Dataset
    derived_mask: bool = False
    standardize: str = "none"
    confounds: Sequence[str] = ()
    categorical: Sequence[str] = ()
    smoothing_fwhm: float = 0
    within: str | None = None
    _last_fit: dict[bytes, PreprocessedData] = field(default_factory=dict, init=False, repr=False)
    _readers: dict[str, MapReader] = field(default_factory=dict, init=False, repr=False)

    def fit(self, train: np.ndarray) -> PreprocessedData:
        """Select voxels and fit confounds on the rows ``train``.

        The last result is retained, since the tree and all models of a split use it.
        """
        train = np.asarray(train, np.intp)
        if (key := train.tobytes()) not in self._last_fit:
            self._last_fit.clear()
            self._last_fit[key] = self._fit_rows(train)
        return self._last_fit[key]

    def fit_reader(self, train: np.ndarray) -> MapReader:
        """Return the reader that gives new maps the values that they would have in the matrix."""
        by_run = self.standardize == "run"
        if not self.smoothing_fwhm:
            encoding = self.fit(train).encoding
            is_sparse = encoding is not MissingEncoding.ZERO_OR_NAN and not by_run
            return MapReader(is_sparse=is_sparse, keep_nan=encoding is MissingEncoding.NAN)
        # The matrix does not show whether zeros were smoothed as values, but the files do.
        if (key := self.dataset.get_space_key(train)) not in self._readers:
            samples = self.dataset.samples.iloc[self._find_space_rows(train)]
            space = self.dataset.select_rows(train)[1]
            self._readers[key] = MapReader.fit(
                samples, space, self.derived_mask, by_run, self.smoothing_fwhm
            )
        return self._readers[key]

    def _fit_rows(self, train: np.ndarray) -> PreprocessedData:
        dataset, samples = self.dataset, self.dataset.samples
        training_rows, space = dataset.select_rows(train)
        columns, encoding = self._select_voxels(training_rows, space)
        view = MatrixView(dataset.matrix, self._find_space_rows(train), columns)
        is_complete = not self._has_missing_values(columns, encoding)
        if not is_complete:
            view = replace(view, adjustments=(encoding.mark_missing,))
        if by_subject := self.standardize == "subject":
            samples = samples.assign(subject=self._compute_centering_ids(train))
            if self.within:
                units = samples[self.within].to_numpy()
                view = replace(view, rows=np.flatnonzero(units == units[train[0]]))
            view = center_groups(view, samples["subject"].to_numpy()[view.rows])
        confounds = [
            Confound.fit(
                samples[name].astype(str).iloc[train], name in self.categorical, by_subject
            )
            for name in self.confounds
        ]
        design = build_design_matrix(confounds, samples)
        training_view, by_image = replace(view, rows=train), self.standardize == "image"
        fit_imputer = cache(lambda: Imputer.fit(training_view, design[train], by_image))
        if not is_complete:
            view = fit_imputer().transform(view, design)
        elif by_image:
            view = standardize_images(view)
        view = replace(view, rows=np.arange(len(dataset.matrix)))
        slopes = np.empty((0, view.shape[1]), np.float32)
        if confounds:
            view, slopes = _regress_out_confounds(view, design, train)
        X_train = CachingView(view.base, train, view.columns, view.adjustments)
        return PreprocessedData(
            view, X_train, space.select_features(columns), confounds, slopes, encoding, fit_imputer
        )

    def _find_space_rows(self, train: np.ndarray) -> np.ndarray:
        dataset = self.dataset
        units = dataset.spaces.get_units(dataset.samples)
        return np.flatnonzero(units == dataset.get_space_key(train))

    def _compute_centering_ids(self, train: np.ndarray) -> np.ndarray:
        """Number the sets of a subject's maps. None has both a training map and another map."""
        samples = self.dataset.samples
        keys = [samples[name] for name in ("subject", TRANSFER_SIDE) if name in samples]
        keys += [samples[self.within]] if self.within else []
        is_train = np.isin(np.arange(len(samples)), train)
        return samples.groupby([*keys, is_train]).ngroup().to_numpy()

    @cached_property
    def _column_minima(self) -> np.ndarray:
        """The smallest magnitudes, or NaN, over all maps. Used only to skip work: nothing leaks."""
        minima = np.full(self.dataset.matrix.shape[1], np.inf, np.float32)
        for values in np.asarray(self.dataset.matrix):
            np.minimum(minima, np.abs(values), out=minima)
        return minima

    def _has_missing_values(self, columns: np.ndarray, encoding: MissingEncoding) -> bool:
        minima = self._column_minima[columns]
        return bool(np.isnan(minima).any() or encoding.find_missing(minima).any())

    def _select_voxels(
        self, view: MatrixView, space: FeatureSpace
    ) -> tuple[np.ndarray, MissingEncoding]:
        if self.standardize == "run":
            # Under an explicit mask, standardising has already turned missing zeros into NaN.
            encoding = MissingEncoding.ZERO_OR_NAN if self.derived_mask else MissingEncoding.NAN
            candidates = view
        else:
            if self.smoothing_fwhm:
                encoding = self.fit_reader(view.rows).smoothed_encoding
            else:
                encoding = infer_missing_encoding(view, self.derived_mask)
            candidates = select_candidate_voxels(view, space, encoding, self.derived_mask)
        bins, columns = bin_outcomes(self.dataset.samples.iloc[view.rows]), candidates.columns
        if self._has_missing_values(columns, encoding):
            columns = select_covered_voxels(candidates, bins, encoding, self.derived_mask)
        if self.smoothing_fwhm and self._has_missing_values(view.columns, encoding):
            biased_columns = find_biased_voxels(view, bins, encoding, space, self.smoothing_fwhm)
            if not len(columns := np.setdiff1d(columns, biased_columns)):
                raise InputError(
                    "The mask is empty: every voxel is within `smoothing_fwhm` of missing data "
                    "that predict the outcome. Lower it, or exclude the incomplete maps."
                )
        return columns, encoding


def _regress_out_confounds(
    view: MatrixView, design: np.ndarray, train: np.ndarray
) -> tuple[MatrixView, np.ndarray]:
    """Regress the design out of every row, with slopes fitted to the rows ``train``."""
    solver = compute_least_squares_solver(design[train])
    slopes = np.zeros((design.shape[1], view.base.shape[1]), np.float32)
    blocks = iter_row_blocks(take_rows(view, train))
    slopes[:, view.columns] = sum(solver[:, row_slice] @ block for row_slice, block in blocks)
    removal = ConfoundRemoval(design.astype(np.float32), slopes)
    return replace(view, adjustments=(*view.adjustments, removal)), slopes[:, view.columns]
