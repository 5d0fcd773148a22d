"""Voxel grids, and coordinate transforms between them."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

# In voxels. Affines are stored in single precision, and tools round them differently.
TOLERANCE = 1e-3


class Orientation(IntEnum):
    """How fully a header determines voxel positions. Stored files contain these values."""

    KNOWN = 0
    # The affine is valid up to a left-right flip.
    AMBIGUOUS = 1
    # Only the voxel sizes of the affine are valid.
    MISSING = 2


@dataclass(frozen=True)
class Grid:
    """A volume's shape and voxel-to-millimetre transform; hashable, to serve as a cache key.

    ``name`` identifies the grid's image in error messages, and is ignored in comparisons.
    """

    shape: tuple[int, ...]
    transform: tuple[float, ...]
    orientation: Orientation = Orientation.KNOWN
    name: str = field(default="the mask", compare=False, repr=False)

    @classmethod
    def from_affine(
        cls,
        shape: tuple[int, ...],
        affine: np.ndarray,
        orientation: Orientation = Orientation.KNOWN,
        name: str = "the mask",
    ) -> Grid:
        shape = tuple(int(n) for n in (*shape, 1, 1)[:3])
        return cls(shape, tuple(np.ravel(affine).tolist()), orientation, name)

    @property
    def is_oriented(self) -> bool:
        return self.orientation == Orientation.KNOWN

    @property
    def voxel_sizes(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def affine(self) -> np.ndarray:
        return np.reshape(self.transform, (4, 4))

    @property
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.affine)))

    def compute_transform(self, other: Grid) -> np.ndarray:
        """Return the 4 × 4 transform from this grid's voxel indices to those of ``other``."""
        return np.linalg.solve(other.affine, self.affine)

    def transform_indices(self, indices: np.ndarray, source: Grid) -> np.ndarray:
        """Transform this grid's (3, n) voxel ``indices`` to the voxel coordinates of ``source``."""
        transform = self.compute_transform(source)
        return transform[:3, :3] @ indices + transform[:3, 3:]

    def find_nearest_voxels(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat Fortran index of each point's nearest voxel, and if it is in bounds."""
        indices = np.floor(coordinates + (0.5 + TOLERANCE)).astype(np.intp)
        flat_indices = np.ravel_multi_index(tuple(indices), self.shape, mode="clip", order="F")
        is_in_bounds = ((indices >= 0) & (indices < np.array(self.shape)[:, None])).all(axis=0)
        return np.asarray(flat_indices), is_in_bounds


def snap_to_integers(coordinates: np.ndarray) -> np.ndarray:
    """Round the coordinates that are within `TOLERANCE` of an integer."""
    rounded = np.rint(coordinates)
    return np.where(np.abs(coordinates - rounded) < TOLERANCE, rounded, coordinates)
