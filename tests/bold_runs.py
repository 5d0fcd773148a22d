"""Small BOLD runs with events, named as fMRIPrep names them."""

import json
import os
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.glm.first_level import compute_regressor
from scipy.signal import lfilter

from parcelwise.datasets.glm.fitting import fit_run
from parcelwise.pipeline.jobs.betas import fit_runs, plan_run_batches
from parcelwise.pipeline.preflight import get_glm_settings, read_user_samples
from parcelwise.pipeline.study_config import Study

SHAPE, VOLUME_COUNT, REPETITION_TIME = (5, 6, 4), 80, 2.0
AFFINE = np.diag([-3.0, 3, 3, 1])
MOTION_COLUMNS = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


def simulate_run(seed, feature_count=120, amplitude=10):
    """Return events, and AR(1) time series in which condition i activates the features i::3."""
    rng = np.random.default_rng(seed)
    onsets = 4 + 11 * np.arange(12) + rng.uniform(0, 3, 12).round(2)
    conditions = rng.permutation(np.resize(["face", "house", "tool"], 12))
    events = pd.DataFrame({"onset": onsets, "duration": 3.0, "trial_type": conditions})
    noise = lfilter([1], [1, -0.4], rng.normal(size=(VOLUME_COUNT, feature_count)), axis=0)
    series, times = 1000 + 5 * noise, REPETITION_TIME * np.arange(VOLUME_COUNT)
    for index, (_, rows) in enumerate(events.groupby("trial_type")):
        condition = rows["onset"], rows["duration"], np.ones(len(rows))
        series[:, index::3] += amplitude * compute_regressor(condition, "glover", times)[0]
    return events, series.astype(np.float32)


def save_scan(series, path, repetition_time=REPETITION_TIME, unit="sec", affine=AFFINE):
    img = nib.Nifti1Image(series.T.reshape(*SHAPE, -1), affine)
    img.header.set_zooms((3, 3, 3, repetition_time))
    img.header.set_xyzt_units("mm", unit)
    img.to_filename(path)


def write_tsv(table, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")


def write_runs(directory, run_count=2, amplitude=10):
    """Write one subject's runs and their table, and return the table's path."""
    rows = []
    for run in range(1, run_count + 1):
        stem = f"sub-01/func/sub-01_task-a_run-{run}"
        events, series = simulate_run(run, amplitude=amplitude)
        write_tsv(events.assign(rating=np.arange(12) + run), directory / f"{stem}_events.tsv")
        save_scan(series, directory / f"{stem}_bold.nii.gz")
        rows.append([f"{stem}_bold.nii.gz", "sub-01", run, f"{stem}_events.tsv"])
    (directory / "task-a_bold.json").write_text(json.dumps({"RepetitionTime": REPETITION_TIME}))
    table = directory / "runs.tsv"
    write_tsv(pd.DataFrame(rows, columns=["path", "subject", "run", "events"]), table)
    return table


def create_confounds(seed=0):
    values = np.random.default_rng(seed).normal(size=(VOLUME_COUNT, 9))
    confounds = pd.DataFrame(values, columns=[*MOTION_COLUMNS, "csf", "white_matter", "dvars"])
    confounds.loc[0, "dvars"] = np.nan
    return confounds.assign(non_steady_state_outlier00=np.eye(VOLUME_COUNT)[0])


def read_betas_table(table, **keys):
    study = Study.model_validate({"table": str(table), "group": "run", **keys})
    return read_user_samples(study, table.parent / "results"), get_glm_settings(study)


def fit_table(table, **keys):
    """Return the samples, having written their betas."""
    samples, settings = read_betas_table(table, **keys)
    directory = table.parent / "results"
    for index, batch in enumerate(plan_run_batches(samples, settings, False)):
        # The test process has threads, so it must not fork.
        with patch.dict(os.environ, OMP_NUM_THREADS="1"):
            fit_runs(fit_run, batch, directory, directory / f"betas/.batches/{index}.json")
    return samples
