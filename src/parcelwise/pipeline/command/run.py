"""Running Snakemake in this process, with a lock, a progress display and a final message."""

# The fork server starts first, so that its imports overlap with these.
__lazy_modules__ = [
    "parcelwise.pipeline.command.arguments",
    "parcelwise.pipeline.command.forked_scripts",
    "parcelwise.pipeline.command.progress",
    "parcelwise.pipeline.command.summary",
    "snakemake.api",
    "snakemake.cli",
]

import logging
import os
import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any

from snakemake.api import DAGApi
from snakemake.cli import args_to_api, get_appdirs

from parcelwise.core.errors import InputError
from parcelwise.pipeline.command.arguments import parse_run_arguments
from parcelwise.pipeline.command.fork_client import ForkClient
from parcelwise.pipeline.command.forked_scripts import fork_scripts
from parcelwise.pipeline.command.processes import replace_attribute
from parcelwise.pipeline.command.progress import JobTracker, capture_output
from parcelwise.pipeline.command.run_lock import RECORD_NAME, lock_run, record_slurm_job_name
from parcelwise.pipeline.command.summary import format_causes, format_scores, format_warnings
from parcelwise.pipeline.failures import format_failure

# Snakemake adds these to the errors of any failed run.
_GENERIC_ERRORS = re.compile("Exiting because a job|At least one job did not|Error in group")


def run_workflow(arguments: Sequence[str]) -> None:
    """Run `parcelwise run`. A failure raises :class:`SystemExit` with its cause."""
    try:
        # On macOS, forking is unsafe.
        with closing(ForkClient()) if sys.platform == "linux" else nullcontext() as client:
            parser, options = parse_run_arguments(arguments)
            if client and (options.dryrun or options.executor not in (None, "local")):
                client.close()
            WorkflowRun(options, client).execute(parser)
    except (InputError, OSError) as error:
        sys.exit(format_causes([format_failure(error)]))
    except SystemExit as error:
        # The Snakefile exits with a message if the config is invalid.
        sys.exit(format_causes([error.code]) if isinstance(error.code, str) else error.code)


def _check_writable(path: Path, remedy: str) -> None:
    directory = next(parent for parent in (path, *path.parents) if parent.exists())
    if not os.access(directory, os.W_OK):
        raise InputError(
            f"{path} cannot be written: the directory {directory} is read-only. {remedy}"
        )


class WorkflowRun:
    """One call of Snakemake. Modes that run no jobs, such as --dry-run, are passed through."""

    def __init__(self, options: Namespace, fork_client: ForkClient | None) -> None:
        self.options, self.fork_client = options, fork_client
        directory = Path(options.directory or "").absolute()
        self.results_directory = directory / "results"
        self.state_directory = directory / ".snakemake"
        timestamp = f"{datetime.now():%Y-%m-%dT%H%M%S.%f}"
        self.log_path = self.state_directory / f"log/{timestamp}.parcelwise.log"
        self.tracker = JobTracker(self._record_slurm_job_name)
        # --debug runs a debugger, which needs the standard streams.
        self.is_passed_through = options.dryrun or options.debug
        self.studies: list[str] = []
        self.is_interrupted = False

    def execute(self, parser: ArgumentParser) -> None:
        options, execute_workflow = self.options, DAGApi.execute_workflow
        options.nocolor |= not (options.verbose or self.is_passed_through)
        _check_writable(self.state_directory, "Run elsewhere; the data can stay where they are.")
        if not self.is_passed_through:
            _check_writable(self.results_directory, "Run elsewhere, or change its permissions.")
        _check_writable(Path(get_appdirs().user_cache_dir), "Set XDG_CACHE_HOME to another one.")
        if options.unlock:
            (self.state_directory / RECORD_NAME).unlink(missing_ok=True)

        # Only Snakemake knows which of its options run jobs, so intercept the call that does.
        def execute_with_setup(api: DAGApi, **settings: Any) -> None:
            if not self.is_passed_through:
                self._set_up(stack)
                config = api.workflow_api.config_settings.overwrite_config
                self.studies = list(map(str, config["studies"]))
            execute_workflow(api, **settings)

        with ExitStack() as stack:
            stack.enter_context(replace_attribute(DAGApi, "execute_workflow", execute_with_setup))
            is_successful = args_to_api(options, parser)
        if self.is_interrupted:
            raise KeyboardInterrupt
        is_captured = self.log_path.exists()
        if is_captured and self._find_log_lines("Removed stale outputs"):
            print("Removed stale outputs; the log lists them.", file=sys.stderr)
        if not is_successful:
            if is_captured:
                self._print_failure()
            sys.exit(1)
        if self.studies:
            self._print_results()

    def _set_up(self, stack: ExitStack) -> None:
        try:
            if not self.options.nolock:
                stack.enter_context(lock_run(self.state_directory))
            stack.enter_context(self._track_events())
            if not self.options.verbose:
                self.log_path.parent.mkdir(parents=True, exist_ok=True)
                print(f"Log: {self.log_path}", file=sys.stderr)
                stack.enter_context(capture_output(self.log_path, self.tracker))
            if self.fork_client:
                stack.enter_context(fork_scripts(self.fork_client))
        except (InputError, OSError) as error:
            # Snakemake would catch any `Exception`, and print its traceback.
            sys.exit(format_failure(error))

    @contextmanager
    def _track_events(self) -> Iterator[None]:
        """Observe log records, and Ctrl-C, which Snakemake reports like a failed job."""

        def handle_interrupt(*_: Any) -> None:
            self.is_interrupted = True
            raise KeyboardInterrupt

        # Snakemake resets the handlers of its logger, but not those of that logger's parent.
        logger, handler = logging.getLogger("snakemake"), signal.getsignal(signal.SIGINT)
        logger.addHandler(self.tracker)
        signal.signal(signal.SIGINT, handler if handler == signal.SIG_IGN else handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            logger.removeHandler(self.tracker)

    def _record_slurm_job_name(self, job_name: str) -> None:
        if not self.options.nolock:
            record_slurm_job_name(self.state_directory, job_name)

    def _find_log_lines(self, pattern: str) -> list[str]:
        with self.log_path.open(encoding="utf-8", errors="replace") as log:
            return [line for line in log if re.match(pattern, line)]

    def _list_causes(self) -> list[str]:
        rules = ", ".join(dict.fromkeys(self.tracker.failed_rules))
        errors = [error for error in self.tracker.errors if not _GENERIC_ERRORS.search(error)]
        if not rules:
            return errors
        problems = self.results_directory / "logs/problems.txt"
        if problems.exists() and (text := problems.read_text("utf-8", "replace")):
            return text.split("\n\n")
        # A job cannot write that file if the disk is full, or if it is killed or fails to start.
        messages = self._find_log_lines(r"Error: |Error in study ")
        return messages or [f"Error: a job of {rules} failed.", *errors]

    def _print_failure(self) -> None:
        print(format_causes(self._list_causes()) or "Error: the run was stopped.", file=sys.stderr)
        if (self.results_directory / "index.html").exists():
            print("results/index.html is still that of an earlier run.", file=sys.stderr)

    def _print_results(self) -> None:
        directory, targets = self.results_directory, self.options.targets or ["report"]
        lines = format_scores(directory, self.studies) if {"scores", "report"} & {*targets} else []
        report = directory / "index.html"
        if "report" in targets and report.exists():
            lines += [*format_warnings(directory, self.studies), f"Report: {report}"]
        else:
            lines.append(f"Results: {directory}")
        print("\n".join(lines))
