"""Bursts of alarms to a subscriber on each transport: how long the last takes, and what each costs on the wire."""

import os
import time
from statistics import median

from ..brokers import scratch
from ..page import table
from ..targets import verdict
from ..transports.links import certify
from ..transports.rig import Host, Process, Rig, broker, lan
from ..transports.rows import shown

SCHEMES = ("tcp", "tls", "quic", "ptcp", "udp", "mcast", "ws", "wss", "http", "https", "stomp")
VERIFIED = ("tls", "quic", "wss", "https")
MANNERS = {"singly": (), "grouped": ("--grouped",), "grouped, compressed": ("--grouped", "--compressed")}
BURSTS = (1, 100, 1000, 5000)
MOST_BYTES = 60
# Long enough for delayed acknowledgements, which count too.
SETTLE_SECONDS = 0.06


def report(rig: Rig) -> str:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    rows = []
    for scheme in SCHEMES:
        with (
            lan(rig, 2) as (near, far),
            scratch() as folder,
            broker(rig, far, folder, ["tcp", scheme], *certify(folder, far)) as (_, [own, url]),
        ):
            url += f"?ca={folder / 'own.pem'}" if scheme in VERIFIED else ""
            for manner, flags in MANNERS.items():
                with far.start(rig.programs / "bursts", own, url, near.namespace, *flags) as driver:
                    driver.line("subscribed")
                    burst(driver, (near, far), BURSTS[-1])
                    runs = [[burst(driver, (near, far), size) for _ in range(rig.rounds)] for size in BURSTS]
                medians = [[median(figures) for figures in zip(*run, strict=True)] for run in runs]
                is_met = all(cost < MOST_BYTES for _, cost in medians[1:])
                cells = [f"{shown(millis)} ms, {cost:,.0f} B" for millis, cost in medians]
                rows.append([scheme, manner, *cells, verdict(is_met) if "--compressed" in flags else ""])
    heading = ("Transport", "Alarms come", *(f"Burst of {size:,}" for size in BURSTS), f"Under {MOST_BYTES} B from 100")
    return table(heading, rows)


def burst(driver: Process, hosts: tuple[Host, Host], size: int) -> tuple[float, float]:
    """Milliseconds, and bytes an alarm in both directions with all headers. The publisher is on the broker's host."""
    before = sum(host.sent_bytes() for host in hosts)
    driver.tell(size)
    millis = float(driver.report()["ms"])
    time.sleep(SETTLE_SECONDS)
    return millis, (sum(host.sent_bytes() for host in hosts) - before) / size
