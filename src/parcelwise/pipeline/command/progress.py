"""Tracking Snakemake's jobs, and showing progress bars while its output goes to a log file."""

__lazy_modules__ = ["tqdm"]

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import RLock
from typing import Any, TextIO

from snakemake_interface_logger_plugins.common import LogEvent
from tqdm import tqdm

from parcelwise.pipeline.command.processes import call_periodically, redirect_descriptor

_REFRESH_SECONDS = 0.25
_BAR_FORMAT = "Jobs: {percentage:3.0f}%|{bar:20}| {n}/{total_fmt} [{elapsed}] {desc}"


class JobTracker(logging.Handler):
    """The state of a run, from Snakemake's log records."""

    def __init__(self, on_slurm_job_name: Callable[[str], None]) -> None:
        super().__init__()
        self.on_slurm_job_name = on_slurm_job_name
        self.finished_count = self.total_count = 0
        self.running_rules: dict[int, str] = {}
        self.failed_rules: list[str] = []
        self.errors: list[str] = []

    def emit(self, record: Any) -> None:
        match getattr(record, "event", None):
            case LogEvent.RUN_INFO if hasattr(record, "stats"):
                self.total_count = record.stats["total"]
            case LogEvent.PROGRESS:
                self.finished_count, self.total_count = record.done, record.total
            case LogEvent.JOB_INFO:
                self.running_rules[record.jobid] = record.rule_name
            case LogEvent.JOB_FINISHED:
                self.running_rules.pop(record.job_id, None)
            case LogEvent.JOB_ERROR:
                self.running_rules.pop(record.jobid, None)
                self.failed_rules.append(record.rule_name)
                self.errors += filter(None, [record.rule_msg])
            case _ if record.levelno >= logging.ERROR:
                self.errors.append(record.getMessage())
            case _ if match := re.fullmatch(r"SLURM run ID: (\S+)", str(record.msg)):
                self.on_slurm_job_name(match[1])


@contextmanager
def capture_output(log_path: Path, tracker: JobTracker) -> Iterator[None]:
    """Append the output of Snakemake and its jobs to ``log_path``. On a terminal, show progress."""
    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("ab"))
        if os.isatty(2):
            terminal = stack.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
            stack.enter_context(_show_progress(terminal, log_path, tracker))
        for descriptor in (1, 2):
            stack.enter_context(redirect_descriptor(descriptor, log))
        yield


@contextmanager
def _show_progress(terminal: TextIO, log_path: Path, tracker: JobTracker) -> Iterator[None]:
    """Show one bar of all jobs, and below it the latest bar that a job wrote to the log."""
    # The default lock would start a process of `multiprocessing`.
    tqdm.set_lock(RLock())
    options: dict[str, Any] = {"file": terminal, "leave": False, "dynamic_ncols": True}
    with (
        log_path.open(errors="replace", newline="") as log,
        tqdm(bar_format=_BAR_FORMAT, **options) as jobs_bar,
        tqdm(bar_format="{desc}", **options) as detail_bar,
    ):

        def refresh_bars() -> None:
            jobs_bar.n, jobs_bar.total = tracker.finished_count, tracker.total_count or None
            jobs_bar.set_description_str(", ".join(sorted(set(tracker.running_rules.values()))))
            # tqdm starts each update with a carriage return, and ends the last with a newline.
            if updates := re.findall(r"\r([^\r\n]+)(\n?)", log.read()):
                text, newline = updates[-1]
                detail_bar.set_description_str("" if newline else text)

        with call_periodically(refresh_bars, _REFRESH_SECONDS):
            yield
