"""The vertices, voxels or parcels to which the columns of a surface or CIFTI file refer."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.spaces.formats import HEMISPHERES
from parcelwise.spaces.volume.grid import TOLERANCE, Grid

# The parts of a layout. A hemisphere's value is its index in HEMISPHERES.
LEFT, RIGHT, SUBCORTEX = range(3)
PART_NAMES = ("left hemisphere", "right hemisphere", "subcortex")
CORTEX_STRUCTURES = ("CORTEX_LEFT", "CORTEX_RIGHT")


@dataclass(frozen=True, eq=False)
class Layout:
    """A list of locations, each a vertex or a voxel, and the file column that holds its value.

    Attributes
    ----------
    parts : each location's LEFT, RIGHT or SUBCORTEX
    indices : each location's vertex number, or flat voxel index in C order
    structures : each location's CIFTI structure
    columns : each location's column. It is the location's own index, except in parcellated files.
    vertex_counts : the size of each hemisphere's mesh; 0 if it is absent or unknown
    grid : the grid of the voxels
    parcel_names : the name of each column of a parcellated file
    """

    parts: np.ndarray
    indices: np.ndarray
    structures: np.ndarray
    columns: np.ndarray
    vertex_counts: tuple[int, ...]
    grid: Grid | None = None
    parcel_names: tuple[str, ...] = ()

    @classmethod
    def from_vertices(cls, vertices: list[np.ndarray], vertex_counts: tuple[int, ...]) -> Layout:
        """Return the layout of the left and the right hemisphere's ``vertices``."""
        parts = np.repeat([LEFT, RIGHT], [len(indices) for indices in vertices])
        structures, columns = np.array(CORTEX_STRUCTURES)[parts], np.arange(len(parts))
        return cls(parts, np.concatenate(vertices).astype(int), structures, columns, vertex_counts)

    @property
    def column_count(self) -> int:
        return len(self.parcel_names or self.columns)

    @cached_property
    def present_parts(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.parts)).tolist()

    @cached_property
    def _keys(self) -> np.ndarray:
        return (self.parts.astype(np.int64) << 32) + self.indices

    def find_columns(self, source: Layout, name: str) -> np.ndarray:
        """Return for each location its column in the file ``name``, or -1 if it has none."""
        self._check_compatible(source, name)
        if np.array_equal(self._keys, source._keys):
            return source.columns
        order = np.argsort(source._keys)
        nearest = order[np.searchsorted(source._keys, self._keys, sorter=order) % len(order)]
        return np.where(source._keys[nearest] == self._keys, source.columns[nearest], -1)

    def _check_compatible(self, source: Layout, name: str) -> None:
        for part in {LEFT, RIGHT}.intersection(self.present_parts, source.present_parts):
            expected, actual = self.vertex_counts[part], source.vertex_counts[part]
            actual = actual or max(expected, source.indices[source.parts == part].max() + 1)
            if actual != expected:
                raise InputError(
                    f"{name} has {actual:,} vertices in the {HEMISPHERES[part]} hemisphere, but "
                    f"the other maps have {expected:,}. Resample all of them to one mesh."
                )
        if self.grid and source.grid:
            is_equal = np.allclose(self.grid.affine, source.grid.affine, atol=TOLERANCE)
            if not is_equal or self.grid.shape != source.grid.shape:
                raise InputError(
                    f"{name} has its subcortex on another voxel grid than the other maps. "
                    "Resample it with `wb_command -cifti-resample`."
                )


@dataclass(frozen=True, eq=False)
class SurfaceMaps:
    """The contents of a CIFTI file, or of one file per hemisphere.

    Attributes
    ----------
    name : identifies the files in error messages
    values : (n_maps, n_columns) array, which may be memory-mapped
    file_format : "gifti", "freesurfer" or "cifti"
    repetition_time : in seconds, if the header has one
    """

    name: str
    layout: Layout
    values: np.ndarray
    file_format: str
    label_names: dict[int, str] = field(default_factory=dict)
    repetition_time: float | None = None
