"""Starts real brokers, from the binary that TIDINGS_BIN names, for other people's clients."""

import os
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

# Otherwise stomp.py looks this host's name up when it is imported.
os.environ["STOMP_SKIP_HOSTNAME_SCAN"] = "1"

PATIENCE_SECONDS = 30


@dataclass
class Broker:
    binary: str
    urls: list[str]
    data: Path
    process: subprocess.Popen

    def url(self, scheme):
        return next(url for url in self.urls if urlsplit(url).scheme == scheme)

    def address(self, scheme):
        url = urlsplit(self.url(scheme))
        return url.hostname, url.port

    def run(self, *arguments, stdin=b""):
        """Runs a client command of `tidings` against this broker, and returns its output."""
        done = subprocess.run(
            [self.binary, *arguments, "--url", self.url("tcp")],
            input=stdin,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout


@pytest.fixture(scope="session")
def binary():
    if path := os.environ.get("TIDINGS_BIN"):
        return path
    is_required = os.environ.get("TIDINGS_TEST_TOOLS") == "required"
    give_up = pytest.fail if is_required else pytest.skip
    return give_up("set TIDINGS_BIN to the tidings binary")


@pytest.fixture
def start_broker(binary, tmp_path):
    """A function that starts a broker on the given URLs and a native port. Each must stop cleanly.

    With `killing`, that broker gets SIGKILL first, and the new one takes over its data.
    """
    processes, killed = [], []

    def start(*urls, killing=None, flags=()):
        if killing:
            killing.process.kill()
            killing.process.wait(PATIENCE_SECONDS)
            killed.append(killing.process)
        data = killing.data if killing else tmp_path / f"data-{len(processes)}"
        command = [binary, "serve", "--data", data, *flags]
        for url in ("tcp://127.0.0.1:0", *urls):
            command += ["--listen", url]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        listening = []
        while (line := process.stdout.readline()).startswith("listening "):
            listening.append(line.split()[1])
        watchdog.cancel()
        assert line == "ready\n"
        return Broker(binary, listening, data, process)

    yield start
    for process in processes:
        process.terminate()
    try:
        assert all(it.wait(PATIENCE_SECONDS) == 0 for it in processes if it not in killed)
    finally:
        for process in processes:
            process.kill()
            process.stdout.close()
