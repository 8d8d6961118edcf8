"""An HTTP server on loopback that takes webhooks."""

import queue
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import PATIENCE_SECONDS


@dataclass
class Post:
    path: str
    headers: Message
    body: bytes
    client_port: int
    status: int = 204


class Receiver(ThreadingHTTPServer):
    """`answer` is given each post, and returns a status, or a status, headers and a body."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.posts = queue.Queue()
        self.answer = lambda post: 204
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A broker that is killed, or has waited long enough, breaks its connection."""

    def next(self):
        return self.posts.get(timeout=PATIENCE_SECONDS)

    def next_accepted(self):
        while (post := self.next()).status != 204:
            pass
        return post


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        post = Post(self.path, self.headers, body, self.client_address[1])
        answer = self.server.answer(post)
        post.status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
        self.server.posts.put(post)
        self.send_response(post.status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
