"""MQTT sessions across pulled cables, killed brokers and moves within a cloud."""

import contextlib
import socket

import pytest
from mqtt_rig import Cable, Client, both_versions, properties
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from rig import until

MQTT = "mqtt://127.0.0.1:0"
BODIES = [str(nth) for nth in range(200)]
PUBREC_SIZE = 4


@contextlib.contextmanager
def in_flight_both_ways(broker, version):
    """A publisher and a subscriber that each have 200 messages at QoS 2 in flight, whose cables have been pulled."""
    publisher, subscriber = Client("out", version, kept=True), Client("in", version, kept=True)
    with (
        contextlib.closing(Cable(broker.address("mqtt"))) as up,
        contextlib.closing(Cable(broker.address("mqtt"))) as down,
    ):
        subscriber.connect(down.address).subscribe("orders", qos=2)
        publisher.connect(up.address)
        up.loses, down.loses = "to the client", "to the broker"
        for body in BODIES:
            publisher.paho.publish("orders", body, qos=2)
        until(lambda: up.lost == down.lost == PUBREC_SIZE * len(BODIES))
        for cable, client in ((up, publisher), (down, subscriber)):
            cable.pull()
            client.await_end()
        yield publisher, subscriber


def assert_all_arrive_once(broker, publisher, subscriber):
    for client in (publisher, subscriber):
        assert client.connect(broker.address("mqtt")).session_present
    publisher.paho.publish("orders", "end", qos=2)
    assert subscriber.bodies(201) == [*BODIES, "end"]
    assert broker.run("replay", "orders").decode().split() == [*BODIES, "end"]


@both_versions
@pytest.mark.parametrize("is_killed", [False, True], ids=["cable", "kill"])
def test_two_hundred_messages_in_flight_at_qos_2_arrive_once(start_broker, restart, version, is_killed):
    broker = start_broker(MQTT)
    with in_flight_both_ways(broker, version) as clients:
        assert_all_arrive_once(restart(broker) if is_killed else broker, *clients)


def test_they_do_so_wherever_in_the_exchange_the_broker_is_killed(start_broker, restart):
    broker = start_broker(MQTT)
    publisher, subscriber = (Client(name, kept=True).connect(broker.address("mqtt")) for name in ("out", "in"))
    subscriber.subscribe("orders", qos=2)
    sent = [str(nth) for nth in range(600)]
    for start in range(0, 600, 200):
        for body in sent[start : start + 200]:
            publisher.paho.publish("orders", body, qos=2)
        until(lambda start=start: publisher.acks.qsize() > start)
        broker = restart(broker)
        for client in (publisher, subscriber):
            client.await_end()
            client.connect(broker.address("mqtt"))
    publisher.paho.publish("orders", "end", qos=2)
    assert subscriber.bodies(601) == [*sent, "end"]


def test_a_packet_id_and_a_will_outlive_the_broker(start_broker, restart):
    broker = start_broker(MQTT)
    watcher, dying = Client("watcher", kept=True), Client("dying")
    watcher.paho.manual_ack_set(True)
    watcher.connect(broker.address("mqtt")).subscribe("status/#")
    dying.paho.will_set("status/dying", "gone", qos=1)
    dying.connect(broker.address("mqtt")).publish("status/dying", "here")
    first = watcher.take()

    broker = restart(broker)
    watcher.await_end()
    again = watcher.connect(broker.address("mqtt")).take()
    assert (again.payload, again.mid, again.dup) == (b"here", first.mid, True)
    assert watcher.bodies(1) == ["gone"]


def test_sessions_move_within_a_cloud(start_cloud):
    first, second, third = start_cloud(MQTT)
    for topic in ("orders", "jobs"):
        first.run("topic", "create", topic, "--replicas", "3")
    displaced = Client("van").connect(third.address("mqtt"))
    worker = Client("van").connect(second.address("mqtt"))
    assert displaced.await_end() == "Session taken over"
    worker.subscribe("$share/g/jobs")
    worker.publish("jobs", "before", retain=True)
    assert worker.bodies(1) == ["before"]

    with in_flight_both_ways(first, MQTTv5) as clients:
        first.kill()
        until(lambda: is_served(third))
        assert_all_arrive_once(third, *clients)
    late = Client().connect(third.address("mqtt"))
    late.subscribe("jobs")
    late.publish("jobs", "after")
    assert late.bodies(2) == ["before", "after"]
    assert worker.bodies(1) == ["after"]


def is_served(broker):
    """Whether the cloud has chosen its new leaders."""
    return Client("probe", kept=True).try_connect(broker.address("mqtt")) == "Success"


def test_clients_of_the_other_brokers_notice_nothing_when_the_leader_dies(start_cloud):
    first, second, third = start_cloud(MQTT)
    first.run("topic", "create", "orders", "--replicas", "3")
    publisher = Client("out", kept=True).connect(second.address("mqtt"))
    subscriber = Client("in", kept=True).connect(third.address("mqtt"))
    subscriber.subscribe("orders", qos=2)
    for body in BODIES:
        publisher.paho.publish("orders", body, qos=2)
        if body == "100":
            until(publisher.acks.qsize)
            first.kill()
    assert subscriber.bodies(200) == BODIES
    assert publisher.ends.empty() and subscriber.ends.empty()


def test_a_cloud_publishes_the_wills_of_a_broker_that_dies(start_cloud):
    first, second, third = start_cloud(MQTT)
    second.run("topic", "create", "status", "--replicas", "3")
    watcher, dying = Client().connect(first.address("mqtt")), Client("dying")
    watcher.subscribe("status/#")
    dying.paho.will_set("status/dying", "gone", qos=1)
    dying.connect(third.address("mqtt"))
    third.kill()
    assert watcher.bodies(1) == ["gone"]


def test_a_will_is_published_and_a_session_ends_after_an_outage_in_which_they_were_left(start_cloud, restart, capfd):
    first, *others = start_cloud(MQTT)
    first.run("topic", "create", "status", "--replicas", "3")
    dying, leaving = Client("dying"), Client("leaving", kept=True).connect(first.address("mqtt"))
    dying.paho.will_set("status/dying", "gone", qos=1)
    dying.connect(first.address("mqtt"))
    for broker in others:
        broker.kill()
    until(lambda: not is_served(first))

    leaving.paho.disconnect(properties=properties(PacketTypes.DISCONNECT, SessionExpiryInterval=0))
    leaving.await_end()
    dying.paho.socket().shutdown(socket.SHUT_RDWR)
    log = []
    until(lambda: log.append(capfd.readouterr().err) or "".join(log).count("could not be stored") == 2)
    for broker in others:
        restart(broker)
    until(lambda: is_served(first))
    assert until(lambda: first.run("replay", "status/**")) == b"gone\n"
    until(lambda: log.append(capfd.readouterr().err) or "".join(log).count("no longer waits to be stored") == 2)
    assert not leaving.connect(first.address("mqtt")).session_present
