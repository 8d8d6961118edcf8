"""Envelopes, addressing and attachments, at the endpoint that only publishes."""

# ruff: noqa: F811
import base64
import email
import gzip
import json

import pytest
import requests
import zeep
from lxml import etree
from manual import run_page
from rig import ROOT, until
from soap_rig import (  # noqa: F401
    HTTP,
    SOAP11,
    SOAP12,
    TIDINGS,
    WSA2004,
    WSA2005,
    Message,
    Sink,
    addressed,
    broker,
    call,
    envelope,
    post,
    reference,
    replay,
    sink,
    soap_url,
)
from zeep.wsa import WsAddressingPlugin

SUBSCRIBE = "http://www.w3.org/2011/03/ws-evt/Subscribe"


def bodies(broker):
    return [message["body"] for message in replay(broker, "t")]


def send(broker, content, content_type):
    answer = requests.post(soap_url(broker, "publish/t"), content, headers={"content-type": content_type}, timeout=30)
    return Message.of(answer.content, answer.status_code)


def subscribe(sink, extra=""):
    delivery = f"<e:Delivery>{reference('e:NotifyTo', sink.url)}</e:Delivery>"
    return f'<e:Subscribe xmlns:e="http://www.w3.org/2011/03/ws-evt">{delivery}{extra}</e:Subscribe>'


def test_the_manuals_examples(broker, tmp_path):
    run_page("soap.md", broker, tmp_path)
    assert len(replay(broker, "alarms/leeds")) == 1


def test_an_element_is_stored_as_written_and_a_repeat_once(broker):
    url, alarm = soap_url(broker, "publish/t"), "<a  x='&#49;'><![CDATA[<]]><!--c--></a>"
    for soap, wsa in [(SOAP11, WSA2004), (SOAP12, WSA2005)]:
        assert post(url, envelope(alarm, addressed("urn:alarm", url, "urn:one"), soap, wsa)).status == 202
    [stored] = replay(broker, "t")
    assert (stored["body"], stored["id"], stored["headers"]) == (alarm, "urn:one", {"soap-action": "urn:alarm"})


def test_zeep_publishes_by_both_versions_and_all_or_none(broker):
    broker.run("topic", "create", "cap", "--schema", ROOT / "schemas" / "xsd" / "alarm.xsd")
    for port in ("PublisherSoap11", "PublisherSoap12"):
        client = zeep.Client(soap_url(broker, "publish/t?wsdl"), port_name=port, plugins=[WsAddressingPlugin()])
        client.service.Publish([etree.XML("<a/>"), etree.XML("<b/>")])
    assert bodies(broker) == ["<a/>", "<b/>"] * 2

    valid = etree.parse(ROOT / "schemas" / "xsd" / "alarm.xml").getroot()
    with pytest.raises(zeep.exceptions.Fault) as refused:
        zeep.Client(soap_url(broker, "publish/cap?wsdl")).service.Publish([valid, etree.XML("<b/>")])
    assert refused.value.detail[0].get("code") == "invalid"
    assert replay(broker, "cap") == []


def test_an_envelope_is_the_same_however_it_was_saved(broker):
    text = envelope("<a>Zürich\n</a>", soap=SOAP11)
    declared = '<?xml version="1.0" encoding="{}"?>\r\n' + text.replace("\n", "\r\n")
    forms = [
        (text.encode("utf-8-sig"), "text/xml"),
        (text.encode("utf-16"), "text/xml; charset=utf-16"),
        (text.encode("latin-1"), 'text/xml; charset="ISO-8859-1"'),
        (declared.format("ISO-8859-1").encode("latin-1"), "text/xml; charset=utf-8"),
        (declared.format("UTF-8").encode("latin-1"), "text/xml;charset=latin1;"),
        (gzip.compress(text.encode()), "text/xml"),
    ]
    for content, content_type in forms:
        send(broker, content, content_type).ok()
    assert bodies(broker) == ["<a>Zürich\n</a>"] * len(forms)


def test_what_is_no_envelope_gets_soaps_own_fault(broker):
    url = soap_url(broker, "publish/t")
    mismatch = post(url, '<s:Envelope xmlns:s="urn:later"><s:Body/></s:Envelope>')
    assert (mismatch.status, mismatch.codes) == (500, [f"{{{SOAP11}}}VersionMismatch"])
    assert len(mismatch.all("SupportedEnvelope")) == 2
    for text, words in [
        ("<!DOCTYPE x []>" + envelope("<a/>"), "DOCTYPE"),
        (envelope("<a/>").replace("</s:Body>", "</s:Body><s:Body><b/></s:Body>"), "nothing else"),
        (envelope("<a/><b/>"), "one element"),
        (envelope("<a>"), "line 1"),
        (envelope("<a/>", prefixes={"x": "urn:" + "x" * 2045}), "2048 bytes"),
        (envelope(f"<t:Publish>{'<x:a/>' * 9000}</t:Publish>", prefixes={"t": TIDINGS, "x": "x" * 2000}), "fewer"),
    ]:
        fault = post(url, text)
        assert (fault.status, fault.codes, words in fault.reason) == (400, [f"{{{SOAP12}}}Sender"], True), fault.reason
    assert post(soap_url(broker, "nowhere"), envelope("<a/>")).codes[-1] == f"{{{WSA2005}}}DestinationUnreachable"
    assert requests.get(url, timeout=30).status_code == 405
    assert bodies(broker) == []


def test_a_header_that_must_be_understood_stops_the_request_unless_it_is_for_another(broker):
    url, header = soap_url(broker, "publish/t"), '<x:Pay xmlns:x="urn:x" s:mustUnderstand="1" {}/>'
    for soap in (SOAP11, SOAP12):
        fault = post(url, envelope("<a/>", header.format(""), soap))
        assert (fault.status, fault.codes) == (500, [f"{{{soap}}}MustUnderstand"])
    [named] = fault.all("NotUnderstood")
    assert (named.get("qname"), named.nsmap["h"]) == ("h:Pay", "urn:x")
    post(url, envelope("<b/>", header.format('s:role="urn:somebody"'))).ok()
    post(url, envelope("<c/>", '<wsa:Action s:mustUnderstand="true">urn:a</wsa:Action>')).ok()
    assert bodies(broker) == ["<b/>", "<c/>"]


def test_addressing_has_its_faults_in_both_versions(broker, sink):
    url, action, named = (
        soap_url(broker, "eventing/t"),
        f"<wsa:Action>{SUBSCRIBE}</wsa:Action>",
        "<wsa:MessageID>urn:m</wsa:MessageID>",
    )
    invalid, required = "InvalidAddressingHeader", "MessageAddressingHeaderRequired"
    in_2004 = {invalid: "InvalidMessageInformationHeader", required: "MessageInformationHeaderRequired"}
    for headers, codes in [
        (named, [required]),
        (action + reference("wsa:ReplyTo", sink.url), [required]),
        (action * 2 + named, [invalid, "InvalidCardinality"]),
        (action + named * 2, [invalid, "InvalidCardinality"]),
        (action + named + "<wsa:ReplyTo/>", [invalid, "MissingAddressInEPR"]),
        (action + named + reference("wsa:FaultTo", sink.url, "<wsa:To>urn:x</wsa:To>"), [invalid, "InvalidEPR"]),
        (action + named + reference("wsa:ReplyTo", "http://127.0.0.1:1/"), [invalid, "InvalidAddress"]),
        ("<wsa:Action>urn:other</wsa:Action>" + named, ["ActionNotSupported"]),
    ]:
        fault = post(url, envelope(subscribe(sink), headers))
        assert fault.codes[1:] == [f"{{{WSA2005}}}{code}" for code in codes], headers
        assert (fault.text("Action"), fault.text("RelatesTo")) == (
            f"{WSA2005}/fault",
            "urn:m" if headers.count(named) == 1 else None,
        )
        fault = post(url, envelope(subscribe(sink), headers, SOAP11, WSA2004))
        assert fault.codes == [f"{{{WSA2004}}}{in_2004.get(codes[0], codes[0])}"], headers
    other = post(url, envelope(subscribe(sink), action + named, SOAP11), headers={"soapaction": '"urn:other"'})
    assert (other.codes, other.headers[-1].tag) == ([f"{{{WSA2005}}}{invalid}"], f"{{{WSA2005}}}FaultDetail")
    assert broker.run("soap", "list", "--json").strip() in (b"", b"[]")


def test_replies_and_faults_go_where_the_request_says_with_its_parameters(broker, sink):
    url, ticket = soap_url(broker, "eventing/t"), {"k": "urn:k"}
    places = reference("wsa:ReplyTo", f"{sink.url}/replies", "<k:Ticket>k:7</k:Ticket>")
    places += reference("wsa:FaultTo", f"{sink.url}/faults")
    assert (
        post(url, envelope(subscribe(sink), addressed(SUBSCRIBE, url, "urn:m") + places, prefixes=ticket)).status == 202
    )
    reply = sink.message()
    assert (reply.text("To"), reply.text("RelatesTo")) == (f"{sink.url}/replies", "urn:m")
    assert reply.all("Ticket")[0].attrib == {f"{{{WSA2005}}}IsReferenceParameter": "true"}
    assert reply.payload.tag.endswith("SubscribeResponse")

    assert call(url, "urn:other", "<a/>", places, prefixes=ticket).status == 202
    fault = sink.next()
    assert (fault.path, Message.of(fault.body).codes[1]) == ("/faults", f"{{{WSA2005}}}ActionNotSupported")
    assert post(url, envelope("<a/>", "<wsa:MessageID>urn:n</wsa:MessageID>" + places, prefixes=ticket)).status == 202
    fault = sink.message()
    assert (fault.text("RelatesTo"), fault.text("ProblemHeaderQName")) == ("urn:n", "wsa:Action")
    assert call(url, "urn:other", "<a/>", reference("wsa:FaultTo", f"{WSA2005}/none")).root is None


def multipart(root, root_type, *parts):
    """The root comes last, so that only `start` tells it."""
    parts = [*parts, (f"Content-Type: {root_type}\r\nContent-ID: <root>", root.encode())]
    content = b"".join(b"--edge\r\n" + head.encode() + b"\r\n\r\n" + body + b"\r\n" for head, body in parts)
    return content + b"--edge--\r\n", 'multipart/related; type=text/xml; boundary=edge; start="<root>"'


def test_attachments_come_and_go_as_mime_parts(broker, sink, tmp_path):
    call(soap_url(broker, "eventing/t"), SUBSCRIBE, subscribe(sink)).ok()
    photo = bytes(range(256)) + b"\r\n--edg\r"
    parts = [
        ("Content-Type: image/png\r\nContent-ID: <photo@cam>", photo),
        (
            "Content-Type: text/plain;\r\n charset=latin1\r\nContent-ID: <note>\r\nContent-Transfer-Encoding: base64",
            b"/A==",
        ),
    ]
    send(broker, *multipart(envelope('<a href="cid:photo@cam"/>', soap=SOAP11), "text/xml", *parts)).ok()
    posted = sink.next()
    mime = email.message_from_bytes(f"content-type: {posted.headers['content-type']}\r\n\r\n".encode() + posted.body)
    root, *attached = mime.get_payload()
    assert Message.of(root.get_payload(decode=True)).payload.get("href") == "cid:photo@cam"
    found = [(part["content-id"], part["content-type"]) for part in attached]
    assert found == [("<photo@cam>", "image/png"), ("<note>", "text/plain; charset=latin1")]
    assert b"\r\n\r\n" + photo + b"\r\n--" in posted.body
    assert attached[1].get_payload(decode=True) == b"\xfc"


def test_events_whose_attachments_share_a_name_travel_apart(broker, sink):
    group = f'<GroupSize xmlns="{TIDINGS}">2</GroupSize><PacingInterval xmlns="{TIDINGS}">PT1H</PacingInterval>'
    wrap = '<e:Format Name="http://www.w3.org/2011/03/ws-evt/DeliveryFormats/Wrap"/>'
    call(soap_url(broker, "eventing/t"), SUBSCRIBE, subscribe(sink, wrap + group)).ok()
    for name in ("photo", "photo", "sound"):
        send(broker, *multipart(envelope("<a/>", soap=SOAP11), "text/xml", (f"Content-ID: <{name}>", b"x"))).ok()
    bodies = [sink.next().body for _ in range(2)]
    assert [(it.count(b"<a/>"), it.count(b"<photo>"), it.count(b"<sound>")) for it in bodies] == [(1, 1, 0), (2, 1, 1)]


def test_what_mtom_has_taken_out_is_put_back(broker):
    include = '<a><x:Include xmlns:x="http://www.w3.org/2004/08/xop/include" href="cid:{}"/></a>'
    xop, part = 'application/xop+xml; type="text/xml"', ("Content-ID: <p@q>", b"\0\xff")
    send(broker, *multipart(envelope(include.format("p%40q"), soap=SOAP11), xop, part)).ok()
    assert "cid:lost" in send(broker, *multipart(envelope(include.format("lost"), soap=SOAP11), xop, part)).reason
    assert bodies(broker) == [f"<a>{base64.b64encode(part[1]).decode()}</a>"]


def test_a_sink_gets_what_is_no_xml_as_data_and_its_refusal_is_a_dead_letter(broker, sink):
    refusal = envelope("<s:Fault><faultcode>s:Client</faultcode><faultstring>no</faultstring></s:Fault>", soap=SOAP11)
    answers = iter([503, (500, {"content-type": "text/xml"}, refusal.encode())])
    sink.answer = lambda post: next(answers, 202)
    call(soap_url(broker, "eventing/t"), SUBSCRIBE, subscribe(sink)).ok()
    for body in (b"</s:Body>", b"\0", b"<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>"):
        broker.run("pub", "t", "--raw", "-", stdin=body)
    first, again, binary, expanded = (sink.message() for _ in range(4))
    assert (first.payload.text, first.text("MessageID")) == ("</s:Body>", again.text("MessageID"))
    assert (binary.payload.get("encoding"), binary.payload.text, expanded.payload.text) == ("base64", "AA==", "x")
    dead = broker.run("sub", "dead-letters/**", "--from", "start", "--count", "1")
    assert dead == b"</s:Body>\n"


def test_an_event_that_expires_while_its_sink_fails_is_skipped(broker, sink):
    sink.answer = lambda post: 503 if b"<stale/>" in post.body else 204
    name = call(soap_url(broker, "eventing/t"), SUBSCRIBE, subscribe(sink)).text("Address").rpartition("/")[2]
    broker.run("pub", "t", "--ttl", "500ms", stdin=b"<stale/>")
    broker.run("pub", "t", stdin=b"<fresh/>")
    assert Message.of(sink.next_accepted().body).payload.tag == "fresh"
    until(lambda: json.loads(broker.run("soap", "show", name, "--json"))["lag"] == 0)


def test_only_a_uri_is_taken_as_an_action(broker, sink):
    call(soap_url(broker, "eventing/t"), SUBSCRIBE, subscribe(sink)).ok()
    for text in ("", "two words", "x" * 3000):
        broker.run("pub", "t", "-H", f"soap-action={text}", stdin=b"<a/>")
        event = sink.message()
        assert (event.text("Action"), event.text("Event/{*}Header")) == (f"{TIDINGS}/Event", text)
    broker.run("pub", "t", "-H", "soap-action=urn:Zürich", stdin=b"<a/>")
    posted = sink.next()
    assert Message.of(posted.body).text("Action") == "urn:Zürich"
    send(broker, posted.body, posted.headers["content-type"]).ok()


def test_with_a_kmc_http_may_carry_the_token(start_secure):
    gate = start_secure(HTTP)
    url, token = soap_url(gate, "publish/t"), gate.token("ada", "t", "--publish")
    gate.run("topic", "create", "t")
    assert post(url, envelope("<a/>")).codes[0] == f"{{{SOAP12}}}Sender"
    assert post(url, envelope("<b/>"), auth=("ada", "wrong")).codes[0] == f"{{{SOAP12}}}Sender"
    assert (
        post(soap_url(gate, "publish/t/x"), envelope("<c/>"), auth=("ada", token)).all("Refusal")[0].get("code")
        == "denied"
    )
    post(url, envelope("<d/>"), auth=("ada", token)).ok()
    assert bodies(gate) == ["<d/>"]


def test_an_event_is_its_root_element_whatever_stands_around_that(broker, sink):
    call(soap_url(broker, "eventing/t"), SUBSCRIBE, subscribe(sink)).ok()
    for body in ("\ufeff<?xml version='1.0'?>\r\n<a  b='é'/>\r\n\r\n", "<?style x?><a  b='é'/><!--end-->"):
        broker.run("pub", "t", "-", stdin=body.encode())
        assert "<s:Body><a  b='é'/></s:Body>" in sink.next().body.decode()
