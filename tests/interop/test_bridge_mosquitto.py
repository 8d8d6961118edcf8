"""Bridges to and from a real Mosquitto."""

import signal
import subprocess

import pytest
from bridges import first_of_each, numbered, publish, received, shows, stored
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from peers import Paho, Relay, certify, free_port
from rig import need, until

pytest_plugins = ["bridge_fixtures"]

both_versions = pytest.mark.parametrize("version", ["5", "3.1.1"])


def properties(**values):
    made = Properties(PacketTypes.PUBLISH)
    for name, value in values.items():
        setattr(made, name, value)
    return made


def test_a_message_goes_there_and_back_as_it_was(mosquitto, start_broker, start_bridge):
    broker, body = start_broker(), bytes(range(256))
    start_bridge(broker, "--source", mosquitto.url("sensors/+/#"), "--to", "site/a")
    start_bridge(broker, "--from", "site/a/**", "--target", mosquitto.url("back/%23"))
    user = [("n", "5"), ("tidings-types", '{"n":"integer"}')]
    sent = properties(UserProperty=user, ContentType="x/y", CorrelationData=b"c", MessageExpiryInterval=3600)

    with Paho(mosquitto, "back/#") as client:
        client.publish("sensors/7/a*b", body, properties=sent)
        back = client.message()

    [here] = received(broker, "site/**", 1)
    assert (here["path"], here["body"], here["headers"]["n"]) == ("site/a/7/a\\*b", body, 5)
    assert (back.topic, back.payload, back.qos) == ("back/7/a*b", body, 1)
    assert (back.properties.ContentType, back.properties.CorrelationData) == ("x/y", b"c")
    assert set(user) <= set(back.properties.UserProperty)
    assert 0 < back.properties.MessageExpiryInterval <= 3600


@both_versions
def test_a_ring_delivers_once_at_each_broker(version, start_mosquitto, start_broker, start_bridge):
    peers, brokers = [start_mosquitto(), start_mosquitto()], [start_broker(), start_broker()]
    urls = [peer.url(f"ring/#?version={version}") for peer in peers]
    bridges = []
    for broker, source, target in zip(brokers, urls, reversed(urls), strict=True):
        bridges.append(start_bridge(broker, "--source", source, "--to", "ring"))
        bridges.append(start_bridge(broker, "--from", "ring/**", "--target", target))

    with Paho(peers[0], "#") as first, Paho(peers[1], "#") as second:
        # The same payload everywhere, and twice, so that nothing can be told by its content.
        for client, broker in zip((first, second), brokers, strict=True):
            client.publish("ring/x", b"same", b"same")
            publish(broker, "ring/x", b"same", b"same")
        for bridge in bridges:
            bridge.shows(forwarded=6, looped=2)
        first.publish("ring/x", b"end")
        for client in (first, second):
            assert [client.message().payload for _ in range(9)] == [b"same"] * 8 + [b"end"]
    for broker in brokers:
        assert [it["body"] for it in received(broker, "ring/**", 9)] == [b"same"] * 8 + [b"end"]


@both_versions
def test_a_source_keeps_what_the_bridge_is_not_there_for(version, mosquitto, start_broker, restart, start_bridge):
    broker, bodies = start_broker(), numbered(900)
    flags = ["--source", mosquitto.url(f"kept?version={version}"), "--to", "kept"]
    with Paho(mosquitto) as client:
        client.publish("kept", bodies[0], retain=True)
        bridge = start_bridge(broker, *flags)
        client.publish("kept", *bodies[1:300])
        bridge.stop()
        client.publish("kept", *bodies[300:600])
    mosquitto.stop()
    bridge = start_bridge(broker, *flags, awaiting="cannot connect")
    mosquitto.start()
    bridge.says("connected")
    broker = restart(broker)
    assert [it["body"] for it in received(broker, "kept", 600)] == bodies[:600]

    with Paho(mosquitto) as client:
        client.publish("kept", *bodies[600:])
    bridge.kill()
    start_bridge(broker, *flags)
    until(lambda: first_of_each(stored(broker, "kept")) == bodies)


@both_versions
def test_a_repeat_after_a_crash_is_not_stored_again(version, mosquitto, start_broker, start_bridge):
    broker, bodies = start_broker(), [b"same"] * 15
    with Relay(mosquitto) as relay, Paho(mosquitto) as client:
        flags = ["--source", relay.url(f"again?version={version}"), "--to", "again"]
        bridge = start_bridge(broker, *flags)
        relay.is_deaf = True
        client.publish("again", *bodies)
        bridge.shows(forwarded=15)
        bridge.kill()
        relay.is_deaf = False

        bridge = start_bridge(broker, *flags)
        client.publish("again", *bodies)

        bridge.shows(duplicates=15, forwarded=15)
    assert stored(broker, "again") == bodies * 2


@pytest.mark.parametrize("answer", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_a_broker_without_5_is_spoken_to_in_3_1_1(answer, mosquitto, start_broker, start_bridge):
    broker = start_broker()
    with Relay(mosquitto, answer_to_5=answer) as older:
        inbound = start_bridge(broker, "--source", older.url("old"), "--to", "in")
        outbound = start_bridge(broker, "--from", "out", "--target", older.url("old"))
        publish(broker, "out", *numbered(30))
        for bridge in (inbound, outbound):
            bridge.shows(protocol="MQTT 3.1.1", forwarded=30)
    assert stored(broker, "in") == numbered(30)


def test_what_a_source_retains_after_losing_its_session_is_stored(mosquitto, start_broker, start_bridge):
    broker, flags = start_broker(), ["--source", mosquitto.url("lamp?version=3.1.1"), "--to", "lamp"]
    with Paho(mosquitto) as client:
        client.publish("lamp", b"on", retain=True)
        bridge = start_bridge(broker, *flags)
        client.publish("lamp", b"off", retain=True)
    bridge.shows(forwarded=2)
    bridge.stop()
    mosquitto.kill()
    mosquitto.start()
    with Paho(mosquitto) as client:
        client.publish("lamp", b"on", retain=True)

    start_bridge(broker, *flags).shows(forwarded=1)

    assert stored(broker, "lamp") == [b"on", b"off", b"on"]


def test_tidings_keeps_what_a_target_is_not_there_for(mosquitto, start_broker, start_bridge):
    broker = start_broker()
    flags = ["--from", "kept", "--where", "wanted", "--target", mosquitto.url("kept")]
    bridge = start_bridge(broker, *flags, awaiting="connected")
    mosquitto.kill()
    bridge.shows(state="connecting")
    publish(broker, "kept", b"unwanted")
    broker.run("pub", "kept", "--lines", "-H", "wanted:=true", stdin=b"\n".join(numbered(500)))
    bridge.kill()
    mosquitto.start()

    with Paho(mosquitto, "kept") as client:
        bridge = start_bridge(broker, *flags)
        assert [client.message().payload for _ in range(500)] == numbered(500)
    until(lambda: bridge.shows(forwarded=500)["lag"] == 0)


def test_a_source_that_freezes_is_given_up_and_dialled_again(mosquitto, start_broker, start_bridge):
    bridge = start_bridge(start_broker(), "--source", mosquitto.url("a"), "--to", "a", "--heartbeat", "1s")
    mosquitto.process.send_signal(signal.SIGSTOP)
    bridge.says("no answer")
    mosquitto.process.send_signal(signal.SIGCONT)
    bridge.shows(state="running", connections=2)


def test_what_either_side_refuses_is_a_dead_letter(start_mosquitto, start_broker, start_bridge):
    broker, peer = start_broker(), start_mosquitto("message_size_limit 100")
    inbound = start_bridge(broker, "--source", peer.url("in"), "--to", "in", "--name", "feed")
    start_bridge(broker, "--from", "out/**", "--target", peer.url("out/#"), "--dead-letter", "unsent")

    with Paho(peer, "out/#") as client:
        client.publish("in", b"<open>", b"<whole/>", properties=properties(ContentType="text/xml"))
        publish(broker, "out/c++", b"no topic")
        publish(broker, "out/a", b"x" * 200, b"small")
        assert client.message().payload == b"small"

    assert [it["body"] for it in received(broker, "unsent", 2)] == [b"no topic", b"x" * 200]
    [letter] = received(broker, "dead-letters/bridge:feed", 1)
    assert (letter["body"], letter["headers"]["dead-content-type"]) == (b"<open>", "text/xml")
    inbound.shows(forwarded=1, dead_letters=1)
    assert stored(broker, "in") == [b"<whole/>"]


def test_tls_and_a_password(start_mosquitto, start_broker, start_bridge, tmp_path):
    (certificate, key), users, port = certify(tmp_path), tmp_path / "users", free_port()
    subprocess.run([need("mosquitto_passwd"), "-c", "-b", users, "ada", "sesame"], check=True)
    tls = [f"listener {port} 127.0.0.1", f"certfile {certificate}", f"keyfile {key}"]
    peer, broker = start_mosquitto(f"password_file {users}", *tls), start_broker()
    url, password = f"mqtts://ada@127.0.0.1:{port}/safe", broker.data / "secrets" / "ada"
    password.parent.mkdir()
    password.write_text("wrong")

    start_bridge(broker, "--source", url, "--to", "safe", awaiting="certificate").stop()
    broker.run(
        "bridge", "create", "safe", "--source", f"{url}?ca={certificate}", "--to", "safe", "--password-file", "ada"
    )
    shows(broker, "safe", last_error=lambda error: error and "refuses the connection" in error)
    password.write_text("\ufeffsesame\r\n")
    assert "sesame" not in str(shows(broker, "safe", state="running"))

    with Paho(peer) as client:
        client.publish("safe", b"hello")
    assert received(broker, "safe", 1)[0]["body"] == b"hello"
