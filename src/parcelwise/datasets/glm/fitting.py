"""Fitting the GLM of one run, with nilearn's design matrix."""

from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.glm.first_level import compute_regressor, make_first_level_design_matrix

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.glm.confounds import load_run_confounds
from parcelwise.datasets.glm.estimation import BetaEstimator
from parcelwise.datasets.glm.events import OVERSAMPLING, Regressor, list_regressors
from parcelwise.datasets.glm.settings import GlmSettings, Run
from parcelwise.spaces.scans import open_scan


def fit_run(run: Run, settings: GlmSettings, path: Path, has_study_mask: bool = False) -> None:
    """Write the betas to ``path``, and the design matrix to `design.tsv` beside it.

    Unless the run or the study has a mask, the air around the head is excluded.
    """
    regressors = list_regressors(run, settings)
    times = (np.arange(run.n_volumes) + run.slice_time_ref) * run.repetition_time
    responses = np.column_stack(
        [_convolve_events(item, times, settings.hrf) for item in regressors]
    )
    conditions = pd.Index(sort_naturally(item.condition for item in regressors))
    columns = conditions.get_indexer(pd.Index([item.condition for item in regressors]))
    confounds, volumes = load_run_confounds(run.confounds, run.n_volumes, settings.confounds)
    parts = [
        pd.DataFrame(responses @ np.eye(len(conditions))[columns], columns=conditions),
        confounds - confounds.mean(),
        make_first_level_design_matrix(times, high_pass=settings.high_pass).reset_index(drop=True),
    ]
    design = pd.concat(parts, axis=1).iloc[volumes]
    if len(design) <= design.shape[1] + 1:
        raise InputError(
            f"{run.bold} has {len(design)} usable volumes for {design.shape[1]} regressors. Use "
            "fewer conditions or `glm.confounds`, or exclude the run with `drop`."
        )
    samples = np.flatnonzero([item.is_sample for item in regressors])
    estimator = BetaEstimator(
        responses[np.ix_(volumes, samples)],
        design.to_numpy(),
        columns[samples],
        settings.noise_model == "ar1",
    )
    if names := sort_naturally(conditions[columns[samples][~estimator.is_estimable]]):
        raise InputError(
            f"{run.events}: the betas of {', '.join(map(repr, names))} cannot be estimated, "
            "because their regressors are collinear with others. Remove simultaneous events, or "
            "list a condition under `glm.baseline`."
        )
    scan = open_scan(run.bold, run.bold_right)
    blocks = scan.iter_blocks(volumes, run.mask, exclude_air=not has_study_mask)
    scan.save_maps([(features, estimator.estimate(series)) for features, series in blocks], path)
    write_tsv(
        design.reset_index(names="volume", allow_duplicates=True), path.with_name("design.tsv")
    )


def _convolve_events(regressor: Regressor, times: np.ndarray, hrf: str) -> np.ndarray:
    events = regressor.onsets, regressor.durations, regressor.amplitudes
    return compute_regressor(events, hrf, times, oversampling=OVERSAMPLING)[0][:, 0]
