import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import yaml
from bold_runs import AFFINE, SHAPE, save_scan, simulate_run, write_tsv
from helpers import parse_test_config
from scipy.io import savemat

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.directories import draft_directory_table
from parcelwise.pipeline.draft import draft_study
from parcelwise.pipeline.preflight import run_preflight_checks

MNI = "space-MNI152NLin2009cAsym"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_file(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def list_directory(directory=".", **options):
    return draft_directory_table(Path(directory), Path(), **options)[0]


def draft_and_check(directory, **options):
    message = draft_study(Path(directory), Path("study.yaml"), **options)
    config = parse_test_config(yaml.safe_load(Path("study.yaml").read_text()))
    run_preflight_checks(config)
    return next(iter(config.studies.values())), message


def write_fmriprep_dataset(subject_count):
    events, series = simulate_run(0)
    events.loc[len(events)] = [140, 8, "Rest"]
    for subject in (f"sub-0{number}" for number in range(1, subject_count + 1)):
        for name in ("task-a_run-0{}", "task-b_run-0{}", "task-rest_run-0{}"):
            for run in range(1, 4 if "-a_" in name else 2):
                stem = f"{subject}/func/{subject}_{name.format(run)}"
                if "rest" not in name:
                    write_tsv(events, f"bids/{stem}_events.tsv")
                create_file(f"bids/{stem}_bold.nii.gz")
                for space in (MNI, "space-T1w"):
                    prefix = f"bids/derivatives/fmriprep/{stem.replace('run-0', 'run-')}_{space}"
                    create_file(
                        f"{prefix}_desc-preproc_bold.json", json.dumps({"RepetitionTime": 2})
                    )
                    save_scan(series, f"{prefix}_desc-preproc_bold.nii.gz")


@pytest.mark.parametrize(
    ("directory", "subject_count", "space", "expected"),
    [
        ("bids", 1, None, ("run", None, "leave_one_out")),
        ("bids/derivatives/fmriprep", 3, None, ("subject", None, "holdout")),
        ("bids/derivatives", 3, "T1w", ("run", "subject", "leave_one_out")),
    ],
)
def test_init_designs_a_study_of_fmriprep_runs(directory, subject_count, space, expected):
    write_fmriprep_dataset(subject_count)
    study, message = draft_and_check(directory, space=space)
    assert (study.group, study.within, study.design) == expected
    assert (study.glm.baseline, study.keep) == (["Rest"], {"task": ["a"]})
    assert f"{9 * subject_count} betas from {3 * subject_count} runs" in message
    runs = pd.read_csv("samples.tsv", sep="\t")
    assert runs["path"].str.contains(space or MNI).all()
    assert list(runs["events"].str.extract(r"run-0(\d)")[0]) == list("1231" * subject_count)


def test_runs_are_named_by_their_entities_with_one_echo_and_paired_hemispheres():
    create_file("task-a_events.tsv")
    for name in ("ses-1_task-a_dir-AP", "ses-1_task-a_dir-PA", "ses-2_task-a_dir-AP"):
        for version in ("echo-1", "echo-2", "echo-3"):
            create_file(f"sub-01/{name[:5]}/func/sub-01_{name}_{version}_bold.nii.gz")
        for side in "LR":
            create_file(f"out/sub-01/func/sub-01_{name}_hemi-{side}_space-fsaverage5_bold.func.gii")
    table = list_directory("sub-01")
    assert list(table["run"]) == ["1 AP", "1 PA", "2 AP"]
    assert table["path"].str.contains("echo-2").all()
    with pytest.raises(InputError, match="--events"):
        list_directory("out")
    table = list_directory("out", events_directory=Path())
    assert list(table["path_right"]) == list(table["path"].str.replace("hemi-L", "hemi-R"))


def test_contrast_maps_pair_hemispheres_and_group_echoes():
    for echo in "12":
        for side in "LR":
            create_file(f"sub-1_run-1_echo-{echo}_hemi-{side}_contrast-a_stat-z_statmap.func.gii")
    table = list_directory()
    assert (list(table["run"]), list(table["acquisition"])) == (["1 1", "2 1"], ["1", "1"])
    Path(table["path_right"][0]).unlink()
    with pytest.raises(InputError, match="other hemisphere"):
        list_directory()


def write_spm_model(directory):
    regressors = ["face*bf(1)", "face*bf(2)", "facexrt^1*bf(1)", "big house*bf(1)", "R1"]
    names = [f"Sn({run}) {name}" for run in (1, 2) for name in regressors] + ["Sn(1) constant"]
    contrasts = {"face - All Sessions": [1, 0], "house": [0, 1], "face > house": [1, -1]}
    descriptions = {
        f"beta_{i:04}.nii": f"spm_spm:beta ({i:04}) - {n}" for i, n in enumerate(names, 1)
    }
    betas = np.array([(name,) for name in descriptions], [("fname", object)])
    descriptions |= {f"con_{i:04}.nii": f"Contrast {i}: {n}" for i, n in enumerate(contrasts, 1)}
    Path(directory).mkdir(parents=True)
    for name, text in descriptions.items():
        img = nib.Nifti1Image(np.ones(SHAPE, np.float32), AFFINE)
        img.header["descrip"] = text
        img.to_filename(f"{directory}/{name}")
    rows = [
        (n, "T", c, {"fname": f"con_{i:04}.nii"}) for i, (n, c) in enumerate(contrasts.items(), 1)
    ]
    fields = [(field, object) for field in ("name", "STAT", "c", "Vcon")]
    model = {
        "xX": {"name": np.array(names, object)},
        "Vbeta": betas,
        "xCon": np.array(rows, fields),
    }
    savemat(f"{directory}/SPM.mat", {"SPM": model})


def test_init_lists_the_betas_or_contrasts_of_spm():
    for subject in ("controls/101", "controls/102", "patients/201"):
        write_spm_model(f"spm/{subject}/stats")
    savemat("spm/SPM.mat", {"SPM": {"xX": {"name": "mean"}}})
    assert draft_and_check("spm")[0].group == "subject"
    table = pd.read_csv("samples.tsv", sep="\t", dtype=str)
    assert table[-4:].to_numpy().tolist() == [
        [f"spm/patients/201/stats/beta_000{number}.nii", "201", run, label]
        for number, run, label in zip("1469", "1122", ["face", "big house"] * 2, strict=True)
    ]
    contrasts = list_directory("spm", statistic="con")
    assert list(contrasts["label"]) == ["face", "house"] * 3
    assert "run" not in contrasts
    # The header of MATLAB's HDF5 format.
    Path("spm/controls/101/stats/SPM.mat").write_bytes(
        b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(400)
    )
    pd.testing.assert_frame_equal(list_directory("spm").reset_index(drop=True), table)


def write_feat_model(directory, locations=("stats",)):
    names = '/ContrastName1\t"face "\n/ContrastName2\thouse \n/ContrastName3\tface>house \n'
    create_file(f"{directory}/design.con", f"{names}/NumWaves\t2\n\n/Matrix\n1 0\n0 1\n1 -1\n")
    for location in locations:
        for number in "123":
            create_file(f"{directory}/{location}/cope{number}.nii.gz")


@pytest.mark.parametrize(
    ("template", "subject"),
    [
        ("sub-0{s}/run{r}.feat", "sub-0{s}"),
        ("run-{r}/10{s}.feat", "10{s}"),
        ("s{s}_run{r}.feat", "s{s}"),
        ("Subject{s}/s{r}/faces.feat", "Subject{s}"),
        ("P{s}/faces{r}.feat", "P{s}"),
    ],
)
def test_feat_directories_are_named_by_subject_and_run(template, subject):
    for s in "1234":
        for r in "123":
            write_feat_model(template.format(s=s, r=r), ["stats", "reg_standard/stats"])
    write_feat_model("group.gfeat/cope1.feat")
    table = list_directory()
    assert table["path"].str.contains("reg_standard").all()
    assert table.groupby("subject")["run"].nunique().to_dict() == {
        subject.format(s=s): 3 for s in "1234"
    }
    assert table["label"].value_counts().to_dict() == {"face": 12, "house": 12}


def test_a_repeated_or_unfinished_feat_analysis_raises_input_error():
    for name in ("run1.feat", "run1+.feat"):
        write_feat_model(f"sub-01/{name}")
    with pytest.raises(InputError, match="same subject, run and label"):
        list_directory()
    Path("sub-01/run1+.feat/stats/cope2.nii.gz").unlink()
    with pytest.raises(InputError, match=r"run1\+\.feat/stats/cope2"):
        list_directory()
