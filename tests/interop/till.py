"""A SOAP service that knows nothing of addressing or of reliable messaging, and would count a repeat."""

from pathlib import Path

from lxml import etree
from receiver import Handler, Receiver
from soap_rig import SOAP11, Message, envelope

WSDL = Path(__file__).with_name("till.wsdl").read_bytes()
REFUSALS = {
    False: "<Code xmlns='{0}'><Value>s:Sender</Value></Code><s:Reason><s:Text>no refunds</s:Text></s:Reason>",
    True: "<faultcode>s:Client</faultcode><faultstring>no refunds</faultstring>",
}


def add(amount):
    return f"<t:add xmlns:t='urn:till'><amount>{amount}</amount></t:add>"


def note(text):
    return f"<t:note xmlns:t='urn:till'><text>{text}</text></t:note>"


class Describing(Handler):
    def do_GET(self):
        self.send_response(200 if self.path.endswith("?wsdl") else 404)
        self.send_header("content-length", str(len(WSDL)))
        self.end_headers()
        self.wfile.write(WSDL)


class Till(Receiver):
    """`add` answers with the total so far, or with a fault for less than nothing. `note` is one-way."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.RequestHandlerClass, self.answer = Describing, self.serve
        self.is_down, self.amounts, self.notes = False, [], []

    def serve(self, post):
        if self.is_down:
            return 503
        call = Message.of(post.body)
        if call.all("note"):
            self.notes.append(call.text("text"))
            return 202
        soap, amount = etree.QName(call.root).namespace, int(call.text("amount"))
        self.amounts.append(amount)
        total = sum(it for it in self.amounts if it > 0)
        status, body = 200, f"<t:addResponse xmlns:t='urn:till'><total>{total}</total></t:addResponse>"
        if amount < 0:
            status, body = 500, f"<s:Fault>{REFUSALS[soap == SOAP11].format(soap)}</s:Fault>"
        media_type = "text/xml" if soap == SOAP11 else "application/soap+xml"
        return status, {"content-type": media_type}, envelope(body, soap=soap).encode()
