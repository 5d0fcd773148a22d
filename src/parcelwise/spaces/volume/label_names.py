"""The names of an atlas's labels, from the table that is distributed beside its image."""

import csv
import re
from pathlib import Path

from parcelwise.core.files import PathLike

_TABLE_SUFFIXES = (".tsv", ".csv")
_INDEX_COLUMNS = ("index", "id", "label", "value")
_NAME_COLUMNS = ("name", "label", "region")


def load_label_names(path: PathLike) -> dict[int, str]:
    """Return the names in the first table beside the atlas that has indices and names."""
    path = Path(path)
    stem = re.sub(r"\.\w+(\.gz)?$", "", path.name)
    # BIDS omits the entities of the grid from the table's name.
    stems = [stem, *(re.sub(f"_({keys})-[^_]+", "", stem) for keys in ("res", "res|space"))]
    stems += [f"{stem}_labels", re.sub("^atlas", "labels", stem)]
    tables = (path.with_name(stem + suffix) for stem in stems for suffix in _TABLE_SUFFIXES)
    return next(filter(None, (_read_names(table) for table in tables if table.is_file())), {})


def _read_names(path: Path) -> dict[int, str]:
    lines = path.read_text("utf-8-sig", "replace").splitlines() or [""]
    header, *rows = csv.reader(lines, delimiter=max("\t,;", key=lines[0].count))
    header = [name.strip().lower() for name in header]
    index_column = next((name for name in _INDEX_COLUMNS if name in header), None)
    name_column = next((n for n in _NAME_COLUMNS if n in header and n != index_column), None)
    records = (dict(zip(header, map(str.strip, row), strict=False)) for row in rows)
    return {
        int(record[index_column]): record[name_column]
        for record in records
        if index_column in record and name_column in record and record[index_column].isdecimal()
    }
