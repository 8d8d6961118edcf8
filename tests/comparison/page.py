"""The tables in docs/performance.md."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .programs import ROOT, TOOLS, output

PAGE = ROOT / "docs" / "performance.md"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = output("findmnt", "--noheadings", "--output", "FSTYPE", "--target", TOOLS)
    return f"{os.cpu_count()} cores ({model[1] if model else os.uname().machine}), {memory:.0f} GiB, {disk}"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def rewrite(begin: str, end: str, report: str) -> None:
    """Replaces what is between two marks."""
    before, rest = PAGE.read_text().split(begin)
    PAGE.write_text(f"{before}{begin}\n{report}\n{end}{rest.split(end)[1]}")
