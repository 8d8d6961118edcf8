"""The command, and bridges between two Tidings clouds."""

import subprocess

import pytest
from bridges import numbered, publish, received, shows, statuses, stored
from rig import PATIENCE_SECONDS, until

pytest_plugins = ["bridge_fixtures"]

STOMP = "stomp://127.0.0.1:0"
SCHEMA = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="n" type="integer"/></schema>'


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("", "either --source URL and --to PATH"),
        ("--source amqp://me:hunter2@127.0.0.1/x --to x", "stomp://HOST/topic/NAME"),
        ("--source mqtt://127.0.0.1/x --to x --xpath /a", "go with --from"),
        ("--from x --target mqtt://127.0.0.1/x --xpath /a[", "column"),
        ("--source mqtt://127.0.0.1/x --to x --password-env NO_SUCH", "NO_SUCH is not set"),
        ("create x --source mqtt://me:hunter2@127.0.0.1/x --to x", "--password-file"),
        ("create x --source mqtt://127.0.0.1/x --to x --password-file ../admin.identity", "without a folder"),
        ("create x --source mqtt://127.0.0.1/x --to x --password-env HOME", "TIDINGS_BRIDGE_"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_dialled(binary, flags, remedy):
    command = [binary, "bridge", *flags.split(), "--url", "tcp://127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert (done.returncode, remedy in done.stderr, "hunter2" in done.stderr) == (2, True, False), done.stderr


@pytest.mark.parametrize("flag", ["--source", "--target"])
@pytest.mark.parametrize(("scheme", "destination"), [("stomp", "/topic/shared/**"), ("mqtt", "/shared/#")])
def test_two_clouds_that_each_bridge_to_the_other(flag, scheme, destination, start_broker):
    brokers = [start_broker(f"{scheme}://127.0.0.1:0") for _ in range(2)]
    for here, there in (brokers, reversed(brokers)):
        url = there.url(scheme) + destination
        local = ["--to", "shared"] if flag == "--source" else ["--from", "shared/**"]
        here.run("bridge", "create", "link", flag, url, *local)
        shows(here, "link", state="running")

    for number, broker in enumerate(brokers):
        broker.run("pub", f"shared/{number}", "-H", f"n:={number}", stdin=b"<a/>")

    for broker in brokers:
        shows(broker, "link", forwarded=1, looped=1)
    for broker in brokers:
        messages = sorted((it["path"], it["headers"]["n"]) for it in received(broker, "shared/**", 2))
        assert (messages, len(stored(broker, "shared/**"))) == ([("shared/0", 0), ("shared/1", 1)], 2)


def test_a_target_that_hangs_up_on_labels_gets_messages_without(start_broker, start_bridge):
    here, there = start_broker(), start_broker("mqtt://127.0.0.1:0")
    bridge = start_bridge(here, "--from", "a", "--target", there.url("mqtt") + "/a?version=3.1.1")
    publish(here, "a", *numbered(20))
    bridge.says("hangs up on labels")
    bridge.shows(forwarded=20, dead_letters=0)
    assert stored(there, "a") == numbered(20)


def test_a_schema_on_either_side_makes_dead_letters(start_broker, tmp_path):
    here, there, schema = start_broker(), start_broker(STOMP), tmp_path / "n.xsd"
    schema.write_text(SCHEMA)
    for broker in (here, there):
        broker.run("topic", "create", "strict", "--schema", schema)
    here.run("bridge", "create", "out", "--from", "loose", "--target", there.url("stomp") + "/topic/strict")
    here.run("bridge", "create", "in", "--source", there.url("stomp") + "/queue/any", "--to", "strict")
    shows(here, "in", state="running")

    for broker, path in ((here, "loose"), (there, "any")):
        publish(broker, path, b"<n>0</n>", b"<n>no</n>", *numbered(1, 50))

    for broker, name in ((there, "out"), (here, "in")):
        shows(here, name, forwarded=50, dead_letters=1)
        assert stored(broker, "strict") == numbered(50)
        assert received(here, f"dead-letters/bridge:{name}", 1)[0]["body"] == b"<n>no</n>"


def test_a_feed_waits_for_a_grant_and_can_be_sealed(start_broker, start_secure, start_bridge, monkeypatch):
    there, here = start_broker(STOMP), start_secure()
    here.run("topic", "create", "secret", "--mode", "sealed")
    here.run("grant", here.identity("ada").stem, "other", "--publish")
    source = ["--source", there.url("stomp") + "/topic/plain", "--to", "secret"]
    bridge = start_bridge(here, *source, "--identity", here.identity("ada"))
    with monkeypatch.context() as anonymous:
        anonymous.delenv("TIDINGS_IDENTITY")
        publish(there, "plain", *numbered(20))
    assert bridge.shows(state="blocked", forwarded=0)["owner"] == "ada"
    assert here.run("bridge", "status", "--json", "--identity", here.identity("eve")) == b""

    here.run("grant", "ada", "secret", "--publish")

    bridge.shows(state="running", forwarded=20)
    assert stored(here, "secret") == numbered(20)


def test_one_in_the_foreground_shows_at_every_broker_while_it_runs(start_cloud, start_bridge):
    first, second, _ = start_cloud(STOMP)
    bridge = start_bridge(first, "--from", "a", "--target", first.url("stomp") + "/topic/b")
    assert shows(second, bridge.name, state="running")["client"]
    assert bridge.name in second.run("bridge", "status").decode()
    bridge.stop()
    until(lambda: not statuses(second))


def test_apply_makes_bridges_match_a_file(start_broker):
    broker = start_broker(STOMP)
    url = broker.url("stomp")
    file = f'[topics.a]\n[bridges.copy]\nfrom = "a"\nxpath = "/n"\ntarget = "{url}/topic/b"\n'

    def apply(text, *flags):
        return broker.run("apply", "-", *flags, stdin=text.encode()).decode().splitlines()

    assert apply(file) == ["create topic a", "create bridge copy"]
    assert apply(file, "--prune") == []
    publish(broker, "a", b"<other/>", b"<n/>")
    assert received(broker, "b", 1)[0]["body"] == b"<n/>"
    assert apply(file + 'heartbeat = "3s"') == ["change bridge copy: heartbeat none -> 3s"]
    renamed = "[topics.b]\n" + file.replace("copy", "twin")
    assert apply(renamed, "--prune") == ["create bridge twin", "delete bridge copy"]
    assert list(statuses(broker)) == ["twin"]
