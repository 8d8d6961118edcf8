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
        connection = BlockingConnection(f"{scheme}://{host}:{port}", timeout=PATIENCE_SECONDS, **options)
        made.append((broker, connection))
        return connection

    yield connect_to
    # Proton would wait for a dead broker's answer.
    for connection in (connection for broker, connection in made if not broker.is_killed):
        with contextlib.suppress(ProtonException):
            connection.close()


def leader_and_follower(cloud, topic):
    """Of the brokers b1, b2 and b3."""
    name = until(lambda: json.loads(cloud[0].run("topic", "show", topic, "--json")).get("leader"))
    leader = int(name.removeprefix("b")) - 1
    return cloud[leader], cloud[(leader + 1) % len(cloud)]
