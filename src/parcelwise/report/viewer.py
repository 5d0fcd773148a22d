"""The data of the viewer, as scripts: a page opened from disk can load those, but not fetch files.

nilearn's viewers draw them: brainsprite for volumes, and plotly for surfaces.
"""

__lazy_modules__ = ["parcelwise.report.surface_figures"]

import json
import shutil
from base64 import b64encode
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from isal import igzip

from parcelwise.core.files import open_atomic_output
from parcelwise.core.tsv import write_tsv
from parcelwise.report.colours import ColourScale
from parcelwise.report.figure import ViewerMap
from parcelwise.report.localisation_figures import iter_viewer_maps
from parcelwise.report.model_maps import MAP_KINDS, list_model_maps, read_model_map
from parcelwise.report.nilearn_files import find_nilearn_file
from parcelwise.report.results import StudyResults
from parcelwise.report.surface_figures import list_meshes
from parcelwise.report.volume_display import VolumeDisplay, load_display
from parcelwise.spaces.base import FeatureSpace

_VOLUME_LIBRARY, _SURFACE_LIBRARY = "brainsprite.min.js", "plotly-gl3d-latest.min.js"


def write_viewer(results: StudyResults, directory: Path) -> None:
    """Write each map in single precision, each space, and ``maps.tsv``, which lists them."""
    rows: list[tuple[str, ...]] = []
    space_scripts: dict[str, str] = {}
    for item in chain(iter_viewer_maps(results), _iter_model_maps(results)):
        if not (np.isfinite(item.values).any() and results.load_space(item.unit).has_geometry):
            continue
        space_key = results.get_space_key(item.unit)
        if space_key not in space_scripts:
            space_scripts[space_key] = f"space-{len(space_scripts)}.js"
            _write_space(results, space_key, directory / space_scripts[space_key])
        script = f"{len(rows)}.js"
        files = _copy_map_files(results, item, directory)
        _write_script(directory / script, _describe_map(item) | {"files": files})
        rows.append((item.unit, item.title, item.path, script, space_scripts[space_key]))
    columns = ["unit", "title", "path", "script", "space_script"]
    write_tsv(pd.DataFrame(rows, columns=columns), directory / "maps.tsv")


def _iter_model_maps(results: StudyResults) -> Iterator[ViewerMap]:
    for row in list_model_maps(results).sort_values("unit", kind="stable").to_dict("records"):
        kind = MAP_KINDS[row["kind"]]
        title = f"{row['model']} · {row['title']} · {kind.name.format(**row)}"
        values = read_model_map(results, row)
        yield ViewerMap(title, values, kind.label, row["path"], row["unit"], p_path=row["p_path"])


def _copy_map_files(results: StudyResults, item: ViewerMap, directory: Path) -> list[str]:
    """Copy a map under a name of its own: on a page from disk, a link cannot rename a download."""
    space, names = results.load_space(item.unit), []
    for map_path in filter(None, (item.path, item.p_path)):
        for path in space.list_map_files(results.directory / map_path):
            names.append("_".join(path.relative_to(results.directory).parts).removeprefix("maps_"))
            _copy_file(path, directory / names[-1])
    return names


def _copy_file(source: Path, destination: Path) -> None:
    if not destination.exists():
        with open_atomic_output(destination) as temporary_path:
            shutil.copyfile(source, temporary_path)


def _describe_map(item: ViewerMap) -> dict[str, Any]:
    scale = ColourScale.from_maps([item.values], item.label, item.centre)
    return {
        "values": item.values.astype("<f4"),
        "colours": scale.cmap(np.arange(scale.cmap.N), bytes=True),
        **{name: getattr(scale, name) for name in ("label", "low", "centre", "high", "extend")},
    }


def _write_space(results: StudyResults, space_key: str, path: Path) -> None:
    display = load_display(results, space_key)
    fields = _describe_volume(display) if display else _describe_surfaces(results.load_space())
    _write_script(path, fields)
    _copy_file(find_nilearn_file(fields["library"]), path.with_name(fields["library"]))


def _describe_volume(display: VolumeDisplay) -> dict[str, Any]:
    return {
        "library": _VOLUME_LIBRARY,
        "description": f"{display.description} Click, drag, or use the arrow and page keys.",
        "isOriented": display.has_sides,
        "affine": display.affine.tolist(),
        "inverse": np.linalg.inv(display.affine).tolist(),
        "shape": display.feature_indices.shape,
        "features": display.feature_indices.astype("<i4"),
        "pixelVoxels": [indices.tolist() for indices in display.pixel_voxels],
        "underlay": display.underlay,
    }


def _describe_surfaces(space: FeatureSpace) -> dict[str, Any]:
    parts: list[Any] = [(f"{side.title()} hemisphere", *mesh) for side, *mesh in list_meshes(space)]
    on_meshes = np.concatenate([[], *(features for *_, features in parts)])
    if len(others := np.setdiff1d(np.arange(space.n_features), on_meshes)):
        parts.append(("Subcortex", space.coordinates[others], np.empty((0, 3)), others))
    return {
        "library": _SURFACE_LIBRARY,
        "description": "Drag or use the arrow keys to rotate, and point to read a value. "
        "Coordinates are those of the mesh before inflation.",
        "coordinates": space.coordinates.T.astype("<f4"),
        "parts": [
            {
                "name": name,
                "points": points.T.astype("<f4"),
                "faces": faces.T.astype("<i4"),
                "features": features.astype("<i4"),
            }
            for name, points, faces, features in parts
        ],
    }


def _encode_array(array: np.ndarray) -> dict[str, str]:
    compressed = igzip.compress(array.tobytes(), 1, mtime=0)
    return {"dtype": array.dtype.name, "gzip": b64encode(compressed).decode()}


def _write_script(path: Path, fields: dict[str, Any]) -> None:
    payload = json.dumps(fields, default=_encode_array)
    with open_atomic_output(path) as temporary_path:
        temporary_path.write_text(f"document.currentScript.payload = {payload};\n")
