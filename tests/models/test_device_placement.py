"""CPU tensors accept NumPy operands that CUDA tensors reject. These tests enforce CUDA's rules."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from parcelwise.models.linear import devices, priors
from parcelwise.models.linear.fgl import FGLClassifier, FGLRegressor
from parcelwise.models.linear.linear import LinearClassifier, LinearRegressor

DEVICE = torch.device("cpu")
PARCELS = {"parcels": [np.arange(200) // 20, np.arange(200) // 100]}
MODELS = [LinearClassifier(), LinearRegressor(), FGLClassifier(**PARCELS), FGLRegressor(**PARCELS)]


def is_on_device(value):
    return getattr(value, "is_on_device", False)


class StrictPlacement(TorchFunctionMode):
    """A ``torch.device`` argument stands for a GPU, and the string "cpu" for the host."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, operands = function.__name__, tree_leaves((args, kwargs))
        has_device_input = any(map(is_on_device, operands))
        if name == "cpu" or (name == "to" and any(str(v) is v == "cpu" for v in operands)):
            return args[0].clone()
        if has_device_input:
            assert name not in ("numpy", "__array__"), "implicit copy to the host"
            # Indices may be on the host, and `copy_` transfers.
            if name == "__setitem__":
                assert is_on_device(args[0])
                assert not isinstance(args[2], np.ndarray)
            elif name == "__getitem__":
                assert is_on_device(args[0])
            elif name != "copy_":
                arrays = [v for v in operands if isinstance(v, np.ndarray | torch.Tensor)]
                assert all(is_on_device(v) or not v.ndim for v in arrays), f"{name} mixes devices"
        result = function(*args, **(kwargs or {}))
        if has_device_input or any(isinstance(v, torch.device) for v in operands):
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    tensor.is_on_device = True
        return result


@pytest.mark.parametrize("operation", [np.asarray, torch.ones(2).add, lambda x: x * np.ones(2)])
def test_misplaced_operands_are_detected(operation):
    with StrictPlacement(), pytest.raises(AssertionError):
        operation(torch.ones(2, device=DEVICE))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("is_large", [False, True])
def test_decoders_transfer_every_array_explicitly(model, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(priors, "MAX_EXACT_SAMPLES", 0)
        monkeypatch.setattr(devices, "_MAX_RESIDENT_CPU_BYTES", 0)
    rng = np.random.default_rng(0)
    groups, y = np.divmod(np.arange(60), 3)
    X = rng.standard_normal((60, 200), np.float32) + (0.2 * y[:, None]).astype(np.float32)
    # The mode is thread-local, so it would miss the uploads of worker threads.
    with threadpool_limits(1), StrictPlacement():
        model.set_params(device=DEVICE).fit(X, y, groups, rng.standard_normal((60, 2)))
        if hasattr(model, "predict_permuted") and not is_large:
            model.predict_permuted(X, [rng.permutation(y)] * 2, X[:5], groups)
    assert model.score(X, y) > 0.5
