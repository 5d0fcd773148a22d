import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

SHAPE = (10, 12, 10)
AFFINE = np.diag([4.0, 4.0, 4.0, 1.0])
CLASSES = ("faces", "auditory&visual", "motor")
PROGRAM = [sys.executable, "-c", "from parcelwise.pipeline.cli import main; main()"]
MOCK_COMMANDS = {
    "sbatch": 'echo "$*" >> "$(dirname "$0")/calls"; exit 1',
    "sinfo": "echo 'cpu*'",
    "scontrol": "echo 'MaxArraySize = 1001'; echo 'MinJobAge = 300 sec'",
    **dict.fromkeys(("sacct", "sacctmgr", "sshare", "squeue", "scancel"), ":"),
}


@pytest.fixture(scope="module", autouse=True)
def slurm_mocks(tmp_path_factory):
    """Hide any real Slurm, which its plugin would query even for a dry run."""
    directory = tmp_path_factory.mktemp("bin")
    for name, body in MOCK_COMMANDS.items():
        (directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(directory), prepend=os.pathsep)
        yield directory


@pytest.fixture(scope="session")
def repository_root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run_command():
    """Call `parcelwise run` in a directory, and return its output."""

    def run_in_directory(directory, config, *arguments, expect_failure=False):
        (directory / "study.yaml").write_text(json.dumps(config))
        process = subprocess.run(
            [*PROGRAM, "run", *map(str, arguments)],
            cwd=directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert bool(process.returncode) == expect_failure, process.stdout[-6000:]
        return process.stdout

    return run_in_directory


class ImageWriter:
    """Tiny images in one space, with a region of signal for each class."""

    def __init__(self, directory):
        self.directory, self.rng = directory, np.random.default_rng(0)
        self.is_inside = np.zeros(SHAPE, bool)
        self.is_inside[1:-1, 1:-1, 1:-1] = True
        self.mask = self.save_image("mask", self.is_inside)

    def save_image(self, name, values, affine=AFFINE):
        path = self.directory / f"{name}.nii.gz"
        nib.Nifti1Image(values.astype(np.float32), affine).to_filename(path)
        return path

    def iter_maps(self, name, n_subjects, stride=1):
        """Yield each map's path, subject and class. A stride of 2 gives a coarser grid."""
        affine = AFFINE @ np.diag([stride, stride, stride, 1])
        for subject in range(n_subjects):
            for index, label in enumerate(CLASSES):
                values = self.rng.normal(size=SHAPE)
                values[2:8, 1 + 3 * index : 4 + 3 * index, 2:8] += 3
                values = values[::stride, ::stride, ::stride]
                yield self.save_image(f"{name}-{subject}-{index}", values, affine), subject, label

    def write_scan(self, name):
        """Write a scan in which each half of the first axis has a separate time course."""
        halves = np.repeat(self.rng.normal(size=(2, 1, 1, 30)), SHAPE[0] // 2, axis=0)
        return self.save_image(name, 1000 + 3 * halves + self.rng.normal(size=(*SHAPE, 30)))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return ImageWriter(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def local_study(images):
    """The settings of a user's study."""
    rows = [("path", "subject", "label"), *images.iter_maps("local", 6)]
    table = images.directory / "samples.tsv"
    table.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return {"table": str(table), "mask": str(images.mask), "splits": 1}
