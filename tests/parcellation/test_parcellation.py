import nibabel as nib
import numpy as np

from parcelwise.parcellation.parcellation import Parcellation
from parcelwise.spaces.factory import load_space


def test_resampled_atlas_has_no_new_labels_and_no_unlabelled_features(tmp_path):
    atlas = np.where(np.indices((18, 18, 18))[0] < 9, 10, 70).astype(np.int16)
    atlas[0, 0, 0] = 0
    nib.Nifti1Image(atlas, np.eye(4)).to_filename(tmp_path / "atlas.nii")
    space = load_space(nib.Nifti1Image(np.ones((6, 6, 6), np.uint8), np.diag([3, 3, 3, 1])))
    (labels,) = Parcellation.load([tmp_path / "atlas.nii"], space)
    np.testing.assert_array_equal(labels, np.repeat([0, 1], 108))
    Parcellation([labels]).save(tmp_path, space)
    np.testing.assert_array_equal(Parcellation.load(tmp_path.glob("level1_*"), space), [labels])
