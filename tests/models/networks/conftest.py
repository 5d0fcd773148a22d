import os

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from parcelwise.models.networks import devices, graphs, kernels
from parcelwise.models.networks.scheduling import TrainingJob, train_networks

HAS_CUDA = torch.cuda.is_available()
NEEDS_CUDA = pytest.mark.skipif(not HAS_CUDA, reason="no CUDA GPU")
if not HAS_CUDA:
    # Triton reads this when it is imported.
    os.environ["TRITON_INTERPRET"] = "1"


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph for the CPU: it replays operators on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.is_first_replay = [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.name() not in ("aten::_local_scalar_dense", "aten::nonzero"), "host sync"
        result = function(*args, **(kwargs or {}))
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        # Unlike a real capture, the recording has already run the operators once.
        for function, args, kwargs, outputs in [] if self.is_first_replay else self.calls:
            results = function(*args, **kwargs)
            for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=True):
                if isinstance(output, torch.Tensor) and output is not result:
                    output.copy_(result)
        self.is_first_replay = False

    def pool(self):
        return None


def record_graph(function, pool):
    with RecordedGraph() as graph:
        return graph, function()


def run_without_graph(cache, function, *inputs):
    return function(*inputs)


def select_backend(name, monkeypatch):
    """Patch the library to use the backend ``name``, and return its device."""
    monkeypatch.setattr(kernels, "MIN_WEIGHT_COUNT", 0 if name == "kernels" else 2**62)
    monkeypatch.setenv(devices.OPTIMIZE_VARIABLE, "1")
    if name in ("emulated-gpu", "cuda-without-triton"):
        monkeypatch.setattr(devices, "has_triton", lambda: False)
    if name in ("emulated-gpu", "interpreted-triton"):
        monkeypatch.setattr(devices, "is_gpu", lambda device: True)
        monkeypatch.setattr(graphs, "capture_graph", record_graph)
    if name in ("interpreted-triton", "cuda"):
        pytest.importorskip("triton")
    if name == "interpreted-triton":
        monkeypatch.setattr(graphs.GraphCache, "run", run_without_graph)
    return "cuda" if name.startswith("cuda") else "cpu"


@pytest.fixture(autouse=True)
def single_thread():
    """These problems are tiny, and thread contention would dominate their run time."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


CUDA_BACKENDS = [pytest.param(name, marks=NEEDS_CUDA) for name in ("cuda", "cuda-without-triton")]


@pytest.fixture(params=["kernels", "portable", "emulated-gpu", *CUDA_BACKENDS])
def device(request, monkeypatch):
    """The CPU with and without its kernels, the GPU code path on the CPU, and a GPU."""
    return select_backend(request.param, monkeypatch)


@pytest.fixture(params=["emulated-gpu", *CUDA_BACKENDS])
def gpu_device(request, monkeypatch):
    return select_backend(request.param, monkeypatch)


@pytest.fixture
def triton_device(monkeypatch):
    """A GPU, or else the CPU with Triton's interpreter."""
    return select_backend("cuda" if HAS_CUDA else "interpreted-triton", monkeypatch)


@pytest.fixture
def train_network():
    def run_training_job(network, X, y, config, device):
        loss_curves = []
        train_networks([TrainingJob(network, X, y, config, loss_curves.append)], device)
        return loss_curves[0]

    return run_training_job
