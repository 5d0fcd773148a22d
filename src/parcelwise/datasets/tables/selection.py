"""Selecting a table's rows by `keep`, `drop` and `transfer`, and renaming classes by `relabel`."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import normalize_column_name, sort_naturally
from parcelwise.datasets.samples import find_matching_rows
from parcelwise.datasets.tables.spellings import (
    find_category_collisions,
    find_identifier_collisions,
)

TRANSFER_SIDE = "transfer_side"
# With `test_table`, the config key of each row's table.
SOURCE_TABLE = "source_table"
# An image without an analysis level is assumed to be a single-subject map.
_DEFAULT_VALUES = {"analysis_level": "single-subject"}


def select_training_cohort(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the samples that are not from `test_table`."""
    return samples[samples[SOURCE_TABLE] != "test_table"] if SOURCE_TABLE in samples else samples


def normalize_value(value: Any) -> str:
    return unicodedata.normalize("NFC", str(value)).strip()


@dataclass(frozen=True)
class RowFilter:
    """One column's entry in the config key ``key``: "keep", "drop" or "transfer"."""

    key: str
    column: str
    values: list[str]

    def compute_mask(self, table: pd.DataFrame) -> pd.Series:
        return find_matching_rows(table[self.column], self.values) != (self.key == "drop")


@dataclass(frozen=True)
class RowSelection:
    """The config keys that name a table's values. ``relabel`` applies to ``label_column``."""

    keep: dict[str, list[Any]] = field(default_factory=dict)
    drop: dict[str, list[Any]] = field(default_factory=dict)
    transfer: dict[str, Any] | None = None
    relabel: dict[str, Any] = field(default_factory=dict)
    label_column: str = "label"

    def list_columns(self) -> list[str]:
        transfer_columns = [self.transfer["column"]] if self.transfer else []
        return [*map(normalize_column_name, [*self.keep, *self.drop]), *transfer_columns]

    def select_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return _apply_filters(table, self._build_filters(table))

    def rename_classes(self, labels: pd.Series) -> pd.Series:
        """Apply ``relabel`` in a single pass, so that two classes can be swapped."""
        mapping = self._get_mapping()
        return labels.str.normalize("NFC").map(lambda label: mapping.get(label, label))

    def compute_transfer_sides(self, table: pd.DataFrame) -> pd.Series:
        """Return "train" or "test" for each selected row."""
        assert self.transfer is not None
        train, test = (set(map(normalize_value, self.transfer[key])) for key in ("train", "test"))
        if train & test:
            raise InputError(
                f"`transfer` lists '{min(train & test)}' under both train and test. Choose one."
            )
        is_train = table[self.transfer["column"]].str.normalize("NFC").isin(train)
        if is_train.all() or not is_train.any():
            side = "test" if is_train.all() else "train"
            raise InputError(f"`keep` and `drop` leave no rows for `transfer.{side}`. Relax them.")
        return is_train.map({True: "train", False: "test"})

    def find_unmatched_spellings(self, table: pd.DataFrame) -> Iterator[str]:
        """Describe the rows that the config misses because they spell a value differently."""
        filters, mapping = self._build_filters(table), self._get_mapping()
        for column in dict.fromkeys(self.list_columns() + [self.label_column] * bool(mapping)):
            rows = _apply_filters(table, [other for other in filters if other.column != column])
            rows = rows.assign(**{column: rows[column].str.normalize("NFC")})
            renamed = mapping if column == self.label_column else {}
            column_filters = [entry for entry in filters if entry.column == column]
            keys = {value: entry.key for entry in column_filters for value in entry.values}
            is_identifier = column in ("subject", "run")
            detector = find_identifier_collisions if is_identifier else find_category_collisions
            counts = rows[column].value_counts()
            for collision in detector(rows, column):
                pair = variant, standard = collision.variant, collision.standard
                if keys.get(variant) == "drop" and counts[variant] < counts[standard]:
                    continue
                is_merged = len({renamed.get(value, value) for value in pair}) == 1
                if (variant in keys) != (standard in keys):
                    key = keys.get(variant) or keys[standard]
                elif (variant in renamed) != (standard in renamed) and not is_merged:
                    key = "relabel"
                else:
                    continue
                yield f"{collision.format_problem(rows)} `{key}` matches only one of them."

    def find_mixed_values(self, table: pd.DataFrame, columns: Sequence[str]) -> Iterator[str]:
        """Describe each of ``columns`` that has several values, unless `keep` lists them."""
        for column in columns:
            values = sort_naturally(table[column].replace("", _DEFAULT_VALUES.get(column, "")))
            if len(values) > 1 and column not in map(normalize_column_name, self.keep):
                counts = table[column].value_counts()
                summary = ", ".join(f"'{value}' ({count})" for value, count in counts.items())
                yield (
                    f"the maps differ in `{column}`: {summary}. Select one value with `keep: "
                    f"{{{column}: ['{counts.index[0]}']}}`, or list several there to mix them."
                )

    def _get_mapping(self) -> dict[str, str]:
        return {normalize_value(old): normalize_value(new) for old, new in self.relabel.items()}

    def _build_filters(self, table: pd.DataFrame) -> list[RowFilter]:
        entries = [("keep", *entry) for entry in self.keep.items()]
        entries += [("drop", *entry) for entry in self.drop.items()]
        if transfer := self.transfer:
            entries.append(("transfer", transfer["column"], transfer["train"] + transfer["test"]))
        filters = []
        for key, name, values in entries:
            column, values = normalize_column_name(name), list(map(normalize_value, values))
            if column == self.label_column and key != "transfer":
                values = self._expand_new_names(values, table[column])
            filters.append(RowFilter(key, column, values))
        return filters

    def _expand_new_names(self, values: list[str], labels: pd.Series) -> list[str]:
        """Replace each name that only ``relabel`` introduces by its original labels."""
        existing_labels, mapping = set(labels.str.normalize("NFC")), self._get_mapping()
        expanded = []
        for value in values:
            old_names = [old for old, new in mapping.items() if new == value]
            expanded += old_names if old_names and value not in existing_labels else [value]
        return expanded


def _apply_filters(table: pd.DataFrame, filters: Sequence[RowFilter]) -> pd.DataFrame:
    is_selected = pd.Series(True, table.index)
    for row_filter in filters:
        is_selected &= row_filter.compute_mask(table)
    return table[is_selected]
