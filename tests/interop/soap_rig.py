"""SOAP as a device would write it, a client that posts it, and a sink that takes it."""

import json
import uuid
from dataclasses import dataclass
from xml.sax.saxutils import escape

import pytest
import requests
from lxml import etree
from receiver import Receiver
from rig import PATIENCE_SECONDS

HTTP = "http://127.0.0.1:0"
SOAP11 = "http://schemas.xmlsoap.org/soap/envelope/"
SOAP12 = "http://www.w3.org/2003/05/soap-envelope"
WSA2004 = "http://schemas.xmlsoap.org/ws/2004/08/addressing"
WSA2005 = "http://www.w3.org/2005/08/addressing"
TIDINGS = "urn:tidings:soap:1"


def envelope(body, headers="", soap=SOAP12, wsa=WSA2005, prefixes=None):
    """The prefixes `s` and `wsa` are declared on it, and any others that are given."""
    declared = " ".join(f'xmlns:{name}="{uri}"' for name, uri in ({"s": soap, "wsa": wsa} | (prefixes or {})).items())
    return f"<s:Envelope {declared}><s:Header>{headers}</s:Header><s:Body>{body}</s:Body></s:Envelope>"


def addressed(action, to, message_id=None):
    """The usual headers of WS-Addressing."""
    message_id = message_id or uuid.uuid4().urn
    return f"<wsa:Action>{action}</wsa:Action><wsa:To>{escape(to)}</wsa:To><wsa:MessageID>{message_id}</wsa:MessageID>"


def reference(name, address, parameters=""):
    parameters = parameters and f"<wsa:ReferenceParameters>{parameters}</wsa:ReferenceParameters>"
    return f"<{name}><wsa:Address>{escape(address)}</wsa:Address>{parameters}</{name}>"


def resolve(element):
    """The qualified name that is an element's text, as {namespace}name."""
    prefix, _, name = element.text.strip().rpartition(":")
    return f"{{{element.nsmap[prefix or None]}}}{name}"


@dataclass
class Message:
    """An envelope that has come. `root` is None if the body was empty."""

    root: etree._Element | None
    status: int = 0

    @classmethod
    def of(cls, content, status=0):
        return cls(etree.fromstring(content) if content else None, status)

    def all(self, name):
        """The elements with that local name."""
        return self.root.findall(f".//{{*}}{name}")

    def text(self, name):
        return self.root.findtext(f".//{{*}}{name}")

    @property
    def headers(self):
        return self.root.findall("{*}Header/*")

    @property
    def payload(self):
        return self.root.find("{*}Body/*")

    @property
    def codes(self):
        """Its fault's code and subcodes, as {namespace}name; empty if it is no fault."""
        fault = None if self.root is None else self.root.find("{*}Body/{*}Fault")
        return [] if fault is None else [resolve(code) for code in fault.iter("faultcode", f"{{{SOAP12}}}Value")]

    @property
    def reason(self):
        return self.root.findtext(".//faultstring") or self.root.findtext(f".//{{{SOAP12}}}Text")

    def ok(self):
        assert self.status in (200, 202), etree.tostring(self.root).decode()
        return self


def post(url, text, **options):
    """Posts an envelope. `options` are those of requests, such as `auth`."""
    media_type = "application/soap+xml" if SOAP12 in text else "text/xml"
    headers = {"content-type": f"{media_type}; charset=utf-8"} | options.pop("headers", {})
    answer = requests.post(url, text.encode(), headers=headers, timeout=PATIENCE_SECONDS, **options)
    return Message.of(answer.content, answer.status_code)


def call(url, action, body, headers="", soap=SOAP12, wsa=WSA2005, prefixes=None, **options):
    """Posts a request with the usual addressing."""
    return post(url, envelope(body, addressed(action, url) + headers, soap, wsa, prefixes), **options)


def soap_url(broker, path):
    return f"{broker.url('http').rstrip('/')}/soap/{path}"


def replay(broker, pattern):
    """What the broker has stored, as `tidings replay --json` gives it."""
    return [json.loads(line) for line in broker.run("replay", pattern, "--json").splitlines()]


class Sink(Receiver):
    """Takes SOAP messages. Set `answer` to do other than accept them."""

    def __init__(self):
        super().__init__()
        self.answer = lambda post: 202

    def allowed_by(self, broker):
        broker.run("webhook", "allow", self.url)
        return self

    def message(self):
        return Message.of(self.next().body)


@pytest.fixture
def broker(start_broker):
    return start_broker(HTTP)


@pytest.fixture
def sink(broker):
    with Sink() as sink:
        yield sink.allowed_by(broker)
