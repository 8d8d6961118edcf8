"""WS-Notification: subscribing, publishing and managing, by hand-written envelopes and by zeep."""

# ruff: noqa: F811
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest
import zeep
from lxml import etree
from manual import run_page
from rig import CASES, until
from soap_rig import HTTP, SOAP11, SOAP12, WSA2004, Message, Sink, broker, replay, resolve, sink, soap_url  # noqa: F401
from wsn_rig import (
    CONCRETE,
    FULL,
    SIMPLE,
    WSNT,
    XPATH,
    ask,
    content,
    current,
    fault_of,
    notify,
    policy,
    publish,
    subscribe,
    topic,
    try_subscribe,
    values,
)

CONCRETE_SET = "http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet"
ITEM_FILTER = "http://www.onvif.org/ver10/tev/messageContentFilter/ItemFilter"
GROUPED = policy("<t:GroupSize>100</t:GroupSize>")


def gather(sink, count):
    """So many NotificationMessages, by the last segment of the URL that they were posted to."""
    found = defaultdict(list)
    while sum(map(len, found.values())) < count:
        post = sink.next()
        found[post.path.rpartition("/")[2]] += Message.of(post.body).all("NotificationMessage")
    return found


def test_zeep_drives_every_operation_from_the_wsdl(broker, sink):
    client = zeep.Client(f"{soap_url(broker, 'notification')}?wsdl")
    client.set_ns_prefix("plant", "urn:plant")
    alarms = {"_value_1": "plant:alarms", "Dialect": SIMPLE}

    def wrapped(name, *arguments, **fields):
        element = client.get_element(f"{{{WSNT}}}{name}")
        return zeep.xsd.AnyObject(element, element(*arguments, **fields))

    def send(*numbers):
        payloads = [etree.fromstring(f"<v>{number}</v>") for number in numbers]
        client.service.Notify([{"Topic": alarms, "Message": {"_value_1": payload}} for payload in payloads])

    conditions = [wrapped("TopicExpression", **alarms), wrapped("MessageContent", "/v > 1", Dialect=XPATH)]
    granted = client.service.Subscribe({"Address": sink.url}, {"_value_1": conditions}, "PT1H")
    assert granted.TerminationTime - granted.CurrentTime == timedelta(hours=1)
    send(1, 2)
    notified = client.get_element(f"{{{WSNT}}}Notify").parse(sink.message().payload, client.wsdl.types)
    [message] = notified.NotificationMessage
    assert (message.Topic._value_1, message.Topic.Dialect, message.Message._value_1.text) == (
        "plant:alarms",
        SIMPLE,
        "2",
    )
    assert [it.text for it in client.service.GetCurrentMessage(alarms)] == ["2"]

    address = granted.SubscriptionReference.Address._value_1
    manager = client.create_service("{urn:tidings:soap:1}SubscriptionManagerSoap11", address)
    tomorrow = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    assert manager.Renew(tomorrow).TerminationTime == tomorrow
    assert manager.Renew(zeep.xsd.Nil).TerminationTime is None
    manager.PauseSubscription()
    manager.ResumeSubscription()
    zeep.Client(f"{address}?wsdl").service.Unsubscribe()
    with pytest.raises(zeep.exceptions.Fault) as fault:
        manager.Unsubscribe()
    assert fault.value.detail[0].tag == "{http://docs.oasis-open.org/wsrf/r-2}ResourceUnknownFault"

    client.service.Subscribe({"Address": sink.url}, SubscriptionPolicy={"_value_1": [wrapped("UseRaw")]})
    send(3)
    assert sink.message().payload.text == "3"
    registered = client.service.RegisterPublisher(Topic=[alarms], Demand=False, InitialTerminationTime=tomorrow)
    assert registered.ConsumerReference.Address._value_1 == soap_url(broker, "notification")
    zeep.Client(f"{registered.PublisherRegistrationReference.Address._value_1}?wsdl").service.DestroyRegistration()


def test_each_dialect_selects_its_paths(broker, sink):
    paths = ["a", "a/x", "a/y", "a/x/y", "a/y/z/y", "b", "b/y"]
    expected = {
        topic("tns:a", SIMPLE): ["a"],
        topic("tns:a/x", CONCRETE): ["a/x"],
        topic("tns:a/*"): ["a/x", "a/y"],
        topic("tns:a//*"): paths[1:5],
        topic("tns:a//."): paths[:5],
        topic("tns:*"): ["a", "b"],
        topic("tns://y"): ["a/y", "a/x/y", "a/y/z/y", "b/y"],
        topic("tns1:a/x//.|tns1:b", CONCRETE_SET): ["a/x", "a/x/y", "b"],
        topic("*/y") + topic("a//."): ["a/y"],
        topic("a//.") + content("/v > 1") + content("/v < 4"): ["a/y", "a/x/y"],
        "": paths,
    }
    for nth, conditions in enumerate(expected):
        subscribe(broker, f"{sink.url}/{nth}", conditions)
    notify(broker, *((path, f"<v>{nth}</v>") for nth, path in enumerate(paths))).ok()
    found = gather(sink, sum(map(len, expected.values())))
    for nth, (conditions, wanted) in enumerate(expected.items()):
        got = [it.findtext("{*}Topic").rpartition(":")[2] for it in found[str(nth)]]
        assert sorted(got) == sorted(wanted), conditions


def test_topics_are_written_in_the_subscribers_words_and_other_namespaces_are_kept_apart(broker, sink):
    mine = f'<n:TopicExpression xmlns:my="urn:plant" Dialect="{FULL}">my:a//.</n:TopicExpression>'
    manager = subscribe(broker, f"{sink.url}/mine", mine)
    subscribe(broker, f"{sink.url}/all")
    notify(broker, ("other:a", "<v>1</v>"), ("tns:a/other:b", "<v>2</v>")).ok()
    publish(broker, "a/7 up/", 3)
    found = gather(sink, 5)

    def topics(name):
        return [resolve_all(it.find("{*}Topic")) for it in found[name]]

    def resolve_all(element):
        return [(element.nsmap.get(step.rpartition(":")[0]), step) for step in element.text.split("/")]

    escaped = [(None, "_x0037__x0020_up"), (None, "_x0000_")]
    assert topics("mine") == [[("urn:plant", "my:a"), ("urn:other", "other:b")], [("urn:plant", "my:a"), *escaped]]
    assert [it[0] for it in topics("all")] == [("urn:other", "other:a"), ("urn:plant", "tns:a"), (None, "a")]
    assert found["mine"][0].findtext("{*}SubscriptionReference/{*}Address") == manager
    assert values(current(broker, "tns:a/_x0037__x0020_up/_x0000_")) == [3]


def test_each_message_of_a_burst_keeps_its_own_topic(broker, sink):
    subscribe(broker, sink.url, rest=policy("<t:GroupSize>7</t:GroupSize><t:PacingInterval>PT1H</t:PacingInterval>"))
    one, other = ' xmlns:p="urn:1"', ' xmlns:p="urn:2"'
    sent = [(one, "p:a"), (one, "p:a"), (other, "p:a"), ("", "p:a"), ("", "a"), ("", "a/b"), (one, "a/b")]
    message = "<n:NotificationMessage{}><n:Topic>{}</n:Topic><n:Message><v/></n:Message></n:NotificationMessage>"
    ask(soap_url(broker, "notification"), "n:Notify", "".join(message.format(*it) for it in sent)).ok()
    topics = [(it.nsmap.get("p"), it.text) for it in sink.message().all("Topic")]
    assert topics == [("urn:1", "p:a")] * 2 + [("urn:2", "p:a")] + [(None, "a")] * 2 + [(None, "a/b")] * 2


def test_a_notify_is_stored_whole_or_not_at_all(broker):
    assert notify(broker, ("tns:a/b", "<tns:v>1</tns:v>"), (None, "<v>2</v>"), soap=SOAP11).status == 202
    assert fault_of(notify(broker, ("a", "<v>3</v>"), ("a/*", "<v>4</v>"))) == "MultipleTopicsSpecifiedFault"
    assert "one element" in notify(broker, ("a", "<v>5</v>"), ("a", "text")).reason
    assert notify(broker).status == 400
    stored = {it["path"]: it["body"] for it in replay(broker, "**")}
    assert stored == {"a/b": '<tns:v xmlns:tns="urn:plant">1</tns:v>', "notifications": "<v>2</v>"}


def test_delivery_keeps_the_subscribers_versions_and_parameters(broker, sink):
    parameter = "<tns:key>k</tns:key>"
    subscribe(broker, sink.url, topic("a"), policy("<n:UseRaw/>"), parameter, soap=SOAP11, wsa=WSA2004)
    publish(broker, "a", 1)
    raw = sink.message()
    assert (raw.root.tag, raw.payload.tag, raw.text("key")) == (f"{{{SOAP11}}}Envelope", "v", "k")
    assert raw.root.findtext(f"*/{{{WSA2004}}}To") == sink.url


def test_each_content_filter_has_its_own_prefixes(broker, sink):
    conditions = content("/p:v", p="urn:1") + content("/*/p:w", p="urn:2") + content("//tt:Data", ITEM_FILTER)
    subscribe(broker, sink.url, conditions)
    data = "<Data xmlns='http://www.onvif.org/ver10/schema'/>"
    notify(broker, *(("a", f"<v xmlns='urn:1'>{n}<w xmlns='urn:{n}'/>{data}</v>") for n in (1, 2))).ok()
    assert values(sink.message()) == [2]


def test_mistakes_get_the_specifications_faults(broker, sink):
    initial = "<n:InitialTerminationTime>{}</n:InitialTerminationTime>".format
    for conditions, rest, name in [
        (topic("a", "urn:unknown"), "", "TopicExpressionDialectUnknownFault"),
        (topic("a/b", SIMPLE), "", "InvalidTopicExpressionFault"),
        (topic("a/*", CONCRETE), "", "InvalidTopicExpressionFault"),
        (topic("unbound:a"), "", "InvalidTopicExpressionFault"),
        (topic("_x0024_a"), "", "TopicNotSupportedFault"),
        (content("/a["), "", "InvalidMessageContentExpressionFault"),
        (content("/unbound:a"), "", "InvalidMessageContentExpressionFault"),
        (content("/a", "urn:unknown"), "", "InvalidMessageContentExpressionFault"),
        ("<n:ProducerProperties/>", "", "InvalidFilterFault"),
        ("", initial("2001-01-01T00:00:00Z"), "UnacceptableInitialTerminationTimeFault"),
        ("", initial("soon"), "UnacceptableInitialTerminationTimeFault"),
        ("", policy("<tns:Fast/>"), "UnrecognizedPolicyRequestFault"),
        ("", policy("<t:GroupSize>0</t:GroupSize>"), "UnsupportedPolicyRequestFault"),
        ("", policy("<n:UseRaw/><t:GroupSize>2</t:GroupSize>"), "UnsupportedPolicyRequestFault"),
    ]:
        for soap in (SOAP11, SOAP12):
            assert fault_of(try_subscribe(broker, sink.url, conditions, rest, soap=soap)) == name, conditions + rest
    assert resolve(try_subscribe(broker, sink.url, "<tns:Odd/>").all("UnknownFilter")[0]) == "{urn:plant}Odd"
    with Sink() as stranger:
        assert fault_of(try_subscribe(broker, stranger.url)) == "SubscribeCreationFailedFault"
    broker.run("webhook", "allow", broker.url("http"))
    assert "for ever" in try_subscribe(broker, soap_url(broker, "notification")).reason
    assert broker.run("durable", "list", "--json") == b""


def test_a_subscription_ends_when_its_time_is_up(broker, sink):
    for ever in ("", '<n:InitialTerminationTime xsi:nil="true"/>'):
        granted = try_subscribe(broker, sink.url, topic("a"), ever).ok()
        assert list(granted.all("TerminationTime")[0].attrib.values()) == ["true"]
    manager = granted.text("Address")

    def renew(time):
        return ask(manager, "n:Renew", f"<n:TerminationTime>{time}</n:TerminationTime>")

    assert renew("2999-01-01T01:00:00+01:00").text("TerminationTime") == "2999-01-01T00:00:00Z"
    assert renew("PT1H").text("Action") == "http://docs.oasis-open.org/wsn/bw-2/Port/RenewResponse"
    assert fault_of(renew("-PT1S")) == "UnacceptableTerminationTimeFault"
    renew("PT0.1S").ok()
    until(lambda: len(broker.run("durable", "list", "--json").splitlines()) == 1)
    assert fault_of(renew("PT1H")) == "ResourceUnknownFault"


def test_a_lease_longer_than_the_longest_is_refused(start_broker, tmp_path):
    (tmp_path / "tidings.toml").write_text('[soap]\nlongest_lease = "1h"')
    broker = start_broker(HTTP, flags=["--config", tmp_path / "tidings.toml"])
    with Sink() as sink:
        assert try_subscribe(broker, sink.allowed_by(broker).url).ok().text("TerminationTime")
        refused = try_subscribe(broker, sink.url, rest="<n:InitialTerminationTime>PT2H</n:InitialTerminationTime>")
    earliest, latest = (datetime.fromisoformat(refused.text(name)) for name in ("MinimumTime", "MaximumTime"))
    assert latest - earliest == timedelta(hours=1)


def test_what_comes_during_a_pause_waits_across_a_crash_and_travels_in_groups(broker, sink, restart):
    grouping = policy("<t:GroupSize>4</t:GroupSize><t:PacingInterval>PT0.3S</t:PacingInterval>")
    manager = subscribe(broker, sink.url, topic("tns:a") + content("/v != 5"), grouping)
    ask(manager, "n:PauseSubscription").ok()
    publish(broker, "a", *range(6))
    broker = restart(broker)
    publish(broker, "a", *range(6, 11))
    assert sink.posts.empty()
    ask(manager, "n:ResumeSubscription").ok()
    assert [values(sink.message()) for _ in range(3)] == [[0, 1, 2, 3], [4, 6, 7, 8], [9, 10]]


def test_the_current_message_is_the_newest_of_its_path(broker):
    assert fault_of(current(broker, "a")) == "NoCurrentMessageOnTopicFault"
    publish(broker, "a/quiet", 1, 2)
    publish(broker, "a/busy", *range(3000))
    assert (values(current(broker, "tns:a/quiet")), values(current(broker, "a/busy"))) == ([2], [2999])
    notify(broker, ("tns:a/quiet", "<v>3</v>"), ("other:a/quiet", "<v>4</v>")).ok()
    assert (values(current(broker, "tns:a/quiet")), values(current(broker, "a/quiet"))) == ([3], [4])
    assert fault_of(current(broker, "a")) == "NoCurrentMessageOnTopicFault"
    assert fault_of(current(broker, "a/*")) == "MultipleTopicsSpecifiedFault"


def test_any_broker_of_a_cloud_serves_a_subscription(start_cloud):
    first, second, third = start_cloud(HTTP)
    with Sink() as sink:
        name = subscribe(first, sink.allowed_by(first).url, topic("tns:a")).rpartition("/")[2]
        notify(second, ("tns:a", "<v>1</v>")).ok()
        assert values(sink.message()) == [1]
        assert [values(current(it, "a")) for it in (first, second, third)] == [[1]] * 3
        ask(soap_url(third, f"notification/subscriptions/{name}"), "n:Unsubscribe").ok()


def test_grants_hold_and_a_subscription_is_its_owners(start_secure):
    broker = start_secure(HTTP)
    broker.run("topic", "create", "a", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "a/**", "--subscribe", "--publish")
    grants = {"ada": ("a/eu/**", "--subscribe"), "bob": ("a/**", "--publish")}
    ada, bob = ({"auth": (name, broker.token(name, *grant))} for name, grant in grants.items())
    with Sink() as sink:
        sink.allowed_by(broker)
        assert try_subscribe(broker, sink.url, topic("a//.")).codes
        assert fault_of(try_subscribe(broker, sink.url, topic("a//."), **bob)) == "SubscribeCreationFailedFault"
        manager = subscribe(broker, sink.url, topic("tns:a//.") + content("/v > 1"), **ada)
        assert notify(broker, ("a/eu", "<v>9</v>"), **ada).codes
        for name, number in [("tns:a/us", 3), ("tns:a/eu", 1), ("tns:a/eu", 2)]:
            notify(broker, (name, f"<v>{number}</v>"), **bob).ok()
        assert values(sink.message()) == [2]
    assert values(current(broker, "a/eu", **ada)) == [2]
    assert "grant" in current(broker, "a/us", **ada).reason
    assert fault_of(ask(manager, "n:Unsubscribe", **bob)) == "ResourceUnknownFault"
    ask(manager, "n:Unsubscribe", **ada).ok()


@pytest.mark.skipif(not CASES.exists(), reason="the shared cases are absent")
def test_filters_answer_alike_for_soap_and_the_sdk_on_real_documents(broker, sink):
    def lines(name):
        return [json.loads(line) for line in (CASES / name).read_text().splitlines()]

    filters, documents = (
        [it for it in lines("filters.jsonl") if it["id"].startswith("written-")][::20],
        lines("expected.jsonl"),
    )
    expected = {it["id"]: [nth for nth, doc in enumerate(documents) if it["id"] in doc["matches"]] for it in filters}
    for it in filters:
        subscribe(broker, f"{sink.url}/{it['id']}", topic("tns:sdk") + content(it["xpath"], **it["ns"]), GROUPED)
    broker.run("pub", "sdk", *(CASES / it["file"] for it in documents))
    delivered, total = defaultdict(list), sum(map(len, expected.values()))
    while sum(map(len, delivered.values())) < total:
        post = sink.next()
        events = Message.of(post.body).payload.findall("{*}Event")
        delivered[post.path[1:]] += [int(event.get("position")) - 1 for event in events]
    assert total > 20
    assert {name: delivered[name] for name in expected} == expected

    roots = [etree.tostring(etree.parse(CASES / it["file"]).getroot(), encoding="unicode") for it in documents]
    notify(broker, *(("tns:soap", root) for root in roots)).ok()
    for it in filters:
        prefixes = [f"--ns={prefix}={uri}" for prefix, uri in it["ns"].items()]
        found = broker.run("replay", "soap", "--json", f"--xpath={it['xpath']}", *prefixes).splitlines()
        assert [json.loads(line)["position"] - 1 for line in found] == expected[it["id"]], it


def test_the_manual(broker, sink, tmp_path):
    run_page("ws-notification.md", broker, tmp_path, {8080: sink.server_port})
