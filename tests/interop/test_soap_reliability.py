"""The broker as a receiver of WS-Reliability 1.1, from the specification alone."""

# ruff: noqa: F811
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from rig import until
from soap_rig import HTTP, SOAP11, broker, sink, soap_url  # noqa: F401
from soap_sequences import Group, numbers, replies

REFUSED = "PermanentProcessingFailure"


@pytest.fixture
def group(broker):
    return Group(soap_url(broker, "publish/counts"))


def test_an_ordered_group_acknowledges_only_what_is_delivered_and_outlives_a_kill(broker, restart, group):
    assert group.send(1).status == 202
    assert group.send(3, attributes='last="true"').status == 202
    assert replies(group.send(0)) == [(0, 1, None)]
    broker = restart(broker)
    assert [replies(group.send(number)) for number in (0, 2, 3)] == [[(0, 1, None)], [(2, 3, None)], [(3, 3, None)]]
    assert replies(group.send(4)) == [(4, 4, "InvalidMessageId")]
    assert numbers(broker, "counts") == [0, 1, 2, 3]


def test_without_message_order_duplicates_go_and_nothing_waits(broker, group):
    group = replace(group, demands="<r:AckRequested/><r:DuplicateElimination/>", soap=SOAP11)
    assert [replies(group.send(number)) for number in (5, 0, 5)] == [[(5, 5, None)], [(0, 0, None)], [(5, 5, None)]]
    single = replace(group, id="mid://single")
    for answer in (single.send(None, "<n>9</n>"), single.send(None, "<n>9</n>"), single.poll()):
        assert replies(answer) == [(None, None, None)]
    assert replace(group, demands="<r:DuplicateElimination/>").send(7).status == 202
    assert numbers(broker, "counts") == [5, 0, 9, 7]


def test_callbacks_and_polls_tell_what_is_delivered_and_what_is_refused(group, sink):
    reply_to = f"<r:ReplyTo><r:BareURI>{sink.url}</r:BareURI></r:ReplyTo>"
    assert replace(group, pattern=f"<r:Value>Callback</r:Value>{reply_to}").send(0).status == 202
    assert replies(sink.message()) == [(0, 0, None)]

    group = replace(group, pattern="<r:Value>Poll</r:Value>")
    assert [group.send(number).status for number in (2, 3, 5)] == [202] * 3
    assert replies(group.send(1, "<two/><elements/>")) == [(1, 1, REFUSED)]
    assert replies(group.poll()) == [(0, 0, None), (2, 3, None), (1, 1, REFUSED)]
    assert group.poll('<r:SequenceNumRange from="3" to="9"/>', reply_to).status == 202
    assert replies(sink.message()) == [(3, 3, None)]


def test_each_defect_has_its_code(broker, group):
    forbidden = "<r:Value>Callback</r:Value><r:ReplyTo><r:BareURI>http://127.0.0.1:9/</r:BareURI></r:ReplyTo>"
    for code, answer in [
        ("InvalidRequest", replace(group, demands="<r:AckRequested/>" * 2).send(0)),
        ("InvalidMessageId", group.send("-1")),
        ("InvalidMessageParameters", group.send(0, attributes='groupExpiryTime="2099-01-01T00:00:00Z"')),
        ("InvalidExpiryTime", group.send(0, expiry="soon")),
        ("InvalidExpiryTime", group.send(0, expiry="2001-01-01T00:00:00Z")),
        ("InvalidReplyPattern", replace(group, pattern="<r:Value>Callback</r:Value>").send(0)),
        ("InvalidReplyPattern", replace(group, pattern=forbidden).send(0)),
        ("InvalidPollRequest", group.post("<r:PollRequest/>")),
    ]:
        assert (answer.status, replies(answer)[0][2]) == (400, code)
    assert (replies(group.send(0)), numbers(broker, "counts")) == ([(0, 0, None)], [0])


def test_a_group_is_aborted_once_a_message_has_expired_that_waited_in_it(broker, group):
    expiry = datetime.now(UTC) + timedelta(seconds=1)
    group.send(1, expiry=expiry.isoformat())
    group.send(2).ok()
    until(lambda: datetime.now(UTC) > expiry + timedelta(milliseconds=100))
    assert replies(group.send(0)) == [(0, 0, None)]
    assert (replies(group.send(3)), numbers(broker, "counts")) == ([(3, 3, "GroupAborted")], [0])


def test_a_group_that_begins_at_three_brokers_at_once_begins_once(start_cloud):
    cloud = start_cloud(HTTP)
    cloud[0].run("topic", "create", "counts")

    def send(number, broker):
        group = Group(soap_url(broker, "publish/counts"), id=f"mid://{number}")
        until(lambda: replies(group.send(0, f"<n>{number}</n>")) == [(0, 0, None)])

    with ThreadPoolExecutor(3) as pool:
        for number in range(10):
            list(pool.map(send, [number] * 3, cloud))
    assert numbers(cloud[0], "counts") == list(range(10))
