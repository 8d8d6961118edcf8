"""One real client for each protocol, all with the same three methods.

`publish(path, body, headers)` waits until the message is stored. `subscribe(key, prefix, xpath=, where=)` covers all
paths below the prefix. `take(key)` gives the next message's path, body and headers, with their types.
"""

import base64
import http.client
import json
import queue
import subprocess
import threading
from collections import defaultdict
from urllib.parse import quote, urlencode

import paho.mqtt.client as paho
import proton
import stomp_client
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from proton.reactor import Selector
from proton.utils import BlockingConnection
from python_rig import tidings
from rig import PATIENCE_SECONDS
from stomp_client import take

TYPES_HEADER = "tidings-types"
TYPES = {bool: "boolean", int: "integer", float: "float", str: "string"}
READERS = {"boolean": {"true": True, "false": False}.get, "integer": int, "float": float, "string": str}


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def untyped(headers):
    types = json.dumps({name: TYPES[type(value)] for name, value in headers.items()})
    return {name: as_text(value) for name, value in headers.items()} | {TYPES_HEADER: types}


def typed(headers):
    return {name: READERS[kind](headers[name]) for name, kind in json.loads(headers.get(TYPES_HEADER, "{}")).items()}


def selector(xpath=None, where=None):
    return where or "XPATH '{}'".format(xpath.replace("'", "''"))


class Sdk:
    def __init__(self, broker):
        self.client, self.subscriptions = tidings.connect(broker.url("tcp")), {}
        self.close = self.client.close

    def publish(self, path, body, headers):
        self.client.publish(path, body, headers=headers)

    def subscribe(self, key, prefix, **filters):
        self.subscriptions[key] = self.client.subscribe(f"{prefix}/**", **filters)

    def take(self, key):
        message = self.subscriptions[key].receive(timeout=PATIENCE_SECONDS)
        return message.path, message.body, message.headers


class Stomp:
    def __init__(self, broker):
        self.client, self.received = stomp_client.Client(broker, "1.2"), defaultdict(queue.Queue)
        self.client.on_message = lambda frame: self.received[frame.headers["subscription"]].put(frame)
        self.close = self.client.stomp.disconnect

    def publish(self, path, body, headers):
        self.client.send(f"/topic/{path}", body, headers=untyped(headers))

    def subscribe(self, key, prefix, **filters):
        self.received[key] = queue.Queue()
        self.client.subscribe(f"/topic/{prefix}/**", key, selector=selector(**filters))

    def take(self, key):
        frame = take(self.received[key])
        return frame.headers["destination"].removeprefix("/topic/"), frame.body, typed(frame.headers)


class Mqtt:
    """A connection holds one subscription to a topic filter, so a prefix that comes again takes another connection."""

    def __init__(self, broker):
        self.address, self.clients, self.received = broker.address("mqtt"), [], {}
        self.connect()

    def connect(self):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        client.prefixes, client.answers = set(), queue.Queue()
        client.on_subscribe = lambda client, _data, _id, reasons, _properties: client.answers.put(reasons[0])
        client.on_publish = lambda client, _data, _id, reason, _properties: client.answers.put(reason)
        client.connect(*self.address)
        client.loop_start()
        self.clients.append(client)

    def publish(self, path, body, headers):
        properties = Properties(PacketTypes.PUBLISH)
        properties.UserProperty = list(untyped(headers).items())
        self.clients[0].publish(path, body, qos=1, properties=properties)
        assert not take(self.clients[0].answers).is_failure

    def subscribe(self, key, prefix, **filters):
        if prefix in self.clients[-1].prefixes:
            self.connect()
        client, properties = self.clients[-1], Properties(PacketTypes.SUBSCRIBE)
        properties.UserProperty = list(filters.items())
        received = self.received[key] = queue.Queue()
        client.prefixes.add(prefix)
        client.message_callback_add(f"{prefix}/#", lambda _client, _data, message: received.put(message))
        client.subscribe(f"{prefix}/#", qos=1, properties=properties)
        assert not take(client.answers).is_failure

    def take(self, key):
        message = take(self.received[key])
        return message.topic, message.payload, typed(dict(getattr(message.properties, "UserProperty", [])))

    def close(self):
        for client in self.clients:
            client.disconnect()
            client.loop_stop()


class Proton:
    def __init__(self, broker):
        self.connection = BlockingConnection(broker.url("amqp"), timeout=PATIENCE_SECONDS)
        self.sender, self.receivers = self.connection.create_sender(None), {}
        self.close = self.connection.close

    def publish(self, path, body, headers):
        self.sender.send(proton.Message(address=path, body=body, inferred=True, properties=headers))

    def subscribe(self, key, prefix, **filters):
        options = Selector(selector(**filters))
        self.receivers[key] = self.connection.create_receiver(f"{prefix}/**", credit=100, name=key, options=options)

    def take(self, key):
        message = self.receivers[key].receive()
        body = message.body.encode() if isinstance(message.body, str) else bytes(message.body)
        headers = {name: int(it) if type(it) is proton.int32 else it for name, it in (message.properties or {}).items()}
        return message.address, body, headers


class Jms:
    def __init__(self, broker, jms):
        command, pipe = jms.command("Relay", broker.url("amqp")), subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
        self.answers, self.received = queue.Queue(), {}
        self.listener = threading.Thread(target=self.listen)
        self.listener.start()

    def listen(self):
        for line in self.process.stdout:
            kind, *words = map(base64.b64decode, line.rstrip(b"\n").split(b" "))
            (self.answers if kind == b"done" else self.received[words[0].decode()]).put(words[1:])

    def ask(self, *words):
        encoded = (base64.b64encode(word if isinstance(word, bytes) else word.encode()) for word in words)
        self.process.stdin.write(b" ".join(encoded) + b"\n")
        self.process.stdin.flush()
        take(self.answers)

    def publish(self, path, body, headers):
        triples = ((name, TYPES[type(value)], as_text(value)) for name, value in headers.items())
        self.ask("publish", path, body, *(word for triple in triples for word in triple))

    def subscribe(self, key, prefix, **filters):
        self.received[key] = queue.Queue()
        self.ask("subscribe", key, f"{prefix}/**", selector(**filters))

    def take(self, key):
        path, body, *words = take(self.received[key])
        triples = zip(*[map(bytes.decode, words)] * 3, strict=True)
        return path.decode(), body, {name: READERS[kind](it) for name, kind, it in triples if name[:4] != "JMSX"}

    def close(self):
        self.process.kill()
        self.listener.join()
        self.process.communicate()


class Http:
    def __init__(self, broker):
        self.address, self.connections, self.streams = broker.address("http"), [], {}
        self.publisher = self.connect()

    def connect(self):
        self.connections.append(http.client.HTTPConnection(*self.address, timeout=PATIENCE_SECONDS))
        return self.connections[-1]

    def publish(self, path, body, headers):
        query = urlencode([("header", f"{name}:={json.dumps(value)}") for name, value in headers.items()])
        self.publisher.request("POST", f"/v1/publish/{quote(path)}?{query}", body)
        answer = self.publisher.getresponse()
        assert b"position" in answer.read()

    def subscribe(self, key, prefix, **filters):
        connection = self.connect()
        connection.request("GET", f"/v1/subscribe/{quote(prefix)}/**?{urlencode(filters)}")
        self.streams[key] = connection.getresponse()
        assert self.streams[key].status == 200, self.streams[key].read()

    def take(self, key):
        events = (json.loads(line[5:]) for line in self.streams[key] if line.startswith(b"data:") and line[5:].strip())
        message = next(event for event in events if "path" in event)
        body = message["body"].encode() if "body" in message else base64.b64decode(message["body_base64"])
        return message["path"], body, message["headers"]

    def close(self):
        for connection in self.connections:
            connection.close()
