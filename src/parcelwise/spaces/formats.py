"""Identifying the format and hemisphere of a file. Cheap enough to run during Snakefile parsing."""

__lazy_modules__ = ["nibabel"]

import re
from contextlib import suppress
from pathlib import Path

import nibabel as nib

from parcelwise.core.files import PathLike

HEMISPHERES = ("left", "right")
VOLUME_SPACE_FILE, SURFACE_SPACE_FILE = "mask.nii.gz", "space.npz"
# The files in which a study with `space.npz` can export its mask.
SURFACE_MASK_FILES = (
    *("mask_hemi-L.func.gii", "mask_hemi-R.func.gii", "mask.lh.mgh", "mask.rh.mgh"),
    *("mask.dscalar.nii", "mask.pscalar.nii"),
)

_CIFTI_NAME = re.compile(r"\.[dp](scalar|tseries|label|conn)\.nii(\.gz)?$", re.IGNORECASE)
_VOLUME_NAME = re.compile(r"\.(nii|img|hdr|head|brik|mnc)(\.gz|\.bz2|\.zst)?$", re.IGNORECASE)
# In descending order of reliability: "lh" can also mean the left hand.
_HEMISPHERE_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r".*\.([lr])h\.(?:mgh|annot)$",
        r".*hemi-([LR])[._]",
        r"([lr])h\.",
        r".*\.([LR])\.",
        r".*\.([lr])h\.",
        r"(?:.*[._-])?([LR])[._]",
        r"(?:.*[._-])?([lr])h[._]",
    )
]


def is_cifti_file(path: PathLike) -> bool:
    return bool(_CIFTI_NAME.search(Path(path).name))


def is_gifti_file(path: PathLike) -> bool:
    return Path(path).name.lower().endswith((".gii", ".gii.gz"))


def is_mgh_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".mgh", ".mgz")


def is_surface_file(path: PathLike) -> bool:
    """Return whether ``path`` is a GIFTI, FreeSurfer surface or CIFTI file, and not a volume."""
    path = Path(path)
    if is_cifti_file(path) or is_gifti_file(path) or path.suffix in (".annot", ".label"):
        return True
    if is_mgh_file(path):
        # The reader reports a missing or corrupt file.
        with suppress(Exception):
            return tuple(nib.MGHImage.from_filename(path).shape[1:3]) == (1, 1)
    return not _VOLUME_NAME.search(path.name) and parse_hemisphere(path) is not None


def _match_hemisphere(path: PathLike) -> re.Match[str] | None:
    matches = (pattern.match(Path(path).name) for pattern in _HEMISPHERE_PATTERNS)
    return next(filter(None, matches), None)


def parse_hemisphere(path: PathLike) -> str | None:
    """Return "left" or "right" if the file name has a marker such as ``hemi-L`` or ``lh.``."""
    match = _match_hemisphere(path)
    return match and HEMISPHERES[match[1] in "Rr"]


def get_sibling_path(path: PathLike) -> Path | None:
    """Return ``path`` with the opposite hemisphere marker, or None if it has no marker."""
    if is_cifti_file(path) or not (match := _match_hemisphere(path)):
        return None
    name, letter = Path(path).name, match[1].translate(str.maketrans("LRlr", "RLrl"))
    return Path(path).with_name(name[: match.start(1)] + letter + name[match.end(1) :])


def list_hemisphere_files(path: PathLike) -> list[Path]:
    """Return ``path`` and, if it exists, the other hemisphere's file; the left one first."""
    sibling = get_sibling_path(path)
    if sibling and sibling.is_file() and is_surface_file(path):
        return sorted([Path(path), sibling])
    return [Path(path)]


def get_space_file_name(map_path: PathLike) -> str:
    """Return the name of the file that stores the space of a study with the map ``map_path``."""
    return SURFACE_SPACE_FILE if is_surface_file(map_path) else VOLUME_SPACE_FILE


def find_space_file(study_directory: PathLike) -> Path:
    path = Path(study_directory, SURFACE_SPACE_FILE)
    return path if path.is_file() else path.with_name(VOLUME_SPACE_FILE)
