"""Measures MQTT beside Mosquitto, JMS beside ActiveMQ Artemis, and the Python SDK beside Paho."""

import argparse
import datetime

from ..page import machine, rewrite, table
from ..programs import ROOT, TOOLS, absolute, output
from ..transports.rig import Rig
from ..transports.rows import Row
from . import jms, mqtt, python

BEGIN, END = "<!-- tests/bench clients writes from here -->", "<!-- to here, for the clients -->"
SCENARIOS = {"mqtt": mqtt.compare, "jms": jms.compare, "python": python.compare}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench clients", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="how often to run everything")
    parser.add_argument("--seconds", type=float, default=3, help="the length of a run")
    parser.add_argument("--profile", choices=("release", "profiling"), default="release", help="how to build Tidings")
    parser.add_argument("--programs", type=absolute, metavar="DIR", help="build nothing, and use this target/PROFILE")
    options = parser.parse_args()
    if unknown := [name for name in options.only if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}")

    TOOLS.mkdir(parents=True, exist_ok=True)
    if not options.programs:
        packages = ("--package=tidings", "--package=tidings-python")
        output("cargo", "build", "--profile", options.profile, "--locked", *packages, "--target-dir", ROOT / "target")
    rig = Rig(options.programs or ROOT / "target" / options.profile, options.rounds, options.seconds)
    rows: list[list[str]] = []
    for name in options.only or SCENARIOS:
        measured = [row.cells() for row in SCENARIOS[name](rig)]
        # After each, so that a later failure does not lose it.
        print(table(Row.HEADING, measured), flush=True)
        rows += measured
    if not options.only and rig.programs.name == "release":
        heading = (
            f"Measured on {datetime.date.today()} on {machine()}.\n"
            f"Each figure is the median of {options.rounds} rounds, with the lowest and highest in brackets."
        )
        rewrite(BEGIN, END, f"{heading}\n\n{table(Row.HEADING, rows)}")


main()
