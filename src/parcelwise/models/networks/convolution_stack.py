"""The convolutional network, and its training through weight maps when it is affine."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from parcelwise.models.networks import devices
from parcelwise.models.networks.activations import ACTIVATIONS
from parcelwise.models.networks.convolution import Convolution
from parcelwise.models.networks.dense import Dense
from parcelwise.models.networks.models import Network
from parcelwise.models.networks.tiling import Tiling, is_tiled
from parcelwise.models.networks.weights import normalise_weights

# Sixteen 2 mm volumes: their activations stay under 32 MB, above which malloc maps new pages.
_MICROBATCH_VOXELS = 15_000_000
# The time to backpropagate one weight map, in forward passes of one sample.
_WEIGHT_MAP_COST = 3


class ConvolutionStack(Network):
    """Scatter the voxels to their grid, convolve, and apply a fully connected layer."""

    voxels: Tensor
    cell_indices: Tensor
    grid: Tensor

    def __init__(
        self,
        mask: np.ndarray,
        n_classes: int,
        rng: Generator,
        *,
        channels: Sequence[int],
        kernel_size: int,
        coordinates: str | bool | None,
        weight_norm: bool,
        activation: str | None,
    ) -> None:
        super().__init__()
        self.register_buffer("voxels", torch.from_numpy(np.flatnonzero(mask)))
        self.register_buffer("grid", torch.empty(0), persistent=False)
        shape = np.atleast_2d(mask.squeeze()).shape
        self.shape, width, layers = shape, 1, []
        for depth, next_width in enumerate(channels):
            has_coordinates = coordinates == "all" or (bool(coordinates) and depth == 0)
            options = kernel_size, has_coordinates, weight_norm, rng
            layers.append(Convolution(shape, (width, next_width), *options))
            shape, width = layers[-1].out_shape, next_width
        self.layers: Any = nn.ModuleList(layers)
        cell_indices = torch.from_numpy(layers[0].compute_cell_indices(self.voxels.numpy()))
        self.register_buffer("cell_indices", cell_indices, persistent=False)
        self.head = Dense(width * prod(shape), n_classes, weight_norm, rng)
        self.activation = ACTIVATIONS[activation]()
        self.is_affine = activation is None
        self.tiling = Tiling(layers, self.voxels) if is_tiled(layers) else None

    def forward(self, x: Tensor) -> Tensor:
        grid = x.new_zeros(len(x), prod(self.shape)).scatter_(1, self.voxels.expand_as(x), x)
        return self._compute_scores(grid.view(len(x), 1, *self.shape), is_cells=False)

    def _compute_scores(self, x: Tensor, is_cells: bool) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = self.activation(layer(x, is_cells and depth == 0))
        return self.head(x.flatten(1))

    def _uses_weight_maps(self, batch_size: int) -> bool:
        """Return whether backpropagating one map per class costs less than a forward pass."""
        # The Triton kernels replace cuDNN only in the forward direction.
        is_cheaper = _WEIGHT_MAP_COST * len(self.head.bias) < batch_size
        is_cheaper = is_cheaper and not devices.supports_triton(self.head.bias)
        return self.is_affine and (self.tiling is not None or is_cheaper)

    def get_microbatch_size(self, batch_size: int) -> int:
        if self._uses_weight_maps(batch_size) or devices.is_gpu(self.voxels.device):
            return batch_size
        return max(1, _MICROBATCH_VOXELS // prod(self.shape))

    def compute_training_scores(self, x: Tensor, *step_inputs: Tensor) -> Tensor:
        if not self._uses_weight_maps(len(x)):
            if devices.is_gpu(x.device):
                return self(x)
            # Nothing is written outside the mask, so the grid is reused without zeroing.
            if len(self.grid) < len(x):
                self.grid = x.new_zeros(len(x), *self.layers[0].cell_shape)
            cells = self.grid[: len(x)]
            cells.flatten(1).scatter_(1, self.cell_indices.expand_as(x), x)
            return self._compute_scores(cells, is_cells=True)
        # The network is affine, so its weight maps give the same scores and the same gradients.
        maps = normalise_weights(self.head.weight, self.head.gain, 1)
        maps = maps.unflatten(1, (-1, *self.layers[-1].out_shape))
        if self.tiling is not None:
            maps, intercept = self.tiling.backpropagate_maps(self.layers, maps)
            return (maps @ x.T).T + (intercept + self.head.bias)
        for layer in reversed(self.layers):
            maps = layer.backpropagate_maps(maps)
        maps = maps.flatten(1).gather(1, self.voxels.expand(len(maps), -1))
        return (maps @ x.T).T + self(torch.zeros_like(x[:1]))
