"""Qpid Proton, as an ordinary AMQP client."""

import contextlib
import json

import pytest
from rig import PATIENCE_SECONDS, give_up, until

try:
    from proton import ProtonException
    from proton.utils import BlockingConnection
except ImportError:
    BlockingConnection = None


@pytest.fixture
def connect(brokers):
    """A function that connects to a broker. The connections are closed before the brokers stop."""
    if not BlockingConnection:
        give_up("python-qpid-proton is not installed")
    made = []

    def connect_to(broker, scheme="amqp", **options):
        host, port = broker.address(scheme)
        made.append(BlockingConnection(f"{scheme}://{host}:{port}", timeout=PATIENCE_SECONDS, **options))
        return made[-1]

    yield connect_to
    for connection in made:
        with contextlib.suppress(ProtonException):
            connection.close()


def leader_and_follower(cloud, topic):
    """Of the brokers b1, b2 and b3."""
    name = until(lambda: json.loads(cloud[0].run("topic", "show", topic, "--json")).get("leader"))
    leader = int(name.removeprefix("b")) - 1
    return cloud[leader], cloud[(leader + 1) % len(cloud)]
