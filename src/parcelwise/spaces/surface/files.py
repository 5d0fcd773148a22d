"""Reading and writing GIFTI and FreeSurfer files, each of which holds one hemisphere."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import freesurfer, gifti

from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.spaces.formats import HEMISPHERES, is_gifti_file, is_mgh_file, parse_hemisphere
from parcelwise.spaces.surface.layout import Layout, SurfaceMaps

_STRUCTURE_KEY = "AnatomicalStructurePrimary"
_GIFTI_STRUCTURES = {"left": "CortexLeft", "right": "CortexRight"}
_MORPHOMETRY_MAGIC = b"\xff\xff\xff"
_BACKGROUND_NAME = re.compile(r"^(\?+|unknown|background)$|medial.?wall", re.IGNORECASE)
# The name of a label that `create_label_table` wrote. It is one parcel in both hemispheres.
_PARCEL_NAME = re.compile(r"parcel_\d+")


@dataclass(frozen=True, eq=False)
class HemisphereMaps:
    """(n_maps, n_vertices) values. A FreeSurfer ``.label`` file lists its ``vertices`` instead."""

    name: str
    values: np.ndarray
    file_format: str = "gifti"
    hemisphere: str | None = None
    label_names: dict[int, str] = field(default_factory=dict)
    vertices: np.ndarray | None = None


@contextmanager
def translate_read_errors(path: PathLike, file_type: str) -> Iterator[None]:
    """Convert the many exceptions of nibabel's parsers to an InputError that names ``path``."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} is not readable. Check its permissions.") from error
    except Exception as error:
        if not Path(path).exists():
            raise InputError(f"{path} does not exist. Correct the path or restore it.") from error
        raise InputError(
            f"{path} is truncated or corrupt, or is not {file_type}. Copy or export it again."
        ) from error


def get_hemisphere(path: PathLike, img: gifti.GiftiImage | None = None) -> str | None:
    """Return the hemisphere that a file's name or GIFTI metadata states."""
    metadata = [img.meta, *(array.meta for array in img.darrays[:1])] if img else []
    structures = {entry.get(_STRUCTURE_KEY) for entry in metadata}
    stated = next((side for side in HEMISPHERES if _GIFTI_STRUCTURES[side] in structures), None)
    named = parse_hemisphere(path)
    if stated and named and stated != named:
        raise InputError(
            f"{path} is named as the {named} hemisphere, but its metadata say {stated}. Correct "
            "the name, or the metadata with `wb_command -set-structure`."
        )
    return stated or named


def check_hemisphere(name: PathLike, actual: str | None, expected: str) -> None:
    if actual not in (None, expected):
        raise InputError(
            f"{name} is the {actual} hemisphere, but is listed as the {expected} one. "
            "Check whether the two hemispheres are swapped."
        )


def read_hemisphere(source: PathLike | gifti.GiftiImage | np.ndarray) -> HemisphereMaps:
    if isinstance(source, np.ndarray):
        return HemisphereMaps("The image", source.reshape(len(source), -1).T)
    if isinstance(source, gifti.GiftiImage):
        return _convert_gifti(source, source.get_filename() or "The image")
    with translate_read_errors(source, "a GIFTI or FreeSurfer file of values at vertices"):
        if is_gifti_file(source):
            return _convert_gifti(gifti.GiftiImage.from_filename(source), str(source))
        return replace(
            _read_freesurfer(Path(source)),
            file_format="freesurfer",
            hemisphere=parse_hemisphere(source),
        )


def _convert_gifti(img: gifti.GiftiImage, name: str) -> HemisphereMaps:
    if img.get_arrays_from_intent("pointset"):
        raise InputError(f"{name} is a mesh, not a map. Specify it under `mesh`.")
    if img.get_arrays_from_intent("NIFTI_INTENT_NODE_INDEX"):
        raise InputError(f"{name} is a sparse GIFTI file. Save it with a value at every vertex.")
    values = np.concatenate([array.data.reshape(len(array.data), -1).T for array in img.darrays])
    names = {label.key: getattr(label, "label", None) or "" for label in img.labeltable.labels}
    return HemisphereMaps(name, values, "gifti", get_hemisphere(name, img), names)


def _read_freesurfer(path: Path) -> HemisphereMaps:
    if path.suffix == ".annot":
        labels, _, names = freesurfer.read_annot(path)
        texts = [bytes(name).decode(errors="replace") for name in names]
        # Unlabelled vertices are -1. The first entry is usually, but not always, the background.
        offset = 0 if _BACKGROUND_NAME.search(texts[0]) else 1
        labels = np.maximum(labels + offset, 0)
        return HemisphereMaps(str(path), labels[None], label_names=dict(enumerate(texts, offset)))
    if path.suffix == ".label":
        vertices = np.unique(freesurfer.read_label(path))
        return HemisphereMaps(str(path), np.ones((1, len(vertices)), int), vertices=vertices)
    if is_mgh_file(path):
        values = np.asarray(nib.MGHImage.from_filename(path).dataobj)
        return HemisphereMaps(str(path), values.reshape(len(values), -1).T)
    # nibabel parses any other file as the obsolete format, and ignores truncation.
    with path.open("rb") as stream:
        magic, vertex_count = stream.read(3), int.from_bytes(stream.read(4))
    if magic != _MORPHOMETRY_MAGIC:
        raise ValueError("Not a morphometry file")
    return HemisphereMaps(str(path), freesurfer.read_morph_data(path).reshape(1, vertex_count))


def join_hemispheres(hemispheres: Mapping[str, HemisphereMaps]) -> SurfaceMaps:
    """Concatenate the columns of one or both hemispheres."""
    ordered = [hemispheres[side] for side in HEMISPHERES if side in hemispheres]
    name = " and ".join(dict.fromkeys(maps.name for maps in ordered))
    vertices, vertex_counts = [np.empty(0, int)] * 2, [0, 0]
    for side, maps in hemispheres.items():
        check_hemisphere(maps.name, maps.hemisphere, side)
        part = HEMISPHERES.index(side)
        if maps.vertices is None:
            vertex_counts[part] = maps.values.shape[1]
        vertices[part] = np.arange(vertex_counts[part]) if maps.vertices is None else maps.vertices
    if len(ordered[0].values) != len(ordered[-1].values):
        raise InputError(
            f"{name} have {len(ordered[0].values)} and {len(ordered[-1].values)} maps. "
            "Specify the two hemispheres of the same maps."
        )
    values = np.hstack([maps.values for maps in ordered])
    layout = Layout.from_vertices(vertices, tuple(vertex_counts))
    return SurfaceMaps(name, layout, values, ordered[0].file_format)


def merge_label_tables(hemispheres: Mapping[str, HemisphereMaps]) -> SurfaceMaps:
    """Return `join_hemispheres` of label files, with distinct labels in the two hemispheres."""
    left, right = (hemispheres.get(side) for side in HEMISPHERES)
    if left is None or right is None:
        (maps,) = hemispheres.values()
        return replace(join_hemispheres(hemispheres), label_names=maps.label_names)
    left_names, right_names = left.label_names, right.label_names
    if not (left_names and all(map(_PARCEL_NAME.fullmatch, left_names.values()))):
        if np.intersect1d(left.values, right.values).any():
            offset = int(left.values.max())
            right = replace(right, values=np.where(right.values != 0, right.values + offset, 0))
            right_names = {label + offset: name for label, name in right_names.items()}
        if set(left_names.values()) & set(right_names.values()):
            left_names = {label: f"lh.{name}" for label, name in left_names.items()}
            right_names = {label: f"rh.{name}" for label, name in right_names.items()}
    joined = join_hemispheres({"left": left, "right": right})
    return replace(joined, label_names=left_names | right_names)


def remove_background_labels[Maps: (HemisphereMaps, SurfaceMaps)](maps: Maps) -> Maps:
    """Set NaN and labels such as the medial wall to 0, and drop the names of unused labels."""
    names = maps.label_names
    background = [label for label, name in names.items() if _BACKGROUND_NAME.search(name)]
    values = np.where(np.isin(maps.values, background) | ~np.isfinite(maps.values), 0, maps.values)
    used_labels = set(np.unique(values).tolist()) - {0}
    names = {label: name for label, name in names.items() if label in used_labels}
    return replace(maps, values=values, label_names=names)


def create_label_table(labels: np.ndarray) -> dict[int, tuple[str, tuple[float, ...]]]:
    """Return the name and a unique RGBA colour of each label from 0 to the maximum."""
    # An odd multiplier permutes the 24-bit colours, and an annotation identifies labels by colour.
    codes = np.arange(int(labels.max()) + 1) * 0x9E3779 % 2**24
    colours = (codes[:, None] >> np.array([0, 8, 16]) & 255) / 255
    table = {i: (f"parcel_{i}", (*colour, 1.0)) for i, colour in enumerate(colours.tolist())}
    return table | {0: ("???", (0.0, 0.0, 0.0, 0.0))}


def create_gifti(values: np.ndarray, hemisphere: str, is_labels: bool = False) -> gifti.GiftiImage:
    """Return the image of (n_maps, n_vertices) values."""
    intent, dtype = ("label", np.int32) if is_labels else ("none", np.float32)
    img = gifti.GiftiImage(
        meta=gifti.GiftiMetaData({_STRUCTURE_KEY: _GIFTI_STRUCTURES[hemisphere]}),
        darrays=[gifti.GiftiDataArray(row.astype(dtype), intent) for row in values],
    )
    for key, (name, colour) in create_label_table(values).items() if is_labels else ():
        label: Any = gifti.GiftiLabel(key, *colour)
        label.label = name
        img.labeltable.labels.append(label)
    return img


def save_hemisphere(values: np.ndarray, hemisphere: str, path: Path, is_labels: bool) -> None:
    """Write (n_maps, n_vertices) values in the format of the extension of ``path``."""
    with open_atomic_output(path) as temporary_path:
        if is_gifti_file(path):
            create_gifti(values, hemisphere, is_labels).to_filename(temporary_path)
        elif is_labels:
            names, colours = zip(*create_label_table(values).values(), strict=True)
            table = np.rint(np.array(colours) * [255, 255, 255, 0]).astype(int)
            freesurfer.write_annot(temporary_path, values[0].astype(int), table, list(names))
        else:
            frames = values.T[:, None, None].astype(np.float32)
            frames = frames[..., 0] if len(values) == 1 else frames
            nib.MGHImage(frames, np.eye(4)).to_filename(temporary_path)
