import json
import shutil
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from bold_runs import (
    AFFINE,
    MOTION_COLUMNS,
    REPETITION_TIME,
    SHAPE,
    VOLUME_COUNT,
    create_confounds,
    fit_table,
    read_betas_table,
    save_scan,
    simulate_run,
    write_runs,
    write_tsv,
)
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from nilearn.glm.first_level import FirstLevelModel
from nilearn.interfaces.fmriprep import load_confounds

from parcelwise.core.errors import InputError
from parcelwise.datasets.glm.estimation import BetaEstimator
from parcelwise.pipeline.jobs.betas import plan_run_batches, remove_outdated_betas
from parcelwise.report.glm_methods import describe_glm
from parcelwise.spaces import scans
from parcelwise.spaces.factory import load_surface_run

STEM = "sub-01/func/sub-01_task-a_run-1"
FULL_MASK = nib.Nifti1Image(np.ones(SHAPE, np.uint8), AFFINE)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def load_betas(samples):
    rows = zip(samples["source_file"], samples["volume"], strict=True)
    return np.stack([nib.load(path).dataobj[..., volume] for path, volume in rows])


def fit_nilearn(bold, events, names, confounds=None, sample_masks=None, **options):
    model = FirstLevelModel(**{"t_r": REPETITION_TIME, "mask_img": FULL_MASK} | options)
    model.fit(bold, events, confounds, sample_masks)
    return np.stack(
        [model.compute_contrast(n, output_type="effect_size").get_fdata() for n in names]
    )


@pytest.mark.parametrize(
    ("glm", "options"),
    [
        ({}, {}),
        ({"hrf": "spm", "noise_model": "ols"}, {"hrf_model": "spm", "noise_model": "ols"}),
        ({"high_pass": 0, "slice_time_ref": 0.5}, {"drift_model": None, "slice_time_ref": 0.5}),
    ],
)
def test_run_betas_equal_nilearn(tmp_path, glm, options):
    samples = fit_table(write_runs(tmp_path, 1), glm=glm)
    assert list(samples["label"]) == ["face", "house", "tool"]
    bold, events = tmp_path / f"{STEM}_bold.nii.gz", simulate_run(1)[0]
    expected = fit_nilearn(bold, events, samples["label"], **options)
    np.testing.assert_allclose(load_betas(samples), expected, atol=1e-4)


def test_trial_betas_equal_one_nilearn_model_for_each_trial(tmp_path):
    table, events = write_runs(tmp_path, 1), simulate_run(1)[0]
    # A condition with one trial, and rows out of order.
    events.loc[3, "trial_type"] = "catch"
    write_tsv(events[::-1], tmp_path / f"{STEM}_events.tsv")
    samples = fit_table(table, glm={"betas": "trial"})
    assert list(samples["label"]) == list(events["trial_type"])
    for trial in (0, 3, 7, 11):
        renamed = events.assign(trial_type=events["trial_type"].mask(events.index == trial, "x"))
        expected = fit_nilearn(tmp_path / f"{STEM}_bold.nii.gz", renamed, ["x"])
        np.testing.assert_allclose(load_betas(samples[trial : trial + 1]), expected, atol=1e-4)


def write_fmriprep_run(directory, confounds):
    table, prefix = write_runs(directory, 1), f"{STEM}_space-MNI152NLin2009cAsym"
    bold = directory / f"{prefix}_desc-preproc_bold.nii.gz"
    (directory / f"{STEM}_bold.nii.gz").rename(bold)
    table.write_text(table.read_text().replace(f"{STEM}_bold", f"{prefix}_desc-preproc_bold"))
    (directory / f"{prefix}_desc-preproc_bold.json").write_text(json.dumps({"StartTime": 0.9}))
    is_inside = np.indices(SHAPE)[0] > 0
    mask_path = directory / f"{prefix}_desc-brain_mask.nii.gz"
    nib.Nifti1Image(is_inside.astype(np.uint8), AFFINE).to_filename(mask_path)
    write_tsv(confounds, directory / f"{STEM}_desc-confounds_timeseries.tsv")
    return table, bold, is_inside


@pytest.mark.parametrize(
    ("names", "strategy"), [(None, ["motion"]), (["wm_csf", "motion"], ["motion", "wm_csf"])]
)
def test_fmriprep_mask_confounds_and_start_time_are_used(tmp_path, names, strategy):
    table, bold, is_inside = write_fmriprep_run(tmp_path, create_confounds())
    samples = fit_table(table, glm={"confounds": names})
    confounds, kept = load_confounds(str(bold), strategy, motion="basic")
    assert len(kept) == VOLUME_COUNT - 1
    events, betas = simulate_run(1)[0], load_betas(samples)
    expected = fit_nilearn(bold, events, samples["label"], confounds, kept, slice_time_ref=0.45)
    np.testing.assert_allclose(betas[:, is_inside], expected[:, is_inside], atol=1e-4)
    assert np.isnan(betas[:, ~is_inside]).all()
    assert "space-MNI152NLin2009cAsym" in samples["path"][0].rpartition("/")[2]
    settings = vars(read_betas_table(table, glm={"confounds": names})[1])
    text = " ".join(describe_glm(samples, settings, lambda _: ""))
    assert "six motion parameters" in text
    assert ("white matter" in text) == bool(names)


def test_real_confounds_with_scrubbing(tmp_path, real_data):
    (path,) = (real_data / "fmriprep-confounds").glob("*.tsv")
    table, bold, is_inside = write_fmriprep_run(
        tmp_path, pd.read_csv(path, sep="\t")[:VOLUME_COUNT]
    )
    names = ["motion24", "wm_csf", "scrub", "framewise_displacement"]
    samples = fit_table(table, glm={"confounds": names})
    confounds, kept = load_confounds(str(bold), ["motion", "wm_csf", "scrub"])
    confounds["extra"] = pd.read_csv(path, sep="\t")["framewise_displacement"].bfill()
    events = simulate_run(1)[0]
    expected = fit_nilearn(bold, events, samples["label"], confounds, kept, slice_time_ref=0.45)
    np.testing.assert_allclose(load_betas(samples)[:, is_inside], expected[:, is_inside], atol=1e-3)


@pytest.mark.parametrize(("delimiter", "header"), [("  ", ""), (",", "a,b,c,d,e,f")])
def test_every_column_of_another_confounds_file_is_used(tmp_path, delimiter, header):
    table, motion = write_runs(tmp_path, 1), create_confounds()[MOTION_COLUMNS]
    np.savetxt(tmp_path / "rp.txt", motion, "% .8e", delimiter, header=header, comments="")
    write_tsv(pd.read_csv(table, sep="\t").assign(confounds="rp.txt"), table)
    samples, events = fit_table(table), simulate_run(1)[0]
    expected = fit_nilearn(tmp_path / f"{STEM}_bold.nii.gz", events, samples["label"], motion)
    np.testing.assert_allclose(load_betas(samples), expected, atol=1e-4)


def test_haxby_betas_equal_nilearn(tmp_path, real_data):
    directory = shutil.copytree(
        real_data / "haxby-bold", tmp_path / "data", copy_function=shutil.copyfile
    )
    directory.chmod(0o755)
    samples = fit_table(directory / "samples.tsv", keep={"run": [12]})
    row, betas = samples.iloc[0], load_betas(samples)
    mask_img = nib.Nifti1Image(np.isfinite(betas[0]).astype(np.uint8), nib.load(row["path"]).affine)
    arguments = row["source_bold"], row["source_events"], samples["label"]
    expected = fit_nilearn(*arguments, t_r=2.5, mask_img=mask_img)
    assert 100 < np.isfinite(betas[0]).sum() < 200
    np.testing.assert_allclose(np.nan_to_num(betas), expected, atol=1e-4)


@pytest.mark.parametrize("file_format", ["cifti", "gifti"])
def test_surface_runs_give_the_betas_of_the_same_values_in_a_volume(tmp_path, file_format):
    table, series = write_runs(tmp_path, 1), simulate_run(1)[1]
    expected = load_betas(fit_table(table)).reshape(3, -1)
    if file_format == "cifti":
        paths = {"path": f"{STEM}_bold.dtseries.nii"}
        left, right = (
            BrainModelAxis.from_mask(np.ones(60), f"Cortex{side}") for side in ("Left", "Right")
        )
        axes = SeriesAxis(0, REPETITION_TIME, VOLUME_COUNT), left + right
        nib.Cifti2Image(series, axes).to_filename(tmp_path / paths["path"])
    else:
        paths = {
            "path": f"{STEM}_hemi-L_bold.func.gii",
            "path_right": f"{STEM}_hemi-R_bold.func.gii",
        }
        for path, part in zip(paths.values(), np.split(series, 2, axis=1), strict=True):
            arrays = [nib.gifti.GiftiDataArray(volume) for volume in part]
            nib.GiftiImage(darrays=arrays).to_filename(tmp_path / path)
    write_tsv(pd.read_csv(table, sep="\t").assign(**paths), table)
    files = fit_table(table).filter(["source_file", "source_file_right"]).iloc[0]
    np.testing.assert_allclose(load_surface_run(*files)[0], expected, atol=1e-6)


def test_voxels_without_signal_are_nan_and_passes_do_not_change_the_others(tmp_path, monkeypatch):
    table, series = write_runs(tmp_path, 1), simulate_run(1)[1]
    expected = load_betas(fit_table(table)).reshape(3, -1)
    series[:, 0], series[:, 1], series[50, 2], series[60, 3] = 0, 1000, np.nan, np.inf
    save_scan(series, tmp_path / f"{STEM}_bold.nii.gz")
    monkeypatch.setattr(scans, "_MAX_SERIES_BYTES", 4 * VOLUME_COUNT * 50)
    expected[:, :4] = np.nan
    np.testing.assert_allclose(load_betas(fit_table(table)).reshape(3, -1), expected, atol=1e-6)


def test_working_memory_does_not_grow_with_the_feature_count():
    rng = np.random.default_rng(0)
    design = np.column_stack([rng.normal(size=(400, 2)), np.ones(400)])
    estimator, peaks = BetaEstimator(design[:, :2], design, np.arange(2), True), []
    for feature_count in (25_000, 75_000):
        series = rng.random((400, feature_count), np.float32)
        tracemalloc.start()
        estimator.estimate(series)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_simultaneous_conditions_raise_input_error(tmp_path):
    table, events = write_runs(tmp_path, 1), simulate_run(1)[0]
    copies = events[events["trial_type"] == "face"].assign(trial_type="press")
    write_tsv(pd.concat([events, copies]), tmp_path / f"{STEM}_events.tsv")
    with pytest.raises(InputError, match="'face', 'press' cannot be estimated"):
        fit_table(table)


def test_only_a_changed_run_is_refitted_and_removed_runs_leave_no_betas(tmp_path):
    table = write_runs(tmp_path, 3)
    paths = [tmp_path / path for path in fit_table(table)["path"].unique()]
    inodes = [path.stat().st_ino for path in paths]
    (note := paths[2].with_name("notes.txt")).write_text("mine")
    write_tsv(simulate_run(9)[0], tmp_path / f"{STEM}_events.tsv")
    fit_table(table)
    assert [path.stat().st_ino == i for path, i in zip(paths, inodes, strict=True)] == [0, 1, 1]
    batches = plan_run_batches(*read_betas_table(table, drop={"run": [3]}), False)
    remove_outdated_betas(tmp_path / "results", batches)
    assert [path.exists() for path in (*paths, note)] == [True, True, False, True]
    assert not (tmp_path / "results/betas/.batches/0.json").exists()
