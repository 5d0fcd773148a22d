"""The models of the Fixed Grouping Layer's paper, as scikit-learn classifiers.

``NetworkClassifier`` describes the parameters and attributes that they share.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from torch import Generator

from parcelwise.core.errors import InputError
from parcelwise.core.matrix import Matrix
from parcelwise.models.networks.classifier import NetworkClassifier
from parcelwise.models.networks.convolution_stack import ConvolutionStack
from parcelwise.models.networks.feature_grouping import GroupedLogistic, compute_rena_bank
from parcelwise.models.networks.layer import ORDERS, check_layer_options
from parcelwise.models.networks.models import DenseStack, GroupingStack, Network
from parcelwise.models.networks.options import (
    check_choice,
    check_count,
    check_counts,
    check_parameter,
)
from parcelwise.models.networks.volume_mask import load_input_space, load_volume_mask
from parcelwise.parcellation.parcels import compute_ward_parcels
from parcelwise.spaces.factory import SpaceLike


@dataclass(kw_only=True, eq=False, repr=False)
class FGLNetwork(NetworkClassifier):
    """Fixed Grouping Layers over the levels of a parcellation, then a fully connected layer.

    Parameters
    ----------
    widths : list of int
        The channels of each layer; there are as many layers as widths.
    init, order, reduction, activation, weight_norm
        As in ``FixedGroupingLayer``.
    parcels : list of (n_voxels,) label arrays, optional
        Finest first. Where levels are not nested, a parcel belongs to each one that it overlaps.
    levels : list of int, optional
    mask_img : image or FeatureSpace, optional
        Without ``parcels``, ``compute_ward_parcels`` clusters the training maps with ``levels``, in
        the space ``mask_img``.
    """

    widths: Sequence[int] = (8, 64, 128)
    init: str = "paper"
    order: str = ORDERS[0]
    reduction: str = "sum"
    activation: str | None = None
    epochs: int = 20
    weight_norm: str | bool = "channel"
    parcels: Sequence[np.ndarray] | None = None
    levels: Sequence[int] | None = None
    mask_img: SpaceLike | None = None

    def _check_settings(self) -> None:
        check_counts("widths", self.widths)
        if self.levels is not None:
            check_counts("levels", self.levels)
        check_layer_options(self.weight_norm, self.init, self.order, self.reduction)

    def _resolve_parcels(self, X: Matrix) -> Sequence[np.ndarray]:
        parcels, depth = self.parcels, len(self.widths)
        if parcels is None:
            parcels = compute_ward_parcels(X, self.mask_img, self.levels)
        if any(np.shape(labels) != (X.shape[1],) for labels in parcels):
            raise InputError(f"parcels must be a list of arrays, each of {X.shape[1]} labels.")
        if len(parcels) < depth:
            raise InputError(
                f"widths specifies {depth} layers, but the parcellation has only {len(parcels)} "
                "level(s). Pass fewer widths or more levels."
            )
        return parcels[:depth]

    def _build_network(self, X: Matrix, rng: Generator) -> Network:
        names = "weight_norm", "init", "order", "reduction", "activation"
        options = {name: getattr(self, name) for name in names}
        parcels = self._resolve_parcels(X)
        return GroupingStack(parcels, self.widths, len(self.classes_), rng, **options)


class LogisticNetwork(NetworkClassifier):
    """Multinomial logistic regression, with no penalty."""

    def _build_network(self, X: Matrix, rng: Generator) -> Network:
        return DenseStack([X.shape[1], len(self.classes_)], self.weight_norm, None, rng)


@dataclass(kw_only=True, eq=False, repr=False)
class FeedforwardNetwork(NetworkClassifier):
    """Fully connected layers.

    Parameters
    ----------
    widths : list of int
        The sizes of the hidden layers.
    activation : str or None
    """

    widths: Sequence[int] = (512, 128)
    activation: str | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        check_counts("widths", self.widths)

    def _build_network(self, X: Matrix, rng: Generator) -> Network:
        sizes = [X.shape[1], *self.widths, len(self.classes_)]
        return DenseStack(sizes, self.weight_norm, self.activation, rng)


@dataclass(kw_only=True, eq=False, repr=False)
class ConvNetwork(NetworkClassifier):
    """Convolutions of stride 2, then a fully connected layer.

    Parameters
    ----------
    channels : list of int
        The output channels of each convolution.
    kernel_size : int
    coordinates : {False, "input", "all"}
        CoordConv: add coordinates in [-1, 1] as channels of the input (the paper; also ``True``)
        or before every convolution (its code).
    activation : str or None
    mask_img : image
        Its axes of length 1 are dropped, so a single slice is convolved in 2-D.
    """

    channels: Sequence[int] = (4, 8, 16, 32, 128)
    kernel_size: int = 4
    coordinates: str | bool = False
    activation: str | None = None
    epochs: int = 50
    mask_img: SpaceLike | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        check_counts("channels", self.channels)
        check_count("kernel_size", self.kernel_size, minimum=2)
        check_choice("coordinates", self.coordinates, ("input", "all", True, False, None))

    def _build_network(self, X: Matrix, rng: Generator) -> Network:
        return ConvolutionStack(
            load_volume_mask(self.mask_img, X.shape[1]),
            len(self.classes_),
            rng,
            channels=self.channels,
            kernel_size=self.kernel_size,
            coordinates=self.coordinates,
            weight_norm=self.weight_norm,
            activation=self.activation,
        )


@dataclass(kw_only=True, eq=False, repr=False)
class FeatureGroupingNetwork(NetworkClassifier):
    """Logistic regression on randomly grouped voxels (Aydore et al., 2018).

    Parameters
    ----------
    n_groupings : int
        The number of ReNA clusterings in the bank (b).
    cluster_fraction : float
        The clusters in each (k), as a fraction of the voxels.
    samples_per_grouping : int
        The training samples to which each is fitted (r).
    mask_img : image or FeatureSpace
    """

    n_groupings: int = 100
    cluster_fraction: float = 0.2
    samples_per_grouping: int = 50
    mask_img: SpaceLike | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("n_groupings", self.n_groupings)
        check_count("samples_per_grouping", self.samples_per_grouping, minimum=2)
        fraction = self.cluster_fraction
        is_valid = isinstance(fraction, Real) and 0 < fraction <= 1
        check_parameter(is_valid, "cluster_fraction", fraction, "above 0 and at most 1")

    def _build_network(self, X: Matrix, rng: Generator) -> Network:
        space = load_input_space(self.mask_img, X.shape[1])
        n_clusters = max(1, round(self.cluster_fraction * X.shape[1]))
        bank = compute_rena_bank(
            X, space, self.n_groupings, n_clusters, self.samples_per_grouping, rng
        )
        return GroupedLogistic(bank, len(self.classes_), self.weight_norm, rng)
