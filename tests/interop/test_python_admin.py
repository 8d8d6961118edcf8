"""The Python package's admin API, and signed and sealed topics."""

import typing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from python_rig import broker as broker
from python_rig import client as client
from python_rig import take, texts, tidings
from rig import PATIENCE_SECONDS, until

XSD = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="n" type="int"/></schema>'
info = tidings.info


def described(answer, shape):
    """The answer, whose keys must be those that its type promises."""
    assert shape.__required_keys__ <= answer.keys() <= typing.get_type_hints(shape).keys()
    return answer


def test_topics_are_managed(client, tmp_path):
    admin = client.admin
    (tmp_path / "n.xsd").write_text(XSD, encoding="utf-16")

    topic = admin.create_topic("counts", keep="1h", max_size="16MiB", about="Tallies", schema=tmp_path / "n.xsd")

    assert (described(topic, info.Topic)["keep_ms"], topic["max_size"]) == (3_600_000, 16 << 20)
    assert admin.schema("counts") == {"n.xsd": XSD}
    with pytest.raises(tidings.Invalid):
        client.publish("counts", "<n>many</n>")
    with pytest.raises(tidings.Exists):
        admin.create_topic("counts")
    assert admin.set_topic("counts", schema={}, when_full="drop")["when_full"] == "drop"
    client.publish("counts", "<n>many</n>", id="m")
    assert admin.find("m") == {"topic": "counts", "position": 1}
    assert [[it["name"] for it in admin.topics(text)] for text in ("tallies", "other")] == [["counts"], []]
    admin.delete_topic("counts")
    with pytest.raises(tidings.NotFound):
        admin.topic("counts")


def test_durables_clients_and_the_cloud_are_managed(client, broker):
    admin = client.admin
    client.publish("t", "<a/>")

    durable = admin.create_durable("d", "t", xpath="/a", from_="start", group=True, expires="never", key_header="k")

    assert (described(durable, info.Durable)["expires_ms"], durable["key"]) == (0, {"header": "k"})
    assert admin.set_durable("d", max_attempts=2)["filters"] == {"xpath": ["/a"]}
    assert admin.set_durable("d", no_filters=True)["filters"] == {}
    assert admin.seek_durable("d", "now", dry_run=True) == [{"topic": "t", "from": 1, "to": 2}]
    assert [it["name"] for it in admin.durables()] == ["d"]
    admin.delete_durable("d")
    assert admin.durables() == []

    with tidings.connect(client_name="guest") as guest:
        subscription = guest.subscribe("t", xpath="/a")
        assert described(admin.client(guest.id), info.Client)["name"] == "guest"
        assert [described(it, info.Subscription) for it in admin.subscriptions()][0]["id"] == subscription.id
        assert admin.resend("t", deliver_to=subscription.id) == {"messages": 1, "missed": 0}
        assert texts(take(subscription)) == ["<a/>"]
        client.publish("t", "<b/>", id="b")
        findings = described(admin.why(subscription.id, id="b"), info.Diagnosis)["findings"]
        assert [described(it, info.Finding)["reason"] for it in findings] == ["filter"]
        admin.kick(guest.id)
        with pytest.raises(tidings.Closed):
            take(subscription)
    until(lambda: [it["id"] for it in admin.clients()] == [client.id])

    (member,) = described(admin.cloud(), info.Cloud)["brokers"]
    assert described(member, info.Broker)["name"] == client.broker
    assert [described(it, info.Candidate)["url"] for it in tidings.discover()] == [broker.url("tcp")]


def test_webhooks_are_managed(client):
    admin, posted = client.admin, []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        url, server.timeout = f"http://127.0.0.1:{server.server_port}/hooks", PATIENCE_SECONDS
        assert admin.allow_destination(url) == admin.destinations() == [url]
        made = described(admin.create_webhook("w", "t", url, xpath="/b", timeout="20s"), info.Webhook)
        client.publish("t", "<a/>")
        client.publish("t", "<b/>")
        server.handle_request()

        assert (posted, made["webhook"]["timeout_ms"]) == ([b"<b/>"], 20_000)
        assert admin.set_webhook("w", rotate_secret=True)["secret"] != made["secret"]
        assert admin.webhook("w")["webhook"]["filters"] == {"xpath": ["/b"]}
        admin.delete_webhook("w")
    assert admin.webhooks() == admin.disallow_destination(url) == []


def test_bridges_are_managed(client, start_broker):
    admin, source = client.admin, start_broker("stomp://127.0.0.1:0").url("stomp") + "/topic/feed"

    made = described(admin.create_bridge("b", source=source, to="feed", silence="1m"), info.Bridge)

    assert made["bridge"] == {"source": source, "to": "feed", "silence_ms": 60_000}
    admin.set_bridge("b", from_="out/**", target=source, where="n > 1")
    assert admin.bridge("b")["bridge"] == {"from": "out/**", "target": source, "filters": {"where": ["n > 1"]}}
    admin.delete_bridge("b")
    assert admin.bridges() == []


def test_sealed_topics_are_read_only_with_a_grant(start_secure, tmp_path):
    broker = start_secure()
    shop, bank, spy = (tmp_path / f"{name}.identity" for name in ("shop", "bank", "spy"))
    with tidings.connect(broker.url("tcp")) as root:
        for file in (shop, bank, spy):
            root.keys.new_identity(file.stem, file)
        root.admin.create_topic("pay", mode="sealed")
        root.admin.create_topic("news", mode="signed")
        for topic in ("pay", "news"):
            root.keys.grant("shop", f"{topic}/**", publish=True)
            root.keys.grant("bank", f"{topic}/**", subscribe=True, until="1h")

        with tidings.connect(identity=shop) as publisher, tidings.connect(identity=bank) as reader:
            large = reader.subscribe("pay/**", xpath="/pay/@sum > 100")
            for total in (5, 500):
                publisher.enqueue("pay/eu", f'<pay sum="{total}">confidential</pay>')
            publisher.flush()
            assert root.keys.rotate("pay") == 2
            publisher.publish("pay/eu", '<pay sum="900"/>')
            publisher.publish("news", "<in-the-open/>")

            assert [(it.publisher, it.position) for it in take(large, 2)] == [("shop", 2), ("shop", 3)]
            assert large.filtered_out == 1
            assert [(it.publisher, it.text) for it in reader.replay("news")] == [("shop", "<in-the-open/>")]
            with pytest.raises(tidings.Denied):
                reader.publish("pay/eu", "<pay/>")
        with tidings.connect(identity=spy) as outsider, pytest.raises(tidings.Denied):
            outsider.replay("pay/**")

    stored = b"".join(file.read_bytes() for file in broker.data.rglob("*") if file.is_file())
    assert b"in-the-open" in stored and b"confidential" not in stored


def test_identities_and_access_are_managed(start_secure, tmp_path):
    with tidings.connect(start_secure().url("tcp")) as root:
        keys = root.keys
        keys.invite("ada", tmp_path / "ada.invite", until="1h")
        with tidings.connect(identity=tmp_path / "ada.invite") as guest:
            guest.keys.accept(tmp_path / "ada.identity")
        with pytest.raises(tidings.Exists):
            keys.new_identity("ada", tmp_path / "twin.identity")
        assert not (tmp_path / "twin.identity").exists()

        with tidings.connect(identity=tmp_path / "ada.identity") as ada:
            wanted, unwanted = (ada.keys.ask_access(it, subscribe=True, why="work") for it in ("a/**", "b/**"))
            assert [described(it, info.AccessRequest)["id"] for it in keys.requests()] == [wanted, unwanted]
            keys.approve(wanted)
            keys.reject(unwanted)
            keys.add_to_team("ops", "ada")
            keys.set_quota("ada", rate=10)
            profile = described(ada.keys.whoami(), info.Profile)
        assert (profile["teams"], profile["quota"]) == (["ops"], {"rate": 10})
        assert [described(it, info.Grant)["pattern"] for it in keys.grants("ada")] == ["a/**"]
        assert keys.teams() == [{"name": "ops", "members": ["ada"]}]

        token = described(keys.new_token("ada"), info.NewToken)
        assert [described(it, info.Token)["id"] for it in keys.tokens()] == [token["id"]]
        keys.revoke_token(token["id"])
        keys.revoke("ada", "**")
        keys.delete_team("ops")
        assert (keys.tokens(), keys.grants("ada"), keys.teams()) == ([], [], [])
        keys.revoke_identity("ada")
        assert {described(it, info.Identity)["name"]: it["state"] for it in keys.identities()}["ada"] == "revoked"
        assert "ada" in [described(it, info.AuditRecord)["subject"] for it in keys.audit()]
