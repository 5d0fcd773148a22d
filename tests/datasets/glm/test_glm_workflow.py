import nibabel as nib
import numpy as np
from bold_runs import write_runs
from helpers import run_workflow

from parcelwise.datasets.samples import load_samples
from parcelwise.pipeline.draft import draft_study


def test_an_added_run_is_the_only_one_fitted_and_extends_the_matrix(tmp_path):
    draft_study(write_runs(tmp_path / "data", 2), tmp_path / "study.yaml")
    run_workflow(tmp_path, "matrix")
    directory = tmp_path / "results/data"
    inodes = {path: path.stat().st_ino for path in directory.glob("betas/*/*.nii.gz")}
    write_runs(tmp_path / "data", 3)
    run_workflow(tmp_path, "matrix")
    assert [path.stat().st_ino == inode for path, inode in inodes.items()] == [True, True]
    samples, X = load_samples(directory / "samples.tsv"), np.load(directory / "matrix.npy")
    assert list(samples["label"]) == ["face", "house", "tool"] * 3
    betas = nib.load(samples["source_file"][8]).get_fdata()
    np.testing.assert_allclose(X[6:], betas.reshape(-1, 3).T)
    # Condition i activates every third voxel from i.
    assert list(X.reshape(9, -1, 3).mean(axis=1).argmax(axis=1)) == [0, 1, 2] * 3
