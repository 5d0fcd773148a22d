import io
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nilearn.image import smooth_img

import parcelwise as pw
from parcelwise.spaces.factory import MapFiles, load_space

SHAPE = (20, 22, 18)
AFFINE = nib.affines.from_matvec(np.diag([-2.0, 3, 4]), [17, -20, -14])
SERIES = np.random.default_rng(0).standard_normal((*SHAPE, 3)).astype(np.float32)
IS_INSIDE = np.random.default_rng(1).random(SHAPE) < 0.3
MASK_IMG = nib.Nifti1Image(IS_INSIDE.astype(np.uint8), AFFINE)
EXPECTED = SERIES[IS_INSIDE].T


@pytest.mark.parametrize(
    ("name", "img"),
    [
        ("bucket.nii.gz", nib.Nifti1Image(SERIES[..., None, :], AFFINE)),
        ("series.mgz", nib.MGHImage(SERIES, AFFINE)),
        ("series.mgh", nib.MGHImage(SERIES, AFFINE)),
        ("series.nii.bz2", nib.Nifti1Image(SERIES, AFFINE)),
    ],
)
def test_volume_selects_from_files_and_images(tmp_path, name, img):
    np.testing.assert_array_equal(pw.load_maps(img, MASK_IMG), EXPECTED)
    img.to_filename(tmp_path / name)
    for source in (tmp_path / name, nib.load(tmp_path / name)):
        np.testing.assert_array_equal(
            pw.load_maps([source] * 2, MASK_IMG, [2, 0]), EXPECTED[[2, 0]]
        )


@pytest.mark.parametrize(
    "name",
    [
        "example4d+orig.HEAD",
        "example4d+orig.BRIK.gz",
        "scaled+tlrc.HEAD",
        "minc1_4d.mnc",
        "test.mgz",
    ],
)
def test_other_formats_match_nibabel(name):
    path = Path(nib.__file__).parent / "tests" / "data" / name
    img = nib.load(path)
    values = np.asarray(img.dataobj)
    mask_img = nib.Nifti1Image(np.ones(img.shape[:3], np.uint8), img.affine)
    expected = values.reshape(np.prod(img.shape[:3]), -1).T
    np.testing.assert_allclose(pw.load_maps(path, mask_img), expected, rtol=1e-6)


def test_images_in_memory_may_be_mixed_with_paths_and_are_not_modified(tmp_path):
    volume = SERIES[..., 0].copy()
    volume[~IS_INSIDE] = np.nan
    nib.Nifti1Image(SERIES[..., 1], AFFINE).to_filename(tmp_path / "map.nii")
    stream = io.BytesIO(nib.Nifti1Image(SERIES[..., 2], AFFINE).to_bytes())
    images = [
        nib.Nifti1Image(volume, AFFINE),
        tmp_path / "map.nii",
        nib.Nifti1Image.from_stream(stream),
    ]
    np.testing.assert_array_equal(pw.load_maps(images, MASK_IMG), EXPECTED)
    assert np.isnan(volume[~IS_INSIDE]).all()


def test_files_with_equal_headers_keep_their_own_values_and_names(tmp_path):
    paths = [tmp_path / f"{index}.nii.gz" for index in range(3)]
    for index, path in enumerate(paths):
        nib.Nifti1Image(SERIES[..., index], AFFINE).to_filename(path)
    np.testing.assert_array_equal(pw.load_maps(paths, MASK_IMG), EXPECTED)
    paths[2].write_bytes(paths[2].read_bytes()[:5000])
    with pytest.raises(pw.InputError, match=r"2\.nii\.gz is truncated"):
        pw.load_maps(paths, MASK_IMG)


def test_a_displacement_field_is_rejected():
    img = nib.Nifti1Image(SERIES[..., None, :], AFFINE)
    img.header.set_intent("displacement vector")
    with pytest.raises(pw.InputError, match="several values in each voxel"):
        pw.load_maps(img, MASK_IMG)


def test_a_lesion_outside_the_mask_is_a_row_of_zeros():
    assert not pw.load_maps(nib.Nifti1Image(np.uint8(~IS_INSIDE), AFFINE), MASK_IMG).any()


def read_smoothed(volume, is_sparse=False):
    X = np.empty((1, IS_INSIDE.sum()), np.float32)
    files = MapFiles([nib.Nifti1Image(volume, AFFINE)])
    load_space(MASK_IMG).load_samples(X, files, True, np.nan, 6, is_sparse)
    return X[0]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_smoothing_matches_nilearn_whatever_the_mask(is_sparse):
    volume = np.float32(SERIES[..., 0] > 2) if is_sparse else SERIES[..., 0]
    expected = smooth_img(nib.Nifti1Image(volume, AFFINE), 6).get_fdata()[IS_INSIDE]
    np.testing.assert_allclose(read_smoothed(volume, is_sparse), expected, atol=1e-6)


@pytest.mark.parametrize("missing_value", [0, np.nan])
def test_missing_voxels_neither_contribute_to_smoothing_nor_change(missing_value):
    volume = np.where(SERIES[..., 0] > 0, np.float32(100), np.float32(missing_value))
    np.testing.assert_allclose(read_smoothed(volume), volume[IS_INSIDE], rtol=1e-5)


def test_label_names_come_from_a_table_beside_the_atlas(tmp_path):
    space, atlas = load_space(MASK_IMG), tmp_path / "tpl-MNI_res-02_atlas-A_dseg.nii.gz"
    assert space.load_label_names(atlas) == {}
    (tmp_path / "tpl-MNI_atlas-A_dseg.tsv").write_text(
        "\ufeffIndex\tName\r\n2001\tV1, left\r\n\r\n"
    )
    assert space.load_label_names(atlas) == {2001: "V1, left"}
