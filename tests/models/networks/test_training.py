import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.parametrizations import weight_norm
from torch.testing import assert_close

from parcelwise import InputError
from parcelwise.core.matrix import take_rows
from parcelwise.models.networks import batches, checkpoint
from parcelwise.models.networks.devices import choose_device
from parcelwise.models.networks.estimators import FGLNetwork
from parcelwise.models.networks.feature_grouping import GroupedLogistic
from parcelwise.models.networks.models import DenseStack
from parcelwise.models.networks.training import Trainer, TrainingConfig

X = np.random.default_rng(0).normal(size=(50, 40)).astype(np.float32)
Y = np.arange(50) % 3
CPU = torch.device("cpu")


def fit_fgl(X=X, y=Y, **settings):
    defaults = {"widths": [3], "parcels": [np.arange(40) // 7], "epochs": 3, "batch_size": 16}
    return FGLNetwork(**defaults | {"random_state": 0, "device": "cpu"} | settings).fit(X, y)


def test_the_loop_equals_the_pytorch_reference(device, train_network):
    network = DenseStack([40, 6, 3], True, None, torch.Generator().manual_seed(0))
    reference = nn.Sequential(nn.Linear(40, 6), nn.Linear(6, 3))
    for layer, reference_layer in zip(network.layers, reference, strict=True):
        reference_layer.load_state_dict({"weight": layer.weight, "bias": layer.bias})
        weight_norm(reference_layer)
    config = TrainingConfig(epochs=4, learning_rate=0.01, batch_size=16, milestones=[1, 3], seed=0)
    optimiser = torch.optim.Adam(reference.parameters(), 0.01, betas=(0.5, 0.9))
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [1, 3], 0.1)
    x, y, losses = torch.tensor(X), torch.tensor(Y), np.zeros(4)
    for epoch in range(4):
        for rows in config.draw_permutation(epoch, 50).split(16):
            optimiser.zero_grad()
            loss = cross_entropy(reference(x[rows]), y[rows])
            loss.backward()
            optimiser.step()
            losses[epoch] += loss.item() * len(rows) / 50
        schedule.step()
    assert train_network(network, X, Y, config, torch.device(device)) == pytest.approx(
        losses, rel=1e-5
    )
    assert_close(network.cpu()(x), reference(x))


def test_feature_grouping_trains_on_the_smoothed_input(device):
    bank = torch.stack([torch.arange(40) // 6, torch.arange(40) % 5])
    network = GroupedLogistic(bank, 3, True, torch.Generator().manual_seed(0))
    x, parameters = torch.tensor(X).to(device), list(network.to(device).parameters())
    for step in range(8):
        phi = nn.functional.normalize(nn.functional.one_hot(network.draw_labels(step)).T.float())
        scores = (
            network.compute_training_scores(x, *network.draw_step_inputs(step)),
            network(x @ phi.T @ phi),
        )
        assert_close(*scores)
        assert_close(*(torch.autograd.grad(s.square().mean(), parameters) for s in scores))
    assert {int(network.draw_labels(step).max()) for step in range(8)} == {4, 6}


def test_streaming_a_memory_map_gives_the_resident_result(tmp_path, monkeypatch, device):
    np.save(tmp_path / "X.npy", np.vstack([X, X[::-1]]))
    view = take_rows(np.load(tmp_path / "X.npy", mmap_mode="r"), np.arange(99, 49, -1))
    resident = fit_fgl(standardize=True, device=device).coef_
    monkeypatch.setattr(batches, "_get_budget_bytes", lambda device: 0)
    streamed = fit_fgl(view, standardize=True, device=device).coef_
    assert np.array_equal(streamed, resident)


def test_a_matrix_over_the_budget_is_not_copied(monkeypatch):
    monkeypatch.setattr(batches, "CPU_BUDGET_BYTES", X.nbytes - 1)
    assert batches.load_resident([X], CPU) is None
    assert batches.load_resident([X[1:]], CPU) is not None


def test_every_device_trains_to_the_same_weights(device, monkeypatch):
    settings = {"widths": [3, 3], "parcels": [np.arange(40) // 7, np.arange(40) // 20]}
    on_device = fit_fgl(device=device, **settings).coef_
    monkeypatch.undo()
    assert on_device == pytest.approx(fit_fgl(**settings).coef_, abs=1e-5)


@pytest.fixture
def checkpoint_path(tmp_path, monkeypatch):
    """The checkpoint of a fit that was interrupted in the middle of its second epoch."""
    path, step = tmp_path / "fit.safetensors", Trainer._run_step

    def step_or_interrupt(trainer, *batch):
        if trainer.step_count == 6:
            raise KeyboardInterrupt
        step(trainer, *batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(Trainer, "_run_step", step_or_interrupt)
        fit_fgl(checkpoint=path)
    return path


def test_a_preempted_fit_resumes_to_the_identical_result(checkpoint_path, monkeypatch):
    uninterrupted, step_indices, step = fit_fgl(), [], Trainer._run_step
    monkeypatch.setattr(
        Trainer, "_run_step", lambda t, *b: step_indices.append(t.step_count) or step(t, *b)
    )
    resumed = fit_fgl(checkpoint=checkpoint_path)
    assert step_indices == list(range(6, 12))
    assert np.array_equal(resumed.coef_, uninterrupted.coef_)
    assert np.array_equal(resumed.loss_curve_, uninterrupted.loss_curve_)
    assert list(checkpoint_path.parent.iterdir()) == []


@pytest.mark.parametrize(
    "change",
    [
        {"X": np.where(X[31, 17] == X, 0, X)},
        {"y": np.roll(Y, 1)},
        {"parcels": [np.arange(40)[::-1] // 7]},
        {"learning_rate": 0.002},
        {"random_state": 1},
        {"standardize": True},
        {"activation": "relu"},
        {"reduction": "max"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_checkpoint_of_another_fit_is_not_used(checkpoint_path, change):
    with pytest.warns(UserWarning, match="restarts"):
        restarted = fit_fgl(checkpoint=checkpoint_path, **change)
    assert np.array_equal(restarted.predict_proba(X), fit_fgl(**change).predict_proba(X))


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda b: b"", lambda b: b[:-9], lambda b: b[:-99] + bytes([b[-99] ^ 1]) + b[-98:]],
    ids=["empty", "truncated", "bit-flip"],
)
def test_a_corrupt_checkpoint_is_not_used(checkpoint_path, corrupt_bytes):
    checkpoint_path.write_bytes(corrupt_bytes(checkpoint_path.read_bytes()))
    with pytest.warns(UserWarning, match="is corrupt"):
        assert np.array_equal(fit_fgl(checkpoint=checkpoint_path).coef_, fit_fgl().coef_)


@pytest.mark.parametrize("factor", [np.nan, 1e30])
def test_divergence_is_an_error(factor):
    with pytest.raises(InputError, match="diverged"):
        fit_fgl(take_rows(X * factor, np.arange(50)))


def test_gpu_out_of_memory_raises_input_error(monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "_run_step", raise_out_of_memory)
    with pytest.raises(InputError, match="Lower batch_size"):
        fit_fgl()


def test_a_missing_gpu_raises_input_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == CPU
    with pytest.raises(InputError, match="no CUDA GPU"):
        choose_device("cuda")
