"""stomp.py over TLS, against a broker with a KMC."""

import json

import pytest
import stomp
from stomp_client import Client, take


@pytest.fixture
def broker(start_broker, monkeypatch):
    broker = start_broker("stomps://127.0.0.1:0", flags=["--kmc", "embedded", "--name", "gate"])
    monkeypatch.setenv("TIDINGS_IDENTITY", str(broker.data / "admin.identity"))
    return broker


@pytest.fixture
def authority(broker, tmp_path):
    path = tmp_path / "authority.pem"
    path.write_text(json.loads(broker.run("identity", "anchor"))["authority"])
    return str(path)


def test_a_token_sends_to_a_sealed_topic_and_reads_it(broker, authority, tmp_path):
    broker.run("topic", "create", "pay", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "pay/**", "--subscribe")
    broker.run("identity", "new", "ada", "--out", tmp_path / "ada.identity")
    broker.run("grant", "ada", "pay/acme/**", "--publish", "--subscribe")
    token = broker.run("token", "new", "ada").decode().strip()
    client = Client(broker, "1.2", credentials=("ada", token), authority=authority)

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


def test_a_wrong_passcode_is_refused(broker, authority):
    connection = stomp.Connection12([broker.address("stomps")])
    connection.set_ssl([broker.address("stomps")], ca_certs=authority)
    with pytest.raises(stomp.exception.ConnectFailedException):
        connection.connect("admin", "guess", wait=True)
