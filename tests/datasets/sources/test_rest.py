import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from nilearn.image import smooth_img

from parcelwise.core.errors import InputError
from parcelwise.parcellation import resting_state
from parcelwise.parcellation.resting_state import reduce_scan_stream, reduce_scans


@pytest.fixture
def scans(write_image):
    return [write_image(f"{seed}.nii.gz", 60, seed) for seed in range(8)]


def stack_standardized_series(scans, mask_img, step):
    mask = mask_img.get_fdata() > 0
    series = [smooth_img(scan, 2.0).get_fdata()[mask].T[::step] for scan in scans]
    return np.vstack([(values - values.mean(axis=0)) / values.std(axis=0) for values in series])


def test_untruncated_components_preserve_covariance(scans, mask_img):
    components = reduce_scans(scans[:3], mask_img, step=2)
    expected = stack_standardized_series(scans[:3], mask_img, 2)
    assert components.dtype == np.float32
    assert components.shape == (3 * 29, expected.shape[1])
    np.testing.assert_allclose(components.T @ components, expected.T @ expected, atol=0.02)


@pytest.mark.parametrize("step", [1, 3])
def test_streamed_components_match_the_exact_svd(scans, mask_img, step):
    components = reduce_scans(scans, mask_img, step=step, n_components=5)
    _, values, right_vectors = np.linalg.svd(
        stack_standardized_series(scans, mask_img, step), full_matrices=False
    )
    norms = np.linalg.norm(components, axis=1)
    np.testing.assert_allclose(norms, values[:5], rtol=2e-3)
    assert np.abs((components * right_vectors[:5]).sum(axis=1) / norms).min() > 0.999


def test_short_scans_keep_twenty_volumes_or_all(write_image, mask_img):
    assert len(reduce_scans([write_image("a.nii", 100)], mask_img)) == 19
    assert len(reduce_scans([write_image("b.nii", 8)], mask_img)) == 7


def test_memory_grows_with_neither_number_nor_length_of_scans(write_image, mask_img):
    def measure_peak_bytes(scans, step):
        tracemalloc.start()
        reduce_scans(scans, mask_img, step=step, n_components=5)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    short, long = write_image("short.nii", 20), write_image("long.nii", 2000)
    baseline = measure_peak_bytes([short] * 4, 1)
    assert measure_peak_bytes([short] * 60, 1) - baseline < 0.25 * 56 * short.stat().st_size
    assert measure_peak_bytes([long], 100) - baseline < 0.1 * long.stat().st_size


def test_nan_and_constant_voxels_give_finite_components(scans, mask_img, tmp_path):
    img = nib.load(scans[0])
    data = img.get_fdata()
    data[1, 1, 0], data[1, 1, 1] = np.nan, 1000.1
    nib.Nifti1Image(data, img.affine).to_filename(tmp_path / "missing.nii")
    components = reduce_scans([tmp_path / "missing.nii"], mask_img, fwhm=0)
    assert np.isfinite(components).all()
    assert components.any(axis=0).tolist() == [False] * 2 + [True] * (components.shape[1] - 2)


def test_a_flipped_scan_gives_the_same_components(scans, mask_img, tmp_path):
    nib.load(scans[0]).slicer[::-1].to_filename(tmp_path / "flipped.nii")
    original, flipped = (reduce_scans([p], mask_img) for p in (scans[0], tmp_path / "flipped.nii"))
    np.testing.assert_allclose(flipped.T @ flipped, original.T @ original, atol=0.02)


def test_error_names_unusable_scans(scans, write_image, mask_img, tmp_path, corrupt_file):
    with pytest.raises(InputError, match=r"(?s)map.nii has 1 volumes.*absent.nii"):
        reduce_scans([write_image("map.nii"), tmp_path / "absent.nii"], mask_img)
    with pytest.raises(InputError, match="no resting-state scans"):
        reduce_scans([], mask_img)
    constant = nib.Nifti1Image(np.ones((*mask_img.shape, 9), np.float32), mask_img.affine)
    constant.to_filename(tmp_path / "constant.nii")
    nib.load(scans[0]).slicer[:2].to_filename(tmp_path / "slab.nii")
    corrupt_file(scans[1])
    for name, message in [
        ("constant.nii", "not vary"),
        ("slab.nii", "covers"),
        ("1.nii.gz", "corrupt"),
    ]:
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            reduce_scans([tmp_path / name], mask_img)


def test_the_checkpoint_of_a_killed_run_resumes_exactly(scans, mask_img, tmp_path, monkeypatch):
    monkeypatch.setattr(resting_state, "CHECKPOINT_SECONDS", 0)
    scan_ids, starts = [(scan.name, "") for scan in scans], []

    def iter_scan_paths(start):
        starts.append(start)
        for index in range(start, len(scans)):
            if index == 5 and not start:
                # The checkpoint that a kill at this point would leave.
                (tmp_path / "killed").write_bytes((tmp_path / "state").read_bytes())
            yield scans[index]

    uninterrupted, resumed = (
        reduce_scan_stream(
            scan_ids, iter_scan_paths, mask_img, n_components=5, checkpoint=tmp_path / name
        )
        for name in ("state", "killed")
    )
    assert starts == [0, 5]
    np.testing.assert_array_equal(resumed, uninterrupted)


@pytest.mark.parametrize("change", ["corruption", "truncation", "setting", "scan", "mask"])
def test_corrupt_or_stale_checkpoint_is_discarded(
    scans, mask_img, tmp_path, write_image, corrupt_file, change
):
    checkpoint, scans, settings = tmp_path / "state", scans[:2], {}
    reduce_scans(scans, mask_img, checkpoint=checkpoint)
    if change == "corruption":
        corrupt_file(checkpoint)
    elif change == "truncation":
        checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    elif change == "setting":
        settings = {"fwhm": 4}
    elif change == "scan":
        write_image(scans[0].name, 50, seed=20)
    else:
        mask_img = nib.Nifti1Image(mask_img.get_fdata()[::-1], mask_img.affine)
    with pytest.warns(UserWarning, match="Restarting from the first scan"):
        components = reduce_scans(scans, mask_img, checkpoint=checkpoint, **settings)
    np.testing.assert_array_equal(components, reduce_scans(scans, mask_img, **settings))
