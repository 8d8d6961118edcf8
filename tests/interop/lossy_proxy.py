"""An HTTP proxy that drops, repeats and reorders requests, and loses answers."""

import collections
import contextlib
import random
import socket
import socketserver
import threading
from urllib.parse import urlsplit

MISHAPS = ("dropped", "repeated", "reordered", "unanswered")
# A request that is held back waits for this many to overtake it, and no longer than this if none come.
OVERTAKERS, LONGEST_DELAY_SECONDS = 3, 0.02


def read_message(stream):
    """The head and the body of an HTTP/1.1 message, whose body is left as it is if it comes in chunks."""
    head, length, is_chunked = b"", 0, False
    while (line := stream.readline()) != b"\r\n":
        if not line:
            raise ConnectionError("the connection has ended")
        head += line
        name, _, value = line.lower().partition(b":")
        if name == b"content-length":
            length = int(value)
        is_chunked |= name == b"transfer-encoding"
    body = stream.read(length)
    while is_chunked:
        line = stream.readline()
        size = int(line.partition(b";")[0] or b"0", 16)
        body, is_chunked = body + line + stream.read(size + 2), size > 0
    if len(body) < length:
        raise ConnectionError("the connection has ended")
    return head + b"\r\n", body


class Line:
    """A connection that is opened when it is needed. It is many times cheaper than http.client."""

    def __init__(self):
        self.url = self.socket = self.stream = None

    def exchange(self, url, request):
        """Sends the bytes of a request, and returns the head and the body of its answer."""
        try:
            if url != self.url:
                self.close()
                self.socket = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=60)
                self.url, self.stream = url, self.socket.makefile("rb")
            self.socket.sendall(request)
            return read_message(self.stream)
        except OSError:
            self.close()
            raise

    def close(self):
        if self.url:
            self.stream.close()
            self.socket.close()
        self.url = None


class LossyProxy(socketserver.ThreadingTCPServer):
    """Passes requests on to `target`, which may be changed. A `share` of them meet one of the MISHAPS.

    What is dropped or unanswered ends its connection. `counts` has how many met each fate. With `hurries`, so does
    what is held back: nothing would overtake it otherwise if its sender makes one request at a time.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, target, seed, share=0.2, hurries=False):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.share, self.random = target, share, random.Random(seed)
        self.hurries, self.url = hurries, f"http://127.0.0.1:{self.server_address[1]}"
        self.counts, self.traffic = collections.Counter(), threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def draw_fate(self, connection):
        """Returns once the request is to go on."""
        with self.traffic:
            fate = self.random.choice(MISHAPS) if self.random.random() < self.share else "passed"
            self.counts[fate] += 1
            self.traffic.notify_all()
            if fate == "reordered":
                if self.hurries:
                    connection.shutdown(socket.SHUT_RDWR)
                enough = self.counts["passed"] + OVERTAKERS
                self.traffic.wait_for(lambda: self.counts["passed"] >= enough, LONGEST_DELAY_SECONDS)
            return fate


class Relay(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.closing(Line()) as line, contextlib.suppress(OSError):
            while True:
                request = b"".join(read_message(self.rfile))
                fate = self.server.draw_fate(self.connection)
                if fate == "dropped":
                    return
                answer = line.exchange(self.server.target, request)
                if fate == "repeated":
                    line.exchange(self.server.target, request)
                if fate == "unanswered":
                    return
                self.wfile.write(b"".join(answer))
