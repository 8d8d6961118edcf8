"""The sending sides of WS-ReliableMessaging and WS-Reliability, as their specifications have them."""

import uuid
from dataclasses import dataclass, field

from soap_rig import SOAP12, WSA2004, WSA2005, addressed, call, envelope, post, reference, replay, resolve

RM10 = "http://schemas.xmlsoap.org/ws/2005/02/rm"
RM11 = "http://docs.oasis-open.org/ws-rx/wsrm/200702"
WSR = "http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd"
ANONYMOUS = {WSA2004: f"{WSA2004}/role/anonymous", WSA2005: f"{WSA2005}/anonymous"}


def numbers(broker, pattern):
    """Those of the stored <n> messages, in their order."""
    return [int(message["body"].split(">")[1].split("<")[0]) for message in replay(broker, pattern)]


def acknowledged(message):
    return [(int(it.get("Lower")), int(it.get("Upper"))) for it in message.all("AcknowledgementRange")]


def sequence_fault(message):
    """The local part of its code, from where each version of SOAP has it."""
    in_header = message.all("FaultCode")
    return (resolve(in_header[0]) if in_header else message.codes[-1]).rpartition("}")[2]


@dataclass
class Sequence:
    url: str
    rm: str = RM11
    soap: str = SOAP12
    wsa: str = WSA2005
    options: dict = field(default_factory=dict)
    id: str = "urn:unknown"

    def call(self, action, body, headers=""):
        return call(self.url, action, body, headers, self.soap, self.wsa, {"rm": self.rm}, **self.options)

    def ask_to_create(self, more="", acks_to=None):
        acks_to = reference("rm:AcksTo", acks_to or ANONYMOUS[self.wsa])
        return self.call(f"{self.rm}/CreateSequence", f"<rm:CreateSequence>{acks_to}{more}</rm:CreateSequence>")

    def create(self, more="", acks_to=None):
        self.created = self.ask_to_create(more, acks_to).ok()
        self.id = self.created.text("Identifier")
        return self

    def about(self, name, more="", attributes=""):
        return f"<rm:{name}{attributes}><rm:Identifier>{self.id}</rm:Identifier>{more}</rm:{name}>"

    def place(self, number, more=""):
        return self.about("Sequence", f"<rm:MessageNumber>{number}</rm:MessageNumber>{more}", ' s:mustUnderstand="1"')

    def envelope(self, number):
        headers = addressed("urn:test:count", self.url) + self.place(number)
        return envelope(f"<n>{number}</n>", headers, self.soap, self.wsa, {"rm": self.rm})

    def send(self, number, body=None, action="urn:test:count", headers=""):
        return self.call(action, body or f"<n>{number}</n>", self.place(number) + headers)

    def ask(self):
        return self.call(f"{self.rm}/AckRequested", "", self.about("AckRequested"))

    def end(self, name):
        return self.call(f"{self.rm}/{name}", self.about(name))


def replies(message):
    """What its Response says: (from, to, fault) of each range, and (None, None, fault) of each single message."""

    def reply(it):
        first, last = (it.get(end) and int(it.get(end)) for end in ("from", "to"))
        return first, last, it.get("fault") and it.get("fault").partition(":")[2]

    return [reply(it) for it in message.root.iter(f"{{{WSR}}}ReplyRange", f"{{{WSR}}}NonSequenceReply")]


@dataclass
class Group:
    url: str
    pattern: str = "<r:Value>Response</r:Value>"
    demands: str = "<r:AckRequested/><r:DuplicateElimination/><r:MessageOrder/>"
    soap: str = SOAP12
    id: str = field(default_factory=lambda: f"mid://{uuid.uuid4()}@test")

    def post(self, header, body=""):
        return post(self.url, envelope(body, header, self.soap, prefixes={"r": WSR}))

    def send(self, number, body=None, attributes="", expiry="2100-01-01T00:00:00Z"):
        numbering = "" if number is None else f'<r:SequenceNum number="{number}" {attributes}/>'
        request = f"""<r:Request s:mustUnderstand="1"><r:MessageId groupId="{self.id}">{numbering}</r:MessageId>
            <r:ExpiryTime>{expiry}</r:ExpiryTime><r:ReplyPattern>{self.pattern}</r:ReplyPattern>{self.demands}</r:Request>"""
        return self.post(request, body or f"<n>{number}</n>")

    def poll(self, ranges="", more=""):
        groups = f'<r:RefToMessageIds groupId="{self.id}">{ranges}</r:RefToMessageIds>'
        return self.post(f'<r:PollRequest s:mustUnderstand="1">{groups}{more}</r:PollRequest>')
