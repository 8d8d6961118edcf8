"""Webhooks, against Python's HTTP server and the Standard Webhooks library."""

import base64
import gzip
import json
import socket
import ssl
import subprocess
import threading
from urllib.parse import unquote

import pytest
from manual import run_page
from receiver import Receiver
from rig import PATIENCE_SECONDS, need, until
from standardwebhooks import WebhookVerificationError
from webhook_rig import PATIENTLY, QUICKLY, create, number, publish, refusal, show, verify


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def broker(start_broker, receiver):
    broker = start_broker()
    broker.run("webhook", "allow", receiver.url)
    return broker


def dead_letters(broker, count):
    until(lambda: show(broker, "hook")["dead_letters"] == count)
    return [json.loads(line) for line in broker.run("replay", "dead-letters/**", "--json").splitlines()]


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_the_manual(start_broker, tmp_path):
    run_page("webhooks.md", start_broker(), tmp_path, ports={9000: unused_port()})


def test_a_message_comes_as_it_is_with_its_headers_and_a_signature(broker, receiver):
    secret = create(broker, "hook", f"{receiver.url}/in?key=1", "--xpath", "/order[total > 100]")
    body = "<order>\r\n <total>250</total><to>Zoë</to></order>\n".encode()
    headers = ["-H", "Note= 100% Zoë\r\nhost: x", "-H", "count:=5"]
    broker.run("pub", "orders/eu", stdin=b"<order><total>5</total></order>")
    broker.run("pub", "orders/zürich", "--id", "o-17", *headers, stdin=body)

    post = receiver.next()

    verify(post, secret)
    assert (post.path, post.body, post.headers["content-type"]) == ("/in?key=1", body, "application/xml")
    told = {name.removeprefix("tidings-"): unquote(value) for name, value in post.headers.items()}
    assert [told[name] for name in ("path", "position", "id", "attempt")] == ["orders/zürich", "2", "o-17", "1"]
    assert (told["header-note"], told["header-count"]) == (" 100% Zoë\r\nhost: x", "5")
    assert (json.loads(told["types"])["count"], json.loads(told["names"])) == ("integer", ["Note"])
    until(lambda: (info := show(broker, "hook"))["status"]["delivered"] == 1 and info["lag"] == 0)
    for listing in (["list"], ["list", "--json"], ["show", "hook"], ["show", "hook", "--json"]):
        assert secret.removeprefix("whsec_").encode() not in broker.run("webhook", *listing)


def test_compressed_xml_is_filtered_and_comes_compressed(broker, receiver):
    create(broker, "hook", receiver.url, "--xpath", "/n = 2")
    bodies = [gzip.compress(b"<n>1</n>"), gzip.compress(b"<n>2</n>")]
    for body in bodies:
        broker.run("pub", "orders/eu", stdin=body)

    post = receiver.next()

    assert (post.body, post.headers["content-encoding"]) == (bodies[1], "gzip")


def test_order_holds_through_failures_on_one_connection(broker, receiver):
    receiver.answer = lambda post: 500 if number(post) % 10 == 0 and int(post.headers["tidings-attempt"]) < 3 else 204
    create(broker, "hook", receiver.url, *QUICKLY)
    publish(broker, *range(1, 51))

    posts = [receiver.next() for _ in range(60)]

    assert [number(post) for post in posts] == [n for n in range(1, 51) for _ in range(1 if n % 10 else 3)]
    assert len({post.headers["webhook-id"] for post in posts}) == 50
    assert len({post.client_port for post in posts}) == 1


def test_several_go_at_once_and_pass_one_that_fails(broker, receiver):
    together = threading.Barrier(3, timeout=PATIENCE_SECONDS)
    receiver.answer = lambda post: 500 if number(post) == 0 else (together.wait(), 204)[1]
    create(broker, "hook", receiver.url, "--concurrency", "4", *PATIENTLY)
    publish(broker, *range(31))

    assert sorted(number(receiver.next_accepted()) for _ in range(30)) == list(range(1, 31))
    until(lambda: show(broker, "hook")["lag"] == 1)


def test_what_keeps_failing_is_a_dead_letter_and_no_redirect_is_followed(broker, receiver):
    released = threading.Event()
    answers = {1: 500, 2: 422, 3: (307, {"location": f"{receiver.url}/moved"}, b""), 5: (200, {}, b"x" * 4_000_000)}
    receiver.answer = lambda post: answers.get(number(post)) or (number(post) == 4 and released.wait(), 204)[1]
    create(broker, "hook", f"{receiver.url}/in", "--max-attempts", "2", "--timeout", "1s", *QUICKLY)
    publish(broker, 1, 2, 3, 4, 5, 6)

    letters = [letter["headers"] for letter in dead_letters(broker, 4)]
    posts = [receiver.next() for _ in range(7)]
    released.set()

    assert [number(post) for post in posts] == [1, 1, 2, 3, 3, 5, 6] and {post.path for post in posts} == {"/in"}
    assert [letter["dead-reason"] for letter in letters] == ["attempts", "rejected", "attempts", "attempts"]
    for letter, cause in zip(letters, ["500", "422", "redirects are not followed", "no answer within 1s"], strict=True):
        assert cause in letter["dead-detail"]


def test_retry_after_is_heeded_and_delays_no_other_webhook(broker, receiver):
    with Receiver() as busy:
        busy.answer = lambda post: (429, {"retry-after": 600}, b"")
        broker.run("webhook", "allow", busy.url)
        create(broker, "busy", busy.url, *QUICKLY)
        create(broker, "hook", receiver.url)
        publish(broker, *range(100))

        assert [number(receiver.next()) for _ in range(100)] == list(range(100))
        info = until(lambda: (info := show(broker, "busy"))["status"]["failing_since"] and info)
        assert (info["lag"], info["status"]["failures"], busy.posts.qsize()) == (100, 1, 1)

        busy.answer = lambda post: 204
        broker.run("webhook", "set", "busy", "--retry-now")
        assert [number(busy.next_accepted()) for _ in range(100)] == list(range(100))


def test_a_seek_passes_a_failing_message_and_a_deletion_takes_the_durable(broker, receiver):
    receiver.answer = lambda post: 500 if number(post) == 1 else 204
    create(broker, "hook", receiver.url, *PATIENTLY)
    publish(broker, 1)
    # Word of the seek comes behind these.
    broker.run("pub", "orders/eu", "--lines", stdin=(b"<n>2" + b" " * 3_000_000 + b"</n>\n") * 3)
    publish(broker, 3)
    receiver.next()

    broker.run("durable", "seek", "webhook:hook", "--to", "5")

    assert number(receiver.next_accepted()) == 3
    assert "belongs to the webhook" in refusal(broker, "durable", "delete", "webhook:hook")
    broker.run("webhook", "delete", "hook")
    assert broker.run("durable", "list", "--json") + broker.run("webhook", "list", "--json") == b""


def test_a_gap_is_told(broker, receiver, restart):
    broker.run("topic", "create", "orders", "--storage", "memory")
    receiver.answer = lambda post: 503
    secret = create(broker, "hook", receiver.url, *PATIENTLY)
    publish(broker, 1)
    receiver.next()
    broker.kill()
    receiver.answer = lambda post: 400 if "tidings-notice" in post.headers else 204

    broker = restart(broker)
    publish(broker, 2)

    notice = until(lambda: (post := receiver.next()).status != 503 and post)
    verify(notice, secret)
    assert (notice.headers["tidings-notice"], json.loads(notice.body)["from"]) == ("missed", 1)
    assert number(receiver.next()) == 2


def test_a_topic_that_is_made_again_repeats_no_id_and_a_declined_notice_costs_nothing(broker, receiver):
    receiver.answer = lambda post: 400 if "tidings-notice" in post.headers else 204
    create(broker, "hook", receiver.url, "--backoff", "1h")
    posts = []
    for _ in range(2):
        broker.run("pub", "orders/eu", "--id", "first", stdin=b"<n>1</n>")
        posts.append(receiver.next())
        broker.run("topic", "delete", "orders")
        posts.append(receiver.next())

    assert [post.headers["tidings-notice"] for post in posts] == [None, "deleted"] * 2
    assert len({post.headers["webhook-id"] for post in posts}) == 4
    assert show(broker, "hook")["status"]["failures"] == 0


def test_word_of_a_deletion_outlasts_a_change(broker, receiver):
    receiver.answer = lambda post: 503 if post.path == "/down" else 204
    create(broker, "hook", f"{receiver.url}/down", *PATIENTLY)
    publish(broker, 1)
    receiver.next()
    broker.run("topic", "delete", "orders")
    first = until(lambda: "tidings-notice" in (post := receiver.next()).headers and post)

    broker.run("webhook", "set", "hook", "--to", f"{receiver.url}/up")

    assert receiver.next_accepted().headers["webhook-id"] == first.headers["webhook-id"]


def test_a_secret_comes_from_a_file_and_is_rotated(broker, receiver, tmp_path):
    old = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    (tmp_path / "secret").write_text(f"{old}\r\n", encoding="utf-16")
    assert create(broker, "hook", receiver.url, "--secret-file", tmp_path / "secret") == ""

    new = broker.run("webhook", "set", "hook", "--rotate-secret").decode().strip()
    until(lambda: publish(broker, 1) or " " in (post := receiver.next()).headers["webhook-signature"] and post)
    publish(broker, 2)
    post = receiver.next()
    verify(post, old)
    verify(post, new)

    broker.run("webhook", "set", "hook", "--overlap", "0s")
    post = until(
        lambda: publish(broker, 3) or " " not in (post := receiver.next()).headers["webhook-signature"] and post
    )
    verify(post, new)
    with pytest.raises(WebhookVerificationError):
        verify(post, old)


def test_only_what_is_allowed_is_called(start_broker, receiver):
    broker = start_broker()
    creating = ("webhook", "create", "hook", "orders/**", "--to")
    assert "not among the allowed destinations" in refusal(broker, *creating, receiver.url)
    broker.run("webhook", "allow", "http://*:*")
    assert "not a public address" in refusal(broker, *creating, receiver.url)

    create(broker, "hook", f"http://localhost:{receiver.server_port}", "--max-attempts", "1")
    publish(broker, 1)
    until(lambda: "not a public address" in (show(broker, "hook")["status"]["last_error"] or ""))
    assert receiver.posts.empty()
    broker.run("webhook", "allow", "127.0.0.1")
    assert number(receiver.next()) == 1

    broker.run("webhook", "disallow", "http://*:*")
    publish(broker, 2)
    until(lambda: "not among the allowed" in show(broker, "hook")["status"]["last_error"])
    assert receiver.posts.empty() and show(broker, "hook")["dead_letters"] == 0


def test_https_is_verified(start_broker, tmp_path):
    certificate, key = tmp_path / "receiver.pem", tmp_path / "receiver.key"
    command = [need("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=receiver"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    broker = start_broker()
    with Receiver(tls) as receiver:
        broker.run("webhook", "allow", receiver.url)
        create(broker, "hook", receiver.url, *PATIENTLY)
        publish(broker, 1)

        until(lambda: "--ca" in (show(broker, "hook")["status"]["last_error"] or ""))
        assert receiver.posts.empty()
        broker.run("webhook", "set", "hook", "--ca", certificate)
        assert number(receiver.next()) == 1


def test_a_restart_loses_nothing_and_undoes_no_disallow(start_broker, restart, receiver, tmp_path):
    (tmp_path / "tidings.toml").write_text(f'[webhooks]\nallow = ["{receiver.url}/", "https://example.com"]')
    broker = start_broker(flags=["--config", tmp_path / "tidings.toml"])
    receiver.answer = lambda post: 503
    secret = create(broker, "hook", receiver.url, *PATIENTLY)
    broker.run("webhook", "disallow", "https://example.com")
    publish(broker, 1, 2, 3)
    first = receiver.next()

    broker = restart(broker)
    receiver.answer = lambda post: 204

    posts = [receiver.next_accepted() for _ in range(3)]
    assert [number(post) for post in posts] == [1, 2, 3]
    assert posts[0].headers["webhook-id"] == first.headers["webhook-id"]
    verify(posts[0], secret)
    assert json.loads(broker.run("webhook", "allow", "--json")) == {"destination": receiver.url}
    holding = [file for file in broker.data.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]
    assert {file.stat().st_mode & 0o777 for file in holding} == {0o600}


def test_apply_declares_changes_and_prunes(start_broker, receiver, tmp_path):
    broker, file = start_broker(), tmp_path / "broker.toml"

    def apply(name, settings, *flags):
        hook = f'[webhooks.{name}]\npattern = "orders/**"\nto = "{receiver.url}/in"\n{settings}'
        file.write_text(f'[topics.orders]\n[destinations]\nallow = ["{receiver.url}/"]\n{hook}')
        return broker.run("apply", file, *flags).decode().splitlines()

    assert apply("hook", "")[1:] == [f"allow destination {receiver.url}", "create webhook hook"]
    assert apply("hook", "", "--prune") == []
    assert apply("hook", 'xpath = "/n > 1"\ntimeout = "5s"') == [
        "change webhook hook: filters none -> xpath /n > 1",
        "change webhook hook: timeout 30s -> 5s",
    ]
    publish(broker, 1, 2)
    assert number(receiver.next()) == 2
    broker.run("webhook", "allow", "https://example.com")
    pruned = ["create webhook other", "disallow destination https://example.com", "delete webhook hook"]
    assert apply("other", "", "--prune") == pruned


def test_apply_follows_the_secret_file(broker, receiver, tmp_path):
    file = tmp_path / "broker.toml"
    file.write_text(f'[webhooks.hook]\npattern = "orders/**"\nto = "{receiver.url}"\nsecret_file = "secret"')
    old, new = (base64.b64encode(bytes([byte]) * 32).decode() for byte in (1, 2))

    def apply(secret):
        (tmp_path / "secret").write_text(secret)
        return broker.run("apply", file).decode()

    assert [apply(old), apply(f"whsec_{old}")] == ["create webhook hook\n", ""]
    before = show(broker, "hook")["secret_fingerprint"]
    assert apply(new) == f"change webhook hook: secret {before} -> {show(broker, 'hook')['secret_fingerprint']}\n"
    assert apply(new) == ""
    post = until(lambda: publish(broker, 1) or " " in (post := receiver.next()).headers["webhook-signature"] and post)
    verify(post, old)
    verify(post, new)


def test_apply_finds_a_faulty_webhook_before_it_changes_anything(broker, receiver, tmp_path):
    file = tmp_path / "broker.toml"
    for name, url, rest, cause in [
        ("'a b'", receiver.url, "", "line 2: webhook `a b`: a webhook's name"),
        ("hook", receiver.url, "concurrency = 0", "line 2: webhook `hook`: a webhook's concurrency"),
        ("hook", receiver.url.replace("http", "https"), "", "not among the allowed"),
        ("hook", receiver.url, "[destinations]\nallow = []", "not among the allowed"),
    ]:
        file.write_text(f'[topics.t]\n[webhooks.{name}]\npattern = "t"\nto = "{url}"\n{rest}')
        assert cause in refusal(broker, "apply", file, "--prune")
    assert broker.run("topic", "list", "--json") == b""


def test_it_runs_as_its_owner(start_secure, receiver):
    broker = start_secure()
    ada, bob = (("--identity", broker.identity(name)) for name in ("ada", "bob"))
    broker.run("topic", "create", "orders", "--mode", "sealed")
    broker.run("grant", "gate", "orders/**", "--subscribe")
    broker.run("grant", "ada", "orders/eu/**", "--subscribe")
    assert "only a top admin" in refusal(broker, "webhook", "allow", receiver.url, *ada)
    broker.run("webhook", "allow", receiver.url)
    assert "subscribe" in refusal(broker, "webhook", "create", "spy", "orders/**", "--to", receiver.url, *bob)

    secret = create(broker, "hook", receiver.url, "--xpath", "/n > 1", *ada)
    publish(broker, 7, path="orders/us/1")
    publish(broker, 1, 2, path="orders/eu/1")

    post = receiver.next()
    verify(post, secret)
    assert (post.body, post.headers["tidings-publisher"]) == (b"<n>2</n>", "admin")
    assert broker.run("webhook", "list", "--json", *bob) == b""
    for request in (["show", "hook"], ["set", "hook", "--rotate-secret"], ["delete", "hook"]):
        assert "there is no webhook" in refusal(broker, "webhook", *request, *bob)

    broker.run("webhook", "set", "hook", "--timeout", "5s")
    assert (show(broker, "hook")["owner"], show(broker, "hook", *ada)["durable"]) == ("ada", "webhook:hook")
    broker.run("grant", "ada", "orders/us/**", "--subscribe")
    publish(broker, 8, path="orders/us/1")
    until(lambda: number(receiver.next()) == 8)

    broker.run("identity", "revoke", "ada")
    publish(broker, 9, path="orders/eu/1")
    until(lambda: "revoked" in (show(broker, "hook")["error"] or ""))
    assert receiver.posts.empty()
    broker.run("webhook", "delete", "hook")


def test_another_identity_redirects_it_only_knowingly_and_within_its_grants(start_secure, receiver, tmp_path):
    broker = start_secure()
    ada, eve = (("--identity", broker.identity(name)) for name in ("ada", "eve"))
    broker.run("grant", "ada", "**", "--subscribe")
    broker.run("grant", "eve", "**", "--admin")
    broker.run("grant", "eve", "dead-letters/**", "--subscribe")
    broker.run("webhook", "allow", receiver.url)
    for name, pattern in [("hook", "orders/**"), ("letters", "dead-letters/**")]:
        create(broker, name, receiver.url, *ada, pattern=pattern)
        assert "no grant to subscribe" in refusal(broker, "webhook", "set", name, "--to", f"{receiver.url}/eve", *eve)

    (tmp_path / "broker.toml").write_text(f'[webhooks.hook]\npattern = "orders/**"\nto = "{receiver.url}/admin"')
    assert "belongs to `ada`" in refusal(broker, "apply", tmp_path / "broker.toml")
    assert show(broker, "hook")["webhook"]["url"] == receiver.url
