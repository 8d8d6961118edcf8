"""Measures Tidings beside NATS and ActiveMQ in one run, and writes the tables in docs/performance.md."""

import argparse
import datetime
import resource
import sys

from . import clouds, priority, security
from .brokers import measure
from .page import machine, rewrite, table
from .programs import prepare
from .restarts import STAGED, restarts
from .targets import COSTS, RATES, Cost, Rate, Results

BEGIN, END = "<!-- tests/bench writes from here -->", "<!-- to here -->"
# These take long to set up, so their rounds share that.
SET_UP_ONCE = {"restart": restarts, "idle-topics": clouds.idle_topics}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often to run everything (about 8 minutes each)")
    parser.add_argument("--only", metavar="TEXT", default="", help="print just the rows with this text; write nothing")
    parser.add_argument("--profile", choices=("release", "profiling"), default="release", help="how to build Tidings")
    options = parser.parse_args()

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rates = [row for row in RATES if options.only in row.work]
    costs = [row for row in COSTS if options.only in row.work]
    rows: list[Rate | Cost] = [*rates, *costs]
    runs = dict.fromkeys(run for row in rows for run in row.runs())
    programs = prepare(options.profile, with_peers=any(run.through != "native" for run in runs))
    results: Results = {run: [] for run in runs if run.scenario not in SET_UP_ONCE}
    # Round by round, so that a slow minute on the machine falls on both sides of a ratio.
    for round_number in range(1, options.rounds + 1):
        for run, figures in results.items():
            figures.append((STAGED | clouds.STAGED | security.STAGED).get(run.scenario, measure)(programs, run))
            print(f"round {round_number}: {run}: {figures[-1]}", file=sys.stderr)
    for run in runs:
        if run.scenario in SET_UP_ONCE:
            results[run] = SET_UP_ONCE[run.scenario](programs, run, options.rounds)
            print(f"{run}: {results[run]}", file=sys.stderr)
    tables = [
        (Rate.HEADING, [row.cells(results) for row in rates]),
        (Cost.HEADING, [row.cells(results) for row in costs]),
    ]
    queueing = priority.tables(programs) if options.only in priority.WORK else []

    report = "\n\n".join(
        [
            f"Measured on {datetime.date.today()} on {machine()}, beside {programs.versions}.\n"
            f"Each figure is the median of {options.rounds} rounds, with the lowest and highest in brackets.",
            *(table(heading, cells) for heading, cells in [*tables, *queueing] if cells),
        ]
    )
    print(report)
    if not options.only and options.profile == "release":
        rewrite(BEGIN, END, report)


main()
