"""Small synthetic studies, and functions that fit them or run the workflow on them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import yaml

from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.fitting import FitSettings
from parcelwise.decoding.folds import iter_split_fits
from parcelwise.decoding.parcels import build_trees, create_parcel_source
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Design
from parcelwise.pipeline.config import parse_config
from parcelwise.pipeline.model_entries import ModelEntry, build_models
from parcelwise.spaces.volume.space import load_mask

ROOT = Path(__file__).parents[1]
AFFINE = nib.affines.from_matvec(np.diag([-3.0, 3, 3]), [15, -15, -12])
INSIDE = np.pad(np.ones((8, 8, 6), bool), 1)
MASK = load_mask(nib.Nifti1Image(INSIDE.astype(np.uint8), AFFINE))


def get_signal_region(class_index):
    """The (n_voxels,) indicator of a class's corner of the mask."""
    x, y, _ = MASK.indices
    return ((x > 4) == bool(class_index % 2)) & ((y > 4) == bool(class_index // 2 % 2))


def simulate_study(n_subjects=8, classes=("a", "b", "c"), n_runs=1, strength=1.0, seed=0):
    """Return a samples table and its matrix: Gaussian noise plus a signal region for each class."""
    index = pd.MultiIndex.from_product(
        [[f"{n:03d}" for n in range(n_subjects)], map(str, range(n_runs)), list(classes)],
        names=["subject", "run", "label"],
    )
    samples = index.to_frame(index=False)
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((len(samples), MASK.n_features), np.float32)
    X += strength * np.array(
        [get_signal_region(classes.index(label)) for label in samples["label"]], "f4"
    )
    samples.insert(0, "path", [f"maps/{row}.nii.gz" for row in samples.index])
    samples["site"] = np.where(samples["subject"].astype(int) % 2, "odd", "even")
    samples["age"] = rng.uniform(20, 60, len(samples)).round(1).astype(str)
    return samples, X


def write_study(directory, samples, X):
    """Save the maps and their table, and return the table's path."""
    (directory / "maps").mkdir(parents=True, exist_ok=True)
    for path, values in zip(samples["path"], X, strict=True):
        MASK.to_img(values).to_filename(directory / path)
    samples.to_csv(directory / "samples.tsv", sep="\t", index=False)
    return directory / "samples.tsv"


def parse_test_config(config, files=()):
    return parse_config(config, files)


def create_design(kind="holdout", group="subject", within=None, transfer=None, seed=0, k=None):
    return Design(kind, group, within, 0.3, transfer, seed, k)


def create_fits(samples, X, model, design, fold="0", directory=None, parcel_means=None, **options):
    """Return the fits that a training job would make. Trees are built in ``directory``."""
    preprocessor = Preprocessor(Dataset.from_space(samples, X, MASK), **options)
    entry = ModelEntry(model=model) if isinstance(model, str) else ModelEntry(**model)
    (study_model,) = build_models([entry], bool(parcel_means)).values()
    settings = FitSettings(**study_model.fit_settings)
    source = None
    if settings.tree or parcel_means:
        build_trees(preprocessor, design.make_splits(samples, fold), 0, directory)
        source = create_parcel_source(directory, None, parcel_means and [parcel_means])
    return list(iter_split_fits(preprocessor, design, settings, fold, source))


def write_config(directory, studies, **top_level_keys):
    config = yaml.safe_dump(
        {"studies": studies, **top_level_keys}, sort_keys=False, allow_unicode=True
    )
    (directory / "study.yaml").write_text(config, "utf-8")


def build_command(*arguments, root=ROOT):
    snakemake = [sys.executable, "-m", "snakemake", *arguments]
    return [*snakemake, "--snakefile", str(root / "Snakefile"), "--configfile", "study.yaml"]


def run_workflow(directory, *arguments, root=ROOT, expect_success=True):
    """Run the workflow on the directory's config, and return all that it printed."""
    cores = [] if "--cores" in arguments else ["--cores", "2"]
    process = subprocess.run(
        build_command(*arguments, *cores, root=root),
        cwd=directory,
        # Python hides this category by default, and a test looks for it in the jobs' logs.
        env=os.environ | {"PYTHONWARNINGS": "default::DeprecationWarning"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (process.returncode == 0) == expect_success, process.stdout[-4000:]
    return process.stdout


def parse_jobs(output):
    """Return the (rule, wildcards) of each job in a run's output."""
    blocks = re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):\n((?: {4}.*\n)+)", output, re.M)
    return {(rule, "".join(re.findall(r"wildcards: (.*)", body))) for rule, body in blocks}
