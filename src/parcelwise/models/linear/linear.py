"""The baseline decoder: a cross-validated, L2-penalised linear model of standardised voxels."""

from typing import Any

import numpy as np

from parcelwise.core.matrix import Matrix
from parcelwise.models.linear.base import TunedClassifier, TunedDecoder, TunedRegressor
from parcelwise.models.linear.priors import Features, Prior
from parcelwise.models.linear.solvers import PENALTIES, create_solver
from parcelwise.models.linear.tasks import Task
from parcelwise.models.linear.tuning import InnerFolds, fit_duals
from parcelwise.models.linear.voxels import Voxels
from parcelwise.parcellation.bands import ScaleBands


class _Linear(TunedDecoder):
    """The fit common to the classifier and the regressor."""

    permutes_whole_fit = True

    def _create_fixed_prior(self, X: Matrix, voxels: Voxels) -> Prior:
        return Prior(Features(voxels, ScaleBands([], voxels.n_voxels)))

    def _fit_weights(self, prior: Prior, task: Task, folds: InnerFolds) -> tuple[np.ndarray, ...]:
        duals, offsets, penalty_index = fit_duals(create_solver(prior), task, folds)
        voxels = prior.features.voxels
        self.alpha_ = float(PENALTIES[penalty_index] * voxels.n_voxels)
        return prior.multiply_covariance(voxels.combine_samples(duals)), offsets


class LinearClassifier(_Linear, TunedClassifier):
    """Regularised linear discriminant analysis of standardised voxels.

    Inner folds select the penalty, set the decision boundaries and calibrate the probabilities.

    Parameters
    ----------
    mask_img : path, nibabel image or FeatureSpace, optional
        The features to read from images, or the locations of the columns of ``X``.
    class_weight : "balanced", None or dict
        As in scikit-learn. By default the classes have equal priors; with None, their proportions.
    device : {"auto", "cpu", "cuda"}
        "auto" uses a GPU if there is one and the training matrix exceeds 1 GiB.

    Attributes
    ----------
    classes_, coef_, intercept_ : see `AffineClassifier`
    alpha_ : float
        The penalty, on the scale of scikit-learn's ``Ridge`` for standardised voxels.
    """

    def __init__(
        self, mask_img: Any = None, *, class_weight: Any = "balanced", device: Any = "cpu"
    ) -> None:
        self.mask_img = mask_img
        self.class_weight = class_weight
        self.device = device


class LinearRegressor(_Linear, TunedRegressor):
    """Ridge regression on standardised voxels, tuned on inner folds.

    Its parameters, ``alpha_`` and the arguments of ``fit`` are those of `LinearClassifier`.
    """

    def __init__(self, mask_img: Any = None, *, device: Any = "cpu") -> None:
        self.mask_img = mask_img
        self.device = device
