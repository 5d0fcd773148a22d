"""The synthetic inputs of `features.py`. Each writer returns the size of what it wrote."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
from inputs import create_brain_mask, iter_smooth_maps, write_maps
from nibabel import cifti2, gifti
from scipy.spatial import KDTree

VOXEL_COUNT, VOXEL_SIZE, VERTEX_COUNT = 26_000, 4, 10_242
SUBJECT_COUNT, REGION_COUNT, PREDICTION_COUNT = 12, 40, 1000
CLASSES, SIGNAL = np.array(["face", "house", "tool", "word"]), 0.1
RUN_COUNT, VOLUME_COUNT, TRIAL_COUNT, REPETITION_TIME = 3, 100, 24, 2.0


def create_mask():
    return create_brain_mask(VOXEL_COUNT, VOXEL_SIZE)


def write_table(table, path):
    table.to_csv(path, sep="\t", index=False)


def create_samples(factor):
    """Return a row for each class of each subject."""
    rng = np.random.default_rng(0)
    subjects, classes = np.divmod(np.arange(factor * SUBJECT_COUNT * len(CLASSES)), len(CLASSES))
    columns = {
        "subject": subjects,
        "label": CLASSES[classes],
        "rating": classes + rng.normal(size=len(classes)),
        "age": rng.integers(20, 60, len(classes))[subjects],
        "site": np.array(["north", "south"])[subjects % 2],
    }
    return pd.DataFrame(columns)


def write_volumes(directory, factor):
    """Also write `mask.nii.gz`, `atlas.nii.gz`, and `runs.tsv`, with 4 runs for each subject."""
    mask_img, table = create_mask(), create_samples(factor)
    signals = dict(zip(CLASSES, iter_smooth_maps(mask_img, len(CLASSES), seed=1), strict=True))
    noise = iter_smooth_maps(mask_img, len(table))
    maps = (SIGNAL * signals[label] + next(noise) for label in table["label"])
    table["path"] = write_maps(directory / "maps", mask_img, maps)
    write_table(table, directory / "samples.tsv")
    subjects, runs = divmod(table["subject"], 4)
    write_table(table.assign(subject=subjects, run=runs), directory / "runs.tsv")
    mask_img.to_filename(directory / "mask.nii.gz")
    atlas, voxels = np.zeros(mask_img.shape, np.int16), np.argwhere(mask_img.dataobj)
    centres = np.random.default_rng(0).choice(voxels, factor * REGION_COUNT, replace=False)
    atlas[tuple(voxels.T)] = 1 + KDTree(centres).query(voxels)[1]
    nib.Nifti1Image(atlas, mask_img.affine).to_filename(directory / "atlas.nii.gz")
    return f"{len(table):,} maps"


def iter_surface_maps(table):
    """Yield the (2, n_vertices) values of each row, on fsaverage5."""
    rng, shape = np.random.default_rng(0), (2, VERTEX_COUNT)
    signals = {label: SIGNAL * rng.standard_normal(shape, np.float32) for label in CLASSES}
    for label in table["label"]:
        yield signals[label] + rng.standard_normal(shape, np.float32)


def write_gifti_maps(directory, factor):
    table = create_samples(factor)
    for column, side in [("path", "L"), ("path_right", "R")]:
        table[column] = [directory / f"map-{row}_hemi-{side}.func.gii" for row in table.index]
    for row, maps in zip(table.itertuples(), iter_surface_maps(table), strict=True):
        for path, values in zip([row.path, row.path_right], maps, strict=True):
            gifti.GiftiImage(darrays=[gifti.GiftiDataArray(values)]).to_filename(path)
    write_table(table, directory / "samples.tsv")
    return f"{len(table):,} maps"


def write_cifti_maps(directory, factor):
    table, is_cortex = create_samples(factor), np.ones(VERTEX_COUNT, bool)
    table["path"] = [directory / f"map-{row}.dscalar.nii" for row in table.index]
    left, right = (
        cifti2.BrainModelAxis.from_mask(is_cortex, f"cortex_{side}") for side in ("left", "right")
    )
    header = cifti2.Cifti2Header.from_axes((cifti2.ScalarAxis(["map"]), left + right))
    for path, values in zip(table["path"], iter_surface_maps(table), strict=True):
        cifti2.Cifti2Image(values.reshape(1, -1), header).to_filename(path)
    write_table(table, directory / "samples.tsv")
    return f"{len(table):,} maps"


def write_bold_runs(directory, factor):
    """Write noise in the BIDS layout, with `factor` subjects, and list the runs in `runs.tsv`."""
    rng, mask_img, rows = np.random.default_rng(0), create_mask(), []
    is_inside = np.asarray(mask_img.dataobj) > 0
    for subject, run in np.ndindex(factor, RUN_COUNT):
        stem = directory / f"sub-{subject}/func/sub-{subject}_task-objects_run-{run}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        bold_path, events_path = f"{stem}_space-MNI152_bold.nii.gz", f"{stem}_events.tsv"
        series = np.zeros((*mask_img.shape, VOLUME_COUNT), np.int16, "F")
        series[is_inside] = rng.normal(1000, 10, (VOXEL_COUNT, VOLUME_COUNT))
        bold_img = nib.Nifti1Image(series, mask_img.affine)
        bold_img.header.set_zooms((*[VOXEL_SIZE] * 3, REPETITION_TIME))
        bold_img.to_filename(bold_path)
        events = {
            "onset": 6 + 7 * np.arange(TRIAL_COUNT) + rng.uniform(0, 3, TRIAL_COUNT).round(2),
            "duration": 1,
            "trial_type": rng.permutation(np.resize(CLASSES, TRIAL_COUNT)),
        }
        write_table(pd.DataFrame(events), events_path)
        rows.append({"path": bold_path, "subject": subject, "run": run, "events": events_path})
    write_table(pd.DataFrame(rows), directory / "runs.tsv")
    mask_img.to_filename(directory / "mask.nii.gz")
    sidecar = json.dumps({"RepetitionTime": REPETITION_TIME})
    (directory / "task-objects_bold.json").write_text(sidecar)
    return f"{len(rows)} runs"


def write_predictions(directory, factor):
    """Write a table like that of `predict`, with a row for each class of each subject."""
    subjects, classes = np.divmod(np.arange(factor * PREDICTION_COUNT), len(CLASSES))
    decisions = np.random.default_rng(0).normal(np.eye(len(CLASSES))[classes])
    probabilities = np.exp(decisions) / np.exp(decisions).sum(axis=1, keepdims=True)
    table = pd.DataFrame({"subject": subjects, "label": CLASSES[classes]})
    table["predicted"] = CLASSES[decisions.argmax(axis=1)]
    for kind, values in [("decision", decisions), ("probability", probabilities)]:
        table[[f"{kind}_{label}" for label in CLASSES]] = values
    write_table(table, directory / "predictions.tsv")
    return f"{len(table):,} rows"
