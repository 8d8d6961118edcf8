"""Bridges to and from a real ActiveMQ."""

import contextlib
import gzip
import time

import pytest
from bridges import first_of_each, numbered, publish, received, shows, stored
from manual import run_page
from peers import Relay
from rig import CASES, need
from stomp_client import Client

pytest_plugins = ["bridge_fixtures"]

PORT = '<Pport xmlns="http://www.thalesgroup.com/rtti/PushPort/v16"><uR><TS rid="7">{}</TS></uR></Pport>'


@pytest.fixture
def connect(activemq):
    """A function that connects stomp.py to ActiveMQ. It sends text messages unless it is given a content-length."""
    clients = []

    def connect_one():
        clients.append(Client(activemq, "1.2", auto_content_length=False))
        return clients[-1]

    yield connect_one
    for client in clients:
        with contextlib.suppress(Exception):
            client.stomp.transport.disconnect_socket()


def send(client, destination, bodies, **headers):
    for body in bodies[:-1]:
        client.stomp.send(destination, body, persistent="true", **headers)
    client.send(destination, bodies[-1], persistent="true", **headers)


def test_a_message_goes_there_and_back_as_it_was(activemq, connect, start_broker, start_bridge):
    broker, client = start_broker(), connect()
    start_bridge(broker, "--source", activemq.url("topic/whole.>"), "--to", "whole")
    start_bridge(broker, "--from", "whole/**", "--target", activemq.url("queue/back.>"))
    client.subscribe("/queue/back.north.7")
    expires = str(int(time.time() + 3600) * 1000)
    headers = {"priority": "7", "expires": expires, "content-type": "text/x-odd", "correlation-id": "c", "n": "a:b\\"}
    bodies = [("text é\r\n".encode(), False), (b"bytes", True), (bytes(range(256)), True)]

    for body, is_bytes in bodies:
        client.send("/topic/whole.north.7", body, headers=headers | ({"content-length": len(body)} if is_bytes else {}))

    for (body, is_bytes), here in zip(bodies, received(broker, "whole/**", 3), strict=True):
        assert (here["path"], here["body"], here["headers"]["n"]) == ("whole/north/7", body, "a:b\\")
        back = client.message()
        assert (back.body, "content-length" in back.headers) == (body, is_bytes)
        assert (headers | {"persistent": "true"}).items() <= back.headers.items()


def test_tls_both_ways(activemq, start_broker, start_bridge):
    broker, url = start_broker(), f"stomps://127.0.0.1:{activemq.tls_port}/queue/safe"
    start_bridge(broker, "--source", url, "--to", "safe", awaiting="certificate").stop()
    url += f"?ca={activemq.certificate}"
    start_bridge(broker, "--from", "out", "--target", url)
    start_bridge(broker, "--source", url, "--to", "safe")

    publish(broker, "out", *numbered(20))

    assert [it["body"] for it in received(broker, "safe", 20)] == numbered(20)


def test_a_gzipped_feed_is_filtered_and_passed_on_byte_for_byte(activemq, connect, start_broker, start_bridge):
    broker, client = start_broker(), connect()
    documents = [PORT.format(it).encode() for it in ("<Location/>", "<LateReason>100</LateReason>")]
    documents += [path.read_bytes() for path in sorted((CASES / "documents" / "darwin").glob("*.xml"))]
    documents += [PORT.format("<LateReason>999</LateReason>").encode()]
    feed = [gzip.compress(document) for document in documents]
    start_bridge(broker, "--source", activemq.url("topic/darwin.pushport-v16"), "--to", "darwin")
    start_bridge(broker, "--from", "darwin", "--xpath", "//*:LateReason", "--target", activemq.url("topic/late"))
    client.subscribe("/topic/late")

    for body in feed:
        client.send("/topic/darwin.pushport-v16", body, headers={"content-length": len(body)})

    late = [body for body in feed if b"LateReason>" in gzip.decompress(body)]
    assert [client.message().body for _ in late] == late
    assert stored(broker, "darwin") == feed


def test_gaps_and_silence_are_reported_also_across_a_restart(activemq, connect, start_broker, start_bridge):
    broker, client = start_broker(), connect()
    flags = ["--source", activemq.url("topic/counted"), "--to", "counted", "--sequence-header", "PushPortSequence"]

    def count(*numbers):
        for number in numbers:
            send(client, "/topic/counted", [b"<a/>"], PushPortSequence=f"{number:07}")

    bridge = start_bridge(broker, *flags, "--silence", "200ms")
    bridge.says("silence")
    bridge.shows(state="silent")
    count(9_999_998, 9_999_999, 0, 3)
    assert "2 missing, from 1 to 2" in bridge.says("gap in PushPortSequence")
    bridge.shows(gaps=1, missing=2, sequence=3)
    bridge.stop()

    count(5)
    [gap] = start_bridge(broker, *flags).shows(state="running", sequence=5)["status"]["recent_gaps"]
    assert (gap["from"], gap["to"]) == (4, 4)


def test_bridges_both_ways_deliver_once_on_each_side(activemq, connect, start_broker, start_bridge):
    broker, client = start_broker(), connect()
    inbound = start_bridge(broker, "--source", activemq.url("topic/both"), "--to", "both")
    outbound = start_bridge(broker, "--from", "both", "--target", f"stomp://localhost:{activemq.port}/topic/both")
    client.subscribe("/topic/both")

    send(client, "/topic/both", [b"theirs"])
    publish(broker, "both", b"ours")

    inbound.shows(forwarded=1, looped=1)
    outbound.shows(forwarded=1, looped=1)
    client.send("/topic/both", b"end")
    assert [client.message().body for _ in range(3)] == [b"theirs", b"ours", b"end"]
    assert sorted(it["body"] for it in received(broker, "both", 3)) == [b"end", b"ours", b"theirs"]


def test_a_repeat_after_a_crash_is_not_stored_again(activemq, connect, start_broker, start_bridge):
    broker, bodies = start_broker(), [b"same"] * 15
    with Relay(activemq) as relay:
        flags = ["--source", relay.url("topic/again"), "--to", "again"]
        bridge = start_bridge(broker, *flags)
        relay.is_deaf = True
        send(connect(), "/topic/again", bodies)
        bridge.shows(forwarded=15)
        bridge.kill()
        relay.is_deaf = False

        bridge = start_bridge(broker, *flags)
        send(connect(), "/topic/again", bodies)

        bridge.shows(duplicates=15, forwarded=15)
    assert stored(broker, "again") == bodies * 2


def test_nothing_is_lost_whoever_is_killed(activemq, connect, start_broker, restart, start_bridge):
    broker, bodies = start_broker(), numbered(1200)
    inwards = ["--source", activemq.url("topic/killed"), "--to", "killed"]
    outwards = ["--from", "killed", "--target", activemq.url("queue/survived")]
    for flags in (inwards, outwards):
        start_bridge(broker, *flags).stop()

    send(connect(), "/topic/killed", bodies[:400])
    for flags in (inwards, outwards):
        start_bridge(broker, *flags, awaiting="connected").kill()
    inbound, outbound = start_bridge(broker, *inwards), start_bridge(broker, *outwards)
    send(connect(), "/topic/killed", bodies[400:800])
    broker = inbound.broker = outbound.broker = restart(broker)
    send(connect(), "/topic/killed", bodies[800:])
    activemq.kill()
    activemq.start()

    client, arrived = connect(), []
    client.subscribe("/queue/survived")
    while bodies[-1] not in arrived[-1:]:
        arrived.append(client.message().body)
    assert first_of_each(arrived) == bodies
    inbound.shows(state="running", connections=lambda count: count > 1)
    send(client, "/topic/killed", [b"end"])
    assert [it["body"] for it in received(broker, "killed", len(bodies) + 1)] == [*bodies, b"end"]


def test_another_broker_takes_a_declared_bridge_over(activemq, connect, start_cloud):
    cloud, client = dict(zip(("b1", "b2", "b3"), start_cloud(), strict=True)), connect()
    first = cloud["b1"]
    first.run("topic", "create", "moved", "--replicas", "3")
    source = ["--source", activemq.url("topic/moved"), "--to", "moved", "--sequence-header", "n"]
    first.run("bridge", "create", "feed", *source)
    first.run("bridge", "create", "copy", "--from", "moved", "--target", activemq.url("queue/copied"))
    runner = shows(first, "feed", state="running")["broker"]
    client.subscribe("/queue/copied")
    numbers = [*range(100), *range(103, 200)]

    for number in numbers:
        if number == 103:
            shows(first, "feed", sequence=99)
            cloud.pop(runner).kill()
        send(client, "/topic/moved", [b"%d" % number], n=number)

    survivor, bodies, arrived = next(iter(cloud.values())), [b"%d" % number for number in numbers], []
    while bodies[-1] not in arrived[-1:]:
        arrived.append(client.message().body)
    assert first_of_each(arrived) == bodies
    assert shows(survivor, "feed", sequence=199, gaps=1, missing=3)["broker"] in cloud
    assert stored(survivor, "moved") == bodies


def test_the_manual(activemq, mosquitto, start_broker, tmp_path):
    need("mosquitto_pub")
    run_page("bridges.md", start_broker(), tmp_path, ports={61613: activemq.port, 1883: mosquitto.port})
