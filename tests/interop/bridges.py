"""Runs `tidings bridge`, and looks at what it has done."""

import base64
import json
import queue
import subprocess
import threading

from rig import PATIENCE_SECONDS, until


class Bridge:
    """One in the foreground."""

    def __init__(self, broker, flags):
        self.broker, self.lines, self.said = broker, queue.Queue(), []
        command = [broker.binary, "bridge", *flags, "--url", broker.url("tcp")]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        with self.process.stderr as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put("")

    def says(self, words):
        """Waits for the next line that has these words, and returns it."""
        while True:
            try:
                self.said.append(self.lines.get(timeout=PATIENCE_SECONDS))
            except queue.Empty:
                self.said.append("")
            assert self.said[-1], f"it never said {words}, but:\n{''.join(self.said)}"
            if words in self.said[-1]:
                return self.said[-1]

    def shows(self, **expected):
        return shows(self.broker, self.name, **expected)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == 0

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE_SECONDS)


def statuses(broker):
    return {it["name"]: it for it in map(json.loads, broker.run("bridge", "status", "--json").splitlines())}


def shows(broker, name, **expected):
    """Waits until the bridge's status has these values, or ones that these functions accept, and returns it all."""
    seen = {}

    def is_shown():
        seen.update(statuses(broker).get(name, {}))
        status = seen.get("status")
        return status and all(it(status[key]) if callable(it) else status[key] == it for key, it in expected.items())

    try:
        until(is_shown)
    except AssertionError as error:
        raise AssertionError(f"expected {expected} of {seen}") from error
    return seen


def parse(lines):
    messages = [json.loads(line) for line in lines.splitlines()]
    for it in messages:
        it["body"] = it["body"].encode() if "body" in it else base64.b64decode(it["body_base64"])
    return messages


def received(broker, pattern, count):
    """Waits for the first messages under the pattern."""
    return parse(broker.run("sub", pattern, "--from", "start", "--count", str(count), "--json"))


def stored(broker, pattern):
    """The bodies that are there now."""
    return [it["body"] for it in parse(broker.run("replay", pattern, "--json"))]


def publish(broker, path, *bodies):
    broker.run("pub", path, "--lines", "--raw", stdin=b"\n".join(bodies))


def numbered(*bounds):
    return [b"<n>%d</n>" % number for number in range(*bounds)]


def first_of_each(bodies):
    return list(dict.fromkeys(bodies))
