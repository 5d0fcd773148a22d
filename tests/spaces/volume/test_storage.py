"""Scaled integers, and `vox_offset` values that point into the header."""

import gzip

import nibabel as nib
import numpy as np
import pytest

import parcelwise as pw
from parcelwise.datasets.sources.integrity import IntegrityError, check_gzipped_nifti
from parcelwise.spaces.volume.space import load_atlas, load_mask, load_volume

AFFINE = np.diag([2.0, 2, 2, 1])
IS_INSIDE = np.pad(np.ones((6, 7, 8), bool), [(1, 3), (2, 1), (1, 1)])
VOLUME = (IS_INSIDE * np.random.default_rng(0).standard_normal(IS_INSIDE.shape)).astype(np.float32)


def save_volume(path, volume, dtype):
    nib.Nifti1Image(volume, AFFINE, dtype=dtype).to_filename(path)
    return path


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32])
@pytest.mark.parametrize("limits", [(-1.3, 2.1), (-2, 2), (0, 1.7), (-1.7, 0)])
def test_quantized_background_decodes_to_zero(tmp_path, dtype, limits):
    volume = VOLUME.clip(*limits)
    decoded, _ = load_volume(save_volume(tmp_path / "map.nii", volume, dtype))
    assert not decoded[~IS_INSIDE].any()
    step = np.ptp(limits) / (2 ** np.iinfo(dtype).bits - 1)
    np.testing.assert_allclose(decoded, volume, rtol=0, atol=1.01 * step + 2e-6)


def test_integer_slope_is_decoded_exactly(tmp_path):
    img = nib.Nifti1Image(IS_INSIDE.astype(np.uint8), AFFINE)
    img.header.set_slope_inter(2, -1)
    img.to_filename(tmp_path / "signs.nii")
    np.testing.assert_array_equal(load_volume(tmp_path / "signs.nii")[0], 2 * IS_INSIDE - 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantized_mask_with_threshold_zero(tmp_path, dtype):
    volume = np.sign(VOLUME) + VOLUME
    path = save_volume(tmp_path / "mask.nii", volume, dtype)
    for mask_img in (path, nib.load(path)):
        np.testing.assert_array_equal(load_mask(mask_img, 0).voxels, volume > 0)


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        (np.array([2001.0, 2002, 4111, 9170]), np.int16),
        (np.array([1.0, 2, 57, 100]), np.uint8),
        (np.array([1.0, 2, 1035, 300_000]) * (1 + 1e-7), np.float32),
        (np.array([1, 614_454_276, 614_454_277], np.int32), np.int32),
    ],
)
def test_atlas_labels_are_exact(tmp_path, labels, dtype):
    volume = IS_INSIDE * np.resize(labels, 10)
    path = save_volume(tmp_path / "atlas.nii", volume, dtype)
    np.testing.assert_array_equal(load_atlas(path)[0], np.rint(volume))
    with pytest.raises(pw.InputError, match="atlas"):
        load_mask(path)


def test_fractional_labels_are_rejected(tmp_path):
    with pytest.raises(pw.InputError, match=r"atlas.nii has non-integer values"):
        load_atlas(save_volume(tmp_path / "atlas.nii", 50 * VOLUME, np.int16))


def serialize_with_offset(img, offset):
    content = img.to_bytes()
    header = img.header_class(content[: img.header.sizeof_hdr])
    header["vox_offset"] = offset
    return header.binaryblock + content[header.sizeof_hdr :]


@pytest.mark.parametrize("image_class", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("offset", [0, 1, 348])
@pytest.mark.parametrize("name", ["map.nii", "map.nii.gz"])
def test_low_vox_offset_means_the_end_of_the_header(tmp_path, image_class, offset, name):
    content = serialize_with_offset(image_class(VOLUME, AFFINE), offset)
    path = tmp_path / name
    path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    mask = nib.Nifti1Image(IS_INSIDE.astype(np.uint8), AFFINE)
    np.testing.assert_array_equal(pw.load_maps(path, mask), [VOLUME[IS_INSIDE]])
    if offset == 0:
        for img in (nib.load(path), image_class.from_bytes(content)):
            np.testing.assert_array_equal(load_mask(img, 0).voxels, VOLUME > 0)


def test_offset_zero_is_kept_for_a_pair(tmp_path):
    nib.Nifti1Pair(IS_INSIDE.astype(np.uint8), AFFINE).to_filename(tmp_path / "mask.hdr")
    pair = nib.load(tmp_path / "mask.hdr")
    for img in (pair, nib.Nifti1Image(pair.dataobj, AFFINE)):
        np.testing.assert_array_equal(load_mask(img).voxels, IS_INSIDE)


def test_integrity_check_counts_the_header_if_vox_offset_is_zero(tmp_path):
    content = serialize_with_offset(nib.Nifti1Image(VOLUME, AFFINE), 0)
    path = tmp_path / "map.nii.gz"
    path.write_bytes(gzip.compress(content))
    check_gzipped_nifti(path)
    path.write_bytes(gzip.compress(content[:-4]))
    with pytest.raises(IntegrityError, match="fewer voxels"):
        check_gzipped_nifti(path)
