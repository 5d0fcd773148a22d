"""Preserving the files that users add to output directories, which Snakemake deletes whole."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from parcelwise.core.files import open_atomic_output
from parcelwise.pipeline.outputs.manifest import list_files, list_generated_files


def back_up_user_files(directories: Iterable[Path], root: Path, backup_directory: Path) -> None:
    """Copy what no job wrote in ``directories`` to its path relative to ``root`` in the backup."""
    for directory in directories:
        for name in list_files(directory).difference(list_generated_files(directory)):
            _copy_file(directory / name, backup_directory / directory.relative_to(root) / name)


def restore_user_files(root: Path, backup_directory: Path) -> None:
    """Put back the files that have disappeared since the backup, and delete the backup."""
    for name in list_files(backup_directory):
        is_incomplete = Path(name).name.startswith(".partial-")
        if not is_incomplete and not (root / name).exists(follow_symlinks=False):
            _copy_file(backup_directory / name, root / name)
    if backup_directory.exists():
        shutil.rmtree(backup_directory)


def _copy_file(source: Path, destination: Path) -> None:
    with open_atomic_output(destination) as temporary:
        shutil.copy2(source, temporary, follow_symlinks=False)
