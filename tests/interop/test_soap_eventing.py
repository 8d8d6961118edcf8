"""WS-Eventing with envelopes that are written by hand."""

# ruff: noqa: F811

import json
from collections import defaultdict

import pytest
from eventing_rig import ALARMS, DEVICE, DPWS, MODERN, WSE2004, WSE2011, alarm, expires, levels, manager, publish, where
from lxml import etree
from rig import until
from soap_rig import (  # noqa: F401
    HTTP,
    SOAP11,
    SOAP12,
    TIDINGS,
    WSA2004,
    WSA2005,
    Message,
    Sink,
    broker,
    call,
    envelope,
    post,
    reference,
    sink,
    soap_url,
)

ACTION_DIALECT = "http://docs.oasis-open.org/ws-dd/ns/dpws/2009/01/Action"
SENDER, RECEIVER = f"{{{SOAP12}}}Sender", f"{{{SOAP12}}}Receiver"


@pytest.fixture
def configured(start_broker, tmp_path):
    def start(setting):
        (tmp_path / "tidings.toml").write_text(f'[soap]\n{setting}\n[webhooks]\nallow = ["http://127.0.0.1:*"]')
        return start_broker(HTTP, flags=["--config", tmp_path / "tidings.toml"])

    return start


def test_a_subscription_lives_in_every_pairing_of_versions(broker, sink):
    everyone = [
        it.but(soap=soap) for it in (DEVICE, DPWS, MODERN, MODERN.but(wsa=WSA2004)) for soap in (SOAP11, SOAP12)
    ]
    for level, who in enumerate(everyone):
        reply = who.subscribe(broker, sink.url, expires("PT10M"), parameters="<x:Cookie>7</x:Cookie>")
        assert (reply.text("Action"), who.lease(reply)) == (f"{who.wse}/SubscribeResponse", "PT600S")
        assert reply.payload.find(f".//{{{who.wsa}}}Address") is not None

        publish(broker, level)
        event = sink.message()
        assert (event.root.tag, event.payload.tag) == (f"{{{who.soap}}}Envelope", f"{{{ALARMS}}}alarm")
        assert (levels(event), event.root.findtext(f"*/{{{who.wsa}}}To")) == ([level], sink.url)
        (cookie,), (about,) = event.all("Cookie"), event.all("Event")
        assert cookie.get(f"{{{WSA2005}}}IsReferenceParameter") == ("true" if who.wsa == WSA2005 else None)
        assert about.get("path") == "alarms/north"

        url = manager(reply)
        assert who.lease(who.ask(url, "Renew", expires("PT2H"))) == "PT7200S"
        assert 600 < float(who.lease(who.ask(url, "GetStatus"))[2:-1]) <= 7200
        assert who.lease(who.ask(url, "Renew", expires("2999-01-01T01:00:00+01:00"))) == "2999-01-01T00:00:00Z"
        assert who.lease(who.ask(url, "Renew", expires("9999-12-31T23:59:59Z"))) == "9999-12-30T00:00:00Z"
        gone = who.ask(url, "Unsubscribe").ok()
        assert gone.text("Action") == f"{who.wse}/UnsubscribeResponse"
        assert (gone.payload is None) == (who.wse == WSE2004)
        assert who.ask(url, "GetStatus").codes
    assert b"soap:" not in broker.run("durable", "list") and sink.posts.empty()


def test_the_source_manages_by_the_identifier_and_needs_no_addressing(broker, sink):
    url = soap_url(broker, "eventing")
    for who in (DEVICE, MODERN):

        def plainly(operation, content="", headers="", who=who):
            body = f"<wse:{operation}>{content}</wse:{operation}>"
            return post(url, envelope(body, headers, wsa=who.wsa, prefixes={"wse": who.wse}))

        reply = plainly("Subscribe", who.delivery(sink.url) + expires("2999-01-01T00:00:00Z")).ok()
        assert not reply.headers
        publish(broker, 1, path="anywhere/at/all")
        assert levels(sink.message()) == [1]
        (identifier,) = reply.all("Identifier")
        assert identifier.tag == f"{{{WSE2004 if who == DEVICE else TIDINGS}}}Identifier"
        identifier.set(f"{{{SOAP12}}}mustUnderstand", "true")
        header = etree.tostring(identifier).decode()
        assert who.lease(who.ask(url, "GetStatus", headers=header)) == "2999-01-01T00:00:00Z"
        assert "names no subscription" in plainly("Unsubscribe").reason
        plainly("Unsubscribe", headers=header).ok()
        assert "you have no subscription" in who.ask(manager(reply), "GetStatus").reason


def test_filters_answer_as_those_of_the_sdk(broker, sink):
    plain = ["/x:alarm[x:level > 2]", "//x:level[. > 2]", "/*[local-name() = 'alarm']/@id > 2"]
    enveloped = ["/s:Envelope/s:Body/x:alarm[x:level > 2]", "s:Body/x:alarm/@id > 2", "s:Body[*/x:level > 2]"]
    cases = [(MODERN, it) for it in plain] + [(DEVICE, it) for it in plain + enveloped]
    for nth, (who, text) in enumerate(cases):
        who.subscribe(broker, f"{sink.url}/{nth}", where(text)).ok()
    # A default namespace does not count, and the innermost prefix does.
    nested = (
        f'<wse:Filter xmlns="{ALARMS}" xmlns:x="urn:no" xmlns:y="{ALARMS}">/alarm | /x:* | /y:*[@id>2]</wse:Filter>'
    )
    MODERN.subscribe(broker, f"{sink.url}/nested", nested).ok()

    publish(broker, 1, 3, 2, 4)
    by_sdk = broker.run("replay", "alarms/**", "--ns", f"x={ALARMS}", "--xpath", plain[0]).decode()
    assert by_sdk.split("\n")[:-1] == [alarm(3), alarm(4)]
    received = defaultdict(list)
    for delivery in (sink.next() for _ in range(2 * len(cases) + 2)):
        received[delivery.path] += levels(Message.of(delivery.body))
    assert list(received.values()) == [[3, 4]] * (len(cases) + 1)


def test_the_action_dialect_picks_events_by_their_actions(broker, sink):
    DPWS.subscribe(broker, sink.url, where("http://example.org/Fire http://example.org/Flood", ACTION_DIALECT)).ok()
    for level, action in enumerate(["Fireworks", "Fire", "Theft", "Flood/Cellar"]):
        call(soap_url(broker, "publish/alarms/north"), f"http://example.org/{action}", alarm(level)).ok()
    events = [sink.message(), sink.message()]
    assert [(levels(it), it.text("Action").removeprefix("http://example.org/")) for it in events] == [
        ([1], "Fire"),
        ([3], "Flood/Cellar"),
    ]


def test_wrapped_events_travel_singly_or_in_groups(broker, sink):
    group = f'<GroupSize xmlns="{TIDINGS}">3</GroupSize><PacingInterval xmlns="{TIDINGS}">PT1H</PacingInterval>'
    for who in (DEVICE, MODERN):
        for more, expected in [("", [[1], [2], [3]]), (group, [[1, 2, 3]])]:
            url = manager(who.subscribe(broker, sink.url, more, wrapped=True))
            publish(broker, 1, 2, 3)
            messages = [sink.message() for _ in expected]
            assert [levels(it) for it in messages] == expected
            last = messages[-1]
            assert (last.payload.tag, last.payload.get("actionURI")) == (f"{{{WSE2011}}}Notify", f"{TIDINGS}/Event")
            assert last.text("Action") == f"{WSE2011}/WrappedSinkPortType/NotifyEvent"
            assert len(last.all("Event")) == len(expected[-1])
            who.ask(url, "Unsubscribe").ok()


def refusals(who, broker, sink):
    """What is refused, by a word for it."""

    def subscribe(more="", to=sink.url, **options):
        return who.subscribe(broker, to, more, **options)

    def raw(content):
        return who.ask(soap_url(broker, "eventing/alarms"), "Subscribe", content)

    nobody = soap_url(broker, "eventing-manager/eventing-0")
    return {
        "delivery": raw(who.delivery(sink.url, wrapped=True).replace('/Wrap"', '/Pull"')),
        "group": subscribe(f'<GroupSize xmlns="{TIDINGS}">3</GroupSize>'),
        "past": subscribe(expires("2004-06-26T21:07:00.000-08:00")),
        "nonsense": subscribe(expires("tomorrow")),
        "dialect": subscribe(where("alarms", "urn:example:topics")),
        "syntax": subscribe(where("/x:alarm[")),
        "prefix": subscribe(where("/unbound:alarm")),
        "empty": subscribe(where(" ")),
        "twice": subscribe(where("/a") + where("/b")),
        "no sink": raw("<wse:Delivery/>"),
        "no address": raw("<wse:Delivery><wse:NotifyTo/></wse:Delivery>"),
        "anonymous": subscribe(to=f"{WSA2005}/anonymous"),
        "not allowed": subscribe(to=broker.url("http")),
        "end not allowed": subscribe(end_to=broker.url("http")),
        "pattern": subscribe(pattern="alarms/**/north"),
        **{operation: who.ask(nobody, operation) for operation in ("Renew", "GetStatus", "Unsubscribe")},
    }


def subcodes(faults):
    words = defaultdict(list)
    for word, fault in faults.items():
        words[etree.QName(fault.codes[-1]).localname].append(word)
    return words


def test_the_faults_of_2011(broker, sink):
    faults = refusals(MODERN, broker, sink)
    assert subcodes(faults) == {
        "DeliveryFormatRequestedUnavailable": ["delivery", "group"],
        "UnsupportedExpirationValue": ["past", "nonsense"],
        "FilteringRequestedUnavailable": ["dialect"],
        "CannotProcessFilter": ["syntax", "prefix"],
        "EmptyFilter": ["empty"],
        "NoDeliveryMechanismEstablished": ["no sink"],
        "UnusableEPR": ["no address", "anonymous", "not allowed", "end not allowed"],
        "UnknownSubscription": ["Renew", "GetStatus", "Unsubscribe"],
        "Sender": ["twice", "pattern"],
    }
    assert {(it.status, it.codes[0], it.text("Action")) for it in faults.values()} == {
        (400, SENDER, f"{WSE2011}/fault")
    }
    assert faults["empty"].codes[1] == MODERN.name("EmptyFilter") and faults["empty"].all("Detail/{*}Filter")
    assert len(faults["delivery"].all("SupportedDeliveryFormat")) == 2
    assert faults["dialect"].text("SupportedDialect") == f"{WSE2011}/Dialects/XPath10"
    assert faults["end not allowed"].text("Detail/{*}EndTo/{*}Address") == broker.url("http")
    assert "webhook allow" in faults["not allowed"].reason and "column 2" in faults["prefix"].reason
    assert b"soap:" not in broker.run("durable", "list")


def test_the_faults_of_2004(broker, sink):
    faults = refusals(DEVICE, broker, sink)
    faults["header"] = DEVICE.subscribe(broker, sink.url, where("s:Header/wsa:Action = 'urn:a'"))
    faults["zero"] = DEVICE.subscribe(broker, sink.url, expires("PT0S"))
    assert subcodes(faults) == {
        "DeliveryModeRequestedUnavailable": ["delivery", "group"],
        "InvalidExpirationTime": ["past", "nonsense", "zero"],
        "FilteringRequestedUnavailable": ["dialect", "header"],
        "InvalidMessage": ["syntax", "prefix", "empty", "twice", "no sink", "no address", "anonymous"],
        "EventSourceUnableToProcess": ["not allowed", "end not allowed", "pattern"],
        "UnableToRenew": ["Renew"],
        "DestinationUnreachable": ["GetStatus", "Unsubscribe"],
    }
    assert {it.text("Action") for it in faults.values()} == {f"{WSA2004}/fault"}
    assert faults["Renew"].codes == [RECEIVER, DEVICE.name("UnableToRenew")]
    assert faults["pattern"].codes == [RECEIVER, DEVICE.name("EventSourceUnableToProcess")]
    assert faults["delivery"].text("SupportedDeliveryMode") == f"{WSE2004}/DeliveryModes/Push"
    assert ACTION_DIALECT in [it.text for it in faults["dialect"].all("SupportedDialect")]
    assert faults["syntax"].all("Detail/{*}Subscribe")
    in_soap_11 = DEVICE.but(soap=SOAP11).subscribe(broker, sink.url, expires("PT0S"))
    assert (in_soap_11.status, in_soap_11.codes) == (500, [DEVICE.name("InvalidExpirationTime")])


def test_leases_are_capped_and_run_out(configured):
    broker = configured('longest_lease = "1h"')
    with Sink() as sink:
        assert DEVICE.lease(DEVICE.subscribe(broker, sink.url, expires("P1D"), pattern="quiet")) == "PT3600S"
        url = manager(MODERN.subscribe(broker, sink.url, end_to=sink.url))
        assert MODERN.ask(url, "Renew", expires("PT0S")).codes[1] == MODERN.name("UnsupportedExpirationValue")
        assert MODERN.lease(MODERN.ask(url, "Renew", '<wse:Expires BestEffort="true">PT0S</wse:Expires>')) == "PT3600S"
        MODERN.ask(url, "Renew", expires("PT0.2S")).ok()
        until(lambda: broker.run("durable", "list").count(b"soap:") == 1)
        assert MODERN.ask(url, "Renew").codes[1] == MODERN.name("UnknownSubscription")
        assert sink.posts.empty()


def test_the_subscriber_is_told_when_the_broker_ends_its_subscription(configured):
    broker = configured('give_up_after = "100ms"')
    with Sink() as sink, Sink() as ends:
        sink.answer = lambda post: int(post.path[1:])
        for who in (DEVICE, MODERN):
            for status, expected in [(410, "DeliveryFailure"), (503, "DeliveryFailure"), (None, "SourceCancelling")]:
                url = manager(who.subscribe(broker, f"{sink.url}/{status}", end_to=ends.url))
                if status:
                    publish(broker, 1)
                else:
                    broker.run("soap", "delete", url.rpartition("/")[2])
                end = ends.message()
                assert (end.payload.tag, end.text("Action")) == (
                    who.name("SubscriptionEnd"),
                    f"{who.wse}/SubscriptionEnd",
                )
                assert (end.text("Status"), end.text("Ending")) == (f"{who.wse}/{expected}", "yes")
                assert str(status or "operator") in end.text("Reason")
                assert end.text("Address") == (url if who == DEVICE else None)
                assert "you have no subscription" in who.ask(url, "GetStatus").reason


def test_a_failing_sink_holds_up_no_other_and_misses_nothing_across_a_crash(broker, sink, restart):
    with Sink() as failing:
        failing.answer = lambda post: 503
        url = manager(DEVICE.subscribe(broker, failing.allowed_by(broker).url, where("s:Body/x:alarm[@id > 1]")))
        MODERN.subscribe(broker, sink.url).ok()
        publish(broker, 1, 2, 3)
        assert [levels(sink.message()) for _ in range(3)] == [[1], [2], [3]]
        refused = failing.message()

        broker = restart(broker)
        failing.answer = lambda post: 204
        publish(broker, 0, 4)
        taken = [Message.of(failing.next_accepted().body) for _ in range(3)]
        assert [levels(it) for it in taken] == [[2], [3], [4]]
        assert taken[0].text("MessageID") == refused.text("MessageID")
        assert DEVICE.lease(DEVICE.ask(url, "Renew", expires("PT1M"))) == "PT60S"


def test_a_subscription_outlasts_its_broker_in_a_cloud(start_cloud):
    cloud = dict(zip(["b1", "b2", "b3"], start_cloud(HTTP), strict=True))
    cloud["b1"].run("topic", "create", "alarms", "--replicas", "3")
    with Sink() as sink:
        url = manager(MODERN.subscribe(cloud["b2"], sink.allowed_by(cloud["b3"]).url, where("/x:alarm[@id > 0]")))
        name = url.rpartition("/")[2]
        with Sink() as replies:
            reply_to = reference("wsa:ReplyTo", replies.allowed_by(cloud["b1"]).url)
            assert (
                MODERN.ask(soap_url(cloud["b3"], f"eventing-manager/{name}"), "GetStatus", "", reply_to).status == 202
            )
            assert replies.message().payload.tag == MODERN.name("GetStatusResponse")
        publish(cloud["b1"], 1)
        assert levels(sink.message()) == [1]

        cloud.pop(json.loads(cloud["b1"].run("soap", "show", name, "--json"))["broker"]).kill()
        survivor = next(iter(cloud.values()))
        publish(survivor, 0, 2)
        # What the dead broker had not stored of its acknowledgements comes again.
        while (received := levels(sink.message())) == [1]:
            pass
        assert received == [2]
        MODERN.ask(soap_url(survivor, f"eventing-manager/{name}"), "Unsubscribe").ok()
    # Stopping both at once, each would wait in vain for the other to take over.
    for it in cloud.values():
        it.kill()


def test_grants_hold_and_a_subscription_is_its_owners_alone(start_secure):
    broker = start_secure(HTTP)
    ada = MODERN.but(token=broker.token("ada", "--subscribe", "alarms/north"))
    bob = MODERN.but(token=broker.token("bob", "--subscribe", "alarms/**"))
    with Sink() as sink:
        sink.allowed_by(broker)
        for refused in (MODERN.subscribe(broker, sink.url), ada.subscribe(broker, sink.url, pattern="orders")):
            assert refused.all("Refusal")[0].get("code") == "denied"
        url = manager(ada.subscribe(broker, sink.url))
        for operation in ("Renew", "GetStatus", "Unsubscribe"):
            assert bob.ask(url, operation).codes[1] == MODERN.name("UnknownSubscription")
        publish(broker, 1, path="alarms/south")
        publish(broker, 2, path="alarms/north")
        assert levels(sink.message()) == [2]
        ada.ask(url, "Unsubscribe").ok()
