"""Reading a run's events, and listing the betas that they define."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError, format_suggestion
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.glm.confounds import load_run_confounds
from parcelwise.datasets.glm.settings import GlmSettings, Run
from parcelwise.datasets.tables.spreadsheet import find_missing_cells, parse_numbers, read_cells

# In seconds: the response is negligible until this long after an onset, and peaks after this.
_RESPONSE_DELAY, _PEAK_DELAY = 2, 5
# Time steps per volume, as in nilearn. An impulse lasts one step.
OVERSAMPLING = 50


@dataclass(frozen=True)
class Regressor:
    """One trial, or all trials of one condition.

    Attributes
    ----------
    rows : the cells of each event
    amplitudes : 1, except for an impulse among longer events, which gets their median area
    is_sample : whether the fitted volumes cover the response. If not, the beta is amplified noise.
    """

    condition: str
    rows: list[dict[str, str]]
    row_numbers: list[int]
    onsets: np.ndarray
    durations: np.ndarray
    amplitudes: np.ndarray
    is_sample: bool


def read_events(path: Path) -> pd.DataFrame:
    return read_cells(path, "onset", "onset, duration and trial_type")


def list_regressors(run: Run, settings: GlmSettings) -> list[Regressor]:
    """Return the trials in order of onset, or the conditions in order of name."""
    cells = read_events(path := Path(run.events))
    for column in ("duration", settings.condition):
        if column not in cells:
            remedy = "Name the conditions with `glm: {condition: COLUMN}`, or `init --label`."
            raise InputError(
                f"{path} has no `{column}` column. {format_suggestion(column, list(cells))} "
                + remedy * (column != "duration")
            )
    names = cells[settings.condition]
    cells = cells[~find_missing_cells(names) & ~names.isin(list(map(str, settings.baseline)))]
    if cells.empty:
        raise InputError(f"{path} has no events to model. Exclude the run with `drop`.")
    conditions = cells[settings.condition].to_numpy(object)
    onsets = parse_numbers(cells["onset"]).to_numpy()
    known = parse_numbers(cells["duration"])
    # BIDS allows an unknown duration, as for a missed response.
    medians = known.groupby(conditions).transform("median").fillna(0)
    durations = np.where(find_missing_cells(cells["duration"]), medians, known)
    numbers, rows = cells.index.to_numpy(), cells.to_numpy(object)
    _check_timing(run, cells, conditions, onsets, durations)

    last_time = (run.n_volumes - 1 + run.slice_time_ref) * run.repetition_time
    is_sample = (onsets + _RESPONSE_DELAY <= last_time) & (onsets + durations + _PEAK_DELAY >= 0)
    if "scrub" in (settings.confounds or []) and run.confounds:
        is_sample &= _find_uncensored_events(run, onsets, durations)
    amplitudes = np.ones(len(onsets))
    if (is_long := durations > 0).any():
        # Otherwise an impulse's beta is tens of times larger than the others, and dominates them.
        amplitudes[~is_long] = np.median(durations[is_long]) * OVERSAMPLING / run.repetition_time
    if settings.betas == "trial":
        groups = list(np.argsort(onsets, kind="stable")[:, None])
    else:
        groups = [np.flatnonzero(conditions == name) for name in sort_naturally(conditions)]
    columns = list(cells)
    return [
        Regressor(
            conditions[group[0]],
            [dict(zip(columns, row, strict=True)) for row in rows[group]],
            numbers[group].tolist(),
            onsets[group],
            durations[group],
            amplitudes[group],
            bool(is_sample[group].any()),
        )
        for group in groups
    ]


def _find_uncensored_events(run: Run, onsets: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Return whether at least half of the volumes around each response's peak are fitted."""
    _, volumes = load_run_confounds(run.confounds, run.n_volumes, ["scrub"])
    times = (np.arange(run.n_volumes) + run.slice_time_ref) * run.repetition_time
    distances = np.abs(times - (onsets + durations / 2 + _PEAK_DELAY)[:, None])
    is_near = distances <= (durations / 2 + max(_RESPONSE_DELAY, run.repetition_time / 2))[:, None]
    return 2 * is_near[:, volumes].sum(axis=1) >= is_near.sum(axis=1)


def _check_timing(
    run: Run, cells: pd.DataFrame, conditions: np.ndarray, onsets: np.ndarray, durations: np.ndarray
) -> None:
    end_time = run.n_volumes * run.repetition_time
    problems, first_rows = [], dict[tuple[str, float, float], int]()
    for number, *event in zip(cells.index, conditions, onsets, durations, strict=True):
        _, onset, duration = event
        if np.isnan(onset) or not duration >= 0:
            column = "onset" if np.isnan(onset) else "duration"
            problem = f"`{column}` is '{cells.loc[number, column]}'. Write a time in seconds."
        elif onset >= end_time or onset + duration > end_time + run.repetition_time:
            problem = (
                f"the event from {onset:g} to {onset + duration:g} s is past the end of the scan, "
                f"at {end_time:g} s ({run.n_volumes} volumes of {run.repetition_time:g} s). Check "
                "the repetition time and that the times are in seconds, or remove the row."
            )
        elif (first_row := first_rows.setdefault(tuple(event), number)) != number:
            problem = f"the same event as row {first_row}. Remove one."
        else:
            continue
        problems.append(f"{run.events}, row {number}: {problem}")
    if problems:
        raise InputError(problems[0] + f" {len(problems)} rows are invalid." * (len(problems) > 1))
