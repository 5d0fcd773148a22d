"""A study through a real one-node Slurm on 127.0.0.1.

Opt in with PARCELWISE_TEST_SLURM=1, as root, with Debian's slurmctld, slurmd, slurm-client and
munge installed, on a machine that is not part of a cluster.
"""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

# SLURM_CONF does not reach a job's `srun`, so the settings must be at the default path.
ETC = Path("/etc/slurm")
SETTINGS = """\
ClusterName=parcelwise
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={state}/munge.socket
SlurmUser=root
StateSaveLocation={state}
SlurmdSpoolDir={state}/spool
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
MinJobAge=3600
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""

pytestmark = pytest.mark.skipif(
    not os.environ.get("PARCELWISE_TEST_SLURM"), reason="PARCELWISE_TEST_SLURM is not set"
)


def read_output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "Slurm's daemons timed out after 60 s."
        time.sleep(0.5)


def find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@pytest.fixture
def slurm_mocks():
    """Override the mocks of conftest.py."""


@pytest.fixture
def slurm():
    if "SLURM_CONF" in os.environ or any((ETC / n).exists() for n in ("slurm.conf", "gres.conf")):
        pytest.skip("this machine already has a Slurm configuration")
    with ExitStack() as stack:

        def write_config_file(name, text):
            with (ETC / name).open("x") as file:
                stack.callback((ETC / name).unlink)
                file.write(text)

        def start_daemon(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        # Not under pytest's directories: munge needs a short, world-searchable path.
        state = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        state.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        write_config_file(
            "slurm.conf", SETTINGS.format(host=host, ports=find_free_ports(), state=state)
        )
        # Any character device can serve as the GPU.
        write_config_file("gres.conf", "Name=gpu File=/dev/null\n")
        subprocess.run(["mungekey", f"--keyfile={state}/munge.key-file"], check=True)
        files = ("socket", "key-file", "pid-file", "seed-file")
        start_daemon(
            "munged", "--foreground", *(f"--{name}={state}/munge.{name}" for name in files)
        )
        wait_until((state / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: "idle" in read_output("sinfo", "--noheader", "--format=%T"))
        yield
        read_output("scancel", "--partition=main")
        wait_until(lambda: not read_output("squeue", "--noheader"))


def test_a_study_produces_a_report_through_slurm(slurm, run_command, local_study, tmp_path):
    study = local_study | {"models": ["fnn", "linear"], "splits": 2, "levels": [32, 8, 2]}
    study |= {"permutations": 0, "map_models": ["linear"]}
    study |= {"searchlight": {"radius": 3, "jobs": 2}, "regions": "tree"}
    # This Slurm has no accounting database for `sacct` to query.
    options = ["--slurm-status-command", "squeue", "--slurm-no-account"]
    options += ["--slurm-init-seconds-before-status-checks", 2]
    run_command(tmp_path, {"studies": {"s": study}}, "--profile", "slurm", *options)

    assert (tmp_path / "results/index.html").exists()
    assert (tmp_path / "results/s/searchlight/score.nii.gz").exists()
    scores = pd.read_csv(tmp_path / "results/s/scores.tsv", sep="\t")
    assert len(scores) == 4
    assert scores["accuracy"].mean() > 0.8
    jobs = read_output("scontrol", "--oneliner", "show", "jobs").splitlines()
    assert all("JobState=COMPLETED" in job for job in jobs)
    gpu_jobs = [job for job in jobs if "TresPerJob=gres:gpu:1" in job.replace("gres/", "gres:")]
    assert len(gpu_jobs) == 1
    assert all("Comment=rule_train_network" in job for job in gpu_jobs)
    # The matrix, linear fits, linear refit, maps and figures; two
    # parts of the searchlight, its maps, and the regions.
    assert len(jobs) - len(gpu_jobs) == 9
