"""What a KMC, signing and sealing cost."""

import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from .brokers import Figures, Run, load, scratch, started, tidings
from .clouds import ALARM_BYTES, LINK_MESSAGES, TOPIC, Broker, alarm
from .programs import Programs

FIELD = "/Alarm/objName/meName"
MODES = ("open", "signed", "sealed")


def quietly(*command: str | Path) -> None:
    if (outcome := subprocess.run(command, capture_output=True, text=True, check=False)).returncode != 0:
        sys.exit(outcome.stderr)


@contextmanager
def secure(folder: Path, programs: Programs, *flags: str) -> Iterator[Broker]:
    """Its commands act as the first admin, whose identity is `data/admin.identity`."""
    with tidings(folder, programs.tidings, *flags) as (pid, url, _):
        yield Broker(programs.tidings, pid, url, "", ("--identity", folder / "data" / "admin.identity"))


def embedded(folder: Path, programs: Programs) -> AbstractContextManager[Broker]:
    return secure(folder, programs, "--kmc", "embedded", "--data", "data")


def protection(programs: Programs, run: Run) -> Figures:
    """CPU time for a message in publisher, broker and subscriber together. The flags are those of `tidings bench`."""

    def cpu(broker: Broker, *flags: str) -> float:
        figures = load(*broker.command("bench", *run.flags, *flags, "--pid", broker.pid, "--json"))
        print(f"  {' '.join(flags) or 'no KMC'}: {figures}", file=sys.stderr)
        return figures["broker_cpu_us_per_message"] + figures["tool_cpu_us_per_message"]

    with scratch() as folder, tidings(folder, programs.tidings) as (pid, url, _):
        plain = cpu(Broker(programs.tidings, pid, url, ""))
    with scratch() as folder, embedded(folder, programs) as broker:
        total = {mode: cpu(broker, "--mode", mode) for mode in MODES}
    added = {f"{mode}_adds": total[mode] - total["open"] for mode in MODES}
    return {**total, **added, "plain": plain, "kmc_adds": total["open"] - plain}


def signature(programs: Programs, _: Run) -> Figures:
    return load(programs.signature)


class Counter:
    """A loopback relay for one connection, which counts the bytes that its caller receives, TLS and all."""

    def __init__(self, url: str) -> None:
        host, _, port = url.removeprefix("tcp://").rpartition(":")
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        self.received = 0
        self.thread = threading.Thread(target=self.relay, args=[(host, int(port))], daemon=True)
        self.thread.start()

    def relay(self, broker: tuple[str, int]) -> None:
        with self.listener, self.listener.accept()[0] as near, socket.create_connection(broker) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=copy, args=[near, far], daemon=True).start()
            self.received = copy(far, near)

    def total(self) -> int:
        self.thread.join()
        return self.received


def copy(source: socket.socket, sink: socket.socket) -> int:
    count = 0
    with suppress(OSError):
        while data := source.recv(1 << 16):
            count += len(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    return count


def download(programs: Programs, run: Run) -> Figures:
    """All that a subscriber receives, as a share of the bodies published. One in N matches; the keys change halfway."""
    with scratch() as folder, embedded(folder, programs) as broker:
        quietly(*broker.command("topic", "create", TOPIC, "--mode", "sealed", "--route-on", FIELD))
        half = folder / "lines"
        half.write_text("".join(f"{alarm(number % run.n)}\n" for number in range(1, LINK_MESSAGES // 2 + 1)))

        @contextmanager
        def reading(name: str, *command: str) -> Iterator[None]:
            counter = Counter(broker.url)
            through = Broker(broker.program, broker.pid, counter.url, "", (*broker.flags, "--fixed-urls"))
            line = through.command(*command, "--xpath", f'{FIELD} = "ne-0"', "--json")
            # Into a file, so that the subscriber is never held up.
            with (folder / name).open("w") as out, started(folder, line, out.fileno()) as subscriber:
                yield
                subscriber.wait()
            positions = [json.loads(it)["position"] for it in (folder / name).read_text().splitlines()]
            if positions != list(range(run.n, LINK_MESSAGES + 1, run.n)):
                sys.exit("the subscriber of the sealed topic did not get exactly its messages")
            shares[name] = counter.total() / (LINK_MESSAGES * ALARM_BYTES)

        shares: Figures = {}
        with reading("live", "sub", TOPIC, "--count", str(LINK_MESSAGES // run.n), "--idle", "20s"):
            broker.wait_for(bool, "subscription", "list")
            for command in [("pub", TOPIC, half, "--lines"), ("key", "rotate", TOPIC), ("pub", TOPIC, half, "--lines")]:
                quietly(*broker.command(*command))
        with reading("replay", "replay", TOPIC):
            pass
        return shares


def revocation(programs: Programs, run: Run) -> Figures:
    """From the launch of `tidings revoke` until it, and a subscriber on each of N brokers, have ended."""
    with scratch() as folder, ExitStack() as running:
        brokers = [running.enter_context(embedded(folder, programs))]
        for name in (f"b{number}" for number in range(1, run.n)):
            quietly(*brokers[0].command("identity", "invite", name, "--broker", "--out", folder / f"{name}.invite"))
            flags = ("--name", name, "--data", name, "--invite", f"{name}.invite", "--join", brokers[0].url)
            brokers.append(running.enter_context(secure(folder, programs, *flags)))
        first, reader = brokers[0], folder / "reader.identity"
        first.wait_for(lambda lines: [line["state"] for line in lines] == ["up"] * run.n, "cloud", "status")
        quietly(*first.command("topic", "create", TOPIC, "--mode", "sealed", "--replicas", str(run.n)))
        quietly(*first.command("identity", "new", "reader", "--out", reader))
        quietly(*first.command("grant", "reader", f"{TOPIC}/**", "--subscribe"))
        commands = [(it.program, "sub", TOPIC, "--url", it.url, "--identity", reader) for it in brokers]
        subscribers = [running.enter_context(started(folder, it, subprocess.PIPE)) for it in commands]
        for broker in brokers:
            broker.wait_for(bool, "subscription", "list")

        began = time.monotonic()
        quietly(*first.command("revoke", "reader", f"{TOPIC}/**"))
        if [it.wait(timeout=60) for it in subscribers] != [1] * run.n:
            sys.exit("a revoked subscriber was not refused")
        return {"seconds": time.monotonic() - began}


STAGED = {"protection": protection, "signature": signature, "download": download, "revocation": revocation}
