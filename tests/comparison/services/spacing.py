"""How exactly the time differential service restores the spacing of events that arrive with jitter."""

import json

from ..brokers import Figures, scratch
from ..page import table
from ..programs import output
from ..targets import verdict
from ..transports.rig import Rig, started
from ..transports.rows import Side, alternate

EVENTS = 1000
TARGETS = {"median_us": 100, "p99_us": 1000}


def report(rig: Rig) -> str:
    def measure(flags: tuple[str, ...]) -> Figures:
        serve = (rig.programs / "tidings", "serve", "--listen=tcp://127.0.0.1:0", "--set", "log.level=warn")
        with scratch() as folder, started(*serve, "--data", folder / "data") as broker:
            url = broker.line("listening").split()[-1]
            broker.line("ready")
            figures: Figures = json.loads(output(rig.programs / "spacing", url, str(EVENTS), *flags))
            return figures

    plain, spaced = alternate(rig.rounds, [(), ("--spacing",)], measure).values()
    works = {"median_us": "Median error, µs", "p99_us": "99th percentile, µs", "cpu_percent": "CPU, % of a core"}
    rows = []
    for name, work in works.items():
        before, after = Side("", plain[name]), Side("", spaced[name])
        target = f"under {TARGETS[name]:,}: {verdict(after.median() < TARGETS[name])}" if name in TARGETS else ""
        rows.append([work, before.cells()[1], after.cells()[1], target])
    return table(("Events 10 ms apart, with 0 to 50 ms of jitter", "As they come", "With spacing", "Target"), rows)
