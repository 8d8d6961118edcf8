"""Pages in a real Chromium, against the HTTP API."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from http_client import HTTP, Api
from playwright.sync_api import sync_playwright
from rig import PATIENCE_SECONDS, need

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]

# Chromium finds this name on loopback, but treats it as any other plain site, and so sends it no Sec-Fetch-Site.
ALIAS = "broker.test"

LISTEN = """url => new Promise((resolve, reject) => {
    window.bodies = [];
    const events = new EventSource(url);
    events.onmessage = event => bodies.push(JSON.parse(event.data).body);
    [events.onopen, events.onerror] = [() => resolve(true), () => resolve(false)];
})"""

# Each gives whether the page could read the answer.
FETCH = "([url, options]) => fetch(url, options).then(answer => answer.ok, () => false)"

SHOW = """src => new Promise(onerror => Object.assign(new Image(), {onerror, referrerPolicy: "no-referrer", src}))"""

SUBMIT = """url => {
    const form = Object.assign(document.createElement("form"), {action: url, method: "post", enctype: "text/plain"});
    document.body.append(form);
    form.submit();
}"""


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><body>")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = [*QUIET, f"--host-resolver-rules=MAP {ALIAS} 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=need("chromium"), args=flags)


@pytest.fixture
def origin():
    """A site of this test's own, on another port than the broker's."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def page(browser, origin):
    with browser.new_page() as page:
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.goto(origin)
        yield page


def test_a_listed_page_publishes_and_its_event_source_resumes_across_restarts(page, origin, start_broker, restart):
    broker = start_broker(f"{HTTP}?origins={origin}")
    url = Api(broker).url
    assert page.evaluate(FETCH, [f"{url}/v1/topics/a", {"method": "PUT"}])
    assert page.evaluate(LISTEN, f"{url}/v1/subscribe/**")

    # Before its first message, and then after one. It is away for a second, while these are published.
    for count, topic in enumerate(["a", "b"], 1):
        broker = restart(broker)
        Api(broker).publish(topic, f"<{topic}/>")
        page.wait_for_function(f"bodies.length >= {count}")
    options = {"method": "POST", "body": "<c/>", "headers": {"Content-Type": "application/xml", "Idempotency-Key": "c"}}
    assert page.evaluate(FETCH, [f"{url}/v1/publish/a", options])
    page.wait_for_function("bodies.length >= 3")
    assert page.evaluate("bodies") == ["<a/>", "<b/>", "<c/>"]


def test_a_page_of_another_origin_can_neither_publish_read_nor_administer(page, start_broker):
    api = Api(start_broker(HTTP))
    api.publish("t?queue&id=1", "<secret/>")
    for method, path in [
        ("POST", "/v1/publish/t"),
        ("POST", "/v1/pull/t?queue"),
        ("GET", "/v1/replay/t"),
        ("GET", "/v1/subscribe/t?queue&count=1"),
        ("GET", "/metrics"),
        ("DELETE", "/v1/topics/t"),
    ]:
        for mode in ("cors", "no-cors"):
            assert not page.evaluate(FETCH, [api.url + path, {"method": method, "mode": mode}]), (path, mode)
    assert not page.evaluate(LISTEN, f"{api.url}/v1/subscribe/t")
    with page.expect_response(f"{api.url}/v1/publish/t") as submitted:
        page.evaluate(SUBMIT, f"{api.url}/v1/publish/t")
    assert submitted.value.status == 403

    assert api.ok("GET", "/v1/topics/t")["last"] == 1
    assert api.ok("GET", "/v1/durables/queue:t")["delivered"] == 0


def test_an_image_takes_no_messages_where_the_browser_does_not_name_its_page(page, start_broker):
    broker = start_broker(f"{HTTP}?hosts={ALIAS}")
    api, url = Api(broker), f"http://{ALIAS}:{broker.address('http')[1]}/v1/subscribe/t?queue&count=1"
    api.publish("t?queue", "<job/>")
    page.evaluate(SHOW, url)
    assert api.ok("GET", "/v1/durables/queue:t")["delivered"] == 0
    assert page.goto(url).json()["error"]["code"] == "denied"


def test_a_body_that_is_a_page_is_downloaded_and_not_run(page, start_broker):
    api = Api(start_broker(HTTP))
    script = "<script>fetch('/v1/publish/t', {method: 'POST'})</script>"
    api.publish("t?id=1&content-type=text/html", script)
    page.goto(f"{api.url}/healthz")
    with page.expect_download() as download:
        page.evaluate("location = '/v1/messages/1/body'")
    assert download.value.path().read_text() == script
    assert api.ok("GET", "/v1/topics/t")["last"] == 1
