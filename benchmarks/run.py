"""Time every row against its baseline, and write the table of docs/speed.md.

Pass benchmark names to run only those; the other rows are unchanged.
With `--gpu`, run the GPU benchmarks and write the GPU table.
"""

__lazy_modules__ = ["torch"]

import json
import re
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from platform import python_version

import torch
from timing import Row

BENCHMARKS = ["networks", "ward", "reading", "command", "permutations", "vbk", "searchlight", "glm"]
GPU_BENCHMARKS = ["gpu_checks", "gpu_networks", "gpu_decoders"]
PAGE_PATH = Path(__file__).parents[1] / "docs" / "speed.md"
HEADER = "| Work | Baseline | Its time | Ours | Ratio | Target | Check |\n" + "|---" * 7 + "|\n"
GPU_HEADER = HEADER.replace("| Work |", "| Work on a GPU |")
GPU_CAPTION = "Measured on "


def format_duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.999 else f"{seconds:,.{int(seconds < 100)}f} s"


def format_row(row):
    ratio = f"{row.ratio:,.{(row.ratio < 100) + (row.ratio < 1)}f}×"
    target = f"{row.target:g}×" + ", **missed**" * (row.ratio < row.target) if row.target else ""
    times = map(format_duration, (row.baseline_seconds, row.seconds))
    cells = row.workload, row.baseline, *times, f"**{ratio}**", target, row.agreement
    return f"| {' | '.join(cells)} |"


def run_in_subprocess(name):
    """Return the rows of benchmark ``name``. A subprocess isolates its thread pools."""
    command = [sys.executable, __file__, "--measure", name]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [Row(**fields) for fields in json.loads(output.splitlines()[-1])]


def update_page(lines, header):
    page = PAGE_PATH.read_text()
    table = re.search(re.escape(header) + r"((?:\|.*\n)*)", page)
    rows = {text.split(" | ")[0]: text for text in [*table[1].splitlines(), *lines]}
    PAGE_PATH.write_text(
        page.replace(table[0], header + "".join(f"{row}\n" for row in rows.values()))
    )


def run_benchmarks(names, header):
    for name in names:
        lines = [format_row(row) for row in run_in_subprocess(name)]
        print(*lines, sep="\n", flush=True)
        update_page(lines, header)


def describe_gpu():
    """Return the GPU model and the software versions, or exit if there is no GPU."""
    if not torch.cuda.is_available():
        sys.exit(
            f"make bench-gpu needs a CUDA GPU, but torch {torch.__version__} finds none. "
            "Run it on a GPU node, or run `make bench` for the CPU table."
        )
    triton = f"Triton {version('triton')}" if find_spec("triton") else "no Triton"
    software = f"Python {python_version()}, torch {torch.__version__} and {triton}"
    return f"{torch.cuda.get_device_name()}, with {software}"


def run_gpu_benchmarks(names):
    caption = f"{GPU_CAPTION}{describe_gpu()}."
    print(caption, flush=True)
    run_benchmarks(names, GPU_HEADER)
    pattern = rf"^{GPU_CAPTION}.*(?=\n\n{re.escape(GPU_HEADER)})"
    PAGE_PATH.write_text(re.sub(pattern, caption, PAGE_PATH.read_text(), flags=re.MULTILINE))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", name]:
            print(json.dumps([asdict(row) for row in import_module(name).iter_rows()]))
        case ["--gpu", *names]:
            run_gpu_benchmarks(names or GPU_BENCHMARKS)
        case names:
            run_benchmarks(names or BENCHMARKS, HEADER)
