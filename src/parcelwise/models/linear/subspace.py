"""The block Krylov subspace in which large studies are solved."""

from functools import cached_property

import numpy as np

from parcelwise.models.linear.devices import Array
from parcelwise.models.linear.voxels import Voxels

_SKETCH_VOXEL_COUNT = 1024
_EPSILON = 1e-12
# The norm of a unit vector's residual below which it is rounding error.
_MIN_RESIDUAL_NORM = 1e-3


class Subspace:
    """Orthonormal combinations of samples, and their products with the Gram matrix ``Z Zᵀ``.

    Each extension costs a pass over the maps. The products do not depend on the prior, so all
    priors of a fit share them, and each starts from the solutions of the earlier ones.

    Attributes
    ----------
    basis, gram_products : (n_directions, n_samples) float32 arrays
    """

    def __init__(self, voxels: Voxels) -> None:
        self._voxels, self._xp = voxels, voxels.backend.xp
        empty = np.empty((0, voxels.n_samples), np.float32)
        self.basis = self.gram_products = voxels.backend.upload(empty)

    def extend_basis(self, directions: Array) -> None:
        xp = self._xp
        norms = xp.linalg.vector_norm(directions, axis=1, keepdims=True)
        directions = xp.astype(directions / xp.where(norms > 0, norms, 1.0), xp.float32)
        for _ in range(2):  # Reorthogonalise: one pass leaves too much rounding error.
            directions -= directions @ self.basis.T @ self.basis
            vectors, triangle = xp.linalg.qr(directions.T)
            directions = vectors.T[xp.abs(xp.linalg.diagonal(triangle)) > _MIN_RESIDUAL_NORM]
        products = self._voxels.sum_blocks(lambda _, block: directions @ block @ block.T)
        self.basis = xp.concat([self.basis, directions])
        self.gram_products = xp.concat([self.gram_products, xp.astype(products, xp.float32)])

    def precondition_residuals(self, residuals: Array) -> Array:
        """Attenuate the dominant noise directions, which otherwise slow convergence."""
        directions = self._noise_directions
        return residuals - self._xp.astype(residuals, self._xp.float32) @ directions.T @ directions

    @cached_property
    def _noise_directions(self) -> Array:
        """Rows ``U`` such that ``I - UᵀU`` roughly inverts ``Z Zᵀ``, from a sample of voxels."""
        xp, rng = self._xp, np.random.default_rng(0)
        columns = np.sort(rng.permutation(self._voxels.n_voxels)[:_SKETCH_VOXEL_COUNT])
        sketch = self._voxels.get_columns(columns)
        values, vectors = xp.linalg.eigh(sketch.T @ sketch)
        # The eigenvalues near the median are the sampling error of the sketch.
        floor = max(float(values[len(values) // 2]), 1e-4 * float(values[-1]), _EPSILON)
        is_dominant = values > 2 * floor
        scales = xp.sqrt(values[is_dominant] - floor) / values[is_dominant]
        return (vectors[:, is_dominant] * scales).T @ sketch.T
