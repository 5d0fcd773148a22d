import gzip

import nibabel as nib
import numpy as np
import pytest
from nilearn.image import resample_to_img

import parcelwise as pw
from parcelwise.spaces.factory import MapFiles
from parcelwise.spaces.volume.space import load_mask

SHAPE = (12, 14, 10)
AFFINE = nib.affines.from_matvec(np.diag([-3.0, 3, 3]), [17, -20, -14])
VOLUME = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
IS_INSIDE = np.random.default_rng(1).random(SHAPE) < 0.6
MASK_IMG = nib.Nifti1Image(IS_INSIDE.astype(np.uint8), AFFINE)


def save_image(img, directory, name="map.nii.gz"):
    img.to_filename(directory / name)
    return directory / name


EQUIVALENT_IMAGES = {
    "plain.nii": nib.Nifti1Image(VOLUME, AFFINE),
    "nifti2.nii.gz": nib.Nifti2Image(VOLUME, AFFINE),
    "pair.hdr": nib.Nifti1Pair(VOLUME, AFFINE),
    "analyze.img": nib.Spm2AnalyzeImage(VOLUME, AFFINE),
    "big-endian.nii.gz": nib.Nifti1Image(VOLUME, AFFINE, nib.Nifti1Header(endianness=">")),
    "scaled.nii.gz": nib.Nifti1Image(VOLUME, AFFINE, dtype=np.int16),
    "one-volume.nii.gz": nib.Nifti1Image(VOLUME[..., None], AFFINE),
    "jittered.nii.gz": nib.Nifti1Image(VOLUME, AFFINE + np.diag([1e-6] * 3 + [0])),
    "flipped.nii": nib.Nifti1Image(VOLUME, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]]),
    "nan-outside.nii": nib.Nifti1Image(np.where(IS_INSIDE, VOLUME, np.nan), AFFINE),
    "ünï {cödé} 'a'.NII.GZ": nib.Nifti1Image(VOLUME, AFFINE),
}


@pytest.mark.parametrize("name", EQUIVALENT_IMAGES)
def test_every_storage_format_loads_the_same_values(tmp_path, name):
    X = pw.load_maps([save_image(EQUIVALENT_IMAGES[name], tmp_path, name)], MASK_IMG)
    assert X.dtype == np.float32
    np.testing.assert_allclose(X, [VOLUME[IS_INSIDE]], rtol=0, atol=1e-4 if "scaled" in name else 0)


@pytest.mark.parametrize(
    "axes",
    [np.eye(3), np.eye(3)[[2, 0, 1]] * [1, -1, 1], nib.eulerangles.euler2mat(0.2, 0.1, -0.3)],
    ids=["parallel", "permuted", "oblique"],
)
@pytest.mark.parametrize("voxel_size", [2.3, 4.1])
def test_resampling_matches_nilearn(tmp_path, axes, voxel_size):
    affine = nib.affines.from_matvec(axes * voxel_size, -axes * voxel_size @ [5.6, 6.3, 4.4])
    volume = VOLUME.copy()
    volume[5, 6, 4] = 0
    expected = resample_to_img(nib.Nifti1Image(volume, affine), MASK_IMG).get_fdata()[IS_INSIDE]
    X = pw.load_maps(save_image(nib.Nifti1Image(volume, affine), tmp_path), MASK_IMG)
    np.testing.assert_allclose(X[0], expected, atol=1e-4)


def test_volumes_are_selected_from_a_series_in_any_order(tmp_path):
    series = np.stack([VOLUME + shift for shift in range(4)], axis=-1)
    path = save_image(nib.Nifti1Image(series, AFFINE), tmp_path)
    np.testing.assert_array_equal(pw.load_maps(path, MASK_IMG), series[IS_INSIDE].T)
    selected = pw.load_maps([path] * 3, MASK_IMG, volumes=[3, 0, 3])
    np.testing.assert_array_equal(selected, series[IS_INSIDE].T[[3, 0, 3]])
    with pytest.raises(pw.InputError, match=r"no volume 4.*last is 3"):
        pw.load_maps([path], MASK_IMG, volumes=[4])


def test_nan_is_outside_a_mask_and_an_empty_mask_is_rejected(tmp_path):
    path = save_image(EQUIVALENT_IMAGES["plain.nii"], tmp_path)
    X = pw.load_maps([path], nib.Nifti1Image(np.where(IS_INSIDE, 1, np.nan), AFFINE))
    np.testing.assert_array_equal(X[0], VOLUME[IS_INSIDE])
    with pytest.raises(pw.InputError, match="empty"):
        pw.load_maps([path], nib.Nifti1Image(np.full(SHAPE, np.nan), AFFINE))


def test_one_error_lists_all_invalid_files(tmp_path):
    content = save_image(EQUIVALENT_IMAGES["plain.nii"], tmp_path).read_bytes()
    (tmp_path / "truncated.nii.gz").write_bytes(content[: len(content) // 2])
    (tmp_path / "truncated.nii").write_bytes(gzip.decompress(content)[:-9])
    (tmp_path / "bit-flip.nii.gz").write_bytes(
        content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]
    )
    (tmp_path / "text.nii").write_text("<html>Not found</html>")
    save_image(nib.Nifti1Image(VOLUME * np.nan, AFFINE), tmp_path, "nan.nii")
    save_image(nib.Nifti1Image(VOLUME, AFFINE + np.eye(4, k=3) * 33), tmp_path, "shifted.nii")
    oversized_header = nib.Nifti1Header()
    oversized_header.set_data_shape((30_000,) * 3)
    (tmp_path / "oversized.nii").write_bytes(oversized_header.binaryblock + bytes(4))
    expected_messages = {
        "truncated.nii.gz": "is truncated",
        "truncated.nii": "is truncated",
        "bit-flip.nii.gz": "is truncated or corrupt",
        "text.nii": "is corrupt, or is not",
        "nan.nii": "contains a map that is 0 or NaN",
        "shifted.nii": "covers only",
        "oversized.nii": "declares shape",
        "missing.nii": "does not exist",
    }
    with pytest.raises(pw.InputError) as error:
        pw.load_maps(
            [tmp_path / name for name in expected_messages],
            MASK_IMG,
            volumes=[0] * len(expected_messages),
        )
    for name, message in expected_messages.items():
        assert f"{name} {message}" in str(error.value)


def test_unusual_real_images_match_nibabel(real_data):
    paths = sorted((real_data / "odd-images").glob("*/*.nii*"))
    assert paths
    for path in paths:
        img = nib.load(path)
        mask = nib.Nifti1Image(np.ones(img.shape[:3], np.uint8), img.affine)
        expected = np.nan_to_num(img.get_fdata()).reshape(np.prod(img.shape[:3]), -1).T
        np.testing.assert_array_equal(pw.load_maps(path, mask), expected.astype(np.float32))


@pytest.mark.parametrize("shift_mm", [0, 0.6])
def test_non_finite_and_out_of_bounds_voxels_get_missing_value(tmp_path, shift_mm):
    volume = VOLUME[:9].copy()
    volume[2], volume[4, 5] = np.nan, np.inf
    path = save_image(nib.Nifti1Image(volume, AFFINE + np.eye(4, k=3) * shift_mm), tmp_path)
    expected_missing = np.ones(SHAPE, bool)
    expected_missing[:9] = ~np.isfinite(volume)
    # The shift moves the last slice beyond the outermost voxel centres.
    expected_missing[8] = shift_mm > 0
    X = np.empty((1, IS_INSIDE.sum()), np.float32)
    load_mask(MASK_IMG).load_samples(X, MapFiles([path]), missing_value=np.nan)
    np.testing.assert_array_equal(np.isnan(X[0]), expected_missing[IS_INSIDE])
    np.testing.assert_array_equal(pw.load_maps(path, MASK_IMG), np.nan_to_num(X))
