"""Services that the broker applies, by stomp.py against the real broker."""

import gzip
import json
from xml.etree import ElementTree

import pytest
from stomp_client import LISTENER, Client, every_version, take


@pytest.fixture
def broker(start_broker):
    return start_broker(LISTENER)


@every_version
def test_a_bundle_is_one_document_with_one_acknowledgement(broker, version):
    client = Client(broker, version)
    for number in range(3):
        client.send("/queue/alarms", f'<?xml version="1.0"?><alarm xmlns="urn:a" n="{number}"/>')
    client.subscribe("/queue/alarms", ack="client", headers={"bundle": "count=3,time=1h", "activemq.prefetchSize": 1})

    bundle = client.message()
    assert [it.get("n") for it in ElementTree.fromstring(bundle.body).iter("{urn:a}alarm")] == ["0", "1", "2"]
    client.judge("ack", bundle)
    assert json.loads(broker.run("durable", "show", "queue:alarms", "--json"))["lag"] == 0


def test_a_thin_client_gets_the_latest_of_some_nodes_as_json(broker):
    client = Client(broker, "1.2")
    for van, speed in [(1, 10), (2, 20), (1, 30)]:
        client.send("/topic/vans", f'<van xmlns="urn:v" id="{van}"><speed>{speed}</speed><route>A2</route></van>')
    services = {
        "latest-by": "/*/@id",
        "select": 'declare namespace v="urn:v"; number(/v:van/v:speed)',
        "as-json": "true",
    }
    client.subscribe("/topic/vans", headers=services)

    assert [float(json.loads(client.message().body)) for _ in range(2)] == [20, 30]
    client.send("/topic/vans", '<van xmlns="urn:v" id="2"><speed>40</speed></van>')
    assert float(json.loads(client.message().body)) == 40


def test_a_bad_value_names_its_header(broker):
    client = Client(broker, "1.2")
    client.stomp.subscribe("/topic/vans", id="1", buffer="time=soon")
    assert "`buffer`" in take(client.answers).headers["message"]


def test_a_bundle_is_compressed_as_a_whole(broker):
    client = Client(broker, "1.2")
    client.subscribe("/topic/alarms", bundle="count=50,time=1h", compress="gzip")
    for number in range(50):
        client.send("/topic/alarms", f'<alarm n="{number}"/>')

    bundle = client.message()
    assert (bundle.headers["content-encoding"], bundle.headers["content-type"]) == ("gzip", "application/xml")
    assert len(list(ElementTree.fromstring(gzip.decompress(bundle.body)).iter("alarm"))) == 50
