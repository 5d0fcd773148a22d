"""Detecting one subject, group or class that a table spells in several ways."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

_SUBJECT_PREFIX = "participant|subject|subj|sub|sbj"
_NUMBERED_PREFIX = f"{_SUBJECT_PREFIX}|session|sess|ses|run|site"
_MAX_SYMBOL_LENGTH = 2
_MAX_LISTED_ROWS = 5


@dataclass(frozen=True)
class SpellingCollision:
    """Two probably equivalent values of ``column``. ``variant`` is not more frequent."""

    column: str
    variant: str
    standard: str

    def format_problem(self, table: pd.DataFrame) -> str:
        """Return the error message. The index of ``table`` contains the row numbers."""
        variant_rows, standard_rows = (
            _format_rows(table.index[table[self.column] == value])
            for value in (self.variant, self.standard)
        )
        is_invisible = _normalize_encoding(self.variant) == _normalize_encoding(self.standard)
        quote = ascii if is_invisible else repr
        return (
            f"{variant_rows}: `{self.column}` is {quote(self.variant)}, but "
            f"{quote(self.standard)} in {standard_rows}. Use one spelling or, if they are "
            "distinct, names that differ by more than letter case, spacing or a prefix."
        )


def _format_rows(row_numbers: pd.Index) -> str:
    listed = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS]))
    omitted_count = len(row_numbers) - _MAX_LISTED_ROWS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"row{'s' * (len(row_numbers) > 1)} {listed}{suffix}"


def _normalize_encoding(value: str) -> str:
    """Remove the differences that are never significant: Unicode forms, padding, 1.0 for 1."""
    value = re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", value))
    value = "".join(char for char in value if unicodedata.category(char) != "Cf")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(value.split()))


def normalize_spelling(value: str) -> str:
    """Return ``value`` without letter case, accents and separators. Signs, as in CS-, remain."""
    value = unicodedata.normalize("NFD", _normalize_encoding(value).casefold())
    value = re.sub("[\u0300-\u036f]", "", value)
    # A separator between digits remains, because 1-11 is not 11-1.
    value = re.sub(r"(?<=\d)[ _-]+(?=\d)", "\0", value)
    return re.sub(r"(?<=[^\W_])[ _.-]+(?=[^\W\d_])|(?<=[^\W\d_])[ _.-]+(?=\d)| ", "", value)


def _pair_equal_keys(values: Iterable[str], keys: Iterable[str]) -> Iterator[tuple[str, str]]:
    values_by_key: dict[str, list[str]] = {}
    for value, key in zip(values, keys, strict=True):
        values_by_key.setdefault(key, []).append(value)
    for equal_values in values_by_key.values():
        yield from combinations(equal_values, 2)


def _count_values(cells: pd.Series) -> pd.Series:
    """Return the counts in descending order, with ties in order of appearance."""
    return cells.value_counts(sort=False).sort_values(ascending=False, kind="stable")


def find_identifier_collisions(table: pd.DataFrame, column: str) -> list[SpellingCollision]:
    """Find identifiers such as sub-01 and 01, which would leak one subject from training to test.

    Identifiers that differ only in leading zeros, such as 001 and 01, are distinct.
    """
    numbered = rf"(?:{re.escape(column)}|{_NUMBERED_PREFIX})(?=\d)"
    prefix = re.compile(f"^(?:{_SUBJECT_PREFIX if column == 'subject' else numbered})")
    normalized = {value: normalize_spelling(value) for value in _count_values(table[column]).index}
    stems = {value: prefix.sub("", key) for value, key in normalized.items()}
    prefixes = {value: key.removesuffix(stems[value]) for value, key in normalized.items()}
    unpadded = (re.sub(r"^0+(?=\d)", "", stem) for stem in stems.values())
    return [
        SpellingCollision(column, variant, standard)
        for standard, variant in _pair_equal_keys(stems, unpadded)
        if stems[standard] == stems[variant] or prefixes[standard] != prefixes[variant]
    ]


def find_category_collisions(table: pd.DataFrame, column: str) -> list[SpellingCollision]:
    """Find categories such as Left and left, except those whose distribution shows two classes."""
    counts = _count_values(table[column])
    keys = pd.Series(map(normalize_spelling, counts.index), counts.index)
    spelling_counts = keys.value_counts()

    def is_intended(standard: str, variant: str) -> bool:
        if _normalize_encoding(standard) == _normalize_encoding(variant):
            return False
        ratio = counts[variant] / counts[standard]
        # Symbols: the genotypes AA, Aa and aa, or A, a and B, but not M, m, F and f.
        if len(keys[standard]) <= _MAX_SYMBOL_LENGTH and (
            len(spelling_counts) == 1 or (ratio >= 1 / 2 and spelling_counts.min() == 1)
        ):
            return True
        return ratio >= 1 / 4 and _compute_cooccurrence(table, column, [standard, variant]) > 1 / 2

    return [
        SpellingCollision(column, variant, standard)
        for standard, variant in _pair_equal_keys(keys.index, keys)
        if not is_intended(standard, variant)
    ]


def _compute_cooccurrence(table: pd.DataFrame, column: str, values: list[str]) -> float:
    """Return the proportion of runs (or subjects) with either of ``values`` that have both."""
    rows = table[table[column].isin(values)]
    blocks = [rows[name] for name in ("subject", "run") if name in rows]
    return float((rows[column].groupby(blocks).nunique() > 1).mean())
