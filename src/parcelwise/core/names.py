"""Normalising and sorting user-defined names, and converting them to file names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")
_MAX_STEM_LENGTH = 50


def normalize_column_name(name: str) -> str:
    """Return the form in which column names are compared."""
    return unicodedata.normalize("NFC", name).strip().lower()


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Return the distinct names in natural sort order: 0.5, 2, 10, run2, run10."""

    def make_sort_key(name: str) -> tuple[bool, float, list[str | int], str]:
        is_number = bool(_NUMBER_PATTERN.fullmatch(name))
        parts = re.split(r"(\d{1,30})", name)
        tokens = [int(part) if i % 2 else part for i, part in enumerate(parts)]
        return not is_number, float(name) if is_number else 0, tokens, name

    return sorted(set(names), key=make_sort_key)


def make_file_stems(names: Sequence[str]) -> list[str]:
    """Return a safe file stem for each name, distinct even on a case-insensitive file system."""
    stems = [re.sub(r"^\W|[^\w.-]", "_", name)[:_MAX_STEM_LENGTH] for name in names]
    if len({stem.casefold() for stem in stems}) < len(stems):
        return [f"{index}_{stem}" for index, stem in enumerate(stems)]
    return stems
