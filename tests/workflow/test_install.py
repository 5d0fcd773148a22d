"""The package, installed into a new environment and run outside the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT

from parcelwise.core.tsv import read_tsv


def run_command(*arguments, directory):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(
        arguments, cwd=directory, env=variables, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return process.stdout


def run_uv(*arguments, directory):
    run_command(sys.executable, "-m", "uv", *arguments, directory=directory)


def build_wheel(directory):
    run_uv("build", "--wheel", "--python", sys.executable, "-o", ".", ROOT, directory=directory)
    (wheel,) = directory.glob("*.whl")
    return wheel


def create_git_url(directory):
    """Commit the working tree to a new repository, so that uncommitted changes are tested too."""
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    paths = [".gitignore", "pyproject.toml", "README.md", "LICENSE", "src"]
    paths += build["targets"]["wheel"]["force-include"]
    repository = directory / "parcelwise.git"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    for setting in ("user.name=Test", "user.email=test@example.org", "commit.gpgsign=false"):
        git += ["-c", setting]
    run_command("git", "init", "--bare", repository, directory=directory)
    run_command(*git, "add", *paths, directory=ROOT)
    run_command(*git, "commit", "--message=Snapshot", directory=ROOT)
    return f"git+{repository.as_uri()}"


@pytest.fixture
def environment(tmp_path):
    directory = tmp_path / "environment"
    run_uv("venv", "--python", sys.executable, directory, directory=tmp_path)
    yield directory
    # It takes gigabytes where uv cannot link to its cache, and pytest keeps `tmp_path`.
    shutil.rmtree(directory)


@pytest.mark.parametrize("create_source", [build_wheel, create_git_url], ids=["wheel", "git"])
def test_the_installed_package_runs_the_demo(create_source, environment, tmp_path):
    options = ["--python", environment, "--constraint", (ROOT / "envs/requirements.txt").as_uri()]
    run_uv("pip", "install", *options, create_source(tmp_path), directory=tmp_path)
    program, results = environment / "bin/parcelwise", tmp_path / "results"
    run_command(program, "run", directory=tmp_path)

    assert "synthetic data" in (results / "index.html").read_text()
    scores = read_tsv(results / "demo/scores.tsv")
    assert set(scores["model"]) == {"fgl", "linear", "fgl3"}
    assert scores["accuracy"].mean() > scores["chance"].mean() + 0.1
    image = min((results / "demo/images").rglob("*.nii*"))
    table = run_command(program, "predict", results / "demo/models/fgl", image, directory=tmp_path)
    assert "predicted" in table
