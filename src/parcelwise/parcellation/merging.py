"""Ward's agglomeration on a graph, with the merges of ``sklearn.cluster.ward_tree``.

Each edge is stored with the higher-numbered of its two clusters, whose neighbours and costs are
computed once, at its creation. The heap then needs only each cluster's minimum-cost edge.
"""

import numpy as np
from numba import njit

from parcelwise.core.prefetch import prefetch_element

_HEAP_ARITY = 4
_CACHE_LINE_BYTES = 64


@njit(cache=True, inline="always")
def _prefetch_row(centroids: np.ndarray, row: int) -> None:
    for column in range(0, centroids.shape[1], _CACHE_LINE_BYTES // centroids.itemsize):
        prefetch_element(centroids, row, column)


@njit(cache=True, inline="always")
def _has_priority(cost: float, node: int, other_cost: float, other_node: int) -> bool:
    return cost < other_cost or (cost == other_cost and node < other_node)


@njit(cache=True)
def _push_heap(costs: np.ndarray, nodes: np.ndarray, size: int, cost: float, node: int) -> None:
    index = size
    while index > 0:
        parent = (index - 1) // _HEAP_ARITY
        if not _has_priority(cost, node, costs[parent], nodes[parent]):
            break
        costs[index], nodes[index] = costs[parent], nodes[parent]
        index = parent
    costs[index], nodes[index] = cost, node


@njit(cache=True)
def _replace_root(costs: np.ndarray, nodes: np.ndarray, size: int, cost: float, node: int) -> None:
    index = 0
    while _HEAP_ARITY * index + 1 < size:
        min_child = _HEAP_ARITY * index + 1
        for child in range(min_child + 1, min(min_child + _HEAP_ARITY, size)):
            if _has_priority(costs[child], nodes[child], costs[min_child], nodes[min_child]):
                min_child = child
        if not _has_priority(costs[min_child], nodes[min_child], cost, node):
            break
        costs[index], nodes[index] = costs[min_child], nodes[min_child]
        index = min_child
    costs[index], nodes[index] = cost, node


@njit(cache=True, fastmath={"reassoc", "contract"})
def _compute_cost(centroids: np.ndarray, sizes: np.ndarray, row: int, other_row: int) -> float:
    squared_distance = centroids.dtype.type(0)
    for feature in range(centroids.shape[1]):
        difference = centroids[row, feature] - centroids[other_row, feature]
        squared_distance += difference * difference
    return squared_distance * (sizes[row] * sizes[other_row] / (sizes[row] + sizes[other_row]))


@njit(cache=True, inline="always")
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@njit(cache=True)
def _find_min_edge(
    neighbors: np.ndarray, costs: np.ndarray, parents: np.ndarray, start: int, stop: int
) -> tuple[float, int]:
    """Return the cost and target of a cluster's minimum-cost edge to an unmerged cluster."""
    min_cost, partner = np.inf, -1
    for edge in range(start, stop):
        other = neighbors[edge]
        if _has_priority(costs[edge], other, min_cost, partner) and parents[other] == other:
            min_cost, partner = costs[edge], other
    return min_cost, partner


@njit(cache=True)
def _compact_edges(
    neighbors: np.ndarray, costs: np.ndarray, ranges: np.ndarray, parents: np.ndarray, n_nodes: int
) -> int:
    """Drop the edge lists of merged clusters, and return the number of remaining edges."""
    edge_count = 0
    for node in range(n_nodes):
        if parents[node] == node:
            start = edge_count
            for edge in range(ranges[node, 0], ranges[node, 1]):
                neighbors[edge_count], costs[edge_count] = neighbors[edge], costs[edge]
                edge_count += 1
            ranges[node, 0], ranges[node, 1] = start, edge_count
    return edge_count


@njit(cache=True, nogil=True)
def merge_clusters(centroids: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Merge until each connected component is one cluster.

    Parameters
    ----------
    centroids : (n, n_features) float32 or float64 array
        Overwritten: a merged cluster reuses the row of one of its children.
    indptr, indices : the symmetric graph in CSR form

    Returns
    -------
    children : (n - n_components, 2) array
        Row ``i`` contains the two nodes that form node ``n + i``.
    """
    n = len(centroids)
    children = np.empty((n, 2), np.int64)
    parents = np.arange(2 * n).astype(np.int32)
    rows = parents.copy()
    partners = np.empty(2 * n, np.int32)
    last_visitor = np.zeros(2 * n, np.int32)
    sizes = np.ones(n)
    ranges = np.empty((2 * n, 2), np.int64)  # Each node's (start, stop) in `neighbors` and `costs`.
    neighbors = np.empty(3 * len(indices), np.int32)
    costs = np.empty(len(neighbors))
    heap_costs, heap_nodes, heap_size = np.empty(n), np.empty(n, np.int32), 0

    for node in range(n):
        start, stop = indptr[node], indptr[node + 1]
        ranges[node, 0], ranges[node, 1] = start, stop
        for edge in range(start, stop):
            other = neighbors[edge] = indices[edge]
            costs[edge] = _compute_cost(centroids, sizes, node, other) if other < node else np.inf
        cost, partners[node] = _find_min_edge(neighbors, costs, parents, start, stop)
        if partners[node] >= 0:
            _push_heap(heap_costs, heap_nodes, heap_size, cost, node)
            heap_size += 1

    edge_count, next_node = len(indices), n
    while heap_size:
        node = heap_nodes[0]
        partner = partners[node]
        if parents[node] == node and parents[partner] == partner:
            n_required = ranges[node, 1] - ranges[node, 0] + ranges[partner, 1] - ranges[partner, 0]
            if edge_count + n_required > len(neighbors):
                edge_count = _compact_edges(neighbors, costs, ranges, parents, next_node)
            children[next_node - n, 0], children[next_node - n, 1] = partner, node
            parents[node] = parents[partner] = last_visitor[next_node] = next_node
            row, partner_row = rows[node], rows[partner]
            rows[next_node] = row
            # The rows are scattered in memory, and load while the neighbours are collected.
            _prefetch_row(centroids, row)
            _prefetch_row(centroids, partner_row)
            ranges[next_node, 0] = edge_count
            for child in (node, partner):
                for edge in range(ranges[child, 0], ranges[child, 1]):
                    other = _find_root(parents, neighbors[edge])
                    if last_visitor[other] != next_node:
                        last_visitor[other] = next_node
                        neighbors[edge_count] = other
                        edge_count += 1
                        _prefetch_row(centroids, rows[other])
            ranges[next_node, 1] = edge_count
            sizes[row] += sizes[partner_row]
            weight = centroids.dtype.type(sizes[partner_row] / sizes[row])
            for feature in range(centroids.shape[1]):
                difference = centroids[partner_row, feature] - centroids[row, feature]
                centroids[row, feature] += weight * difference
            for edge in range(ranges[next_node, 0], edge_count):
                costs[edge] = _compute_cost(centroids, sizes, row, rows[neighbors[edge]])
            node = next_node
            next_node += 1
        partners[node] = -1
        if parents[node] == node:
            start, stop = ranges[node, 0], ranges[node, 1]
            cost, partners[node] = _find_min_edge(neighbors, costs, parents, start, stop)
        if partners[node] < 0:
            heap_size -= 1
            cost, node = heap_costs[heap_size], heap_nodes[heap_size]
        _replace_root(heap_costs, heap_nodes, heap_size, cost, node)
    return children[: next_node - n]
