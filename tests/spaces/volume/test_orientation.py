from collections import Counter

import nibabel as nib
import numpy as np
import pytest

import parcelwise as pw
from parcelwise.parcellation.parcellation import Parcellation
from parcelwise.parcellation.resting_state import reduce_scans
from parcelwise.spaces.factory import MapFiles
from parcelwise.spaces.volume.derivation import compute_study_mask
from parcelwise.spaces.volume.orientation import choose_common_grid
from parcelwise.spaces.volume.reading import read_header
from parcelwise.spaces.volume.space import VolumeSpace, load_mask

SHAPE = (10, 8, 6)
AFFINE = nib.affines.from_matvec(3 * np.eye(3), [-12, -9, -6])
MIRRORED_AFFINE = AFFINE @ nib.orientations.inv_ornt_aff([[0, -1], [1, 1], [2, 1]], SHAPE)
VOLUME = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
MASK = np.pad(np.ones((4, 5, 4), np.uint8), [(1, 5), (1, 2), (1, 1)])
UNORIENTED_KINDS = ["no_codes", "analyze", "opposite_qform"]
KINDS = ["oriented", *UNORIENTED_KINDS]


@pytest.fixture
def save_image(tmp_path):
    def write_image(name, volume, kind, affine=AFFINE):
        if kind in ("no_codes", "analyze"):
            img = (nib.AnalyzeImage if kind == "analyze" else nib.Nifti1Image)(volume, None)
            img.header.set_zooms((*nib.affines.voxel_sizes(affine), 1)[: volume.ndim])
        else:
            img = nib.Nifti1Image(volume, affine)
        if kind == "opposite_qform":
            img.header.set_qform(affine @ np.diag([-1, 1, 1, 1]), "scanner")
        path = tmp_path / f"{name}.{'hdr' if kind == 'analyze' else 'nii'}"
        img.to_filename(path)
        return path

    return write_image


@pytest.mark.parametrize("mask_kind", KINDS)
@pytest.mark.parametrize("kind", KINDS)
def test_maps_and_labels_are_matched_voxel_for_voxel(save_image, kind, mask_kind):
    mask_path = save_image("mask", MASK, mask_kind)
    paths = [save_image("map", VOLUME, kind), save_image("oriented", VOLUME, "oriented")]
    for mask_img in (mask_path, nib.load(mask_path)):
        np.testing.assert_array_equal(pw.load_maps(paths, mask_img), [VOLUME[MASK > 0]] * 2)
    labels = np.indices(SHAPE, np.int16)[0]
    (loaded,) = Parcellation.load([save_image("labels", labels, kind)], load_mask(mask_path))
    np.testing.assert_array_equal(loaded, labels[MASK > 0] - 1)


@pytest.mark.parametrize("grid", ["mask", "maps", "coarser"])
def test_unoriented_mask_gets_the_orientation_of_the_maps(save_image, grid):
    files = MapFiles([save_image("map", VOLUME, "oriented")])
    space = compute_study_mask(files, save_image("mask", MASK, "no_codes"), grid)
    assert space.grid.is_oriented
    np.testing.assert_array_equal(space.grid.affine, AFFINE)


def test_in_memory_mask_without_affine(save_image):
    path = save_image("map", VOLUME, "oriented", np.eye(4))
    X = pw.load_maps(path, nib.Nifti1Image(MASK, None))
    np.testing.assert_array_equal(X, [VOLUME[MASK > 0]])


@pytest.mark.parametrize("kind", UNORIENTED_KINDS)
def test_resting_scans_are_matched_voxel_for_voxel(save_image, kind):
    series = np.random.default_rng(1).standard_normal((*SHAPE, 6)).astype(np.float32)
    mask_path = save_image("mask", MASK, "oriented")
    expected = reduce_scans([save_image("reference", series, "oriented")], mask_path)
    components = reduce_scans([save_image("scan", series, kind)], mask_path)
    np.testing.assert_array_equal(components, expected)
    with pytest.raises(pw.InputError, match=r"cropped.*orientation"):
        reduce_scans([save_image("cropped", series[1:], kind)], mask_path)


@pytest.mark.parametrize("kind", UNORIENTED_KINDS)
@pytest.mark.parametrize(("volume", "scale"), [(VOLUME[1:], 1), (VOLUME, 1.1)])
def test_different_dimensions_are_rejected(save_image, kind, volume, scale):
    affine = AFFINE @ np.diag([scale, 1, 1, 1])
    for map_kind, mask_kind, name in [(kind, "oriented", "map"), ("oriented", kind, "mask")]:
        mask_path = save_image("mask", MASK, mask_kind)
        path = save_image("map", volume, map_kind, affine)
        with pytest.raises(pw.InputError, match=rf"differs from.*{name}.\w+ has .*orientation"):
            pw.load_maps(path, mask_path)
        with pytest.raises(pw.InputError, match=rf"{name}.\w+ has .*orientation"):
            load_mask(mask_path).load_labels(save_image("map", np.rint(volume), map_kind, affine))


def test_sform_that_contradicts_its_qform_and_the_mask_is_rejected(save_image):
    path = save_image("map", VOLUME, "opposite_qform", MIRRORED_AFFINE)
    with pytest.raises(pw.InputError, match=r"map.nii has .*opposite handedness"):
        pw.load_maps(path, save_image("mask", MASK, "oriented"))


@pytest.mark.parametrize(
    ("kind", "mask_kind"), [("no_codes", "oriented"), ("oriented", "no_codes")]
)
def test_two_voxel_orders_make_an_unoriented_image_ambiguous(save_image, kind, mask_kind):
    paths = [
        save_image("map", VOLUME, kind),
        save_image("mirrored", VOLUME[::-1], "oriented", MIRRORED_AFFINE),
    ]
    with pytest.raises(pw.InputError, match=r"(?s)mirrored.nii.*has no orientation"):
        pw.load_maps(paths, save_image("mask", MASK, mask_kind))


def test_background_that_is_a_flipped_mask_is_rejected(save_image):
    mask_path = save_image("mask", MASK, "oriented")
    X = pw.load_maps(save_image("map", VOLUME * MASK, "no_codes"), mask_path)
    np.testing.assert_array_equal(X, [VOLUME[MASK > 0]])
    with pytest.raises(pw.InputError, match=r"map.nii.*flipped along axes \(1,\)"):
        pw.load_maps(save_image("map", (VOLUME * MASK)[:, ::-1], "no_codes"), mask_path)


@pytest.mark.parametrize("kind", KINDS)
def test_stored_mask_keeps_its_orientation(save_image, tmp_path, kind):
    space = load_mask(save_image("mask", MASK, kind))
    assert space.grid.is_oriented == (kind == "oriented")
    space.save(tmp_path / "saved.nii.gz")
    assert load_mask(tmp_path / "saved.nii.gz").grid == space.grid
    assert VolumeSpace.from_arrays(space.to_arrays()).grid == space.grid


def test_arrays_of_format_1_use_their_affine():
    assert VolumeSpace.from_arrays({"mask": MASK > 0, "affine": AFFINE}).grid.is_oriented


def test_common_grid_gets_the_orientation_of_a_matching_minority(save_image):
    unoriented = read_header(save_image("unoriented", VOLUME, "no_codes")).grid
    oriented = read_header(save_image("oriented", VOLUME, "oriented")).grid
    cropped = read_header(save_image("cropped", VOLUME[1:], "oriented")).grid
    assert choose_common_grid(Counter({unoriented: 5, oriented: 1, cropped: 2})) == oriented
    assert choose_common_grid(Counter({unoriented: 5})) == unoriented
