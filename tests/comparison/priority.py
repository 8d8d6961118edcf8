"""The tables of `tidings bench priority`. It runs once, since every round would have the same draws."""

import json
from collections.abc import Sequence

from .brokers import scratch, tidings
from .programs import Programs, output
from .targets import verdict

WORK = "Priority"
TOLERANCE = 0.15

WAITS = ("Load", "Order", "Class", "Mean wait, ms", "Formula", "Ratio", "Ideal queue, same draws", "Ratio")
CALLERS = ("Load", "Requests", "Working: blocking", "FIFO", "Priority", "Hand-over, µs")


def judged(ratio: float) -> str:
    return f"{ratio:.2f}: {verdict(abs(ratio - 1) <= TOLERANCE)}"


def tables(programs: Programs, *flags: str) -> list[tuple[Sequence[str], list[list[str]]]]:
    with scratch() as folder, tidings(folder, programs.tidings) as (_, url, _):
        report = json.loads(output(programs.tidings, "bench", "priority", *flags, "--url", url, "--json"))
    waits = [
        [
            f"{row['load']:.0%}",
            "FIFO" if row["order"] == "fifo" else "priority",
            str(row["class"]),
            f"{row['measured_ms']:.2f}",
            f"{row['formula_ms']:.2f}",
            judged(row["to_formula"]),
            f"{row['ideal_ms']:.2f}",
            judged(row["to_ideal"]),
        ]
        for row in report["waits"]
    ]
    callers = [
        [
            f"{row['load']:.0%}",
            f"{row['requests']:,}",
            *(f"{row[calls]:.1%}" for calls in ("blocking", "fifo", "priority")),
            f"{row['hand_over_us']:.0f}",
        ]
        for row in report["callers"]
    ]
    return [(WAITS, waits), (CALLERS, callers)]
