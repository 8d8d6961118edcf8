"""Scenarios with several brokers, all on loopback."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import jetstream
from .brokers import START_SECONDS, Figures, Run, figures_of, load, scratch, started, tidings
from .programs import Programs, output

TOPIC = "alarms"
ALARM_BYTES = 500
PUBLISHES_BEFORE_FAULT = 100
# A publisher to JetStream must itself send again, and this is how often.
RESEND_SECONDS = 0.05
LINK_MESSAGES = 100_000
# By then `cloud status` has renewed its counts of bytes.
RENEWAL_SECONDS = 0.3
SETTLING_SECONDS = 5
IDLE_SECONDS = 5


@dataclass(frozen=True)
class Broker:
    program: Path
    pid: str
    url: str
    stomp_port: str
    flags: tuple[str | Path, ...] = ()

    def command(self, *words: str | Path) -> tuple[str | Path, ...]:
        return self.program, *words, "--url", self.url, *self.flags

    def ask(self, *words: str) -> list[Any]:
        return [json.loads(line) for line in output(*self.command(*words, "--json")).splitlines()]

    def wait_for(self, holds: Callable[[list[Any]], bool], *words: str) -> list[Any]:
        deadline = time.monotonic() + START_SECONDS
        while not holds(lines := self.ask(*words)):
            if time.monotonic() > deadline:
                sys.exit(f"the cloud did not settle; `{' '.join(words)}` begins with {lines[:3]}")
            time.sleep(0.1)
        return lines


@contextmanager
def cloud(folder: Path, programs: Programs, size: int) -> Iterator[dict[str, Broker]]:
    with ExitStack() as running:
        brokers: dict[str, Broker] = {}
        for name in "abc"[:size]:
            flags = ["--name", name, "--data", name, *(["--join", brokers["a"].url] if brokers else [])]
            pid, url, stomp = running.enter_context(tidings(folder, programs.tidings, *flags))
            brokers[name] = Broker(programs.tidings, pid, url, stomp.rpartition(":")[2])
        for broker in brokers.values():
            broker.wait_for(lambda lines: [line["state"] for line in lines] == ["up"] * size, "cloud", "status")
        yield brokers


def create_topics(brokers: dict[str, Broker], *names: str) -> str:
    """Gives each a replica on every broker. Returns the name of the first one's leader."""

    def are_whole(topics: list[Any]) -> bool:
        whole = ["follower"] * (len(brokers) - 1) + ["leader"]
        return all(sorted(copy["state"] for copy in topic["copies"]) == whole for topic in topics)

    def create(name: str) -> None:
        command = brokers["a"].command("topic", "create", name, "--replicas", str(len(brokers)))
        if (outcome := subprocess.run(command, capture_output=True, text=True, check=False)).returncode != 0:
            sys.exit(outcome.stderr)

    with ThreadPoolExecutor(jetstream.CREATED_AT_ONCE) as pool:
        list(pool.map(create, names))
    return str(brokers["a"].wait_for(are_whole, "topic", "list")[0]["leader"])


def alarm(element: int = 0) -> str:
    opening = f"<Alarm><objName><meName>ne-{element}</meName></objName><additionalText>"
    return opening + "</additionalText></Alarm>".rjust(ALARM_BYTES - len(opening), "x")


def replicated(programs: Programs, run: Run) -> Figures:
    """The publisher is connected to the leader, whose CPU time is the one reported."""
    in_flight = ("-n", str(run.n))
    with scratch() as folder:
        if run.through == "nats":
            with jetstream.cluster(folder, programs, *run.flags) as servers:
                server = servers[jetstream.create_streams(servers, TOPIC)]
                return load(programs.driver, "publish", *in_flight, "nats", str(server.port), "--pid", server.pid)
        with cloud(folder, programs, 3) as brokers:
            name = create_topics(brokers, TOPIC)
            leader = brokers[name]
            if run.through == "stomp":
                return load(programs.driver, "publish", *in_flight, "stomp", leader.stomp_port, "--pid", leader.pid)
            # The bench makes a topic of its own, which then takes this one's place.
            output(*leader.command("topic", "delete", TOPIC))
            bench = leader.command("bench", "durable", *in_flight, "--replicas", "3", "--pid", leader.pid, "--json")
            with started(folder, bench, subprocess.PIPE) as process:
                leader.wait_for(lambda topics: [topic["leader"] for topic in topics] == [name], "topic", "list")
                report = process.communicate()[0]
            return figures_of(report) if process.returncode == 0 else sys.exit("`tidings bench durable` failed")


def failover(programs: Programs, run: Run) -> Figures:
    def timed(leader: str, publish: Callable[[], object]) -> Figures:
        for _ in range(PUBLISHES_BEFORE_FAULT):
            publish()
        began = time.monotonic()
        os.kill(int(leader), signal.Signals[run.flags[0]])
        # Sent any sooner, the message might still be the old leader's.
        while process_fields(leader)[0] not in "TZ":
            time.sleep(0.0005)
        publish()
        return {"seconds": time.monotonic() - began}

    def entrance(leader: str) -> str:
        return leader if "on the leader" in run.flags else min({"a", "b"} - {leader})

    with scratch() as folder:
        if run.through == "nats":
            with jetstream.cluster(folder, programs) as servers:
                leader = jetstream.create_streams(servers, TOPIC)
                with closing(jetstream.Client(servers[entrance(leader)])) as client:
                    return timed(servers[leader].pid, lambda: client.insist(TOPIC, alarm(), RESEND_SECONDS))
        with cloud(folder, programs, 3) as brokers:
            leader = create_topics(brokers, TOPIC)
            with publisher(brokers[entrance(leader)]) as publish:
                return timed(brokers[leader].pid, publish)


@contextmanager
def publisher(broker: Broker) -> Iterator[Callable[[], None]]:
    """Gives a function that publishes one message, and requires the next position in its receipt."""
    command, pipe = broker.command("pub", TOPIC, "--lines"), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        positions = iter(range(1, sys.maxsize))

        def publish() -> None:
            assert process.stdin and process.stdout
            print(alarm(), file=process.stdin, flush=True)
            if not select.select([process.stdout], [], [], START_SECONDS)[0]:
                sys.exit("a publish got no receipt")
            if (receipt := process.stdout.readline()) != f"{TOPIC} {next(positions)}\n":
                sys.exit(f"a publish got the receipt {receipt!r}")

        try:
            yield publish
        finally:
            process.kill()


def link(programs: Programs, run: Run) -> Figures:
    """All the bytes on the link, both ways, as a share of the bodies published. One in N matches."""
    with scratch() as folder, cloud(folder, programs, 2) as brokers:
        source, far = brokers.values()

        def carried() -> int:
            time.sleep(RENEWAL_SECONDS)
            own = next(line for line in source.ask("cloud", "status") if line["name"] == "a")
            return sum(each["sent"] + each["received"] for each in own["links"])

        output(*source.command("topic", "create", TOPIC))
        (folder / "lines").write_text("".join(f"{alarm(number % run.n)}\n" for number in range(1, LINK_MESSAGES + 1)))
        wanted = ("--xpath", '/Alarm[objName/meName="ne-0"]', "--count", str(LINK_MESSAGES // run.n), "--idle", "20s")
        with started(folder, far.command("sub", TOPIC, *wanted, "--json"), subprocess.PIPE) as subscriber:
            far.wait_for(bool, "subscription", "list")
            before = carried()
            with started(folder, source.command("pub", TOPIC, "lines", "--lines"), subprocess.DEVNULL):
                positions = [json.loads(line)["position"] for line in subscriber.stdout or []]
        if positions != list(range(run.n, LINK_MESSAGES + 1, run.n)):
            sys.exit("the subscriber on the other broker did not get exactly its messages")
        return {"share": (carried() - before) / (LINK_MESSAGES * ALARM_BYTES)}


def idle_topics(programs: Programs, run: Run, rounds: int) -> list[Figures]:
    names = [f"idle-{number}" for number in range(run.n)]
    with scratch() as folder:
        if run.through == "nats":
            with jetstream.cluster(folder, programs) as servers:
                jetstream.create_streams(servers, *names)
                return busiest([server.pid for server in servers.values()], rounds)
        with cloud(folder, programs, 3) as brokers:
            create_topics(brokers, *names)
            return busiest([broker.pid for broker in brokers.values()], rounds)


def busiest(pids: list[str], rounds: int) -> list[Figures]:
    def cpu_seconds() -> list[float]:
        return [sum(map(int, process_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK") for pid in pids]

    def watch() -> Figures:
        before = cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return {"cores": max(now - then for now, then in zip(cpu_seconds(), before, strict=True)) / IDLE_SECONDS}

    time.sleep(SETTLING_SECONDS)
    return [watch() for _ in range(rounds)]


def process_fields(pid: str) -> list[str]:
    """Those after the name: the state first, and user and system time as the 12th and 13th."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


STAGED: dict[str, Callable[[Programs, Run], Figures]] = {"replicated": replicated, "failover": failover, "link": link}
