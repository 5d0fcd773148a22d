"""Reading CIFTI-2 files, and converting between their axes and layouts."""

import math
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2 import BrainModelAxis, Cifti2Image, ParcelsAxis
from nibabel.cifti2.parse_cifti2 import Cifti2Parser
from nibabel.openers import ImageOpener

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike
from parcelwise.spaces.surface.files import translate_read_errors
from parcelwise.spaces.surface.layout import (
    CORTEX_STRUCTURES,
    LEFT,
    RIGHT,
    SUBCORTEX,
    Layout,
    SurfaceMaps,
)
from parcelwise.spaces.volume.grid import Grid

_PREFIX = "CIFTI_STRUCTURE_"
_LOCATION_AXES = ("CIFTI_INDEX_TYPE_BRAIN_MODELS", "CIFTI_INDEX_TYPE_PARCELS")
_SECOND_AXIS_TAG = re.compile(rb"""<MatrixIndicesMap\s[^>]*Dimension\s*=\s*["']1["'][^>]*(?<!/)>""")


def read_cifti(source: PathLike | Cifti2Image) -> SurfaceMaps:
    """Read a file or image of maps over grayordinates or parcels.

    ``nibabel.load`` takes 0.2 s to parse the grayordinates of each file, so they are cached here.
    """
    if isinstance(source, Cifti2Image):
        name = source.get_filename() or "The image"
        return _create_maps(name, source.header.to_xml(), np.asarray(source.dataobj))
    with translate_read_errors(source, "a CIFTI file"):
        with ImageOpener(str(source)) as stream:
            # Unchecked, because older files have a `pixdim` of 0.
            header = nib.Nifti2Header(stream.read(nib.Nifti2Header.sizeof_hdr), check=False)
            extensions = stream.read(min(header.get_data_offset(), 2**30) - header.sizeof_hdr)
        xml = extensions[extensions.index(b"<CIFTI") : extensions.index(b"</CIFTI>")] + b"</CIFTI>"
        values = np.asarray(ArrayProxy(str(Path(source)), header, mmap="r"))
        return _create_maps(str(source), xml, values.reshape(values.shape[4:], order="F"))


def _create_maps(name: str, xml: bytes, values: np.ndarray) -> SurfaceMaps:
    root, axis_xml = _split_header(xml)
    if root.get("Version", "").startswith("1"):
        raise InputError(
            f"{name} is a CIFTI-1 file. Convert it with "
            "`wb_command -file-convert -cifti-version-convert IN 2 OUT`."
        )
    axes = {axis.get("AppliesToMatrixDimension"): axis for axis in root.iter("MatrixIndicesMap")}
    is_location = {key: axes[key].get("IndicesMapToDataType") in _LOCATION_AXES for key in axes}
    if is_location != {"0": False, "1": True}:
        raise InputError(
            f"{name} is not a list of maps. Use a dscalar, dtseries, pscalar or ptseries file."
        )
    try:
        layout = _parse_layout(axis_xml)
    except InputError as error:
        raise InputError(f"{name} {error}") from None
    maps = SurfaceMaps(name, layout, values.reshape(len(values), layout.column_count), "cifti")
    series = axes["0"].attrib
    if series.get("SeriesUnit") == "SECOND":
        step = float(series["SeriesStep"]) * 10 ** int(series.get("SeriesExponent", 0))
        return replace(maps, repetition_time=step)
    labels = axes["0"].iterfind("NamedMap[1]/LabelTable/Label")
    return replace(maps, label_names={int(item.attrib["Key"]): item.text or "" for item in labels})


def _split_header(xml: bytes) -> tuple[ElementTree.Element, bytes]:
    """Return the header without the children of its second axis, and that axis's text.

    The children are nearly all of the header, and parsing them takes longer than reading a map.
    """
    if not (tag := _SECOND_AXIS_TAG.search(xml)):
        return ElementTree.fromstring(xml), b""
    stop = xml.index(b"</MatrixIndicesMap", tag.end())
    root = ElementTree.fromstring(xml[: tag.end()] + xml[stop:])
    return root, xml[tag.start() : stop] + b"</MatrixIndicesMap>"


@lru_cache(maxsize=4)
def _parse_layout(axis_xml: bytes) -> Layout:
    parser = Cifti2Parser()
    parser.parse(string=b'<CIFTI Version="2"><Matrix>' + axis_xml + b"</Matrix></CIFTI>")
    axis: Any = parser.header.get_axis(1)
    if others := set(axis.nvertices) - {_PREFIX + name for name in CORTEX_STRUCTURES}:
        raise InputError(
            f"has a surface for {min(others)}, but only the cerebral cortex may be a surface. "
            "Remove it with `wb_command -cifti-separate`."
        )
    vertex_counts = tuple(int(axis.nvertices.get(_PREFIX + name, 0)) for name in CORTEX_STRUCTURES)
    grid = None if axis.affine is None else Grid.from_affine(axis.volume_shape, axis.affine)
    if isinstance(axis, BrainModelAxis):
        structures = np.strings.slice(axis.name, len(_PREFIX), None)
        parts = np.where(axis.volume_mask, SUBCORTEX, structures == CORTEX_STRUCTURES[RIGHT])
        indices = axis.vertex.copy()
        indices[axis.volume_mask] = _flatten_voxels(axis.voxel[axis.volume_mask], grid)
        return Layout(parts, indices, structures, np.arange(len(parts)), vertex_counts, grid)
    members = [
        [*(vertices.get(_PREFIX + name, []) for name in CORTEX_STRUCTURES), voxels]
        for vertices, ijk in zip(axis.vertices, axis.voxels, strict=True)
        for voxels in [_flatten_voxels(ijk, grid)]
    ]
    sizes = [len(indices) for parcel in members for indices in parcel]
    columns, parts = np.divmod(np.repeat(np.arange(len(sizes)), sizes), 3)
    indices = np.concatenate([indices for parcel in members for indices in parcel]).astype(int)
    structures = np.array([*CORTEX_STRUCTURES, "OTHER"])[parts]
    return Layout(
        parts, indices, structures, columns, vertex_counts, grid, tuple(axis.name.tolist())
    )


def _flatten_voxels(voxels: np.ndarray, grid: Grid | None) -> np.ndarray:
    if grid is None or not math.prod(voxels.shape):
        return np.empty(0, int)
    return np.asarray(np.ravel_multi_index(tuple(voxels.T), grid.shape))


def create_location_axis(layout: Layout) -> BrainModelAxis | ParcelsAxis:
    is_voxel = layout.parts == SUBCORTEX
    voxels = np.full((len(is_voxel), 3), -1)
    volume = {}
    if layout.grid and is_voxel.any():
        voxels[is_voxel] = np.transpose(
            np.unravel_index(layout.indices[is_voxel], layout.grid.shape)
        )
        volume = {"affine": layout.grid.affine, "volume_shape": layout.grid.shape}
    vertex_counts = {
        _PREFIX + CORTEX_STRUCTURES[part]: layout.vertex_counts[part]
        for part in (LEFT, RIGHT)
        if part in layout.present_parts
    }
    names, vertices = _PREFIX + layout.structures, np.where(is_voxel, -1, layout.indices)
    axis = BrainModelAxis(names, voxels, vertices, nvertices=vertex_counts, **volume)
    if not layout.parcel_names:
        return axis
    return ParcelsAxis.from_brain_models(
        [(name, axis[layout.columns == i]) for i, name in enumerate(layout.parcel_names)]
    )
