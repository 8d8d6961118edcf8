"""A TCP proxy on loopback with a limited rate, as a slow line in front of a broker."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

READ_BYTES = 64 << 10
# Time that an idle line may make up for, which also covers a sleep that ends late.
BURST_SECONDS = 0.005


class Line:
    """One direction, which all connections share."""

    def __init__(self, bytes_per_second: float) -> None:
        self.rate = bytes_per_second
        self.free_at = 0.0
        self.lock = threading.Lock()

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(READ_BYTES):
                with self.lock:
                    now = time.monotonic()
                    self.free_at = max(self.free_at, now - BURST_SECONDS) + len(chunk) / self.rate
                    wait = self.free_at - now
                time.sleep(max(0, wait))
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Proxy:
    """It has its URL from the start, and takes connections once it is told where they lead."""

    def __init__(self, listener: socket.socket, bytes_per_second: float) -> None:
        self.listener = listener
        self.url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        self.up, self.down = Line(bytes_per_second), Line(bytes_per_second)

    def lead_to(self, url: str) -> None:
        threading.Thread(target=self.accept, args=(int(url.rpartition(":")[2]),), daemon=True).start()

    def accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=(self.listener.accept()[0], port), daemon=True).start()

    def relay(self, near: socket.socket, port: int) -> None:
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self.down.carry, args=(far, near), daemon=True)
            back.start()
            self.up.carry(near, far)
            back.join()


@contextmanager
def paced(bytes_per_second: float) -> Iterator[Proxy]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        try:
            yield Proxy(listener, bytes_per_second)
        finally:
            # Closing alone would not end the wait for a connection.
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
