"""A JetStream cluster of three on loopback, and as much of a client as it takes to set it up and to time it."""

import json
import socket
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .brokers import START_SECONDS, peer
from .programs import Programs

NAMES = ("a", "b", "c")
CREATED_AT_ONCE = 16


@dataclass(frozen=True)
class Server:
    pid: str
    port: int


class Client:
    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.inboxes = f"answers.{uuid.uuid4().hex}"
        self.socket.sendall(f'CONNECT {{"verbose":false}}\r\nSUB {self.inboxes}.* 1\r\n'.encode())
        self.unread = b""
        self.questions = 0

    def close(self) -> None:
        self.socket.close()

    def insist(self, subject: str, body: str = "", every: float = 1) -> Any:
        """Asks again and again, until any of the attempts is answered without an error."""
        self.questions += 1
        inbox, deadline, refusal = f"{self.inboxes}.{self.questions}", time.monotonic() + START_SECONDS, None
        while time.monotonic() < deadline:
            self.socket.sendall(f"PUB {subject} {inbox} {len(body)}\r\n{body}\r\n".encode())
            for address, answer in self.answers(time.monotonic() + every):
                if address == inbox and (refusal := answer.get("error")) is None:
                    return answer
        sys.exit(f"JetStream did not do {subject}: {refusal}")

    def answers(self, until: float) -> Iterator[tuple[str, Any]]:
        while (left := until - time.monotonic()) > 0:
            line, line_end, rest = self.unread.partition(b"\r\n")
            words = line.split()
            if line_end and words[0] != b"MSG":
                self.unread = rest
                if words[0] == b"PING":
                    self.socket.sendall(b"PONG\r\n")
            elif line_end and len(rest) >= (length := int(words[-1])) + 2:
                self.unread = rest[length + 2 :]
                yield words[1].decode(), json.loads(rest[:length])
            else:
                self.socket.settimeout(left)
                try:
                    self.unread += self.socket.recv(1 << 16) or sys.exit("NATS closed the connection")
                except TimeoutError:
                    return

    def create_stream(self, name: str) -> str:
        """Makes a file stream of three replicas, and returns its leader's name once all are current."""
        stream = {"name": name, "subjects": [name], "storage": "file", "num_replicas": len(NAMES)}
        replicas = self.insist(f"$JS.API.STREAM.CREATE.{name}", json.dumps(stream))["cluster"]
        deadline = time.monotonic() + START_SECONDS
        while sum(replica["current"] for replica in replicas.get("replicas", [])) < len(NAMES) - 1:
            if time.monotonic() > deadline:
                sys.exit(f"the replicas of {name} did not start: {replicas}")
            time.sleep(0.02)
            replicas = self.insist(f"$JS.API.STREAM.INFO.{name}")["cluster"]
        return str(replicas["leader"])


@contextmanager
def cluster(folder: Path, programs: Programs, *settings: str) -> Iterator[dict[str, Server]]:
    """With the defaults, but for `settings` in each server's `jetstream` block."""
    with ExitStack() as holders:
        free = [holders.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2 * len(NAMES))]
        ports = [holder.getsockname()[1] for holder in free]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports[1::2])
    with ExitStack() as running:
        servers = {}
        for name, port, route in zip(NAMES, ports[::2], ports[1::2], strict=True):
            (folder / f"{name}.conf").write_text(
                f"server_name: {name}\nlisten: 127.0.0.1:{port}\n"
                f"jetstream {{ {', '.join([f'store_dir: {name}', *settings])} }}\n"
                f"cluster {{ name: bench, listen: 127.0.0.1:{route}, routes: [{routes}] }}\n"
            )
            servers[name] = Server(running.enter_context(peer(folder, port, programs.nats, "-c", f"{name}.conf")), port)
        yield servers


def create_streams(servers: dict[str, Server], *names: str) -> str:
    """Returns the name of the last one's leader."""

    def create(name: str) -> str:
        with closing(Client(servers[NAMES[0]])) as client:
            return client.create_stream(name)

    with ThreadPoolExecutor(CREATED_AT_ONCE) as pool:
        return list(pool.map(create, names))[-1]
