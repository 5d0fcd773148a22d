"""Positions, neighbours and distances of vertices and subcortical voxels."""

__lazy_modules__ = ["parcelwise.spaces.surface.geodesics", "scipy.sparse", "scipy.spatial"]

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import nibabel as nib
import numpy as np
from scipy.sparse import block_diag, coo_array, csr_array, diags_array
from scipy.spatial import KDTree

from parcelwise.spaces.formats import HEMISPHERES
from parcelwise.spaces.surface.geodesics import find_geodesic_pairs
from parcelwise.spaces.surface.layout import SUBCORTEX, Layout
from parcelwise.spaces.surface.mesh import Mesh

_FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_KERNEL_RADIUS_SIGMAS = 3.5
# Relative to the spacing of the locations. A wider Gaussian is applied in several passes.
_MAX_PASS_SIGMA = 1.2


@dataclass(frozen=True, eq=False)
class Geometry:
    """The geometry of ``locations``, which are indices into ``layout``."""

    layout: Layout
    locations: np.ndarray
    meshes: Mapping[str, Mesh]

    @cached_property
    def _rows_by_part(self) -> dict[int, np.ndarray]:
        parts = self.layout.parts[self.locations]
        return {int(part): np.flatnonzero(parts == part) for part in np.unique(parts)}

    def _map_parts[T](
        self, on_mesh: Callable[[Mesh, np.ndarray], T], on_grid: Callable[[np.ndarray], T]
    ) -> list[T]:
        """Call ``on_mesh(mesh, vertices)`` per hemisphere, and ``on_grid(ijk)`` for the voxels."""
        results = []
        for part, rows in self._rows_by_part.items():
            indices = self.layout.indices[self.locations[rows]]
            if part == SUBCORTEX and self.layout.grid:
                results.append(
                    on_grid(np.transpose(np.unravel_index(indices, self.layout.grid.shape)))
                )
            else:
                results.append(on_mesh(self.meshes[HEMISPHERES[part]], indices))
        return results

    @cached_property
    def _order(self) -> np.ndarray:
        """Each location's row in the concatenated results of `_map_parts`."""
        return np.argsort(np.concatenate(list(self._rows_by_part.values())))

    def _join_blocks(self, blocks: list) -> csr_array:
        return block_diag(blocks, "csr")[self._order][:, self._order]

    def _transform_voxels(self, voxels: np.ndarray) -> np.ndarray:
        assert self.layout.grid
        return nib.affines.apply_affine(self.layout.grid.affine, voxels)

    @cached_property
    def coordinates(self) -> np.ndarray:
        points = self._map_parts(lambda mesh, i: mesh.coordinates[i], self._transform_voxels)
        return np.concatenate(points, dtype=float)[self._order]

    @property
    def adjacency(self) -> csr_array:
        """Vertices that share an edge, and voxels that share a face."""
        blocks = self._map_parts(
            lambda mesh, vertices: mesh.adjacency[vertices][:, vertices],
            lambda voxels: _find_euclidean_pairs(voxels, 1).tocsr() > 0,
        )
        return self._join_blocks(blocks)

    def find_distances(self, radius: float) -> csr_array:
        """Return the distances up to ``radius``, with explicit zeros on the diagonal."""
        blocks = self._map_parts(
            lambda mesh, vertices: find_geodesic_pairs(mesh, vertices, radius),
            lambda voxels: _find_euclidean_pairs(self._transform_voxels(voxels), radius),
        )
        return self._join_blocks(blocks)

    def build_smoothing_operator(self, fwhm: float) -> tuple[csr_array, int]:
        """Return a matrix, and the power to which it is a Gaussian filter within each structure."""
        grid = self.layout.grid
        spacings = self._map_parts(
            lambda mesh, _: mesh.mean_edge_length, lambda _: grid.voxel_sizes.max() if grid else 0
        )
        sigma = fwhm / _FWHM_PER_SIGMA
        pass_count = math.ceil((sigma / (_MAX_PASS_SIGMA * max(spacings))) ** 2)
        sigma /= math.sqrt(pass_count)
        kernel = self.find_distances(_KERNEL_RADIUS_SIGMAS * sigma).tocoo()
        areas = self._map_parts(lambda mesh, i: mesh.vertex_areas[i], lambda v: np.ones(len(v)))
        # A degenerate triangle has no area.
        weights = np.maximum(np.concatenate(areas)[self._order], 1e-6)
        structures = np.unique(self.layout.structures[self.locations], return_inverse=True)[1]
        kernel.data = np.exp(-0.5 * (kernel.data / sigma) ** 2) * weights[kernel.col]
        kernel.data *= structures[kernel.row] == structures[kernel.col]
        kernel.eliminate_zeros()
        operator = diags_array(1 / kernel.sum(axis=1)) @ kernel.tocsr()
        return operator.astype(np.float32), pass_count


def _find_euclidean_pairs(points: np.ndarray, radius: float) -> coo_array:
    tree = KDTree(points)
    pairs = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
    return coo_array((pairs["v"].astype(np.float32), (pairs["i"], pairs["j"])), (len(points),) * 2)
