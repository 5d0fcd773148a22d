import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from snakemake.script import PythonScript
from snakemake_interface_common.exceptions import WorkflowError

from parcelwise.pipeline.command import fork_server
from parcelwise.pipeline.command.fork_client import ForkClient
from parcelwise.pipeline.command.forked_scripts import fork_scripts
from parcelwise.pipeline.command.processes import redirect_descriptor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
SCRIPT = """
import atexit, os, pathlib, numpy, threadpoolctl
counts = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
atexit.register(pathlib.Path("output").write_text, f"{counts} {os.environ['OMP_NUM_THREADS']}")
"""


def run_script(directory, source, threads=1):
    (directory / "script.py").write_text(source)
    isolation = dict.fromkeys(["conda_env", "container_img", "env_modules", "shadow_dir"])
    resources = SimpleNamespace(tmpdir=str(directory))
    job = SimpleNamespace(threads=threads, resources=resources, **isolation)
    PythonScript.execute_script(job, "script.py")


def test_forked_scripts_get_their_threads_and_report_every_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(ForkClient()) as client, fork_scripts(client):
        for source in ("1 / 0", "raise SystemExit(3)"):
            with pytest.raises(subprocess.CalledProcessError):
                run_script(tmp_path, source)
        with pytest.raises(WorkflowError, match="was killed"):
            run_script(tmp_path, "import os; os.kill(os.getpid(), 9)")
        for threads in (2, 1):
            run_script(tmp_path, SCRIPT, threads)
            assert (tmp_path / "output").read_text() == f"{{{threads}}} {threads}"


def test_a_script_has_the_streams_and_environment_at_its_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(ForkClient()) as client, fork_scripts(client), (tmp_path / "log").open("w") as log:
        monkeypatch.setenv("SET_AFTER_START", "value")
        with redirect_descriptor(1, log):
            run_script(tmp_path, "import os; print(os.environ['SET_AFTER_START'])")
    assert (tmp_path / "log").read_text() == "value\n"


def test_preloaded_modules_exist():
    assert all(map(find_spec, fork_server._MODULES))
