"""Several splits on one resident matrix, and the repeatability of the GPU code path."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel import Nifti1Image
from sklearn.base import clone

from parcelwise import InputError
from parcelwise.core.adjustments import ConfoundRemoval, RowScaling
from parcelwise.core.matrix import MatrixView
from parcelwise.models.networks import batches, checkpoint, devices, graphs, scheduling
from parcelwise.models.networks.training import Trainer
from parcelwise.networks.estimators import (
    ConvNetwork,
    FeatureGroupingNetwork,
    FeedforwardNetwork,
    FGLNetwork,
    LogisticNetwork,
    fit_splits,
)

BASE = np.random.default_rng(0).normal(size=(40, 70)).astype(np.float32)
Y = np.arange(40) % 3
MASK_IMG = Nifti1Image(np.ones((5, 4, 3), np.int8), np.eye(4))
PARCELS = [np.arange(60) // 7, np.arange(60) // 21]
# Each epoch ends with a partial batch, and the learning rate decays after both graphs are captured.
TRAINING_SETTINGS = {"epochs": 4, "batch_size": 12, "milestones": [2], "random_state": 0}
MODELS = {
    "fgl": FGLNetwork(widths=[3, 3], parcels=PARCELS, **TRAINING_SETTINGS),
    "fgl-overlapping-max": FGLNetwork(
        widths=[2, 2], parcels=[PARCELS[0], np.arange(60) % 4], reduction="max", **TRAINING_SETTINGS
    ),
    "fnn": FeedforwardNetwork(widths=[5], activation="tanh", **TRAINING_SETTINGS),
    "coordconv": ConvNetwork(
        channels=[2, 3], coordinates="all", mask_img=MASK_IMG, **TRAINING_SETTINGS
    ),
    "grouping": FeatureGroupingNetwork(n_groupings=3, mask_img=MASK_IMG, **TRAINING_SETTINGS),
}
parametrize_models = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def create_views(count=3):
    """Return views with different rows, and columns that differ in all but the first two."""
    rng = np.random.default_rng(1)
    rows = [rng.permutation(38)[: 29 + index] for index in range(count)]
    columns = [np.arange(60)] * 2 + [rng.permutation(68)[:60] for _ in range(count - 2)]
    return [MatrixView(BASE, *indices) for indices in zip(rows, columns, strict=True)]


def fit_jointly(model, views):
    estimators = [clone(model).set_params(random_state=seed) for seed in range(len(views))]
    fit_splits(estimators, views, [Y[view.rows] for view in views])
    return estimators


def fit_separately(model, view, **settings):
    return clone(model).set_params(**settings).fit(view, Y[view.rows])


def assert_identical(actual, expected):
    assert np.array_equal(actual.loss_curve_, expected.loss_curve_)
    assert np.array_equal(
        *(estimator.predict_proba(BASE[:, :60]) for estimator in (actual, expected))
    )


@pytest.fixture
def resident_shapes(monkeypatch):
    """The shape of each resident copy that is made."""
    shapes = []

    def record_shape(*arguments):
        resident = batches.load_resident(*arguments)
        shapes.append(resident and tuple(resident.values.shape))
        return resident

    monkeypatch.setattr(scheduling, "load_resident", record_shape)
    monkeypatch.setattr(scheduling, "_count_concurrent_jobs", lambda jobs, device: 2)
    return shapes


@pytest.mark.parametrize("standardize", [False, True])
def test_splits_share_one_copy_and_equal_separate_fits(device, resident_shapes, standardize):
    model = clone(MODELS["fgl"]).set_params(device=device, standardize=standardize)
    views = create_views()
    estimators = fit_jointly(model, views)
    if standardize and not devices.is_gpu(torch.device(device)):
        assert resident_shapes == [view.shape for view in views]
    else:
        rows, columns = ({i for v in views for i in getattr(v, a)} for a in ("rows", "columns"))
        assert resident_shapes == [(len(rows), len(columns))]
    for seed, (estimator, view) in enumerate(zip(estimators, views, strict=True)):
        assert_identical(estimator, fit_separately(model, view, random_state=seed))


def test_per_split_adjustments_apply_to_the_shared_copy(gpu_device, resident_shapes):
    model, views = clone(MODELS["fnn"]).set_params(device=gpu_device), create_views()
    rng, adjusted_views, expected_matrices = np.random.default_rng(2), [], []
    for view in views:
        shapes = (40, 1), (40, 1), (40, 2), (2, 70)
        means, stds, regressors, slopes = (rng.uniform(1, 2, s).astype(np.float32) for s in shapes)
        adjustments = RowScaling(means, stds), ConfoundRemoval(regressors, slopes)
        adjusted_views.append(replace(view, adjustments=adjustments))
        adjusted = (BASE - means) / stds - regressors @ slopes
        expected_matrices.append(adjusted[np.ix_(view.rows, view.columns)])
    estimators = fit_jointly(model, adjusted_views)
    assert len(resident_shapes) == 1
    for seed, (view, X) in enumerate(zip(adjusted_views, expected_matrices, strict=True)):
        assert_identical(estimators[seed], fit_separately(model, view, random_state=seed))
        expected = clone(model).set_params(random_state=seed).fit(X, Y[view.rows]).loss_curve_
        assert estimators[seed].loss_curve_ == pytest.approx(expected, rel=1e-5)


def test_numpy_adjustments_are_shared_only_if_identical(gpu_device, resident_shapes):
    class Offsets:
        def add_row_index(self, block, rows, columns):
            block += np.float32(0.1) * rows[:, None].astype(np.float32)

    offsets = Offsets()
    model = clone(MODELS["fnn"]).set_params(device=gpu_device, standardize=True)
    views = create_views()
    views[:2] = [replace(view, adjustments=(offsets.add_row_index,)) for view in views[:2]]
    estimators = fit_jointly(model, views)
    assert resident_shapes == [(len(np.union1d(views[0].rows, views[1].rows)), 60), views[2].shape]
    for seed, (estimator, view) in enumerate(zip(estimators, views, strict=True)):
        expected = clone(model).set_params(random_state=seed).fit(view[:], Y[view.rows])
        assert_identical(estimator, expected)


def test_splits_whose_union_exceeds_the_budget_load_separately(monkeypatch, resident_shapes):
    monkeypatch.setattr(batches, "CPU_BUDGET_BYTES", 4 * 30 * 60)
    fit_jointly(LogisticNetwork(device="cpu", epochs=1), create_views())
    assert resident_shapes == [None, (29, 60), (30, 60), None]


@parametrize_models
def test_graph_replay_equals_eager_steps_and_the_cpu(gpu_device, monkeypatch, model):
    view, captures, capture_graph = create_views()[2], [], graphs.capture_graph
    monkeypatch.setattr(graphs, "capture_graph", lambda *a: captures.append(1) or capture_graph(*a))
    replayed = fit_separately(model, view, device=gpu_device)
    assert len(captures) == 2
    monkeypatch.setattr(graphs.GraphCache, "run", lambda _, function, *inputs: function(*inputs))
    assert_identical(replayed, fit_separately(model, view, device=gpu_device))
    monkeypatch.undo()
    expected = fit_separately(model, view, device="cpu").predict_proba(view)
    assert replayed.predict_proba(view) == pytest.approx(expected, abs=1e-4)


def test_graphs_and_triton_are_opt_in(gpu_device, monkeypatch):
    view = create_views()[0]
    optimized = fit_separately(MODELS["fgl"], view, device=gpu_device)
    monkeypatch.delenv(devices.OPTIMIZE_VARIABLE)
    monkeypatch.delattr(graphs, "capture_graph")
    monkeypatch.delattr(devices, "has_triton")
    default = fit_separately(MODELS["fgl"], view, device=gpu_device)
    assert default.coef_ == pytest.approx(optimized.coef_, abs=1e-5)


@parametrize_models
def test_interrupted_splits_resume_streamed_to_identical_results(
    gpu_device, monkeypatch, tmp_path, model
):
    model, views, step = (
        clone(model).set_params(device=gpu_device),
        create_views(2),
        Trainer._run_step,
    )
    estimators = [clone(model).set_params(checkpoint=tmp_path / name) for name in "ab"]
    arguments = estimators, views, [Y[view.rows] for view in views]

    def step_or_interrupt(trainer, *inputs):
        if trainer.step_count == 5:
            raise KeyboardInterrupt
        step(trainer, *inputs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scheduling, "_count_concurrent_jobs", lambda jobs, device: 2)
        patch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(Trainer, "_run_step", step_or_interrupt)
        fit_splits(*arguments)
    step_indices = []
    with monkeypatch.context() as patch:
        patch.setattr(batches, "_get_budget_bytes", lambda device: 0)
        patch.setattr(
            Trainer, "_run_step", lambda t, *a: step_indices.append(t.step_count) or step(t, *a)
        )
        fit_splits(*arguments)
    assert sorted(step_indices) == sorted([*range(5, 12)] * 2)
    for estimator, view in zip(estimators, views, strict=True):
        assert_identical(estimator, fit_separately(model, view))


def test_a_fit_uses_deterministic_float32_and_restores_the_flags(gpu_device, monkeypatch):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags_in_steps, step = set(), Trainer._run_step

    def get_flags():
        return (
            cudnn.deterministic,
            cudnn.benchmark,
            cudnn.conv.fp32_precision,
            matmul.fp32_precision,
        )

    monkeypatch.setattr(
        Trainer, "_run_step", lambda *a: flags_in_steps.add(get_flags()) or step(*a)
    )
    monkeypatch.setattr(cudnn, "benchmark", True)
    torch.set_float32_matmul_precision("high")
    try:
        fit_separately(MODELS["coordconv"], create_views()[0], device=gpu_device)
        assert get_flags() == (False, True, "tf32", "tf32")
        assert cudnn.allow_tf32 and matmul.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
    assert flags_in_steps == {(True, False, "ieee", "ieee")}


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ([LogisticNetwork()], "lengths are 1, 2 and 2"),
        ([LogisticNetwork()] * 2, "separate clone"),
        ([LogisticNetwork(checkpoint=path) for path in ("a", "./a")], "same checkpoint"),
    ],
)
def test_inconsistent_arguments_raise_input_error(estimators, message):
    with pytest.raises(InputError, match=message):
        fit_splits(estimators, [BASE] * 2, [Y] * 2)
