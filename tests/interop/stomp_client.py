"""stomp.py, wrapped so that a test can wait for what it is given."""

import queue

import pytest
import stomp
from rig import PATIENCE_SECONDS

LISTENER = "stomp://127.0.0.1:0"
CONNECTIONS = {
    "1.0": stomp.Connection10,
    "1.1": stomp.Connection11,
    "1.2": stomp.Connection12,
}
every_version = pytest.mark.parametrize("version", CONNECTIONS)
since_1_1 = pytest.mark.parametrize("version", ["1.1", "1.2"])


class Client(stomp.ConnectionListener):
    """A stomp.py connection, and what its callbacks were given."""

    def __init__(
        self, broker, version, client_id=None, credentials=("guest", "back\\slash"), authority=None, **options
    ):
        self.version = version
        self.connected, self.messages = queue.Queue(), queue.Queue()
        self.answers, self.beats = queue.Queue(), queue.Queue()
        addresses = [broker.address("stomps" if authority else "stomp")]
        self.stomp = CONNECTIONS[version](addresses, auto_decode=False, **options)
        if authority:
            self.stomp.set_ssl(addresses, ca_certs=authority)
        self.stomp.set_listener("test", self)
        self.stomp.connect(*credentials, headers={"client-id": client_id} if client_id else {})
        assert take(self.connected).headers["version"] == version

    def on_connected(self, frame):
        self.connected.put(frame)

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.answers.put(frame)

    def on_error(self, frame):
        self.answers.put(frame)

    def on_heartbeat(self):
        self.beats.put(None)

    def answer(self, command, receipt):
        frame = take(self.answers)
        assert (frame.cmd, frame.headers["receipt-id"]) == (command, receipt), frame
        return frame

    def subscribe(self, destination, name="1", **headers):
        self.stomp.subscribe(destination, id=name, receipt="subscribed", **headers)
        self.answer("RECEIPT", "subscribed")

    def send(self, destination, body, **headers):
        self.stomp.send(destination, body, receipt="sent", **headers)
        self.answer("RECEIPT", "sent")

    def message(self):
        return take(self.messages)

    def confirm(self, command, *arguments, **headers):
        """Calls a method of the connection, and waits for its receipt."""
        getattr(self.stomp, command)(*arguments, receipt=command, **headers)
        self.answer("RECEIPT", command)

    def judge(self, command, message, **headers):
        """Sends `ack` or `nack`, naming the message as this version does."""
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        self.confirm(command, *(message.headers[name] for name in names[self.version]), **headers)


def take(items):
    return items.get(timeout=PATIENCE_SECONDS)
