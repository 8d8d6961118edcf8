"""Paho and Mosquitto's clients against the MQTT gateway of one broker."""

import json
import subprocess

import paho.mqtt.client as mqtt
import pytest
from manual import run_page
from mqtt_rig import Client, both_versions
from rig import PATIENCE_SECONDS, need

MQTT = "mqtt://127.0.0.1:0"


@pytest.fixture
def broker(start_broker):
    return start_broker(MQTT, "http://127.0.0.1:0")


def test_the_examples_in_the_manual(broker, tmp_path):
    need("mosquitto_pub")
    run_page("mqtt.md", broker, tmp_path)


@both_versions
@pytest.mark.parametrize(("transport", "scheme"), [("tcp", "mqtt"), ("websockets", "http")])
def test_each_qos_and_a_large_body_arrive_as_sent(broker, version, transport, scheme):
    client = Client(version=version, transport=transport).connect(broker.address(scheme))
    assert client.subscribe("/a/+/#", qos=2) == "Granted QoS 2"
    for qos, body in enumerate([b"", b"\0\xff", bytes(range(256)) * 2000]):
        client.publish("/a//*", body, qos)
        message = client.take()
        assert (message.topic, message.qos, message.payload) == ("/a//*", qos, body)


@pytest.mark.parametrize("version", ["31", "311", "5"])
def test_mosquittos_clients_keep_a_session_and_a_retained_message(broker, version):
    def run(program, *arguments):
        command = [need(program), "-V", version, "-h", "127.0.0.1", "-p", str(broker.address("mqtt")[1]), *arguments]
        return subprocess.run(command, capture_output=True, check=True, text=True, timeout=PATIENCE_SECONDS).stdout

    session = ["mosquitto_sub", "-c", "-i", "away", "-q", "2", "-t", "a/#"]
    run(*session, "-E")
    for qos in "12":
        run("mosquitto_pub", "-t", "a/b", "-q", qos, "-m", f"at {qos}")
    assert run(*session, "-C", "2", "-F", "%t %q %p") == "a/b 1 at 1\na/b 2 at 2\n"
    run("mosquitto_pub", "-t", "state", "-r", "-q", "1", "-m", "on")
    assert run("mosquitto_sub", "-t", "state", "-C", "1", "-F", "%r %p") == "1 on\n"


def test_messages_pass_between_mqtt_and_the_native_protocol(start_broker):
    broker = start_broker(f"{MQTT}?mount=fleet")
    client = Client().connect(broker.address("mqtt"))
    client.subscribe("+/alarm", xpath="/alarm[@level > 3]", where="n = 5")
    for level in (1, 5):
        broker.run("pub", "fleet/van-7/alarm", "-H", "n:=5", stdin=f'<alarm level="{level}"/>'.encode())
    message = client.take()
    assert (message.topic, message.qos, message.payload) == ("van-7/alarm", 1, b'<alarm level="5"/>')
    assert message.properties.ContentType == "application/xml"

    client.publish("van-7/echo", message.payload, UserProperty=message.properties.UserProperty)
    assert json.loads(broker.run("replay", "fleet/van-7/echo", "--json"))["headers"] == {"n": 5}


class TestWithKmc:
    @pytest.fixture
    def broker(self, start_secure):
        return start_secure("mqtts://127.0.0.1:0")

    @staticmethod
    def client(broker, login, token, **options):
        client = Client(**options)
        client.paho.tls_set(broker.authority)
        client.paho.username_pw_set(login, token)
        return client

    def test_a_token_logs_in_over_tls_and_is_held_to_its_grants(self, broker):
        token, address = broker.token("ada", "pay/**", "--publish", "--subscribe"), broker.address("mqtts")
        for version in (mqtt.MQTTv311, mqtt.MQTTv5):
            refused = self.client(broker, "ada", "wrong", version=version).try_connect(address)
            assert refused == "Bad user name or password"
        willing = self.client(broker, "ada", token)
        willing.paho.will_set("elsewhere", "gone")
        assert willing.try_connect(address) == "Not authorized"

        ada = self.client(broker, "", token, name="same", kept=True).connect(address)
        assert (ada.subscribe("secret/#"), ada.publish("secret/a", "")) == ("Not authorized", "Not authorized")
        assert (ada.subscribe("#"), ada.subscribe("$share/g/pay/jobs")) == ("Granted QoS 1", "Granted QoS 1")
        bob = self.client(broker, "bob", broker.token("bob", "pay/**", "--publish"), name="same", kept=True)
        assert not bob.connect(address).session_present
        assert ada.publish("pay/1", "own") == "Success" and ada.bodies(1) == ["own"]

        ada.leave()
        broker.run("pub", "secret/a", stdin=b"<secret/>")
        bob.publish("pay/jobs", "job")
        assert ada.connect(address).bodies(2) == ["job", "job"]
        broker.run("identity", "revoke", "ada")
        assert ada.await_end() == "Not authorized"

    def test_a_message_for_a_topic_that_nobody_has_made_is_not_taken_for_stored(self, broker):
        token, address = broker.token("ada", "**", "--publish"), broker.address("mqtts")
        ada = self.client(broker, "ada", token).connect(address)
        assert ada.publish("unmade/a", "x") == "Topic name invalid"
        ada.publish("unmade/a", "x", qos=0)
        assert ada.await_end() == "Topic name invalid"
        older = self.client(broker, "ada", token, version=mqtt.MQTTv311).connect(address)
        older.paho.publish("unmade/a", "x", qos=1)
        older.await_end()
        assert older.acks.empty()

    def test_a_sealed_topic_is_served_and_its_will_reaches_no_disk_in_clear(self, broker):
        broker.run("topic", "create", "pay", "--mode", "sealed")
        broker.run("topic", "set", "pay", "--vouch")
        broker.run("grant", "gate", "pay/**", "--subscribe")
        token, address = broker.token("ada", "pay/**", "--publish", "--subscribe"), broker.address("mqtts")
        watcher = self.client(broker, "ada", token, name="watcher", kept=True).connect(address)
        watcher.subscribe("pay/#", qos=2, xpath="/secret")
        dying = self.client(broker, "ada", token, name="dying", kept=True)
        dying.paho.will_set("pay/status", "<secret>last words</secret>", qos=2)
        dying.connect(address).publish("pay/a", "<other/>", qos=2)
        self.client(broker, "ada", token, name="dying").connect(address)

        will = watcher.take()
        assert will.payload == b"<secret>last words</secret>"
        assert will.properties.UserProperty == [("tidings-publisher", "ada"), ("tidings-vouched-by", "gate")]
        logs = [path for path in (broker.data / "logs").rglob("*") if path.is_file()]
        assert logs and not any(b"last words" in path.read_bytes() for path in logs)
