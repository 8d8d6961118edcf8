"""stomp.py against the real broker, in every version of STOMP."""

import gzip
import json

import pytest
from stomp_client import CONNECTIONS, LISTENER, Client, since_1_1, take


@pytest.fixture(params=CONNECTIONS)
def version(request):
    return request.param


@pytest.fixture
def broker(start_broker):
    return start_broker(LISTENER)


@pytest.fixture
def client(broker, version):
    client = Client(broker, version)
    yield client
    client.stomp.transport.disconnect_socket()


def test_a_binary_body_and_its_headers_come_back(client):
    body = bytes(range(256)) * 300
    client.subscribe("/topic/darwin.pushport-v16")
    client.send("/topic/darwin.pushport-v16", body, content_type="a/b", at="12:30")
    message = client.message()
    assert message.body == body
    assert message.headers.pop("message-id")
    assert message.headers.pop("timestamp").isdigit()
    assert message.headers == {
        "destination": "/topic/darwin.pushport-v16",
        "subscription": "1",
        "content-length": str(len(body)),
        "content-type": "a/b",
        "position": "1",
        "at": "12:30",
    }


@since_1_1
def test_escaped_headers_come_back(client):
    client.subscribe("/topic/t", name="a:b")
    client.send("/topic/t", "", note="a:b\nc\\d ")
    headers = client.message().headers
    assert (headers["subscription"], headers["note"]) == ("a:b", "a:b\nc\\d ")


def test_selectors_give_each_subscription_its_share(client):
    xpath = """XPATH 'declare namespace p="urn:x"; /p:alarm[@level = ''major'']'"""
    client.subscribe("/topic/t/**", name="sql", selector="age > 18")
    client.subscribe("/topic/t/**", name="xpath", selector=xpath)
    alarm = '<n1:alarm xmlns:n1="urn:x" level="{}"/>'.format
    client.send("/topic/t/1", alarm("minor"), age=9)
    client.send("/topic/t/2", alarm("minor"), age=21)
    client.send("/topic/t/3", gzip.compress(alarm("major").encode()), age=9)
    received = [client.message().headers for _ in range(2)]
    assert {(it["subscription"], it["destination"]) for it in received} == {
        ("sql", "/topic/t/2"),
        ("xpath", "/topic/t/3"),
    }


def test_a_faulty_selector_gets_an_error(client):
    client.stomp.subscribe("/topic/t", id="1", selector="XPATH '/p:a'", receipt="r")
    assert "prefix" in client.answer("ERROR", "r").headers["message"]


def test_malformed_xml_gets_an_error(client):
    client.stomp.send("/topic/t", "<a>", content_type="text/xml", receipt="r")
    assert "not well-formed" in client.answer("ERROR", "r").headers["message"]


def test_acknowledging_and_unsubscribing(client):
    client.subscribe("/topic/t/a", name="a", ack="client")
    client.subscribe("/topic/t/b", name="b")
    client.send("/topic/t/a", "first")
    client.judge("ack", client.message())
    client.confirm("unsubscribe", id="a")
    client.send("/topic/t/a", "unwanted")
    client.send("/topic/t/b", "last")
    assert client.message().body == b"last"


@since_1_1
def test_heart_beats_keep_a_quiet_connection(broker, version):
    client = Client(broker, version, heartbeats=(500, 500))
    # Eight of the broker's beats outlast the silence that either side would allow.
    for _ in range(8):
        take(client.beats)
    client.send("/topic/t", "still here")
    client.stomp.disconnect()


def test_messages_cross_from_the_command_line(broker, client):
    client.subscribe("/topic/alarms/*", selector="level > 3")
    broker.run("pub", "alarms/leeds", "-", "-H", "level:=2", stdin=b"<low/>")
    arguments = ["alarms/york", "-", "-H", "level:=5", "--id", "a-7"]
    broker.run("pub", *arguments, stdin=b"<high/>")
    message = client.message()
    assert message.body == b"<high/>"
    expected = {
        "destination": "/topic/alarms/york",
        "message-id": "a-7",
        "position": "2",
        "content-type": "application/xml",
        "level": "5",
    }
    assert expected.items() <= message.headers.items()


def test_messages_cross_to_the_command_line(broker, client):
    client.subscribe("/topic/alarms/*")
    client.send("/topic/alarms/york", "<alarm/>", level=5)
    client.stomp.send("/topic/alarms/hull", "<last/>", level=6)
    client.stomp.disconnect(receipt="bye")
    client.answer("RECEIPT", "bye")
    arguments = ["alarms/*", "--from", "start", "--where", "level > 3", "--count", "2"]
    first, last = map(json.loads, broker.run("sub", *arguments, "--json").splitlines())
    assert (first["path"], first["body"]) == ("alarms/york", "<alarm/>")
    assert first["headers"] == {"level": "5"}
    assert first["id"] == client.message().headers["message-id"]
    assert last["body"] == "<last/>"


def test_a_mounted_listener_reads_activemq_names(start_broker, version):
    broker = start_broker("stomp://127.0.0.1:0?mount=fleet&separator=.")
    client = Client(broker, version)
    client.subscribe("/topic/uk.>")
    broker.run("pub", "fleet/uk/york/7", "-", stdin=b"<van/>")
    assert client.message().headers["destination"] == "/topic/uk.york.7"
    client.stomp.disconnect()
