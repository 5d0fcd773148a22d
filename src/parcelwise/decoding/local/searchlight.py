"""`SearchLight`: the interface of nilearn's, on the engine of this package."""

import warnings
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.svm import SVR, LinearSVC
from sklearn.utils.validation import check_is_fitted

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.core.matrix import take_rows
from parcelwise.decoding.local.engine import LocalDecoder
from parcelwise.decoding.local.estimator_names import ESTIMATOR_NAMES
from parcelwise.decoding.local.problem import CLASS_METRICS, TARGET_METRICS
from parcelwise.model_selection.p_values import compute_fwe_p_values
from parcelwise.model_selection.permutations import permute_within_blocks
from parcelwise.model_selection.splits import Split
from parcelwise.spaces.factory import SpaceLike, load_maps
from parcelwise.spaces.spheres import Spheres

_NILEARN_ESTIMATORS = {"svc": LinearSVC(dual=True), "svr": SVR()}
_MAX_TYPICAL_CLASSES = 10


class SearchLight(BaseEstimator):
    """Cross-validated decoding from a sphere around each voxel, or a disc around each vertex.

    Parameters
    ----------
    mask_img : path or image, optional
        The features. By default, all that have data.
    process_mask_img : path or image, optional
        The centres. By default, ``mask_img``.
    radius : float
        In millimetres; geodesic on a surface.
    estimator : "ridge", "lda", "gnb", "svc", "svr" or a scikit-learn estimator
        The first three weigh classes equally. "ridge" treats a float ``y`` as a target.
    n_jobs : int, optional
        By default, all cores.
    scoring : str or callable, optional
        By default, the estimator's ``score``; for "ridge", "lda" and "gnb", balanced accuracy or
        explained variance.
    cv : int, splitter or iterable, optional
        By default, 5 folds. "ridge", "lda" and "gnb" then hold out entire ``groups``.
    verbose : int
        0 hides the progress bar.
    n_permutations : int
        The number of permutations of ``y`` for ``p_fwe_``.
    random_state : int
        The seed of the permutations.

    Attributes
    ----------
    scores_, p_fwe_ : volumes, which are 0 and 1 outside ``process_mask_``
        On a surface, one value for each centre. ``p_fwe_`` is corrected by the maximum statistic.
    masked_scores_ : (n_elements_,) the scores of the centres
    max_null_scores_ : (n_permutations,) the highest score of each permutation
    scores_img_, p_fwe_img_, mask_img_ : images
    """

    def __init__(
        self,
        mask_img: SpaceLike = None,
        process_mask_img: SpaceLike = None,
        radius: float = 2.0,
        estimator: Any = "ridge",
        n_jobs: int | None = None,
        scoring: str | Callable | None = None,
        cv: Any = None,
        verbose: int = 1,
        n_permutations: int = 0,
        random_state: int = 0,
    ) -> None:
        self.mask_img = mask_img
        self.process_mask_img = process_mask_img
        self.radius = radius
        self.estimator = estimator
        self.n_jobs = n_jobs
        self.scoring = scoring
        self.cv = cv
        self.verbose = verbose
        self.n_permutations = n_permutations
        self.random_state = random_state

    def fit(self, imgs: Any, y: Any, groups: Any = None) -> Self:
        """Score each sphere. ``imgs`` is a 4-D image, or a sequence of images or paths."""
        self._check_parameters()
        self._spheres = Spheres.from_masks(imgs, self.mask_img, self.process_mask_img, self.radius)
        X = load_maps(imgs, self._spheres.space)
        y = _check_column(y, "y", len(X))
        groups = None if groups is None else _check_column(groups, "groups", len(X))
        self._groups = np.arange(len(y)) if groups is None else pd.factorize(groups, sort=True)[0]
        self._classes, self._y = self._encode_outcome(y)
        self._splits = self._make_splits(X, y, groups)
        permuted = self._permute_outcome()
        scores, maxima = np.empty(self._spheres.centres.n_features), np.full(len(permuted), -np.inf)
        for rows, block in self._iter_scores(X, np.vstack([self._y, permuted])):
            scores[rows] = block[:, 0]
            maxima = np.fmax(maxima, np.fmax.reduce(block[:, 1:]))
        self.masked_scores_, self.n_elements_ = scores, len(scores)
        self.scores_ = self._spheres.scatter_values(scores)
        self.process_mask_ = self._spheres.scatter_values(np.ones(len(scores), bool))
        space = self._spheres.space
        self.mask_img_ = space.to_img(np.ones(space.n_features, np.uint8))
        self.max_null_scores_ = maxima
        return self

    def transform(self, imgs: Any) -> np.ndarray:
        """Return the ``scores_`` of other images, with the ``y`` and the splits of `fit`."""
        check_is_fitted(self)
        X, scores = load_maps(imgs, self._spheres.space), np.empty(self.n_elements_)
        _check_column(self._y, "y", len(X))
        for rows, block in self._iter_scores(X, self._y[None]):
            scores[rows] = block[:, 0]
        return self._spheres.scatter_values(scores)

    def fit_transform(self, imgs: Any, y: Any, groups: Any = None) -> np.ndarray:
        return self.fit(imgs, y, groups).scores_

    @property
    def scores_img_(self) -> Any:
        check_is_fitted(self)
        return self._spheres.centres.to_img(self.masked_scores_)

    @property
    def p_fwe_(self) -> np.ndarray:
        return self._spheres.scatter_values(self._compute_p_values(), background=1)

    @property
    def p_fwe_img_(self) -> Any:
        return self._spheres.centres.to_img(self._compute_p_values(), background=1)

    def _compute_p_values(self) -> np.ndarray:
        check_is_fitted(self)
        if not len(self.max_null_scores_):
            raise AttributeError("There are no p-values. Fit with `n_permutations=1000`.")
        return compute_fwe_p_values(self.masked_scores_, self.max_null_scores_)

    def _check_parameters(self) -> None:
        if not (isinstance(self.radius, Real) and 0 <= float(self.radius) < np.inf):
            raise InputError(f"`radius` is {self.radius!r}. Give a distance in millimetres.")
        if not isinstance(self.n_permutations, Integral) or self.n_permutations < 0:
            raise InputError(f"`n_permutations` is {self.n_permutations!r}. Give 0 or more.")
        names = [*ESTIMATOR_NAMES, *_NILEARN_ESTIMATORS]
        if isinstance(self.estimator, str) and self.estimator not in names:
            suggestion = format_suggestion(self.estimator, names)
            raise InputError(f"`estimator` is '{self.estimator}', which is unknown. {suggestion}")

    def _get_estimator(self) -> Any:
        if not isinstance(self.estimator, str):
            return self.estimator
        if self.estimator == "ridge" and self.scoring not in (
            None,
            *CLASS_METRICS,
            *TARGET_METRICS,
        ):
            # Such a scorer needs a fitted estimator, so use nilearn's default.
            return _NILEARN_ESTIMATORS["svc"]
        return _NILEARN_ESTIMATORS.get(self.estimator, self.estimator)

    def _encode_outcome(self, y: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the classes and each sample's index in them, or None and the targets."""
        estimator, (classes, indices) = self._get_estimator(), np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"`y` is {classes[0]} for every map, so there is nothing to decode.")
        if not isinstance(estimator, str):
            has_classes = is_classifier(estimator)
        elif estimator == "ridge" and self.scoring is None:
            has_classes = y.dtype.kind != "f" or len(classes) == 2
            _warn_if_ambiguous(classes, has_classes)
        else:
            has_classes = estimator != "ridge" or self.scoring in CLASS_METRICS
        if not has_classes:
            return None, y.astype(np.float64)
        if 2 * len(classes) > len(y):
            raise InputError(
                f"`y` has {len(classes)} classes in {len(y)} maps. If it is a continuous target, "
                "pass it as floats, with `estimator` 'ridge' or a regressor."
            )
        return classes, indices

    def _make_splits(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> list[Split]:
        cv, has_classes = 5 if self.cv is None else self.cv, self._classes is not None
        is_named = isinstance(self._get_estimator(), str)
        if is_named and groups is not None and isinstance(cv, Integral):
            cv = (StratifiedGroupKFold if has_classes else GroupKFold)(
                cv if self.cv else min(cv, len(set(groups)))
            )
        rows = np.arange(len(y))
        splits = check_cv(cv, y, classifier=has_classes).split(X, y, groups)
        result = [Split(rows[train], rows[test]) for train, test in splits]
        if not result or not all(len(split.train) and len(split.test) for split in result):
            raise InputError("`cv` must give at least one split, with training and test samples.")
        return result

    def _permute_outcome(self) -> np.ndarray:
        """Permute within groups, or permute entire groups that have one outcome."""
        samples = pd.DataFrame({"group": self._groups, "fold": -1})
        # Stratified folds depend on `y`. Permuting within them keeps the permutations stratified.
        is_stratified = self._classes is not None
        for index, split in enumerate(self._splits):
            is_stratified &= bool((samples["fold"].iloc[split.test] < 0).all())
            is_stratified &= len(set(self._y[split.test])) == self._y.max() + 1
            samples.loc[split.test, "fold"] = index
        is_stratified &= samples.groupby("group")["fold"].nunique().max() == 1
        strata = ["fold"] * int(is_stratified)
        # The maps of a group may be a time series.
        samples = samples.assign(source_file="", volume=np.arange(len(samples)))
        return permute_within_blocks(
            samples, self._y, ["group"], strata, self.n_permutations, self.random_state
        )

    def _iter_scores(self, X: np.ndarray, outcomes: np.ndarray) -> Iterator[tuple]:
        estimator, scoring = self._get_estimator(), self.scoring
        if scoring is None and not isinstance(estimator, str):
            metrics = {ClassifierMixin.score: "accuracy", RegressorMixin.score: "r2"}
            scoring = metrics.get(getattr(type(estimator), "score", None))
            scoring = scoring or check_scoring(estimator)
        decoder = LocalDecoder(
            [take_rows(X, np.arange(len(X)))] * len(self._splits),
            self._splits,
            self._y,
            self._classes,
            self._groups,
            estimator,
            self._spheres.space.coordinates,
            scoring,
            None if self.n_jobs is None else effective_n_jobs(self.n_jobs),
        )
        return decoder.iter_scores(self._spheres.membership, outcomes, bool(self.verbose))


def _warn_if_ambiguous(values: np.ndarray, has_classes: bool) -> None:
    is_integral = values.dtype.kind in "iuf" and not (values % 1).any()
    if is_integral and has_classes == (len(values) > _MAX_TYPICAL_CLASSES):
        warnings.warn(
            f"`y` has {len(values)} whole numbers of type {values.dtype}, so it is decoded as "
            f"{'classes' if has_classes else 'a target'}. To choose, set `scoring` to "
            "'balanced_accuracy' or 'explained_variance'.",
            stacklevel=4,
        )


def _check_column(values: Any, name: str, map_count: int) -> np.ndarray:
    column = np.asarray(values)
    if column.shape not in ((map_count,), (map_count, 1)):
        raise InputError(
            f"`{name}` has shape {column.shape}, but `imgs` has {map_count} maps. "
            "Pass one value for each map."
        )
    column = pd.Series(column.ravel()).infer_objects()
    if len(missing := np.flatnonzero(column.isna() | column.isin([np.inf, -np.inf]))):
        raise InputError(f"`{name}` is missing at index {missing[0]}. Drop that map.")
    return column.to_numpy()
