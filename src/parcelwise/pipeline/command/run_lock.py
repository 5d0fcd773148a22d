"""Mutual exclusion of the runs in a directory, with recovery after a kill.

Snakemake's lock is a file that outlives a killed run. It is removed here, once neither that run's
main process nor any of its jobs is alive.
"""

import errno
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from parcelwise.core.errors import InputError
from parcelwise.pipeline.command.processes import call_periodically, redirect_descriptor

# Exists during a run and after a kill. Its lines are the host name, then Slurm job names.
RECORD_NAME = "parcelwise_run.txt"
_HEARTBEAT_SECONDS = 2
_HEARTBEAT_TIMEOUT_SECONDS = 15
_SLURM_POLL_SECONDS = 10
_IN_PROGRESS = "Another run is in progress in this directory. Wait for it to finish, or stop it."


@contextmanager
def lock_run(state_directory: Path) -> Iterator[None]:
    """Exclude other runs that use ``state_directory``, which is Snakemake's ``.snakemake``."""
    state_directory.mkdir(exist_ok=True)
    record = state_directory / RECORD_NAME
    with (
        (state_directory / "parcelwise_run.lock").open("a+b") as process_lock,
        (state_directory / "parcelwise_jobs.lock").open("a+b") as jobs_lock,
    ):
        # A `lockf` lock belongs to this process alone. A `flock` lock belongs to the open file,
        # which local jobs inherit as their standard input, so it lasts until the last one exits.
        is_locked = _try_lock(fcntl.lockf, process_lock)
        if is_locked is False:
            raise InputError(_IN_PROGRESS)
        if record.exists():
            host, *slurm_job_names = record.read_text().split("\n")
            # Some cluster file systems have no locks, or only locks that are local to a node.
            if (is_locked is None or host != socket.gethostname()) and _has_heartbeat(record):
                raise InputError(_IN_PROGRESS)
            for job_name in slurm_job_names:
                _wait_for_slurm_jobs(job_name)
            shutil.rmtree(state_directory / "locks", ignore_errors=True)
        if _try_lock(fcntl.flock, jobs_lock) is False:
            print("Waiting for the jobs of a killed run to exit.", file=sys.stderr)
            fcntl.flock(jobs_lock, fcntl.LOCK_EX)
        try:
            record.write_text(socket.gethostname())
            with (
                redirect_descriptor(0, jobs_lock),
                call_periodically(lambda: _send_heartbeat(record), _HEARTBEAT_SECONDS),
            ):
                yield
        finally:
            record.unlink(missing_ok=True)


def record_slurm_job_name(state_directory: Path, job_name: str) -> None:
    """Make the next run wait for the Slurm jobs of this name, if this run is killed."""
    with (state_directory / RECORD_NAME).open("a") as record:
        record.write(f"\n{job_name}")


def _try_lock(lock_function: Callable[[Any, int], Any], file: IO[bytes]) -> bool | None:
    """Return whether the lock was acquired, or None if the file system has no locks."""
    try:
        lock_function(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def _send_heartbeat(record: Path) -> None:
    with suppress(OSError):
        os.utime(record)


def _has_heartbeat(record: Path) -> bool:
    """Watch for a change of the modification time, which needs no synchronised clocks."""

    def read_modification_time() -> int:
        # Opening the file bypasses the attribute cache of NFS.
        with record.open() as file:
            return os.fstat(file.fileno()).st_mtime_ns

    deadline = time.monotonic() + _HEARTBEAT_TIMEOUT_SECONDS
    with suppress(FileNotFoundError):
        initial_time = read_modification_time()
        while time.monotonic() < deadline:
            time.sleep(_HEARTBEAT_SECONDS / 4)
            if read_modification_time() != initial_time:
                return True
    return False


def _wait_for_slurm_jobs(job_name: str) -> None:
    if job_count := _count_slurm_jobs(job_name):
        print(
            f"Waiting for {job_count} Slurm jobs of a killed run. To cancel them: "
            f"scancel --name {job_name}",
            file=sys.stderr,
        )
    while job_count:
        time.sleep(_SLURM_POLL_SECONDS)
        job_count = _count_slurm_jobs(job_name)


def _count_slurm_jobs(job_name: str) -> int:
    try:
        command = ["squeue", "--all", "--noheader", "--format=%i", f"--name={job_name}"]
        return len(subprocess.check_output(command).split())
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"A killed run may still have Slurm jobs named {job_name}, but `squeue` failed: "
            f"{error}. Once they have ended, run `parcelwise run --unlock`."
        ) from error
