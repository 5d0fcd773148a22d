import nibabel as nib
import numpy as np
import pytest
from helpers import AFFINE, INSIDE, MASK, simulate_study, write_study

from parcelwise.core.errors import InputError
from parcelwise.datasets.preparation import create_matrix
from parcelwise.datasets.quality_checks import check_maps
from parcelwise.datasets.tables.table import read_table
from parcelwise.spaces.factory import MapFiles
from parcelwise.spaces.volume.derivation import compute_study_mask


@pytest.fixture
def samples(tmp_path):
    return read_table(write_study(tmp_path, *simulate_study(3)))


def test_the_derived_mask_is_on_the_most_common_grid(samples):
    flipped = nib.load(samples["source_file"][0]).as_reoriented([[0, -1], [2, 1], [1, 1]])
    flipped.to_filename(samples["source_file"][0])
    mask = compute_study_mask(MapFiles.from_table(samples), None, "coarser")
    assert mask.grid == MASK.grid
    np.testing.assert_array_equal(mask.voxels, INSIDE)


def test_fine_mask_is_resampled_to_the_maps_unless_its_grid_is_requested(samples, tmp_path):
    fine = np.kron(INSIDE, np.ones((3, 3, 3), np.uint8))
    to_coarse = nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    nib.Nifti1Image(fine, AFFINE @ to_coarse).to_filename(tmp_path / "mask.nii")
    coarse_mask, fine_mask = (
        compute_study_mask(MapFiles.from_table(samples), tmp_path / "mask.nii", grid)
        for grid in ("coarser", "mask")
    )
    np.testing.assert_array_equal(coarse_mask.voxels, INSIDE)
    assert fine_mask.n_features == 27 * INSIDE.sum()


def test_duplicate_and_misaligned_maps_are_rejected_and_outliers_flagged(samples):
    _, X = simulate_study(3)
    X[1] *= 100
    X[2, :150] = 0
    flags = check_maps(X, samples, True)["flag"]
    assert list(flags[:4]) == ["", "unusual amplitude", "low coverage", ""]
    X[4], X[2, :350] = X[0], 0
    with pytest.raises(InputError) as error:
        check_maps(X, samples, True)
    assert error.match("row 6: maps/4.nii.gz has the same values as samples.tsv, row 2")
    assert error.match("row 4: maps/2.nii.gz has data in only 9%")


def test_interrupted_matrix_write_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_matrix(tmp_path / "matrix.npy", (3, 4)):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_probabilistic_mask_is_binarised_at_its_threshold(samples, tmp_path):
    probabilities = np.linspace(0, 1, MASK.n_features, dtype=np.float32)
    MASK.to_img(probabilities).to_filename(tmp_path / "mask.nii")
    mask = compute_study_mask(MapFiles.from_table(samples), tmp_path / "mask.nii", "coarser", 0.75)
    np.testing.assert_array_equal(mask.voxels, MASK.to_volume(probabilities > 0.75))
