"""Java programs for the tests: a folder of sources, with a pom.xml that names their libraries."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rig import PATIENCE_SECONDS, ROOT, give_up, need

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))

# Tests are over before the optimising compiler would pay.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def fingerprint(files):
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def libraries(pom, built):
    listing = built / f"libraries-{fingerprint([pom])}"
    if not (listing.exists() and all(Path(jar).exists() for jar in listing.read_text().split(os.pathsep))):
        resolve = ["-q", "-B", "-f", pom, "dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        done = subprocess.run([need("mvn"), *resolve], capture_output=True, text=True, timeout=600, check=False)
        if done.returncode != 0:
            give_up(f"Maven cannot resolve {pom}:\n{done.stdout}{done.stderr}")
    return listing.read_text()


def class_path(folder):
    """Resolves and compiles only what has changed since the last time."""
    pom, sources, built = folder / "pom.xml", sorted(folder.glob("*.java")), TARGET / folder.name
    built.mkdir(parents=True, exist_ok=True)
    # Tests run in several processes.
    with (built / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        jars, classes = libraries(pom, built), built / f"classes-{fingerprint([pom, *sources])}"
        if not classes.exists():
            for outdated in built.glob("classes-*"):
                shutil.rmtree(outdated)
            fresh = Path(tempfile.mkdtemp(prefix="classes-", dir=built))
            options = [*(f"-J{flag}" for flag in QUICK_START), "-encoding", "UTF-8", "-cp", jars, "-d", fresh]
            subprocess.run([need("javac"), "-proc:none", *options, *sources], timeout=600, check=True)
            fresh.rename(classes)
    return os.pathsep.join([str(classes), jars])


@dataclass
class Java:
    class_path: str

    def command(self, main, *arguments):
        return [need("java"), *QUICK_START, "-Dfile.encoding=UTF-8", "-cp", self.class_path, main, *arguments]

    def run(self, main, *arguments):
        """Runs a program to its end, and returns its output."""
        options = {"capture_output": True, "text": True, "timeout": 4 * PATIENCE_SECONDS}
        done = subprocess.run(self.command(main, *arguments), check=False, **options)
        assert done.returncode == 0, f"{done.stdout}{done.stderr}"
        return done.stdout

    def run_source(self, source):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "Example.java")
            file.write_text(source)
            return self.run(file)
