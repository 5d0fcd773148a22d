import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from parcelwise import FixedGroupingLayer, InputError
from parcelwise.models.networks import kernels
from parcelwise.models.networks.groups import build_membership_matrix, build_overlap_matrix
from parcelwise.models.networks.layer import ORDERS

# Kernels are compiled for each width and dtype, so the tests use few of them.
WIDTH = 3
LABELS = np.array([2, 0, 0, 1, 2, 2, 0, 2])


def create_layer(groups, in_channels=1, out_channels=WIDTH, seed=0, **options):
    generator = torch.Generator().manual_seed(seed)
    return FixedGroupingLayer(groups, in_channels, out_channels, generator=generator, **options)


def draw_input(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(1))


def compute_dense_formula(layer, A, x, norm_dim):
    u, v = layer.u, layer.v
    if layer.u_gain is not None:
        u = layer.u_gain * u / u.norm(dim=norm_dim, keepdim=True)
        v = layer.v_gain * v / v.norm(dim=0, keepdim=True)
    A = torch.as_tensor(A).to(x)
    for step in layer.order.split("-"):
        if step == "transform":
            x = x @ v
        elif step == "rescale":
            x = x * u
        elif layer.reduction == "sum":
            x = A @ x
        else:
            terms = (A[:, :, None] * x[:, None]).masked_fill(A[:, :, None] == 0, -torch.inf)
            x = terms.amax(2).nan_to_num(neginf=0)
    return x + layer.bias


def assert_matches_formula(layer, A, x, norm_dim=0):
    x.requires_grad_()
    actual, expected = layer(x), compute_dense_formula(layer, A, x, norm_dim)
    tolerance = 1e-9 if x.dtype == torch.float64 else 2e-4
    assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    leaves, d_output = [x, *layer.parameters()], draw_input(*actual.shape).to(x)
    gradients = [torch.autograd.grad(z, leaves, d_output) for z in (actual, expected)]
    assert_close(*gradients, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("reduction", ["sum", "max"])
@pytest.mark.parametrize("in_channels", [1, WIDTH])
@pytest.mark.parametrize("order", ORDERS)
def test_each_variant_equals_its_dense_formula(device, order, in_channels, reduction):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(5, 21)) * (rng.random((5, 21)) < 0.4)
    A[2], A[:, 3] = 0, 0
    layer = create_layer(sparse.coo_array(A), in_channels, order=order, reduction=reduction)
    x = draw_input(11, 21, in_channels, dtype=torch.float64).to(device)
    assert_matches_formula(layer.to(x), A, x)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    n_in=st.integers(1, 1100),
    n_out=st.integers(1, 40),
    batch=st.integers(0, 17),
    in_channels=st.sampled_from([1, 2]),
    n_groupings=st.integers(1, 2),
    weight_norm=st.sampled_from(["channel", "node", False]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_any_shape_equals_the_dense_formula(
    device, seed, n_in, n_out, batch, in_channels, n_groupings, weight_norm, dtype
):
    groupings = list(np.random.default_rng(seed).integers(n_out, size=(n_groupings, n_in)))
    A = np.vstack([np.arange(labels.max() + 1)[:, None] == labels for labels in groupings])
    layer = create_layer(groupings, in_channels, seed=seed, weight_norm=weight_norm, init="code")
    x = draw_input(batch, n_in, in_channels, dtype=dtype).to(device)
    assert_matches_formula(layer.to(x), A, x, norm_dim=int(weight_norm == "node"))


@pytest.mark.parametrize("channels", [(32, 48), (6, 32)])
def test_blocks_of_channels_equal_the_dense_formula(device, channels):
    layer = create_layer(LABELS, *channels).to(device)
    x = draw_input(11, len(LABELS), channels[0]).to(device)
    assert_matches_formula(layer, np.eye(3)[LABELS].T, x)


class MaxSizeRecorder(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("reduction", ["sum", "max"])
@pytest.mark.parametrize("order", ORDERS)
def test_one_channel_is_never_broadcast_to_full_size(device, order, reduction):
    groupings = [np.arange(900) % 5, np.arange(900) // 300]
    layer = create_layer(groupings, order=order, reduction=reduction).to(device)
    x = draw_input(16, 900, 1).to(device).requires_grad_()
    with MaxSizeRecorder() as recorder:
        layer(x).sum().backward()
    assert x.numel() <= recorder.size < x.numel() * WIDTH


@pytest.mark.parametrize(
    ("init", "u_squares", "v_square", "bias_std"),
    [("paper", [2 / 3, 3 / 4, 2 / 3], 1 / 11, 0), ("code", [6 / 4, 6 / 5, 6 / 4], 6 / 11, 0.2)],
)
def test_initial_weights_span_their_bounds(init, u_squares, v_square, bias_std):
    layer = create_layer(np.array([[1, 1, 1], [0, 1, 0]]), 2, 2000, init=init).requires_grad_(False)
    u, v = layer.effective_weights()
    assert u.abs().amax(1).numpy() == pytest.approx(np.sqrt(u_squares), rel=0.01)
    assert v.abs().max().item() == pytest.approx(v_square**0.5, rel=0.01)
    assert layer.bias.std().item() == pytest.approx(bias_std, abs=0.01)


@pytest.mark.parametrize("in_channels", [1, WIDTH])
def test_the_kernels_are_bit_identical_for_any_thread_count(monkeypatch, in_channels):
    monkeypatch.setattr(kernels, "MIN_WEIGHT_COUNT", 0)
    layer, results = create_layer(np.arange(1500) % 7, in_channels), []
    x = draw_input(24, 1500, in_channels).requires_grad_()
    for n_threads in (1, 2, 5):
        torch.set_num_threads(n_threads)
        z = layer(x)
        results.append([z, *torch.autograd.grad(z.square().sum(), [x, *layer.parameters()])])
        assert torch.get_num_threads() == n_threads
    assert_close(results[1:], results[:1] * 2, atol=0, rtol=0)


def test_activation_follows_the_bias():
    x = draw_input(4, 8, 1)
    linear, rectified = (create_layer(LABELS, init="code", activation=a) for a in (None, "relu"))
    assert_close(rectified(x), linear(x).relu())


def test_copies_and_saved_states_give_the_same_output():
    layer, x = create_layer(LABELS), draw_input(4, 8, 1)
    restored = create_layer(LABELS[::-1], seed=1)
    restored.load_state_dict(layer.state_dict())
    for duplicate in (restored, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(duplicate(x), layer(x))
    assert_close(copy.deepcopy(layer).bfloat16()(x.bfloat16()).float(), layer(x), atol=0.05, rtol=0)


def test_a_torch_optimiser_trains_the_layer():
    layer, x = create_layer(LABELS), draw_input(32, 8, 1)
    target = create_layer(LABELS, seed=1)(x).detach()
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss():
        optimiser.zero_grad()
        error = (layer(x) - target).square().mean()
        error.backward()
        return error.detach()

    assert optimiser.step(compute_loss) > 100 * compute_loss()


def test_a_nan_stays_within_its_group(device):
    x = draw_input(1, 8, 1)
    x[0, 0] = torch.nan
    for reduction in ("sum", "max"):
        z = create_layer(LABELS, reduction=reduction).to(device)(x.to(device))
        assert z.isnan().any(2).tolist() == [[False, False, True]]


def test_every_groups_format_gives_the_same_matrix():
    A = np.eye(3)[:, LABELS]
    tensors = [torch.tensor(LABELS), torch.tensor(A), torch.tensor(A).to_sparse()]
    for form in [LABELS.tolist(), LABELS.astype(float), A > 0, sparse.csc_matrix(A), *tensors]:
        assert np.array_equal(build_membership_matrix(form).toarray(), A)


def test_non_nested_levels_are_connected_by_overlap():
    A = build_overlap_matrix(coarse=np.array([0, 0, 0, 1, 1, 1]), fine=np.array([0, 0, 1, 1, 2, 2]))
    assert A.toarray().tolist() == [[1, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [0, -1]}, "non-negative"),
        ({"groups": [0, 0.5]}, "integers"),
        ({"groups": []}, "shape"),
        ({"groups": [[0, 1], [0, 1, 1]]}, "number of inputs"),
        ({"groups": np.zeros((2, 2))}, "other than 0"),
        ({"out_channels": 0}, "out_channels"),
        ({"order": "aggregate"}, "order must be one of"),
        ({"activation": "rleu"}, "'relu'"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        create_layer(**{"groups": LABELS} | arguments)


def test_an_invalid_input_shape_raises_input_error():
    with pytest.raises(InputError, match=r"\(batch, 8, 1\)"):
        create_layer(LABELS)(torch.zeros(2, 7, 1))
