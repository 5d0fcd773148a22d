"""The Fixed Grouping Layer (Habeeb and Koyejo, ICLR 2020)."""

from itertools import permutations
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Generator, Tensor, nn

from parcelwise.core.errors import InputError
from parcelwise.models.networks.activations import ACTIVATIONS
from parcelwise.models.networks.aggregation import (
    can_select_rows,
    compute_group_maxima,
    compute_group_sums,
    compute_selected_group_sums,
    compute_transformed_group_sums,
)
from parcelwise.models.networks.groups import Grouping, build_membership_matrix
from parcelwise.models.networks.options import check_choice, check_count
from parcelwise.models.networks.weights import create_gain, draw_uniform, normalise_weights

ORDERS = tuple("-".join(steps) for steps in permutations(("transform", "rescale", "aggregate")))
_REDUCTIONS = {"sum": compute_group_sums, "max": compute_group_maxima}
_CODE_BIAS_STD = 0.2


class FixedGroupingLayer(nn.Module):
    """Compute ``z = A((x v) ⊙ u) + b``, from (batch, n_in, c_in) to (batch, n_out, c_out).

    Parameters
    ----------
    groups : (n_in,) labels from 0, or (n_out, n_in) matrix, or a list of these
        The matrix is A, sparse or dense: its groups may overlap and its entries may be weights.
        A list stacks several groupings of the same inputs.
    in_channels, out_channels : int
    weight_norm : {"channel", "node", True, False}
        Normalise ``u`` with one gain per channel (the paper; also ``True``) or per node (its
        code), and ``v`` with one per output channel.
    init : {"paper", "code"}
        The bounds of the initial weights: section S4.1's, or those of the authors' code.
    order : str
        "transform" (by ``v``), "rescale" (by ``u``) and "aggregate" (by A), joined by hyphens.
        ``u`` takes the shape of what it rescales.
    reduction : {"sum", "max"}
    activation : {None, "relu", "leaky_relu", "elu", "gelu", "tanh"}
    bias : bool
    generator : torch.Generator, optional
        The source of the initial weights, instead of torch's global generator.

    Attributes
    ----------
    u : (n_in, c_out) parameter
    v : (c_in, c_out) parameter
    u_gain, v_gain : parameters or None
        With weight normalisation, ``u`` and ``v`` are directions and these are their norms.
    bias : (n_out, c_out) parameter or None
    """

    def __init__(
        self,
        groups: Any,
        in_channels: int,
        out_channels: int,
        *,
        weight_norm: str | bool | None = "channel",
        init: str = "paper",
        order: str = ORDERS[0],
        reduction: str = "sum",
        activation: str | None = None,
        bias: bool = True,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        check_layer_options(weight_norm, init, order, reduction)
        check_choice("activation", activation, ACTIVATIONS)
        matrix = build_membership_matrix(groups)
        self.grouping = Grouping(matrix)
        self.n_out, self.n_in = matrix.shape
        self.in_channels, self.out_channels = in_channels, out_channels
        self.order, self.reduction = order, reduction
        self.activation = ACTIVATIONS[activation]()

        before_rescaling = order.partition("rescale")[0]
        u_bounds = _compute_u_bounds(matrix, init, per_group="aggregate" in before_rescaling)
        u_channels = out_channels if "transform" in before_rescaling else in_channels
        v_bound = ((1 if init == "paper" else 6) / (1 + 5 * in_channels)) ** 0.5
        self.u = draw_uniform((len(u_bounds), u_channels), u_bounds, generator)
        self.v = draw_uniform((in_channels, out_channels), v_bound, generator)
        self._u_dim = 1 if weight_norm == "node" else 0
        self.u_gain = create_gain(self.u, self._u_dim) if weight_norm else None
        self.v_gain = create_gain(self.v, 0) if weight_norm else None
        self.bias = nn.Parameter(torch.zeros(self.n_out, out_channels)) if bias else None
        if self.bias is not None and init == "code":
            nn.init.normal_(self.bias, std=_CODE_BIAS_STD, generator=generator)

    def effective_weights(self) -> tuple[Tensor, Tensor]:
        """Return the formula's ``u`` and ``v``, after any weight normalisation."""
        u = normalise_weights(self.u, self.u_gain, self._u_dim)
        return u, normalise_weights(self.v, self.v_gain, 0)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != (self.n_in, self.in_channels):
            raise InputError(
                f"The layer takes a tensor of shape (batch, {self.n_in}, {self.in_channels}), "
                f"but x has shape {tuple(x.shape)}."
            )
        u, v = self.effective_weights()
        steps_before, _, steps_after = self.order.partition("aggregate")
        z = self._aggregate(x, u, v, steps_before.split("-")[:-1])
        for step in steps_after.split("-")[1:]:
            z = z @ v if step == "transform" else z * u
        return self._apply_bias_and_activation(z)

    def _apply_bias_and_activation(self, z: Tensor) -> Tensor:
        return self.activation(z if self.bias is None else z + self.bias)

    @property
    def supports_row_selection(self) -> bool:
        is_default = (self.in_channels, self.order, self.reduction) == (1, ORDERS[0], "sum")
        return is_default and can_select_rows(self.u, self.grouping)

    def forward_rows(self, data: Tensor, rows: Tensor) -> Tensor:
        """Return ``self(data[rows])`` without copying the rows, if ``supports_row_selection``."""
        u, v = self.effective_weights()
        sums = compute_selected_group_sums(data, rows, u, self.grouping)
        return self._apply_bias_and_activation(sums * v)

    def _aggregate(self, x: Tensor, u: Tensor, v: Tensor, steps: list[str]) -> Tensor:
        """Apply ``steps`` and aggregate, expanding the channels of ``x`` as late as possible."""
        reduce = _REDUCTIONS[self.reduction]
        if "rescale" not in steps:
            u = v.new_ones(self.n_in, 1).expand(-1, self.in_channels)
        if "transform" not in steps:
            return reduce(x, u, self.grouping)
        transforms_last = steps[-1] == "transform"
        if self.reduction == "sum" and transforms_last:
            return reduce(x, u, self.grouping) @ v
        if self.reduction == "sum":
            return compute_transformed_group_sums(x, u, v, self.grouping)
        if self.in_channels == 1:
            return reduce(x, u * v, self.grouping)
        if transforms_last:
            x, u = x * u, v.new_ones(self.n_in, self.out_channels)
        return reduce(x @ v, u, self.grouping)

    def extra_repr(self) -> str:
        shapes = f"({self.n_in}, {self.in_channels}) -> ({self.n_out}, {self.out_channels})"
        return f"{shapes}, order={self.order}, reduction={self.reduction}"


def check_layer_options(weight_norm: Any, init: Any, order: Any, reduction: Any) -> None:
    check_choice("weight_norm", weight_norm, ("channel", "node", True, False, None))
    check_choice("init", init, ("paper", "code"))
    check_choice("order", order, ORDERS)
    check_choice("reduction", reduction, _REDUCTIONS)


def _compute_u_bounds(matrix: sparse.csr_array, init: str, per_group: bool) -> Tensor:
    """Return a column of bounds, which decrease with the sizes of each row's groups."""
    members = (matrix != 0).astype(np.float64)
    sizes = members.sum(axis=1)
    n_groups, fan_in = (1, sizes) if per_group else (members.sum(axis=0), members.T @ sizes)
    squares = (1 + n_groups) / np.maximum(fan_in, 1) if init == "paper" else 6 / (1 + fan_in)
    return torch.from_numpy(np.sqrt(squares)[:, None])
