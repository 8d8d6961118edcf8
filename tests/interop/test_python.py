"""Publishing and subscribing with the Python package."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from python_rig import broker as broker
from python_rig import client as client
from python_rig import frozen, take, texts, tidings
from rig import PATIENCE_SECONDS, until

NOON = datetime(2026, 3, 1, 12, 0, 0, 123456, UTC)


def test_a_message_keeps_all_that_it_was_given(client, broker, tmp_path):
    (tmp_path / "note.txt").write_bytes(b"see\r\nbelow")
    headers = {"site": "Zürich", "digits": "007", "level": -(2**63), "load": 5.0, "urgent": True}
    attach = [tmp_path / "note.txt", tidings.Attachment("raw", b"\0\xff")]
    options = {"id": "a-1", "time": NOON, "priority": 7, "ttl": "1h", "parent": "a-0", "attach": attach}

    receipt = client.publish("alarms/zürich", "<a>é</a>", headers=headers, **options)

    assert (receipt.position, receipt.storage, receipt.duplicate) == (1, "disk", False)
    assert client.publish("alarms/x", "<b/>", id="a-1").duplicate
    it = client.get("a-1")
    assert (it.path, it.topic, it.position, it.body) == ("alarms/zürich", "alarms", 1, "<a>é</a>".encode())
    assert (it.time, it.priority, it.parent, it.content_type) == (NOON, 7, "a-0", "application/xml")
    assert timedelta(minutes=59) < it.expires - it.stored_time < timedelta(minutes=61)
    assert repr(it.headers) == repr(headers)
    assert it.attachments == [("note.txt", b"see\r\nbelow", "text/plain"), attach[1]]
    assert json.loads(broker.run("replay", "alarms/**", "--json"))["headers"] == headers


def test_text_stays_text_in_any_encoding(client):
    documents = [f'<?xml version="1.0" encoding="{name}"?>\r\n<a>é</a>' for name in ("ISO-8859-1", "UTF-16", "utf-8")]
    for document in documents:
        client.publish("t", document)
    client.publish("t", "<a>é</a>".encode("utf-8-sig"))
    client.publish("t", memoryview("<a>é</a>".encode("utf-16")))
    client.publish("plain", "é", content_type="text/plain; charset=latin-1")

    assert texts(client.replay("t", xpath="/a = 'é'")) == [*documents, "<a>é</a>", "<a>é</a>"]
    assert [(it.body, it.text) for it in client.replay("plain")] == [(b"\xe9", "é")]
    with pytest.raises(ValueError, match="declare UTF-8"):
        client.publish("t", documents[0].replace("é", "€"))


def test_text_is_read_whatever_another_client_declared(client):
    document = '<?xml version="1.0" encoding="{}"?><a>e</a>'.format
    bodies = [
        ("", b"", None),
        ("é", "é".encode(), "text/plain; charset=UTF-8"),
        ("Ã©", "é".encode(), "text/plain; charset=latin-1"),
        ("e", b"e\0", "text/plain; charset=utf-16le"),
        (document("UTF-16"), document("UTF-16").encode("utf-16-le"), None),
        (document("UTF-16"), document("UTF-16").encode("utf-16-be"), None),
        (document("UTF-16"), document("UTF-16").encode(), None),
    ]
    for _, body, content_type in bodies:
        client.publish("text", body, raw=True, content_type=content_type)
    assert texts(client.replay("text")) == [text for text, _, _ in bodies]

    client.publish("other", b"e", content_type="text/plain; charset=martian")
    client.publish("other", b"\xff", raw=True)
    client.publish("other", gzip.compress(b"e"), raw=True)
    for message, words in zip(client.replay("other"), ["martian", "0xff", "compressed"], strict=True):
        with pytest.raises(ValueError, match=words):
            texts([message])


def test_a_call_without_a_result_returns_none(client):
    client.publish("t", "<a/>")
    transaction = client.transaction()
    transaction.publish("t", "<a/>")
    results = [transaction.commit(), client.flush(), client.subscribe("t").close(), client.admin.delete_topic("t")]
    assert [*results, client.close()] == [None] * 5


def test_a_failure_is_raised_once_by_whoever_waits_for_it(client):
    with pytest.raises(tidings.BadXml) as refusal:
        client.publish("t", "<a>")
    assert refusal.value.code == "bad_xml"
    client.flush()

    good, bad = client.enqueue("t", "<a/>"), client.enqueue("t", "<a>")
    with pytest.raises(tidings.BadXml):
        client.flush()
    assert good.done() and good.result().position == 1
    with pytest.raises(tidings.BadXml):
        bad.result()


def test_a_timeout_leaves_the_receipt_to_be_collected(client, broker):
    with frozen(broker):
        pending = client.enqueue("t", "<a/>")
        with pytest.raises(TimeoutError):
            pending.result(timeout=0.01)
        assert not pending.done()
    assert pending.result().position == 1


def test_mistakes_are_named(client):
    mistakes = [
        (TypeError, "unexpected keyword argument 'header'", lambda: client.publish("t", "<a/>", header={})),
        (TypeError, "str or bytes, not int", lambda: client.publish("t", 5)),
        (TypeError, "headers: when: .* not list", lambda: client.publish("t", "<a/>", headers={"when": []})),
        (ValueError, "headers: n: .* 64 bits", lambda: client.publish("t", "<a/>", headers={"n": 2**63})),
        (ValueError, "priority: .* 0 to 9", lambda: client.publish("t", "<a/>", priority=10)),
        (ValueError, "ttl: `soon` is not a duration", lambda: client.publish("t", "<a/>", ttl="soon")),
        (ValueError, "ttl: a duration cannot be -1", lambda: client.publish("t", "<a/>", ttl=-1)),
        (ValueError, "from_: give start, now", lambda: client.subscribe("t", from_="oldest")),
        (ValueError, "resume: ", lambda: client.subscribe("t", resume="{")),
        (ValueError, "not both", lambda: client.subscribe("t", durable="a", group="b")),
        (TypeError, "need durable=NAME", lambda: client.subscribe("t", in_flight=1)),
        (ValueError, "mode: .*`sealed`", lambda: client.admin.create_topic("t", mode="secret")),
        (tidings.BadRequest, "lies after", lambda: client.replay("t", from_=2, to=1)),
        (tidings.BadRequest, "", lambda: client.publish("t/*", "<a/>")),
        (tidings.BadFilter, "cap", lambda: client.subscribe("t", xpath="/cap:a")),
        (tidings.NotFound, "nope", lambda: client.get("nope")),
        (tidings.NoResponder, "", lambda: client.call("t", "<a/>")),
        (tidings.Denied, "identity", lambda: client.keys.whoami()),
        (tidings.BadUrl, "gopher", lambda: tidings.connect("gopher://127.0.0.1")),
        (tidings.FileError, "absent", lambda: tidings.connect(identity="absent.identity")),
        (tidings.FileError, "absent", lambda: client.publish_file("t", "absent.xml")),
    ]
    for kind, words, call in mistakes:
        with pytest.raises(kind, match=words or None):
            call()


def test_each_filter_and_range_selects(client):
    for n in range(1, 5):
        body = f'<a xmlns="urn:a">{n}</a>'
        client.enqueue(f"t/p{n}", body, headers={"n": n, "odd": n % 2 == 1}, time=NOON + timedelta(hours=n))
    client.flush()
    wishes = [
        ([2, 3], {"xpath": ["/p:a > 1", "/p:a < 4"], "ns": {"p": "urn:a"}}),
        ([4], {"xpath": "/a = 4", "any_ns": True}),
        ([1, 2], {"regex": ">[12]<"}),
        ([3], {"path_regex": "p3$"}),
        ([3, 4], {"where": "n >= 3"}),
        ([1, 3], {"tag": {"odd": True}}),
        ([2, 3], {"from_": 2, "to": 3}),
        ([3, 4], {"from_": NOON + timedelta(hours=3), "by": "event"}),
        ([1, 2, 3, 4], {"from_": timedelta(minutes=10)}),
        ([], {"to": "-10m"}),
        ([1], {"count": 1}),
    ]
    for positions, options in wishes:
        assert [it.position for it in client.replay("t/**", **options)] == positions, options


def test_a_cursor_resumes_and_a_gap_is_in_the_stream(client, broker, restart):
    client.admin.create_topic("t", storage="memory")
    for n in range(3):
        client.publish("t", f"<a>{n}</a>")
    with client.subscribe("t", from_="start") as first:
        take(first)
    assert texts(take(client.subscribe("t", resume=first.cursor), 2)) == ["<a>1</a>", "<a>2</a>"]

    restart(broker)
    client.publish("t", "<after/>")
    gap, after = take(client.subscribe("t", resume=first.cursor), 2)
    assert (type(gap), gap.topic, gap.from_, gap.cause, after.text) == (tidings.Gap, "t", 2, "restart", "<after/>")

    messages = client.subscribe("t", resume=first.cursor, idle=PATIENCE_SECONDS).messages()
    with pytest.raises(tidings.Missed, match="missed positions 2 to") as missed:
        next(messages)
    assert (missed.value.item, next(messages).text) == (gap, "<after/>")

    live = client.subscribe("t")
    client.admin.delete_topic("t")
    assert [(type(it), it.topic) for it in take(live)] == [(tidings.TopicDeleted, "t")]


def test_services_and_compression(client):
    body = f"<a><b>{'x' * 500}</b><c>1</c></a>"
    client.publish("t/1", body, compress=True)
    client.publish("t/2", "<a><c>2</c></a>")

    assert gzip.decompress(next(client.replay("t/1")).body).decode() == body
    assert texts(client.replay("t/1", decompress=True)) == [body]
    selected, _ = texts(client.replay("t/*", select="//c"))
    assert "<c>1</c>" in selected and "<b>" not in selected
    assert [it.events for it in client.replay("t/*", bundle={"count": 2, "time": 30.0})] == [2]
    client.publish("t/2", "<new/>")
    assert texts(take(client.subscribe("t/2", latest_by="$path"))) == ["<new/>"]


def test_a_player_pauses_and_seeks(client):
    for n in range(3):
        client.publish(f"track{n % 2}", f"<a>{n}</a>", time=NOON + timedelta(milliseconds=n))
    with client.play(["track0", "track1"], by="event") as player:
        assert texts(player) == ["<a>0</a>", "<a>1</a>", "<a>2</a>"]
        player.pause()
        player.seek(NOON + timedelta(milliseconds=2))
        with pytest.raises(tidings.Timeout):
            player.receive(timeout=0.05)
        assert player.paused
        player.resume()
        assert texts(player) == ["<a>2</a>"]


def test_each_verdict_reaches_the_group(client):
    jobs = client.subscribe("jobs", group="workers", backoff="1ms", dead_letter="dead")
    dead = client.subscribe("dead")
    for name in ("good", "flaky", "bad"):
        client.publish("jobs", f"<{name}/>")

    good, flaky, bad = take(jobs, 3)
    good.extend("1m")
    good.ack()
    flaky.retry("busy")
    bad.reject("nonsense")
    (again,) = take(jobs)
    again.ack()
    jobs.close()

    assert (again.text, again.redelivered, again.deliveries) == ("<flaky/>", True, 2)
    assert texts(take(dead)) == ["<bad/>"]
    until(lambda: client.admin.durable("workers")["lag"] == 0)
    with pytest.raises(tidings.Closed):
        jobs.receive()


def test_a_verdict_counts_although_only_its_message_is_kept(client):
    client.publish("t", "<a/>")
    (message,) = take(tidings.connect().subscribe("t", durable="d", from_="start"))
    assert client.admin.durable("d")["in_flight"] == 1

    message.ack()

    until(lambda: [client.admin.durable("d")[key] for key in ("lag", "consumers")] == [0, []])


def test_a_transaction_takes_effect_whole_or_not_at_all(client):
    client.publish("orders", "<order/>")
    (order,) = take(orders := client.subscribe("orders", durable="billing", from_="start"))

    with pytest.raises(ZeroDivisionError), client.transaction() as transaction:
        transaction.consume(order)
        transaction.publish("invoices", "<never/>")
        raise ZeroDivisionError
    assert client.admin.durable("billing")["lag"] == 1
    with client.transaction() as transaction:
        transaction.consume(order)
        transaction.publish("invoices", "<invoice/>")

    orders.close()
    assert (texts(client.replay("invoices")), client.admin.durable("billing")["lag"]) == (["<invoice/>"], 0)
    with pytest.raises(tidings.Closed):
        transaction.commit()


def test_requests_are_answered_or_fail(client):
    with client.serve("quotes/*") as requests:
        tea, gold = (client.request(f"quotes/{it}", "<ask/>", deadline=PATIENCE_SECONDS) for it in ("tea", "gold"))
        asked = {request.message.path: request for request in take(requests, 2)}
        with pytest.raises(tidings.Timeout):
            tea.result(timeout=0)
        asked["quotes/tea"].reply("<price>3</price>", headers={"currency": "GBP"})
        asked["quotes/gold"].fail("not traded")

        assert (tea.result().text, tea.result().headers) == ("<price>3</price>", {"currency": "GBP"})
        with pytest.raises(tidings.Failed, match="not traded"):
            gold.result()
        with pytest.raises(tidings.NoAnswer):
            client.call("quotes/salt", "<ask/>", deadline="50ms")


def test_an_answer_has_one_correlation_id(client, broker, tmp_path):
    (question := tmp_path / "question.xml").write_text("<q/>")
    with client.serve("ask") as requests, ThreadPoolExecutor(1) as pool:
        for given, expected in [({}, "theirs"), ({"correlation-id": "mine"}, "mine")]:
            answer = pool.submit(broker.run, "request", "ask", question, "-H", "correlation-id=theirs", "--json")
            take(requests)[0].reply("<a/>", headers=given)
            assert answer.result().count(b"correlation-id") == 1
            assert json.loads(answer.result())["headers"] == {"correlation-id": expected}


def test_large_messages_go_in_fragments(client, tmp_path):
    body, reports = bytes(range(256)) * 1000, []
    (tmp_path / "scan").write_bytes(body[::-1])
    client.publish("scans", body, raw=True, id="big")
    client.publish_file("scans", tmp_path / "scan", raw=True, progress=lambda *it: reports.append(it))

    first, second = client.replay("scans")
    assert (type(first), first.size, first.envelope.id, first.read()) == (tidings.LargeMessage, len(body), "big", body)
    assert b"".join(client.get_item("big").chunks(100_000)) == body[100_000:]
    second.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == body[::-1]
    assert reports[-1] == (len(body), len(body))


def test_files_are_sent_and_received(client, tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report" / "é.bin").write_bytes(b"\xff" * 100_000)

    with client.receive_files("files/**", tmp_path / "in") as arrivals:
        sent = client.send_file(tmp_path / "report", "files/here", compress=True, fragment_size="16KiB")
        assert take(arrivals) == [tmp_path / "in" / "report"]

    assert (sent["files"], sent["bytes"], sent["receivers"]) == (1, 100_000, 1)
    assert (tmp_path / "in" / "report" / "é.bin").read_bytes() == b"\xff" * 100_000
    with pytest.raises(tidings.NoResponder):
        client.send_file(tmp_path / "report", "elsewhere", wait="10ms")


def test_an_outbox_outlasts_the_broker_and_the_client(broker, restart, tmp_path, caplog):
    broker.kill()
    with pytest.raises(tidings.Unreachable, match="tidings serve"):
        tidings.connect()
    with tidings.connect(outbox=tmp_path / "outbox") as offline:
        offline.enqueue("t", "<kept/>")
        offline.enqueue("t", "<broken>")
    until(lambda: "publishes wait in the outbox" in caplog.text)

    restart(broker)
    with tidings.connect(outbox=tmp_path / "outbox") as online:
        with pytest.raises(tidings.BadXml):
            online.flush()
        assert texts(online.replay("t")) == ["<kept/>"]
    assert [message.text for message, _ in tidings.refused(tmp_path / "outbox")] == ["<broken>"]


def test_threads_share_a_client_and_a_subscription(client):
    def publish(thread):
        for n in range(250):
            client.enqueue(f"t/{thread}", f"<a>{n}</a>")

    shared = client.subscribe("t/*", count=1000, idle=PATIENCE_SECONDS)
    with ThreadPoolExecutor(7) as pool:
        readers = [pool.submit(list, shared) for _ in range(3)]
        list(pool.map(publish, range(4)))
        received = sorted((it for reader in readers for it in reader.result()), key=lambda it: it.position)
        blocked = pool.submit(list, quiet := client.subscribe("quiet"))
        quiet.close()
        assert blocked.result(PATIENCE_SECONDS) == []

    for thread in range(4):
        assert [it.text for it in received if it.path == f"t/{thread}"] == [f"<a>{n}</a>" for n in range(250)]


def test_the_client_moves_when_its_broker_dies(start_cloud):
    cloud = start_cloud()
    with tidings.connect([it.url("tcp") for it in cloud]) as client:
        client.admin.create_topic("t", replicas=3)
        until(lambda: [it["state"] for it in client.admin.topic("t")["copies"]].count("follower") == 2)
        subscription, first = client.subscribe("t"), client.broker
        for n in range(200):
            client.enqueue("t", f"<a>{n}</a>")
            if n == 100:
                cloud[int(first[1]) - 1].kill()
        client.flush()

        assert texts(take(subscription, 200)) == [f"<a>{n}</a>" for n in range(200)]
        assert client.broker != first
