import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import MASK, create_design, create_fits, simulate_study, write_study

import parcelwise as pw
from parcelwise.datasets.preparation import standardize_runs
from parcelwise.decoding import serialization
from parcelwise.decoding.folds import save_models
from parcelwise.pipeline.cli import main


def fit_and_save(directory, samples, X, **options):
    (fit,) = create_fits(samples, X, "linear", create_design(), "all", **options)
    save_models(iter([fit]), "linear", directory / "model", directory / "fit")
    return fit


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": "image", "confounds": ["age", "site"]}, {"standardize": "run"}],
    ids=str,
)
def test_saved_model_matches_the_fitted_estimator(tmp_path, options):
    samples, X = simulate_study(strength=0.1)
    table = write_study(tmp_path, samples, X)
    if options.get("standardize") == "run":
        standardize_runs(X, samples)
    fit = fit_and_save(tmp_path, samples, X, **options)
    predicted = pw.predict(tmp_path / "model", table).filter(like="probability")
    np.testing.assert_allclose(predicted, fit.estimator.predict_proba(fit.features.X[:]), atol=1e-5)


def test_prediction_is_independent_of_batch_and_orientation(tmp_path, capsys):
    samples, X = simulate_study(strength=0.2)
    write_study(tmp_path, samples, X)
    fit_and_save(tmp_path, samples[3:].reset_index(drop=True), X[3:], standardize="image")
    paths = [tmp_path / path for path in samples["path"][:3]]
    nib.load(paths[1]).as_reoriented([[1, -1], [0, 1], [2, -1]]).to_filename(tmp_path / "flip.nii")
    batch = pw.predict(tmp_path / "model", paths)
    for single_path in (paths[1], tmp_path / "flip.nii"):
        assert list(pw.predict(tmp_path / "model", single_path).iloc[0, 1:]) == list(
            batch.iloc[1, 1:]
        )
    main(["predict", str(tmp_path / "model"), str(paths[0])])
    header, row = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert header[:5] == ["path", "predicted", "probability_a", "probability_b", "probability_c"]
    assert row[:2] == [str(paths[0]), batch["predicted"][0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"confounds": ["age"]}, "columns path, age"), ({"standardize": "run"}, "complete runs")],
)
def test_single_image_is_rejected_if_the_model_needs_confounds_or_runs(tmp_path, options, message):
    write_study(tmp_path, *simulate_study())
    fit_and_save(tmp_path, *simulate_study(), **options)
    with pytest.raises(pw.InputError, match=message):
        pw.predict(tmp_path / "model", tmp_path / "maps/0.nii.gz")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x: x * (np.arange(len(x)) < len(x) / 2), "has data in 50%"),
        (lambda x: x * (x > np.quantile(x, 0.95)), "has data in 5%"),
        (lambda x: 100 * x, "same units"),
        (lambda x: x / 100, "same units"),
    ],
)
def test_map_outside_the_training_ranges_is_rejected(tmp_path, transform, message):
    samples, X = simulate_study()
    fit_and_save(tmp_path, samples, X)
    MASK.to_img(transform(X[0])).to_filename(tmp_path / "new.nii")
    with pytest.raises(pw.InputError, match=f"new.nii .*{message}"):
        pw.predict(tmp_path / "model", tmp_path / "new.nii")


@pytest.mark.parametrize("n_maps", [3, 16])
def test_partial_and_concatenated_runs_are_rejected(tmp_path, n_maps):
    samples, X = simulate_study(4, tuple("abcdefgh"))
    fit_and_save(tmp_path, samples, X, standardize="run")
    table = write_study(tmp_path, samples[:n_maps].assign(subject="new"), X[:n_maps])
    with pytest.raises(pw.InputError, match=f"run of {n_maps} maps.* runs of 8 to 8"):
        pw.predict(tmp_path / "model", table)


@pytest.mark.parametrize(
    ("standardize", "expected"), [("run", ([3, 3], None)), ("subject", (None, [3, 6]))]
)
def test_run_lengths_and_subject_map_counts_are_stored_separately(tmp_path, standardize, expected):
    fit_and_save(tmp_path, *simulate_study(n_runs=2), standardize=standardize)
    ranges = serialization.SavedModel.load(tmp_path / "model").training_ranges
    assert (ranges.run_lengths, ranges.subject_map_counts) == expected


def test_a_model_without_training_digests_computes_none(tmp_path, request, monkeypatch):
    monkeypatch.delattr(serialization, "compute_map_digests")
    table = write_study(tmp_path, *simulate_study(1))
    assert "in_training" not in pw.predict(request.path.with_name("version_1") / "model", table)


def test_invalid_image_argument_is_rejected_with_a_remedy(tmp_path):
    with pytest.raises(pw.InputError, match="of type int"):
        pw.load_maps([1], MASK)
    with pytest.raises(pw.InputError, match=r"is a (folder|directory)"):
        pw.load_maps(tmp_path, MASK)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "corrupt"),
        ("model.json", lambda data: data.replace(b'"a"', b'"z"'), "corrupt"),
        ("model.json", lambda data: data[:40], "corrupt"),
        ("model.json", lambda data: json.dumps({"format_version": 99}).encode(), "newer"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(tmp_path, name, corrupt, message):
    fit_and_save(tmp_path, *simulate_study())
    path = tmp_path / "model" / name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(pw.InputError, match=message):
        pw.predict(tmp_path / "model", "any.nii")


def test_files_of_format_version_1_still_open(tmp_path, request):
    fixture_directory = request.path.with_name("version_1")
    write_study(tmp_path, *simulate_study(1))
    expected = pd.read_csv(fixture_directory / "expected.tsv", sep="\t")
    predicted = pw.predict(fixture_directory / "model", tmp_path / "samples.tsv")
    np.testing.assert_allclose(
        predicted.filter(like="probability"), expected.filter(like="probability"), atol=2e-6
    )
    parcel_sizes = np.bincount(pw.WardTree.load(fixture_directory / "tree.npz").cut(3))
    assert list(parcel_sizes) == list(expected["parcel_size"])


def test_a_model_of_format_version_1_still_reads_nan_as_zero(tmp_path, request):
    samples, X = simulate_study(1)
    tables = []
    for value in (0, np.nan):
        X[:, :30] = value
        table = write_study(tmp_path, samples, X)
        tables.append(pw.predict(request.path.with_name("version_1") / "model", table))
    pd.testing.assert_frame_equal(*tables)
    assert tables[0].notna().all(axis=None)
