"""MQTT 3.1.1 beside Mosquitto, under yardstick's load."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial

from ..brokers import Figures, load, peer, scratch
from ..programs import YARDSTICK, build_yardstick, output
from ..transports.rig import Rig
from ..transports.rows import Row, alternate
from .sides import cpu, rate, tidings

# The peer's configuration fixes it.
MOSQUITTO_PORT = 1883

# The work, yardstick's scenario, Tidings' storage and the target.
WORKS = [
    ("MQTT QoS 0, 1 subscriber", ("stream", "-n", "1"), "memory", 4),
    ("MQTT QoS 0, 1 subscriber, and on disk in Tidings", ("stream", "-n", "1"), "disk", None),
    ("MQTT QoS 0, 16 subscribers", ("stream", "-n", "16"), "memory", 4),
    ("MQTT QoS 1, 256 in flight, synced in Tidings", ("durable", "-n", "256"), "disk", 2),
]


def compare(rig: Rig) -> Iterator[Row]:
    mosquitto = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto") or sys.exit("install mosquitto")
    version = output("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", "mosquitto")
    yardstick = build_yardstick()

    def measure(scenario: tuple[str, ...], storage: str, side: str) -> Figures:
        command = (*scenario, "--seconds", str(rig.seconds))
        if side == "Tidings":
            with tidings(rig, "mqtt", storage) as broker:
                return load(yardstick, *command, broker.gateway, "--pid", broker.pid)
        settings = YARDSTICK / "peers" / "mosquitto.conf"
        with scratch() as folder, peer(folder, MOSQUITTO_PORT, mosquitto, "-c", settings) as pid:
            return load(yardstick, *command, f"mqtt://127.0.0.1:{MOSQUITTO_PORT}", "--pid", pid)

    for work, scenario, storage, target in WORKS:
        sides = alternate(rig.rounds, ["Tidings", f"Mosquitto {version}"], partial(measure, scenario, storage))
        yield rate(work, sides, target)
        yield cpu(work, sides)
