"""Minibatches of a resident or streamed matrix, which several fits may share."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from parcelwise.core.adjustments import ArrayAdjustment
from parcelwise.core.matrix import Matrix, MatrixView, iter_row_blocks, take_rows
from parcelwise.models.networks import devices
from parcelwise.models.networks.memory import allocate_tensor

# With torch and a network's working memory, a fit then stays under 4 GB.
CPU_BUDGET_BYTES = 5 * 2**29
_GPU_MEMORY_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class ResidentMatrix:
    """The ``values`` of some ``rows`` and ``columns`` of a view's ``base``, on a device."""

    values: Tensor
    rows: np.ndarray
    columns: np.ndarray


def partition_adjustments(
    X: Matrix, device: torch.device
) -> tuple[MatrixView, list[ArrayAdjustment]]:
    """Return the view to read on the host, and the adjustments left for each batch on ``device``.

    A CPU adjusts the whole matrix once, since adjusting each batch would slow its steps.
    """
    view = take_rows(X, np.arange(len(X)))
    on_host = list(view.adjustments)
    on_device: list[ArrayAdjustment] = []
    while devices.is_gpu(device) and on_host and isinstance(last := on_host[-1], ArrayAdjustment):
        on_device.insert(0, last)
        on_host.pop()
    return replace(view, adjustments=tuple(on_host)), on_device


def group_by_source(matrices: Sequence[Matrix], device: torch.device) -> list[list[int]]:
    """Return the indices of ``matrices``, grouped so that each group can share a resident copy."""
    views = [partition_adjustments(X, device)[0] for X in matrices]
    # Adjustments are compared by equality, since each access to a bound method is a new object.
    sources = [(id(view.base), view.adjustments) for view in views]
    groups: dict[int, list[int]] = {}
    for index, source in enumerate(sources):
        groups.setdefault(sources.index(source), []).append(index)
    return list(groups.values())


def load_resident(matrices: Sequence[Matrix], device: torch.device) -> ResidentMatrix | None:
    """Copy the union of a ``group_by_source`` group to ``device``; None if over the budget."""
    views = [partition_adjustments(X, device)[0] for X in matrices]
    rows = _merge_indices([view.rows for view in views])
    columns = _merge_indices([view.columns for view in views])
    if 4 * len(rows) * len(columns) > _get_budget_bytes(device):
        return None
    if device.type == "cpu" and len(matrices) == 1 and isinstance(matrices[0], np.ndarray):
        return ResidentMatrix(_to_tensor(matrices[0]), rows, columns)
    view = replace(views[0], rows=rows, columns=columns)
    values = allocate_tensor(view.shape, torch.empty(0, dtype=torch.float32, device=device))
    for row_slice, block in iter_row_blocks(view):
        values[row_slice] = _to_tensor(block)
    return ResidentMatrix(values, rows, columns)


class Batches:
    """Batches of ``X`` and ``y`` on a device: from ``resident``, or prefetched if it is None.

    A batch is described by (3, batch) ``indices``: its rows in ``resident``, its rows in the
    ``base`` of ``X``, and its classes.

    Attributes
    ----------
    direct_values : tensor or None
        The resident matrix, if its rows need no column selection or adjustment.
    """

    def __init__(
        self,
        X: Matrix,
        y: np.ndarray,
        batch_size: int,
        device: torch.device,
        resident: ResidentMatrix | None,
    ) -> None:
        self.batch_size, self.device, self.resident = batch_size, device, resident
        self._view, adjustments = partition_adjustments(X, device)
        upload = partial(torch.tensor, device=device)
        self._adjustments = [adjustment.convert_arrays(upload) for adjustment in adjustments]
        rows, columns = self._view.rows, self._view.columns
        self._base_columns = upload(columns.astype(np.int64))
        self._resident_columns = self.direct_values = None
        if resident is not None:
            rows = _find_indices(resident.rows, rows)
            if not np.array_equal(resident.columns, columns):
                self._resident_columns = upload(_find_indices(resident.columns, columns))
            elif not adjustments:
                self.direct_values = resident.values
            # One buffer, because mapping new pages for each batch costs more than filling them.
            shape = min(batch_size, len(y)), len(resident.columns)
            self._buffer = allocate_tensor(shape, resident.values)
        self._indices = upload(np.stack([rows, self._view.rows, y]).astype(np.int64))

    def __len__(self) -> int:
        return self._indices.shape[1]

    def iter_inputs(self, order: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Yield ``indices``, and the ``block`` of rows if they are streamed, for each batch."""
        on_device = order.to(self.device, non_blocking=True)
        indices = self._indices[:, on_device].split(self.batch_size, dim=1)
        if self.resident is not None:
            return zip(indices, strict=True)
        return zip(indices, self._prefetch_batches(order.split(self.batch_size)), strict=True)

    def assemble_samples(self, indices: Tensor, block: Tensor | None = None) -> Tensor:
        """Return the (batch, n_voxels) samples, which the next call may overwrite."""
        if block is None:
            assert self.resident is not None
            buffer = self._buffer[: indices.shape[1]]
            block = torch.index_select(self.resident.values, 0, indices[0], out=buffer)
            if self._resident_columns is not None:
                block = block.gather(1, self._resident_columns.expand(len(block), -1))
        for adjust in self._adjustments:
            adjust(block, indices[1], self._base_columns)
        return block

    def _read_batch(self, rows: Tensor) -> Tensor:
        batch = torch.from_numpy(np.ascontiguousarray(self._view[rows.numpy()]))
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def _prefetch_batches(self, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as reader:
            for batch in reader.map(self._read_batch, batches, buffersize=1):
                # Blocking, or batches would accumulate in pinned memory if the GPU is slower.
                yield batch.to(self.device)


def _merge_indices(indices: Sequence[np.ndarray]) -> np.ndarray:
    if all(np.array_equal(indices[0], other) for other in indices[1:]):
        return indices[0]
    return np.unique(np.concatenate(indices))


def _find_indices(available: np.ndarray, requested: np.ndarray) -> np.ndarray:
    """Return the index in ``available`` of each element of ``requested``."""
    order = np.argsort(available)
    return order[np.searchsorted(available, requested, sorter=order)]


def _to_tensor(block: np.ndarray) -> Tensor:
    with warnings.catch_warnings():
        # Nothing here writes to its input, so a read-only array need not be copied.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.ascontiguousarray(block, np.float32))


def _get_budget_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return _GPU_MEMORY_FRACTION * devices.get_free_gpu_bytes(device)
    return CPU_BUDGET_BYTES
