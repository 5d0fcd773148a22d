"""The base class of the network estimators: validation, scaling, training and prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state

from parcelwise.core.adjustments import ColumnScaling
from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.core.matrix import (
    BLOCK_BYTES,
    Matrix,
    compute_column_moments,
    floor_unreliable_stds,
    iter_row_blocks,
    take_rows,
)
from parcelwise.models.affine import AffineClassifier, check_new_data
from parcelwise.models.images import accept_images
from parcelwise.models.networks.activations import ACTIVATIONS
from parcelwise.models.networks.devices import choose_device
from parcelwise.models.networks.models import Network, compute_affine_weights
from parcelwise.models.networks.options import check_choice
from parcelwise.models.networks.scheduling import TrainingJob, train_networks
from parcelwise.models.networks.training import TrainingConfig


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(AffineClassifier):
    """A network trained as in Habeeb and Koyejo (2020). Subclasses define the architecture.

    Parameters
    ----------
    epochs, batch_size : int
    learning_rate : float
        For Adam, with betas (0.5, 0.9).
    milestones : list of int
        The epochs after which the learning rate is multiplied by 0.1.
    weight_norm : bool
    standardize : bool
        Scale each voxel by its training mean and standard deviation. The paper does not.
    random_state : int or None
    device : {"auto", "cpu", "cuda"}
    checkpoint : path or None
        The training state, saved every five minutes and resumed from. Removed at the end.

    Attributes
    ----------
    coef_, intercept_ : arrays
        The equivalent linear model of the network, in the units of ``X``, if it is affine.
    network_ : torch.nn.Module
        Otherwise the network itself, which takes ``(X - mean_) / scale_`` in float64.
    n_parameters_ : int
    loss_curve_ : (epochs,) array
        The mean training loss of each epoch.
    """

    epochs: int = 30
    learning_rate: float = 1e-3
    batch_size: int = 32
    milestones: Sequence[int] = (5, 25)
    weight_norm: Any = True
    standardize: bool = False
    random_state: int | None = None
    device: str = "auto"
    checkpoint: PathLike | None = None

    def _check_settings(self) -> None:
        check_choice("weight_norm", self.weight_norm, (True, False, None))

    def _build_network(self, X: Matrix, rng: torch.Generator) -> Network:
        raise NotImplementedError

    def _create_config(self, seed: int) -> TrainingConfig:
        schedule = self.epochs, self.learning_rate, self.batch_size, self.milestones
        return TrainingConfig(*schedule, seed)

    def check_settings(self) -> None:
        """Raise ``InputError`` for settings that are invalid for any data and device."""
        self._check_settings()
        self._create_config(0)
        check_choice("standardize", self.standardize, (True, False))
        check_choice("activation", getattr(self, "activation", None), ACTIVATIONS)

    @accept_images
    def fit(self, X: Any, y: Any) -> Self:
        """Train on (n_samples, n_voxels) ``X``, which may be a ``MatrixView``."""
        fit_splits([self], [X], [y])
        return self

    def _create_job(self, X: Any, y: Any) -> TrainingJob:
        seed = _draw_seed(self.random_state)
        for name in ("coef_", "intercept_", "network_", "mean_", "scale_"):
            self.__dict__.pop(name, None)

        X, class_indices = self._validate_and_encode_labels(X, y)
        network = self._build_network(X, torch.Generator().manual_seed(seed))
        mean, scale = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.standardize:
            mean, std = compute_column_moments(X)
            scale = floor_unreliable_stds(X, mean, std)
            X = _standardize_columns(X, mean, scale)
        on_finish = partial(self._store_results, network, mean, scale)
        config = self._create_config(seed)
        return TrainingJob(network, X, class_indices, config, on_finish, self.checkpoint)

    def _store_results(
        self, network: Network, mean: np.ndarray, scale: np.ndarray, loss_curve: np.ndarray
    ) -> None:
        self.loss_curve_ = loss_curve
        self.n_parameters_ = sum(parameter.numel() for parameter in network.parameters())
        network.requires_grad_(False)
        if network.is_affine:
            coef, intercept = compute_affine_weights(network, len(mean), len(self.classes_))
            self.coef_ = coef / scale
            self.intercept_ = intercept - self.coef_ @ mean
        else:
            # In float64, so that batching cannot change a prediction.
            self.network_, self.mean_, self.scale_ = network.cpu().double(), mean, scale

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_") or hasattr(self, "network_")

    def _compute_scores(self, X: Any) -> np.ndarray:
        if not hasattr(self, "network_"):
            return super()._compute_scores(X)
        blocks = iter_row_blocks(check_new_data(self, X), BLOCK_BYTES // 16)
        inputs = (torch.from_numpy((block - self.mean_) / self.scale_) for _, block in blocks)
        return torch.cat([self.network_(x) for x in inputs]).numpy()


def fit_splits(
    estimators: Sequence[NetworkClassifier], matrices: Sequence[Any], labels: Sequence[Any]
) -> None:
    """Fit ``estimators[i]`` to ``matrices[i]`` and ``labels[i]``, with the result of its ``fit``.

    Views of one array share one copy of it on the device, and a GPU trains them concurrently.
    """
    if not len(estimators) == len(matrices) == len(labels):
        raise InputError(
            "estimators, matrices and labels must have the same length, but their lengths are "
            f"{len(estimators)}, {len(matrices)} and {len(labels)}."
        )
    if len(set(map(id, estimators))) < len(estimators):
        raise InputError("estimators contains one object twice. Pass a separate clone per split.")
    paths = [Path(e.checkpoint).resolve() for e in estimators if e.checkpoint is not None]
    if len(set(paths)) < len(paths):
        raise InputError("Two estimators have the same checkpoint. Set a distinct path per split.")
    for estimator in estimators:
        estimator.check_settings()
    jobs: dict[torch.device, list[TrainingJob]] = {}
    for estimator, X, y in zip(estimators, matrices, labels, strict=True):
        jobs.setdefault(choose_device(estimator.device), []).append(estimator._create_job(X, y))
    for device, device_jobs in jobs.items():
        train_networks(device_jobs, device)


def _draw_seed(random_state: Any) -> int:
    # For None, `check_random_state` returns NumPy's global generator, which this would advance.
    rng = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(rng.randint(2**31 - 1))


def _standardize_columns(X: Matrix, mean: np.ndarray, scale: np.ndarray) -> Matrix:
    view = take_rows(X, np.arange(len(X)))
    means, divisors = np.ones((2, view.base.shape[1]), np.float32)
    means[view.columns], divisors[view.columns] = mean, scale
    return replace(view, adjustments=(*view.adjustments, ColumnScaling(means, divisors)))
