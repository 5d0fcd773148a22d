"""Lesion maps and smoothing, from files to a saved model."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import AFFINE, create_design
from scipy.ndimage import gaussian_filter

import parcelwise as pw
from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.preparation import write_matrix
from parcelwise.datasets.tables.table import read_table
from parcelwise.decoding.fitting import FitSettings
from parcelwise.decoding.folds import iter_split_fits, save_models
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.pipeline.cli import main
from parcelwise.pipeline.model_entries import ModelEntry, build_models
from parcelwise.spaces.factory import MapFiles
from parcelwise.spaces.units import build_spaces
from parcelwise.spaces.volume.derivation import compute_study_mask

SHAPE, MAP_COUNT = (18, 18, 14), 60
INDICES = np.moveaxis(np.indices(SHAPE), 0, -1)
IS_PATIENT = np.arange(MAP_COUNT) % 2 == 1


def simulate_lesions(is_informative=True):
    """Return spheres, which for patients are in the upper half of the first axis."""
    rng = np.random.default_rng(0)
    centers = rng.uniform([3, 6, 5], [7, 12, 9], (MAP_COUNT, 3))
    centers[IS_PATIENT if is_informative else rng.permutation(IS_PATIENT), 0] += 8
    spheres = [np.linalg.norm(INDICES - center, axis=-1) < rng.uniform(2, 4) for center in centers]
    return np.float32(spheres)


def fit_study(directory, volumes, mask=None, fwhm=0):
    """Return the checks, and the fit of `linear` to one split."""
    paths = [f"{row}.nii" for row in range(len(volumes))]
    for path, volume in zip(paths, volumes, strict=True):
        nib.Nifti1Image(volume, AFFINE).to_filename(directory / path)
    table = pd.DataFrame({"path": paths, "subject": paths, "label": IS_PATIENT})
    table.to_csv(directory / "samples.tsv", sep="\t", index=False)
    samples = read_table(directory / "samples.tsv")
    mask_img = None if mask is None else nib.Nifti1Image(np.uint8(mask), AFFINE)
    spaces = build_spaces(samples, None, mask_img, "mask")
    checks = write_matrix(directory / "matrix.npy", samples, spaces, mask is None, False, fwhm)
    dataset = Dataset(samples, np.load(directory / "matrix.npy"), spaces)
    preprocessor = Preprocessor(dataset, mask is None, smoothing_fwhm=fwhm)
    settings = FitSettings(
        **build_models([ModelEntry(model="linear")], False)["linear"].fit_settings
    )
    (fit,) = iter_split_fits(preprocessor, create_design(), settings, "0", None)
    return checks, fit


def check_saved_model(directory, fit):
    save_models(iter([fit]), "linear", directory / "model", directory / "maps")
    expected = fit.predict_test()
    actual = pw.predict(directory / "model", [directory / path for path in expected["path"]])
    np.testing.assert_allclose(actual["probability_True"], expected["probability_True"], atol=1e-4)
    return (expected["label"] == expected["predicted"]).mean()


NOISE = np.random.default_rng(1).standard_normal((MAP_COUNT, *SHAPE), np.float32)
SPARSE_MAPS = {
    "binary": lambda lesions: lesions,
    "255": lambda lesions: np.uint8(255 * lesions),
    "smoothed": lambda lesions: gaussian_filter(lesions, (0, 1, 1, 1)),
    "thresholded": lambda lesions: np.where(abs(z := NOISE + 4 * lesions) > 2.5, z, 0),
    "thresholded to NaN": lambda lesions: np.where((z := NOISE + 4 * lesions) > 2.5, z, np.nan),
}


@pytest.mark.parametrize("fwhm", [0, 6])
@pytest.mark.parametrize("mask", [None, np.ones(SHAPE)], ids=["derived", "explicit"])
@pytest.mark.parametrize("name", SPARSE_MAPS)
def test_sparse_maps_are_decoded_and_predicted(tmp_path, name, mask, fwhm):
    checks, fit = fit_study(tmp_path, SPARSE_MAPS[name](simulate_lesions()), mask, fwhm)
    assert fit.preprocessor.fit_reader(fit.split.train).is_sparse
    assert not checks["flag"].str.contains("coverage").any()
    assert check_saved_model(tmp_path, fit) > 0.8


def test_derived_mask_has_the_voxels_lesioned_in_enough_training_maps(tmp_path):
    lesions = simulate_lesions()
    _, fit = fit_study(tmp_path, lesions)
    np.testing.assert_array_equal(
        fit.features.space.voxels, lesions[fit.split.train].mean(0) >= 0.05
    )


@pytest.mark.parametrize(
    ("grid", "thickness", "step"), [("coarser", 10, 2), ("maps", 10, 1), ("coarser", 80, 1)]
)
def test_only_sparse_maps_of_high_resolution_are_subsampled(grid, thickness, step):
    offsets = (np.arange(80) - np.arange(0, 80, 10)[:, None]) % 80
    volumes = np.uint8(offsets < thickness)[..., None, None] * np.ones((70, 70), np.uint8)
    affine = nib.affines.from_matvec(np.diag([-1.0, 1, 1]), [40, -30, -20])
    images = [nib.Nifti1Image(volume, affine) for volume in volumes]
    space = compute_study_mask(MapFiles(images), None, grid)
    expected = volumes[:, ::step, ::step, ::step].reshape(len(volumes), -1)
    np.testing.assert_array_equal(pw.load_maps(images, space), expected)


def test_lesions_may_miss_or_fill_a_region(tmp_path):
    lesions, region = simulate_lesions(), np.linalg.norm(INDICES - [13, 9, 7], axis=-1) < 2
    checks, fit = fit_study(tmp_path, lesions, region)
    np.testing.assert_array_equal(checks["flag"] == "empty", ~lesions[:, region].any(axis=1))
    assert check_saved_model(tmp_path, fit) > 0.7


def test_predict_warns_of_a_lesion_that_is_mostly_outside_the_mask(tmp_path, capsys):
    lesions = simulate_lesions()
    _, fit = fit_study(tmp_path, lesions)
    save_models(iter([fit]), "linear", tmp_path / "model", tmp_path / "maps")
    mask = np.pad(fit.features.space.voxels, [(0, 10), (0, 0), (0, 0)])
    # The second lesion extends beyond the model's grid, and the third is empty.
    volumes = np.zeros((3, *mask.shape), np.float32)
    volumes[0, 4:7, 8:11, 6:9] = volumes[1, 14:, 8:11, 6:9] = 1
    paths = [str(tmp_path / f"new{index}.nii") for index in range(3)]
    for path, volume in zip(paths, volumes, strict=True):
        nib.Nifti1Image(volume, AFFINE).to_filename(path)
    expected = [1, volumes[1][mask].sum() / volumes[1].sum(), np.nan]
    for images in (paths, nib.concat_images(paths)):
        with pytest.warns(UserWarning, match="1 of 3 maps"):
            actual = pw.predict(tmp_path / "model", images)["mask_overlap"]
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    for path, has_warning in zip(paths, [False, True, False], strict=True):
        main(["predict", str(tmp_path / "model"), path])
        assert ("Warning: `mask_overlap`" in capsys.readouterr().err) == has_warning


def test_mask_overlap_does_not_depend_on_the_other_maps_grids(tmp_path):
    lesions = simulate_lesions()
    _, fit = fit_study(tmp_path, lesions)
    save_models(iter([fit]), "linear", tmp_path / "model", tmp_path / "maps")
    volumes = [
        lesions[0],
        lesions[1],
        np.pad(lesions[2], [(0, 1), (0, 0), (0, 0)], constant_values=1),
    ]
    mask = fit.features.space.voxels
    expected = [volume[: SHAPE[0]][mask].sum() / volume.sum() for volume in volumes]
    with pytest.warns(UserWarning, match="image 2"):
        actual = pw.predict(tmp_path / "model", [nib.Nifti1Image(v, AFFINE) for v in volumes])
    np.testing.assert_allclose(actual["mask_overlap"], expected, atol=1e-4)


def test_a_repeated_lesion_is_rejected(tmp_path):
    lesions = simulate_lesions()
    lesions[5] = lesions[2]
    with pytest.raises(pw.InputError, match=r"5\.nii has the same values as .*2\.nii"):
        fit_study(tmp_path, lesions)


@pytest.mark.parametrize("mask", [None, np.ones(SHAPE)], ids=["derived", "explicit"])
def test_voxels_outside_the_patients_field_of_view_are_not_taken_as_intact(tmp_path, mask):
    lesions = simulate_lesions(is_informative=False)
    volumes = [
        v[:, :9] if is_patient else v for v, is_patient in zip(lesions, IS_PATIENT, strict=True)
    ]
    volumes[1] = lesions[1]
    checks, fit = fit_study(tmp_path, volumes, mask)
    assert fit.features.space.indices[1].max() < 9
    assert checks["flag"].str.contains("outcome").any()


DENSE_MAPS = {
    "uniform": np.float32(np.random.default_rng(0).random(NOISE.shape)),
    "squared": NOISE**2,
    "tissue probability": gaussian_filter(
        np.float32(np.linalg.norm(INDICES - [9, 9, 7], axis=-1) < 5 + NOISE), (0, 1, 1, 1)
    ),
}


@pytest.mark.parametrize("name", DENSE_MAPS)
def test_a_region_that_is_zero_in_patients_stays_missing_in_non_negative_maps(tmp_path, name):
    volumes = DENSE_MAPS[name].copy()
    volumes[IS_PATIENT, :7] = 0
    _, fit = fit_study(tmp_path, volumes)
    assert fit.features.space.indices[0].min() == 7


@pytest.mark.parametrize("missing_value", [0, np.nan])
@pytest.mark.parametrize("mask", [None, np.ones(SHAPE)], ids=["derived", "explicit"])
def test_smoothing_does_not_turn_missing_data_into_signal(tmp_path, mask, missing_value):
    # On a gradient, a missing neighbour shifts the smoothed value.
    volumes = NOISE + np.float32(10 + 3 * INDICES[..., 0])
    volumes[IS_PATIENT, :4] = missing_value
    _, fit = fit_study(tmp_path, volumes, mask, fwhm=6)
    X = fit.features.X[:]
    assert np.abs(X[IS_PATIENT].mean(axis=0) - X[~IS_PATIENT].mean(axis=0)).max() < 0.7
    assert check_saved_model(tmp_path, fit) < 0.8
