"""Starts real brokers, from the binary that TIDINGS_BIN names, for other people's clients."""

import os

import pytest
from rig import PATIENCE_SECONDS, Broker, give_up

# Otherwise stomp.py looks this host's name up when it is imported.
os.environ["STOMP_SKIP_HOSTNAME_SCAN"] = "1"


@pytest.fixture(scope="session")
def binary():
    return os.path.abspath(os.environ.get("TIDINGS_BIN") or give_up("set TIDINGS_BIN to the tidings binary"))


@pytest.fixture
def brokers():
    """All that a test has started. Each that it has not killed must stop cleanly."""
    started = []
    yield started
    for broker in started:
        broker.process.terminate()
    try:
        assert all(it.process.wait(PATIENCE_SECONDS) == 0 for it in started if not it.is_killed)
    finally:
        for broker in started:
            broker.process.kill()
            broker.process.stdout.close()


@pytest.fixture
def start_broker(binary, brokers, tmp_path):
    """A function that starts a broker on the given URLs and a native port.

    With `killing`, that broker gets SIGKILL first, and the new one takes over its data.
    """

    def start(*urls, killing=None, flags=()):
        if killing:
            killing.kill()
        data = killing.data if killing else tmp_path / f"data-{len(brokers)}"
        brokers.append(Broker.start(binary, ("tcp://127.0.0.1:0", *urls), data, flags))
        return brokers[-1]

    return start


@pytest.fixture
def restart(brokers):
    """A function that kills a broker, and starts it again on the same ports."""

    def start_again(broker):
        broker.kill()
        brokers.append(Broker.start(broker.binary, broker.urls, broker.data, broker.flags))
        return brokers[-1]

    return start_again


@pytest.fixture
def start_cloud(start_broker):
    """A function that starts the brokers b1, b2 and b3 as one cloud, each on the given URLs."""

    def start(*urls, flags=()):
        first = start_broker(*urls, flags=["--name", "b1", *flags])
        joining = ["--join", first.url("tcp"), *flags]
        return [first, *(start_broker(*urls, flags=["--name", name, *joining]) for name in ("b2", "b3"))]

    return start


@pytest.fixture
def start_secure(start_broker, monkeypatch):
    """A function that starts the broker `gate` with a KMC. Commands then run as its admin."""

    def start(*urls, flags=()):
        broker = start_broker(*urls, flags=["--kmc", "embedded", "--name", "gate", *flags])
        monkeypatch.setenv("TIDINGS_IDENTITY", str(broker.data / "admin.identity"))
        return broker

    return start
