"""Runs the examples in a page of the manual."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from rig import PATIENCE_SECONDS, ROOT, need

DEFAULT_PORTS = {"tcp": 7450, "http": 7451, "mqtt": 1883, "amqp": 5672, "stomp": 61613}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)


def run_page(name, broker, folder, ports=None, java=None):
    """Runs each `sh`, `python` and `java` block in order, with the broker's ports in place of the default ones.

    The `sh` blocks share one shell. A `text` block that follows a block has lines of its output, in which … stands for
    anything. `ports` has further replacements, and `java` runs a source and returns its output.
    """
    own = {DEFAULT_PORTS[url.scheme]: url.port for url in map(urlsplit, broker.urls) if url.scheme in DEFAULT_PORTS}
    ports = own | (ports or {})
    page = (ROOT / "docs" / name).read_text()
    page = re.sub(r"\b\d{4,5}\b", lambda port: str(ports.get(int(port[0]), port[0])), page)
    path = os.pathsep.join([str(Path(broker.binary).parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "TIDINGS_URL": broker.url("tcp")}

    def python(source):
        options = {"cwd": folder, "env": environment, "timeout": PATIENCE_SECONDS, "text": True, "input": "\n"}
        done = subprocess.run([sys.executable, "-c", source], capture_output=True, check=False, **options)
        assert done.returncode == 0, f"{source}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    with shell(folder, environment) as sh:
        runners = {"sh": sh, "python": python, "java": java}
        examples = [block for block in BLOCK.findall(page) if block[0] in runners]
        assert examples, f"{name} has no examples"
        for language, source, expected in examples:
            output = runners[language](source)
            for line in expected.splitlines():
                pattern = ".*".join(re.escape(part) for part in line.strip().split("…"))
                assert re.search(pattern, output), f"{source}\nshould print {line}\nbut printed\n{output}"


@contextlib.contextmanager
def shell(folder, environment):
    """A function that runs a script in one bash, which ends at the first failure, and returns its output."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [need("timeout"), str(4 * PATIENCE_SECONDS), "bash", "-e"]

    def run(script):
        bash.stdin.write(f"{{\n{script}\n}} </dev/null\necho; echo END-OF-EXAMPLE\n")
        bash.stdin.flush()
        output = ""
        while (line := bash.stdout.readline()) != "END-OF-EXAMPLE\n":
            assert line, f"{script}\nfailed after\n{output}"
            output += line
        return output

    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes) as bash:
        try:
            yield run
        finally:
            # With whatever the examples left in the background.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)
