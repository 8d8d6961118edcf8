"""WS-BrokeredNotification: publishers that register, and those that publish on demand."""

# ruff: noqa: F811
import subprocess

from rig import until
from soap_rig import HTTP, Sink, broker, envelope, reference, sink, soap_url  # noqa: F401
from wsn_rig import PREFIXES, ask, fault_of, publish, subscribe, topic, values


def register(broker, publisher=None, topics=("tns:a//.",), rest="", **options):
    asked = reference("br:PublisherReference", publisher) if publisher else ""
    asked += "".join(topic(it, element="br:Topic") for it in topics)
    asked += f"<br:Demand>true</br:Demand>{rest}"
    return ask(soap_url(broker, "notification"), "br:RegisterPublisher", asked, **options)


class Publisher(Sink):
    """Grants subscriptions, on `terms`, and does whatever their manager is asked unless it has `forgotten` them."""

    def __init__(self, terms=""):
        super().__init__()
        self.terms, self.forgotten, self.answer = terms, False, self.reply

    def reply(self, post):
        status, body = 200, ""
        if post.path == "/":
            manager = reference("n:SubscriptionReference", f"{self.url}/manager", "<tns:id>7</tns:id>")
            self.forgotten, body = False, f"<n:SubscribeResponse>{manager}{self.terms}</n:SubscribeResponse>"
        elif self.forgotten:
            detail = '<s:Detail><ResourceUnknownFault xmlns="http://docs.oasis-open.org/wsrf/r-2"/></s:Detail>'
            status, body = 400, f"<s:Fault><s:Code><s:Value>s:Sender</s:Value></s:Code>{detail}</s:Fault>"
        return status, {"content-type": "application/soap+xml"}, envelope(body, prefixes=PREFIXES).encode()

    def asked(self, count=1):
        return [self.message().payload.tag.partition("}")[2] for _ in range(count)]


def test_a_publisher_is_paused_and_resumed_as_subscribers_come_and_go(broker, sink, restart):
    with Publisher() as publisher:
        registration = register(broker, publisher.allowed_by(broker).url).ok().text("Address")
        asked = publisher.message()
        [expression] = asked.all("TopicExpression")
        assert (expression.text, expression.nsmap["tns"]) == ("tns:a//.", "urn:plant")
        assert asked.payload.findtext("{*}ConsumerReference/{*}Address") == soap_url(broker, "notification")
        subscribe(broker, sink.url, topic("elsewhere"))
        assert publisher.asked() == ["PauseSubscription"]
        manager = subscribe(broker, sink.url, topic("tns:a/b"))
        assert publisher.asked() == ["ResumeSubscription"]
        restart(broker)
        assert publisher.asked() == ["ResumeSubscription"]
        ask(manager, "n:Unsubscribe").ok()
        assert publisher.asked() == ["PauseSubscription"]
        ask(registration, "br:DestroyRegistration").ok()
        farewell = publisher.message()
        assert (len(farewell.all("Unsubscribe")), farewell.text("id")) == (1, "7")
    assert fault_of(ask(registration, "br:DestroyRegistration")) == "ResourceUnknownFault"


def test_a_subscriber_of_another_protocol_at_any_broker_is_demand(start_cloud):
    cloud = start_cloud(HTTP)
    with Publisher() as publisher:
        register(cloud[0], publisher.allowed_by(cloud[0]).url).ok()
        assert publisher.asked(2) == ["Subscribe", "PauseSubscription"]
        # One of them is not at the broker that runs the registration.
        for member in cloud[:2]:
            with subprocess.Popen([member.binary, "sub", "a/*", "--url", member.url("tcp")]) as subscriber:
                try:
                    assert publisher.asked() == ["ResumeSubscription"]
                finally:
                    subscriber.terminate()
            assert publisher.asked() == ["PauseSubscription"]


def test_with_a_kmc_anybodys_subscriber_is_demand_and_a_registration_is_its_makers(start_secure):
    broker = start_secure(HTTP)
    broker.run("topic", "create", "a")
    ada = {"auth": ("ada", broker.token("ada", "a/**", "--publish"))}
    bob = {"auth": ("bob", broker.token("bob", "a/**", "--subscribe"))}
    with Publisher() as publisher, Sink() as sink:
        assert register(broker, publisher.allowed_by(broker).url).codes
        registration = register(broker, publisher.url, **ada).ok().text("Address")
        assert publisher.asked(2) == ["Subscribe", "PauseSubscription"]
        subscribe(broker, sink.allowed_by(broker).url, topic("tns:a/b"), **bob)
        assert publisher.asked() == ["ResumeSubscription"]
        assert fault_of(ask(registration, "br:DestroyRegistration", **bob)) == "ResourceUnknownFault"
        ask(registration, "br:DestroyRegistration", **ada).ok()
        assert publisher.asked() == ["Unsubscribe"]


def test_a_lease_is_renewed_and_a_forgotten_subscription_is_made_again(broker):
    times = (
        "<n:CurrentTime>2001-01-01T00:00:00Z</n:CurrentTime><n:TerminationTime>2001-01-01T00:00:01Z</n:TerminationTime>"
    )
    with Publisher(times) as publisher:
        register(broker, publisher.allowed_by(broker).url).ok()
        assert publisher.asked(4) == ["Subscribe", "Renew", "PauseSubscription", "Renew"]
        publisher.forgotten = True
        until(lambda: publisher.asked() == ["Subscribe"])
        assert publisher.message().text("TerminationTime") == "PT1S"


def test_a_registration_that_expires_ends_its_subscriptions(broker):
    with Publisher() as publisher:
        lease = "<br:InitialTerminationTime>PT1.5S</br:InitialTerminationTime>"
        register(broker, publisher.allowed_by(broker).url, ["a", "b"], lease).ok()
        assert publisher.asked(6) == ["Subscribe"] * 2 + ["PauseSubscription"] * 2 + ["Unsubscribe"] * 2


def test_another_broker_can_be_the_publisher(broker, sink, start_broker):
    source = start_broker(HTTP)
    source.run("webhook", "allow", broker.url("http"))
    broker.run("webhook", "allow", source.url("http"))
    subscribe(broker, sink.url, topic("tns:a/b"))
    register(broker, soap_url(source, "notification")).ok()
    until(lambda: source.run("durable", "list", "--json"))
    publish(source, "a/b", 1)
    assert values(sink.message()) == [1]


def test_demand_needs_a_topic_and_a_publisher_that_is_allowed(broker, sink):
    with Sink() as stranger:
        for answer in (register(broker), register(broker, sink.url, []), register(broker, stranger.url)):
            assert fault_of(answer) == "PublisherRegistrationFailedFault"
    assert fault_of(register(broker, sink.url, ["a b"])) == "InvalidTopicExpressionFault"
