"""Writing `samples.tsv` and `splits.tsv` before Snakemake plans its jobs.

Snakemake reruns every job downstream of one that it reruns. If a job rewrote `samples.tsv` for a
new column or a moved project, the study would be read and trained again.
"""

import os

from parcelwise.core.files import open_atomic_output
from parcelwise.core.tsv import write_tsv
from parcelwise.datasets.tables.table import read_table
from parcelwise.pipeline.jobs.betas import remove_outdated_betas
from parcelwise.pipeline.outputs.cleanup import OutdatedPolicy
from parcelwise.pipeline.plan import StudyPlan
from parcelwise.pipeline.preflight import plan_study_splits
from parcelwise.pipeline.schema import prefix_errors
from parcelwise.pipeline.stages import get_table_settings


def update_tables(plan: StudyPlan, policy: OutdatedPolicy) -> None:
    """Write the tables of a local study, or update the columns of a downloaded study's samples.

    The cleanup must have run: it deletes a `samples.tsv` whose rows have changed.
    """
    study, directory, fingerprint = plan.study, plan.directory, plan.fingerprints.table
    path, fingerprint_path = directory / "samples.tsv", directory / ".table_fingerprint"
    is_current = fingerprint_path.exists() and fingerprint_path.read_text() == fingerprint
    is_outdated, source_path = policy == "remove" and not is_current, directory / "source.tsv"
    if policy == "remove":
        remove_outdated_betas(directory, plan.run_batches)
    if plan.samples is not None:
        if not path.exists() or is_outdated:
            write_tsv(plan.samples, path)
        if not (directory / "splits.tsv").exists():
            write_tsv(plan_study_splits(study, plan.samples), directory / "splits.tsv")
    elif is_outdated and path.exists() and source_path.exists() and not study.simulation:
        status = path.stat()
        with prefix_errors(f"Study '{plan.name}'"):
            write_tsv(read_table(source_path, **get_table_settings(study)), path)
        # This file is an input of jobs, which a new mtime would rerun.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if policy != "keep" and not is_current:
        with open_atomic_output(fingerprint_path) as temporary_path:
            temporary_path.write_text(fingerprint)
