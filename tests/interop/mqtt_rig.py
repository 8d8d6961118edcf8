"""Paho as a blocking client, and a cable to pull."""

import contextlib
import queue
import socket
import threading

import paho.mqtt.client as mqtt
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from rig import PATIENCE_SECONDS

both_versions = pytest.mark.parametrize("version", [mqtt.MQTTv311, mqtt.MQTTv5], ids=["3.1.1", "5"])


def properties(packet, **values):
    made = Properties(packet)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Client:
    """It connects only when told to, and keeps its own side of a session from one connection to the next."""

    def __init__(self, name="", version=mqtt.MQTTv5, kept=False, transport="tcp"):
        self.options, clean = {}, not kept
        if version == mqtt.MQTTv5:
            expiry = properties(PacketTypes.CONNECT, SessionExpiryInterval=3600 if kept else 0)
            self.options, clean = {"clean_start": not kept, "properties": expiry}, None
        self.paho = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, name, clean, None, version, transport, reconnect_on_failure=False
        )
        self.paho.max_inflight_messages_set(1000)
        self.messages, self.answers, self.acks, self.ends = (queue.Queue() for _ in range(4))
        self.paho.on_message = lambda _, __, message: self.messages.put(message)
        self.paho.on_connect = lambda _, __, flags, reason, ___: self.answers.put((reason, flags.session_present))
        self.paho.on_subscribe = lambda _, __, ___, reasons, ____: self.answers.put(reasons[0])
        self.paho.on_publish = lambda _, __, ___, reason, ____: self.acks.put(reason)
        self.paho.on_disconnect = lambda _, __, ___, reason, ____: self.ends.put(reason)

    def try_connect(self, address):
        self.paho.connect(*address, **self.options)
        self.paho.loop_start()
        reason, self.session_present = self.answers.get(timeout=PATIENCE_SECONDS)
        return reason

    def connect(self, address):
        assert self.try_connect(address) == "Success"
        return self

    def subscribe(self, topic, qos=1, **filters):
        pairs = properties(PacketTypes.SUBSCRIBE, UserProperty=list(filters.items())) if filters else None
        self.paho.subscribe(topic, qos, properties=pairs)
        return self.answers.get(timeout=PATIENCE_SECONDS)

    def publish(self, topic, body, qos=1, retain=False, **values):
        self.paho.publish(topic, body, qos, retain, properties(PacketTypes.PUBLISH, **values) if values else None)
        return self.acks.get(timeout=PATIENCE_SECONDS)

    def take(self):
        return self.messages.get(timeout=PATIENCE_SECONDS)

    def bodies(self, count):
        return [self.take().payload.decode() for _ in range(count)]

    def await_end(self):
        reason = self.ends.get(timeout=PATIENCE_SECONDS)
        self.paho.loop_stop()
        return reason

    def leave(self):
        self.paho.disconnect()
        self.await_end()


class Cable:
    """Carries one connection to a broker. It can lose all that goes one way, and be pulled unseen by the broker."""

    def __init__(self, broker_address):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.far = socket.create_connection(broker_address)
        self.loses, self.lost = None, 0
        threading.Thread(target=self._carry_both_ways, daemon=True).start()

    def _carry_both_ways(self):
        self.near, _ = self.listener.accept()
        threading.Thread(target=self._carry, args=("to the broker", self.near, self.far), daemon=True).start()
        self._carry("to the client", self.far, self.near)

    def _carry(self, way, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.loses == way:
                    self.lost += len(data)
                else:
                    sink.sendall(data)

    def pull(self):
        self.near.shutdown(socket.SHUT_RDWR)

    def close(self):
        for end in (self.listener, self.near, self.far):
            end.close()
