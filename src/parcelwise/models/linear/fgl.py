"""The recommended decoder: an ensemble of linear models under priors over a Ward hierarchy."""

# A fit with precomputed parcels loads neither torch nor the image readers.
__lazy_modules__ = ["parcelwise.models.linear.export", "parcelwise.parcellation.parcels"]

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from parcelwise.core.matrix import Matrix
from parcelwise.models.linear.base import TunedClassifier, TunedDecoder, TunedRegressor
from parcelwise.models.linear.ensemble import fit_ensemble
from parcelwise.models.linear.export import build_grouping_network
from parcelwise.models.linear.priors import Features, Prior, equalize_bands
from parcelwise.models.linear.tasks import Task
from parcelwise.models.linear.tuning import InnerFolds
from parcelwise.models.linear.voxels import Voxels
from parcelwise.parcellation.bands import ScaleBands
from parcelwise.parcellation.parcels import compute_ward_parcels

if TYPE_CHECKING:
    import torch


class _FGL(TunedDecoder):
    """The parameters and the fit common to the classifier and the regressor."""

    coef_: np.ndarray
    intercept_: Any

    def __init__(
        self,
        mask_img: Any = None,
        levels: Sequence[int] | None = None,
        parcels: Sequence[np.ndarray] | None = None,
        random_state: int | None = 0,
        *,
        device: Any = "cpu",
    ) -> None:
        self.mask_img = mask_img
        self.levels = levels
        self.parcels = parcels
        self.random_state = random_state
        self.device = device

    def _create_fixed_prior(self, X: Matrix, voxels: Voxels) -> Prior:
        parcels = self.parcels
        if parcels is None:
            parcels = compute_ward_parcels(X, self.mask_img, self.levels, self.random_state)
        features = Features(voxels, ScaleBands(parcels, voxels.n_voxels))
        return Prior(features, equalize_bands(features))

    def _fit_weights(self, prior: Prior, task: Task, folds: InnerFolds) -> tuple[np.ndarray, ...]:
        model, self.prior_votes_ = fit_ensemble(prior, task, folds)
        levels = prior.features.levels
        self.parcels_ = levels.labels
        self.level_shares_ = dict(zip(levels.names, model.gains.tolist(), strict=True))
        return model.weights, model.offsets

    def to_network(self) -> torch.nn.Module:
        """Return the fit as Fixed Grouping Layers, one for each level and one for the output.

        The module maps (batch, n_voxels) maps to (batch, n_outputs) logits or predictions.
        """
        check_is_fitted(self)
        coef, intercept = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        return build_grouping_network(self.parcels_, coef, intercept)


class FGLClassifier(_FGL, TunedClassifier):
    """Classify maps with weights whose smoothness and sparsity are learned from the training set.

    The weights are a sum of components: one per level of a parcellation tree, and one for
    single voxels. The prior variance of each level and the relevance of each voxel are learned.

    Parameters
    ----------
    mask_img : path or nibabel image, optional
        The columns of ``X`` are ``volume[mask]``. Without it, adjacent columns are neighbours.
    levels : sequence of int, optional
        Numbers of Ward parcels of the training maps: 1024, 256 and 32, or fewer in a small mask.
    parcels : list of (n_voxels,) label arrays, optional
        Parcellations to use instead of Ward's, nested or not.
    random_state : int
        Seeds the subsampling and random projection of the maps before clustering.
    class_weight, device : see `LinearClassifier`

    Attributes
    ----------
    classes_, coef_, intercept_ : see `AffineClassifier`
    parcels_ : list of (n_voxels,) arrays
        The nested levels that were used, finest first.
    level_shares_ : dict
        The prior variance of each level's component of the weights, per voxel or parcel,
        normalised to sum to 1. Equal values mean that no spatial scale is favoured.
    prior_votes_ : dict
        Each prior's ensemble weight.
    """

    def __init__(
        self,
        mask_img: Any = None,
        levels: Sequence[int] | None = None,
        parcels: Sequence[np.ndarray] | None = None,
        random_state: int | None = 0,
        *,
        class_weight: Any = "balanced",
        device: Any = "cpu",
    ) -> None:
        super().__init__(mask_img, levels, parcels, random_state, device=device)
        self.class_weight = class_weight


class FGLRegressor(_FGL, TunedRegressor):
    """Predict a target, with the parameters of `FGLClassifier` except ``class_weight``."""
