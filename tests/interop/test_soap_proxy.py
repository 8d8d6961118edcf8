"""The SOAP intermediary, and `tidings soap`."""

# ruff: noqa: F811

import json
import ssl
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from email import message_from_bytes

import pytest
import requests
import zeep
from lossy_proxy import LossyProxy
from lxml import etree
from manual import run_page
from rig import PATIENCE_SECONDS, until
from soap_java import cxf  # noqa: F401
from soap_rig import (  # noqa: F401
    HTTP,
    SOAP11,
    SOAP12,
    WSA2005,
    Message,
    addressed,
    broker,
    envelope,
    post,
    reference,
    replay,
    sink,
    soap_url,
)
from soap_security import Thorough, configured, keys, openssl, secured  # noqa: F401
from till import Till, add, note

ONE_WAY = reference("wsa:ReplyTo", f"{WSA2005}/none")
WSR = "http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd"
WSSE = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"
VERSIONS = ["wsrm-1.0", "wsrm-1.0-2004", "wsrm-1.1"]


@pytest.fixture
def till():
    with Till() as till:
        yield till


def create(broker, to, *flags, name="till"):
    broker.run("webhook", "allow", to)
    broker.run("soap", "proxy", "create", name, "--to", to, *flags)
    return soap_url(broker, f"proxy/{name}")


def show(broker, name="till"):
    return json.loads(broker.run("soap", "show", name, "--json"))


def refusal(broker, *arguments):
    command = [broker.binary, *arguments, "--url", broker.url("tcp")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert done.returncode != 0
    return done.stderr


def request(body, headers="", message_id=None):
    """An envelope that can be repeated."""
    return envelope(body, addressed("urn:till/call", "urn:till", message_id) + headers)


def persist(url, text):
    """Repeats a request until it is answered."""

    def attempt():
        try:
            answer = post(url, text)
        except requests.ConnectionError:
            return None
        return answer.status < 300 and answer

    return until(attempt)


def test_the_command_makes_changes_and_deletes_a_proxy_and_refuses_what_cannot_work(broker, till):
    making = ("soap", "proxy", "create", "till", "--to", till.url)
    assert "webhook allow" in refusal(broker, *making)
    broker.run("webhook", "allow", till.url)
    for flags, cause in [
        (["--path", "calls/*"], "calls/*"),
        (["--path", "dead-letters/x"], "choose another path"),
        (["--timeout", "1h"], "timeout must be"),
        (["--reliability", "tcp"], "wsrm-1.1"),
    ]:
        assert cause in refusal(broker, *making, *flags)

    url = create(broker, till.url, "--timeout", "7s")
    assert "`till`" in refusal(broker, "soap", "proxy", "create", "twin", "--to", till.url, "--path", "proxy.till")
    assert "nothing to change" in refusal(broker, "soap", "proxy", "set", "till")
    broker.run("soap", "proxy", "set", "till", "--pause")
    assert {"pattern": "proxy.till", "timeout_ms": 7000, "paused": True}.items() <= show(broker)["soap"].items()
    assert b"paused" in broker.run("soap", "list")
    post(url, request(note("kept"), ONE_WAY)).ok()
    broker.run("soap", "proxy", "set", "till", "--resume")
    until(lambda: till.notes == ["kept"])

    broker.run("soap", "delete", "till")
    assert broker.run("soap", "list", "--json") == b""
    assert f"{{{WSA2005}}}DestinationUnreachable" in post(url, request(add(1), ONE_WAY)).codes


def test_pruning_spares_a_proxy_and_the_calls_that_wait_for_it(broker, till):
    till.is_down = True
    post(create(broker, till.url), request(note("kept"), ONE_WAY)).ok()
    assert broker.run("apply", "-", "--prune", stdin=b"[topics.other]") == b"create topic other\n"
    till.is_down = False
    until(lambda: till.notes == ["kept"])


def test_a_call_that_finds_the_topic_full_is_told_so_though_it_wants_no_reply(broker, till):
    broker.run("topic", "create", "proxy.till", "--storage", "memory", "--max-size", "1MiB")
    url, till.is_down = create(broker, till.url), True
    answers = [post(url, request(note("x" * 300_000), ONE_WAY)) for _ in range(5)]
    assert (answers[0].status, answers[-1].all("Refusal")[0].get("code")) == (202, "full")
    till.is_down = False
    until(lambda: show(broker)["lag"] == 0)
    assert len(till.notes) == sum(it.status == 202 for it in answers)


def test_a_caller_that_waits_gets_a_reply_that_there_is_no_room_to_retain(start_broker, till, tmp_path):
    (tmp_path / "small.toml").write_text('[storage]\nretained_size = "1KiB"')
    url = create(start_broker(HTTP, flags=["--config", tmp_path / "small.toml"]), till.url)
    assert [post(url, request(add(1))).text("total") for _ in range(4)] == ["1", "2", "3", "4"]


def test_a_different_call_with_a_used_id_is_refused_rather_than_given_the_first_ones_reply(broker, till):
    url = create(broker, till.url)
    first, other, repeat = (post(url, request(add(amount), message_id="urn:sale:1")) for amount in (1, 5, 1))
    assert (first.text("total"), repeat.text("total"), till.amounts) == ("1", "1", [1])
    assert other.codes[-1] == f"{{{WSA2005}}}DuplicateMessageID"


def test_a_signed_call_reaches_a_service_by_tls_once_its_certificate_is_trusted(start_broker, keys, tmp_path):
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    openssl(tmp_path, f"req -x509 -noenc -newkey ed25519 -subj /CN=till {extensions} -keyout till.key -out till.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "till.pem", tmp_path / "till.key")
    broker = start_broker(HTTP, flags=configured(tmp_path, keys))
    with Till(tls) as till, ThreadPoolExecutor() as pool:
        url = create(broker, till.url)
        text = secured(Thorough(keys), body=add(2), headers=addressed("urn:add", url), soap=SOAP11)
        waiting = pool.submit(post, url, text)
        until(lambda: "--ca" in (show(broker)["status"]["last_error"] or ""))
        broker.run("soap", "proxy", "set", "till", "--ca", tmp_path / "till.pem")
        assert (waiting.result().text("total"), len(waiting.result().all("Signature"))) == ("2", 1)
        assert Message.of(till.next().body).all("Security") == []
        assert "urn:till" in requests.get(f"{url}?wsdl", timeout=PATIENCE_SECONDS).text


def test_zeep_calls_an_unchanged_service_by_that_services_wsdl(broker, till):
    url = create(broker, till.url)
    service = zeep.Client(f"{url}?wsdl").service
    assert (service.add(2), service.note("hello"), service.add(3)) == (2, None, 5)
    with pytest.raises(zeep.exceptions.Fault, match="no refunds"):
        service.add(-1)

    assert (service.add(1), till.amounts, till.notes) == (6, [2, 3, -1, 1], ["hello"])
    first = till.next()
    assert (first.headers["soapaction"], Message.of(first.body).headers) == ('"urn:till/add"', [])

    till.is_down = True
    assert zeep.Client(f"{url}/one-way?wsdl").service.note("later") is None
    till.is_down = False
    until(lambda: till.notes == ["hello", "later"])


def test_it_is_an_intermediary(broker, till):
    url, message_id = create(broker, till.url), uuid.uuid4().urn
    own = "<x:Own s:mustUnderstand='true'>x:value</x:Own><x:Far s:role='urn:other'/>"
    for_next = f"<x:Next s:role='{SOAP12}/role/next' s:mustUnderstand='false'/>"
    text = envelope(add(1), addressed("urn:till/add", url, message_id) + own + for_next, prefixes={"x": "urn:x"})
    assert f"{{{SOAP12}}}MustUnderstand" in post(url, text.replace("'false'", "'true'")).codes

    reply = post(url, text.replace("<s:Body>", "<s:Body x:id='b'>")).ok()
    assert [reply.text(it) for it in ("total", "RelatesTo", "Action")] == ["1", message_id, "urn:till/addResponse"]
    got = Message.of(till.next().body)
    assert [got.text(it) for it in ("To", "MessageID", "Action")] == [till.url, message_id, "urn:till/add"]
    own, far = (it for it in got.headers if etree.QName(it).namespace == "urn:x")
    assert (own.get(f"{{{SOAP12}}}mustUnderstand"), own.nsmap["x"], far.tag) == ("true", "urn:x", "{urn:x}Far")
    assert (got.all("Body")[0].get("{urn:x}id"), till.amounts) == ("b", [1])


def test_attachments_cross_in_both_directions(broker, sink):
    sink.answer = lambda it: (200, {"content-type": it.headers["content-type"]}, it.body)
    head = "--cut\r\nContent-Type: {}\r\nContent-ID: <{}>\r\n\r\n"
    root = head.format("text/xml", "root") + envelope("<scan href='cid:image'/>", soap=SOAP11)
    body = f"{root}\r\n{head.format('image/png', 'image')}".encode() + b"\x00\xff\r\n--cut--\r\n"
    media_type = {"content-type": 'multipart/related; type="text/xml"; boundary=cut'}
    answer = requests.post(create(broker, sink.url), body, headers=media_type, timeout=PATIENCE_SECONDS)

    whole = message_from_bytes(f"content-type: {answer.headers['content-type']}\r\n\r\n".encode() + answer.content)
    _, image = whole.get_payload()
    assert (image["content-id"], image.get_payload(decode=True)) == ("<image>", b"\x00\xff")


def test_a_repeat_gets_the_same_reply_without_a_second_call_after_a_timeout_or_a_crash(broker, till, restart):
    url, first, refused = create(broker, till.url, "--timeout", "300ms"), request(add(5)), request(add(-1))
    till.is_down = True
    assert "The call is stored" in post(url, first).reason
    broker.run("soap", "proxy", "set", "till", "--timeout", "30s")
    till.is_down = False
    assert post(url, first).text("total") == "5"
    assert post(url, refused).reason == "no refunds"

    restart(broker)
    assert post(url, first).text("total") == "5"
    assert (post(url, refused).status, post(url, refused).codes) == (400, [f"{{{SOAP12}}}Sender"])
    assert (post(url, request(add(1))).text("total"), till.amounts) == ("6", [5, -1, 1])


def test_a_repeat_in_a_group_is_known_by_its_number_and_the_hops_headers_are_not_stored(broker, till):
    url = create(broker, till.url)

    def numbered(number, amount):
        identity = f"<r:MessageId groupId='mid:g@shop'><r:SequenceNum number='{number}'/></r:MessageId>"
        terms = "<r:ExpiryTime>2200-01-01T00:00:00Z</r:ExpiryTime><r:ReplyPattern><r:Value>Response</r:Value>"
        terms += "</r:ReplyPattern><r:AckRequested/><r:DuplicateElimination/><r:MessageOrder/>"
        headers = f"<r:Request s:mustUnderstand='1'>{identity}{terms}</r:Request><w:Security/>"
        return envelope(add(amount), headers, SOAP11, prefixes={"r": WSR, "w": WSSE})

    answers = [post(url, numbered(*call)).ok() for call in [(0, 2), (0, 2), (1, 3), (0, 2)]]
    assert ([it.text("total") for it in answers], till.amounts) == (["2", "2", "5", "2"], [2, 3])
    assert all(it.all("SequenceReplies") for it in answers)
    assert b"<s:Header></s:Header>" in broker.run("replay", "proxy.till")


def test_replies_and_faults_go_where_the_caller_says_and_a_fault_that_nobody_hears_is_kept(broker, till, sink):
    url, message_id = create(broker, till.url), uuid.uuid4().urn
    text = request(add(4), reference("wsa:ReplyTo", sink.url, "<mark>m</mark>"), message_id)
    for _ in ("first", "repeat"):
        assert post(url, text).status == 202
        reply = sink.message()
        assert [reply.text(it) for it in ("total", "RelatesTo", "mark")] == ["4", message_id, "m"]

    post(url, request(add(-1), ONE_WAY + reference("wsa:FaultTo", sink.url))).ok()
    assert sink.message().reason == "no refunds"
    post(url, request(add(-2), ONE_WAY)).ok()
    until(lambda: show(broker)["dead_letters"] == 1)
    assert b"<amount>-2</amount>" in broker.run("replay", "dead-letters/**")
    assert till.amounts == [4, -1, -2]


def test_an_answer_that_is_no_soap_or_too_large_is_a_fault_and_is_not_asked_for_again(broker, sink):
    url = create(broker, sink.url)
    for answer, reason in [
        ((500, {}, b"<html>Oops</html>"), "answered 500"),
        ((200, {}, b"<html>Welcome</html>"), "cannot be passed on"),
        ((200, {}, b" " * (40 << 20)), "it has more than"),
    ]:
        sink.answer = lambda _, answer=answer: answer
        assert reason in post(url, request(add(1))).reason
    assert sink.posts.qsize() == 3


def test_what_another_protocol_publishes_at_its_path_becomes_a_call(broker, till):
    create(broker, till.url, "--path", "tills/north")
    broker.run("pub", "tills/north", stdin=note("native").encode())
    until(lambda: till.notes == ["native"])


def test_any_broker_of_a_cloud_takes_calls_and_repeats_replies_when_the_one_that_relays_is_lost(start_cloud, till):
    cloud = dict(zip(("b1", "b2", "b3"), start_cloud(HTTP), strict=True))
    cloud["b1"].run("topic", "create", "proxy.till", "--replicas", "3")
    create(cloud["b1"], till.url)
    calls = [request(add(1)) for _ in cloud]
    for total, (member, text) in enumerate(zip(cloud.values(), calls, strict=True), 1):
        assert post(soap_url(member, "proxy/till"), text).text("total") == str(total)

    cloud.pop(show(cloud["b1"])["broker"]).kill()
    for member in cloud.values():
        assert [persist(soap_url(member, "proxy/till"), text).text("total") for text in calls] == ["1", "2", "3"]
    assert till.amounts == [1, 1, 1]


def test_with_a_kmc_grants_say_who_calls_and_each_caller_reads_only_its_own_replies(start_secure, till):
    broker = start_secure(HTTP)
    broker.run("topic", "create", "proxy.till", "--mode", "sealed", "--vouch")
    broker.run("grant", "gate", "proxy.till/**", "--subscribe", "--publish")
    url, text = create(broker, till.url), request(add(7))
    ada, bob = ({"auth": (name, broker.token(name, "proxy.till", "--publish"))} for name in ("ada", "bob"))
    eve = {"auth": ("eve", broker.token("eve", "proxy.till/replies/eve/*", "--subscribe"))}

    assert post(url, text).codes
    assert "publish" in post(url, text, **eve).reason
    assert "subscribe" in post(url, text, **ada).reason
    post(url, request(note("needs no reply"), ONE_WAY), **ada).ok()
    for name in ("ada", "bob"):
        broker.run("grant", name, f"proxy.till/replies/{name}/*", "--subscribe")
    assert [post(url, text, **caller).ok().text("total") for caller in (ada, bob, ada)] == ["7", "14", "7"]

    assert (till.amounts, till.notes) == ([7, 7], ["needs no reply"])
    assert "urn:till" not in requests.get(f"{url}?wsdl", timeout=PATIENCE_SECONDS).text
    stored = b"".join(file.read_bytes() for file in broker.data.rglob("*") if file.is_file())
    assert b"proxy.till/replies/ada" in stored
    assert b"<total>" not in stored


def test_cxf_calls_a_plain_service_by_reliable_messaging(broker, till, cxf):
    output = cxf.run("ProxiedTill", "call", create(broker, till.url), *VERSIONS)
    outcomes = [(it, [11 * nth + 1, "no refunds", 11 * nth + 11]) for nth, it in enumerate(VERSIONS)]
    assert output.splitlines() == [f"{version} {outcome}" for version, each in outcomes for outcome in each]
    assert (till.amounts, till.notes) == ([1, -1, 10] * 3, VERSIONS)
    assert all(Message.of(it.body).headers == [] for it in till.posts.queue)


def test_a_plain_client_calls_cxf_by_reliable_messaging(broker, cxf):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(cxf.command("ProxiedTill", "serve", *VERSIONS), **pipes) as java:
        for version, to in [(it, java.stdout.readline().strip()) for it in VERSIONS]:
            url = create(broker, to, "--reliability", version, name=version)
            service = zeep.Client(f"{url}?wsdl").service
            assert service.add(2) == 2
            with pytest.raises(zeep.exceptions.Fault, match="no refunds"):
                service.add(-1)
            service.note(version)
            assert (service.add(3), java.stdout.readline()) == (5, f"noted {version}\n")


@pytest.mark.parametrize("reliability", ["wsrm-1.1", "ws-reliability"])
def test_two_proxies_back_to_back_make_each_call_once_and_in_order_though_both_are_killed(
    start_broker, restart, till, reliability
):
    near, far = start_broker(HTTP), start_broker(HTTP)
    url = create(near, create(far, till.url), "--reliability", reliability)
    till.is_down = True
    for nth in range(10):
        post(url, request(note(nth), ONE_WAY)).ok()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(persist, url, request(add(1)))
        until(lambda: len(replay(far, "proxy.till")) == 11)
        far, near = restart(far), restart(near)
        till.is_down = False
        assert waiting.result().text("total") == "1"

    for nth in range(10, 30):
        post(url, request(note(nth), ONE_WAY)).ok()
        if nth == 20:
            near = restart(near)
    assert post(url, envelope(add(2))).text("total") == "3"
    assert (till.amounts, till.notes) == ([1, 2], [str(nth) for nth in range(30)])


def test_replies_cross_a_lossy_link_and_outlast_a_kill_during_the_call(start_broker, restart, till):
    near, far = start_broker(HTTP), start_broker(HTTP)
    with LossyProxy(create(far, till.url), seed=1, hurries=True) as link, ThreadPoolExecutor() as pool:
        url = create(near, f"{link.url}/soap/proxy/till", "--reliability", "wsrm-1.1")
        assert [post(url, envelope(add(1))).text("total") for _ in range(10)] == [str(it + 1) for it in range(10)]
        assert link.counts.total() > link.counts["passed"]

        has_begun, may_end = threading.Event(), threading.Event()

        def slowly(call):
            has_begun.set()
            may_end.wait(PATIENCE_SECONDS)
            return till.serve(call)

        till.answer = slowly
        waiting = pool.submit(persist, url, request(add(5)))
        assert has_begun.wait(PATIENCE_SECONDS)
        restart(near)
        may_end.set()
        assert (waiting.result().text("total"), till.amounts) == ("15", [1] * 10 + [5])


def test_the_manual(broker, till, tmp_path):
    run_page("soap-proxy.md", broker, tmp_path, ports={8080: till.server_port})
    assert (till.amounts, till.notes) == ([2, 3, 10, 1], ["closing early"])
