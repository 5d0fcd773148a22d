"""Surface and CIFTI spaces as numeric arrays, for ``.npz`` and safetensors files."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np

from parcelwise.core.errors import InputError
from parcelwise.spaces.formats import HEMISPHERES
from parcelwise.spaces.surface.layout import Layout
from parcelwise.spaces.surface.mesh import Mesh
from parcelwise.spaces.volume.grid import Grid

if TYPE_CHECKING:
    from parcelwise.spaces.surface.space import SurfaceSpace

FORMAT_VERSION = 1
METADATA_KEY = "space_metadata"


def serialize_space(space: SurfaceSpace) -> dict[str, np.ndarray]:
    """Implement `FeatureSpace.to_arrays`."""
    layout = space.layout
    structure_names, structure_codes = np.unique(layout.structures, return_inverse=True)
    metadata = {
        "format_version": FORMAT_VERSION,
        "file_format": space.file_format,
        "structures": structure_names.tolist(),
        "vertex_counts": layout.vertex_counts,
        "grid": layout.grid and [layout.grid.shape, layout.grid.transform],
        "parcel_names": layout.parcel_names,
    }
    locations = [layout.parts, layout.indices, structure_codes, layout.columns]
    arrays: dict[str, np.ndarray] = {
        METADATA_KEY: np.frombuffer(json.dumps(metadata).encode(), np.uint8),
        "space_locations": np.array(locations, np.int32),
        "space_columns": space.columns.astype(np.int32),
    }
    for side, mesh in sorted(space.meshes.items()):
        members = {field.name: getattr(mesh, field.name) for field in fields(mesh)}
        arrays |= {f"{side}_{name}": array for name, array in members.items() if array is not None}
    return arrays


def deserialize_space(
    arrays: Mapping[str, np.ndarray],
) -> tuple[Layout, np.ndarray, dict[str, Mesh], str]:
    """Return the fields of the space that `serialize_space` stored."""
    metadata = json.loads(arrays[METADATA_KEY].tobytes())
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError("This surface space was saved by a newer parcelwise. Upgrade to read it.")
    parts, indices, structure_codes, columns = arrays["space_locations"].astype(int)
    layout = Layout(
        parts,
        indices,
        np.array(metadata["structures"])[structure_codes],
        columns,
        tuple(metadata["vertex_counts"]),
        metadata["grid"] and Grid.from_affine(*metadata["grid"]),
        tuple(metadata["parcel_names"]),
    )
    meshes = {
        side: Mesh(*(arrays.get(f"{side}_{field.name}") for field in fields(Mesh)))  # type: ignore[arg-type]
        for side in HEMISPHERES
        if f"{side}_faces" in arrays
    }
    return layout, arrays["space_columns"].astype(int), meshes, metadata["file_format"]
