"""A kill in every rule and a full disk in every stage, neither of which may change a result."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from helpers import build_command, run_workflow, simulate_study, write_config, write_study

pytestmark = pytest.mark.xdist_group("failures")
STAGES = ["table", "mask", "matrix", "tree", "fit", "predictions", "scores", "report"]
COMPARED_FILES = ["s/predictions.tsv", "s/summary.tsv", "s/models/fgl/model.json", "index.html"]


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    table = write_study(directory, *simulate_study(strength=0.2))
    write_config(directory, {"s": {"table": str(table), "splits": 1, "models": ["fgl"]}})
    run_workflow(directory)
    return directory


def read_results(directory):
    return {name: (directory / "results" / name).read_text() for name in COMPARED_FILES}


def list_started_rules(directory):
    """A job writes its rule's name to its log before it does any work."""
    rules = set()
    for parent, _, names in (directory / "results").walk():
        for log in (parent / name for name in names if name.endswith(".log")):
            try:
                rules.update(log.read_text().split()[:1])
            except FileNotFoundError:
                # Snakemake deletes a log before it reruns the job.
                continue
    return rules


def kill_at_next_rule(directory, killed_rules):
    """Run the workflow, kill it when a rule not in `killed_rules` starts, and return that rule."""
    process = subprocess.Popen(build_command("--cores", "1"), cwd=directory, start_new_session=True)
    try:
        while not (started := list_started_rules(directory) - killed_rules):
            assert process.poll() is None, f"The run ended after kills in {killed_rules}"
            time.sleep(0.01)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    return started


def test_a_run_killed_in_each_rule_finishes_with_the_same_results(reference_run, tmp_path):
    shutil.copy(reference_run / "study.yaml", tmp_path)
    notes = tmp_path / "results/s/models/fgl/notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("notes")
    killed_rules = kill_at_next_rule(tmp_path, set())
    assert "--unlock" in run_workflow(tmp_path, expect_success=False)
    run_workflow(tmp_path, "--unlock")
    while "write_report" not in killed_rules:
        killed_rules |= kill_at_next_rule(tmp_path, killed_rules)
        assert list((tmp_path / ".snakemake/incomplete").iterdir())
        # As --unlock does, without the seconds that Snakemake takes to start.
        shutil.rmtree(tmp_path / ".snakemake/locks")
    assert killed_rules == list_started_rules(reference_run)
    run_workflow(tmp_path)
    assert read_results(tmp_path) == read_results(reference_run)
    assert notes.read_text() == "notes"


@pytest.fixture
def small_disk(tmp_path_factory):
    directory = tmp_path_factory.mktemp("disk")
    arguments = ["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", directory]
    mount = subprocess.run(arguments, capture_output=True, text=True)
    if mount.returncode:
        pytest.skip(f"Mounting a tmpfs needs root on Linux: {mount.stderr.strip()}")
    yield directory
    subprocess.run(["umount", directory], check=True)


def run_on_full_disk(directory, stage, disk):
    (disk / "padding").write_bytes(bytes(shutil.disk_usage(disk).free))
    output = run_workflow(directory, stage, expect_success=False)
    assert "the disk is full" in output
    assert "Traceback" not in output
    (disk / "padding").unlink()


def test_a_full_disk_in_each_stage_changes_no_result(small_disk, reference_run, tmp_path):
    shutil.copy(reference_run / "study.yaml", tmp_path)
    (tmp_path / "results").symlink_to(small_disk)
    for stage in STAGES:
        run_on_full_disk(tmp_path, stage, small_disk)
        run_workflow(tmp_path, stage)
    assert read_results(tmp_path) == read_results(reference_run)


def test_a_full_disk_under_snakemakes_metadata_gives_the_same_message(small_disk):
    write_config(small_disk, {"s": {"table": str(write_study(small_disk, *simulate_study()))}})
    run_workflow(small_disk, "table")
    run_on_full_disk(small_disk, "mask", small_disk)
    run_workflow(small_disk, "mask")
    assert (small_disk / "results/s/mask.nii.gz").exists()
