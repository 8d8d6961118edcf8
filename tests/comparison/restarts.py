"""Scenarios in which a backlog is built and then, in most, the broker is killed and started again."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from .brokers import Figures, Run, load, scratch, started, tidings
from .programs import TOOLS, Programs, output

# Where `tidings bench durables --phase` keeps its backlog.
TOPIC, DURABLE = "bench-kept", "bench-kept-0"
MIB = 2**20
REPLAYED = 1000
RECEIPTS_BEFORE_KILL = 50_000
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


def restarts(programs: Programs, run: Run, rounds: int) -> list[Figures]:
    """Stores N MiB of messages with ids, all of them one durable's backlog, and then has a crash for each round."""
    size = run.n * MIB
    if shutil.disk_usage(TOOLS).free < size * 1.5:
        print(f"skipped the restart: it needs {size * 1.5 / 2**30:.0f} GiB free in {TOOLS}", file=sys.stderr)
        return []
    with scratch() as folder:
        stored = fill_and_kill(programs, folder, size)
        (folder / "lines").write_text("<Alarm><perceivedSeverity>MAJOR</perceivedSeverity></Alarm>\n" * 500_000)
        return [restart(programs, folder, stored, number) for number in range(rounds)]


def restart(programs: Programs, folder: Path, stored: int, number: int) -> Figures:
    """Starts the broker, times it until it has served a publish and a replay, and kills it amid publishing."""
    path, middle, began = f"{TOPIC}/all", stored // 2, time.monotonic()
    with ExitStack() as publisher, tidings(folder, programs.tidings) as (pid, url, _):
        publish = (programs.tidings, "pub", path, "--id", f"round-{number}", "--url", url)
        receipt = subprocess.run(publish, input="<Alarm/>", stdout=subprocess.PIPE, text=True, check=True).stdout
        part = ["--from", str(middle), "--count", str(REPLAYED)]
        replayed = output(programs.tidings, "replay", path, *part, "--json", "--url", url)
        figures = {"serving_seconds": time.monotonic() - began, "resident_bytes": memory(pid, "VmRSS")}
        time.sleep(WATCHED_SECONDS)
        figures["peak_resident_bytes"] = memory(pid, "VmHWM")

        if [json.loads(line)["position"] for line in replayed.splitlines()] != list(range(middle, middle + REPLAYED)):
            sys.exit("after the restart, a replay gave other messages than were asked for")
        backlog = load(programs.tidings, "durable", "show", DURABLE, "--json", "--url", url)
        if int(receipt.split()[-1]) <= stored or backlog["lag"] + backlog["unscanned"] < stored:
            sys.exit(f"of {stored} messages, some did not survive the restart: {receipt} {backlog}")

        receipts = publisher.enter_context(started(folder, (*publish, "--lines", "lines"), subprocess.PIPE)).stdout
        if len(list(islice(receipts or [], RECEIPTS_BEFORE_KILL))) < RECEIPTS_BEFORE_KILL:
            sys.exit("after the restart, publishing stopped")
    return figures | {"messages": stored}


def fill_and_kill(programs: Programs, folder: Path, size: int) -> int:
    """Kills the broker amid publishing. Returns a number of messages that were certainly stored."""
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
}
