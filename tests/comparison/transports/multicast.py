"""What a broker spends on a message for 4 and for 10 subscribers, by multicast and by TCP."""

from ..brokers import Figures, scratch
from .rig import Rig, broker, lan
from .rows import SIZES, Row, Side, alternate

FEW, MANY = 4, 10


def fan_out(rig: Rig) -> list[Row]:
    """Each subscriber has a host. The publisher is on the broker's, with TCP, so that it adds no bytes to the wire."""

    def measure(trial: tuple[str, int, bool]) -> Figures:
        scheme, subscribers, offloads = trial
        with scratch() as folder, lan(rig, 1 + subscribers, offloads) as (home, *others):
            for host in (home, *others):
                host.control_congestion("reno")
            with (
                broker(rig, home, folder, ["tcp", scheme]) as (process, urls),
                home.start(rig.programs / "fan-out", *urls, *(host.namespace for host in others)) as load,
            ):
                load.tell(SIZES[0], rig.seconds)
                load.report()
                figures = {}
                for size in SIZES:
                    sent, spent = home.sent_bytes(), process.cpu_seconds()
                    load.tell(size, rig.seconds)
                    report = load.report()
                    messages = report["messages"]
                    figures[f"bytes {size}"] = (home.sent_bytes() - sent) / messages
                    figures[f"cpu {size}"] = (process.cpu_seconds() - spent) * 1e6 / messages
                    figures[f"rate {size}"] = messages / report["seconds"] / 1000
                return figures

    # Without offloads most of the broker's time is the bridge's, which copies each packet for every host.
    networks = ((FEW, False), (MANY, False), (MANY, True))
    trials = [(scheme, count, offloads) for count, offloads in networks for scheme in ("mcast", "tcp")]
    results = alternate(rig.rounds, trials, measure)

    def side(scheme: str, count: int, figure: str, offloads: bool = False) -> Side:
        return Side(f"{scheme} to {count}", results[scheme, count, offloads][figure])

    rows = []
    for size in SIZES:
        work, sent, cpu, rate = f"{size / 1000:g} KB to subscribers", f"bytes {size}", f"cpu {size}", f"rate {size}"
        offloaded = f"{work}, segmentation offloaded"
        on_wire, of_cpu = "bytes sent a message", "broker's CPU µs a message"
        rows += [
            Row(work, on_wire, side("mcast", MANY, sent), side("mcast", FEW, sent), under=1.1),
            Row(work, on_wire, side("tcp", MANY, sent), side("tcp", FEW, sent)),
            Row(work, of_cpu, side("mcast", FEW, cpu), side("tcp", FEW, cpu)),
            Row(work, of_cpu, side("mcast", MANY, cpu), side("tcp", MANY, cpu), under=0.5),
            Row(offloaded, of_cpu, side("mcast", MANY, cpu, True), side("tcp", MANY, cpu, True), under=0.5),
            Row(work, "thousand a second", side("mcast", MANY, rate), side("tcp", MANY, rate)),
        ]
    return rows
