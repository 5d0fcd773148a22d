"""What every script starts with: the library on its path, a log, and plain error messages."""

import atexit
import gc
import logging
import pickle
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

# Garbage collection during imports, and again on exit, would take a third of a short job.
gc.set_threshold(200_000)
atexit.register(gc.freeze)

# Under --sdm conda the environment has the dependencies, and the library is the workflow's copy.
ROOT = Path(__file__).parents[2]
if (ROOT / "src").is_dir():
    sys.path.insert(0, str(ROOT / "src"))
else:
    sys.path.append(str(ROOT.parents[1]))

from parcelwise.pipeline.failures import PROBLEMS_FILE, format_failure  # noqa: E402
from parcelwise.pipeline.outputs.manifest import create_manifest, write_manifest  # noqa: E402

# A script is not told which of its outputs the rule marks with `directory`.
DIRECTORY_OUTPUTS = {"figures", "fit", "maps", "model", "parcellation", "tree", "viewer"}


def finish_manifest(directory):
    # On a full disk the empty manifest remains, and still covers the job's files.
    with suppress(OSError):
        write_manifest(directory)


def start_job(snakemake):
    """Send warnings and failures to the job's log, and return its inputs, settings and outputs."""
    logging.basicConfig(
        filename=snakemake.log[0], filemode="w", encoding="utf-8", format="%(message)s"
    )
    logging.captureWarnings(True)
    logging.raiseExceptions = False
    logging.warning("%s started at %s", snakemake.rule, f"{datetime.now():%Y-%m-%d %H:%M:%S}")
    study = snakemake.wildcards.get("study")

    def report_failure(error_type, error, traceback):
        message = format_failure(error, study)
        print(message, file=sys.stderr)
        logging.error(message)
        with suppress(OSError):
            PROBLEMS_FILE.parent.mkdir(parents=True, exist_ok=True)
            with PROBLEMS_FILE.open("a", encoding="utf-8") as problems:
                problems.write(f"{message}\n\n")

    sys.excepthook = report_failure
    # Otherwise, a spawned worker process would run the script again.
    del sys.modules["__main__"].__file__
    for name, path in snakemake.output.items():
        if name in DIRECTORY_OUTPUTS:
            create_manifest(Path(path))
            atexit.register(finish_manifest, Path(path))
    settings = SimpleNamespace(pickle.loads(snakemake.params.settings.pickled))
    return snakemake.input, settings, snakemake.output
