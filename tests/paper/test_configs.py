"""The shipped configs at their full size, and the conda environment."""

import os
import re
import select
import socket
import subprocess
import sys
import tomllib

import pytest
import yaml


@pytest.fixture
def count_jobs(repository_root, tmp_path):
    """Count the jobs of each rule, behind a proxy that must receive no connection."""

    def run_dry(config):
        command = [sys.executable, "-m", "snakemake", "--profile", "slurm", "--configfile", config]
        command += ["--directory", tmp_path, "--dry-run", "--quiet", "rules"]
        with socket.create_server(("127.0.0.1", 0)) as proxy:
            url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
            env = os.environ | {"http_proxy": url, "https_proxy": url, "no_proxy": ""}
            process = subprocess.run(
                command, cwd=repository_root, env=env, capture_output=True, text=True, timeout=600
            )
            assert not select.select([proxy], [], [], 0)[0]
        assert process.returncode == 0, process.stderr
        rows = re.findall(r"^(\w+) +(\d+)$", process.stdout + process.stderr, re.MULTILINE)
        return {rule: int(number) for rule, number in rows}

    return run_dry


def test_the_full_paper_plans_offline_with_the_documented_job_count(count_jobs, repository_root):
    jobs = count_jobs("config/fgl-paper.yaml")
    models, curves, simulation = 5 * 18, 3 * 3 * 5, 10 + 5 * 4
    assert jobs["train_network"] == models + curves + simulation
    assert (jobs["fetch_study"], jobs["fetch_rest"], jobs["write_table"]) == (5, 1, 5)
    assert f"{jobs['total']:,}" in (repository_root / "docs/cluster.md").read_text()


def test_open_data_plans_offline(count_jobs):
    jobs = count_jobs("config/open-data.yaml")
    assert (jobs["fetch_study"], jobs["fetch_rest"], jobs["write_template_mask"]) == (2, 1, 1)


def test_the_conda_environment_has_the_librarys_dependencies_at_their_pins(repository_root):
    def get_package_name(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower()

    required = tomllib.loads((repository_root / "pyproject.toml").read_text())["project"][
        "dependencies"
    ]
    # Scripts take Snakemake from the installation that starts them.
    required = {
        get_package_name(requirement)
        for requirement in required
        if not requirement.startswith("snakemake")
    }
    pins = re.findall(
        r"^\S+==\S+", (repository_root / "envs/requirements.txt").read_text(), re.MULTILINE
    )
    conda_pins = yaml.safe_load((repository_root / "envs/parcelwise.yaml").read_text())[
        "dependencies"
    ][-1]["pip"]
    assert set(conda_pins) == {pin for pin in pins if get_package_name(pin) in required}
    assert set(map(get_package_name, conda_pins)) == required
