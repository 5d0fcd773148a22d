"""Recovery on a cluster. `test_run.py` kills local runs."""

import errno
import fcntl
import os
import socket

import pytest

from parcelwise.core.errors import InputError
from parcelwise.pipeline.command import run_lock
from parcelwise.pipeline.command.processes import call_periodically
from parcelwise.pipeline.command.run_lock import RECORD_NAME, lock_run


@pytest.fixture
def record(tmp_path, monkeypatch):
    """The record of a run that has not ended, next to Snakemake's lock."""
    monkeypatch.setattr(run_lock, "_HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(run_lock, "_SLURM_POLL_SECONDS", 0)
    (tmp_path / "locks").mkdir()
    return tmp_path / RECORD_NAME


def raise_unsupported(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("has_locks", [True, False], ids=["node-local locks", "no locks"])
def test_run_without_a_visible_lock_is_alive_while_it_has_a_heartbeat(
    tmp_path, record, monkeypatch, has_locks
):
    record.write_text("other-node" if has_locks else socket.gethostname())
    if not has_locks:
        monkeypatch.setattr(fcntl, "lockf", raise_unsupported)
        monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with (
        call_periodically(record.touch, 0.05),
        pytest.raises(InputError, match="in progress"),
        lock_run(tmp_path),
    ):
        pass
    assert (tmp_path / "locks").exists()
    monkeypatch.setattr(run_lock, "_HEARTBEAT_TIMEOUT_SECONDS", 0.2)
    with lock_run(tmp_path):
        assert not (tmp_path / "locks").exists()
        monkeypatch.setattr(run_lock, "_HEARTBEAT_TIMEOUT_SECONDS", 10)
        assert run_lock._has_heartbeat(record)
    assert not record.exists()


def test_lock_of_a_plain_snakemake_run_is_kept(tmp_path, record):
    with lock_run(tmp_path):
        assert (tmp_path / "locks").exists()


def test_slurm_jobs_of_a_killed_run_are_awaited(tmp_path, record, monkeypatch, capsys):
    record.write_text(socket.gethostname())
    run_lock.record_slurm_job_name(tmp_path, "run-1")
    squeue, calls = tmp_path / "squeue", tmp_path / "calls"
    squeue.write_text("#!/bin/sh\nexit 1")
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(InputError, match="--unlock"), lock_run(tmp_path):
        pass
    assert (tmp_path / "locks").exists()

    squeue.write_text(f'#!/bin/sh\necho "$@" >> "{calls}"\nseq $((3 - $(wc -l < "{calls}")))')
    with lock_run(tmp_path):
        assert calls.read_text().count("--name=run-1") == 3
    assert "Waiting for 2 Slurm jobs" in capsys.readouterr().err
