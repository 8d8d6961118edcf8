"""A receiver of WS-ReliableMessaging and of WS-Reliability, written from the specifications."""

import contextlib
import socketserver
import threading
import uuid

from lossy_proxy import read_message
from lxml import etree
from rig import PATIENCE_SECONDS
from soap_rig import SOAP11, Message, envelope

WSR = "http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd"


class ReliableSink(socketserver.ThreadingTCPServer):
    """Drops repeats. Unless a message asks for order, it passes each on as it comes, whatever its number.

    `arrived` has the text of each `n` element that it has passed on, and `heard` the names of the protocol's own
    messages. `interfere` is given each message, and may return a status, headers and a body to answer instead.
    `acknowledges` says which requests get an acknowledgement, by their actions' names, and `life` is the `Expires`.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.sequences, self.arrived, self.heard = {}, [], []
        self.interfere, self.acknowledges, self.life = lambda message: None, lambda action: True, None
        self.changed = threading.Condition()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wait_for(self, condition, seconds=PATIENCE_SECONDS):
        with self.changed:
            assert self.changed.wait_for(condition, seconds), f"{len(self.arrived)} arrived, and {self.heard[-9:]}"

    def count_used_sequences(self):
        """A CreateSequence that is repeated on the way makes one more, which stays empty."""
        return sum(1 for numbers in self.sequences.values() if numbers)

    def answer(self, message):
        with self.changed:
            self.changed.notify_all()
            is_group = any(etree.QName(header).namespace == WSR for header in message.headers)
            return self.interfere(message) or (self.answer_group if is_group else self.answer_sequence)(message)

    def pass_on(self, message):
        self.arrived += [element.text for element in message.all("n")]

    def answer_sequence(self, message):
        rm, _, action = message.text("Action").rpartition("/")
        if action == "CreateSequence":
            self.heard.append(action)
            self.sequences[name := uuid.uuid4().urn] = set()
            terms = f"<Identifier>{name}</Identifier>" + (f"<Expires>{self.life}</Expires>" if self.life else "")
            return 200, "", f"<CreateSequenceResponse xmlns='{rm}'>{terms}</CreateSequenceResponse>"
        identifier, number = message.all("Identifier")[0], message.text("MessageNumber")
        rm, numbers = etree.QName(identifier).namespace, self.sequences.get(identifier.text)
        if numbers is None:
            return fault(message, rm, "UnknownSequence")
        if number is None:
            self.heard.append(action)
        elif int(number) not in numbers:
            numbers.add(int(number))
            self.pass_on(message)
        if action == "TerminateSequence":
            del self.sequences[identifier.text]
        if not self.acknowledges(action):
            return 202, "", ""
        ranges = "".join(f"<AcknowledgementRange Lower='{low}' Upper='{high}'/>" for low, high in runs(numbers))
        content = f"<Identifier>{identifier.text}</Identifier>{ranges or '<None/>'}"
        content += "<Final/>" * (action == "CloseSequence")
        return 200, f"<SequenceAcknowledgement xmlns='{rm}'>{content}</SequenceAcknowledgement>", ""

    def answer_group(self, message):
        if message.all("PollRequest"):
            self.heard.append("PollRequest")
            group, asked = message.all("RefToMessageIds")[0].get("groupId"), message.all("SequenceNumRange")[0]
            told = self.sequences.get(group, set()) & set(range(int(asked.get("from")), int(asked.get("to")) + 1))
        else:
            names = [etree.QName(child).localname for child in message.all("Request")[0]]
            assert names[:3] == ["MessageId", "ExpiryTime", "ReplyPattern"] and message.text("Value") == "Response"
            assert names[3:] == ["AckRequested", "DuplicateElimination", "MessageOrder"]
            group = message.all("MessageId")[0].get("groupId")
            numbers, number = self.sequences.setdefault(group, set()), int(message.all("SequenceNum")[0].get("number"))
            if number == len(numbers):
                numbers.add(number)
                self.pass_on(message)
            # Only what is delivered is acknowledged.
            told = numbers & {number}
        if not told:
            return 200, f"<Response xmlns='{WSR}'/>", ""
        ranges = "".join(f"<ReplyRange from='{low}' to='{high}'/>" for low, high in runs(told))
        replies = f"<SequenceReplies groupId='{group}'>{ranges}</SequenceReplies>"
        return 200, f"<Response xmlns='{WSR}'>{replies}</Response>", ""


def runs(numbers):
    """The first and the last of each run of numbers."""
    if numbers and (high := max(numbers)) == len(numbers) and 0 not in numbers:
        return [(1, high)]
    starts, ends = ([it for it in sorted(numbers) if it + step not in numbers] for step in (-1, 1))
    return list(zip(starts, ends, strict=True))


def fault(message, namespace, name):
    """An answer that blames the sender. In SOAP 1.1, only a header has the `name`."""
    if etree.QName(message.root).namespace == SOAP11:
        header = f"<SequenceFault xmlns='{namespace}'><FaultCode>{name}</FaultCode></SequenceFault>"
        return 500, header, f"<s:Fault><faultcode>s:Client</faultcode><faultstring>{name}</faultstring></s:Fault>"
    code = f"<s:Value>s:Sender</s:Value><s:Subcode><s:Value xmlns:f='{namespace}'>f:{name}</s:Value></s:Subcode>"
    return 400, "", f"<s:Fault><s:Code>{code}</s:Code><s:Reason><s:Text>{name}</s:Text></s:Reason></s:Fault>"


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            while True:
                message = Message.of(read_message(self.rfile)[1])
                status, headers, body = self.server.answer(message)
                text = envelope(body, headers, etree.QName(message.root).namespace) if headers or body else ""
                head = f"HTTP/1.1 {status} Answer\r\ncontent-type: text/xml\r\ncontent-length: {len(text)}\r\n\r\n"
                self.wfile.write(f"{head}{text}".encode())
