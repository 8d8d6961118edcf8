"""Measures the transports beside each other, and peer domains beside JGroups, between hosts in network namespaces."""

import argparse
import dataclasses
import datetime
import json
import os
from collections.abc import Callable

from ..page import PAGE, machine, rewrite, table
from ..programs import TOOLS, absolute
from . import links, multicast, peers
from .rig import Rig, build
from .rows import Row

BEGIN, END = "<!-- tests/bench transports writes from here -->", "<!-- to here, for the transports -->"


def main() -> None:
    scenarios: dict[str, Callable[[Rig], list[Row]]] = {
        "link": links.bare,
        "broker": links.brokered,
        "multicast": multicast.fan_out,
        "peers": lambda rig: peers.all_to_all(rig, options.peers),
        "ptcp": links.parallel,
    }
    parser = argparse.ArgumentParser(prog="tests/bench transports", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=scenarios, help=f"run just these, and leave {PAGE.name} alone")
    parser.add_argument("--rounds", type=int, default=3, help="how often to run everything")
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of the shortest runs")
    parser.add_argument("--peers", nargs="+", type=int, default=[4, 10], metavar="N", help="the sizes of all-to-all")
    parser.add_argument("--profile", choices=("release", "profiling"), default="release", help="how to build Tidings")
    parser.add_argument("--programs", type=absolute, metavar="DIR", help="build nothing, and use this target/PROFILE")
    parser.add_argument("--json", type=absolute, default=TOOLS / "transports.json", metavar="FILE", help="every sample")
    options = parser.parse_args()

    os.environ["PATH"] += ":/usr/sbin:/sbin"
    TOOLS.mkdir(parents=True, exist_ok=True)
    rig = Rig(options.programs or build(options.profile), options.rounds, options.seconds)
    rows: list[Row] = []
    for name in options.only or scenarios:
        rows += scenarios[name](rig)
        # After each, so that a later failure does not lose it.
        lines = [{**dataclasses.asdict(row), "ratio": row.ratio()} for row in rows]
        options.json.write_text(json.dumps({"machine": machine(), "rows": lines}, indent=1) + "\n")

    report = (
        f"Measured on {datetime.date.today()} on {machine()}, which all hosts share.\n"
        f"Each figure is the median of {options.rounds} rounds, with the lowest and highest in brackets.\n\n"
        + table(Row.HEADING, [row.cells() for row in rows])
    )
    print(report)
    if not options.only and rig.programs.name == "release" and BEGIN in PAGE.read_text():
        rewrite(BEGIN, END, report)


main()
