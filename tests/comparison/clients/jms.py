"""Qpid JMS against Tidings and against ActiveMQ Artemis."""

import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..brokers import Figures, figures_of, peer, scratch
from ..programs import ROOT, TOOLS, output
from ..transports.rig import Process, Rig, started
from ..transports.rows import Row, alternate
from .sides import cpu, rate, tidings

ARTEMIS_VERSION = "2.40.0"
ARTEMIS = TOOLS / f"apache-artemis-{ARTEMIS_VERSION}"
ARTEMIS_PORT = 61616
# Untimed, for the compilers of both the client and Artemis.
WARM_UP_SECONDS = 12

# The work, JmsLoad's scenario, Tidings' storage, and the targets for the rate and for the CPU.
WORKS = [
    ("JMS topic, not persistent", "topic", "memory", None, 0.5),
    ("JMS queue, persistent, 256 in flight", "queue", "disk", None, 0.5),
    ("JMS queue, persistent, one at a time", "waiting", "disk", None, 0.5),
    ("JMS topic, 1,000 XPath selectors", "xpath", "memory", 50, None),
]


def compare(rig: Rig) -> Iterator[Row]:
    pom, listing = ROOT / "tests" / "interop" / "jms" / "pom.xml", TOOLS / "qpid-jms"
    output("mvn", "-q", "-B", "-f", pom, "dependency:build-classpath", f"-Dmdep.outputFile={listing}")
    class_path = listing.read_text()
    java = ("java", "-XX:+UseParallelGC", "-Xmx2g", "-cp", class_path, Path(__file__).with_name("JmsLoad.java"))

    for work, scenario, storage, least, under in WORKS:
        # Brokers and clients last through all rounds, and so stay warm. Those whose turn it is not are idle.
        with tidings(rig, "amqp", storage) as ours, artemis() as pid, ExitStack() as stack:
            brokers = {
                "Tidings": (ours.gateway, ours.pid),
                f"Artemis {ARTEMIS_VERSION}": (f"amqp://127.0.0.1:{ARTEMIS_PORT}", pid),
            }
            clients = {name: stack.enter_context(started(*java, scenario, *it)) for name, it in brokers.items()}

            for side in clients:
                run(clients, WARM_UP_SECONDS, side)
            sides = alternate(rig.rounds, list(clients), partial(run, clients, rig.seconds))
        yield rate(work, sides, least)
        yield cpu(work, sides, under)


def run(clients: dict[str, Process], seconds: float, side: str) -> Figures:
    clients[side].tell(seconds)
    return figures_of(clients[side].line("{"))


@contextmanager
def artemis() -> Iterator[str]:
    """A fresh instance with the settings that its own installer chooses. Gives its process id."""
    if not ARTEMIS.is_dir():
        artifact = f"org.apache.activemq:apache-artemis:{ARTEMIS_VERSION}:tar.gz:bin"
        output("mvn", "-q", "-B", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={TOOLS}")
        with tarfile.open(f"{ARTEMIS}-bin.tar.gz") as archive:
            archive.extractall(TOOLS, filter="data")
    only_loopback = ("--host", "127.0.0.1", "--no-web", "--default-port", str(ARTEMIS_PORT))
    no_others = [f"--no-{name}-acceptor" for name in ("amqp", "hornetq", "mqtt", "stomp")]
    with scratch() as folder:
        output(
            ARTEMIS / "bin" / "artemis", "create", "--silent", "--allow-anonymous", *only_loopback, *no_others, folder
        )
        with peer(folder, ARTEMIS_PORT, folder / "bin" / "artemis", "run") as pid:
            yield pid
