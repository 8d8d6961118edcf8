"""Fixtures for the tests of the Python package, which must be installed."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from rig import PATIENCE_SECONDS, give_up

SMALL_LIMIT = '[limits]\nmessage_size = "64KiB"\n'
# A background job inherits SIGINT as ignored.
PRELUDE = "import signal, tidings\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"

if not importlib.util.find_spec("tidings"):
    with contextlib.suppress(pytest.skip.Exception):
        give_up("the package tidings is not installed")
tidings = pytest.importorskip("tidings", reason="pip install ./client-sdk/python")


@pytest.fixture
def broker(start_broker, tmp_path, monkeypatch):
    """A broker at TIDINGS_URL, for which a body above 64 KiB is large."""
    (tmp_path / "tidings.toml").write_text(SMALL_LIMIT)
    started = start_broker(flags=["--config", tmp_path / "tidings.toml"])
    monkeypatch.setenv("TIDINGS_URL", started.url("tcp"))
    return started


@pytest.fixture
def client(broker):
    with tidings.connect() as connected:
        yield connected


@contextlib.contextmanager
def frozen(broker):
    """The broker keeps its connections, and answers nothing."""
    broker.process.send_signal(signal.SIGSTOP)
    os.waitpid(broker.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        broker.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def program(source, prelude=PRELUDE):
    """Another interpreter that runs the source, by default with `tidings` imported."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", prelude + textwrap.dedent(source)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    """Gives it a line, and returns the rest of its output and its errors."""
    output, errors = process.communicate("\n", PATIENCE_SECONDS)
    assert process.returncode == status, errors
    return output, errors


def take(stream, count=1):
    return [stream.receive(PATIENCE_SECONDS) for _ in range(count)]


def texts(stream):
    return [message.text for message in stream]
