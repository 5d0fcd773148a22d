"""The `parcelwise` command."""

__lazy_modules__ = [
    "parcelwise.core.tsv",
    "parcelwise.decoding.prediction",
    "parcelwise.pipeline.command.run",
    "parcelwise.pipeline.draft",
    "parcelwise.stats.new_predictions",
]

import argparse
import atexit
import gc
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from parcelwise import __version__
from parcelwise.core.errors import InputError
from parcelwise.core.tsv import print_tsv, write_tsv
from parcelwise.decoding.prediction import predict
from parcelwise.pipeline.command import DEFAULT_CONFIG, STAGES
from parcelwise.pipeline.command.run import run_workflow
from parcelwise.pipeline.draft import draft_study
from parcelwise.stats.new_predictions import score_predictions


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("parcelwise", description="Decode brain images.")
    parser.add_argument("--version", action="version", version=f"parcelwise {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    init = commands.add_parser("init", help="write a study.yaml for a table or a directory")
    init.add_argument(
        "source",
        type=Path,
        help="a samples table, or a directory: BIDS, fMRIPrep, SPM, FEAT or BIDS-named maps",
    )
    init.add_argument(
        "-o", "--output", type=Path, default=DEFAULT_CONFIG, help="the config to write"
    )
    init.add_argument("--label", help="the column of class labels (default: label)")
    init.add_argument(
        "--stat", help="the statistic of a directory's maps: z, t, effect or, for SPM, con"
    )
    init.add_argument("--space", help="the output space of a directory's BOLD files (default: MNI)")
    init.add_argument(
        "--events", type=Path, help="the BIDS directory with the events (default: one nearby)"
    )
    commands.add_parser(
        "run",
        help="run the workflow; takes any Snakemake argument",
        usage="parcelwise run [STAGE] [--configfile FILE] [SNAKEMAKE ARGUMENTS]",
        description=f"Runs {DEFAULT_CONFIG} if it exists, else the demo, on all cores. The stages "
        f"are {', '.join(STAGES)}. --verbose prints Snakemake's output. `snakemake --help` lists "
        "the other arguments, such as --cores 4, --dry-run and --profile slurm.",
    )
    predict = commands.add_parser("predict", help="apply a saved model to new maps; prints a TSV")
    predict.add_argument(
        "model", type=Path, help="a directory such as results/STUDY/models/fgl, or a weight map"
    )
    predict.add_argument("images", nargs="+", help="images, or one table with a `path` column")
    predict.add_argument("--intercept", type=float, default=0, help="that of a weight map")
    predict.add_argument("--positive-class", help="of two classes; by default the last when sorted")
    predict.add_argument("--scores", type=Path, help="a TSV for the scores of a table's outcomes")
    return parser


def _print_predictions(options: argparse.Namespace) -> None:
    predictions = predict(options.model, options.images, options.intercept)
    print_tsv(predictions, sys.stdout)
    if options.scores:
        scores = score_predictions(predictions, options.positive_class)
        write_tsv(scores.to_frame().T, options.scores)
    elif {"label", "target"} & set(predictions):
        try:
            for name, value in score_predictions(predictions, options.positive_class).items():
                text = f"{value:.4g}" if isinstance(value, float) else value
                print(f"{name:<20}{text}", file=sys.stderr)
        except InputError as error:
            print(f"The predictions were not scored. {error}", file=sys.stderr)


def _execute_command(arguments: list[str]) -> None:
    # Names may be any text, and tables are UTF-8 in every locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    if arguments[:1] == ["run"] and not {"-h", "--help"} & set(arguments):
        run_workflow(arguments[1:])
        return
    options = _build_parser().parse_args(arguments)
    if options.command == "init":
        selection = options.stat, options.label, options.space, options.events
        print(draft_study(options.source, options.output, *selection))
        print(f"Wrote {options.output}. Next: parcelwise run --configfile {options.output}")
    else:
        with warnings.catch_warnings(record=True) as caught_warnings:
            _print_predictions(options)
        for warning in caught_warnings:
            print(f"Warning: {warning.message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # Imports create many objects and no garbage, so frequent collections only cost time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        _execute_command(sys.argv[1:] if arguments is None else list(arguments))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
