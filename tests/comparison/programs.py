"""Builds or finds the programs that the comparison runs."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
YARDSTICK = ROOT.parent / "shared" / "yardstick"
TOOLS = ROOT / "target" / "bench-tools"
ACTIVEMQ = Path("/usr/share/activemq")
NATS_MODULE = "github.com/nats-io/nats-server/v2"
NATS_RELEASES_TRIED = 5


@dataclass(frozen=True)
class Programs:
    tidings: Path
    driver: Path
    signature: Path
    yardstick: Path
    nats: Path
    versions: str


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout.strip()


def absolute(path: str) -> Path:
    """From where the command was given, which tests/bench has left."""
    return Path(os.environ.get("OLDPWD", "."), path).resolve()


def prepare(profile: str, with_peers: bool) -> Programs:
    """Without peers, only Tidings' own programs can be run."""
    versions = prepare_peers() if with_peers else "no other broker"
    for package in ("tidings", "tidings-comparison-driver"):
        output("cargo", "build", "--profile", profile, "--locked", "-p", package, "--target-dir", ROOT / "target")
    TOOLS.mkdir(exist_ok=True)
    return Programs(
        tidings=ROOT / "target" / profile / "tidings",
        driver=ROOT / "target" / profile / "comparison-driver",
        signature=ROOT / "target" / profile / "signature-cost",
        yardstick=TOOLS / "release" / "yardstick",
        nats=TOOLS / "nats-server",
        versions=versions,
    )


def prepare_peers() -> str:
    """Says which versions they are."""
    needs = [
        (shutil.which("go"), "Go, to build NATS"),
        (ACTIVEMQ.is_dir() and shutil.which("java"), "ActiveMQ: apt-get install activemq"),
    ]
    if missing := [what for present, what in needs if not present]:
        sys.exit("the comparison needs " + "; and ".join(missing))
    build_yardstick()
    nats = install_nats()
    activemq = output("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", "activemq").split("+")[0]
    return f"NATS {nats}, ActiveMQ {activemq}"


def build_yardstick() -> Path:
    if not YARDSTICK.is_dir():
        sys.exit("the comparison needs the load tool in ../shared/yardstick")
    output(
        "cargo", "build", "--release", "--locked", "--manifest-path", YARDSTICK / "Cargo.toml", "--target-dir", TOOLS
    )
    return TOOLS / "release" / "yardstick"


def install_nats() -> str:
    """Installs the newest release that this Go can build, and says which that was."""
    listed = output("go", "list", "-m", "-versions", NATS_MODULE).split()
    releases = [version for version in listed if re.fullmatch(r"v[\d.]+", version)]
    environment = {**os.environ, "GOBIN": str(TOOLS)}
    for version in reversed(releases[-NATS_RELEASES_TRIED:]):
        if subprocess.run(["go", "install", f"{NATS_MODULE}@{version}"], env=environment, check=False).returncode == 0:
            newest = (
                "the newest" if version == releases[-1] else f"{releases[-1][1:]} did not build with the Go at hand"
            )
            return f"{version[1:]} ({newest})"
    sys.exit("no recent release of NATS builds; install a newer Go")
