"""Apache Qpid JMS, and the Java sources in jms/ that use it. As a program, it prints their class path."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from rig import PATIENCE_SECONDS, ROOT, give_up, need

SOURCES = Path(__file__).parent / "jms"
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "jms"

# Tests are over before the optimising compiler would pay.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def fingerprint(files):
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def libraries():
    listing = BUILT / f"libraries-{fingerprint([SOURCES / 'pom.xml'])}"
    if not (listing.exists() and all(Path(jar).exists() for jar in listing.read_text().split(os.pathsep))):
        BUILT.mkdir(parents=True, exist_ok=True)
        resolve = ["-q", "-B", "-f", SOURCES / "pom.xml", "dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        done = subprocess.run([need("mvn"), *resolve], capture_output=True, text=True, timeout=600, check=False)
        if done.returncode != 0:
            give_up(f"Maven cannot resolve Qpid JMS:\n{done.stdout}{done.stderr}")
    return listing.read_text()


def class_path():
    """Resolves and compiles only what has changed since the last time."""
    sources, jars = sorted(SOURCES.glob("*.java")), libraries()
    classes = BUILT / f"classes-{fingerprint([SOURCES / 'pom.xml', *sources])}"
    if not classes.exists():
        for outdated in BUILT.glob("classes-*"):
            shutil.rmtree(outdated)
        fresh = Path(tempfile.mkdtemp(prefix="classes-", dir=BUILT))
        options = [*(f"-J{flag}" for flag in QUICK_START), "-encoding", "UTF-8", "-cp", jars, "-d", fresh]
        subprocess.run([need("javac"), *options, *sources], timeout=600, check=True)
        fresh.rename(classes)
    return os.pathsep.join([str(classes), jars])


@dataclass
class Jms:
    java: str
    class_path: str

    def command(self, main, *arguments):
        return [self.java, *QUICK_START, "-Dfile.encoding=UTF-8", "-cp", self.class_path, main, *arguments]

    def run_source(self, source):
        """Runs a whole program, and returns its output."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "Example.java")
            file.write_text(source)
            options = {"capture_output": True, "text": True, "timeout": 2 * PATIENCE_SECONDS}
            done = subprocess.run(self.command(file), check=False, **options)
        assert done.returncode == 0, f"{source}\n{done.stdout}{done.stderr}"
        return done.stdout


@pytest.fixture(scope="session")
def jms():
    return Jms(need("java"), class_path())


if __name__ == "__main__":
    print(class_path())
