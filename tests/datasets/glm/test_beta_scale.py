import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from bold_runs import create_confounds, fit_table, read_betas_table, write_runs, write_tsv

from parcelwise.core.errors import InputError

STEM = "sub-01/func/sub-01_task-a_run-1"


def compute_amplitude_ratio(samples):
    betas = nib.load(samples["source_file"][0]).get_fdata()
    amplitudes = np.sqrt(np.square(betas).mean(axis=(0, 1, 2)))
    return amplitudes.max() / np.median(amplitudes)


@pytest.mark.parametrize("duration", [np.nan, 0])
def test_a_trial_without_a_duration_has_the_scale_of_the_others(tmp_path, duration):
    table, path = write_runs(tmp_path, 1), tmp_path / f"{STEM}_events.tsv"
    events = pd.read_csv(path, sep="\t")
    events.loc[4, "duration"] = duration
    write_tsv(events, path)
    assert compute_amplitude_ratio(fit_table(table, glm={"betas": "trial"})) < 1.5


def test_a_trial_whose_response_is_scrubbed_has_no_beta(tmp_path):
    table = write_runs(tmp_path, 1)
    onset = pd.read_csv(tmp_path / f"{STEM}_events.tsv", sep="\t")["onset"][5]
    confounds = create_confounds().assign(framewise_displacement=0.1, std_dvars=1.0)
    confounds.loc[int(onset / 2) + 1 : int(onset / 2) + 6, "framewise_displacement"] = 0.9
    write_tsv(confounds, tmp_path / f"{STEM}_desc-confounds_timeseries.tsv")
    samples = fit_table(table, glm={"betas": "trial", "confounds": ["scrub"]})
    assert set(range(1, 13)) - set(samples["trial"].astype(int)) == {6}
    assert compute_amplitude_ratio(samples) < 1.5


def test_a_misspelled_baseline_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'face'"):
        read_betas_table(write_runs(tmp_path), glm={"baseline": ["Face"]})
