"""stomp.py over TLS, against a broker with a KMC."""

import json

import pytest
import stomp
from stomp_client import Client, take


@pytest.fixture
def broker(start_secure):
    return start_secure("stomps://127.0.0.1:0")


def test_a_token_sends_to_a_sealed_topic_and_reads_it(broker):
    broker.run("topic", "create", "pay", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "pay/**", "--subscribe")
    token = broker.token("ada", "pay/acme/**", "--publish", "--subscribe")
    client = Client(broker, "1.2", credentials=("ada", token), authority=broker.authority)

    client.subscribe("/topic/pay/**", selector="XPATH '/sum[. > 100]'")
    client.send("/topic/pay/acme", "<sum>1</sum>")
    client.send("/topic/pay/acme", "<sum>101</sum>", publisher="admin")
    message = client.message()
    assert message.body == b"<sum>101</sum>"
    assert (message.headers["publisher"], message.headers["vouched-by"]) == ("ada", "gate")
    stored = [json.loads(line) for line in broker.run("replay", "pay/**", "--json").splitlines()]
    assert [(it["publisher"], it["vouched_by"]) for it in stored] == [("ada", "gate")] * 2

    client.stomp.send("/topic/pay/zenith", "<sum>1</sum>")
    assert "no grant to publish" in take(client.answers).headers["message"]


def test_a_wrong_passcode_is_refused(broker):
    connection = stomp.Connection12([broker.address("stomps")])
    connection.set_ssl([broker.address("stomps")], ca_certs=broker.authority)
    with pytest.raises(stomp.exception.ConnectFailedException):
        connection.connect("admin", "guess", wait=True)
