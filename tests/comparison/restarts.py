"""Scenarios in which a backlog is built and then, in most, the broker is killed and started again."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .brokers import Figures, Run, load, scratch, started, tidings
from .programs import TOOLS, Programs, output

# Where `tidings bench durables --phase` keeps its backlog.
TOPIC, DURABLE = "bench-kept", "bench-kept-0"
MIB = 2**20
REPLAYED = 1000
WATCHED_SECONDS = 5
FILL_SECONDS = 1200


def phase(programs: Programs, name: str, durables: int, url: str) -> tuple[str | Path, ...]:
    return programs.tidings, "bench", "durables", "-n", str(durables), "--phase", name, "--url", url, "--json"


def catch_up(programs: Programs, run: Run) -> Figures:
    with scratch() as folder, tidings(folder, programs.tidings) as (pid, url, _):
        output(*phase(programs, "fill", run.n, url))
        return load(*phase(programs, "drain", run.n, url), "--pid", pid)


def cold_catch_up(programs: Programs, run: Run) -> Figures:
    """The rate counts from the broker's start; the CPU time only from when the consumers attach."""
    with scratch() as folder:
        with tidings(folder, programs.tidings) as (_, url, _):
            output(*phase(programs, "fill", run.n, url))
        began = time.time()
        with tidings(folder, programs.tidings) as (pid, url, _):
            figures = load(*phase(programs, "drain", run.n, url), "--pid", pid)
    seconds = figures["finished_unix_ms"] / 1000 - began
    return figures | {"seconds": seconds, "messages_per_s": figures["messages"] / seconds}


def restart(programs: Programs, run: Run) -> Figures:
    """Kills the broker amid publishing, once it holds N MiB of messages with ids, all of them one durable's backlog."""
    size = run.n * MIB
    if shutil.disk_usage(TOOLS).free < size * 1.5:
        print(f"skipped the restart: it needs {size * 1.5 / 2**30:.0f} GiB free in {TOOLS}", file=sys.stderr)
        return {}
    with scratch() as folder:
        stored = fill_and_kill(programs, folder, size)
        began = time.monotonic()
        with tidings(folder, programs.tidings) as (pid, url, _):
            publish: list[str | Path] = [programs.tidings, "pub", f"{TOPIC}/all", "--id", "probe", "--url", url]
            receipt = subprocess.run(publish, input="<Alarm/>", stdout=subprocess.PIPE, text=True, check=True)
            middle = ["--from", str(stored // 2), "--count", str(REPLAYED)]
            replayed = output(programs.tidings, "replay", f"{TOPIC}/all", *middle, "--json", "--url", url)
            figures = {"serving_seconds": time.monotonic() - began, "resident_bytes": memory(pid, "VmRSS")}
            time.sleep(WATCHED_SECONDS)
            figures["peak_resident_bytes"] = memory(pid, "VmHWM")
            backlog = load(programs.tidings, "durable", "show", DURABLE, "--json", "--url", url)
    positions = [json.loads(line)["position"] for line in replayed.splitlines()]
    if positions != list(range(stored // 2, stored // 2 + REPLAYED)):
        sys.exit("after the restart, a replay gave other messages than were asked for")
    if int(receipt.stdout.split()[-1]) <= stored or backlog["lag"] + backlog["unscanned"] < stored:
        sys.exit(f"of {stored} messages, some did not survive the restart: {receipt.stdout} {backlog}")
    return figures | {"messages": stored}


def fill_and_kill(programs: Programs, folder: Path, size: int) -> int:
    """Returns a number of messages that were certainly stored."""
    deadline = time.monotonic() + FILL_SECONDS
    with ExitStack() as publisher, tidings(folder, programs.tidings) as (_, url, _):
        endless = (*phase(programs, "fill", 1, url), "--ids", "--messages", str(2**32 - 1))
        publishing = publisher.enter_context(started(folder, endless, subprocess.DEVNULL))
        while publishing.poll() is None and time.monotonic() < deadline:
            time.sleep(0.5)
            for line in output(programs.tidings, "topic", "list", "--json", "--url", url).splitlines():
                if (topic := json.loads(line))["bytes"] >= size:
                    return int(topic["last"])
    sys.exit("the topic for the restart could not be filled")


def memory(pid: str, field: str) -> float:
    kibibytes = re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return float(kibibytes[0]) * 1024


STAGED: dict[str, Callable[[Programs, Run], Figures]] = {
    "catch-up": catch_up,
    "cold-catch-up": cold_catch_up,
    "restart": restart,
}
