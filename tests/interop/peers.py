"""Other people's brokers, and a client for those that speak MQTT."""

import contextlib
import queue
import socket
import subprocess
import threading

import paho.mqtt.client as paho
from rig import PATIENCE_SECONDS, need, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def certify(folder):
    """Makes a certificate for 127.0.0.1, and returns its file and its key's."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=peer"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([need("openssl"), *request.split(), "-out", certificate, "-keyout", key], check=True)
    return certificate, key


class Peer:
    """Another broker, which keeps its port and its data when it is started again."""

    def __init__(self, scheme, command, folder, port):
        self.scheme, self.command, self.folder, self.port = scheme, command, folder, port
        self.start()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
        try:
            until(self.is_listening)
        except BaseException:
            self.kill()
            raise

    def is_listening(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def address(self, _scheme=None):
        return "127.0.0.1", self.port

    def url(self, destination=""):
        return f"{self.scheme}://127.0.0.1:{self.port}/{destination}"

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE_SECONDS)


class Relay:
    """A port that leads to a peer, and that loses what its clients say while `is_deaf`.

    With `answer_to_5`, it says that to a client of MQTT 5 and hangs up, as an older broker would.
    """

    def __init__(self, peer, answer_to_5=None):
        self.answer_to_5 = answer_to_5
        self.peer, self.server, self.is_deaf = peer, socket.create_server(("127.0.0.1", 0)), False
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()

    def url(self, destination):
        return f"{self.peer.scheme}://127.0.0.1:{self.server.getsockname()[1]}/{destination}"

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.server.accept()[0]
                if self.answer_to_5 is not None and b"MQTT\x05" in near.recv(1 << 16, socket.MSG_PEEK):
                    with near:
                        near.recv(1 << 16)
                        near.sendall(self.answer_to_5)
                    continue
                far = socket.create_connection(self.peer.address())
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink, may_lose):
        with source:
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    if not (may_lose and self.is_deaf):
                        sink.sendall(data)
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)


class Paho:
    """An MQTT 5 client, and the messages that it was given."""

    def __init__(self, peer, *filters):
        self.messages, answers = queue.Queue(), queue.Queue()
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        self.paho.on_message = lambda _client, _data, message: self.messages.put(message)
        self.paho.on_connect = self.paho.on_subscribe = lambda *_: answers.put(None)
        self.paho.connect(*peer.address("mqtt"))
        self.paho.loop_start()
        answers.get(timeout=PATIENCE_SECONDS)
        for topic in filters:
            self.paho.subscribe(topic, qos=1)
            answers.get(timeout=PATIENCE_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.paho.disconnect()
        self.paho.loop_stop()

    def publish(self, topic, *payloads, **options):
        for sent in [self.paho.publish(topic, payload, qos=1, **options) for payload in payloads]:
            sent.wait_for_publish(PATIENCE_SECONDS)

    def message(self):
        return self.messages.get(timeout=PATIENCE_SECONDS)
