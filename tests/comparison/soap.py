"""Measures SOAP beside plain HTTP, grouped notifications beside single ones, and what dead sinks cost a live one."""

import argparse
import datetime
import json
import socket
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack

from .brokers import Figures, load
from .clients.sides import Served, rate, tidings
from .page import machine, rewrite, table
from .programs import ROOT, TOOLS, absolute, output
from .transports.rig import Rig, started
from .transports.rows import Row, Side, alternate

BEGIN, END = "<!-- tests/bench soap writes from here -->", "<!-- to here, for SOAP -->"
FORMS = {"soap": "SOAP", "notify": "Notify", "http": "Plain HTTP"}
BURST = 5000
GROUP = 500


def publishing(rig: Rig) -> Iterator[Row]:
    for storage, connections in (("disk", 1), ("disk", 32), ("memory", 32)):

        def measure(form: str, storage: str = storage, connections: int = connections) -> Figures:
            with tidings(rig, "http", storage) as broker:
                address = broker.gateway.removeprefix("http://").rstrip("/")
                figures = load(rig.programs / "soap-load", "publish", form, address, str(connections), str(rig.seconds))
                topic = json.loads(administer(rig, broker, "topic", "show", "alarms", "--json"))
                assert topic["last"] == figures["messages"], "the topic has not got each message once"
                return figures

        samples = alternate(rig.rounds, list(FORMS), measure)
        work = f"Publishing to {storage}, {connections} connection{'s' * (connections > 1)}"
        for form in ("soap", "notify"):
            yield rate(work, {FORMS[name]: samples[name] for name in (form, "http")}, least=0.5)


def bursts(rig: Rig) -> Iterator[Row]:
    def measure(trial: tuple[int, bool]) -> Figures:
        group, has_dead_sinks = trial
        with ExitStack() as stack:
            broker = stack.enter_context(tidings(rig, "http", "disk"))
            sink = stack.enter_context(started(rig.programs / "soap-load", "sink", broker.native))
            for url in [*(dead_sinks(stack) if has_dead_sinks else ()), sink.line()]:
                subscribe(rig, broker, url, group)
            for _ in ("to warm up", "timed"):
                sink.tell(BURST)
                figures: Figures = sink.report()
            return figures

    samples = alternate(rig.rounds, [(size, dead) for size in (1, GROUP) for dead in (False, True)], measure)
    work, unit = f"A burst of {BURST:,} alarms", "ms until the last"
    singly, grouped = (
        Side("Singly", samples[1, False]["ms"]),
        Side(f"In groups of {GROUP}", samples[GROUP, False]["ms"]),
    )
    yield Row(work, unit, singly, grouped, least=10)
    for size, alone in ((1, singly), (GROUP, grouped)):
        yield Row(work, unit, Side(f"{alone.name}, beside dead sinks", samples[size, True]["ms"]), alone)


def dead_sinks(stack: ExitStack) -> list[str]:
    """One that takes connections and never answers, and one that refuses them."""
    silent, refusing = stack.enter_context(socket.create_server(("127.0.0.1", 0))), stack.enter_context(socket.socket())
    refusing.bind(("127.0.0.1", 0))
    return [f"http://127.0.0.1:{it.getsockname()[1]}" for it in (silent, refusing)]


def subscribe(rig: Rig, broker: Served, sink: str, group: int) -> None:
    administer(rig, broker, "webhook", "allow", sink)
    envelope = f"""<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Body>
      <Subscribe xmlns="http://docs.oasis-open.org/wsn/b-2">
        <ConsumerReference><Address xmlns="http://www.w3.org/2005/08/addressing">{sink}</Address></ConsumerReference>
        <SubscriptionPolicy><GroupSize xmlns="urn:tidings:soap:1">{group}</GroupSize></SubscriptionPolicy>
      </Subscribe></s:Body></s:Envelope>"""
    url, headers = f"{broker.gateway.rstrip('/')}/soap/notification", {"content-type": "application/soap+xml"}
    urllib.request.urlopen(urllib.request.Request(url, envelope.encode(), headers)).close()


def administer(rig: Rig, broker: Served, *command: str) -> str:
    return output(rig.programs / "tidings", *command, "--url", broker.native)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench soap", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="how often to run everything")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a run")
    parser.add_argument("--profile", choices=("release", "profiling"), default="release", help="how to build Tidings")
    parser.add_argument("--programs", type=absolute, metavar="DIR", help="build nothing, and use this target/PROFILE")
    options = parser.parse_args()

    TOOLS.mkdir(parents=True, exist_ok=True)
    if not options.programs:
        packages = ("--package=tidings", "--package=tidings-comparison-driver")
        output("cargo", "build", "--profile", options.profile, "--locked", *packages, "--target-dir", ROOT / "target")
    rig = Rig(options.programs or ROOT / "target" / options.profile, options.rounds, options.seconds)
    report = (
        f"Measured on {datetime.date.today()} on {machine()}.\n"
        f"Each figure is the median of {options.rounds} rounds, with the lowest and highest in brackets.\n\n"
    ) + table(Row.HEADING, [row.cells() for row in [*publishing(rig), *bursts(rig)]])
    print(report)
    if rig.programs.name == "release":
        rewrite(BEGIN, END, report)


main()
