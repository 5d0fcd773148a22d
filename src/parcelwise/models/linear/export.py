"""Export of a fitted affine decoder as an equivalent network of Fixed Grouping Layers."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from parcelwise.models.networks.layer import FixedGroupingLayer


def build_grouping_network(
    parcels: Sequence[np.ndarray], coef: np.ndarray, intercept: np.ndarray
) -> nn.Sequential:
    """Return a network that computes ``X @ coef.T + intercept``, with one channel per output.

    The first layer's ``u`` holds the weight maps. Each later layer sums the level below, so a
    node's value is its parcel's contribution to the output.

    Parameters
    ----------
    parcels : nested (n_voxels,) label arrays, finest first
    """
    n_outputs, n_voxels = coef.shape
    layers: list[FixedGroupingLayer] = []
    for fine, coarse in pairwise([np.arange(n_voxels), *parcels, np.zeros(n_voxels, int)]):
        parents = np.empty(fine.max() + 1, int)
        parents[fine] = coarse
        layer = FixedGroupingLayer(
            parents,
            in_channels=n_outputs if layers else 1,
            out_channels=n_outputs,
            weight_norm=False,
            generator=torch.Generator(),
        )
        layer.load_state_dict(
            {
                **layer.state_dict(),
                "u": torch.ones_like(layer.u) if layers else torch.tensor(coef.T),
                "v": torch.eye(n_outputs) if layers else torch.ones_like(layer.v),
            }
        )
        layers.append(layer)
    layers[-1].bias = nn.Parameter(torch.tensor(intercept[None], dtype=torch.float32))
    return nn.Sequential(nn.Unflatten(1, (n_voxels, 1)), *layers, nn.Flatten())
