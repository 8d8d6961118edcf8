"""Measures the services for large payloads and time, on loopback."""

import argparse
import dataclasses
import datetime
import json
from collections.abc import Callable

from ..page import machine, table
from ..programs import ROOT, TOOLS, absolute, output
from ..transports.rig import Rig
from ..transports.rows import Row
from . import files


def main() -> None:
    scenarios: dict[str, Callable[[Rig], list[Row]]] = {
        "files": lambda rig: files.compare(rig, options.mebibytes << 20),
    }
    parser = argparse.ArgumentParser(prog="tests/bench services", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="SCENARIO", help=f"of {', '.join(scenarios)}; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="how often to run everything")
    parser.add_argument("--seconds", type=float, default=8, help="the length of a run at a limited rate")
    parser.add_argument("--mebibytes", type=int, default=2048, metavar="N", help="the size of the large file")
    parser.add_argument("--profile", choices=("release", "profiling"), default="release", help="how to build Tidings")
    parser.add_argument("--programs", type=absolute, metavar="DIR", help="build nothing, and use this target/PROFILE")
    parser.add_argument("--json", type=absolute, default=TOOLS / "services.json", metavar="FILE", help="every sample")
    options = parser.parse_args()
    if unknown := [name for name in options.only if name not in scenarios]:
        parser.error(f"there is no scenario {unknown[0]}")

    TOOLS.mkdir(parents=True, exist_ok=True)
    if not options.programs:
        output("cargo", "build", "--profile", options.profile, "--locked", "-ptidings", "--target-dir", ROOT / "target")
    rig = Rig(options.programs or ROOT / "target" / options.profile, options.rounds, options.seconds)
    rows: list[Row] = []
    for name in options.only or scenarios:
        rows += scenarios[name](rig)
        # After each, so that a later failure does not lose it.
        lines = [{**dataclasses.asdict(row), "ratio": row.ratio()} for row in rows]
        options.json.write_text(json.dumps({"machine": machine(), "rows": lines}, indent=1) + "\n")

    print(f"Measured on {datetime.date.today()} on {machine()}.")
    print(f"Each figure is the median of {options.rounds} rounds, with the lowest and highest in brackets.\n")
    print(table(Row.HEADING, [row.cells() for row in rows]))


main()
