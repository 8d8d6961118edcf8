"""The programs that are measured, and the hosts that they run on."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..programs import ROOT, output

INTERFACE = "cable"
PATIENCE_SECONDS = 120

Word = str | int | float | Path


@dataclass(frozen=True)
class Rig:
    """`programs` is a folder such as target/release. `seconds` is the length of a common run."""

    programs: Path
    rounds: int
    seconds: float


def build(profile: str) -> Path:
    packages = ("tidings", "tidings-comparison-driver", "tidings-transport", "tidings-domain")
    targets = ("--bins", "--example", "link_speed", "--example", "all_to_all")
    chosen = [f"--package={package}" for package in packages]
    output("cargo", "build", "--profile", profile, "--locked", *chosen, *targets, "--target-dir", ROOT / "target")
    return ROOT / "target" / profile


class Process:
    """One that is talked to in lines."""

    def __init__(self, popen: "subprocess.Popen[str]") -> None:
        self.popen = popen

    def tell(self, *words: Word) -> None:
        print(*words, file=self.popen.stdin, flush=True)

    def line(self, beginning: str = "") -> str:
        """The next that begins so."""
        assert self.popen.stdout
        watchdog = threading.Timer(PATIENCE_SECONDS, self.popen.kill)
        watchdog.start()
        try:
            for line in self.popen.stdout:
                if line.startswith(beginning):
                    return line.strip()
        finally:
            watchdog.cancel()
        sys.exit(f"{self.popen.args!r} failed or hung, with the status {self.popen.wait()}")

    def report(self) -> Any:
        return json.loads(self.line("{"))

    def cpu_seconds(self) -> float:
        """In user space and in the kernel together."""
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def started(*command: Word) -> Iterator[Process]:
    words, pipe = [str(word) for word in command], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True) as popen:
        try:
            yield Process(popen)
        finally:
            popen.kill()


@dataclass(frozen=True)
class Host:
    address: str
    namespace: str

    def run(self, *command: Word) -> str:
        return output("nsenter", f"--net={self.namespace}", *map(str, command))

    @contextmanager
    def start(self, *command: Word) -> Iterator[Process]:
        with started("nsenter", f"--net={self.namespace}", *command) as process:
            yield process

    def sent_bytes(self) -> int:
        """With all headers."""
        return int(
            json.loads(self.run("ip", "-json", "-stats", "link", "show", INTERFACE))[0]["stats64"]["tx"]["bytes"]
        )

    def offload(self, is_on: bool) -> None:
        """Off, the kernel cuts what TCP and UDP send into packets of the MTU. On, up to 64 KiB cross as one."""
        state = "on" if is_on else "off"
        self.run("ip", "link", "set", INTERFACE, "gso_max_segs", 65535)
        self.run("ethtool", "--offload", INTERFACE, "tso", state, "tx-udp-segmentation", state)

    def control_congestion(self, algorithm: str) -> None:
        self.run("sh", "-c", f"echo {algorithm} > /proc/sys/net/ipv4/tcp_congestion_control")

    def lose(self, percent: int) -> None:
        """Of the packets that arrive."""
        rule = f"meta l4proto {{ tcp, udp }} numgen random mod 100 < {percent} counter drop"
        self.run("nft", f"table ip loss {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}")

    def dropped(self) -> int:
        return int(self.run("nft", "list ruleset").split("counter packets ")[1].split()[0])


@contextmanager
def network(rig: Rig, *kind: Word) -> Iterator[list[Host]]:
    with started(rig.programs / "hosts", *kind) as keeper:
        yield [Host(**host) for host in json.loads(keeper.line())]


@contextmanager
def lan(rig: Rig, size: int, offloads: bool = False) -> Iterator[list[Host]]:
    with network(rig, "lan", size) as hosts:
        for host in hosts:
            host.offload(offloads)
        yield hosts


@contextmanager
def broker(rig: Rig, host: Host, folder: Path, schemes: list[str], *flags: Word) -> Iterator[tuple[Process, list[str]]]:
    """Gives it with its URL for each scheme."""
    listeners = [f"--listen={scheme}://{host.address}:0" for scheme in schemes]
    serve = (rig.programs / "tidings", "serve", "--insecure", "--data", folder / "data", "--set", "log.level=warn")
    with host.start(*serve, *listeners, *flags) as process:
        urls = [process.line("listening").split()[-1] for _ in schemes]
        process.line("ready")
        yield process, urls
