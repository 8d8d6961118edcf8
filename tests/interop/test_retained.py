"""Retained messages and wills where the command, grants and keys meet them, through Mosquitto's clients."""

import json
import subprocess

import pytest
from rig import PATIENCE_SECONDS, need, until

MQTT = "mqtt://127.0.0.1:0"


def command(program, broker, *arguments):
    host, port = broker.address("mqtt")
    return [need(program), "-h", host, "-p", str(port), "-V", "5", "-q", "1", *arguments]


def run(program, broker, *arguments):
    done = subprocess.run(
        command(program, broker, *arguments), capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=True
    )
    return done.stdout.splitlines()


def retained(broker, count, *arguments):
    """The first messages of a subscription. A topic's come by path, so one that is left out shows in the others."""
    return run("mosquitto_sub", broker, "-F", "%r %t %p", "-C", str(count), *arguments)


def count(broker, topic):
    return json.loads(broker.run("topic", "show", topic, "--json"))["retained"]


def test_the_command_retains_and_removes_across_a_crash(start_broker, restart):
    broker = start_broker(MQTT)
    for path, body in [("home/attic", b"<c>5</c>"), ("home/hall", b"<c>19</c>"), ("home/attic", b"")]:
        broker.run("pub", path, "--retain", stdin=body)
    broker.run("pub", "home/hall", stdin=b"<c>0</c>")

    broker = restart(broker)
    assert count(broker, "home") == 1
    assert retained(broker, 1, "-t", "home/#") == ["1 home/hall <c>19</c>"]


@pytest.mark.parametrize("mode", ["signed", "sealed"])
def test_a_token_gets_them_in_plain_within_its_grants_and_filters(start_secure, mode):
    broker = start_secure(MQTT)
    broker.run("topic", "create", "pay", "--mode", mode, "--vouch")
    broker.run("grant", "gate", "pay/**", "--subscribe")
    ada = ["-u", "ada", "-P", broker.token("ada", "pay/own/**", "--publish", "--subscribe")]
    for path in ["pay/another", "pay/own/a", "pay/own/b", "pay/own/d"]:
        broker.run("pub", path, "--retain", stdin=b"<sum>500</sum>")
    broker.run("pub", "pay/own/a", "--retain", "--content-type", "text/xml")
    run("mosquitto_pub", broker, *ada, "-r", "-t", "pay/own/b", "-n")
    run("mosquitto_pub", broker, *ada, "-r", "-t", "pay/own/c", "-m", "<sum>1</sum>")

    assert count(broker, "pay") == 3
    assert retained(broker, 2, *ada, "-t", "pay/#") == ["1 pay/own/c <sum>1</sum>", "1 pay/own/d <sum>500</sum>"]
    large = ["-D", "subscribe", "user-property", "xpath", "/sum[. > 100]"]
    assert retained(broker, 1, *ada, "-t", "pay/#", *large) == ["1 pay/own/d <sum>500</sum>"]


def test_a_will_is_published_in_its_owners_name_after_a_crash(start_secure, restart):
    broker = start_secure(MQTT)
    broker.run("topic", "create", "fleet", "--mode", "signed", "--vouch")
    ada = ["-u", "ada", "-P", broker.token("ada", "fleet/**", "--publish", "--subscribe")]
    will = ["--will-topic", "fleet/van", "--will-payload", "gone", "--will-retain", "--will-qos", "1"]
    broker.run("pub", "fleet/depot", "--retain", stdin=b"<open/>")
    session = ["-i", "van", "-c", "-x", "60", "-t", "fleet/depot"]
    with subprocess.Popen(command("mosquitto_sub", broker, *ada, *will, *session), stdout=subprocess.PIPE) as van:
        van.stdout.readline()
        broker.kill()
        van.kill()

    broker = restart(broker)
    until(lambda: count(broker, "fleet") == 2)
    stored = json.loads(broker.run("replay", "fleet/van", "--json"))
    assert (stored["publisher"], stored["vouched_by"]) == ("ada", "gate")
