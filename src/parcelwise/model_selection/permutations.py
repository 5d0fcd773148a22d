"""Permutation of outcomes within exchangeability blocks, such as subjects and runs."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from parcelwise.datasets.samples import encode_outcome, get_outcome_column
from parcelwise.datasets.tables.selection import TRANSFER_SIDE
from parcelwise.datasets.tables.table import RUN_DIGEST
from parcelwise.model_selection.splits import Design

_STRATUM = " stratum"
_MIN_ARRANGEMENTS = 200


def permute_outcomes(
    samples: pd.DataFrame,
    design: Design,
    n_permutations: int,
    is_series: bool = False,
    rows: np.ndarray | None = None,
    confounds: np.ndarray | None = None,
) -> np.ndarray:
    """Return (n_permutations, n_samples) outcomes, common to all splits.

    ``is_series`` means that the rows of a run are in temporal order, even in separate files.
    With ``rows``, only their outcomes are permuted, among themselves, and returned.
    With ``confounds``, a target keeps its fit to them, and its residuals are permuted (Freedman and
    Lane 1983): the maps have lost that part, so it would otherwise distinguish the true target.
    """
    strata = [name for name in (design.within, (design.transfer or {}).get("column")) if name]
    # If the transfer column determines the outcome, stratify by train/test side instead.
    if (
        design.transfer
        and TRANSFER_SIDE in samples
        and samples.groupby(strata[-1])[get_outcome_column(samples)].nunique().max() == 1
    ):
        strata[-1] = TRANSFER_SIDE
    blocks = _order_block_columns(samples, design.group)
    if is_series and "volume" not in samples:
        samples = samples.assign(
            source_file="", volume=samples.groupby(["subject", "run"]).cumcount()
        )
    y, _ = encode_outcome(samples)
    if rows is not None:
        # A subject whose outcome varies is a block, even if it is constant within ``rows``.
        subjects = pd.factorize(samples["subject"])[0]
        is_varying = pd.Series(y).groupby(subjects).transform("nunique").to_numpy() > 1
        samples = samples.assign(**{_STRATUM: np.where(is_varying, subjects, -1)}).iloc[rows]
        y, strata = y[rows], [*strata, _STRATUM]
    if confounds is None or y.dtype.kind != "f":
        return permute_within_blocks(samples, y, blocks, strata, n_permutations, design.seed)
    fitted = _fit_confounds(samples, y, confounds, [*strata, *blocks])
    return fitted + permute_within_blocks(
        samples, y - fitted, blocks, strata, n_permutations, design.seed
    )


def _fit_confounds(
    samples: pd.DataFrame, y: np.ndarray, confounds: np.ndarray, keys: list[str]
) -> np.ndarray:
    """Return a least-squares fit to ``y`` that is constant in each block in which ``y`` is."""
    keys = [key for key in dict.fromkeys(keys) if key in samples]
    cells = np.empty(len(y), int)
    for index, rows in enumerate(_find_series_blocks(samples, y, keys)):
        cells[rows] = index
    for depth in range(len(keys), 0, -1):
        block_ids = _compute_group_ids(samples, keys[:depth])
        if pd.Series(y).groupby(block_ids).nunique().max() == 1:
            cells = block_ids
    cells = pd.factorize(cells)[0]
    means = pd.DataFrame(confounds).groupby(cells).mean().to_numpy()
    means = np.column_stack([np.ones(len(means)), means - means.mean(axis=0)])
    return (means @ np.linalg.lstsq(means[cells], y)[0])[cells]


def _order_block_columns(samples: pd.DataFrame, group: str) -> list[str]:
    """Return the block columns, outermost first. Subjects may be nested in ``group``: a site."""
    is_outermost = group in samples and samples.groupby("subject")[group].nunique().max() == 1
    return [group, "subject", "run"] if is_outermost else ["subject", group, "run"]


def permute_within_blocks(
    samples: pd.DataFrame,
    y: np.ndarray,
    blocks: Sequence[str],
    strata: Sequence[str],
    permutation_count: int,
    seed: int,
) -> np.ndarray:
    """Return (permutation_count, n_samples) outcomes under the null hypothesis.

    Outcomes are permuted within the smallest block in which they vary. A block with a constant
    outcome is permuted as a unit within the next larger block: runs within subjects, and subjects
    within the study.

    Parameters
    ----------
    blocks : columns, from the largest block to the smallest
    strata : columns across whose values outcomes are never exchanged
    """
    rng = np.random.default_rng(seed)
    keys = [column for column in dict.fromkeys([*strata, *blocks]) if column in samples]
    permuted = np.tile(y, (permutation_count, 1))
    units = _find_series_blocks(samples, y, keys)
    for depth in range(len(keys), len(set(strata)) - 1, -1):
        block_ids = _compute_group_ids(samples, keys[:depth])
        units_by_block = defaultdict(list)
        for rows in units:
            units_by_block[block_ids[rows[0]]].append(rows)
        units = []
        for block_units in units_by_block.values():
            values, rows = y[[unit[0] for unit in block_units]], np.concatenate(block_units)
            if np.ptp(values) == 0:
                units.append(rows)
            else:
                values = rng.permuted(np.tile(values, (permutation_count, 1)), axis=1)
                permuted[:, rows] = values.repeat([len(unit) for unit in block_units], axis=1)
    return permuted


def _compute_group_ids(samples: pd.DataFrame, keys: Sequence[str]) -> np.ndarray:
    return samples.groupby(list(keys)).ngroup().to_numpy() if keys else np.zeros(len(samples), int)


def _find_series_blocks(samples: pd.DataFrame, y: np.ndarray, keys: list[str]) -> list[np.ndarray]:
    """Return the sets of a file's volumes that are permuted as one: their noise is correlated.

    Volumes are exchangeable only if their outcomes are in random order. Otherwise whole classes are
    exact, and consecutive volumes with one outcome are an approximation for studies of few runs.
    """
    if "volume" not in samples:
        return list(np.arange(len(y))[:, None])
    series_ids = _compute_group_ids(samples, [*keys, "source_file"])
    volumes = samples["volume"].fillna(0).to_numpy(int)
    order = np.lexsort((volumes, series_ids))
    if not _is_clustered(y[order], series_ids[order]):
        return list(np.arange(len(y))[:, None])
    outcomes = pd.Series(y)
    log_count = sum(math.lgamma(count + 1) for count in outcomes.groupby(series_ids).nunique())
    if RUN_DIGEST in samples or log_count >= math.log(_MIN_ARRANGEMENTS):
        return list(outcomes.groupby([series_ids, y]).indices.values())
    is_boundary = (np.diff(series_ids[order]) != 0) | (np.diff(y[order]) != 0)
    is_boundary |= np.diff(volumes[order]) != 1
    return np.split(order, np.flatnonzero(is_boundary) + 1)


def _is_clustered(y: np.ndarray, series_ids: np.ndarray) -> bool:
    """Return whether neighbours share their outcome more often than in random order, by 2 SD."""
    outcomes, is_pair = pd.Series(y), np.diff(series_ids) == 0
    class_sizes = outcomes.groupby([series_ids, y]).transform("size").to_numpy()
    series_sizes = outcomes.groupby(series_ids).transform("size").to_numpy()
    chances = (class_sizes[1:][is_pair] - 1) / (series_sizes[1:][is_pair] - 1)
    excess = np.sum(np.diff(y)[is_pair] == 0) - chances.sum()
    return bool(excess > 2 * np.sqrt(np.sum(chances * (1 - chances))))
