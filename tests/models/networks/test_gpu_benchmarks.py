"""The parts of `make bench-gpu` that can run without a GPU."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

from parcelwise.models.networks.estimators import LogisticNetwork


@pytest.fixture
def runner(monkeypatch, tmp_path):
    """The module `benchmarks/run.py`, writing to a copy of its page."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    module = import_module("run")
    monkeypatch.setattr(module, "PAGE_PATH", Path(shutil.copy(module.PAGE_PATH, tmp_path)))
    return module


def test_a_missing_gpu_exits_with_a_message(runner, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="needs a CUDA GPU"):
        runner.run_gpu_benchmarks(runner.GPU_BENCHMARKS)


def test_rows_and_caption_update_only_the_gpu_table(runner, monkeypatch):
    before = runner.PAGE_PATH.read_text().partition("## On a GPU")[0]
    monkeypatch.setattr(runner, "describe_gpu", lambda: "card X")
    monkeypatch.setattr(
        runner, "run_in_subprocess", lambda _: [runner.Row("New row", "plain", 3, 1, 2, "equal")]
    )
    runner.run_gpu_benchmarks(["first", "second"])
    cpu_section, _, gpu_section = runner.PAGE_PATH.read_text().partition("## On a GPU")
    assert cpu_section == before
    assert f"\nMeasured on card X.\n\n{runner.GPU_HEADER}" in gpu_section
    assert gpu_section.count("| New row | plain | 3.0 s | 1.0 s | **3.0×** | 2× | equal |") == 1


def test_the_check_rejects_a_fit_that_differs_from_the_cpu(runner, monkeypatch):
    checks = import_module("gpu_checks")
    X = np.random.default_rng(0).normal(size=(checks.TRAIN_COUNT + 4, 10))
    assert checks.check_estimator("lr", LogisticNetwork(), X, "auto")[2] < 1e-5

    class DeviceDependentNetwork(LogisticNetwork):
        def decision_function(self, X):
            return super().decision_function(X) * (1 if self.device == "cpu" else 1.01)

    with pytest.raises(AssertionError, match="differ from the CPU's"):
        checks.check_estimator("lr", DeviceDependentNetwork(), X, "auto")
