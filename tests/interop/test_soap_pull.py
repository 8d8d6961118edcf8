"""Pull points, by zeep and by envelopes as ONVIF's clients write them."""

# ruff: noqa: F811
import email
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
import requests
import zeep
from lxml import etree
from manual import run_page
from rig import PATIENCE_SECONDS, need, until
from soap_rig import HTTP, SOAP11, Message, addressed, broker, call, envelope, post, reference, soap_url  # noqa: F401

WSNT = "http://docs.oasis-open.org/wsn/b-2"
TEV = "http://www.onvif.org/ver10/events/wsdl"
PREFIXES = {"wsnt": WSNT, "tev": TEV}
CONCRETE_SET = "http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet"


def ask(url, operation, content="", **options):
    return post(url, envelope(f"<{operation}>{content}</{operation}>", prefixes=PREFIXES), **options)


def topics(expression):
    return f'<wsnt:TopicExpression Dialect="{CONCRETE_SET}">{expression}</wsnt:TopicExpression>'


def create(broker, **options):
    return ask(soap_url(broker, "notification"), "wsnt:CreatePullPoint", **options).ok().text("Address")


def try_subscribe(broker, point, topic, more="", **options):
    content = f"{reference('wsnt:ConsumerReference', point)}<wsnt:Filter>{topics(topic)}</wsnt:Filter>{more}"
    return ask(soap_url(broker, "notification"), "wsnt:Subscribe", content, **options)


def subscribe(*arguments, **options):
    return try_subscribe(*arguments, **options).ok().text("Address")


def create_onvif(broker, topic="a", lease="PT60S", **options):
    content = (
        f"<tev:Filter>{topics(topic)}</tev:Filter><tev:InitialTerminationTime>{lease}</tev:InitialTerminationTime>"
    )
    return ask(soap_url(broker, "notification"), "tev:CreatePullPointSubscription", content, **options)


def onvif_point(*arguments, **options):
    return create_onvif(*arguments, **options).ok().text("Address")


def publish(broker, path, *values, flags=()):
    broker.run("pub", path, "--lines", *flags, stdin="".join(f"<n>{n}</n>\n" for n in values).encode())


def notify(point, *values, topic="", **options):
    topic = topic and f'<wsnt:Topic Dialect="{CONCRETE_SET}">{topic}</wsnt:Topic>'
    message = "<wsnt:NotificationMessage>{}<wsnt:Message><n>{}</n></wsnt:Message></wsnt:NotificationMessage>"
    return ask(point, "wsnt:Notify", "".join(message.format(topic, n) for n in values), **options)


def numbers(answer):
    return [int(n.text) for n in answer.ok().all("n")]


def get(point, most=None, **options):
    content = "" if most is None else f"<wsnt:MaximumNumber>{most}</wsnt:MaximumNumber>"
    return ask(point, "wsnt:GetMessages", content, **options)


def pull_content(timeout, limit):
    return f"<tev:Timeout>{timeout}</tev:Timeout><tev:MessageLimit>{limit}</tev:MessageLimit>"


def pull(point, timeout="PT0S", limit=100, **options):
    return ask(point, "tev:PullMessages", pull_content(timeout, limit), **options)


def fault(answer):
    return etree.QName(answer.root.find(".//{*}Detail/*")).localname


def durables(broker):
    return [json.loads(line) for line in broker.run("durable", "list", "--json").splitlines()]


def is_pulled(broker):
    return any(durable["consumers"] for durable in durables(broker))


def time_in(answer, name):
    assert answer.ok().text(name).endswith("Z")
    return datetime.fromisoformat(answer.text(name))


def through(broker, point):
    return soap_url(broker, point.split("/soap/")[1])


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def test_the_manual(broker, tmp_path):
    need("curl")
    run_page("pull-points.md", broker, tmp_path)


def test_zeep_pulls_as_onvif_does_from_the_served_wsdl(broker):
    client = zeep.Client(soap_url(broker, "notification?wsdl"))
    created = client.service.CreatePullPointSubscription(InitialTerminationTime="PT90S")
    assert created.TerminationTime - created.CurrentTime == timedelta(seconds=90)
    point = client.create_service("{urn:tidings:soap:1}PullPointSoap11", created.SubscriptionReference.Address._value_1)
    publish(broker, "a/b", 1, 2, 3)

    point.SetSynchronizationPoint()
    pulled = point.PullMessages(Timeout=timedelta(seconds=5), MessageLimit=2).NotificationMessage
    assert [(it.Topic._value_1, it.Message._value_1.text) for it in pulled] == [("a/b", "1"), ("a/b", "2")]
    assert pulled[0].SubscriptionReference.Address._value_1 == created.SubscriptionReference.Address._value_1
    renewed = point.Renew(TerminationTime="PT1H")
    assert renewed.TerminationTime - renewed.CurrentTime == timedelta(hours=1)
    point.Unsubscribe()
    with pytest.raises(zeep.exceptions.Fault, match="has expired or was ended"):
        point.GetMessages()
    assert durables(broker) == []


def test_an_onvif_client_finds_out_what_there_is_and_subscribes_with_a_vendors_prefix(broker):
    url = soap_url(broker, "notification")
    publish(broker, "7up/door", 1)
    notify(create(broker), 1).ok()
    service = zeep.Client(f"{url}?wsdl").service
    assert service.GetServiceCapabilities().WSPullPointSupport
    properties = service.GetEventProperties()
    assert [it.tag for it in properties.TopicSet._value_1] == ["{http://www.onvif.org/ver10/topics}_x0037_up"]
    assert CONCRETE_SET in properties.TopicExpressionDialect

    # As ONVIF's own WSDL has them.
    action = f"{TEV}/EventPortType/GetServiceCapabilities"
    text = envelope("<tev:GetServiceCapabilities/>", addressed(f"{action}Request", url), prefixes=PREFIXES)
    post(url, text, headers={"content-type": f'application/soap+xml; action="{action}"'}).ok()

    point = onvif_point(broker, "tns1:_x0037_up/tnsaxis:door")
    publish(broker, "7up/door", 2)
    assert pull(point).text("Topic") == "tns1:_x0037_up/door"


def test_each_pull_has_all_that_was_published_before_it_and_no_more_than_it_asks_for(broker):
    point = create(broker)
    subscribe(broker, point, "a")
    assert numbers(get(point)) == []
    for n in range(10):
        post(soap_url(broker, "publish/a"), envelope(f"<n>{n}</n>")).ok()
        assert numbers(get(point)) == [n]

    publish(broker, "a", *range(2000))
    assert [numbers(get(point, most)) for most in (0, 1, 2)] == [[], [0], [1, 2]]
    action = "http://docs.oasis-open.org/wsn/bw-2/PullPoint/GetMessages"
    body = f"<wsnt:GetMessages><wsnt:MaximumNumber>{10**30}</wsnt:MaximumNumber></wsnt:GetMessages>"
    answer = call(point, f"{action}Request", body, soap=SOAP11, prefixes=PREFIXES)
    assert (numbers(answer), answer.text("Action")) == (list(range(3, 2000)), f"{action}Response")
    assert answer.all("Event")[0].get("position") == "14"


def test_subscriptions_take_turns_and_a_paused_one_waits(broker):
    point = create(broker)
    first, second = (subscribe(broker, point, topic) for topic in "ab")
    publish(broker, "a", *range(1, 9))
    publish(broker, "b", 101, 102, 103)

    answer = get(point, 4)
    assert numbers(answer) == [1, 2, 101, 102]
    assert [it.findtext("{*}Address") for it in answer.all("SubscriptionReference")] == [first] * 2 + [second] * 2
    ask(first, "wsnt:PauseSubscription").ok()
    assert numbers(get(point)) == [103]
    ask(first, "wsnt:ResumeSubscription").ok()
    assert numbers(get(point)) == [3, 4, 5, 6, 7, 8]


def test_it_is_fed_by_up_to_64_subscriptions(broker):
    point = create(broker)
    for _ in range(64):
        subscribe(broker, point, "a")
    assert "create another" in try_subscribe(broker, point, "a").reason
    publish(broker, "a", 1)
    assert numbers(get(point)) == [1] * 64


def test_a_notify_waits_at_its_point_alone_within_a_bound(broker):
    point, other = create(broker), create(broker)
    ask(soap_url(broker, "notification"), "wsnt:Subscribe", reference("wsnt:ConsumerReference", point)).ok()
    notify(point, 1, topic="a/b").ok()
    notify(point, 2).ok()

    answer = get(point)
    assert (numbers(answer), [topic.text for topic in answer.all("Topic")]) == ([1, 2], ["a/b"])
    assert numbers(get(other)) == []
    notify(other, *range(9_999)).ok()
    assert "pull some first" in notify(other, 1, 2).reason
    assert numbers(get(other, 1)) == [0]
    notify(other, 1, 2).ok()
    assert "CreatePullPoint" in notify(onvif_point(broker), 1).reason


def test_bad_requests_get_the_specifications_faults_and_take_nothing(broker):
    point = onvif_point(broker)
    publish(broker, "a", 1)
    for answer in (get(point, -1), get(point, "many"), pull(point, "soon"), pull(point, "-PT1S")):
        assert fault(answer) == "UnableToGetMessagesFault"
    for unknown in (point[:-1], point + "x", point.rsplit("/", 1)[0] + "/"):
        assert fault(get(unknown)) == "ResourceUnknownFault"
    assert fault(try_subscribe(broker, point + "x", "a")) == "SubscribeCreationFailedFault"
    assert fault(create_onvif(broker, lease="2001-01-01T00:00:00Z")) == "UnacceptableInitialTerminationTimeFault"
    assert fault(create_onvif(broker, topic="a b")) == "InvalidTopicExpressionFault"
    assert numbers(pull(point)) == [1]


def test_an_answer_is_bounded_carries_attachments_and_tells_of_losses(broker, tmp_path):
    point = onvif_point(broker)
    (tmp_path / "photo").write_bytes(bytes(range(256)))
    for n in (1, 2):
        broker.run("pub", "a", "--attach", tmp_path / "photo", stdin=f"<n>{n}</n>".encode())
    for n in (1, 2):
        text = envelope("<wsnt:GetMessages/>", prefixes=PREFIXES)
        answer = requests.post(point, text, headers={"content-type": "application/soap+xml"}, timeout=PATIENCE_SECONDS)
        package = email.message_from_bytes(
            f"content-type: {answer.headers['content-type']}\n\n".encode() + answer.content
        )
        root, photo = (part.get_payload(decode=True) for part in package.get_payload())
        assert (numbers(Message.of(root, 200)), photo) == ([n], bytes(range(256)))

    publish(broker, "a", *(f"{n}<!--{'x' * 900_000}-->" for n in range(6)))
    assert numbers(get(point)) == [0, 1, 2, 3]
    broker.run("topic", "delete", "a")
    assert [loss.get("topic") for loss in get(point).ok().all("Loss")] == ["a"]
    assert get(point).ok().all("Loss") == []


def test_a_waiting_pull_ends_with_a_message_a_later_pull_its_point_or_its_broker(broker, pool):
    point = onvif_point(broker)
    assert numbers(pull(point, "PT0.1S")) == []

    def waiting(point):
        future = pool.submit(pull, point, "PT5M")
        until(lambda: is_pulled(broker))
        return future

    first = waiting(point)
    publish(broker, "a", 1)
    assert numbers(first.result()) == [1]
    second = waiting(point)
    assert numbers(get(point)) == numbers(second.result()) == []
    third = waiting(point)
    ask(point, "wsnt:Unsubscribe").ok()
    assert (fault(third.result()), durables(broker)) == ("ResourceUnknownFault", [])

    point = create(broker)
    fourth = waiting(point)
    subscribe(broker, point, "a")
    publish(broker, "a", 2)
    assert numbers(fourth.result()) == [2]
    last = waiting(point)
    broker.process.terminate()
    assert (numbers(last.result()), broker.process.wait(PATIENCE_SECONDS)) == ([], 0)


def test_a_client_that_hangs_up_while_it_waits_loses_nothing(broker):
    point = onvif_point(broker)
    body = envelope(f"<tev:PullMessages>{pull_content('PT5M', 9)}</tev:PullMessages>", prefixes=PREFIXES)
    head = f"POST {urlsplit(point).path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/soap+xml\r\n"
    with socket.create_connection(broker.address("http")) as connection:
        connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        until(lambda: is_pulled(broker))
    until(lambda: not is_pulled(broker))
    publish(broker, "a", 1)
    assert numbers(pull(point)) == [1]


def test_a_pull_extends_the_leases_of_what_it_reads_but_not_each_time(broker):
    end = (datetime.now(UTC) + timedelta(seconds=100)).replace(microsecond=0)
    created = create_onvif(broker, lease=end.isoformat())
    assert time_in(created, "TerminationTime") == end
    point = created.text("Address")
    feeder = subscribe(broker, point, "b", "<wsnt:InitialTerminationTime>PT20S</wsnt:InitialTerminationTime>")
    publish(broker, "a", 1, 2)

    first, second = (pull(point, "PT200S", 1) for _ in range(2))
    assert (numbers(first), numbers(second)) == ([1], [2])
    assert time_in(first, "TerminationTime") == time_in(second, "TerminationTime") > end + timedelta(seconds=200)
    shown = json.loads(broker.run("soap", "show", feeder.rsplit("/", 1)[1], "--json"))
    assert datetime.fromisoformat(shown["soap"]["expires"]) > end + timedelta(seconds=100)


def test_an_abandoned_point_expires(start_broker, tmp_path):
    (tmp_path / "short.toml").write_text('[soap]\ngive_up_after = "1s"')
    broker = start_broker(HTTP, flags=["--config", tmp_path / "short.toml"])
    create(broker)
    until(lambda: durables(broker) == [])


@pytest.mark.parametrize("way", ["destroy", "expire", "delete"])
def test_its_subscriptions_end_with_it(broker, way):
    point = create(broker)
    subscriptions = [subscribe(broker, point, topic) for topic in "ab"]
    ask(subscriptions[0], "wsnt:PauseSubscription").ok()
    assert len(durables(broker)) == 3
    if way == "destroy":
        ask(point, "wsnt:DestroyPullPoint").ok()
    elif way == "expire":
        ask(point, "wsnt:Renew", "<wsnt:TerminationTime>PT0.2S</wsnt:TerminationTime>").ok()
    else:
        broker.run("soap", "delete", point.rsplit("/", 1)[1])

    until(lambda: durables(broker) == [])
    assert fault(get(point)) == fault(ask(subscriptions[1], "wsnt:Unsubscribe")) == "ResourceUnknownFault"


def test_a_synchronization_point_brings_the_retained_messages_after_the_backlog(broker):
    for path, n in [("a/3", 3), ("a/1", 0), ("b/1", 9), ("a/2", 2), ("a/1", 1)]:
        broker.run("pub", path, "--retain", stdin=f"<n>{n}</n>".encode())
    point = onvif_point(broker, "a//.")
    assert numbers(pull(point)) == []
    publish(broker, "a/1", 7)

    ask(point, "tev:SetSynchronizationPoint").ok()
    assert [numbers(pull(point, limit=limit)) for limit in (2, 1, 5, 5)] == [[7, 1], [2], [3], []]


def test_what_waits_outlasts_a_kill_and_what_was_pulled_stays_so(broker, restart):
    point = create(broker)
    subscribe(broker, point, "a")
    publish(broker, "a", 1, 2, 3)
    assert numbers(get(point, 2)) == [1, 2]
    notify(point, 4).ok()

    broker = restart(broker)
    publish(broker, "a", 5)
    assert numbers(get(point)) == [3, 4, 5]


def test_any_broker_serves_it_and_pulls_at_once_share_its_messages(start_cloud, pool):
    cloud = start_cloud(HTTP)
    cloud[0].run("topic", "create", "a", "--replicas", "3")
    point = create(cloud[0])
    subscribe(cloud[1], point, "a")
    for n in range(6):
        post(soap_url(cloud[n % 3], "publish/a"), envelope(f"<n>{n}</n>")).ok()
        assert numbers(get(through(cloud[(n + 1) % 3], point))) == [n]

    def drain(broker):
        return [n for batch in iter(lambda: numbers(get(through(broker, point), 7)), []) for n in batch]

    publish(cloud[0], "a", *range(100))
    assert sorted(n for share in pool.map(drain, cloud) for n in share) == list(range(100))

    publish(cloud[0], "a", 100, 101)
    cloud[0].kill()
    assert numbers(until(lambda: (it := get(through(cloud[2], point))).all("n") and it)) == [100, 101]


def test_with_a_kmc_it_is_its_creators_alone_and_reads_under_its_grants(start_secure):
    broker = start_secure(HTTP)
    broker.run("topic", "create", "a", "--mode", "sealed")
    broker.run("topic", "create", "pull-points")
    broker.run("grant", "gate", "a/**", "--subscribe")
    ada = {"auth": ("ada", broker.token("ada", "a/eu/**", "--subscribe"))}
    bob = {"auth": ("bob", broker.token("bob", "pull-points/**", "--subscribe", "--publish"))}
    admin = {"auth": ("admin", broker.run("token", "new", "admin").decode().strip())}
    point = create(broker, **ada)
    subscribe(broker, point, "a//.", **ada)
    publish(broker, "a/us", 1)
    publish(broker, "a/eu", 2, 3)

    for other in (bob, admin):
        assert fault(get(point, **other)) == fault(notify(point, 1, **other)) == "ResourceUnknownFault"
        assert fault(try_subscribe(broker, point, "a", **other)) == "SubscribeCreationFailedFault"
    assert "known identities" in get(point).reason
    assert [numbers(get(point, 1, **ada)) for _ in range(3)] == [[2], [3], []]
    broker.run("topic", "create", "secret", "--hidden")
    [listed] = ask(soap_url(broker, "notification"), "tev:GetEventProperties", **bob).ok().all("TopicSet")
    assert [etree.QName(it).localname for it in listed] == ["a"]
    assert "grant" in notify(point, 1, **ada).reason
    assert fault(create_onvif(broker, **bob)) == "SubscribeCreationFailedFault"

    own = create(broker, **bob)
    notify(own, 4, **bob).ok()
    assert numbers(get(own, **bob)) == [4]
    broker.run("soap", "delete", point.rsplit("/", 1)[1])
    until(lambda: len(durables(broker)) == 1)
