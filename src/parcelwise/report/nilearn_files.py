"""The template and the viewers that nilearn bundles."""

from importlib.metadata import distribution
from pathlib import Path


def find_nilearn_file(name: str) -> Path:
    """Return the path of a bundled file. Importing nilearn would take as long as drawing."""
    return next(Path(str(distribution("nilearn").locate_file("nilearn"))).rglob(name))
