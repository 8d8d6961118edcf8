"""The Python SDK beside Paho, both publishing to one Tidings broker."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from ..brokers import Figures, load
from ..programs import ROOT, TOOLS, output
from ..transports.rig import Rig
from ..transports.rows import Row, alternate
from .sides import rate, tidings

ENVIRONMENT = TOOLS / "python"
SDK, PAHO_1, PAHO_0 = "Tidings SDK", "Paho, QoS 1", "Paho, QoS 0"


def compare(rig: Rig) -> Iterator[Row]:
    python = install(rig)

    def measure(side: str) -> Figures:
        with tidings(rig, "mqtt", "disk") as broker:
            how = ("sdk", broker.native) if side == SDK else (side[-1], broker.gateway)
            figures = load(python, Path(__file__).with_name("publisher.py"), *how, str(rig.seconds))
            stored = load(rig.programs / "tidings", "topic", "show", "alarms", "--json", "--url", broker.native)
            if stored["last"] != figures["messages"]:
                sys.exit(f"{side} sent {figures['messages']} messages, and {stored['last']} were stored")
            return figures

    samples = alternate(rig.rounds, [SDK, PAHO_1, PAHO_0], measure)
    for paho in (PAHO_1, PAHO_0):
        yield rate("Python, pipelined, to disk", {side: samples[side] for side in (SDK, paho)}, 3)


def install(rig: Rig) -> Path:
    """An interpreter with Paho, and with what the wheel holds: maturin would compile the SDK a second time."""
    python = ENVIRONMENT / "bin" / "python"
    if not python.exists():
        output(sys.executable, "-m", "venv", ENVIRONMENT)
    pinned = ("--constraint", ROOT / "tests" / "requirements.txt")
    output(python, "-m", "pip", "install", "--quiet", *pinned, "paho-mqtt")
    package = Path(output(python, "-c", "import site; print(site.getsitepackages()[0])"), "tidings")
    shutil.copytree(ROOT / "client-sdk" / "python" / "tidings", package, dirs_exist_ok=True)
    shutil.copy(rig.programs / "lib_tidings.so", package / "_tidings.abi3.so")
    return python
