"""Training steps against plain PyTorch, each with the selection of its batch and with Adam.

Both implementations use the same initial weights and batches, and must give the same scores.
"""

import os
from contextlib import nullcontext
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from inputs import create_brain_mask, iter_smooth_maps
from timing import Row, measure_time
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.parametrizations import weight_norm

from parcelwise.models.networks.batches import Batches, load_resident
from parcelwise.models.networks.devices import use_deterministic_float32
from parcelwise.models.networks.estimators import (
    ConvNetwork,
    FeatureGroupingNetwork,
    FeedforwardNetwork,
    FGLNetwork,
    LogisticNetwork,
)
from parcelwise.models.networks.training import BETAS, Trainer, TrainingConfig
from parcelwise.parcellation.parcels import compute_ward_parcels

N_MAPS, N_CLASSES = 256, 23
CONFIG = TrainingConfig(epochs=10_000, learning_rate=1e-3, batch_size=32, milestones=[], seed=0)
COMPARED_STEPS, ROUND_COUNT = 4, 4
FGL_BASELINE, CONV_BASELINE = "multiply, then `scatter_add`", "plain `nn.Conv3d` stack"


def copy_weights(weight, bias, baseline):
    baseline.load_state_dict({"weight": weight, "bias": bias})
    return weight_norm(baseline)


def create_baseline_linear(dense):
    return copy_weights(dense.weight, dense.bias, nn.Linear(*dense.weight.shape[::-1]))


def create_baseline_dense(network):
    return nn.Sequential(*map(create_baseline_linear, network.layers))


class BaselineGroupingLayer(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.register_buffer("labels", layer.grouping.labels)
        for name in ("u", "v", "bias"):
            setattr(self, name, nn.Parameter(getattr(layer, name).detach().clone()))
        weight_norm(self, "u", dim=int(len(layer.u_gain) == 1))
        weight_norm(self, "v", dim=1)

    def forward(self, x):
        terms = (x @ self.v) * self.u
        sums = terms.new_zeros(len(x), *self.bias.shape)
        return sums.scatter_add(1, self.labels[:, None].expand_as(terms), terms) + self.bias


def create_baseline_fgl(network):
    layers = map(BaselineGroupingLayer, network.layers)
    return nn.Sequential(
        nn.Unflatten(1, (-1, 1)), *layers, nn.Flatten(), create_baseline_linear(network.head)
    )


class BaselineConv(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.shape = network.shape
        self.register_buffer("voxels", network.voxels)
        self.layers = nn.ModuleList()
        for layer in network.layers:
            filters = torch.cat(layer.compute_filters(), dim=1)
            n_out, n_in = filters.shape[:2]
            baseline = nn.Conv3d(n_in, n_out, layer.kernel, stride=2, padding=layer.padding)
            self.layers.append(copy_weights(filters, layer.bias, baseline))
            baseline.register_buffer("coordinates", layer.coordinates)
        self.head = create_baseline_linear(network.head)

    def forward(self, x):
        grid = x.new_zeros(len(x), np.prod(self.shape))
        grid[:, self.voxels] = x
        x = grid.view(len(x), 1, *self.shape)
        for layer in self.layers:
            if layer.coordinates is not None:
                x = torch.cat([x, layer.coordinates.expand(len(x), -1, -1, -1, -1)], dim=1)
            x = layer(x)
        return self.head(x.flatten(1))


class BaselineFeatureGrouping(nn.Module):
    """Builds ΦᵀΦx at full size. Φ itself is sparse; a dense Φ would take 36 GB."""

    def __init__(self, network):
        super().__init__()
        self.linear, matrices = create_baseline_linear(network.dense), []
        for step in range(COMPARED_STEPS):
            labels = network.draw_labels(step)
            positions = torch.stack([labels, torch.arange(len(labels))])
            values = labels.bincount()[labels] ** -0.5
            phi = torch.sparse_coo_tensor(positions, values, check_invariants=True)
            matrices.append((phi.coalesce(), phi.T.coalesce()))
        self.matrices = cycle(matrices)

    def forward(self, x):
        if self.training:
            phi, transposed = next(self.matrices)
            x = (transposed @ (phi @ x.T)).T
        return self.linear(x)


def iter_baseline_steps(model, X, y):
    optimiser = torch.optim.Adam(model.parameters(), CONFIG.learning_rate, betas=BETAS)
    for batch in cycle(CONFIG.draw_permutation(0, len(X)).to(X.device).split(CONFIG.batch_size)):
        optimiser.zero_grad()
        cross_entropy(model(X[batch]), y[batch]).backward()
        optimiser.step()
        yield


def time_steps(steps, context, repeats, device):
    """Return the seconds of one step. A GPU runs asynchronously, so its steps are timed in bulk."""

    def run_steps():
        for _ in islice(steps, repeats):
            pass
        torch.cuda.synchronize()

    with context():
        if device.type == "cpu":
            return measure_time(partial(next, steps), repeats, warm_up=1)[0]
        next(steps)
        torch.cuda.synchronize()
        return measure_time(run_steps)[0] / repeats


def create_step_iterators(X, estimator, create_baseline, device):
    """Return the baseline, the network, and an iterator over the training steps of each."""
    y = np.arange(len(X)) % N_CLASSES
    estimator.classes_ = np.unique(y)
    network = estimator._build_network(X, torch.Generator().manual_seed(0))
    baseline = create_baseline(network).to(device)
    batches = Batches(X, y, CONFIG.batch_size, device, load_resident([X], device))
    trainer_steps = Trainer(network, batches, CONFIG).iter_steps()
    y = torch.from_numpy(y).to(device)
    return baseline, network, iter_baseline_steps(baseline, batches.direct_values, y), trainer_steps


def compare_steps(X, estimator, create_baseline, device="cpu", round_seconds=1):
    """Return the step times of the baseline and the network, and their relative score error."""
    device = torch.device(device)
    baseline, network, *steps = create_step_iterators(X, estimator, create_baseline, device)
    # Only the trainer is restricted to deterministic algorithms.
    variants = (steps[0], nullcontext), (steps[1], use_deterministic_float32)
    times = [time_steps(*variant, COMPARED_STEPS - 1, device) for variant in variants]
    with torch.no_grad():
        x = torch.from_numpy(X[-8:]).to(device)
        expected = baseline.eval()(x)
        error = float((network(x) - expected).norm() / expected.norm())
    assert error < 0.01, error
    baseline.train()
    # Interleave the measurements, so that varying machine load affects both equally.
    for _ in range(ROUND_COUNT):
        for index, variant in enumerate(variants):
            repeats = int(round_seconds / times[index]) + 1
            times[index] = min(times[index], time_steps(*variant, repeats, device))
    return *times, f"scores after {COMPARED_STEPS} steps within {error:.0e}"


def load_study():
    data_directory = os.environ.get("PARCELWISE_TEST_DATA")
    mask_img = (
        nib.load(Path(data_directory) / "hcp_mask.nii.gz")
        if data_directory
        else create_brain_mask()
    )
    X = np.stack(list(iter_smooth_maps(mask_img, N_MAPS)))
    return mask_img, X, compute_ward_parcels(X[:50], mask_img)


def iter_cases(mask_img, parcels):
    """Yield the workload, baseline name, target and the arguments of ``compare_steps``."""
    fgl, wide = (FGLNetwork(widths=(first, 64, 128), parcels=parcels) for first in (8, 32))
    node_gains = FGLNetwork(widths=(32, 64, 128), weight_norm="node", init="code", parcels=parcels)
    yield "FGL step: 212,445 voxels, widths 8/64/128", FGL_BASELINE, 45, fgl, create_baseline_fgl
    yield "FGL step, first width 32", FGL_BASELINE, 50, wide, create_baseline_fgl
    yield (
        "FGL step, first width 32, one gain per node",
        FGL_BASELINE,
        50,
        node_gains,
        create_baseline_fgl,
    )
    for name, coordinates in {"Conv": False, "CoordConv": "all"}.items():
        conv = ConvNetwork(coordinates=coordinates, mask_img=mask_img)
        yield f"{name} step, 91×109×91", CONV_BASELINE, 2, conv, BaselineConv
    yield "LR step", "plain PyTorch", 2, LogisticNetwork(), create_baseline_dense
    yield "FNN step", "plain PyTorch", 2, FeedforwardNetwork(), create_baseline_dense
    grouping = FeatureGroupingNetwork(n_groupings=2, mask_img=mask_img)
    yield "Feature-grouping step", "plain PyTorch on ΦᵀΦx", 2, grouping, BaselineFeatureGrouping


def iter_rows():
    mask_img, X, parcels = load_study()
    for workload, baseline, target, *arguments in iter_cases(mask_img, parcels):
        baseline_seconds, seconds, agreement = compare_steps(X, *arguments)
        yield Row(workload, baseline, baseline_seconds, seconds, target, agreement)
