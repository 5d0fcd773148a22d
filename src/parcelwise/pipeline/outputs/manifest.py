"""Which files of an output directory a job wrote, as opposed to those that a user added."""

import json
import re
from pathlib import Path

from parcelwise.core.files import open_atomic_output

_MANIFEST = ".manifest.json"
_TIMESTAMP = ".snakemake_timestamp"
# Version 0.1 wrote no manifests. These are its file names, apart from maps and figures.
_LEGACY_NAMES = re.compile(
    r"model\.json|weights\.safetensors|level\d+_\d+\.nii\.gz|(maps|tree)-\d+\.npz"
    r"|(predictions|fits|maps|figures)\.tsv|(mask|\d+)\.js"
)


def list_files(directory: Path) -> set[str]:
    """Return the relative paths of all files and symbolic links under ``directory``."""
    return {
        str((parent / name).relative_to(directory))
        for parent, _, names in directory.walk()
        for name in names
    }


def create_manifest(directory: Path) -> None:
    """Write an empty manifest, which attributes all newer files to a job that has not finished."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _MANIFEST).touch()


def write_manifest(directory: Path) -> None:
    """Attribute the files that are now in ``directory`` to its job."""
    content = json.dumps(sorted(list_files(directory)))
    with open_atomic_output(directory / _MANIFEST) as temporary:
        temporary.write_text(content)


def list_generated_files(directory: Path) -> list[str]:
    """Return the relative paths of the files in ``directory`` that the workflow wrote.

    Data files come first, so that an interrupted removal can still identify the remainder.
    """
    existing = list_files(directory)
    if _MANIFEST not in existing:
        generated = existing & _list_legacy_files(directory, existing)
    elif content := (directory / _MANIFEST).read_bytes():
        generated = existing & set(json.loads(content))
    else:
        mtimes = {name: (directory / name).lstat().st_mtime_ns for name in existing}
        generated = {name for name in existing if mtimes[name] >= mtimes[_MANIFEST]}
    markers = [name for name in (_TIMESTAMP, _MANIFEST) if name in existing]
    return [*sorted(generated - set(markers)), *markers]


def _list_legacy_files(directory: Path, existing: set[str]) -> set[str]:
    if _TIMESTAMP not in existing:
        return set()
    names = {name for name in existing if _LEGACY_NAMES.fullmatch(name)}
    if directory.parent.name == "models" and "model.json" not in names:
        # With `within`, each unit has a subdirectory.
        names |= {name for name in existing if _LEGACY_NAMES.fullmatch(name.partition("/")[2])}
    if "maps.tsv" in names:
        listing = (directory / "maps.tsv").read_text("utf-8")
        names |= set(re.findall(r"\t'?([^\t\n]+\.nii\.gz)$", listing, re.MULTILINE))
    if "figures.tsv" in names:
        listing = (directory / "figures.tsv").read_text("utf-8")
        stems = re.findall(r"^([^\t\n]+)\t", listing, re.MULTILINE)
        names |= {f"{stem}.{suffix}" for stem in stems for suffix in ("png", "pdf", "tsv")}
    return names
