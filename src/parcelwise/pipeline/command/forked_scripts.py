"""Sending Snakemake's local script jobs to the fork server."""

import subprocess
from contextlib import AbstractContextManager

from snakemake.script import PythonScript
from snakemake_interface_common.exceptions import WorkflowError

from parcelwise.core.processes import THREAD_VARIABLES
from parcelwise.pipeline.command.fork_client import ForkClient
from parcelwise.pipeline.command.fork_server import SUCCESS
from parcelwise.pipeline.command.processes import replace_attribute


def fork_scripts(client: ForkClient) -> AbstractContextManager[None]:
    """Within the block, scripts that would run in this interpreter's environment are forked."""
    execute_script = PythonScript.execute_script

    def execute_forked(job: PythonScript, script: str, edit: bool = False) -> None:
        is_isolated = job.conda_env or job.container_img or job.env_modules or job.shadow_dir
        if is_isolated or not client.is_running:
            execute_script(job, script, edit)
            return
        environment = dict.fromkeys(THREAD_VARIABLES, str(job.threads))
        environment["TMPDIR"] = job.resources.tmpdir
        if not (status := client.run_script(script, environment)):
            raise WorkflowError("The job was killed. If memory ran out, use fewer `--cores`.")
        if status != SUCCESS:
            raise subprocess.CalledProcessError(1, script)

    return replace_attribute(PythonScript, "execute_script", execute_forked)
