"""The Triton kernels against float64 PyTorch: on a GPU, or else in Triton's interpreter."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from parcelwise import FixedGroupingLayer
from parcelwise.models.networks.convolution import Convolution
from parcelwise.models.networks.dense import Dense
from parcelwise.models.networks.estimators import FGLNetwork, LogisticNetwork
from parcelwise.models.networks.layer import ORDERS
from parcelwise.models.networks.weights import normalise_weights


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def list_backward_names(tensor):
    names, nodes = set(), [tensor.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None:
            names.add(node.name().removesuffix("Backward"))
            nodes += [child for child, _ in node.next_functions]
    return names


def assert_relatively_close(actual, expected):
    for tensor, reference in zip(actual, expected, strict=True):
        tolerance = 2e-5 * float(reference.detach().abs().max())
        assert_close(tensor.cpu().double(), reference, atol=tolerance, rtol=0)


def assert_matches_float64(module, x, device, kernel_name=None):
    """Compare the output and every gradient. The kernels take only float32."""
    results = []
    for dtype, target in ((torch.float32, device), (torch.float64, "cpu")):
        clone = copy.deepcopy(module).to(target, dtype)
        inputs = x.detach().to(target, dtype).requires_grad_(x.requires_grad)
        output = clone(inputs)
        if kernel_name:
            assert (kernel_name in list_backward_names(output)) == (dtype == torch.float32)
        leaves = [*clone.parameters(), *([inputs] if x.requires_grad else [])]
        d_output = draw_normal(*output.shape, seed=1).to(output)
        results.append([output, *torch.autograd.grad(output, leaves, d_output)])
    assert_relatively_close(*results)


@pytest.mark.parametrize(
    ("batch_size", "channels", "order", "kernel_name"),
    [
        (5, (1, 3), ORDERS[0], "RowSums"),
        (35, (1, 40), ORDERS[0], "RowSums"),
        (5, (1, 3), "rescale-aggregate-transform", "RowSums"),
        (35, (2, 70), ORDERS[0], "ChannelSums"),
        (5, (3, 2), "aggregate-transform-rescale", "ChannelSums"),
    ],
)
def test_group_sums_match_float64(triton_device, batch_size, channels, order, kernel_name):
    # Group 1 is empty, and group 2 spans several blocks of the row kernel.
    sizes = [1, 0, 300, 64] if channels[0] == 1 else [1, 0, 5, 2]
    labels = np.random.default_rng(0).permutation(np.repeat(range(4), sizes))
    layer = FixedGroupingLayer(
        labels, *channels, order=order, weight_norm=False, generator=torch.Generator()
    )
    x = draw_normal(batch_size, len(labels), channels[0]).requires_grad_(channels[0] > 1)
    assert_matches_float64(layer, x, triton_device, kernel_name)


def test_loading_a_state_dict_updates_the_groups_of_the_kernels(triton_device):
    labels = np.array([2, 0, 0, 1, 2, 2, 0, 2])
    layer, restored = (
        FixedGroupingLayer(groups, 1, 3).to(triton_device) for groups in (labels, labels[::-1])
    )
    restored.load_state_dict(layer.state_dict())
    x = draw_normal(4, 8, 1).to(triton_device)
    assert torch.equal(restored(x), layer(x))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3), (700, 5), (70, 40), (3, 5000)])
def test_weight_norm_matches_float64(triton_device, monkeypatch, shape, dim):
    # With few parts, each program loops over several tiles.
    monkeypatch.setattr("parcelwise.models.networks.gpu.weight_norm._MAX_PARTS", 2)
    shape = shape[::-1] if shape[1] > 1000 and dim == 0 else shape
    direction, d_output = draw_normal(*shape), draw_normal(*shape, seed=1)
    gain = draw_normal(*shape, seed=2).sum(dim, keepdim=True)
    actual_tensors = [
        tensor.to(triton_device).clone().requires_grad_() for tensor in (direction, gain)
    ]
    reference_tensors = [tensor.double().requires_grad_() for tensor in (direction, gain)]
    outputs = (
        normalise_weights(*actual_tensors, dim),
        reference_tensors[1]
        * reference_tensors[0]
        / reference_tensors[0].norm(dim=dim, keepdim=True),
    )
    assert "WeightNorm" in list_backward_names(outputs[0])
    results = [
        [output, *torch.autograd.grad(output, leaves, d_output.to(output))]
        for output, leaves in zip(outputs, (actual_tensors, reference_tensors), strict=True)
    ]
    assert_relatively_close(*results)


@pytest.mark.parametrize(
    ("shape", "channels", "kernel_size", "coordinates"),
    [
        ((7, 6, 5), (1, 4), 4, False),
        ((4, 5, 3), (5, 3), 3, True),
        ((3, 1, 4), (2, 35), 2, False),
        ((9, 6), (9, 2), 5, True),
        ((1, 7), (1, 2), 4, False),
    ],
)
def test_convolution_matches_float64(triton_device, shape, channels, kernel_size, coordinates):
    layer = Convolution(shape, channels, kernel_size, coordinates, False, torch.Generator())
    x = draw_normal(2, channels[0], *shape).requires_grad_()
    assert_matches_float64(layer, x, triton_device, "_Convolution")


@pytest.mark.parametrize(("batch_size", "n_in", "n_out"), [(1, 5, 2), (35, 300, 70)])
def test_dense_layer_matches_float64(triton_device, batch_size, n_in, n_out):
    layer = Dense(n_in, n_out, True, torch.Generator())
    assert_matches_float64(layer, draw_normal(batch_size, n_in).requires_grad_(), triton_device)


X = np.random.default_rng(0).normal(size=(10, 12)).astype(np.float32)
Y = np.arange(10) % 3
TRAINING_SETTINGS = {
    "epochs": 2,
    "batch_size": 6,
    "milestones": [1],
    "learning_rate": 0.01,
    "random_state": 0,
}


@pytest.mark.parametrize(
    "model",
    [
        FGLNetwork(
            widths=[2, 3], parcels=[np.arange(12) % 4, np.arange(12) % 2], **TRAINING_SETTINGS
        ),
        LogisticNetwork(**TRAINING_SETTINGS),
    ],
    ids=["fgl", "lr"],
)
def test_a_fit_with_the_kernels_matches_the_cpu(triton_device, monkeypatch, model):
    actual = model.set_params(device=triton_device).fit(X, Y).coef_
    monkeypatch.undo()
    assert actual == pytest.approx(model.set_params(device="cpu").fit(X, Y).coef_, abs=1e-5)
