"""The speed of trial-wise betas, compared with one nilearn model for each trial."""

from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd
from inputs import create_brain_mask
from nilearn.glm.first_level import FirstLevelModel
from scipy.signal import lfilter
from timing import Row, measure_time

from parcelwise.datasets.glm.fitting import fit_run
from parcelwise.datasets.glm.settings import GlmSettings, Run
from parcelwise.pipeline.glm_config import Glm

VOXEL_COUNT, VOLUME_COUNT, TRIAL_COUNT, REPETITION_TIME = 60_000, 240, 64, 2.0
# The baseline's trials all cost the same, so it is timed on some and scaled.
TIMED_TRIALS = [0, 21, 42, 63]


def write_run(directory, mask_img):
    """Write AR(1) noise and events of four conditions, and return the events."""
    rng, is_inside = np.random.default_rng(0), np.asarray(mask_img.dataobj) > 0
    noise = lfilter([1], [1, -0.3], rng.normal(size=(is_inside.sum(), VOLUME_COUNT)))
    data = np.zeros((*is_inside.shape, VOLUME_COUNT), np.float32)
    data[is_inside] = 1000 + 10 * noise
    nib.Nifti1Image(data, mask_img.affine).to_filename(directory / "bold.nii.gz")
    mask_img.to_filename(directory / "mask.nii.gz")
    onsets = 6 + 7 * np.arange(TRIAL_COUNT) + rng.uniform(0, 3, TRIAL_COUNT).round(2)
    conditions = rng.permutation(np.resize(list("abcd"), TRIAL_COUNT))
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": conditions})
    events.to_csv(directory / "events.tsv", sep="\t", index=False)
    return events


def fit_nilearn_trials(bold_img, mask_img, events):
    betas = []
    for trial in TIMED_TRIALS:
        names = events["trial_type"].mask(events.index == trial, "trial")
        model = FirstLevelModel(REPETITION_TIME, mask_img=mask_img)
        model.fit(bold_img, events.assign(trial_type=names))
        betas.append(model.compute_contrast("trial", output_type="effect_size").get_fdata())
    return np.stack(betas, axis=-1)


def iter_rows():
    mask_img = create_brain_mask(VOXEL_COUNT)
    is_inside = np.asarray(mask_img.dataobj) > 0
    with TemporaryDirectory() as name:
        events = write_run(directory := Path(name), mask_img)
        bold, output = directory / "bold.nii.gz", directory / "betas.nii.gz"
        files = bold, "", directory / "events.tsv", "", directory / "mask.nii.gz"
        run = Run(*map(str, files), VOLUME_COUNT, REPETITION_TIME, 0)
        settings = GlmSettings(**Glm(betas="trial").model_dump())
        seconds, _ = measure_time(lambda: fit_run(run, settings, output), repeats=2)
        betas = nib.load(output).get_fdata()[is_inside][:, TIMED_TRIALS]
        # The baseline gets the scan in memory, and writes nothing.
        bold_img = nib.Nifti1Image(nib.load(bold).get_fdata(dtype=np.float32), mask_img.affine)
    baseline_seconds, expected = measure_time(
        lambda: fit_nilearn_trials(bold_img, mask_img, events)
    )
    # nilearn scales in single precision, which moves a few AR(1) coefficients to the next bin.
    errors = np.abs(betas - expected[is_inside]) / betas.std()
    assert np.mean(errors < 1e-4) > 0.999
    assert errors.max() < 0.05
    yield Row(
        f"Trial-wise betas: {TRIAL_COUNT} trials, {VOLUME_COUNT} volumes, {VOXEL_COUNT:,} voxels",
        "One nilearn `FirstLevelModel` for each trial",
        baseline_seconds * TRIAL_COUNT / len(TIMED_TRIALS),
        seconds,
        20,
        f"{np.mean(errors < 1e-4):.3%} of betas within 10⁻⁴ SD",
    )
