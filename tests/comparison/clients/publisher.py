"""Publishes alarms of 500 bytes for some seconds. Its arguments: `sdk` or Paho's QoS, a URL, and the seconds."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import tidings
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

PATH = "alarms/london"
ALARM = b"<Alarm><meName>ne-7</meName><additionalText>".ljust(475, b"x") + b"</additionalText></Alarm>"
# Between looks at the clock. Paho has at most two such batches unanswered.
BATCH = 1000


def timed(seconds: float, send_batch: Callable[[], None], finish: Callable[[], None]) -> dict[str, float]:
    began, messages = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        send_batch()
        messages += BATCH
    finish()
    return {"messages": messages, "messages_per_s": messages / (time.monotonic() - began)}


def by_sdk(url: str, seconds: float) -> dict[str, float]:
    with tidings.connect(url) as client:

        def send_batch() -> None:
            for _ in range(BATCH):
                client.enqueue(PATH, ALARM)

        return timed(seconds, send_batch, client.flush)


def by_paho(url: str, seconds: float, qos: int) -> dict[str, float]:
    client, address = Client(CallbackAPIVersion.VERSION2), urlsplit(url)
    client.max_inflight_messages_set(0)
    client.connect(str(address.hostname), int(address.port or 0))
    client.loop_start()
    awaited: list[Any] = []

    def send_batch() -> None:
        for _ in range(BATCH - 1):
            client.publish(PATH, ALARM, qos)
        # Its acknowledgement says that the whole batch has arrived.
        awaited.append(client.publish(PATH, ALARM, 1))
        if len(awaited) > 1:
            awaited.pop(0).wait_for_publish()

    return timed(seconds, send_batch, lambda: awaited.pop().wait_for_publish())


if __name__ == "__main__":
    how, url, seconds = sys.argv[1:]
    print(json.dumps(by_sdk(url, float(seconds)) if how == "sdk" else by_paho(url, float(seconds), int(how))))
