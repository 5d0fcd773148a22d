import nibabel as nib
import numpy as np
import pytest
from helpers import (
    AFFINE,
    INSIDE,
    MASK,
    get_signal_region,
    run_workflow,
    simulate_study,
    write_config,
    write_study,
)

from parcelwise.core.tsv import read_tsv


def read_fit_mtimes(directory):
    paths = directory.glob("results/s/fits/*/*/fits.tsv")
    return {"/".join(path.parts[-3:-1]): path.stat().st_mtime_ns for path in paths}


def test_an_extended_study_reuses_its_fits_and_equals_a_new_run_on_one_core(tmp_path):
    samples, X = simulate_study(strength=0.15)
    study = {"table": str(write_study(tmp_path, samples, X)), "models": ["linear"], "splits": 1}
    study |= {"permutations": 19, "refit": False}
    networks = [{"model": model, "settings": {"epochs": 3}} for model in ("fgl2", "fnn")]
    extended = study | {"models": ["linear", "fgl", *networks], "splits": 2}
    write_config(tmp_path, {"s": study | {"map_models": []}})
    run_workflow(tmp_path, "fit")
    before = read_fit_mtimes(tmp_path)
    targets = "scores", "results/s/maps/linear"
    write_config(tmp_path, {"s": extended})
    run_workflow(tmp_path, *targets)
    after = read_fit_mtimes(tmp_path)
    assert (list(before), len(after)) == (["linear/0"], 8)
    assert before.items() < after.items()

    (reference := tmp_path / "reference").mkdir()
    write_config(reference, {"s": extended})
    run_workflow(reference, *targets, "--cores", "1")
    actual, expected = tmp_path / "results/s", reference / "results/s"
    for name in ("predictions.tsv", "permutations/linear.tsv"):
        assert (actual / name).read_text() == (expected / name).read_text()
    # The maps of split 0 come from its stored coefficients.
    maps = [nib.load(root / "maps/linear/a_pattern.nii.gz") for root in (actual, expected)]
    np.testing.assert_allclose(maps[0].get_fdata(), maps[1].get_fdata(), atol=1e-5)

    run_workflow(tmp_path, "fit", "--forcerun", "train_model")
    forced = read_fit_mtimes(tmp_path)
    assert {name for name in after if forced[name] == after[name]} == {"fnn/0", "fnn/1"}


def test_a_regression_within_subjects_on_parcel_means_produces_a_report(tmp_path):
    samples, X = simulate_study(2, tuple("abcdefgh"), n_runs=2, strength=0)
    target = np.random.default_rng(0).standard_normal(len(X))
    X += np.outer(target, get_signal_region(0)).astype(np.float32)
    write_study(tmp_path, samples.drop(columns="label").assign(target=target), X)
    study = {"table": "samples.tsv", "models": ["vbk"], "design": "leave_one_out", "group": "run"}
    write_config(
        tmp_path, {"s": study | {"within": "subject", "parcel_means": 8, "standardize": "image"}}
    )
    run_workflow(tmp_path)
    scores = read_tsv(tmp_path / "results/s/scores.tsv")
    assert len(scores.drop_duplicates(["unit", "split"])) == 4
    assert (scores["explained_variance"] > 0.6).all()
    assert (tmp_path / "results/s/models/vbk/001/model.json").exists()
    assert (tmp_path / "results/s/figures/membership.png").exists()


def test_a_simulation_whose_splits_are_planned_by_a_job_is_permuted_and_mapped(tmp_path):
    simulation = {"name": "regions", "n_trials": 2, "n_train": 30, "n_test": 10}
    study = {"simulation": simulation, "within": "subject", "group": "none", "refit": False}
    study |= {"transfer": {"column": "set", "train": ["train"], "test": ["test"]}}
    write_config(tmp_path, {"s": study | {"models": ["linear"], "permutations": 9}})
    run_workflow(tmp_path, "scores", "results/s/maps/linear")
    assert len(read_tsv(tmp_path / "results/s/permutations/linear.tsv")) == 9


def truncate_image(directory):
    path = directory / "maps/4.nii.gz"
    path.write_bytes(path.read_bytes()[:900])


def write_empty_mask(directory):
    nib.Nifti1Image(np.zeros(INSIDE.shape, np.uint8), AFFINE).to_filename(directory / "mask.nii")


@pytest.mark.parametrize(
    ("corrupt_input", "settings", "message"),
    [
        (lambda _: None, {"modles": []}, "unknown key 'modles'. Did you mean 'models'?"),
        (lambda directory: (directory / "maps/4.nii.gz").unlink(), {}, "samples.tsv, row 6: "),
        (lambda _: None, {"keep": {"subject": ["000", "001"]}}, "Too few subjects"),
        (truncate_image, {}, "samples.tsv, row 6: "),
        (truncate_image, {"mask": "brain.nii.gz"}, "4.nii.gz is truncated"),
        (write_empty_mask, {"mask": "mask.nii"}, "mask.nii is empty"),
        (lambda _: None, {"levels": [500]}, "384 voxels into 500 parcels"),
    ],
)
def test_bad_input_ends_with_its_message_and_leaves_no_result(
    tmp_path, corrupt_input, settings, message
):
    write_study(tmp_path, *simulate_study())
    MASK.save(tmp_path / "brain.nii.gz")
    corrupt_input(tmp_path)
    write_config(tmp_path, {"s": {"table": "samples.tsv", **settings}})
    output = run_workflow(tmp_path, expect_success=False)
    assert message in "\n".join(output.splitlines()[-6:])
    assert "Traceback" not in output
    assert not list(tmp_path.glob("results/s/fits/*/*"))
    assert corrupt_input is not truncate_image or not list(tmp_path.glob("results/s/*.npy"))


def test_raw_bold_decodes_across_runs(real_data, tmp_path):
    study = {"table": str(real_data / "haxby/samples.tsv"), "group": "run", "splits": 2}
    study |= {"drop": {"label": ["rest"]}, "standardize": "run", "permutations": 0}
    write_config(tmp_path, {"haxby": study})
    run_workflow(tmp_path, "scores")
    assert (read_tsv(tmp_path / "results/haxby/summary.tsv")["accuracy"] > 0.5).all()
