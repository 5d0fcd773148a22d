"""The torch backend, on CPU and CUDA tensors, against NumPy."""

import numpy as np
import pytest
import torch

from parcelwise.core.errors import InputError
from parcelwise.models.linear import devices
from parcelwise.models.linear.fgl import FGLClassifier, FGLRegressor
from parcelwise.models.linear.linear import LinearClassifier, LinearRegressor

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
DEVICES = [torch.device("cpu"), pytest.param("cuda", marks=requires_cuda)]
# Fewer parcels than samples, so that the logistic candidate is fitted too.
PARCELS = {"parcels": [np.arange(500) // 20, np.arange(500) // 100]}
MODELS = [LinearClassifier(), LinearRegressor(), FGLClassifier(**PARCELS), FGLRegressor(**PARCELS)]


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("is_large", [False, True])
def test_torch_weights_match_numpy_reproducibly(device, model, is_large, make_study, request):
    if is_large:
        request.getfixturevalue("force_streaming")
    study = make_study(strength=0.5, n_subjects=40)
    confounds = np.random.default_rng(0).standard_normal((len(study.y), 2))
    expected, first, second = (
        model.set_params(device=fit_device).fit(study.X, study.y, study.groups, confounds).coef_
        for fit_device in ("cpu", device, device)
    )
    assert np.array_equal(first, second)
    tolerance = 0.05 if is_large else 1e-3
    assert np.linalg.norm(first - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("model", [LinearClassifier, LinearRegressor])
def test_torch_permuted_predictions_match_numpy(device, model, make_study):
    study, rng = make_study(), np.random.default_rng(0)
    arguments = study.X, [rng.permutation(study.y) for _ in range(10)], study.X_test[:30]
    expected = model(device="cpu").predict_permuted(*arguments, study.groups)
    predicted = model(device=device).predict_permuted(*arguments, study.groups)
    assert predicted == pytest.approx(expected, abs=1e-3)


def test_auto_selects_a_gpu_only_for_a_large_matrix(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.select_backend("auto", (200, 200_000)).is_numpy
    assert devices.select_backend("auto", (2000, 200_000)).device.type == "cuda"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.select_backend("auto", (2000, 200_000)).is_numpy
    with pytest.raises(InputError, match="no CUDA GPU"):
        devices.select_backend("cuda", (2, 2))


def test_unknown_device_is_rejected():
    with pytest.raises(InputError, match="'gpu'"):
        LinearClassifier(device="gpu").fit(np.eye(4), [0, 1, 0, 1])
