"""The weight maps of convolutions whose windows tile the grid, as a few matrix products.

With the voxels in Z-order, each window of each layer is contiguous in memory. A layer
is then a reshape and a product, and several layers compose into one matrix.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

from parcelwise.models.networks.convolution import Convolution


def is_tiled(layers: Sequence[Convolution]) -> bool:
    return all(max(layer.kernel) <= 2 and not any(layer.padding) for layer in layers)


def _compute_z_order(layers: Sequence[Convolution]) -> Tensor:
    """Return the flat indices of the first layer's input, in Z-order."""
    indices = torch.arange(prod(layers[0].in_shape))
    for layer in layers:
        axes = [size for pair in zip(layer.out_shape, layer.kernel, strict=True) for size in pair]
        windows, taps = range(0, len(axes), 2), range(1, len(axes), 2)
        indices = indices.reshape(*axes, -1).permute(*windows, *taps, -1)
    return indices.flatten()


def _multiply_matrices(rows: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply (n, c_out) ``rows`` by the layers' ``matrices``, last layer first."""
    for matrix in reversed(matrices):
        rows = rows.reshape(-1, len(matrix)) @ matrix
    return rows


class Tiling(nn.Module):
    """The Z-order of the voxels and coordinates of ``layers``."""

    positions: Tensor

    def __init__(self, layers: Sequence[Convolution], voxels: Tensor) -> None:
        super().__init__()
        self.register_buffer("positions", _compute_z_order(layers).argsort()[voxels])
        for depth, layer in enumerate(layers):
            if layer.coordinates is not None:
                points = layer.coordinates[0].flatten(1).T[_compute_z_order(layers[depth:])]
                self.register_buffer(f"windows_{depth}", points.reshape(prod(layer.out_shape), -1))

    def backpropagate_maps(
        self, layers: Sequence[Convolution], maps: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Convert (n, c, *shape) ``maps`` over the output to (n, n_voxels) maps and intercepts."""
        weights = [layer.compute_weight_matrices() for layer in layers]
        matrices = [input_matrix for input_matrix, *_ in weights]
        output_maps = maps.movedim(1, -1).flatten(1)
        # Composing the lower half once costs less than applying it to each map at every position.
        half = -(-len(layers) // 2)
        composed = _multiply_matrices(matrices[half - 1], matrices[: half - 1])
        factors = [composed.view(len(matrices[half - 1]), -1), *matrices[half:]]
        maps = _multiply_matrices(output_maps, factors).view(len(output_maps), -1)
        intercepts = output_maps @ self._compute_zero_response(layers, weights).flatten()
        return maps.gather(1, self.positions.expand(len(maps), -1)), intercepts

    def _compute_zero_response(
        self, layers: Sequence[Convolution], weights: Sequence[Sequence[Tensor]]
    ) -> Tensor:
        """Return the (n_positions, c) output for an input of zeros."""
        # One row represents all positions, up to the first layer with coordinate channels.
        response = weights[0][0].new_zeros(1, 1)
        for depth, layer in enumerate(layers):
            input_matrix, *coordinate_matrices = weights[depth]
            if len(response) == 1:
                response = response.expand(prod(layer.kernel), -1)
            windows = response.reshape(-1, input_matrix.shape[1])
            response = torch.addmm(layer.bias, windows, input_matrix.T)
            for matrix in coordinate_matrices:
                response = torch.addmm(response, getattr(self, f"windows_{depth}"), matrix.T)
        return response.expand(prod(layers[-1].out_shape), -1)
