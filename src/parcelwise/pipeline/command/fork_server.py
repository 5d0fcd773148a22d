"""A process that imports the libraries once, and forks to run the script of each local job.

Otherwise imports take a third of a small study's run. It imports while it has no request, so a job
waits for at most one module.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_limits

SUCCESS, FAILURE = b"0", b"1"
STANDARD_DESCRIPTORS = 0, 1, 2
_MAX_REQUEST_BYTES = 2**18
# In the order in which a run needs them. None of them starts a thread.
_MODULES = [
    *("snakemake.iocontainers", "snakemake.logging", "numpy", "pandas", "nibabel"),
    *("scipy.special", "scipy.sparse", "scipy.ndimage", "parcelwise.datasets.preparation"),
    *("scipy.stats", "sklearn.base", "numba", "parcelwise.decoding.folds"),
    *("parcelwise.models.linear.fgl", "parcelwise.models.linear.linear", "jinja2"),
    *("matplotlib.figure", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf"),
    *("parcelwise.stats.summary", "parcelwise.report.study_figures", "parcelwise.report.page"),
]


def serve_requests(descriptor: int) -> None:
    """Run each script that arrives on the socket ``descriptor``, until it is closed."""
    gc.disable()
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=descriptor) as connection:
        job = _fork_on_request(connection, map(import_module, _MODULES))
    if job:
        signal.signal(signal.SIGINT, handler)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.enable()
        _run_script(*job)


def _fork_on_request(
    connection: socket.socket, imports: Iterator[object]
) -> tuple[dict[str, Any], int] | None:
    """Return a request and its reply descriptor in each child, and None in the server."""
    while True:
        while not select.select([connection], [], [], 0)[0] and next(imports, None):
            pass
        message, descriptors, *_ = socket.recv_fds(connection, _MAX_REQUEST_BYTES, 4)
        if not message:
            return None
        gc.freeze()
        reply_descriptor, *streams = descriptors
        if not os.fork():
            for stream, standard_descriptor in zip(streams, STANDARD_DESCRIPTORS, strict=True):
                os.dup2(stream, standard_descriptor)
                os.close(stream)
            return json.loads(message), reply_descriptor
        for descriptor in descriptors:
            os.close(descriptor)


def _run_script(request: dict[str, Any], reply_descriptor: int) -> None:
    """Reply after the script's exit handlers. A killed script sends nothing."""
    reply = bytearray(FAILURE)

    def send_reply() -> None:
        with suppress(OSError):
            sys.stdout.flush()
        os.write(reply_descriptor, reply)
        # Tearing down the modules would only take time from the next job.
        os._exit(int(reply))

    atexit.register(send_reply)
    os.set_inheritable(reply_descriptor, False)
    os.chdir(request["directory"])
    os.environ.update(request["environment"])
    threadpool_limits(int(os.environ["OMP_NUM_THREADS"]))
    runpy.run_path(request["script"], run_name="__main__")
    reply[:] = SUCCESS
