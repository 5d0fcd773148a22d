"""Outer train/test splits: grouped, and stratified by outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.samples import NO_GROUP, encode_names, encode_outcome, find_matching_rows
from parcelwise.model_selection.stratification import assign_folds, order_groups

REFIT_SPLIT_ID = "all"
MAX_SPLITS = 2000
MIN_GROUPS = 3


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of the samples table. ``unit`` names the subject, in a design within subjects."""

    train: np.ndarray
    test: np.ndarray
    unit: str = ""


def get_train_fraction(test_size: float) -> float:
    """Return the fraction of groups that a hold-out split trains on."""
    return round(1 - test_size, 9)


def format_fold_name(index: int, fraction: float | None = None) -> str:
    """Return the name of split ``index``; a learning curve trains on ``fraction`` of all groups."""
    return str(index) if fraction is None else f"{index}_{fraction:.9f}".rstrip("0")


def parse_fold(fold: str) -> tuple[int, float | None]:
    index, _, fraction = fold.partition("_")
    return -1 if index == REFIT_SPLIT_ID else int(index), float(fraction) if fraction else None


def _has_minor_overlap(train_groups: np.ndarray, test_groups: np.ndarray) -> bool:
    """Whether a transfer's sides have few enough groups in common to drop those from training."""
    train, test = set(train_groups), set(test_groups)
    return len(train & test) <= min(len(train), len(test)) / 2


@dataclass(frozen=True)
class Design:
    """A cross-validation scheme.

    ``kind`` is "holdout", "kfold", "leave_one_out", or "transfer": a hold-out with ``transfer``.
    With ``transfer``, any kind holds out groups of the test side, unless the sides have few groups
    in common: one split then tests them all.
    """

    kind: str
    group: str
    within: str | None
    test_size: float
    transfer: dict[str, Any] | None
    seed: int
    k: int | None
    stratifies_targets: bool = True

    def get_groups(self, samples: pd.DataFrame) -> np.ndarray:
        """Return each sample's group index, which is independent of the row order."""
        if self.group == NO_GROUP:
            return np.arange(len(samples))
        return encode_names(samples[self.group].astype(str))[0]

    def get_units(self, samples: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return the rows of each unit: a subset of the study that is decoded separately."""
        if self.within is None:
            return {"": np.arange(len(samples))}
        rows = samples.groupby(self.within).indices
        return {unit: rows[unit] for unit in sort_naturally(rows)}

    def count_splits(self, samples: pd.DataFrame, requested_count: int) -> int:
        """Return the number of splits, given the number in the config."""
        groups, units = self.get_groups(samples), self.get_units(samples).values()
        is_source, is_target = self.get_transfer_masks(samples)
        counts = []
        for rows in units:
            train_groups, test_groups = groups[rows[is_source[rows]]], groups[rows[is_target[rows]]]
            if self.transfer and _has_minor_overlap(train_groups, test_groups):
                counts.append(1)
            else:
                is_exhaustive = self.kind == "leave_one_out"
                counts.append(len(set(test_groups)) if is_exhaustive else requested_count)
        return max(counts)

    def make_splits(self, samples: pd.DataFrame, fold: str) -> list[Split]:
        """Return a fold's split, or one for each unit. Fold "all" is the final refit."""
        index, fraction = parse_fold(fold)
        groups, (y, classes) = self.get_groups(samples), encode_outcome(samples)
        y = y if classes or self.stratifies_targets else np.zeros_like(y)
        is_source, is_target = self.get_transfer_masks(samples)
        splits = []
        for unit, rows in self.get_units(samples).items():
            train, test = rows[is_source[rows]], rows[is_target[rows]]
            if not (len(train) and len(test)):
                raise InputError(
                    f"{self.within} '{unit}' lacks one side of `transfer`, or is not in both "
                    "`table` and `test_table`. Drop it."
                )
            held_out, unused = np.unique(groups[test]), groups[:0]
            if self.transfer and _has_minor_overlap(groups[train], groups[test]):
                if index > 0:
                    continue
            elif fold == REFIT_SPLIT_ID:
                held_out = unused
            else:
                self._check_group_count(len(held_out), unit)
                held_out, unused = self._select_groups(groups[test], y[test], index, fraction)
            train = train[~np.isin(groups[train], np.concatenate([held_out, unused]))]
            if fold == REFIT_SPLIT_ID:
                splits.append(Split(train, test[:0], unit))
                continue
            test = test[np.isin(groups[test], held_out)]
            if len(test):
                splits.append(Split(train, test, unit))
        return splits

    def get_transfer_masks(self, samples: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return boolean masks of the samples eligible for training and for testing."""
        if self.transfer is None:
            return np.ones(len(samples), bool), np.ones(len(samples), bool)
        cells = samples[self.transfer["column"]]
        is_source = find_matching_rows(cells, self.transfer["train"])
        is_target = find_matching_rows(cells, self.transfer["test"])
        if (is_source & is_target).any():
            raise InputError("`transfer` lists a value under both train and test. Choose one.")
        return is_source.to_numpy(), is_target.to_numpy()

    def _check_group_count(self, group_count: int, unit: str) -> None:
        min_count = {"holdout": MIN_GROUPS, "kfold": self.k}.get(self.kind) or 2
        if group_count < min_count:
            location = f" in {self.within} '{unit}'" if unit else ""
            kfold_remedy = "request fewer `splits`, " * (self.kind == "kfold")
            raise InputError(
                f"Too few {self.group}s: the table has {group_count}{location}, and this design "
                f"holds out entire {self.group}s, so it needs {min_count} or more. Add some, "
                f"{kfold_remedy}or hold out another column, for example with `group: run`."
            )

    def _select_groups(
        self, sample_groups: np.ndarray, y: np.ndarray, index: int, fraction: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the groups to hold out, and those that a learning curve leaves unused."""
        groups, group_indices = np.unique(sample_groups, return_inverse=True)
        if self.kind == "leave_one_out":
            return groups[index : index + 1], groups[:0]
        if self.k is not None:
            folds = assign_folds(group_indices, y, self.k, np.random.default_rng(self.seed))
            return groups[folds == index], groups[:0]
        test_count = min(max(1, round(self.test_size * len(groups))), len(groups) - 1)
        # A transfer takes successive slices of one order, until it has tested every group.
        cycle, step = divmod(index, -(-len(groups) // test_count) if self.transfer else 1)
        rng = np.random.default_rng([self.seed, cycle])
        order = np.roll(order_groups(group_indices, y, rng), -step * test_count)
        held_out = groups[order[:test_count]]
        if fraction is None:
            return held_out, groups[:0]
        is_train = ~np.isin(sample_groups, held_out)
        train_groups, group_indices = np.unique(sample_groups[is_train], return_inverse=True)
        order = order_groups(group_indices, y[is_train], rng)
        return held_out, train_groups[order[max(1, round(fraction * len(groups))) :]]
