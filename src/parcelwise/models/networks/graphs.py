"""Replay of a training step as a CUDA graph, which launches all of its kernels in one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class GraphCache:
    """Runs one function, with a CUDA graph for each combination of input shapes.

    Only the values of tensors may differ between calls: Python numbers and branches are fixed at
    capture. The current stream must not be the default stream.
    """

    def __init__(self) -> None:
        self._warmed_up: set[tuple[torch.Size, ...]] = set()
        self._graphs: dict[tuple[torch.Size, ...], tuple[Any, list[Tensor], Any]] = {}
        self._pool = None

    def run[Output](self, function: Callable[..., Output], *inputs: Tensor) -> Output:
        """Return ``function(*inputs)``. The next call may overwrite the result."""
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._warmed_up:
            # Kernels compile and libraries allocate on the first call, which cannot be captured.
            self._warmed_up.add(shapes)
            return function(*(tensor.contiguous() for tensor in inputs))
        if shapes not in self._graphs:
            buffers = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
            graph, output = capture_graph(lambda: function(*buffers), self._pool)
            self._graphs[shapes], self._pool = (graph, buffers, output), graph.pool()
        graph, buffers, output = self._graphs[shapes]
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer.copy_(tensor)
        graph.replay()
        return output

    def clear(self) -> None:
        self._graphs.clear()
        self._pool = None


def capture_graph[Output](function: Callable[[], Output], pool: Any) -> tuple[Any, Output]:
    """Record the kernels of ``function`` without running them."""
    graph = torch.cuda.CUDAGraph()
    # cuBLAS has one workspace per stream, so graphs that run concurrently must be captured on
    # different streams. "thread_local" lets the prefetch thread allocate pinned memory meanwhile.
    with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), "thread_local"):
        return graph, function()
