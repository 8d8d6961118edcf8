"""The broker as a destination of WS-ReliableMessaging."""

# ruff: noqa: F811
import itertools
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from lossy_proxy import MISHAPS, Line, LossyProxy
from lxml import etree
from manual import run_page
from rig import until
from soap_java import cxf  # noqa: F401
from soap_rig import HTTP, SOAP11, SOAP12, WSA2004, WSA2005, broker, envelope, post, reference, replay, sink, soap_url  # noqa: F401
from soap_sequences import RM10, RM11, Sequence, acknowledged, numbers, sequence_fault

WSNT = "http://docs.oasis-open.org/wsn/b-2"
WSE = "http://www.w3.org/2011/03/ws-evt"
COUNTS = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="n" type="int"/></schema>'


@pytest.fixture
def sequence(broker):
    return Sequence(soap_url(broker, "publish/counts")).create()


@pytest.mark.parametrize(("rm", "soap", "wsa"), [(RM10, SOAP11, WSA2004), (RM11, SOAP12, WSA2005)])
def test_early_messages_are_held_through_a_kill_and_repeats_are_not_published(broker, restart, rm, soap, wsa):
    sequence = Sequence(soap_url(broker, "publish/counts"), rm, soap, wsa).create()
    assert acknowledged(sequence.ask()) == ([(0, 0)] if rm == RM10 else [])
    answers = [sequence.send(number).ok() for number in (1, 4, 3, 1, 4)]
    assert answers[-1].text("Action") == f"{rm}/SequenceAcknowledgement"
    assert (acknowledged(answers[-1]), numbers(broker, "counts")) == ([(1, 1), (3, 4)], [1])

    broker = restart(broker)
    assert acknowledged(sequence.ask()) == [(1, 1), (3, 4)]
    assert [acknowledged(sequence.send(number)) for number in (2, 2, 3)] == [[(1, 4)]] * 3
    assert numbers(broker, "counts") == [1, 2, 3, 4]
    assert sequence.end("TerminateSequence").status == (202 if rm == RM10 else 200)
    assert sequence_fault(sequence.send(5)) == "UnknownSequence"


def test_closing_delivers_what_was_acknowledged_beyond_a_gap(broker, sequence):
    assert sequence.created.text("IncompleteSequenceBehavior") == "NoDiscard"
    for number in (4, 1, 3):
        sequence.send(number).ok()
    closed = sequence.end("CloseSequence").ok()
    assert closed.payload.tag == f"{{{RM11}}}CloseSequenceResponse"
    assert (acknowledged(closed), len(closed.all("Final"))) == ([(1, 1), (3, 4)], 1)
    late = sequence.send(2)
    assert (sequence_fault(late), len(late.all("Final"))) == ("SequenceClosed", 1)
    assert numbers(broker, "counts") == [1, 3, 4]


def test_so_does_expiring(broker):
    broker.run("topic", "create", "counts")
    sequence = Sequence(soap_url(broker, "publish/counts")).create("<rm:Expires>PT2S</rm:Expires>")
    assert (sequence.created.text("Expires"), acknowledged(sequence.send(2))) == ("PT2S", [(2, 2)])
    assert until(lambda: numbers(broker, "counts")) == [2]
    assert sequence_fault(sequence.send(1)) == "UnknownSequence"


def test_the_last_message_of_1_0_may_be_empty(broker):
    sequence = Sequence(soap_url(broker, "publish/counts"), RM10).create()
    sequence.call(f"{RM10}/LastMessage", "", sequence.place(2, "<rm:LastMessage/>")).ok()
    assert acknowledged(sequence.send(1)) == [(1, 2)]
    assert sequence_fault(sequence.send(3)) == "LastMessageNumberExceeded"
    assert numbers(broker, "counts") == [1]


def test_faults_have_their_form_in_each_version_of_soap(broker):
    for rm, soap in itertools.product((RM10, RM11), (SOAP11, SOAP12)):
        sequence = Sequence(soap_url(broker, "publish/counts"), rm, soap)
        unknown = sequence.send(1, headers=reference("wsa:ReplyTo", f"{WSA2005}/none"))
        codes = [f"{{{soap}}}Client"] if soap == SOAP11 else [f"{{{soap}}}Sender", f"{{{rm}}}UnknownSequence"]
        assert (unknown.codes, unknown.text("Identifier")) == (codes, "urn:unknown")
        assert unknown.text("Action") == (f"{rm}/fault" if rm == RM11 else f"{WSA2005}/fault")
        assert {sequence_fault(it) for it in (unknown, sequence.ask(), sequence.end("TerminateSequence"))} == {
            "UnknownSequence"
        }
        forbidden = sequence.ask_to_create(acks_to="http://127.0.0.1:9/")
        assert forbidden.codes[-1] == f"{{{rm}}}CreateSequenceRefused"
        assert sequence_fault(sequence.create().send(2**64)) == "MessageNumberRollover"
        assert "counts from 1" in sequence.send(0).reason


def test_a_create_sequence_needs_a_message_id_only_if_its_reply_is_posted(broker, sink):
    def create(headers):
        body = f"<r:CreateSequence>{reference('r:AcksTo', f'{WSA2005}/anonymous')}</r:CreateSequence>"
        headers += f"<wsa:Action>{RM11}/CreateSequence</wsa:Action>"
        return post(soap_url(broker, "publish/counts"), envelope(body, headers, prefixes={"r": RM11}))

    assert create("").ok().payload.tag == f"{{{RM11}}}CreateSequenceResponse"
    # A fault that cannot name its message is not posted either.
    assert "MessageID" in create(reference("wsa:ReplyTo", sink.url)).reason


def test_acknowledgements_go_to_acks_to(broker, sink):
    sequence = Sequence(soap_url(broker, "publish/counts")).create(acks_to=sink.url)
    assert sequence.send(1).status == 202
    assert acknowledged(sink.message()) == [(1, 1)]
    assert sequence.ask().status == 202
    assert sink.message().text("Identifier") == sequence.id


def test_a_refused_message_is_reported_and_blocks_nothing(broker, sequence, tmp_path):
    (tmp_path / "n.xsd").write_text(COUNTS)
    broker.run("topic", "create", "counts", "--schema", tmp_path / "n.xsd")
    sequence.send(3, "<held/>").ok()
    sequence.send(4).ok()
    refused, again = sequence.send(1, "<wrong/>"), sequence.send(1, "<wrong/>")
    assert (refused.status, again.status, again.reason) == (400, 400, refused.reason)
    assert "wrong" in refused.reason
    last = sequence.send(2).ok()
    assert (acknowledged(last), numbers(broker, "counts")) == ([(1, 4)], [2, 4])
    assert (last.all("Refused")[0].get("numbers"), "held" in last.text("Refused")) == ("1-1 3-3", True)
    [letter] = replay(broker, "dead-letters/soap")
    assert (letter["body"], letter["headers"]["dead-path"]) == ("<held/>", "counts")


def test_a_request_is_served_once_and_its_reply_repeated_on_the_offered_sequence(broker, sink, restart):
    offer = "<rm:Offer><rm:Identifier>urn:back</rm:Identifier></rm:Offer>"
    sequence = Sequence(soap_url(broker, "notification")).create(offer)
    assert sequence.created.text("Address") == sequence.url
    simple = 'Dialect="http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple">counts'
    consumer = reference("w:ConsumerReference", sink.url)
    topic = f"<w:Filter><w:TopicExpression {simple}</w:TopicExpression></w:Filter>"
    subscribe = (f'<w:Subscribe xmlns:w="{WSNT}">{consumer}{topic}</w:Subscribe>', "urn:test/Subscribe")
    notify = (
        f"<w:NotificationMessage><w:Topic {simple}</w:Topic><w:Message><n>2</n></w:Message></w:NotificationMessage>"
    )
    early = sequence.send(2, f'<w:Notify xmlns:w="{WSNT}">{notify}</w:Notify>', "urn:test/Notify")
    assert acknowledged(early) == [(2, 2)]

    first = sequence.send(1, *subscribe).ok()
    assert sink.message().text("n") == "2"
    broker = restart(broker)
    again = sequence.send(1, *subscribe).ok()
    assert etree.tostring(again.payload) == etree.tostring(first.payload)
    for reply in (first, again):
        assert ([it.text for it in reply.all("Sequence")[0]], acknowledged(reply)) == (["urn:back", "1"], [(1, 2)])
    assert broker.run("durable", "list").count(b"soap:") == 1

    def acknowledge(upper):
        header = replace(sequence, id="urn:back").about(
            "SequenceAcknowledgement", f'<rm:AcknowledgementRange Lower="1" Upper="{upper}"/>'
        )
        return sequence.call(f"{RM11}/SequenceAcknowledgement", "", header)

    assert (sequence_fault(acknowledge(2)), acknowledge(1).status) == ("InvalidAcknowledgement", 202)
    assert sequence.send(1, *subscribe).ok().payload is None
    assert sequence.call(f"{RM11}/SequenceAcknowledgement", "").status == 202


def test_a_subscribe_whose_reply_is_not_stored_makes_one_subscription(start_broker, tmp_path):
    (tmp_path / "tidings.toml").write_text('[storage]\nnotes_size = "1KiB"\n')
    broker = start_broker(HTTP, flags=["--config", tmp_path / "tidings.toml"])
    broker.run("webhook", "allow", "http://127.0.0.1:9")
    sequence = Sequence(soap_url(broker, "eventing/counts")).create()
    delivery = f"<e:Delivery>{reference('e:NotifyTo', 'http://127.0.0.1:9/')}</e:Delivery>"
    for _ in range(2):
        failed = sequence.send(1, f'<e:Subscribe xmlns:e="{WSE}">{delivery}</e:Subscribe>', f"{WSE}/Subscribe")
        assert (failed.codes, "storage.notes_size" in failed.reason) == ([f"{{{SOAP12}}}Receiver"], True)
    assert (acknowledged(sequence.ask()), broker.run("durable", "list").count(b"soap:")) == ([], 1)


def test_a_sequence_is_its_identitys_and_holds_nothing_for_a_sealed_topic(start_secure):
    broker = start_secure(HTTP)
    broker.run("topic", "create", "pay", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "pay", "--subscribe")
    ada, bob = ({"auth": (it, broker.token(it, "pay", "--publish"))} for it in ("ada", "bob"))
    sequence = Sequence(soap_url(broker, "publish/pay"), options=ada).create()
    assert sequence_fault(replace(sequence, options=bob).send(1)) == "UnknownSequence"
    assert acknowledged(sequence.send(100, "<secret/>").ok()) == []
    with ThreadPoolExecutor() as pool:
        assert all(it.ok() for it in pool.map(sequence.send, (3, 2, 1)))
    assert numbers(broker, "pay") == [1, 2, 3]
    assert not any(b"<secret" in file.read_bytes() for file in broker.data.rglob("*") if file.is_file())

    denied = replace(sequence, url=soap_url(broker, "publish/other")).send(4)
    assert (denied.status, acknowledged(sequence.send(5))) == (400, [(1, 5)])


def test_a_sender_may_use_any_broker_of_a_cloud_and_outlives_one(start_cloud):
    cloud = start_cloud(HTTP)
    cloud[0].run("topic", "create", "counts", "--replicas", "3")
    sequence = Sequence(soap_url(cloud[0], "publish/counts")).create()
    at = [replace(sequence, url=soap_url(broker, "publish/counts")) for broker in cloud]
    with ThreadPoolExecutor(6) as pool:
        copies = [(broker, number) for number in (*range(1, 20), 21) for broker in at]
        list(pool.map(lambda it: until(lambda: it[0].send(it[1]).status == 200), copies))
    cloud[0].kill()
    until(lambda: acknowledged(at[1].send(20)) == [(1, 21)])
    until(lambda: len(numbers(cloud[2], "counts")) >= 21)
    assert numbers(cloud[2], "counts") == list(range(1, 22))


def test_cxf_publishes_and_subscribes_in_each_of_its_pairings(broker, sink, cxf):
    with socket.create_server(("127.0.0.1", 0)) as free:
        decoupled = f"http://127.0.0.1:{free.getsockname()[1]}/back"
    broker.run("webhook", "allow", decoupled)
    with LossyProxy(broker.url("http"), seed=20, share=0.3) as proxy:
        urls = (soap_url(broker, "").rstrip("/"), sink.url, decoupled, f"{proxy.url}/soap")
        output = cxf.run("ReliableSender", *urls)
    assert proxy.counts["dropped"] and proxy.counts["unanswered"]
    for name in ("default", "rm10-wsa2005", "rm11", "lossy"):
        assert numbers(broker, name) == list(range(1, 11))
        assert f"{name}: all acknowledged" in output
    assert (output.count("SubscribeResponse"), broker.run("durable", "list").count(b"soap:")) == (6, 6)


def test_ten_thousand_messages_pass_a_lossy_proxy_and_a_kill_once_and_in_order(broker, restart, sequence):
    count, unsent, lock, halfway = 10_000, itertools.count(1), threading.Lock(), threading.Event()
    deadline = time.monotonic() + 180

    def is_acknowledged(number, line, url):
        body = sequence.envelope(number).encode()
        head = f"POST /soap/publish/counts HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
        with suppress(OSError):
            status, answer = line.exchange(url, f"{head}Content-Type: application/soap+xml\r\n\r\n".encode() + body)
            assert status.startswith(b"HTTP/1.1 200"), answer
            return any(int(a) <= number <= int(b) for a, b in re.findall(rb'Lower="(\d+)" Upper="(\d+)"', answer))
        return False

    def send(url):
        with closing(Line()) as line:
            while True:
                with lock:
                    number = next(unsent)
                if number > count:
                    return
                for attempt in itertools.count():
                    if is_acknowledged(number, line, url):
                        break
                    assert time.monotonic() < deadline
                    time.sleep(min(attempt * 0.01, 0.2))
                if number == count // 2:
                    halfway.set()

    with LossyProxy(broker.url("http"), seed=9) as proxy, ThreadPoolExecutor(32) as pool:
        senders = [pool.submit(send, proxy.url) for _ in range(32)]
        # A sender that fails must not leave the test waiting.
        senders[0].add_done_callback(lambda _: halfway.set())
        halfway.wait()
        broker = restart(broker)
        for sender in senders:
            sender.result()
    assert all(proxy.counts[mishap] > count / 25 for mishap in MISHAPS)
    assert acknowledged(sequence.ask()) == [(1, count)]
    assert numbers(broker, "counts") == list(range(1, count + 1))


def test_the_manual(broker, tmp_path):
    run_page("reliable-soap.md", broker, tmp_path)
