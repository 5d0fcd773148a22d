import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys
from pathlib import Path

import torch

from parcelwise.core.processes import run_in_processes


def write_thread_count(name):
    torch.ones(100_000).sum()
    Path(name).write_text(str(torch.get_num_threads()))


if __name__ == "__main__":
    run_in_processes(write_thread_count, sys.argv[1:])
    write_thread_count("parent")
"""


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="needs 2 cores")
@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_items_use_one_thread_if_torch_is_already_imported(tmp_path, names):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "script.py", *names], cwd=tmp_path, env=environment, check=True)
    assert {(tmp_path / name).read_text() for name in names} == {"1"}
    assert (tmp_path / "parent").read_text() == "2"
