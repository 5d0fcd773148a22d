"""The matrix A of a Fixed Grouping Layer, in the forms that its products need."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from parcelwise.core.errors import InputError

# The number of inputs whose values and weights fit in the L1 cache together.
TILE = 512
_MAX_CHUNK_LENGTH = 64


def build_membership_matrix(groups: Any) -> sparse.csr_array:
    """Return the (n_out, n_in) matrix of labels, of a matrix, or of a list of either."""
    if isinstance(groups, Tensor):
        groups = _convert_tensor(groups.detach().cpu())
    if isinstance(groups, list | tuple) and any(np.ndim(part) for part in groups[:1]):
        parts = [build_membership_matrix(part) for part in groups]
        if len(lengths := {part.shape[1] for part in parts}) > 1:
            raise InputError(f"The groupings differ in their number of inputs: {sorted(lengths)}.")
        return sparse.vstack(parts, format="csr")
    if not sparse.issparse(groups):
        groups = np.asarray(groups)
    if groups.ndim not in (1, 2) or 0 in groups.shape:
        raise InputError(
            "groups must be one label per input or a (n_out, n_in) matrix, "
            f"but it has shape {groups.shape}."
        )
    if groups.ndim == 1:
        return _encode_labels(groups)
    matrix = sparse.csr_array(groups, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not matrix.nnz or not np.isfinite(matrix.data).all():
        raise InputError("The matrix of groups must be finite and have an entry other than 0.")
    return matrix


def build_overlap_matrix(coarse: np.ndarray, fine: np.ndarray) -> sparse.csr_array:
    """Return the binary (n_coarse, n_fine) matrix of the parcels that intersect."""
    return (build_membership_matrix(coarse) @ build_membership_matrix(fine).T).sign()


def _convert_tensor(groups: Tensor) -> np.ndarray | sparse.coo_array:
    if groups.layout == torch.strided:
        return groups.numpy()
    entries = groups.to_sparse_coo().coalesce()
    positions = tuple(entries.indices().numpy())
    return sparse.coo_array((entries.values().numpy(), positions), shape=tuple(groups.shape))


def _encode_labels(labels: np.ndarray) -> sparse.csr_array:
    is_finite = labels.dtype.kind in "iuf" and np.isfinite(labels).all()
    if not is_finite or (labels % 1).any() or labels.min() < 0:
        raise InputError("Group labels must be non-negative integers.")
    positions = labels.astype(np.int64), np.arange(len(labels))
    return sparse.csr_array((np.ones(len(labels)), positions))


class Grouping(nn.Module):
    """The entries of A as buffers, so that ``to`` and ``state_dict`` include them.

    Attributes
    ----------
    inputs, groups, strengths : (n_entries,) tensors
        Column, row and value of each entry, sorted by tile of ``TILE`` columns and then by row.
    runs : (n_runs + 1,) tensor
        The offset of each run: a run is the entries of one row in one tile.
    tiles : (n_tiles + 1,) tensor
        The first run of each tile.
    chunks : (n_chunks, length) tensor
        Each group's entries, split into rows of equal length and padded with ``n_entries``.
    chunk_groups : (n_chunks,) tensor
    labels : (n_in,) tensor
        The group of each input if every column holds a single 1, and otherwise empty.
    members, offsets : (n_in,) and (n_out + 1,) tensors
        ``members[offsets[g]:offsets[g + 1]]`` are the inputs whose label is ``g``.
    """

    inputs: Tensor
    groups: Tensor
    strengths: Tensor
    runs: Tensor
    tiles: Tensor
    chunks: Tensor
    chunk_groups: Tensor
    labels: Tensor
    members: Tensor
    offsets: Tensor

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__()
        self.n_out, self.n_in = matrix.shape
        entries = matrix.tocsc().tocoo()
        is_partition = (
            np.array_equal(entries.col, np.arange(self.n_in)) and (entries.data == 1).all()
        )
        keys = entries.col.astype(np.int64) // TILE * self.n_out + entries.row
        order = np.argsort(keys, kind="stable")
        run_keys, runs = np.unique(keys[order], return_index=True)
        chunks, chunk_groups = _split_into_chunks(entries.row[order], self.n_out)
        indices = {
            "inputs": entries.col[order],
            "groups": entries.row[order],
            "runs": np.append(runs, len(keys)),
            "tiles": np.searchsorted(
                run_keys // self.n_out * TILE, range(0, self.n_in + TILE, TILE)
            ),
            "chunks": chunks,
            "chunk_groups": chunk_groups,
            "labels": entries.row if is_partition else [],
        }
        for name, values in indices.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.int64))
        # float64, so that a layer converted to float64 has not already rounded them.
        self.register_buffer("strengths", torch.tensor(entries.data[order]))
        _index_members(self)
        self.register_load_state_dict_post_hook(_index_members)

    @property
    def is_partition(self) -> bool:
        return len(self.labels) > 0

    def get_entries(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        return self.inputs, self.groups, self.strengths.to(dtype), self.tiles, self.runs


def _index_members(grouping: Grouping, _incompatible_keys: Any = None) -> None:
    """Derive ``members`` and ``offsets`` from ``labels``. A state dict holds only the latter."""
    labels, members = grouping.labels.sort(stable=True)
    offsets = torch.searchsorted(labels, torch.arange(grouping.n_out + 1, device=labels.device))
    grouping.register_buffer("members", members, persistent=False)
    grouping.register_buffer("offsets", offsets, persistent=False)


def _split_into_chunks(groups: np.ndarray, n_out: int) -> tuple[np.ndarray, np.ndarray]:
    # No longer than the mean group, so that padding at most doubles the entries.
    length = int(np.clip(len(groups) // n_out, 1, _MAX_CHUNK_LENGTH))
    sizes = np.bincount(groups, minlength=n_out)
    counts = -(-sizes // length)
    padding = counts * length - sizes
    positions = np.arange(len(groups)) + np.repeat(np.cumsum(padding) - padding, sizes)
    chunks = np.full(counts.sum() * length, len(groups))
    chunks[positions] = np.argsort(groups, kind="stable")
    return chunks.reshape(-1, length), np.repeat(np.arange(n_out), counts)
