"""The whole command, from gzipped maps to the report, against nilearn and an earlier release.

The rows against a release need two environment variables: PARCELWISE_BASELINE, a git ref or a
source tree, and PARCELWISE_TEST_DATA, a directory that contains `pain-rejection/`.
"""

import os
import subprocess
import sys
import tomllib
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd
import yaml
from inputs import create_brain_mask, iter_smooth_maps, write_maps
from timing import Row, measure_time

import parcelwise as pw

ROOT = Path(__file__).resolve().parents[1]
N_SUBJECTS, N_CLASSES, SIGNAL, N_REGION_VOXELS = 59, 4, 0.1, 500


def write_study(directory):
    mask_img = create_brain_mask()
    signals = list(iter_smooth_maps(mask_img, N_CLASSES, seed=1))
    table = pd.DataFrame(np.ndindex(N_SUBJECTS, N_CLASSES), columns=["subject", "label"])
    noise = iter_smooth_maps(mask_img, len(table))
    # Peaks, as in a contrast map, so that the baseline's voxel selection has something to find.
    maps = (SIGNAL * signals[k] * (signals[k] > 1.5) + next(noise) for k in table["label"])
    table["path"] = list(map(str, write_maps(directory / "maps", mask_img, maps)))
    table.to_csv(directory / "samples.tsv", sep="\t", index=False)
    return table, mask_img


def start_command(directory, study, *arguments, source_tree=ROOT):
    """Start the `parcelwise run` of ``source_tree`` on one study, with this interpreter."""
    directory.mkdir(exist_ok=True)
    (directory / "study.yaml").write_text(yaml.safe_dump({"studies": {"study": study}}))
    project = tomllib.loads((source_tree / "pyproject.toml").read_text())["project"]
    module, function = project["scripts"]["parcelwise"].split(":")
    command = [sys.executable, "-c", f"import {module}; {module}.{function}()", "run", *arguments]
    environment = os.environ | {"PYTHONPATH": str(source_tree / "src")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with (directory / "output.log").open("w") as log:
        return subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)


def run_to_report(study, source_tree=ROOT):
    """Run ``study`` in a new directory, and return its predictions."""
    with TemporaryDirectory() as name:
        process = start_command(Path(name), study, source_tree=source_tree)
        assert process.wait() == 0, Path(name, "output.log").read_text()
        return pd.read_csv(Path(name, "results/study/predictions.tsv"), sep="\t")


def run_library(table, mask_img, predictions):
    X, y, is_correct = pw.load_maps(table["path"], mask_img), table["label"].to_numpy(), []
    for _, rows in predictions.groupby("split"):
        train, test = table.index.drop(rows["sample"]), rows["sample"]
        model = pw.LinearClassifier().fit(X[train], y[train], table["subject"][train])
        is_correct.append(model.predict(X[test]) == y[test])
    return np.mean(is_correct)


def run_nilearn(table, mask_img, predictions):
    from nilearn.decoding import Decoder

    is_correct = []
    for _, rows in predictions.groupby("split"):
        train, test = table.drop(rows["sample"]), table.loc[rows["sample"]]
        decoder = Decoder(mask=mask_img, cv=5, standardize="zscore_sample", n_jobs=os.cpu_count())
        with warnings.catch_warnings(action="ignore"):
            decoder.fit(list(train["path"]), train["label"].astype(str).to_numpy(str))
            is_correct.append(decoder.predict(list(test["path"])) == test["label"].astype(str))
    return np.mean(is_correct)


def compute_accuracy(predictions):
    return (predictions["label"] == predictions["predicted"]).mean()


def compare_with_nilearn(directory):
    table, mask_img = write_study(directory)
    study = {"table": str(directory / "samples.tsv")}
    runs = {
        m: measure_time(partial(run_to_report, study | {"models": [m]})) for m in ("linear", "fgl")
    }
    arguments = table, mask_img, runs["linear"][1]
    library_seconds, library_accuracy = measure_time(partial(run_library, *arguments))
    baseline_seconds, baseline_accuracy = measure_time(partial(run_nilearn, *arguments))

    def create_row(workload, seconds, accuracy, target):
        assert accuracy > baseline_accuracy - 0.05, (accuracy, baseline_accuracy)
        agreement = f"accuracy {accuracy:.0%} against {baseline_accuracy:.0%}"
        return Row(
            workload, "nilearn `Decoder(cv=5)`", baseline_seconds, seconds, target, agreement
        )

    for model, workload, target in [
        ("linear", "`linear`, 10 splits of 236 maps at 2 mm, whole command to the report", 25),
        ("fgl", "`fgl`, the same, trees and tuning included", 12),
    ]:
        yield create_row(workload, runs[model][0], compute_accuracy(runs[model][1]), target)
    workload = "`linear` from Python: reading, fits and predictions only, as the baseline"
    yield create_row(workload, library_seconds, library_accuracy, None)


def export_source_tree(baseline, directory):
    """Return the directory ``baseline``, or else extract the git ref of that name."""
    if Path(baseline).is_dir():
        return Path(baseline).resolve()
    archive = subprocess.check_output(["git", "archive", baseline], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


def write_region_mask(table_path, path):
    """Save the voxels nearest to the centroid of the first map's data."""
    image = nib.load(table_path.parent / pd.read_csv(table_path, sep="\t")["path"][0])
    voxels = np.argwhere(np.nan_to_num(image.get_fdata()))
    order = np.argsort(np.linalg.norm(voxels - voxels.mean(axis=0), axis=1), kind="stable")
    region = np.zeros(image.shape, np.uint8)
    region[tuple(voxels[order[:N_REGION_VOXELS]].T)] = 1
    nib.Nifti1Image(region, image.affine).to_filename(path)
    return path


def compare_with_release(directory, baseline, data_directory):
    baseline_tree = export_source_tree(baseline, directory)
    table_path = Path(data_directory, "pain-rejection/samples.tsv").resolve()
    study = {"table": str(table_path)}
    region = study | {"mask": str(write_region_mask(table_path, directory / "region.nii.gz"))}
    # The first run of a tree compiles its bytecode and numba kernels.
    for source_tree in (baseline_tree, ROOT):
        run_to_report(region | {"splits": 1}, source_tree)
    for workload, settings, target in [
        ("The default command on `pain-rejection`", study, 2.5),
        (f"The same in a region of {N_REGION_VOXELS} voxels", region, 3),
    ]:
        baseline_seconds, expected = measure_time(partial(run_to_report, settings, baseline_tree))
        seconds, actual = measure_time(partial(run_to_report, settings))
        accuracy, baseline_accuracy = compute_accuracy(actual), compute_accuracy(expected)
        assert accuracy > baseline_accuracy - 0.05, (accuracy, baseline_accuracy)
        agreement = f"accuracy {accuracy:.0%} against {baseline_accuracy:.0%}"
        description = "The same command at the last release"
        yield Row(workload, description, baseline_seconds, seconds, target, agreement)


def iter_rows():
    settings = [os.environ.get(f"PARCELWISE_{name}") for name in ("BASELINE", "TEST_DATA")]
    with TemporaryDirectory() as name:
        if all(settings):
            yield from compare_with_release(Path(name), *settings)
        else:
            print(__doc__, file=sys.stderr)
    with TemporaryDirectory() as name:
        yield from compare_with_nilearn(Path(name))
