"""A running broker, and the programs that tests need."""

import json
import os
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

PATIENCE_SECONDS = 30
ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT.parent / "shared" / "cases"


def give_up(reason):
    """Skips the test, or fails it where all tools should have been installed."""
    (pytest.fail if os.environ.get("TIDINGS_TEST_TOOLS") == "required" else pytest.skip)(reason)


def need(program):
    """The path of a program."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    return shutil.which(program, path=path) or give_up(f"{program} is not installed")


def until(condition):
    """Asks until the answer is true, for states that nobody announces, and returns it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.05)
    return answer


@dataclass
class Broker:
    binary: str
    urls: list[str]
    data: Path
    process: subprocess.Popen
    flags: tuple = ()
    is_killed: bool = False

    @classmethod
    def start(cls, binary, urls, data, flags):
        command = [binary, "serve", "--data", data, *flags]
        for url in urls:
            command += ["--listen", url]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        listening = []
        while (line := process.stdout.readline()).startswith("listening "):
            listening.append(line.split()[1])
        watchdog.cancel()
        assert line == "ready\n"
        return cls(binary, listening, data, process, tuple(flags))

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

    def kill(self):
        self.is_killed = True
        self.process.kill()
        self.process.wait(PATIENCE_SECONDS)

    @property
    def authority(self):
        """With a KMC: the file of the certificate authority."""
        path = self.data.parent / "authority.pem"
        path.write_text(json.loads(self.run("identity", "anchor"))["authority"])
        return str(path)

    def identity(self, name):
        """With a KMC: the file of an identity, which is made if it is new."""
        path = self.data.parent / f"{name}.identity"
        if not path.exists():
            self.run("identity", "new", name, "--out", path)
        return path

    def token(self, name, *grant):
        """With a KMC: a new token of an identity, after a grant to it if one is given."""
        self.identity(name)
        if grant:
            self.run("grant", name, *grant)
        return self.run("token", "new", name).decode().strip()
