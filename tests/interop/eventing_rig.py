"""WS-Eventing in both versions, written by hand as devices do."""

from dataclasses import dataclass, replace
from xml.sax.saxutils import escape

from soap_rig import SOAP12, WSA2004, WSA2005, call, reference, soap_url

WSE2004 = "http://schemas.xmlsoap.org/ws/2004/08/eventing"
WSE2011 = "http://www.w3.org/2011/03/ws-evt"
ALARMS = "urn:example:alarms"


@dataclass(frozen=True)
class Subscriber:
    wse: str
    wsa: str
    soap: str = SOAP12
    token: str | None = None

    def but(self, **changes):
        return replace(self, **changes)

    def name(self, local):
        return f"{{{self.wse}}}{local}"

    def ask(self, url, operation, content="", headers=""):
        body, prefixes = f"<wse:{operation}>{content}</wse:{operation}>", {"wse": self.wse, "x": ALARMS}
        auth = self.token and ("", self.token)
        return call(url, f"{self.wse}/{operation}", body, headers, self.soap, self.wsa, prefixes, auth=auth)

    def delivery(self, to, wrapped=False, parameters=""):
        notify_to = reference("wse:NotifyTo", to, parameters)
        if self.wse == WSE2004:
            mode = f"{WSE2004}/DeliveryModes/{'Wrap' if wrapped else 'Push'}"
            return f'<wse:Delivery Mode="{mode}">{notify_to}</wse:Delivery>'
        wrap = f'<wse:Format Name="{WSE2011}/DeliveryFormats/Wrap"/>'
        return f"<wse:Delivery>{notify_to}</wse:Delivery>{wrap if wrapped else ''}"

    def subscribe(self, broker, to, more="", pattern="alarms/**", end_to=None, **delivery):
        end_to = reference("wse:EndTo", end_to, "<x:Ending>yes</x:Ending>") if end_to else ""
        content = end_to + self.delivery(to, **delivery) + more
        return self.ask(soap_url(broker, f"eventing/{pattern}"), "Subscribe", content)

    def lease(self, reply):
        return reply.ok().text("Expires" if self.wse == WSE2004 else "GrantedExpires")


DEVICE = Subscriber(WSE2004, WSA2004)
DPWS = Subscriber(WSE2004, WSA2005)
MODERN = Subscriber(WSE2011, WSA2005)


def manager(reply):
    return reply.ok().text("SubscriptionManager/{*}Address")


def expires(text):
    return f"<wse:Expires>{text}</wse:Expires>"


def where(text, dialect=None):
    attribute = f' Dialect="{dialect}"' if dialect else ""
    return f"<wse:Filter{attribute}>{escape(text)}</wse:Filter>"


def alarm(level):
    return f'<alarm xmlns="{ALARMS}" id="{level}"><level>{level}</level></alarm>'


def publish(broker, *levels, path="alarms/north"):
    broker.run("pub", path, "--lines", stdin="\n".join(map(alarm, levels)).encode())


def levels(message):
    return [int(level.text) for level in message.all("level")]
