"""Qpid Proton's Python client: plain AMQP, and its messages' way to and from other protocols."""

import gzip
import json
import subprocess
import time
import uuid

import pytest
from amqp_client import connect, leader_and_follower  # noqa: F401
from jms_client import jms  # noqa: F401
from manual import run_page
from rig import PATIENCE_SECONDS

# ruff: noqa: F811

pytest_plugins = ["bridge_fixtures"]

proton = pytest.importorskip("proton")
from proton import Delivery, Described, Message, SSLDomain, symbol, ulong  # noqa: E402
from proton.handlers import TransactionHandler  # noqa: E402
from proton.reactor import AtMostOnce, Copy, DurableSubscription, Filter, Selector, Transaction  # noqa: E402
from proton.utils import ConnectionClosed, LinkDetached  # noqa: E402


@pytest.fixture
def broker(start_broker):
    return start_broker("amqp://127.0.0.1:0")


def send(connection, address, *bodies, **fields):
    sender = connection.create_sender(address)
    for body in bodies:
        sender.send(Message(body=body, **fields))
    sender.close()


def take(receiver, count=1):
    bodies = []
    for _ in range(count):
        bodies.append(receiver.receive().body)
        receiver.accept()
    return bodies


def refusal(connection, address, message):
    delivery = connection.create_sender(address, name=str(uuid.uuid4())).send(message, error_states=[])
    assert delivery.remote_state == Delivery.REJECTED
    return delivery.remote.condition


def stored(broker, pattern):
    return [json.loads(line) for line in broker.run("replay", pattern, "--json").splitlines()]


def test_an_address_is_a_topic_unless_it_says_otherwise(broker, connect):
    client = connect(broker)
    send(client, "news", "missed")
    receivers = [client.create_receiver(address) for address in ("news", "topic://news", "/topic/news")]
    send(client, "news", "seen")
    assert [take(receiver) for receiver in receivers] == [["seen"]] * 3

    send(client, "queue://jobs", "a", "b")
    assert client.create_receiver("queue://jobs", options=Copy()).receive().body == "a"
    assert take(client.create_receiver("/queue/jobs"), 2) == ["a", "b"]


def test_a_message_comes_back_whole(broker, connect):
    client = connect(broker)
    receiver = client.create_receiver("all")
    fields = {
        "id": uuid.UUID(int=7),
        "correlation_id": ulong(9),
        "subject": "s",
        "reply_to": "back",
        "user_id": b"me",
        "group_id": "g",
        "group_sequence": 2,
        "durable": True,
        "priority": 200,
        "ttl": 600,
        "annotations": {symbol("x-opt-mine"): [1, "two"]},
        "properties": {"u": uuid.UUID(int=1), "b": b"\0", "t": proton.timestamp(5), "huge": ulong(2**64 - 1)},
    }
    for body in ["text", b"\xff", {"k": [1.5, None]}, 7, None]:
        send(client, "all", body, **fields)
        message = receiver.receive()
        assert (message.body, {name: getattr(message, name) for name in fields}) == (body, fields)


def test_other_protocols_see_the_bare_body_and_typed_headers(broker, connect):
    properties = {"n": 5, "x": 1.5, "ok": True, "s": "21"}
    send(connect(broker), "out/a", "<é/>", properties=properties, correlation_id="c", subject="kind")
    [message] = stored(broker, "out/**")
    assert (message["body"], message["headers"]) == ("<é/>", properties | {"correlation-id": "c", "type": "kind"})


def test_other_protocols_messages_are_text_only_if_declared_and_valid(broker, connect):
    receiver = connect(broker).create_receiver("in/**", credit=10)
    latin = '<?xml version="1.0" encoding="ISO-8859-1"?><é/>'.encode("latin-1")
    broker.run("pub", "in/a", "-H", "n:=5", "-H", "s=5", "--id", "one", "--priority", "7", stdin="<é/>".encode())
    broker.run("pub", "in/b", stdin=latin)
    broker.run("pub", "in/c", "--raw", stdin=b"plain")
    text = receiver.receive()
    assert (text.body, text.address, text.id, text.priority) == ("<é/>", "in/a", "one", 7)
    assert (text.properties, text.content_type) == ({"n": 5, "s": "5"}, "application/xml")
    others = [receiver.receive(), receiver.receive()]
    assert [bytes(message.body) for message in others] == [latin, b"plain"]


def test_a_string_is_read_as_text_whatever_encoding_it_declares(broker, connect):
    client = connect(broker)
    receiver = client.create_receiver("texts", options=Selector("XPATH '/a[. = \"é\"]'"))
    cases = [("UTF-16", "é", "\ufeff"), ("ISO-8859-1", "é", "\ufeff"), ("ISO-8859-1", "&#233;", ""), ("utf-8", "é", "")]
    texts = [f'<?xml version="1.0" encoding="{encoding}"?><a>{letter}</a>' for encoding, letter, _ in cases]
    send(client, "texts", *texts, content_type="application/xml")
    assert take(receiver, len(texts)) == texts
    marked = "".join(f"{mark}{text}\n" for (*_, mark), text in zip(cases, texts, strict=True))
    assert broker.run("replay", "texts").decode() == marked


def test_a_gzipped_aviation_feed_is_filtered_and_kept_as_it_is(broker, connect):
    client, expiry = connect(broker), int(time.time()) + 600
    selector = Described(ulong(0x0000468C00000004), "XPATH '/notam[@at = \"EGLL\"]'")
    receiver = client.create_receiver("swim", options=Filter({symbol("any-key"): selector}))
    bodies = [gzip.compress(f'<notam at="{at}"/>'.encode()) for at in ("LFPG", "EGLL")]
    fields = {"content_type": "application/xml", "content_encoding": "gzip", "inferred": True}
    send(client, "swim", bodies[1], expiry_time=1, **fields)
    send(client, "swim", *bodies, expiry_time=expiry, **fields)
    message = receiver.receive()
    assert (bytes(message.body), message.content_encoding, message.expiry_time) == (bodies[1], "gzip", expiry)
    assert message.annotations == {"x-opt-jms-msg-type": 3}


def test_faults_are_the_protocols_own_and_leave_the_connection_open(broker, connect):
    client = connect(broker)
    fault = refusal(client, "x", Message(body="<a>", content_type="text/xml"))
    assert (fault.name, "not well-formed" in fault.description) == ("amqp:precondition-failed", True)
    assert refusal(client, None, Message(body="nowhere")).name == "amqp:invalid-field"
    delayed = Message(annotations={symbol("x-opt-delivery-delay"): 1000})
    assert refusal(client, "x", delayed).name == "amqp:not-implemented"
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        client.create_receiver("x", options=Selector("a =="))
    with pytest.raises(LinkDetached, match="amqp:not-implemented"):
        client.create_receiver("y", options=Filter({symbol("f"): Described(symbol("unknown"), "v")}))
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        client.create_sender("wild/*")
    send(client, "fine", "a")


def test_outcomes_on_a_queue(broker, connect):
    client = connect(broker)
    letters = client.create_receiver("dead-letters/**")
    send(client, "queue://jobs", "a", "b")
    receiver = client.create_receiver("queue://jobs")
    assert receiver.receive().body == "a"
    receiver.reject()
    letter = letters.receive()
    assert (letter.body, letter.properties["dead-reason"]) == ("a", "rejected")
    assert letter.annotations["x-opt-tidings-path"] == "dead-letters/queue:jobs"
    assert receiver.receive().delivery_count == 0
    client.close()
    receiver = connect(broker).create_receiver("queue://jobs", options=AtMostOnce())
    assert receiver.receive().delivery_count == 1


def test_a_transaction_moves_a_message(broker, connect):
    class Controller(TransactionHandler):
        news = None

        def on_transaction_declared(self, event):
            self.news = "declared"

        def on_transaction_committed(self, event):
            self.news = "committed"

        def on_transaction_aborted(self, event):
            self.news = "aborted"

    client, controller = connect(broker), Controller()
    send(client, "queue://in", "a")
    receiver, sender = client.create_receiver("queue://in"), client.create_sender("out")
    for end, news, moved in [(Transaction.abort, "aborted", []), (Transaction.commit, "committed", ["a"])]:
        transaction = client.container.declare_transaction(client.conn, handler=controller)
        client.wait(lambda: controller.news == "declared")
        transaction.send(sender.link, Message(body=receiver.receive().body))
        transaction.accept(receiver.fetcher.unsettled.popleft())
        end(transaction)
        client.wait(lambda news=news: controller.news == news)
        assert [message["body"] for message in stored(broker, "out")] == moved
    assert json.loads(broker.run("durable", "show", "queue:in", "--json"))["lag"] == 0


def test_a_durable_subscription_outlasts_a_crash(broker, connect, restart):
    def subscribe(broker):
        container = proton.reactor.Container()
        container.container_id = "me"
        return connect(broker, container=container).create_receiver("news", name="s", options=DurableSubscription())

    subscribe(broker).connection.close()
    send(sender := connect(broker), "news", "kept")
    sender.close()
    receiver = subscribe(broker := restart(broker))
    assert take(receiver) == ["kept"]
    receiver.close()
    assert b"client:me:s" not in broker.run("durable", "list")


def test_a_dynamic_source_gets_a_native_reply(broker, connect, binary):
    command = [binary, "reply", "prices", "--exec", "cat", "--url", broker.url("tcp")]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as responder:
        try:
            responder.stderr.readline()
            client = connect(broker)
            replies = client.create_receiver(None, dynamic=True)
            send(client, "prices", "<ask/>", reply_to=replies.link.remote_source.address)
            reply = replies.receive()
            assert bytes(reply.body) == b"<ask/>"
        finally:
            responder.kill()


def test_a_listener_mounts_and_separates(start_broker, connect):
    broker = start_broker("amqp://127.0.0.1:0?mount=shop&separator=.")
    client = connect(broker)
    receiver = client.create_receiver("orders.>")
    send(client, "orders.eu.7", "a")
    assert receiver.receive().annotations == {"x-opt-tidings-path": "orders.eu.7"}
    assert [message["path"] for message in stored(broker, "shop/**")] == ["shop/orders/eu/7"]


def test_tokens_over_tls_and_a_sealed_topic(start_secure, connect):
    broker = start_secure("amqps://127.0.0.1:0")
    broker.run("topic", "create", "pay", "--mode", "sealed")
    broker.run("topic", "set", "pay", "--vouch")
    broker.run("grant", "gate", "pay/**", "--subscribe")
    token = broker.token("ada", "pay/**", "--publish", "--subscribe")

    def log_in(password):
        tls = SSLDomain(SSLDomain.MODE_CLIENT)
        tls.set_trusted_ca_db(broker.authority)
        tls.set_peer_authentication(SSLDomain.VERIFY_PEER)
        return connect(broker, "amqps", ssl_domain=tls, user="ada", password=password, allowed_mechs="PLAIN")

    with pytest.raises(proton.ConnectionException, match="unauthorized"):
        log_in("wrong")
    client = log_in(token)
    receiver = client.create_receiver("pay/in", options=Selector("XPATH '/wanted'"))
    # More than a subscription's first window, which the broker spends on what it must open to judge.
    send(client, "pay/in", *[f"<other>{' ' * 50_000}</other>"] * 8, "<wanted/>", properties={"n": proton.byte(1)})
    message = receiver.receive()
    assert (message.body, message.properties["tidings_publisher"]) == ("<wanted/>", "ada")
    assert isinstance(message.properties["n"], proton.byte)

    send(client, "queue://pay/jobs", "a")
    assert client.create_receiver("queue://pay/jobs", name="look", options=Copy()).receive().body == "a"
    assert take(client.create_receiver("queue://pay/jobs")) == ["a"]
    assert refusal(client, "secret", Message(body="a")).name == "amqp:unauthorized-access"
    with pytest.raises(LinkDetached, match="amqp:unauthorized-access"):
        client.create_receiver("queue://secret", options=Copy())


def test_a_consumer_outlasts_its_topics_leader(start_cloud, connect):
    cloud = start_cloud("amqp://127.0.0.1:0")
    cloud[0].run("topic", "create", "jobs", "--replicas", "3")
    leader, follower = leader_and_follower(cloud, "jobs")
    client = connect(follower)
    send(client, "queue://jobs", *range(6))
    receiver = client.create_receiver("queue://jobs", credit=2)
    assert take(receiver, 2) == [0, 1]
    leader.kill()
    send(client, "queue://jobs", 6)
    assert take(receiver, 5) == [2, 3, 4, 5, 6]
    client.close()
    assert json.loads(follower.run("durable", "show", "queue:jobs", "--json"))["lag"] == 0


def test_a_client_id_is_one_connections_in_the_whole_cloud(start_cloud, connect):
    def connect_alone(broker):
        container = proton.reactor.Container()
        container.container_id = "me"
        return connect(broker, container=container, desired_capabilities=["sole-connection-for-container"])

    first, second, third = start_cloud("amqp://127.0.0.1:0")
    holder = connect_alone(first)
    with pytest.raises(proton.ConnectionException, match="another connection has the client id"):
        connect_alone(second).create_sender("news")
    holder.close()
    send(connect_alone(second), "news", "after a close")
    second.kill()
    send(connect_alone(third), "others", "after a crash")


def test_a_stopping_broker_refuses_no_send_so_that_clients_fail_over(start_cloud, connect):
    cloud = start_cloud("amqp://127.0.0.1:0")
    cloud[0].run("topic", "create", "news", "--replicas", "3")
    leader, _ = leader_and_follower(cloud, "news")
    sender = connect(leader).create_sender("news")
    sender.send(Message(body="first"))
    leader.process.terminate()
    with pytest.raises(ConnectionClosed, match="amqp:connection:forced"):
        while True:
            sender.send(Message(body="next"))
    assert leader.process.wait(PATIENCE_SECONDS) == 0


def test_the_manuals_examples(broker, jms, tmp_path):
    run_page("amqp.md", broker, tmp_path, java=jms.run_source)


def test_the_gradual_move_from_activemq(activemq, start_broker, tmp_path):
    run_page("from-activemq.md", start_broker(), tmp_path, ports={61613: activemq.port})
