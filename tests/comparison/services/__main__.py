"""Measures the services for large payloads and time."""

import argparse
import datetime
from collections.abc import Callable

from ..page import machine, rewrite, table
from ..programs import ROOT, TOOLS, absolute, output
from ..transports.rig import Rig
from ..transports.rows import Row
from . import bursts, files, spacing

BEGIN, END = "<!-- tests/bench services writes from here -->", "<!-- to here, for the services -->"


def main() -> None:
    scenarios: dict[str, Callable[[Rig], str]] = {
        "files": lambda rig: table(Row.HEADING, [row.cells() for row in files.compare(rig, options.mebibytes << 20)]),
        "spacing": spacing.report,
        "bursts": bursts.report,
    }
    parser = argparse.ArgumentParser(prog="tests/bench services", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="SCENARIO", help=f"of {', '.join(scenarios)}; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="how often to run everything")
    parser.add_argument("--seconds", type=float, default=8, help="the length of a run at a limited rate")
    parser.add_argument("--mebibytes", type=int, default=2048, metavar="N", help="the size of the large file")
    parser.add_argument("--profile", choices=("release", "profiling"), default="release", help="how to build Tidings")
    parser.add_argument("--programs", type=absolute, metavar="DIR", help="build nothing, and use this target/PROFILE")
    options = parser.parse_args()
    if unknown := [name for name in options.only if name not in scenarios]:
        parser.error(f"there is no scenario {unknown[0]}")

    TOOLS.mkdir(parents=True, exist_ok=True)
    if not options.programs:
        packages = ("--package=tidings", "--package=tidings-comparison-driver")
        output("cargo", "build", "--profile", options.profile, "--locked", *packages, "--target-dir", ROOT / "target")
    rig = Rig(options.programs or ROOT / "target" / options.profile, options.rounds, options.seconds)
    parts = [
        f"Measured on {datetime.date.today()} on {machine()}.\n"
        f"Each figure is the median of {options.rounds} rounds, with the lowest and highest in brackets."
    ]
    print(parts[0])
    for name in options.only or scenarios:
        parts.append(scenarios[name](rig))
        # After each, so that a later failure does not lose it.
        print(f"\n{parts[-1]}", flush=True)
    if not options.only and rig.programs.name == "release":
        rewrite(BEGIN, END, "\n\n".join(parts))


main()
