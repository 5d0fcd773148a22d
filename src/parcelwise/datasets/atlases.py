"""The names of an atlas's regions, from its table or from the label file itself."""

import re
from pathlib import Path

import numpy as np

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.files import PathLike
from parcelwise.datasets.tables.spreadsheet import parse_numbers, read_cells
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.factory import load_space
from parcelwise.spaces.formats import is_surface_file

_GENERIC_WORDS = {"atlas", "labels", "names", "lut"}


def _split_file_name(path: Path) -> set[str]:
    stem = re.sub(r"(\.[a-z]+)+$", "", path.name.lower())
    return set(stem.split("_")) - _GENERIC_WORDS


def find_names_table(atlas: PathLike) -> Path | None:
    """Return the table beside ``atlas`` whose name shares the most with it, and adds nothing.

    This matches ``atlas_aal.nii.gz`` with ``labels_aal.csv``, and follows BIDS inheritance.
    """
    words, matches = _split_file_name(Path(atlas)), []
    for path in sorted(Path(atlas).parent.glob("[!.]*.[tc]sv", case_sensitive=False)):
        table_words = _split_file_name(path)
        if table_words == words or set() < table_words <= words:
            with path.open(errors="replace") as file:
                if {"index", "name"} <= set(re.findall(r"\w+", file.readline(1000).lower())):
                    matches.append(path)
    return max(matches, key=lambda path: len(_split_file_name(path)), default=None)


def read_names_table(path: PathLike) -> dict[int, str]:
    """Return the name of each label, from the ``index`` and ``name`` columns."""
    cells = read_cells(Path(path), "index", "index and name")
    if "name" not in cells:
        raise InputError(f"{path} has no `name` column. Add one with each region's name.")
    indices = parse_numbers(cells["index"])
    invalid_cells = cells["index"][(indices % 1 != 0) | indices.duplicated()]
    raise_input_errors(
        f"{path}: each `index` must be a different integer, the region's value in the atlas.",
        [f"row {row}: '{cell}'" for row, cell in invalid_cells.items()],
    )
    return dict(zip(map(int, indices), cells["name"], strict=True))


def load_atlas(
    space: FeatureSpace, path: PathLike, names_path: PathLike | None = None
) -> tuple[np.ndarray, dict[int, str]]:
    """Return each feature's label, which is 0 outside the atlas, and the name of each label.

    A label without a name is named by its number.
    """
    labels = space.load_labels(path)
    if not (regions := np.unique(labels[labels != 0]).tolist()):
        raise InputError(
            f"{path} labels none of the study's {space.feature_noun_plural}. Use an atlas in the "
            "space of the maps."
        )
    names = read_names_table(names_path) if names_path else space.load_label_names(path)
    all_labels = regions
    if names_path and 0 in names and not is_surface_file(path):
        # A zero-based table lacks only the highest label, which may lie outside the mask.
        all_labels = np.unique(load_space(path, 0).load_labels(path)).tolist()
    if names_path and (unnamed := [label for label in all_labels if label not in names]):
        is_shifted = unnamed == [len(names)] and min(names) == 0
        if is_shifted or set(regions) <= set(unnamed):
            raise InputError(
                f"{names_path} has no `index` {unnamed[0]}, which is a label of {path}. Its "
                f"indices run from {min(names)} to {max(names)}: make them the atlas's values."
            )
    return labels, {region: names.get(region) or str(region) for region in regions}
