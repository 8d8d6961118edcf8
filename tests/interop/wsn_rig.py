"""WS-Notification's requests, written by hand."""

from xml.sax.saxutils import escape

from soap_rig import call, reference, soap_url

WSNT = "http://docs.oasis-open.org/wsn/b-2"
BROKERED = "http://docs.oasis-open.org/wsn/br-2"
BASE_FAULTS = "http://docs.oasis-open.org/wsrf/bf-2"
SIMPLE, CONCRETE, FULL = (
    f"http://docs.oasis-open.org/wsn/t-1/TopicExpression/{name}" for name in ("Simple", "Concrete", "Full")
)
XPATH = "http://www.w3.org/TR/1999/REC-xpath-19991116"
PREFIXES = {"n": WSNT, "br": BROKERED, "t": "urn:tidings:soap:1", "tns": "urn:plant", "other": "urn:other"}
PREFIXES["xsi"] = "http://www.w3.org/2001/XMLSchema-instance"


def ask(url, element, content="", **options):
    """Posts a request whose Body has that element."""
    action = f"http://docs.oasis-open.org/wsn/bw-2/Port/{element.partition(':')[2]}Request"
    return call(url, action, f"<{element}>{content}</{element}>", prefixes=PREFIXES, **options)


def topic(text, dialect=FULL, element="n:TopicExpression"):
    return f'<{element} Dialect="{dialect}">{text}</{element}>'


def content(xpath, dialect=XPATH, **prefixes):
    declared = "".join(f' xmlns:{prefix}="{escape(uri)}"' for prefix, uri in prefixes.items())
    return f'<n:MessageContent Dialect="{dialect}"{declared}>{escape(xpath)}</n:MessageContent>'


def try_subscribe(broker, to, conditions="", rest="", parameters="", **options):
    asked = f"{reference('n:ConsumerReference', to, parameters)}<n:Filter>{conditions}</n:Filter>{rest}"
    return ask(soap_url(broker, "notification"), "n:Subscribe", asked, **options)


def subscribe(*arguments, **options):
    """The address of the subscription's manager."""
    return try_subscribe(*arguments, **options).ok().text("Address")


def policy(text):
    return f"<n:SubscriptionPolicy>{text}</n:SubscriptionPolicy>"


def notify(broker, *messages, **options):
    """Each message is a topic, or None, and a payload."""
    held = (
        f"{topic(name, CONCRETE, 'n:Topic') if name else ''}<n:Message>{payload}</n:Message>"
        for name, payload in messages
    )
    body = "".join(f"<n:NotificationMessage>{it}</n:NotificationMessage>" for it in held)
    return ask(soap_url(broker, "notification"), "n:Notify", body, **options)


def current(broker, name, **options):
    return ask(soap_url(broker, "notification"), "n:GetCurrentMessage", topic(name, FULL, "n:Topic"), **options)


def publish(broker, path, *numbers):
    """By the SDK."""
    broker.run("pub", path, "--lines", stdin="".join(f"<v>{number}</v>\n" for number in numbers).encode())


def values(message):
    return [int(it.text) for it in message.all("v")]


def fault_of(answer):
    """The name of the base fault in its detail."""
    assert answer.status in (400, 500)
    detail = answer.payload.xpath("*[local-name() = 'Detail' or local-name() = 'detail']/*")[0]
    assert detail[0].tag == f"{{{BASE_FAULTS}}}Timestamp"
    assert detail.findtext(f"{{{BASE_FAULTS}}}Description") == answer.reason
    assert answer.text("Action") == "http://docs.oasis-open.org/wsn/fault"
    return detail.tag.partition("}")[2]
