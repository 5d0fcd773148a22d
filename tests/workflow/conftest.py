import shutil

import pytest
from helpers import ROOT, run_workflow, simulate_study, write_config, write_study

CLASSES = ("<b>a & b</b>", "../ü $x$", "10")
STUDY = {"table": "it's {odd} ü/samples.tsv", "splits": 2, "permutations": 99}


@pytest.fixture(scope="session")
def finished_project(tmp_path_factory):
    """A copy of the workflow in `clone`, and a finished run of the default models."""
    directory = tmp_path_factory.mktemp("a run")
    for name in ("src", "rules", "workflow", "envs", "config", "profiles"):
        shutil.copytree(ROOT / name, directory / "clone" / name)
    shutil.copy(ROOT / "Snakefile", directory / "clone")
    write_study(directory / "it's {odd} ü", *simulate_study(10, CLASSES))
    write_config(directory, {"étude 1": STUDY})
    run_workflow(directory, root=directory / "clone")
    return directory
