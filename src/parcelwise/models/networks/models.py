"""The interface of a network for the training loop, and the sequential networks."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Generator, Tensor, nn

from parcelwise.models.networks.activations import ACTIVATIONS
from parcelwise.models.networks.dense import Dense
from parcelwise.models.networks.groups import build_overlap_matrix
from parcelwise.models.networks.layer import FixedGroupingLayer


class Network(nn.Module):
    """Maps (batch, n_voxels) to (batch, n_classes) scores.

    Attributes
    ----------
    is_affine : bool
        Whether the scores are an affine function of the input.
    """

    is_affine: bool

    def draw_step_inputs(self, step: int) -> tuple[Tensor, ...]:
        """Return the random inputs of a training step, which must depend only on ``step``."""
        return ()

    def compute_training_scores(self, x: Tensor, *step_inputs: Tensor) -> Tensor:
        """Return the scores to train on. A CUDA graph replays this, so it may keep no state."""
        return self(x)

    def create_row_scorer(self, data: Tensor) -> Callable[[Tensor], Tensor] | None:
        """Return a function from row indices of ``data`` to scores, if it avoids a copy."""
        return None

    def get_microbatch_size(self, batch_size: int) -> int:
        """Return the samples per forward pass; gradients accumulate over microbatches."""
        return batch_size


def compute_affine_weights(
    network: Network, n_voxels: int, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and intercepts of an affine network: its Jacobian and its value at 0."""
    device = next(network.parameters()).device
    with torch.enable_grad():
        zeros = torch.zeros(n_classes, n_voxels, device=device, requires_grad=True)
        intercept = network(zeros).diagonal()
        (coef,) = torch.autograd.grad(intercept.sum(), zeros)
    return coef.cpu().double().numpy(), intercept.detach().cpu().double().numpy()


class DenseStack(Network):
    """Fully connected layers; ``sizes`` starts with n_voxels and ends with n_classes."""

    def __init__(
        self, sizes: Sequence[int], weight_norm: bool, activation: str | None, rng: Generator
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Dense(*pair, weight_norm, rng) for pair in pairwise(sizes))
        self.activation = ACTIVATIONS[activation]()
        self.is_affine = activation is None

    def forward(self, x: Tensor) -> Tensor:
        first_layer, *upper_layers = self.layers
        x = first_layer(x)
        for layer in upper_layers:
            x = layer(self.activation(x))
        return x


class GroupingStack(Network):
    """One Fixed Grouping Layer per level of ``parcels``, then a fully connected one."""

    def __init__(
        self,
        parcels: Sequence[np.ndarray],
        widths: Sequence[int],
        n_classes: int,
        rng: Generator,
        **options: Any,
    ) -> None:
        super().__init__()
        groups = [parcels[0], *map(build_overlap_matrix, parcels[1:], parcels, strict=False)]
        layers = [
            FixedGroupingLayer(level, *channels, generator=rng, **options)
            for level, channels in zip(groups, pairwise([1, *widths]), strict=True)
        ]
        self.layers = nn.Sequential(*layers)
        n_features = layers[-1].n_out * widths[-1]
        self.head = Dense(n_features, n_classes, bool(options["weight_norm"]), rng)
        self.is_affine = options["activation"] is None and options["reduction"] == "sum"

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_upper_layers(self.layers[0](x[:, :, None]))

    def create_row_scorer(self, data: Tensor) -> Callable[[Tensor], Tensor] | None:
        layer = cast(FixedGroupingLayer, self.layers[0])
        if not layer.supports_row_selection:
            return None
        return lambda rows: self._forward_upper_layers(layer.forward_rows(data[:, :, None], rows))

    def _forward_upper_layers(self, z: Tensor) -> Tensor:
        for layer in islice(self.layers, 1, None):
            z = layer(z)
        return self.head(z.flatten(1))
