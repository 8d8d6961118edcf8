"""What the comparisons of clients share: a broker with a gateway, and rows from two sides' samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..brokers import scratch
from ..programs import output
from ..transports.rig import Rig, started
from ..transports.rows import Row, Samples, Side


@dataclass(frozen=True)
class Served:
    pid: str
    native: str
    gateway: str


@contextmanager
def tidings(rig: Rig, scheme: str, storage: str) -> Iterator[Served]:
    """A fresh broker with the topic `alarms`."""
    program, listeners = rig.programs / "tidings", [f"--listen={name}://127.0.0.1:0" for name in ("tcp", scheme)]
    with scratch() as folder, started(program, "serve", *listeners, "--set=log.level=warn", "--data", folder) as broker:
        native, gateway = (broker.line("listening").split()[-1] for _ in listeners)
        broker.line("ready")
        output(program, "topic", "create", "alarms", "--storage", storage, "--url", native)
        yield Served(str(broker.popen.pid), native, gateway)


def rate(work: str, sides: dict[str, Samples], least: float | None = None) -> Row:
    """Of the first side against the second."""
    ours, against = (Side(name, samples["messages_per_s"]) for name, samples in sides.items())
    return Row(work, "messages a second", ours, against, least=least)


def cpu(work: str, sides: dict[str, Samples], under: float | None = None) -> Row:
    ours, against = (Side(name, samples["broker_cpu_us_per_message"]) for name, samples in sides.items())
    return Row(work, "broker CPU µs a message", ours, against, under=under)
