"""Queues, durables, transactions and replies, by stomp.py against the real broker."""

import pytest
from stomp_client import LISTENER, Client, every_version, since_1_1

DURABLE = {"activemq.subscriptionName": "audit"}


@pytest.fixture
def broker(start_broker):
    return start_broker(LISTENER)


@pytest.fixture
def connect():
    clients = []

    def connect(broker, version="1.2", **options):
        clients.append(Client(broker, version, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.stomp.transport.disconnect_socket()


def read_to_marker(client, destination):
    """All that is waiting: whatever comes before a message that is sent now."""
    client.send(destination, "marker")
    messages = []
    while (message := client.message()).body != b"marker":
        messages.append(message)
    return messages


@every_version
@pytest.mark.parametrize(("mode", "left"), [("client", [b"c"]), ("client-individual", [b"a", b"c"])])
def test_a_queue_redelivers_what_was_not_acknowledged(broker, connect, version, mode, left):
    first = connect(broker, version)
    for body in "abc":
        first.send("/queue/jobs", body)
    first.subscribe("/queue/jobs", ack=mode)
    _, b, _ = (first.message() for _ in range(3))
    first.judge("ack", b)
    first.stomp.transport.disconnect_socket()

    second = connect(broker, version)
    second.subscribe("/queue/jobs")
    again = [second.message() for _ in left]
    assert sorted(message.body for message in again) == left
    assert {(it.headers["redelivered"], it.headers["delivery-count"]) for it in again} == {("true", "2")}
    assert read_to_marker(second, "/queue/jobs") == []


@since_1_1
def test_nack_retries_and_without_requeue_makes_a_dead_letter(broker, connect, version):
    client = connect(broker, version)
    client.subscribe("/topic/dead-letters/**", name="dead")
    client.subscribe("/queue/jobs", ack="client-individual")
    client.send("/queue/jobs", "poison")
    client.judge("nack", client.message())
    again = client.message()
    assert again.headers["delivery-count"] == "2"
    client.judge("nack", again, requeue="false")
    letter = client.message()
    assert (letter.body, letter.headers["subscription"]) == (b"poison", "dead")
    assert letter.headers["dead-reason"] == "rejected"


@every_version
def test_a_transaction_takes_effect_only_when_committed(broker, connect, version):
    client, reader = connect(broker, version), connect(broker, version)
    reader.subscribe("/queue/out")
    client.subscribe("/queue/in", ack="client")
    client.send("/queue/in", "input")
    message = client.message()
    for end in ("abort", "commit"):
        client.confirm("begin", "t")
        client.send("/queue/out", end, transaction="t")
        client.judge("ack", message, transaction="t")
        client.confirm(end, "t")
    client.confirm("disconnect")
    assert [it.body for it in read_to_marker(reader, "/queue/out")] == [b"commit"]
    reader.subscribe("/queue/in", name="in")
    assert read_to_marker(reader, "/queue/in") == []


@every_version
def test_a_durable_lasts_until_it_is_unsubscribed_by_name(broker, connect, version):
    client = connect(broker, version, client_id="billing")
    for farewell, kept in [({}, [b"meanwhile"]), (DURABLE, [])]:
        client.subscribe("/topic/orders", **DURABLE)
        client.confirm("unsubscribe", id="1", **farewell)
        client.send("/topic/orders", "meanwhile")
        client.subscribe("/topic/orders", **DURABLE)
        assert [it.body for it in read_to_marker(client, "/topic/orders")] == kept
        client.confirm("unsubscribe", id="1")


@pytest.mark.parametrize("query", ["", "?separator=."])
def test_each_consumer_of_a_virtual_topic_gets_its_own_copy(start_broker, connect, query):
    broker = start_broker(LISTENER + query)
    client = connect(broker)
    queues = [f"/queue/Consumer.{name}.VirtualTopic.Orders" for name in "AB"]
    for name in queues:
        client.subscribe(name)
        client.confirm("unsubscribe", id="1")
    client.send("/topic/VirtualTopic.Orders", "order")
    for name in queues:
        client.subscribe(name, name=name)
        message = client.message()
        assert (message.body, message.headers["destination"]) == (b"order", name)


@every_version
def test_a_request_gets_its_reply(broker, connect, version):
    server, client = connect(broker, version), connect(broker, version)
    client.subscribe("/temp-queue/replies")
    client.send("/queue/prices", "question", **{"reply-to": "/temp-queue/replies"})
    server.subscribe("/queue/prices")
    reply_to = server.message().headers["reply-to"]
    server.send(reply_to, "answer")
    assert client.message().body == b"answer"
    client.confirm("disconnect")
    server.send(reply_to, "too late")


def test_the_command_line_can_call_a_stomp_responder(broker, connect):
    server = connect(broker)
    server.subscribe("/queue/prices")
    server.on_message = lambda request: server.stomp.send(request.headers["reply-to"], request.body.upper())
    assert broker.run("request", "prices", "-", stdin=b"<tea/>").strip() == b"<TEA/>"


def test_queues_durables_commits_and_ids_survive_kill_9(broker, start_broker, connect):
    client = connect(broker, client_id="billing")
    client.subscribe("/topic/orders", name="audit", ack="client", **DURABLE)
    client.subscribe("/queue/jobs", name="jobs", ack="client-individual")
    for body in "abc":
        client.send("/topic/orders", body, _AMQ_DUPL_ID=body)
    client.judge("ack", [client.message() for _ in range(3)][1])
    for body in "wxyz":
        client.send("/queue/jobs", body)
    _, x, y, z = (client.message() for _ in range(4))
    client.judge("ack", x)
    for name, message in [("committed", y), ("open", z)]:
        client.confirm("begin", name)
        client.send("/queue/results", name, transaction=name)
        client.judge("ack", message, transaction=name)
    client.confirm("commit", "committed")

    client = connect(start_broker(LISTENER, killing=broker), client_id="billing")
    client.send("/topic/orders", "a again", _AMQ_DUPL_ID="a")
    client.subscribe("/topic/orders", name="audit", **DURABLE)
    client.subscribe("/queue/jobs", name="jobs")
    again = [client.message() for _ in range(3)]
    assert sorted(message.body for message in again) == [b"c", b"w", b"z"]
    assert all(message.headers["redelivered"] == "true" for message in again)
    assert read_to_marker(client, "/topic/orders") == read_to_marker(client, "/queue/jobs") == []
    client.subscribe("/queue/results", name="results")
    assert [it.body for it in read_to_marker(client, "/queue/results")] == [b"committed"]
