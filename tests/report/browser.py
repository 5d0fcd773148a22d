"""A headless Chromium, driven through the DevTools protocol on a pipe."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from itertools import count

FLAGS = [
    *("headless", "remote-debugging-pipe", "no-first-run", "disable-sync", "disable-quic"),
    *("disable-background-networking", "disable-component-update", "no-proxy-server"),
    # Back then loads the page again, as it does whenever the cache has dropped it.
    "disable-back-forward-cache",
    # Software WebGL, for the surface viewer alone.
    *("disable-accelerated-2d-canvas", "disable-gpu-compositing", "disable-gpu-rasterization"),
    *("use-angle=swiftshader", "enable-unsafe-swiftshader"),
]


class Page:
    def __init__(self, process):
        self._process, self._ids, self._buffer, self._session = process, count(1), b"", {}
        self.errors = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        self.send("Runtime.enable")

    def _read_message(self):
        while b"\0" not in self._buffer:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium exited"
            self._buffer += chunk
        message, self._buffer = self._buffer.split(b"\0", 1)
        return json.loads(message)

    def send(self, method, **parameters):
        request = {"id": next(self._ids), "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read_message()).get("id") != request["id"]:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
        return message.get("result", {})

    def evaluate(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply.get("result", {}).get("value")

    def wait_until(self, expression, timeout=60):
        deadline = time.monotonic() + timeout
        while not self.evaluate(expression):
            assert time.monotonic() < deadline and not self.errors, (expression, self.errors)
            time.sleep(0.05)

    def wait_for_viewers(self):
        self.wait_until(
            "document.readyState == 'complete' && document.querySelector('.viewer')"
            "&& !document.querySelector('.viewer:not([aria-busy=false])')"
        )

    def open_report(self, url, width=1100):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self.send("Page.navigate", url=url)
        self.wait_for_viewers()


@contextmanager
def open_page(profile_directory):
    flags = [*FLAGS, f"user-data-dir={profile_directory}"] + ["no-sandbox"] * (os.geteuid() == 0)
    # Chromium reads commands from descriptor 3, and replies on descriptor 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "chromium"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, *(f"--{flag}" for flag in flags)], **pipes) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
