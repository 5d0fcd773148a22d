import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, conv3d, linear
from torch.testing import assert_close

from parcelwise.models.networks import convolution_stack
from parcelwise.models.networks.convolution_stack import ConvolutionStack
from parcelwise.models.networks.training import TrainingConfig


def create_network(shape, kernel_size, coordinates, channels=(2, 3, 4), activation=None):
    mask = np.random.default_rng(0).random(shape) < 0.8
    network = ConvolutionStack(
        mask,
        3,
        torch.Generator().manual_seed(0),
        channels=channels,
        kernel_size=kernel_size,
        coordinates=coordinates,
        weight_norm=True,
        activation=activation,
    )
    return network.double(), torch.from_numpy(mask.squeeze())


def compute_reference_scores(network, mask, x, coordinates):
    """Concatenate the coordinates to every sample, as the CoordConv paper does."""
    grid = x.new_zeros(len(x), 1, *mask.shape)
    grid[:, 0, mask] = x
    for depth, layer in enumerate(network.layers):
        if coordinates == "all" or (coordinates == "input" and depth == 0):
            axes = [torch.linspace(-1, 1, n).numpy() * (n > 1) for n in grid.shape[2:]]
            positions = torch.tensor(np.stack(np.meshgrid(*axes, indexing="ij"))).double()
            grid = torch.cat([grid, positions.expand(len(x), *positions.shape)], dim=1)
        convolve = conv3d if mask.ndim == 3 else conv2d
        grid = convolve(grid, torch.cat(layer.compute_filters(), 1), layer.bias, 2, layer.padding)
        grid = network.activation(grid)
    head = network.head
    weight = head.gain * head.weight / head.weight.norm(dim=1, keepdim=True)
    return linear(grid.flatten(1), weight, head.bias)


@pytest.mark.parametrize("coordinates", [False, "input", "all"])
@pytest.mark.parametrize(
    ("shape", "kernel_size", "settings", "is_tiled"),
    [
        ((16, 8, 1), 2, {}, True),
        ((4, 1, 4), 2, {"channels": [2]}, True),
        ((4, 8, 2), 2, {"channels": [2, 3, 4, 3, 2]}, True),
        ((8, 8, 1), 2, {"activation": "tanh"}, True),
        ((7, 6, 1), 2, {}, False),
        ((9, 6, 5), 3, {}, False),
        ((9, 12, 7), 4, {}, False),
    ],
)
def test_every_code_path_equals_reference_convolutions(
    shape, kernel_size, settings, is_tiled, coordinates
):
    network, mask = create_network(shape, kernel_size, coordinates, **settings)
    assert (network.tiling is not None) == is_tiled
    parameters, rng = list(network.parameters()), torch.Generator().manual_seed(1)
    # Small batches use the forward pass, and large batches use the weight maps.
    for batch_size in (2, 5, 3, 16):
        x = torch.randn(batch_size, int(mask.sum()), dtype=torch.float64, generator=rng)
        expected = compute_reference_scores(network, mask, x, coordinates)
        scores = network.compute_training_scores(x)
        assert_close(network(x), expected)
        assert_close(scores, expected)
        assert_close(*(torch.autograd.grad(s.sin().sum(), parameters) for s in (scores, expected)))


def test_microbatches_train_to_the_same_weights(monkeypatch, device, train_network):
    full_batch, mask = create_network((6, 5, 4), 4, "all", activation="tanh")
    microbatched, _ = create_network((6, 5, 4), 4, "all", activation="tanh")
    X = np.random.default_rng(0).normal(size=(20, int(mask.sum())))
    data = X, np.arange(20) % 3, TrainingConfig(2, 1e-3, 8, [], 0)
    losses = train_network(full_batch, *data, torch.device(device))
    monkeypatch.undo()
    monkeypatch.setattr(convolution_stack, "_MICROBATCH_VOXELS", 3 * mask.numel())
    assert train_network(microbatched, *data, torch.device("cpu")) == pytest.approx(
        losses, rel=1e-3
    )
    assert microbatched.get_microbatch_size(8) == 3
    assert_close(microbatched.state_dict(), full_batch.cpu().state_dict(), atol=1e-4, rtol=0)


def test_the_output_shape_on_the_mni_grid_matches_the_paper():
    network, _ = create_network((91, 109, 91), 4, False, channels=(4, 8, 16, 32, 128))
    assert network.layers[-1].out_shape == (2, 3, 2)
    assert network.head.weight.shape[1] == 2 * 3 * 2 * 128
