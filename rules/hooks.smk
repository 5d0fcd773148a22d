# What happens before the first job and after the last.

import logging
from contextlib import contextmanager, nullcontext, suppress
from uuid import uuid4

from snakemake.settings.enums import RerunTrigger

from parcelwise.core.files import open_atomic_output
from parcelwise.pipeline.failures import PROBLEMS_FILE, format_failure
from parcelwise.pipeline.outputs.cache import invalidate_entries
from parcelwise.pipeline.outputs.cleanup import synchronize_outputs
from parcelwise.pipeline.outputs.tables import update_tables

REPORT_FILE = RESULTS_DIRECTORY / "index.html"
STATE_DIRECTORY = Path(".snakemake/parcelwise")
# Snakemake stores the fingerprint of each job in `.snakemake`. A shared ID ties it to the results.
RESULTS_ID_FILE = Path("results/logs/record.txt")
METADATA_ID_FILE = Path(".snakemake/parcelwise_record.txt")
# By rule, the cache entries of a model that forcing the rule recomputes.
CACHE_PATTERNS = {
    "fit_glm": ["betas/*"],
    "build_split_tree": ["trees/*"],
    "train_model": ["fits/{model}/[0-9]*", "trees/*"],
    "train_network": ["fits/{model}/[0-9]*"],
    "refit_model": ["fits/{model}/.refit"],
    "refit_network": ["fits/{model}/.refit"],
    "permute_labels": ["fits/{model}/.permutations/*"],
    "permute_on_gpu": ["fits/{model}/.permutations/*"],
    "write_maps": ["fits/.patterns"],
    "decode_regions": ["fits/.regions"],
}


def read_id(path):
    return path.read_text() if path.exists() else None


def write_project_id():
    project_id = read_id(METADATA_ID_FILE) or uuid4().hex
    # On a full disk, the first job reports the error.
    with suppress(OSError):
        for path in (METADATA_ID_FILE, RESULTS_ID_FILE):
            if not path.exists():
                with open_atomic_output(path) as temporary_path:
                    temporary_path.write_text(project_id)


def check_project_id():
    """Without its metadata, Snakemake would treat any existing output as current."""
    if read_id(RESULTS_ID_FILE) not in (None, read_id(METADATA_ID_FILE)):
        sys.exit(
            "Error: results/ belongs to another .snakemake directory, which records the settings "
            "of each result. Copy that hidden directory here too, or move results/ elsewhere to "
            "recompute everything."
        )


def invalidate_forced_entries():
    """With --forceall or --forcerun, a job must not reuse its cached folds."""
    for job in workflow.dag.needrun_jobs():
        is_forced = job.rule in workflow.dag.forcerules
        for pattern in CACHE_PATTERNS.get(job.rule.name, []) * is_forced:
            for model in get_job_models(job.wildcards) or [None]:
                directory = RESULTS_DIRECTORY / job.wildcards.study
                invalidate_entries(directory, pattern.format(model=model))


def print_report_path():
    if REPORT_FILE.exists():
        print(f"Report: {REPORT_FILE.resolve()}", file=sys.stderr)


def print_problems():
    """End with the errors of the jobs, which Snakemake's output would otherwise obscure."""
    if REPORT_FILE.exists():
        print(f"\n{REPORT_FILE} is still that of an earlier run.", file=sys.stderr)
    if PROBLEMS_FILE.exists():
        for problem in dict.fromkeys(filter(None, PROBLEMS_FILE.read_text("utf-8").split("\n\n"))):
            print(f"\n{problem}", file=sys.stderr)


@contextmanager
def synchronize_results(executor_plugin):
    if executor_plugin.common_settings.touch_exec:
        policy = "accept"
    else:
        policy = "remove" if RerunTrigger.PARAMS in workflow.rerun_triggers else "keep"
    expected = {name: plan.fingerprints.outputs for name, plan in PLANS.items()}
    with synchronize_outputs(RESULTS_DIRECTORY, STATE_DIRECTORY, expected, policy):
        for plan in PLANS.values():
            update_tables(plan, policy)
        yield


def add_cleanup(execute):
    """`onstart` comes after the jobs are planned, and not at all if there are none.

    Snakemake calls `execute` only for runs and dry runs: not for --unlock, --lint or --report.
    """

    def execute_with_cleanup(executor_plugin, **arguments):
        # The targets are unknown while the Snakefile is parsed.
        if set(workflow.dag_settings.targets) - {"table"} == {"mask"}:
            workflow.ruleorder("build_mask", "build_matrix")
        is_dry_run = executor_plugin.common_settings.dryrun_exec
        try:
            with nullcontext() if is_dry_run else synchronize_results(executor_plugin):
                return execute(executor_plugin=executor_plugin, **arguments)
        except (InputError, OSError) as error:
            sys.exit(format_failure(error))

    return execute_with_cleanup


if workflow.is_main_process:
    # On a full disk, each message to Snakemake's log file would print a traceback.
    logging.raiseExceptions = False
    check_project_id()
    workflow.execute = add_cleanup(workflow.execute)


onstart:
    PROBLEMS_FILE.unlink(missing_ok=True)
    write_project_id()
    invalidate_forced_entries()


onsuccess:
    print_report_path()


onerror:
    print_problems()
