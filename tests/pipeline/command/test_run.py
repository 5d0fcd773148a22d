"""`parcelwise run` as a process, on a workflow of shell commands."""

import os
import pty
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress

import pytest

from parcelwise.pipeline.cli import main

SNAKEFILE = """
rule report:
    input: expand("results/s/{index}.txt", index=range(2))
    output: touch("results/index.html")

rule write_file:
    output: "results/s/{index}.txt"
    shell: "sh job.sh {output}"
"""
BLOCKING_JOB = """
echo start >> events
echo partial > $1
while [ ! -e release ]; do printf '\\rReading: 40%%' >&2; sleep 0.05; done
echo complete > $1
echo end >> events
"""
SUMMARY = "model\tbalanced_accuracy\tlow\thigh\tchance\tp_value\nfgl\t0.75\t0.6\t0.9\t0.5\t0.01\n"
PROGRAM = [sys.executable, "-c", "from parcelwise.pipeline.cli import main; main()"]


@pytest.fixture
def start_run(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    (tmp_path / "job.sh").write_text(BLOCKING_JOB)
    (tmp_path / "study.yaml").write_text("studies: {s: {dataset: demo}}")
    (tmp_path / "results/s").mkdir(parents=True)
    (tmp_path / "results/s/summary.tsv").write_text(SUMMARY)
    processes = []

    def start_process(*arguments, stderr=subprocess.STDOUT):
        command = [*PROGRAM, "run", "-s", "Snakefile", "-c1", "--rerun-incomplete", *arguments]
        process = subprocess.Popen(
            command,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
            # A shell ignores SIGINT in its background jobs, which may include pytest.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process

    yield start_process
    (tmp_path / "release").touch()
    for process in processes:
        process.kill()
        process.wait()


def read_output(process, expected_status=0):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == expected_status, output
    return output


def wait_for_job(directory):
    deadline = time.monotonic() + 120
    while not list(directory.glob("results/s/*.txt")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_snakemakes_output_is_printed_only_on_request(start_run, tmp_path):
    (tmp_path / "release").touch()
    assert "rule write_file" in read_output(start_run("--dry-run"))
    assert "digraph" in read_output(start_run("--rulegraph"))
    lines = read_output(start_run()).splitlines()
    assert len(lines) == 5
    assert " ".join(lines[-2].split()) == "s fgl balanced accuracy 75.0% 60.0% to 90.0% 50.0% 0.010"
    assert lines[-1] == f"Report: {tmp_path}/results/index.html"
    (log,) = tmp_path.glob(".snakemake/log/*.parcelwise.log")
    assert lines[1] == f"Log: {log}" and "rule write_file" in log.read_text()
    output = read_output(start_run("--verbose", "--forceall"))
    assert "rule write_file" in output and output.splitlines()[-3:] == lines[-3:]


def test_terminal_shows_bars_of_all_jobs_and_of_the_running_job(start_run, tmp_path):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = start_run(stderr=terminal)
    os.close(terminal)
    output = b""
    # Reading fails once the process has exited.
    with suppress(OSError), os.fdopen(controller, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            output += chunk
            if b"Reading: 40%" in output:
                (tmp_path / "release").touch()
    assert "Report: " in read_output(process)
    assert b"0/3" in output and b"write_file" in output and b"Job stats" not in output


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (
            "mkdir -p results/logs; printf 'Error: no mask\\n\\n' | "
            "tee -a results/logs/problems.txt >&2; exit 1",
            "Error: no mask",
        ),
        ("echo 'Error: the disk is full.' >&2; exit 1", "the disk is full"),
        ("exit 137", "a job of write_file failed"),
    ],
    ids=["problems.txt", "standard error only", "no message"],
)
def test_cause_of_failed_jobs_is_printed_once(start_run, tmp_path, job, cause):
    (tmp_path / "job.sh").write_text(job)
    output = read_output(start_run("--keep-going"), 1)
    assert output.count(cause) == 1 and len(output.splitlines()) <= 40


def test_error_before_any_job_is_printed_once(start_run):
    assert read_output(start_run("scroes"), 1).count("No rule to produce scroes") == 1


def test_next_run_waits_for_orphaned_jobs_but_not_for_a_live_run(start_run, tmp_path):
    first = start_run()
    wait_for_job(tmp_path)
    assert "Another run is in progress" in read_output(start_run(), 1)
    first.kill()
    second = start_run()
    assert any("Waiting for the jobs of a killed run" in line for line in second.stdout)
    assert (tmp_path / "events").read_text().split() == ["start"]
    (tmp_path / "release").touch()
    assert "Report: " in read_output(second)
    assert (tmp_path / "events").read_text().split() == ["start", "end"] * 3


@pytest.mark.parametrize(
    ("signal_number", "status"),
    [(signal.SIGKILL, -9), (signal.SIGINT, 130)],
    ids=["kill", "Ctrl-C"],
)
def test_run_resumes_after_a_signal_to_its_process_group(
    start_run, tmp_path, signal_number, status
):
    process = start_run()
    wait_for_job(tmp_path)
    os.killpg(process.pid, signal_number)
    expected_lines = ["Interrupted. Run the same command to resume."] * (status == 130)
    assert read_output(process, status).splitlines()[2:] == expected_lines
    (tmp_path / "release").touch()
    read_output(start_run())
    assert [path.read_text() for path in tmp_path.glob("results/s/*.txt")] == ["complete\n"] * 2


def test_a_read_only_directory_gives_a_plain_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Permissions do not bind root, which runs this test in containers.
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)
    with pytest.raises(SystemExit, match=r"is read-only\. Run elsewhere"):
        main(["run"])
