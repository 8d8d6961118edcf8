"""Subscriptions and proxies that send by WS-ReliableMessaging or WS-Reliability."""

import json
import queue
import subprocess
import threading
import time

import pytest
from lossy_proxy import LossyProxy
from reliable_sink import WSR, ReliableSink, fault
from rig import PATIENCE_SECONDS, until
from soap_java import cxf
from soap_rig import HTTP, SOAP11, SOAP12, TIDINGS, WSA2004, broker, call, reference, replay, soap_url

__all__ = ["broker", "cxf"]

WSNT = "http://docs.oasis-open.org/wsn/b-2"
WSE = "http://schemas.xmlsoap.org/ws/2004/08/eventing"
RM11 = "http://docs.oasis-open.org/ws-rx/wsrm/200702"
PAIRINGS = ["wsrm-1.0-2004", "wsrm-1.0", "wsrm-1.1"]
PROTOCOLS = ["wsrm-1.0", "wsrm-1.1", "ws-reliability"]


@pytest.fixture
def sink():
    with ReliableSink() as sink:
        yield sink


def subscribe(broker, url, protocol, wishes="<w:SubscriptionPolicy><w:UseRaw/></w:SubscriptionPolicy>", soap=SOAP11):
    """Subscribes to everything by WS-Notification, and returns the URL of the subscription."""
    broker.run("webhook", "allow", url)
    body = f"{reference('w:ConsumerReference', url)}{wishes}<t:Reliability>{protocol}</t:Reliability>"
    answer = notification(soap_url(broker, "notification"), "NotificationProducer", "Subscribe", body, soap)
    return answer.text("Address")


def notification(url, port, name, body="", soap=SOAP11):
    action, prefixes = f"http://docs.oasis-open.org/wsn/bw-2/{port}/{name}Request", {"w": WSNT, "t": TIDINGS}
    return call(url, action, f"<w:{name}>{body}</w:{name}>", soap=soap, prefixes=prefixes).ok()


def subscribe_by_eventing(broker, pattern, url, protocol, **options):
    broker.run("webhook", "allow", url)
    delivery = f"<e:Delivery>{reference('e:NotifyTo', url)}</e:Delivery>"
    body = f"<e:Subscribe>{delivery}<t:Reliability>{protocol}</t:Reliability></e:Subscribe>"
    options |= {"soap": SOAP11, "wsa": WSA2004, "prefixes": {"e": WSE, "t": TIDINGS}}
    call(soap_url(broker, f"eventing/{pattern}"), f"{WSE}/Subscribe", body, **options).ok()


def publish(broker, path, values, *flags):
    """Returns the values as a sink gets them."""
    lines = "".join(f"<n xmlns='urn:test'>{value}</n>\n" for value in values)
    broker.run("pub", path, "--lines", "-H", "soap-action=urn:test/n", *flags, stdin=lines.encode())
    return [str(value) for value in values]


def resources(broker):
    return [json.loads(line) for line in broker.run("soap", "list", "--json").splitlines()]


def wait_until_done(broker):
    until(lambda: all(it["lag"] == 0 for it in resources(broker)))


def stall(sink, count):
    """From the message after so many, the sink is unavailable. The event is set once it has said so."""
    has_stalled = threading.Event()

    def refuse(_):
        if len(sink.arrived) >= count:
            has_stalled.set()
            return 503, "", ""

    sink.interfere = refuse
    return has_stalled


def recover(sink):
    sink.interfere = lambda _: None


def test_ten_thousand_messages_arrive_once_and_in_order_through_losses_and_a_kill(broker, restart, sink):
    with LossyProxy(sink.url, seed=9, hurries=True) as proxy:
        subscribe_by_eventing(broker, "alarms", proxy.url, "wsrm-1.1")
        sent = publish(broker, "alarms", range(10_000))
        sink.wait_for(lambda: len(sink.arrived) >= 5000, 4 * PATIENCE_SECONDS)
        broker = restart(broker)
        assert len(sink.arrived) < len(sent)
        sink.wait_for(lambda: sink.arrived[-1] == sent[-1], 4 * PATIENCE_SECONDS)
        wait_until_done(broker)
    assert sink.arrived == sent
    assert sink.count_used_sequences() == 1
    assert min(proxy.counts[mishap] for mishap in ("dropped", "repeated", "reordered", "unanswered")) > 400


@pytest.mark.parametrize("protocol", ["wsrm-1.0", "ws-reliability"])
def test_groups_from_several_topics_keep_their_numbers_across_kills(broker, restart, sink, protocol):
    stall(sink, 0)
    with LossyProxy(sink.url, seed=2, hurries=True) as proxy:
        subscribe(broker, proxy.url, protocol, "<t:GroupSize>3</t:GroupSize>", SOAP12)
        sent = {topic: publish(broker, topic, [f"{topic}{n}" for n in range(400)]) for topic in "abc"}
        for count in (250, 600, 900):
            has_stalled = stall(sink, count)
            assert has_stalled.wait(PATIENCE_SECONDS)
            broker = restart(broker)
        recover(sink)
        sink.wait_for(lambda: len(sink.arrived) >= 1200)
        wait_until_done(broker)
    assert {topic: [it for it in sink.arrived if it[0] == topic] for topic in sent} == sent
    assert sink.count_used_sequences() == 1


def test_another_broker_goes_on_with_the_sequence(start_cloud, sink):
    cloud = start_cloud(HTTP)
    cloud[0].run("topic", "create", "alarms", "--replicas", "3")
    has_stalled = stall(sink, 100)
    subscribe_by_eventing(cloud[0], "alarms", sink.url, "wsrm-1.0")
    sent = publish(cloud[0], "alarms", range(200))
    assert has_stalled.wait(PATIENCE_SECONDS)
    cloud.pop(["b1", "b2", "b3"].index(resources(cloud[0])[0]["broker"])).kill()
    recover(sink)
    sink.wait_for(lambda: sink.arrived[-1] == sent[-1])
    assert (sink.arrived, len(sink.sequences)) == (sent, 1)
    # To stop, the last one would wait for a majority.
    for survivor in cloud:
        survivor.kill()


def test_with_a_kmc_a_sequence_outlives_a_kill_and_stores_nothing_of_a_sealed_topic(start_secure, restart, sink):
    broker = start_secure(HTTP)
    broker.run("topic", "create", "pay", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "pay", "--subscribe")
    has_stalled = stall(sink, 3)
    subscribe_by_eventing(broker, "pay", sink.url, "wsrm-1.1", auth=("ada", broker.token("ada", "pay", "--subscribe")))
    sent = publish(broker, "pay", [f"secret-{n}" for n in range(6)])
    assert has_stalled.wait(PATIENCE_SECONDS)
    broker = restart(broker)
    recover(sink)
    wait_until_done(broker)
    assert (sink.arrived, len(sink.sequences)) == (sent, 1)
    assert not any(b"secret-" in file.read_bytes() for file in broker.data.rglob("*") if file.is_file())


def test_a_sink_that_acknowledges_only_on_closing_gets_each_message_once(broker, sink):
    """That is how gSOAP's plug-in serves an operation that has no reply."""
    sink.acknowledges = lambda action: action == "CloseSequence"
    subscribe_by_eventing(broker, "alarms", sink.url, "wsrm-1.1")
    sent = publish(broker, "alarms", range(5))
    wait_until_done(broker)
    assert (sink.arrived, sink.heard.count("AckRequested")) == (sent, 3)


def test_a_sequence_is_ended_and_replaced_before_it_expires(broker, sink):
    def age(message):
        if message.text("n") == "0":
            time.sleep(0.5)

    sink.life, sink.interfere = "PT1S", age
    subscribe_by_eventing(broker, "alarms", sink.url, "wsrm-1.1")
    sent = publish(broker, "alarms", range(2))
    wait_until_done(broker)
    assert sink.arrived == sent
    assert sink.heard[:4] == ["CreateSequence", "CloseSequence", "TerminateSequence", "CreateSequence"]


def test_a_sequence_outlasts_pause_and_renew_and_ends_with_its_subscription(broker, sink):
    sink.acknowledges = lambda action: action == "AckRequested"
    manager = subscribe(broker, sink.url, "wsrm-1.1")
    sent = publish(broker, "alarms", range(150))
    notification(manager, "SubscriptionManager", "Renew", "<w:TerminationTime>PT1H</w:TerminationTime>")
    notification(manager, "PausableSubscriptionManager", "PauseSubscription")
    sent += publish(broker, "alarms", range(150, 160))
    notification(manager, "PausableSubscriptionManager", "ResumeSubscription")
    wait_until_done(broker)
    notification(manager, "PausableSubscriptionManager", "PauseSubscription")
    notification(manager, "SubscriptionManager", "Unsubscribe")
    sink.wait_for(lambda: not sink.sequences)
    assert sink.arrived == sent
    assert [it for it in sink.heard if it != "AckRequested"] == ["CreateSequence", "CloseSequence", "TerminateSequence"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_sink_that_has_forgotten_gets_a_new_sequence(broker, sink, protocol):
    subscribe(broker, sink.url, protocol)
    sent = publish(broker, "alarms", range(3))
    wait_until_done(broker)
    sink.sequences.clear()
    sent += publish(broker, "alarms", range(3, 6))
    wait_until_done(broker)
    assert sink.arrived == sent


@pytest.mark.parametrize("protocol", ["wsrm-1.1", "ws-reliability"])
def test_numbers_whose_messages_have_gone_block_nothing(broker, restart, sink, protocol):
    has_stalled = stall(sink, 2)
    subscribe_by_eventing(broker, "alarms", sink.url, protocol)
    sent = publish(broker, "alarms", range(6))
    assert has_stalled.wait(PATIENCE_SECONDS)
    broker.run("durable", "seek", f"soap:{resources(broker)[0]['name']}", "--to", "7")
    broker = restart(broker)
    recover(sink)
    publish(broker, "alarms", ["later"])
    sink.wait_for(lambda: "later" in sink.arrived)
    assert sink.arrived == [*sent[:2], "later"]


def test_a_nack_is_answered_and_a_refused_message_is_a_dead_letter(broker, sink):
    nacked = []

    def object_to(message):
        if message.text("n") == "bad":
            return fault(message, "urn:test", "Bad")
        if message.text("n") == "1" and not nacked:
            nacked.append(message.text("MessageNumber"))
            content = f"<Identifier>{message.text('Identifier')}</Identifier><Nack>{nacked[0]}</Nack>"
            return 200, f"<SequenceAcknowledgement xmlns='{RM11}'>{content}</SequenceAcknowledgement>", ""

    sink.interfere = object_to
    subscribe_by_eventing(broker, "alarms", sink.url, "wsrm-1.1")
    publish(broker, "alarms", [0, 1, "bad", 2])
    wait_until_done(broker)
    assert (sink.arrived, nacked) == (["0", "1", "2"], ["2"])
    [letter] = replay(broker, "dead-letters/**")
    assert "bad" in letter["body"]


def test_a_request_that_vanishes_is_sent_again_before_its_timeout(broker, sink):
    def swallow(message):
        if message.text("n") == "0":
            recover(sink)
            sink.wait_for(lambda: sink.arrived)

    sink.interfere = swallow
    subscribe_by_eventing(broker, "alarms", sink.url, "wsrm-1.0")
    sent = publish(broker, "alarms", range(2))
    sink.wait_for(lambda: len(sink.arrived) == 2, resources(broker)[0]["soap"]["timeout_ms"] / 2000)
    assert sink.arrived == sent


def test_ws_reliability_faults_say_whether_to_send_again(broker, sink):
    faults = {"1": ["MessageProcessingFailure"], "2": ["PermanentProcessingFailure"], "3": ["GroupAborted"]}
    numbers = []

    def object_to(message):
        group, number = message.all("MessageId")[0].get("groupId"), message.all("SequenceNum")[0].get("number")
        numbers.append(int(number))
        if codes := faults.get(message.text("n")):
            reply = f"<r:ReplyRange from='{number}' to='{number}' fault='r:{codes.pop()}'/>"
            replies = f"<r:SequenceReplies groupId='{group}'>{reply}</r:SequenceReplies>"
            return 200, f"<r:Response xmlns:r='{WSR}'>{replies}</r:Response>", ""

    sink.interfere = object_to
    subscribe_by_eventing(broker, "alarms", sink.url, "ws-reliability")
    publish(broker, "alarms", range(5))
    wait_until_done(broker)
    assert (sink.arrived, numbers) == (["0", "1", "3", "4"], [0, 1, 1, 2, 0, 0, 1])
    assert len(replay(broker, "dead-letters/**")) == 1


@pytest.mark.parametrize("protocol", ["wsrm-1.0-2004", "wsrm-1.1", "ws-reliability"])
def test_from_broker_to_broker_while_both_are_killed(broker, start_broker, restart, protocol):
    other = start_broker(HTTP)
    with LossyProxy(other.url("http"), seed=3, hurries=True) as proxy:
        subscribe_by_eventing(broker, "alarms", f"{proxy.url}/soap/publish/copies", protocol)
        sent = publish(broker, "alarms", range(40))
        with proxy.traffic:
            assert proxy.traffic.wait_for(lambda: proxy.counts["passed"] > 10, PATIENCE_SECONDS)
        other = restart(other)
        broker = restart(broker)
        wait_until_done(broker)
    assert [it["body"].split(">")[1].split("<")[0] for it in replay(other, "copies")] == sent


@pytest.fixture
def cxf_sink(cxf):
    """Its URL, and a function that gives the path and the number of the next message that it takes."""
    command, lines = cxf.command("ReliableSink", *PAIRINGS, "service"), queue.Queue()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        threading.Thread(target=lambda: [lines.put(line.split()) for line in process.stdout], daemon=True).start()
        yield lines.get(timeout=2 * PATIENCE_SECONDS)[0], lambda: lines.get(timeout=PATIENCE_SECONDS)
        process.kill()


def test_cxf_takes_events_in_its_three_pairings_and_answers_a_proxy(broker, restart, cxf_sink):
    url, next_taken = cxf_sink
    with LossyProxy(url, seed=4) as proxy:
        managers = [subscribe(broker, f"{proxy.url}/{pairing}", pairing) for pairing in PAIRINGS]
        sent = publish(broker, "alarms", range(40))
        taken = [next_taken() for _ in range(30)]
        broker = restart(broker)
        taken += [next_taken() for _ in range(90)]
        wait_until_done(broker)
        for manager in managers:
            notification(manager, "SubscriptionManager", "Unsubscribe")
    for pairing in PAIRINGS:
        assert [number for path, number in taken if path == pairing] == sent

    broker.run("webhook", "allow", url)
    for pairing in PAIRINGS:
        broker.run("soap", "proxy", "create", pairing, "--to", f"{url}/service", "--reliability", pairing)
        for number, doubled in [(1, "2"), (2, "4"), (-1, None), (3, "6")]:
            body = f"<twice xmlns='urn:test'>{number}</twice>"
            answer = call(soap_url(broker, f"proxy/{pairing}"), "urn:test/twice", body, soap=SOAP11)
            assert (answer.text("doubled"), answer.reason) == (doubled, None if doubled else "it is negative")
            assert next_taken() == ["service", str(number)]
