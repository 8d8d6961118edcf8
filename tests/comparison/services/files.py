"""`send` and `receive`: beside a plain copy over a socket, and on two slow paths beside one."""

import filecmp
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..brokers import Figures, scratch
from ..programs import output
from ..transports.rig import PATIENCE_SECONDS, Process, Rig, started
from ..transports.rows import Row, Side, alternate
from .pacing import paced

MEBIBYTE = 1 << 20
PATH_BYTES_PER_SECOND = 10_000_000

# Puts a file into a folder, and returns the seconds that it took.
Way = Callable[[Path, Path], float]


def compare(rig: Rig, size: int) -> list[Row]:
    return [*beside_a_copy(rig, size), on_slow_paths(rig)]


def beside_a_copy(rig: Rig, size: int) -> list[Row]:
    with scratch() as folder, broker(rig, folder / "a") as url:
        ways: dict[str, Way] = {
            "send, one broker": lambda file, out: send(rig, url, file, out, paths=1),
            "a socket, then a sync": copy,
            "pub, then get, through a topic's log": lambda file, out: store_and_fetch(rig, url, file, out),
        }
        sent, plain, stored = race(rig, folder, size, ways)
    work = f"A file of {size / MEBIBYTE:,.0f} MiB"
    return [Row(work, "MB/s", sent, plain, least=0.5), Row(work, "MB/s", stored, plain)]


def on_slow_paths(rig: Rig) -> Row:
    with scratch() as folder, ExitStack() as stack:
        urls: list[str] = []
        for name in "ab":
            proxy = stack.enter_context(paced(PATH_BYTES_PER_SECOND))
            flags = [f"--advertise={proxy.url}", *(f"--join={url}" for url in urls)]
            stack.enter_context(broker(rig, folder / name, *flags, listening=proxy.lead_to))
            urls.append(proxy.url)
        await_members(rig, urls[0], len(urls))
        ways: dict[str, Way] = {
            "two paths": lambda file, out: send(rig, urls[0], file, out, paths=2),
            "one path": lambda file, out: send(rig, urls[0], file, out, paths=1),
        }
        two, one = race(rig, folder, int(PATH_BYTES_PER_SECOND * rig.seconds), ways)
    return Row(f"A file through brokers of {PATH_BYTES_PER_SECOND / 1e6:g} MB/s each", "MB/s", two, one, least=1.7)


def race(rig: Rig, folder: Path, size: int, ways: dict[str, Way]) -> list[Side]:
    """The file is random, and in the page cache. Each copy is checked."""
    file, out = folder / "file", folder / "out"
    with file.open("wb") as source:
        source.writelines(os.urandom(min(MEBIBYTE, size - at)) for at in range(0, size, MEBIBYTE))

    def measure(name: str) -> Figures:
        out.mkdir()
        os.sync()
        seconds = ways[name](file, out)
        if not filecmp.cmp(file, out / file.name, shallow=False):
            sys.exit(f"{name}: the copy differs")
        shutil.rmtree(out)
        return {"rate": size / seconds / 1e6}

    return [Side(name, samples["rate"]) for name, samples in alternate(rig.rounds, list(ways), measure).items()]


def send(rig: Rig, url: str, file: Path, out: Path, paths: int) -> float:
    """The seconds from the sender's start to its end, by when the file is verified and synced."""
    tidings = rig.programs / "tidings"
    receive = [str(word) for word in (tidings, "receive", "files/**", "--out", out, "--count", 1, "--url", url)]
    with subprocess.Popen(receive, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as receiver:
        try:
            Process(receiver).line("subscribed")
            began = time.perf_counter()
            output(tidings, "send", file, "--to", "files/bench", "--paths", str(paths), "--wait", "30s", "--url", url)
            return time.perf_counter() - began
        finally:
            receiver.kill()


def store_and_fetch(rig: Rig, url: str, file: Path, out: Path) -> float:
    """It is synced twice, one after the other: in the log, and then as a file."""
    tidings, began = rig.programs / "tidings", time.perf_counter()
    output(tidings, "pub", "large", file, "--raw", "--id", "bench", "--url", url)
    output(tidings, "get", "bench", "--out", out, "--url", url)
    seconds = time.perf_counter() - began
    (out / "large-1").rename(out / file.name)
    output(tidings, "topic", "delete", "large", "--url", url)
    return seconds


def copy(file: Path, out: Path) -> float:
    """With sendfile at one end and large reads at the other, so that Python's speed does not count."""

    def feed(port: int) -> None:
        with socket.create_connection(("127.0.0.1", port)) as connection, file.open("rb") as source:
            connection.sendfile(source)

    with socket.create_server(("127.0.0.1", 0)) as listener, (out / file.name).open("wb") as sink:
        began, buffer = time.perf_counter(), memoryview(bytearray(MEBIBYTE))
        threading.Thread(target=feed, args=(listener.getsockname()[1],)).start()
        with listener.accept()[0] as connection:
            while length := connection.recv_into(buffer):
                sink.write(buffer[:length])
        sink.flush()
        os.fsync(sink.fileno())
        return time.perf_counter() - began


@contextmanager
def broker(rig: Rig, data: Path, *flags: str, listening: Callable[[str], None] | None = None) -> Iterator[str]:
    """Gives its URL. `listening` is told that before it is ready."""
    serve = (rig.programs / "tidings", "serve", "--name", data.name, "--data", data, "--set", "log.level=warn")
    with started(*serve, "--listen=tcp://127.0.0.1:0", *flags) as process:
        url = process.line("listening").split()[-1]
        if listening:
            listening(url)
        process.line("ready")
        yield url


def await_members(rig: Rig, url: str, count: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while output(rig.programs / "tidings", "cloud", "status", "--json", "--url", url).count('"up"') < count:
        if time.monotonic() > deadline:
            sys.exit("the brokers do not find each other")
        time.sleep(0.1)
