"""Every peer sends to all the others: a peer domain beside JGroups with its stock udp.xml."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..brokers import Figures
from ..programs import TOOLS, output
from .rig import INTERFACE, Host, Rig, lan
from .rows import SIZES, Row, Side, alternate

JGROUPS_VERSION = "5.5.7.Final"
JAR = TOOLS / f"jgroups-{JGROUPS_VERSION}.jar"
# The JVMs' warm-up, in common runs for each peer, since all their compilers share the machine's cores.
WARM_UP = 2
# A run, in common runs. JGroups takes up to half a second to repair the loss of a last message.
LONG_RUN = 1.5
FIRST_MESSAGES = 2000

# Given a size and how many messages each peer sends, it returns each peer's report.
Exchange = Callable[[int, int], list[Any]]


def all_to_all(rig: Rig, counts: Sequence[int]) -> list[Row]:
    version = prepare_jgroups()
    return [row for count in counts for row in among(rig, count, version)]


def among(rig: Rig, count: int, version: str) -> list[Row]:
    with lan(rig, count) as hosts, jgroups(hosts) as theirs:
        exchanges = {"peer domain": domain(rig, hosts), version: theirs}
        trials = [(name, size) for size in SIZES for name in exchanges]
        messages = dict.fromkeys(trials, FIRST_MESSAGES)

        def measure(trial: tuple[str, int], length: float = rig.seconds * LONG_RUN) -> Figures:
            """The rate is that of the slowest peer. It also sizes the next run, to take `length` seconds."""
            name, size = trial
            reports, sent = exchanges[name](size, messages[trial]), messages[trial]
            if any(report["received"] != sent * (count - 1) for report in reports):
                sys.exit(f"{name} delivered the wrong number of messages: {reports}")
            seconds = max(report["seconds"] for report in reports)
            messages[trial] = max(100, round(sent * min(length / seconds, 20)))
            shares = {"by_multicast": min(it["by_multicast"] for it in reports)} if name != version else {}
            return {"rate": sent * (count - 1) / seconds / 1000, "seconds": seconds, **shares}

        warm = time.monotonic() + rig.seconds * WARM_UP * count
        while time.monotonic() < warm:
            for size in SIZES:
                print(f"warming up: {size}: {measure((version, size))}", file=sys.stderr)
        for size in SIZES:
            measure(("peer domain", size))
        results = alternate(rig.rounds, trials, measure)

    def row(size: int) -> Row:
        ours, against = (Side(name, results[name, size]["rate"]) for name in exchanges)
        return Row(f"{size / 1000:g} KB among {count} peers", "thousand a second at each", ours, against, least=1)

    return [row(size) for size in SIZES]


def domain(rig: Rig, hosts: list[Host]) -> Exchange:
    def exchange(size: int, messages: int) -> list[Any]:
        command = (rig.programs / "examples" / "all_to_all", "--members", len(hosts), "--messages", messages)
        with ExitStack() as running:
            peers = [
                running.enter_context(
                    host.start(
                        *command, "--size", size, "--listen", f"tcp://{host.address}:0", "--multicast", host.address
                    )
                )
                for host in hosts
            ]
            return [peer.report() for peer in peers]

    return exchange


@contextmanager
def jgroups(hosts: list[Host]) -> Iterator[Exchange]:
    """The JVMs stay, warm, for all runs. They are idle during those of the domain."""
    with ExitStack() as running:
        peers = []
        for number, host in enumerate(hosts, 1):
            # The stock configuration takes a private address, or else loopback.
            host.run("ip", "address", "add", f"10.0.0.{number}/24", "dev", INTERFACE)
            options = ("-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true")
            command = (java("java"), *options, "-cp", f"{JAR}:{TOOLS}", "AllToAll", len(hosts))
            peers.append(running.enter_context(host.start(*command)))
            if number == 1:
                # Or several would each begin a group, and take half a minute to merge.
                peers[0].line("joined")
        for peer in peers:
            peer.line("complete")

        def exchange(size: int, messages: int) -> list[Any]:
            for peer in peers:
                peer.tell(size, messages)
            return [peer.report() for peer in peers]

        yield exchange


def java(program: str) -> str:
    return f"{os.environ['JAVA_HOME']}/bin/{program}" if "JAVA_HOME" in os.environ else program


def prepare_jgroups() -> str:
    """Says which version it is."""
    if not (shutil.which(java("javac")) and shutil.which("mvn")):
        sys.exit("the comparison with JGroups needs a JDK, of version 17 or later, and Maven")
    if not JAR.exists():
        artifact = f"-Dartifact=org.jgroups:jgroups:{JGROUPS_VERSION}"
        output("mvn", "--quiet", "--batch-mode", "dependency:copy", artifact, f"-DoutputDirectory={TOOLS}")
    output(java("javac"), "-cp", JAR, "-d", TOOLS, Path(__file__).with_name("AllToAll.java"))
    release = output(java("javac"), "-version").split()[-1].partition(".")[0]
    return f"JGroups {JGROUPS_VERSION.removesuffix('.Final')}, Java {release}"
