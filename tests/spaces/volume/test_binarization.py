import nibabel as nib
import numpy as np
import pytest
from nilearn.datasets import load_mni152_gm_template, load_mni152_wm_template
from scipy import ndimage

import parcelwise as pw
from parcelwise.spaces.volume.space import load_mask

RADIUS = np.linalg.norm(np.indices((20, 20, 20)) - 9, axis=0)
SPHERE = (RADIUS <= 6).astype(float)
CUBE = np.pad(np.ones((4, 4, 4)), 8)
NOISE = np.random.default_rng(0).random(RADIUS.shape)


def create_image(volume):
    return nib.Nifti1Image(volume.astype(np.float32), np.eye(4))


@pytest.mark.parametrize("region", [SPHERE, CUBE], ids=["sphere", "cube"])
@pytest.mark.parametrize("order", [1, 3])
def test_resampled_binary_mask_is_thresholded(region, order):
    for volume in (
        ndimage.shift(region, 0.15, order=order),
        ndimage.shift(region, 0.4, order=order),
        ndimage.rotate(region, 20, order=order),
        ndimage.zoom(region, 2, order=order),
    ):
        np.testing.assert_array_equal(load_mask(create_image(volume)).voxels, volume > 0.5)


def test_resampled_8_bit_mask_is_not_an_atlas():
    volume = np.rint(ndimage.shift(255 * SPHERE, 0.3, order=1))
    np.testing.assert_array_equal(load_mask(create_image(volume)).voxels, volume > 127)


@pytest.mark.parametrize(
    "volume",
    [7 * SPHERE, -SPHERE, 0.3 * SPHERE, 0.9995 * SPHERE + 1e-5, 2.5 * SPHERE + 1e-4 * NOISE],
)
def test_binary_mask_may_have_any_foreground_value_and_rounding_error(volume):
    np.testing.assert_array_equal(load_mask(create_image(volume)).voxels, SPHERE > 0)


@pytest.mark.parametrize(
    "volume",
    [
        ndimage.gaussian_filter(SPHERE, 2),
        np.exp(-(RADIUS**2) / 18),
        SPHERE * NOISE,
        SPHERE * (3.1 + 4 * NOISE),
    ],
    ids=["smoothed", "gaussian", "probabilities", "z-scores"],
)
def test_continuous_mask_requires_a_threshold(tmp_path, volume):
    path = tmp_path / "region.nii"
    create_image(volume).to_filename(path)
    with pytest.raises(pw.InputError, match=r"region.nii is not binary.*`mask_threshold`.*Python"):
        load_mask(path)
    np.testing.assert_array_equal(load_mask(path, 0.25).voxels, volume > 0.25)


@pytest.mark.parametrize("load_template", [load_mni152_gm_template, load_mni152_wm_template])
def test_tissue_probability_map_requires_a_threshold(load_template):
    with pytest.raises(pw.InputError, match="not binary"):
        load_mask(load_template().slicer[::2, ::2, ::2])


@pytest.mark.parametrize("labels", [(1, 2), (1, 100), (2001, 2002), range(96, 106)])
def test_atlas_is_identified(labels):
    atlas = create_image(SPHERE * np.resize(labels, 20))
    with pytest.raises(pw.InputError, match=rf"{len(labels)} distinct.*atlas.*`mask_threshold`"):
        load_mask(atlas)
    np.testing.assert_array_equal(load_mask(atlas, 0).voxels, SPHERE > 0)


def test_threshold_excludes_nan_and_must_leave_voxels():
    img = create_image(np.where(SPHERE, -NOISE, np.nan))
    np.testing.assert_array_equal(load_mask(img, -2).voxels, SPHERE > 0)
    with pytest.raises(pw.InputError, match=r"no voxel is above `mask_threshold` \(0.5\)"):
        load_mask(img, 0.5)


def test_public_functions_reject_a_continuous_mask():
    img, X = create_image(SPHERE * NOISE), np.eye(4, int(SPHERE.sum()))
    for call in (
        lambda: pw.load_maps("map.nii", img),
        lambda: pw.ward_tree(X, img),
        lambda: pw.FGLClassifier(mask_img=img).fit(X, [0, 1, 0, 1]),
    ):
        with pytest.raises(pw.InputError, match="not binary"):
            call()
