"""curl, requests and the Prometheus client against the HTTP API."""

import gzip
import json
import socket
import subprocess

import pytest
from http_client import HTTP, Api
from manual import run_page
from prometheus_client import parser
from prometheus_client.openmetrics import parser as open_parser
from rig import PATIENCE_SECONDS, need, until

ALARM = '<?xml version="1.0"?>\r\n<alarm level="5">Überlast</alarm>\r\n'


@pytest.fixture
def broker(start_broker):
    return start_broker(HTTP)


def curl_command(broker, path, *flags):
    return [
        need("curl"),
        "-sS",
        "--noproxy",
        "*",
        "--max-time",
        str(PATIENCE_SECONDS),
        *flags,
        broker.url("http") + path,
    ]


def curl(broker, path, *flags, stdin=b""):
    return subprocess.run(curl_command(broker, path, *flags), input=stdin, capture_output=True, check=True).stdout


def samples(families):
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def test_the_manuals_examples(broker, tmp_path):
    need("curl")
    run_page("http.md", broker, tmp_path)


def test_curl_publishes_files_as_they_were_saved_and_gets_the_lines_of_the_command(broker):
    files = [ALARM.encode(), ALARM.encode("utf-8-sig"), ALARM.encode("utf-16"), gzip.compress(ALARM.encode())]
    command = curl_command(
        broker, "/v1/subscribe/alarms/**", "-NG", "-d", "count=4", "--data-urlencode", "xpath=/alarm[@level > 3]"
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE) as subscriber:
        assert subscriber.stdout.readline() == b": subscribed\n"
        curl(broker, "/v1/publish/alarms/x", "-d", '<alarm level="1"/>')
        for nth, file in enumerate(files):
            receipt = curl(broker, f"/v1/publish/alarms/x?id={nth}&H=n:={nth}", "--data-binary", "@-", stdin=file)
            assert json.loads(receipt)["position"] == nth + 2
            assert curl(broker, f"/v1/messages/{nth}/body") == file
        events = [line.removeprefix(b"data: ") for line in subscriber.stdout if line.startswith(b"data: ")]
    assert subscriber.returncode == 0
    assert b"".join(events) == broker.run("replay", "alarms/**", "--from", "2", "--json")
    assert b"".join(events) == curl(broker, "/v1/replay/alarms/**?from=2")


def test_a_body_that_is_too_large_is_refused_unread_and_its_sender_hears_why(broker):
    with socket.create_connection(broker.address("http"), PATIENCE_SECONDS) as connection:
        connection.sendall(b"POST /v1/publish/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"
    large = b"x" * (17 << 20)
    assert b"limits.message_size" in curl(broker, "/v1/publish/t", "--data-binary", "@-", stdin=large)
    assert Api(broker).send("POST", "/v1/publish/t", large).status_code == 413


def test_a_client_that_goes_leaves_no_subscription_and_no_waiting_pull(broker):
    api = Api(broker)
    for request in (b"GET /v1/subscribe/t", b"POST /v1/pull/t?group=g&wait=1m"):
        with socket.create_connection(broker.address("http"), PATIENCE_SECONDS) as connection:
            connection.sendall(request + b" HTTP/1.1\r\nHost: localhost\r\n\r\n")
            until(lambda: api.ok("GET", "/v1/subscriptions"))
        until(lambda: not api.ok("GET", "/v1/subscriptions"))


def test_streams_and_pulls_outlast_the_time_for_a_handshake(start_broker):
    broker = start_broker(HTTP, flags=["--set", "limits.handshake_time=500ms"])
    calls = 6 * [["/v1/subscribe/t?idle=1500ms"], ["/v1/pull/t?queue&wait=1500ms", "-XPOST"]]
    clients = [subprocess.Popen(curl_command(broker, *call), stdout=subprocess.DEVNULL) for call in calls]
    assert [client.wait() for client in clients] == [0] * len(calls)


def test_a_subscriber_that_does_not_read_holds_up_neither_others_nor_the_brokers_stop(broker):
    stalled, reading, api = Api(broker).subscribe("t"), Api(broker).subscribe("t?where=last"), Api(broker)
    for _ in range(24):
        api.publish("t", b"\xff" * (1 << 20))
    api.publish("t?H=last:=true", "last")
    assert reading.next()["position"] == 25
    broker.process.terminate()
    assert broker.process.wait(PATIENCE_SECONDS) == 0
    stalled.answer.close()


def test_an_acknowledgement_holds_after_the_broker_was_killed(broker, restart):
    Api(broker).publish("jobs?queue&lines", "1\n2")
    first = Api(broker).pull("jobs?queue")
    api = Api(restart(broker))
    api.ack(first)
    assert [message["body"] for message in api.pull("jobs?queue&count=2")] == ["2"]


def test_a_request_is_answered_by_the_command(broker):
    command = [broker.binary, "reply", "upper", "--exec", "tr a-z A-Z", "--url", broker.url("tcp")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as responder:
        try:
            until(lambda: Api(broker).ok("GET", "/v1/subscriptions"))
            assert curl(broker, "/v1/request/upper", "-d", "<ask/>") == b"<ASK/>"
        finally:
            responder.terminate()


def test_a_webhook_is_made_over_http_and_its_calls_are_publishes(broker):
    api, url = Api(broker), f"{broker.url('http')}/v1/publish/copies"
    events = api.subscribe("copies")
    assert api.send("PUT", "/v1/webhooks/copy", json={"pattern": "t", "url": url}).status_code == 403
    assert api.ok("PUT", "/v1/destinations", params={"url": url}) == [url]
    assert api.ok("PUT", "/v1/webhooks/copy", json={"pattern": "t", "url": url})["secret"]
    api.publish("t?H=orderId:=7&H=note=5%25 été", "<order/>")
    copy = events.next()
    assert (copy["body"], copy["headers"]) == ("<order/>", {"orderId": 7, "note": "5% été"})
    until(lambda: 'tidings_webhook_delivered_total{webhook="copy"} 1' in api.send("GET", "/metrics").text)
    api.ok("DELETE", "/v1/webhooks/copy")
    assert api.ok("GET", "/v1/webhooks") == []


def test_a_bridge_is_declared_replaced_and_deleted_over_http(broker, start_broker):
    upstream, api = start_broker(HTTP, "stomp://127.0.0.1:0"), Api(broker)
    events, bridge = api.subscribe("feed/**"), {"source": f"{upstream.url('stomp')}/queue/trains", "to": "feed"}
    Api(upstream).publish("trains?queue", "<train/>")
    assert api.send("PUT", "/v1/bridges/rail", json=bridge).status_code == 201
    assert events.next()["body"] == "<train/>"
    until(lambda: 'tidings_bridge_forwarded_total{bridge="rail"} 1' in api.send("GET", "/metrics").text)
    bridge["silence_ms"] = 60_000
    assert api.ok("PUT", "/v1/bridges/rail/definition", json=bridge)["bridge"] == bridge
    api.ok("DELETE", "/v1/bridges/rail")
    assert api.ok("GET", "/v1/bridges") == []


def test_prometheus_reads_both_formats(broker):
    api, odd = Api(broker), 'a "b" \\ é'
    broker.run("durable", "create", "audit", f"{odd}/**", "--xpath", "/a")
    broker.run("pub", odd, "--lines", "--raw", stdin=b"<a/>\nwords\n<a/>")
    until(lambda: 'tidings_connections{protocol="native"} 0' in api.send("GET", "/metrics").text)
    plain = api.send("GET", "/metrics")
    modern = api.send("GET", "/metrics", headers={"Accept": "application/openmetrics-text;version=1.0.0,*/*;q=0.1"})
    for answer, reader, kind in [(plain, parser, "text/plain"), (modern, open_parser, "application/openmetrics-text")]:
        found = samples(reader.text_string_to_metric_families(answer.text))
        assert answer.headers["Content-Type"].startswith(kind)
        assert found["tidings_messages_published_total", "native"] == 3
        assert found["tidings_topic_messages", odd] == 3
        assert found["tidings_topic_not_xml_total", odd] == 1
        assert found["tidings_durable_lag", "audit"] == 2
    assert api.ok("GET", "/healthz") == {"status": "ok"}


def test_a_listeners_path_is_in_the_document(start_broker):
    assert Api(start_broker(f"{HTTP}/bus")).ok("GET", "/openapi.json")["servers"] == [{"url": "/bus"}]


def test_in_a_cloud_streams_and_pulls_go_on_at_any_broker_when_the_leader_dies(start_cloud):
    cloud = start_cloud(HTTP)
    Api(cloud[0]).ok("PUT", "/v1/topics/jobs", json={"replicas": 3})
    name = until(lambda: Api(cloud[0]).ok("GET", "/v1/topics/jobs")["leader"])
    leader = cloud.pop(int(name[1]) - 1)
    one, other = map(Api, cloud)

    events = Api(leader).subscribe("**")
    one.publish("jobs?queue&lines", "1\n2\n3")
    assert events.next()["body"] == "1"
    first, second = one.pull("jobs?queue"), Api(leader).pull("jobs?queue")
    assert [first[0]["body"], second[0]["body"]] == ["1", "2"]
    leader.kill()

    one.ack(first)
    other.ack(second)
    other.publish("jobs?id=4", "4")
    resumed = other.subscribe("**", events.id)
    assert [resumed.next()["body"] for _ in range(3)] == ["2", "3", "4"]
    assert [one.pull("jobs?queue")[0]["body"] for _ in range(2)] == ["3", "4"]
    until(lambda: f'tidings_broker_up{{broker="{name}"}} 0' in one.send("GET", "/metrics").text)
