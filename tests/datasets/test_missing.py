import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import (
    AFFINE,
    MASK,
    create_design,
    create_fits,
    get_signal_region,
    simulate_study,
    write_study,
)
from scipy import ndimage

import parcelwise as pw
from parcelwise.datasets.dataset import Dataset
from parcelwise.datasets.missing import MissingEncoding, infer_missing_encoding
from parcelwise.datasets.preparation import standardize_runs, write_matrix
from parcelwise.datasets.quality_checks import OUTCOME_FLAG, check_maps
from parcelwise.datasets.tables.table import read_table
from parcelwise.decoding.folds import save_models
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.spaces.units import UnitSpaces
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.space import VolumeSpace

REGION = np.arange(MASK.n_features) < 40


def make_case_control_study(count=80, strength=0, seed=0):
    """Return one map of mean 1 for each subject, and which subjects are patients."""
    samples, X = simulate_study(count, ("control",), strength=0, seed=seed)
    is_patient = np.arange(count) % 2 == 1
    samples["label"] = np.where(is_patient, "patient", "control")
    samples["source_row"] = samples["subject"]
    return (
        samples,
        X + 1 + np.float32(strength) * np.outer(is_patient, get_signal_region(0)),
        is_patient,
    )


def preprocess_matrix(samples, X, train_count, space=MASK, **options):
    """Fit the preprocessing to the first ``train_count`` rows."""
    return Preprocessor(Dataset.from_space(samples, X, space), **options).fit(
        np.arange(train_count)
    )


def compute_accuracy(samples, X, **options):
    table = pd.concat(
        fit.predict_test()
        for index in range(5)
        for fit in create_fits(samples, X, "linear", create_design(), str(index), **options)
    )
    return (table["label"] == table["predicted"]).mean()


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (np.nan, {}),
        (0, {}),
        (0, {"derived_mask": True}),
        (np.nan, {"standardize": "image"}),
        (np.nan, {"confounds": ["age"]}),
    ],
    ids=str,
)
def test_a_region_missing_in_patients_gives_chance_and_is_reported(value, options):
    accuracies = []
    # One data set's accuracy on noise has a standard deviation of about 0.06.
    for seed in range(8):
        samples, X, is_patient = make_case_control_study(seed=seed)
        X[np.ix_(is_patient, REGION)] = value
        accuracies.append(compute_accuracy(samples, X, **options))
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.07)
    flags = check_maps(X, samples, "derived_mask" in options)["flag"]
    np.testing.assert_array_equal(flags == OUTCOME_FLAG, is_patient)


@pytest.mark.parametrize("outcome", ["label", "target"])
@pytest.mark.parametrize("derived_mask", [False, True])
def test_rarely_missing_voxels_are_dropped_only_if_outcome_dependent(outcome, derived_mask):
    samples, X, is_patient = make_case_control_study()
    if outcome == "target":
        samples = samples.drop(columns="label").assign(target=100 * is_patient + np.arange(80.0))
    X[1::2][-6:, REGION] = X[:6, -40:] = X[7, 100:140] = 0
    if outcome == "target":
        X[:6, -40:], X[[0, 1, 30, 31, 60, 61], -40:] = 1, 0
    features = preprocess_matrix(samples, X, 80, derived_mask=derived_mask)
    np.testing.assert_array_equal(features.X.columns, np.flatnonzero(~REGION))
    assert (check_maps(X, samples, derived_mask)["flag"] == OUTCOME_FLAG).sum() == 6


@pytest.mark.parametrize("size", [40, 200])
def test_a_different_region_missing_in_each_patient_gives_chance_and_is_reported(size):
    samples, X, is_patient = make_case_control_study()
    for row in np.flatnonzero(is_patient):
        X[row, np.random.default_rng(row).permutation(MASK.n_features)[:size]] = np.nan
    assert compute_accuracy(samples, X) == pytest.approx(0.5, abs=0.13)
    np.testing.assert_array_equal(check_maps(X, samples, False)["flag"] == OUTCOME_FLAG, is_patient)


def test_a_signal_in_a_region_that_a_few_maps_lack_is_still_decoded():
    samples, X, _ = make_case_control_study(strength=1)
    X[:2, get_signal_region(0)] = np.nan
    assert compute_accuracy(samples, X) > 0.9
    assert OUTCOME_FLAG not in set(check_maps(X, samples, False)["flag"])


def test_a_voxel_missing_in_a_test_map_gets_the_training_mean():
    samples, X, _ = make_case_control_study()
    X[70, REGION] = X[0, REGION] = np.nan
    features = preprocess_matrix(samples, X, 60)
    np.testing.assert_allclose(features.X[70:71][0, REGION], X[1:60, REGION].mean(0), rtol=1e-5)
    np.testing.assert_array_equal(features.X[70:71][0, ~REGION], X[70, ~REGION])


def test_confound_regression_also_applies_to_imputed_values():
    samples, X, _ = make_case_control_study()
    age = samples["age"].to_numpy(float)
    X += age[:, None].astype(np.float32)
    slope = np.polyfit(age[6:70], X[6:70, 0], 1)[0]
    X[:6, REGION] = X[75, REGION] = np.nan
    features = preprocess_matrix(samples, X, 70, confounds=["age"])
    assert features.slopes[0, 0] == pytest.approx(slope, rel=1e-4)
    assert np.ptp(features.X[np.array([0, 1, 5, 75])][:, REGION], axis=0).max() < 1e-3


def test_missing_high_intensity_region_does_not_shift_a_standardised_map():
    samples, X, _ = make_case_control_study()
    X[:, REGION] += 20
    X[70] = 100 * X[70] + 7
    expected = preprocess_matrix(samples, X, 60, standardize="image").X[70:71]
    X[70, :30] = np.nan
    actual = preprocess_matrix(samples, X, 60, standardize="image").X[70:71]
    np.testing.assert_allclose(actual, expected, atol=0.6)
    np.testing.assert_allclose(actual[:, 40:], expected[:, 40:], atol=0.05)


@pytest.mark.parametrize("value", [0, np.nan])
def test_missing_volumes_are_ignored_in_standardising_a_run(value):
    samples, X = simulate_study(1, tuple("abcdefgh"), strength=0)
    X += 100
    observed = X[2:, REGION]
    X[:2, REGION] = value
    standardize_runs(X, samples, MissingEncoding.NAN)
    assert np.isnan(X[:2, REGION]).all()
    np.testing.assert_allclose(
        X[2:, REGION], (observed - observed.mean(0)) / observed.std(0), atol=1e-3
    )


SPARSE_MAPS = {
    "lesion": lambda X: (X > 2.5).astype(np.float32),
    "intact tissue": lambda X: (X < 2).astype(np.float32),
    "thresholded": lambda X: np.where(np.abs(X) > 2, X, 0),
    "lightly thresholded": lambda X: np.where(np.abs(X) > 0.5, X, 0),
    "thresholded to NaN": lambda X: np.where(X > 2, X, np.nan),
    "clipped": lambda X: np.maximum(X - 1, 0),
}


@pytest.mark.parametrize("name", SPARSE_MAPS)
def test_zero_is_a_value_in_lesion_and_thresholded_maps(name):
    samples, X, _ = make_case_control_study(strength=1.5)
    X = SPARSE_MAPS[name](X)
    features = preprocess_matrix(samples, X, 60)
    np.testing.assert_array_equal(features.X[:], np.nan_to_num(X))
    assert compute_accuracy(samples, X) > 0.9
    assert OUTCOME_FLAG not in set(check_maps(X, samples, False)["flag"])


@pytest.mark.parametrize("mean", [0, 1, 100])
def test_zero_is_missing_in_maps_whose_masks_all_differ(mean):
    _, X, _ = make_case_control_study()
    X += mean
    for row, values in enumerate(X):
        values[3 * row : 3 * row + 120] = 0
    assert infer_missing_encoding(X) is MissingEncoding.ZERO_OR_NAN


def test_voxels_outside_the_field_of_view_are_missing(tmp_path):
    samples, X, is_patient = make_case_control_study()
    table = write_study(tmp_path, samples.drop(columns="source_row"), X)
    for path, values in zip(samples["path"][is_patient], X[is_patient], strict=True):
        nib.Nifti1Image(MASK.to_volume(values)[:8], AFFINE).to_filename(tmp_path / path)
    samples = read_table(table)
    checks = write_matrix(
        tmp_path / "matrix.npy", samples, UnitSpaces.from_space(MASK), False, False
    )
    np.testing.assert_array_equal(checks["flag"] == OUTCOME_FLAG, is_patient)
    accuracy = compute_accuracy(samples, np.load(tmp_path / "matrix.npy"))
    assert accuracy == pytest.approx(0.5, abs=0.13)


def test_zero_background_does_not_bias_resampled_values(tmp_path):
    samples, X, is_patient = make_case_control_study()
    X += 30
    X[np.ix_(is_patient, get_signal_region(0))] = 0
    table = write_study(tmp_path, samples.drop(columns="source_row"), X)
    affine = AFFINE @ nib.affines.from_matvec(np.eye(3), [0.3, 0.3, 0])
    mask = VolumeSpace(
        ndimage.binary_erosion(MASK.voxels), Grid.from_affine(MASK.grid.shape, affine)
    )
    samples = read_table(table)
    write_matrix(tmp_path / "matrix.npy", samples, UnitSpaces.from_space(mask), False, False)
    view = preprocess_matrix(samples, np.load(tmp_path / "matrix.npy"), 80, mask).X[:]
    assert np.abs(view[is_patient].mean(axis=0) - view[~is_patient].mean(axis=0)).max() < 1


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize(
    "options",
    [{}, {"derived_mask": True}, {"standardize": "image", "confounds": ["age"]}],
    ids=str,
)
def test_saved_model_imputes_as_in_training(tmp_path, value, options):
    samples, X, _ = make_case_control_study(40, strength=0.3)
    (fit,) = create_fits(samples, X, "linear", create_design(), "all", **options)
    save_models(iter([fit]), "linear", tmp_path / "model", tmp_path / "fit")
    new_samples, new_X = samples[:2].drop(columns="source_row"), X[:2].copy()
    new_X[:, REGION] = value
    actual = pw.predict(tmp_path / "model", write_study(tmp_path, new_samples, new_X))
    all_samples = pd.concat([samples, new_samples], ignore_index=True)
    preprocessed = preprocess_matrix(all_samples, np.vstack([X, new_X]), 40, **options)
    expected = fit.estimator.predict_proba(preprocessed.X[40:])
    np.testing.assert_allclose(actual.filter(like="probability"), expected, atol=1e-4)


def test_zeros_of_clipped_densities_are_values_but_those_of_a_cropped_map_are_missing():
    densities = np.random.default_rng(0).normal(0.5, 0.1, (40, 500)).astype(np.float32)
    clipped, cropped = densities.copy(), densities.copy()
    clipped[::2, :25] = (clipped[::2, :25] - 0.55).clip(0)
    cropped[::2, :25] = 0
    assert infer_missing_encoding(clipped) is MissingEncoding.NAN
    assert infer_missing_encoding(cropped) is MissingEncoding.ZERO_OR_NAN
