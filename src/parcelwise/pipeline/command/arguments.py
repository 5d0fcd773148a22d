"""Parsing the arguments of `parcelwise run` with Snakemake's parser, and adding defaults."""

import io
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from snakemake import cli as snakemake_cli
from snakemake.settings.types import MaxJobsPerTimespan

from parcelwise.core.errors import InputError
from parcelwise.pipeline.command import DEFAULT_CONFIG, STAGES
from parcelwise.pipeline.command.processes import replace_attribute
from parcelwise.pipeline.config_file import check_config_file


def get_workflow_root() -> Path:
    """Return the directory of the Snakefile: inside the installed package, or the clone's root."""
    packaged = Path(__file__).parents[2] / "_workflow"
    return packaged if packaged.is_dir() else Path(__file__).parents[4]


def parse_run_arguments(arguments: Sequence[str]) -> tuple[ArgumentParser, Namespace]:
    """Return Snakemake's parser and options, with the Snakefile, a config and the cores set."""
    root, find_profile = get_workflow_root(), snakemake_cli.get_profile_dir

    def find_profile_with_fallback(name: str) -> Any:
        # Snakemake's lookup stops at a directory ./slurm, even if it contains only logs.
        directories = snakemake_cli.get_appdirs()
        parents = [directories.user_config_dir, directories.site_config_dir, root]
        fallbacks = [str(Path(parent, name)) for parent in parents if name == "slurm"]
        return next(filter(None, map(find_profile, [name, *fallbacks])), None)

    try:
        with (
            replace_attribute(snakemake_cli, "get_profile_dir", find_profile_with_fallback),
            redirect_stderr(io.StringIO()) as messages,
        ):
            parser, options = snakemake_cli.parse_args(
                [f"--snakefile={root}/Snakefile", *arguments]
            )
    except SystemExit as error:
        if not error.code:
            raise
        # The last line is the error. The usage above it lists every option of Snakemake.
        sys.exit(messages.getvalue().splitlines()[-1])
    _reassign_positionals(options)
    if not options.configfile and not any(entry.startswith("studies=") for entry in options.config):
        options.configfile = [_find_default_config(options.directory or Path())]
    # Snakemake reports a missing or malformed config with a traceback and no line number.
    for path in options.configfile:
        check_config_file(path)
    if options.cores is None and options.jobs is None:
        options.cores = snakemake_cli.parse_cores("all")
    _remove_default_rate_limit(parser, options)
    return parser, options


def _remove_default_rate_limit(parser: ArgumentParser, options: Namespace) -> None:
    """Local jobs need no submission limit, and its timer delays the exit by a second."""
    default = MaxJobsPerTimespan.parse_choice(parser.get_default("max_jobs_per_timespan"))
    if options.executor in (None, "local") and vars(options.max_jobs_per_timespan) == vars(default):
        options.max_jobs_per_timespan = None


def _reassign_positionals(options: Namespace) -> None:
    """Move config files and stages out of the variadic option that consumed them."""
    values = [*options.targets, *(options.config or [])]
    files = [value for value in values if value.endswith((".yaml", ".yml")) and "=" not in value]
    stages = [str(v) for v in [*(options.config or []), *options.configfile] if str(v) in STAGES]
    options.targets = [target for target in options.targets if target not in files] + stages
    options.config = [entry for entry in options.config or [] if entry not in files + stages]
    options.configfile = [Path(f) for f in [*files, *options.configfile] if str(f) not in stages]


def _find_default_config(working_directory: Path) -> Path:
    if DEFAULT_CONFIG.is_file():
        print(f"Using {DEFAULT_CONFIG}.", file=sys.stderr)
        return DEFAULT_CONFIG
    if any(path.parent.name != "demo" for path in working_directory.glob("results/*/samples.tsv")):
        raise InputError(
            f"There is no {DEFAULT_CONFIG} here, and the demo would replace the report in "
            "results/. Name your config with --configfile."
        )
    return get_workflow_root() / "config/config.yaml"
