"""Time each feature through each of its interfaces, at a usual size and at ten times that size.

    python benchmarks/features.py [NAME ...]

Inputs are synthetic: 26,000 voxels of 4 mm, or fsaverage5. The atlas grows with the maps, from 40
regions. Studies use fewer splits than by default where `list_features` says so.
Every time includes starting Python.
Memory is the peak proportional set size of all processes together. Linux only.
The first run after an installation also compiles kernels, so run `default` once beforehand.
"""

import argparse
import json
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import features_inputs as inputs
import features_library as library
import psutil
from command import ROOT

SAMPLING_SECONDS = 0.1
COMMAND = ["-m", "parcelwise"]
SNAKEMAKE = ["-m", "snakemake", f"--snakefile={ROOT}/Snakefile", "--cores=all"]


@dataclass(frozen=True)
class Feature:
    """``interfaces`` has the arguments of Python by name. `{input}` is the input's directory."""

    name: str
    write_input: object
    interfaces: dict[str, list[str]]
    study: dict = field(default_factory=dict)
    setup: list[str] | None = None


def create_run_call(stage):
    return {f"`run {stage}`": [*COMMAND, "run", stage]}


def create_library_call(function):
    return {"Python": [library.__file__, function.__name__, "{input}"]}


def list_features():
    volumes, bold = inputs.write_volumes, inputs.write_bold_runs
    gifti, cifti = inputs.write_gifti_maps, inputs.write_cifti_maps
    run, call = create_run_call, create_library_call
    init = {"`init`": [*COMMAND, "init", "{input}", "--output=new.yaml"]}
    reading = call(library.read_maps) | run("matrix")
    default = call(library.fit_default_models) | run("report")
    default["`snakemake`"] = [*SNAKEMAKE, "--configfile=study.yaml"]
    searchlight = call(library.run_searchlight) | run("searchlight")
    predict = call(library.predict_maps)
    predict["`predict`"] = [*COMMAND, "predict", library.MODEL_DIRECTORY, "{input}/samples.tsv"]
    paper = [*COMMAND, "run", "--dry-run", f"--configfile={ROOT}/config/fgl-paper.yaml"]

    two_splits = {"splits": 2}
    linear = two_splits | {"models": ["linear"]}
    runs = {"table": "{input}/runs.tsv"}
    held_out = runs | {"design": "leave_one_out", "models": ["linear"], "permutations": 100}
    transfer = {"transfer": {"column": "site", "train": ["north"], "test": ["south"]}}
    confounds = {"target": "rating", "confounds": ["age", "site"]}
    external = {"models": ["sklearn.linear_model.LogisticRegression"]}
    network = {"models": [{"model": "fgl3", "settings": {"epochs": library.NETWORK_EPOCHS}}]}
    spheres = {"searchlight": 6, "permutations": library.SEARCHLIGHT_PERMUTATIONS}
    spheres |= {"design": "kfold", "splits": 5}
    glm = runs | {"group": "run", "design": "leave_one_out", "mask": "{input}/mask.nii.gz"}
    maps = {"`run`": [*COMMAND, "run", "results/study/maps/linear"]}
    tfce = {"inference": {"correction": "tfce", "pattern_permutations": 200}}
    curve = {"`run`": [*COMMAND, "run", "results/study/learning_curve.tsv"]}
    rerun = [*COMMAND, "run", "scores"]
    fit_model = [*COMMAND, "run", library.MODEL_DIRECTORY]
    return [
        Feature("init-table", volumes, init),
        Feature("init-bids", bold, init),
        Feature("read-volumes", volumes, reading),
        Feature("read-gifti", gifti, reading, {"mesh": "fsaverage5"}),
        Feature("read-cifti", cifti, reading, {"mesh": "fsaverage5"}),
        Feature("default", volumes, default),
        Feature("target-confounds", volumes, run("scores"), two_splits | confounds),
        Feature("leave-one-out", volumes, run("scores"), held_out),
        Feature("within", volumes, run("scores"), held_out | {"within": "subject", "group": "run"}),
        Feature("transfer", volumes, run("scores"), transfer),
        Feature("learning-curve", volumes, curve, linear | {"train_fractions": [0.3, 0.5]}),
        Feature("scikit-learn", volumes, run("scores"), two_splits | external),
        Feature(
            "svm", volumes, call(library.fit_svm) | run("scores"), two_splits | {"models": ["svm"]}
        ),
        Feature("glm", bold, run("betas"), glm),
        Feature("glm-trials", bold, run("betas"), glm | {"glm": {"betas": "trial"}}),
        Feature("searchlight-volume", volumes, searchlight, spheres),
        Feature("searchlight-surface", gifti, searchlight, spheres | {"mesh": "fsaverage5"}),
        Feature(
            "regions-atlas",
            volumes,
            run("regions"),
            two_splits | {"regions": "{input}/atlas.nii.gz"},
        ),
        Feature("regions-tree", volumes, run("regions"), two_splits | {"regions": "tree"}),
        Feature("patterns-tfce", volumes, maps, linear | tfce),
        Feature(
            "vbk",
            volumes,
            call(library.fit_vbk) | run("scores"),
            two_splits | {"models": ["vbk"], "target": "rating"},
        ),
        Feature("fgl3", volumes, call(library.fit_network) | run("scores"), two_splits | network),
        Feature("predict", volumes, predict, linear, setup=fit_model),
        Feature("score-predictions", inputs.write_predictions, call(library.score_predictions)),
        Feature("rerun", volumes, run("scores"), linear, setup=rerun),
        Feature("paper-dry-run", None, {"`run --dry-run`": paper}),
    ]


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure_usage(arguments, directory):
    """Run Python in ``directory``. Forked jobs have no parent that waits, so they are sampled."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    log_path, cpu_seconds, peak_bytes = directory / "output.log", {}, 0
    start = time.perf_counter()
    with log_path.open("w") as log:
        command = [sys.executable, *arguments]
        process = psutil.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
    while True:
        with suppress(psutil.Error):
            members = [process, *process.children(recursive=True)]
            cpu_seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in members}
            peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in members))
        with suppress(psutil.TimeoutExpired):
            assert process.wait(SAMPLING_SECONDS) == 0, log_path.read_text()
            return Usage(time.perf_counter() - start, sum(cpu_seconds.values()), peak_bytes)


@cache
def prepare_input(root, write_input, factor):
    """Return the directory and the size of an input, which is written once."""
    directory = Path(mkdtemp(dir=root))
    return directory, write_input(directory, factor) if write_input else ""


def iter_usages(feature, root, factor):
    """Yield the usage of each interface. Each starts without results, unless there is a setup."""
    input_directory, _ = prepare_input(root, feature.write_input, factor)
    config = json.dumps({"studies": {"study": {"table": "{input}/samples.tsv"} | feature.study}})
    with TemporaryDirectory(dir=root) as name:
        for index, arguments in enumerate(feature.interfaces.values()):
            directory = Path(name, "shared" if feature.setup else str(index))
            if not directory.exists():
                directory.mkdir()
                (directory / "study.yaml").write_text(
                    config.replace("{input}", str(input_directory))
                )
                if feature.setup:
                    measure_usage(feature.setup, directory)
            yield measure_usage(
                [a.replace("{input}", str(input_directory)) for a in arguments], directory
            )


def iter_table_rows(feature, root, factors, time_field):
    factors = factors if feature.write_input else factors[:1]
    sizes = [prepare_input(root, feature.write_input, factor)[1] for factor in factors]
    columns = [list(iter_usages(feature, root, factor)) for factor in factors]
    for interface, *usages in zip(feature.interfaces, *columns, strict=True):
        times = [f"{getattr(usage, time_field):.1f} s" for usage in usages] + [""]
        memory = f"{usages[-1].peak_bytes / 1e9:.1f} GB"
        yield feature.name, interface, " → ".join(sizes), *times[:2], memory


def print_table():
    features = {feature.name: feature for feature in list_features()}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=list(features), help="by default all")
    parser.add_argument("--factor", type=int, default=10, help="the ratio of the two sizes")
    parser.add_argument("--cpu", action="store_true", help="print CPU time, for a busy machine")
    options = parser.parse_args()
    time_field = "cpu_seconds" if options.cpu else "wall_seconds"
    print(f"| Feature | Interface | Sizes | Usual | {options.factor}× | Memory |")
    print("|---" * 6 + "|")
    with TemporaryDirectory() as root:
        for name in options.names or features:
            for cells in iter_table_rows(features[name], root, [1, options.factor], time_field):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_table()
