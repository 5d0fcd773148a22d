import pytest
import torch
from torch.testing import assert_close

from parcelwise.models.networks.dense import Dense


@pytest.mark.parametrize(("n_in", "n_out", "batch_size"), [(5, 2, 1), (32, 4, 3), (2085, 7, 9)])
def test_gradients_match_autograd_on_the_formula(device, n_in, n_out, batch_size):
    rng = torch.Generator().manual_seed(0)
    layer = Dense(n_in, n_out, True, rng).to(device)
    x = torch.randn(batch_size, n_in, generator=rng).to(device).requires_grad_()
    weight = layer.gain * layer.weight / layer.weight.norm(dim=1, keepdim=True)
    gradients = [
        torch.autograd.grad(scores.sin().sum(), [x, *layer.parameters()])
        for scores in (layer(x), x @ weight.T + layer.bias)
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)
