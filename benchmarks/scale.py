"""Time and peak memory of each job, for one split of a synthetic study up to HCP's size.

    python benchmarks/scale.py TEMP_DIRECTORY [FRACTION_OF_HCP [MODEL ...]]

The default models are `fgl` and `linear`. PARCELWISE_BASELINE adds a git ref to compare with.
At full size it needs 21 GB in that directory, and deletes them afterwards. Linux only.
"""

import os
import re
import shutil
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
from command import ROOT, export_source_tree, start_command
from inputs import create_brain_mask, iter_smooth_maps
from timing import measure_time

from parcelwise.core.threads import map_in_threads
from parcelwise.spaces.volume.space import save_image

N_MAPS, N_CLASSES, N_NOISE_MAPS, SIGNAL = 18_070, 23, 200, 0.1
BYTES_PER_MAP = 1_150_000


def write_study(directory, n_maps):
    """Write a 4-D file for each subject: a pattern for each class, in shared and white noise."""
    mask_img = create_brain_mask()
    is_inside = np.asarray(mask_img.dataobj).ravel("F") > 0
    order = np.argsort(
        np.ravel_multi_index(np.nonzero(mask_img.dataobj), mask_img.shape, order="F")
    )
    maps = np.stack(list(iter_smooth_maps(mask_img, N_CLASSES + N_NOISE_MAPS)))[:, order]
    signals, noise = SIGNAL * maps[:N_CLASSES] * (maps[:N_CLASSES] > 1), maps[N_CLASSES:]
    table = pd.DataFrame(
        [divmod(row, N_CLASSES) for row in range(n_maps)], columns=["subject", "label"]
    )

    def write_subject(subject):
        rng = np.random.default_rng(subject)
        mixing = rng.standard_normal((N_CLASSES, N_NOISE_MAPS), np.float32) / N_NOISE_MAPS**0.5
        values = signals + mixing @ noise + rng.standard_normal(signals.shape, np.float32)
        volumes = np.zeros((N_CLASSES, len(is_inside)), np.int8)
        volumes[:, is_inside] = np.rint(15 * values).clip(-127, 127)
        series = volumes.T.reshape((*mask_img.shape, N_CLASSES), order="F")
        save_image(nib.Nifti1Image(series, mask_img.affine), directory / f"{subject}.nii.gz")

    map_in_threads(write_subject, table["subject"].unique(), "Writing maps")
    table = table.assign(path=table["subject"].astype(str) + ".nii.gz", volume=table["label"])
    table.to_csv(directory / "samples.tsv", sep="\t", index=False)
    mask_img.to_filename(directory / "mask.nii.gz")


def measure_jobs(process):
    """Return each job's seconds and peak memory, not counting the memory-mapped matrix."""
    seconds, peaks = {}, defaultdict(int)
    while process.poll() is None:
        time.sleep(0.2)
        try:
            for job in psutil.Process(process.pid).children(recursive=True):
                logs = [file.path for file in job.open_files() if "/results/" in file.path]
                for name in re.findall(r"logs/(.*)\.log", "\n".join(logs)):
                    memory = job.memory_info()
                    peaks[name] = max(peaks[name], memory.rss - memory.shared)
                    seconds[name] = time.time() - job.create_time()
        except psutil.Error:
            continue
    return pd.DataFrame({"seconds": seconds, "peak_gb": pd.Series(peaks) / 1e9})


def time_fits(directory, study, source_tree):
    """Return the wall time from the matrix to the scores, and print the figures of every job."""
    tables = []
    for stage in ("matrix", "scores"):
        process = start_command(directory, study, stage, source_tree=source_tree)
        seconds, table = measure_time(partial(measure_jobs, process))
        assert process.returncode == 0, (directory / "output.log").read_text()
        tables.append(table)
    print(pd.concat(tables).round(2).to_string())
    for name, columns in {"fits": ["seconds"], "scores": ["accuracy"]}.items():
        print(pd.read_csv(directory / f"results/study/{name}.tsv", sep="\t")[["model", *columns]])
    print(f"From the matrix to the scores: {seconds:.0f} s\n", flush=True)
    shutil.rmtree(directory)
    return seconds


if __name__ == "__main__":
    n_maps = round(N_MAPS * float(sys.argv[2] if sys.argv[2:] else 1))
    if shutil.disk_usage(sys.argv[1]).free < n_maps * BYTES_PER_MAP:
        sys.exit(f"This needs {n_maps * BYTES_PER_MAP / 1e9:.0f} GB in {sys.argv[1]}.")
    with TemporaryDirectory(dir=sys.argv[1]) as name:
        directory = Path(name).resolve()
        write_study(directory, n_maps)
        study = {"table": str(directory / "samples.tsv"), "mask": str(directory / "mask.nii.gz")}
        study |= {"models": sys.argv[3:] or ["fgl", "linear"], "splits": 1, "permutations": 0}
        seconds = time_fits(directory / "run", study, ROOT)
        if baseline := os.environ.get("PARCELWISE_BASELINE"):
            source_tree = export_source_tree(baseline, directory)
            print(f"Ratio: {time_fits(directory / 'run', study, source_tree) / seconds:.2f}")
