"""Starting the fork server, and running scripts on it."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from parcelwise.core.processes import THREAD_VARIABLES, configure_allocator
from parcelwise.pipeline.command import fork_server


class ForkClient:
    """Owns a fork server, which starts to import at once. Call `close` to terminate it."""

    def __init__(self) -> None:
        configure_allocator()
        self._environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        self._connection, server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with server_end:
            descriptor = server_end.fileno()
            statement = f"import {fork_server.__name__} as s; s.serve_requests({descriptor})"
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-c", statement],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[descriptor],
                env=self._environment,
            )

    @property
    def is_running(self) -> bool:
        return self._server.poll() is None

    def run_script(self, script: str, environment: dict[str, str]) -> bytes:
        """Return the server's reply, which is empty if the script was killed.

        The script has this process's current directory, environment and standard streams.
        """
        changes = dict((os.environ | environment).items() - self._environment.items())
        request = {"script": script, "directory": str(Path.cwd()), "environment": changes}
        reply, job_end = socket.socketpair()
        with reply:
            with job_end:
                descriptors = [job_end.fileno(), *fork_server.STANDARD_DESCRIPTORS]
                socket.send_fds(self._connection, [json.dumps(request).encode()], descriptors)
            return reply.recv(1)

    def close(self) -> None:
        self._server.terminate()
        self._server.wait()
        self._connection.close()
