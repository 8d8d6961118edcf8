"""One link between two hosts: UDP, QUIC and parallel TCP beside TCP."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..brokers import Figures, scratch
from .rig import Host, Rig, broker, lan, network
from .rows import Row, Side, alternate

MESSAGE_BYTES = 1000
# TCP is given the better of the two that every namespace may choose.
CONGESTION_CONTROLS = ("reno", "bbr")

ROUND_TRIP_MILLISECONDS = 50
LONG_LOSS = 0.005
# A run on the long path, in common runs, so that slow start counts for little.
LONG_RUN = 4


@dataclass(frozen=True)
class Trial:
    scheme: str
    congestion: str = "reno"
    offloads: bool = False
    loss_percent: int = 0


def bare(rig: Rig) -> list[Row]:
    def measure(scheme: str, near: Host, far: Host) -> float:
        return link_speed(rig, f"{scheme}://{far.address}:7450", near, far)

    return compare(rig, "A bare link", "MB/s", measure)


def brokered(rig: Rig) -> list[Row]:
    def measure(scheme: str, near: Host, far: Host) -> float:
        with scratch() as folder, broker(rig, far, folder, [scheme], *certify(folder, far)) as (_, [url]):
            url += f"?ca={folder / 'own.pem'}" if scheme == "quic" else ""
            work = ("stream", "--size", MESSAGE_BYTES, "--time", f"{rig.seconds * 1000:.0f}ms", "--json")
            report = json.loads(near.run(rig.programs / "tidings", "bench", *work, "--url", url))
            return float(report["messages_per_s"]) / 1000

    return compare(rig, "1 KB messages to a broker and back", "thousand a second", measure)


def compare(rig: Rig, work: str, unit: str, rate: Callable[[str, Host, Host], float]) -> list[Row]:
    def measure(trial: Trial) -> Figures:
        with lan(rig, 2, trial.offloads) as hosts:
            for host in hosts:
                host.control_congestion(trial.congestion)
                if trial.loss_percent:
                    host.lose(trial.loss_percent)
            figures = {"rate": rate(trial.scheme, *hosts)}
            if trial.loss_percent and not hosts[1].dropped():
                sys.exit("no packet was lost")
            return figures

    clean = [*(Trial("tcp", it) for it in CONGESTION_CONTROLS), Trial("quic"), Trial("udp")]
    lossy = Trial("udp", loss_percent=1)
    results = alternate(rig.rounds, [*clean, lossy, *(replace(it, offloads=True) for it in clean)], measure)

    def side(name: str, trial: Trial) -> Side:
        return Side(name, results[trial]["rate"])

    rows = []
    for offloads, path in ((False, "packets of 1,500 bytes"), (True, "segmentation offloaded")):
        tcp = max((side(f"tcp, {it}", Trial("tcp", it, offloads)) for it in CONGESTION_CONTROLS), key=Side.median)
        for scheme in ("udp", "quic"):
            rows.append(Row(f"{work}, {path}", unit, side(scheme, Trial(scheme, offloads=offloads)), tcp, least=0.5))
    at_loss = Row(f"{work}, 1% lost each way", unit, side("udp", lossy), side("udp, clean", Trial("udp")), least=0.7)
    return [*rows, at_loss]


def parallel(rig: Rig) -> list[Row]:
    """With Reno: BBR does not slow down for loss, so that loss would not limit its single stream."""
    urls = {"ptcp, 8 streams": "ptcp://{}?streams=8", "ptcp, 1 stream": "ptcp://{}?streams=1", "tcp": "tcp://{}"}

    def measure(name: str) -> Figures:
        with network(rig, "wire", LONG_LOSS, ROUND_TRIP_MILLISECONDS // 2) as (near, far):
            near.control_congestion("reno")
            far.control_congestion("reno")
            url = urls[name].format(f"{far.address}:7450")
            return {"rate": link_speed(replace(rig, seconds=rig.seconds * LONG_RUN), url, near, far)}

    eight, *singles = (Side(name, it["rate"]) for name, it in alternate(rig.rounds, list(urls), measure).items())
    work = f"A bare link, {ROUND_TRIP_MILLISECONDS} ms round trip, {LONG_LOSS:.1%} lost each way, Reno"
    return [Row(work, "MB/s", eight, single, least=3) for single in singles]


def link_speed(rig: Rig, url: str, near: Host, far: Host) -> float:
    """In MB/s. Only QUIC encrypts, since it cannot do otherwise."""
    program, flags = rig.programs / "examples" / "link_speed", ["--secure"] if url.startswith("quic") else []
    with far.start(program, "listen", url.partition("?")[0], *flags) as listener:
        listener.line()
        with near.start(program, "send", url, rig.seconds, *flags) as sender:
            return float(sender.line().removesuffix(" MB/s"))


def certify(folder: Path, host: Host) -> list[str]:
    """Makes a certificate that is its own authority. Returns the broker's flags for it."""
    certificate, key = folder / "own.pem", folder / "own.key"
    new = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=bench -addext basicConstraints=CA:FALSE"
    names = f"subjectAltName=IP:{host.address}"
    command = [*new.split(), "-addext", names, "-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return [f"--set=tls.certificate={certificate}", f"--set=tls.key={key}"]
