"""The HTTP API as the library `requests` uses it."""

import json

import requests
from rig import PATIENCE_SECONDS

HTTP = "http://127.0.0.1:0"


class Api:
    def __init__(self, broker, token=None, scheme="http"):
        self.url = broker.url(scheme).split("?")[0]
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = broker.authority if scheme == "https" else True
        if token:
            self.session.headers["Authorization"] = f"Bearer {token}"

    def send(self, method, path, data=None, **options):
        return self.session.request(method, self.url + path, data=data, timeout=PATIENCE_SECONDS, **options)

    def ok(self, method, path, data=None, **options):
        answer = self.send(method, path, data, **options)
        assert answer.ok, f"{answer.status_code}: {answer.text}"
        return answer.json() if answer.content else None

    def publish(self, target, body):
        return self.ok("POST", f"/v1/publish/{target}", body)

    def pull(self, target):
        return self.ok("POST", f"/v1/pull/{target}&wait=20s")["messages"]

    def ack(self, messages):
        self.ok("POST", "/v1/ack", json={"acks": [message["ack"] for message in messages]})

    def subscribe(self, target, last=None):
        return Events(self.send("GET", f"/v1/subscribe/{target}", headers={"Last-Event-ID": last}, stream=True))


class Events:
    """Server-sent events, with the id of the last."""

    def __init__(self, answer):
        assert answer.status_code == 200, answer.text
        self.answer, self.lines, self.id = answer, answer.iter_lines(chunk_size=None), None
        self.block()

    def block(self):
        fields = dict(line.decode().split(": ", 1) for line in iter(self.lines.__next__, b""))
        self.id = fields.get("id", self.id)
        return fields

    def next(self):
        while "data" not in (fields := self.block()):
            pass
        return json.loads(fields["data"])
