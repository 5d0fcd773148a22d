"""Geodesic distances on a mesh, by Dijkstra's algorithm.

Paths along edges alone are up to 15% too long. As in Connectome Workbench, a path may also cross
two adjacent triangles in a straight line.
"""

import heapq

import numpy as np
from numba import njit
from scipy.sparse import coo_array

from parcelwise.spaces.surface.mesh import Mesh


def find_geodesic_pairs(mesh: Mesh, vertices: np.ndarray, radius: float) -> coo_array:
    """Return the distances up to ``radius`` among ``vertices``, with explicit diagonal zeros.

    A path may pass through any vertex of the mesh.
    """
    starts, stops, lengths = _list_steps(mesh)
    order = np.argsort(starts, kind="stable")
    indptr = np.searchsorted(starts[order], np.arange(len(mesh.coordinates) + 1))
    columns = np.full(len(mesh.coordinates), -1, np.int32)
    columns[vertices] = np.arange(len(vertices))
    counts, neighbors, distances = _run_dijkstra(
        indptr, stops[order], lengths[order], vertices.astype(np.int64), columns, float(radius)
    )
    rows = np.repeat(np.arange(len(vertices), dtype=np.int32), counts)
    return coo_array((distances, (rows, neighbors)), (len(vertices),) * 2)


def _list_steps(mesh: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the start, end and length of each directed edge and each step across an edge."""
    points = mesh.coordinates.astype(float)
    first, second, opposite = (
        np.roll(mesh.faces, shift, axis=1).ravel().astype(np.int64) for shift in range(3)
    )
    low, high = np.minimum(first, second), np.maximum(first, second)
    order = np.lexsort((high, low))
    low, high, opposite = low[order], high[order], opposite[order]
    # The coordinates of each opposite vertex in its triangle's plane, with the edge as the x axis.
    edges, sides = points[high] - points[low], points[opposite] - points[low]
    edge_lengths = np.maximum(np.linalg.norm(edges, axis=1), 1e-9)
    x = np.einsum("ij,ij->i", edges, sides) / edge_lengths
    y = np.linalg.norm(np.cross(edges, sides), axis=1) / edge_lengths
    pairs = np.flatnonzero((low[1:] == low[:-1]) & (high[1:] == high[:-1]))
    dx, dy = x[pairs + 1] - x[pairs], np.maximum(y[pairs + 1] + y[pairs], 1e-9)
    crossing = x[pairs] + dx * y[pairs] / dy
    is_inside = (crossing > 0) & (crossing < edge_lengths[pairs])
    edge_rows = np.delete(np.arange(len(low)), pairs)
    starts = np.concatenate([low[edge_rows], opposite[pairs[is_inside]]])
    stops = np.concatenate([high[edge_rows], opposite[pairs[is_inside] + 1]])
    lengths = np.concatenate([edge_lengths[edge_rows], np.hypot(dx, dy)[is_inside]])
    return np.concatenate([starts, stops]), np.concatenate([stops, starts]), np.tile(lengths, 2)


@njit(cache=True, nogil=True)
def _run_dijkstra(
    indptr: np.ndarray,
    stops: np.ndarray,
    lengths: np.ndarray,
    sources: np.ndarray,
    columns: np.ndarray,
    radius: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each source's neighbour count, and the neighbours' ``columns`` and distances."""
    counts = np.zeros(len(sources), np.int64)
    neighbors, distances = [np.int32(0)][:0], [np.float32(0)][:0]
    shortest, last_source = np.empty(len(columns)), np.full(len(columns), -1)
    for row, source in enumerate(sources):
        heap = [(0.0, source)]
        shortest[source], last_source[source] = 0.0, source
        while heap:
            distance, vertex = heapq.heappop(heap)
            if distance > shortest[vertex]:
                continue
            if columns[vertex] >= 0:
                counts[row] += 1
                neighbors.append(columns[vertex])
                distances.append(np.float32(distance))
            for step in range(indptr[vertex], indptr[vertex + 1]):
                other, total = stops[step], distance + lengths[step]
                if total <= radius and (last_source[other] != source or total < shortest[other]):
                    shortest[other], last_source[other] = total, source
                    heapq.heappush(heap, (total, other))
    return counts, np.array(neighbors), np.array(distances)
