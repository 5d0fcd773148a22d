"""Removing the outputs that no longer match their study, before a run starts any job.

Snakemake replaces an outdated output only by running its job, so one that the config no longer
names, or that lies beyond the target stage or a failed job, would stay.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from filelock import FileLock, Timeout

from parcelwise.core.errors import InputError
from parcelwise.core.files import open_atomic_output
from parcelwise.core.tsv import read_tsv
from parcelwise.model_selection.splits import REFIT_SPLIT_ID
from parcelwise.pipeline.outputs.cache import remove_outdated_indexes
from parcelwise.pipeline.outputs.expected import ExpectedOutput, list_legacy_outputs
from parcelwise.pipeline.outputs.manifest import list_files, list_generated_files
from parcelwise.pipeline.outputs.user_files import back_up_user_files, restore_user_files

# An output with an outdated fingerprint is removed, kept for this run only, or marked as current.
OutdatedPolicy = Literal["remove", "keep", "accept"]
_FINGERPRINTS = ".fingerprints.json"
_UNKNOWN_FINGERPRINT = "unknown"


@contextmanager
def synchronize_outputs(
    results_directory: Path,
    state_directory: Path,
    studies: dict[str, dict[str, ExpectedOutput]],
    policy: OutdatedPolicy = "remove",
) -> Iterator[None]:
    """Enclose a run: remove its studies' stale outputs first, and restore users' files last.

    Parameters
    ----------
    state_directory : holds each study's lock, archive and backup, outside ``results_directory``
    studies : the expected outputs of each study in the config; no other study is touched
    """
    with ExitStack() as stack:
        for name in studies:
            _lock_study(name, state_directory / name / "lock", stack)
        for name, expected in studies.items():
            directory, backup = results_directory / name, state_directory / name / "backup"
            # A backup exists at this point only after a kill.
            restore_user_files(directory, backup)
            _update_study(directory, state_directory / name / "archive", expected, policy)
            remove_outdated_indexes(directory)
            writable = _list_writable_directories(directory, expected)
            back_up_user_files(writable, directory, backup)
            stack.callback(restore_user_files, directory, backup)
            for path in writable:
                # Snakemake would treat a directory with only user files as a finished output.
                if not list_generated_files(path):
                    shutil.rmtree(path)
        yield


def _lock_study(name: str, path: Path, stack: ExitStack) -> None:
    """Snakemake acquires its lock too late to protect a run in progress from this cleanup."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(path, timeout=0))
    except Timeout:
        raise InputError(
            f"Another run of study '{name}' is in progress in this directory. "
            "Wait for it to finish, or stop it."
        ) from None


def _list_writable_directories(directory: Path, expected: dict[str, ExpectedOutput]) -> list[Path]:
    """Return the existing directories that Snakemake may delete in order to rerun their jobs."""
    paths = [directory / path for path, output in expected.items() if output.is_enabled]
    paths += directory.glob(f"fits/*/{REFIT_SPLIT_ID}")
    return [path for path in paths if path.is_dir(follow_symlinks=False)]


def _update_study(
    directory: Path, archive: Path, expected: dict[str, ExpectedOutput], policy: OutdatedPolicy
) -> None:
    """Remove outdated and disabled outputs, and record the fingerprints of the others.

    While the data stay the same, removed outputs are archived, so undoing a change costs no fit.
    """
    record = directory / _FINGERPRINTS
    if record.exists():
        recorded = json.loads(record.read_bytes())
    else:
        recorded = dict.fromkeys(list_legacy_outputs(directory), _UNKNOWN_FINGERPRINT)
    updated = {path: output.fingerprint for path, output in expected.items()}
    enabled = [path for path, output in expected.items() if output.is_enabled]
    has_new_data = policy == "remove" and recorded.get("samples.tsv") != updated["samples.tsv"]
    if has_new_data and archive.exists():
        shutil.rmtree(archive)

    removed: list[str] = []
    unrecorded = archive.with_name(f"replaced-{datetime.now():%Y-%m-%d-%H%M%S}")
    for path in recorded | updated:
        if not (files := _list_output_files(directory, path)):
            continue
        fingerprint = recorded.get(path, _UNKNOWN_FINGERPRINT)
        # This output supersedes archived ones. Its matching entry is part of an interrupted move.
        for entry in set((archive / path).glob("*")) - {archive / path / fingerprint}:
            shutil.rmtree(entry)
        if path in enabled and (fingerprint == updated[path] or policy != "remove"):
            if policy == "keep":
                updated[path] = fingerprint
            continue
        if not removed:
            _remove_report(directory)
        if path == "predictions.tsv":
            _remove_tables(directory)
        # An archived matrix would double the disk usage until the next run.
        is_archived = not has_new_data and path != "matrix.npy"
        destination = archive / path / fingerprint if is_archived else None
        if fingerprint == _UNKNOWN_FINGERPRINT and path != "matrix.npy":
            # Without a record, it may be a user's file or a model of an earlier release.
            destination = unrecorded
        _transfer_files(files, directory, destination)
        removed.append(path)
    if removed:
        print(f"Removed stale outputs from {directory}: {', '.join(removed)}", file=sys.stderr)
    if unrecorded.exists():
        print(f"Those that this version did not write are in {unrecorded}.", file=sys.stderr)

    if updated != recorded:
        with open_atomic_output(record) as temporary:
            temporary.write_text(json.dumps(updated, indent=2))
    for path in enabled:
        entry = archive / path / updated[path]
        _transfer_files([*map(Path, list_files(entry))], entry, directory)


def _list_output_files(root: Path, path: str) -> list[Path]:
    """Return the generated files of the output ``root / path``, relative to ``root``."""
    if (root / path).is_dir(follow_symlinks=False):
        return [Path(path, name) for name in list_generated_files(root / path)]
    return [Path(path)] if (root / path).exists(follow_symlinks=False) else []


def _transfer_files(files: list[Path], source: Path, destination: Path | None) -> None:
    """Move ``files`` with their modification times, or delete them if ``destination`` is None."""
    for file in files:
        if destination is None:
            (source / file).unlink()
        else:
            (destination / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source / file, destination / file)
    # Deepest first. A directory that still holds a user's files stays.
    for parent in sorted({parent for file in files for parent in file.parents[:-1]}, reverse=True):
        with suppress(OSError):
            (source / parent).rmdir()


def _remove_report(study_directory: Path) -> None:
    """Delete ``index.html`` if it shows this study. It may be the report of another config."""
    report = study_directory.with_name("index.html")
    link = f'href="{quote(study_directory.name)}/summary.tsv"'
    if report.exists() and link.encode() in report.read_bytes():
        report.unlink()


def _remove_tables(study_directory: Path) -> None:
    """Delete the tables that have rows of this study. A user's file has no log."""
    for log in study_directory.parent.glob("logs/write_table/*.log"):
        table = study_directory.with_name("tables") / f"{log.stem}.tsv"
        if table.exists() and study_directory.name in set(read_tsv(table)["study"]):
            for suffix in (".tex", ".png", ".pdf", ".tsv"):
                table.with_suffix(suffix).unlink(missing_ok=True)
