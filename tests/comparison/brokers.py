"""Starts a fresh broker on loopback, runs one scenario against it, and stops it."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .programs import ACTIVEMQ, TOOLS, YARDSTICK, Programs, output

Figures = dict[str, float]
Through = Literal["native", "stomp", "nats", "activemq"]

# The peers' configurations fix these.
NATS_PORT = 4222
ACTIVEMQ_PORT = 61613
START_SECONDS = 60
# What yardstick lacks, and the program in driver/ has.
DRIVER_SCENARIOS = ("queue", "replay")


@dataclass(frozen=True)
class Run:
    through: Through
    scenario: str
    n: int = 1
    flags: tuple[str, ...] = ()


def measure(programs: Programs, run: Run) -> Figures:
    """Fails unless every message arrived once, in order, and only where it should."""
    scenario = [run.scenario, "-n", str(run.n), *run.flags]
    is_driven = run.scenario in DRIVER_SCENARIOS
    with scratch() as folder:
        if run.through == "nats":
            with peer(folder, NATS_PORT, programs.nats, "-c", YARDSTICK / "peers" / "nats.conf") as pid:
                if is_driven:
                    return load(programs.driver, *scenario, "nats", str(NATS_PORT), "--pid", pid)
                return load(programs.yardstick, *scenario, f"nats://127.0.0.1:{NATS_PORT}", "--pid", pid)
        if run.through == "activemq":
            java = ["java", "-Xmx4g", "-XX:+UseParallelGC", f"-Dactivemq.home={ACTIVEMQ}", "-Dactivemq.base=."]
            start = ["-jar", f"{ACTIVEMQ}/bin/activemq.jar", "start", f"xbean:file:{YARDSTICK}/peers/activemq.xml"]
            options = ["--separator", ".", "--warmup", "5", "--header", "amq-msg-type:text"]
            with peer(folder, ACTIVEMQ_PORT, *java, *start) as pid:
                if is_driven:
                    return load(programs.driver, *scenario, "stomp", str(ACTIVEMQ_PORT), "--pid", pid, "--warmup", "13")
                command = [*scenario, f"stomp://127.0.0.1:{ACTIVEMQ_PORT}", "--pid", pid, *options]
                load(programs.yardstick, *command)  # Warms the JIT.
                return load(programs.yardstick, *command)
        with tidings(folder, programs.tidings) as (pid, native, stomp):
            if run.through == "native":
                return load(programs.tidings, "bench", *scenario, "--url", native, "--pid", pid, "--json")
            if is_driven:
                return load(programs.driver, *scenario, "stomp", stomp.rpartition(":")[2], "--pid", pid)
            storage = "disk" if run.scenario == "durable" else "memory"
            output(programs.tidings, "topic", "create", "alarms", "--storage", storage, "--url", native)
            return load(programs.yardstick, *scenario, stomp, "--pid", pid)


def load(*command: str | Path) -> Figures:
    return figures_of(output(*command))


def figures_of(report: str) -> Figures:
    return {name: float(figure) for name, figure in json.loads(report).items() if isinstance(figure, int | float)}


@contextmanager
def scratch() -> Iterator[Path]:
    # Beside the build rather than in /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=TOOLS) as name:
        yield Path(name)


@contextmanager
def started(folder: Path, command: tuple[str | Path, ...], stdout: int) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, cwd=folder, stdout=stdout, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def tidings(folder: Path, program: Path, *flags: str) -> Iterator[tuple[str, str, str]]:
    """Gives its process id and its two URLs, and ends it with SIGKILL."""
    listeners = ("--listen", "tcp://127.0.0.1:0", "--listen", "stomp://127.0.0.1:0")
    with started(folder, (program, "serve", *listeners, *flags), subprocess.PIPE) as process:
        assert process.stdout is not None
        native, stomp, _ready = (process.stdout.readline().split()[-1] for _ in range(3))
        yield str(process.pid), native, stomp


@contextmanager
def peer(folder: Path, port: int, *command: str | Path) -> Iterator[str]:
    # The load must go to the broker started here, and to no other.
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise SystemExit(f"port {port} is taken; stop the service that has it") from error
    with started(folder, command, subprocess.DEVNULL) as process:
        deadline = time.monotonic() + START_SECONDS
        while not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{command[0]} did not start")
            time.sleep(0.1)
        yield str(process.pid)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
