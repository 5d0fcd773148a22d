"""A stride-2 convolution, with or without coordinate channels (Liu et al., 2018)."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from parcelwise.models.networks import devices
from parcelwise.models.networks.weights import create_gain, draw_uniform, normalise_weights

_CONVOLVE = {2: functional.conv2d, 3: functional.conv3d}
_CONVOLVE_TRANSPOSED = {2: functional.conv_transpose2d, 3: functional.conv_transpose3d}


def _convolve(
    x: Tensor, filters: Tensor, bias: Tensor | None = None, *, padding: tuple[int, ...]
) -> Tensor:
    if devices.supports_triton(x, filters):
        from parcelwise.models.networks.gpu.convolution import convolve

        return convolve(x, filters, bias, padding=padding)
    return _CONVOLVE[len(padding)](x, filters, bias, stride=2, padding=padding)


class Convolution(nn.Module):
    """Halves each axis of a grid, except those that are already one voxel long."""

    coordinates: Tensor | None

    def __init__(
        self,
        shape: Sequence[int],
        channels: tuple[int, int],
        kernel_size: int,
        coordinates: bool,
        weight_norm: bool,
        rng: Generator,
    ) -> None:
        super().__init__()
        self.in_shape = tuple(shape)
        self.in_channels, self.out_channels = channels
        self.kernel = tuple(kernel_size if size > 1 else 1 for size in shape)
        # Without padding, a kernel of 2 would omit the last voxel of an odd axis.
        self.padding = tuple(
            size % 2 if k == 2 else (k - 1) // 2 for size, k in zip(shape, self.kernel, strict=True)
        )
        self.out_shape = tuple(
            (size + 2 * p - k) // 2 + 1
            for size, k, p in zip(shape, self.kernel, self.padding, strict=True)
        )
        self.register_buffer("coordinates", _create_coordinate_grid(shape) if coordinates else None)
        fan_in = (self.in_channels + coordinates * len(shape)) * prod(self.kernel)
        self.weight = draw_uniform((self.out_channels, fan_in), fan_in**-0.5, rng)
        self.bias = draw_uniform((self.out_channels,), fan_in**-0.5, rng)
        self.gain = create_gain(self.weight, 1) if weight_norm else None

    def compute_weight_matrices(self) -> tuple[Tensor, ...]:
        """Return the weights on the input and on any coordinates, each (c_out, taps × c_in)."""
        weight = normalise_weights(self.weight, self.gain, 1)
        if self.coordinates is None:
            return (weight,)
        return weight.tensor_split([self.in_channels * prod(self.kernel)], 1)

    def compute_filters(self) -> list[Tensor]:
        """Return each weight matrix as (c_out, c_in, *kernel), with the channels last in memory."""
        shape = self.out_channels, *self.kernel, -1
        matrices = self.compute_weight_matrices()
        return [matrix.contiguous().view(shape).movedim(-1, 1) for matrix in matrices]

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """The shape of the padded input as 2×2×2 cells: their grid, then the axes of a cell."""
        counts = (size + (k - 1) // 2 for size, k in zip(self.out_shape, self.kernel, strict=True))
        return *counts, *[2] * len(self.kernel)

    def compute_cell_indices(self, voxels: np.ndarray) -> np.ndarray:
        """Convert flat indices into ``in_shape`` to flat indices into ``cell_shape``."""
        padded = np.array(np.unravel_index(voxels, self.in_shape)) + np.array(self.padding)[:, None]
        return np.ravel_multi_index((*padded // 2, *padded % 2), self.cell_shape)

    def _convolve_cells(self, cells: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
        """Convolve one channel at stride 2 as eight at stride 1, which fill a vector register."""
        ndim = len(self.kernel)
        filters = functional.pad(filters, [n for k in self.kernel[::-1] for n in (0, k % 2)])[:, 0]
        for axis in range(1, ndim + 1):
            filters = filters.unfold(axis, 2, 2)
        x, filters = (t.flatten(-ndim).contiguous().movedim(-1, 1) for t in (cells, filters))
        return _CONVOLVE[ndim](x, filters, bias)

    def forward(self, x: Tensor, is_cells: bool = False) -> Tensor:
        """Convolve (batch, c_in, *in_shape) ``x``, or (batch, *cell_shape) if ``is_cells``."""
        convolve = partial(_convolve, padding=self.padding)
        convolve_input = self._convolve_cells if is_cells else convolve
        filters = self.compute_filters()
        if self.coordinates is None:
            return convolve_input(x, filters[0], self.bias)
        # The coordinates are the same for every sample, so they only add a fixed volume.
        return convolve_input(x, filters[0]).add_(convolve(self.coordinates, filters[1], self.bias))

    def backpropagate_maps(self, maps: Tensor) -> Tensor:
        """Apply the transposed convolution to weight ``maps`` over the output."""
        axes = zip(self.in_shape, self.kernel, self.padding, strict=True)
        output_padding = [(size + 2 * padding - kernel) % 2 for size, kernel, padding in axes]
        transposed = _CONVOLVE_TRANSPOSED[len(self.kernel)]
        return transposed(maps, self.compute_filters()[0], None, 2, self.padding, output_padding)


def _create_coordinate_grid(shape: Sequence[int]) -> Tensor:
    axes = [torch.linspace(-1, 1, size) if size > 1 else torch.zeros(1) for size in shape]
    return torch.stack(torch.meshgrid(axes, indexing="ij"))[None]
