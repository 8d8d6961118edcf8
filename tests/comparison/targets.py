"""What is compared with what, and how each row is judged."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .brokers import Figures, Run, Through

Results = dict[Run, list[Figures]]

RATE = "messages_per_s"
CPU = "broker_cpu_us_per_message"
NAMES = {"native": "native", "stomp": "STOMP", "nats": "NATS", "activemq": "ActiveMQ"}


def middle(results: Results, run: Run, figure: str) -> float:
    return median(figures[figure] for figures in results[run])


def spread(results: Results, run: Run, figure: str, show: Callable[[float], str]) -> str:
    values = [figures[figure] for figures in results[run]]
    return f"{show(median(values))} ({show(min(values))}–{show(max(values))})"


def thousands(rate: float) -> str:
    return f"{rate / 1000:,.0f}" if rate >= 100_000 else f"{rate / 1000:.1f}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


@dataclass(frozen=True)
class Rate:
    """Messages a second, at least `times` those of `against`, or of `otherwise` if the peer is faster that way."""

    work: str
    ours: Run
    against: Run
    against_name: str
    times: float | None = 1
    otherwise: Run | None = None
    figure: str = RATE

    HEADING = (
        "Work",
        "Through",
        "Thousand a second",
        "CPU µs",
        "Against",
        "Thousand a second",
        "CPU µs",
        "Ratio",
        "Target",
    )

    def runs(self) -> list[Run]:
        return [*self.rivals(), self.ours]

    def rivals(self) -> list[Run]:
        return [self.against, self.otherwise] if self.otherwise else [self.against]

    def cells(self, results: Results) -> list[str]:
        against = max(self.rivals(), key=lambda run: middle(results, run, self.figure))
        ratio = middle(results, self.ours, self.figure) / middle(results, against, self.figure)
        ours, theirs = (
            # CPU time is known only for the part that gives RATE.
            [
                spread(results, run, self.figure, thousands),
                f"{middle(results, run, CPU):.2f}" if self.figure == RATE else "",
            ]
            for run in (self.ours, against)
        )
        target = f"{self.times:g}×: {verdict(ratio >= self.times)}" if self.times else ""
        return [self.work, NAMES[self.ours.through], *ours, self.against_name, *theirs, f"{ratio:.2f}×", target]


@dataclass(frozen=True)
class Cost:
    """A figure in `unit`s, at most `most` or, if `relative`, at most that many times the figure of `against`."""

    work: str
    ours: Run
    figure: str
    unit: tuple[str, float]
    most: float | None
    against: Run | None = None
    relative: bool = False

    HEADING = ("Work", "Through", "Tidings", "NATS", "Target")

    def runs(self) -> list[Run]:
        return [self.against, self.ours] if self.against else [self.ours]

    def cells(self, results: Results) -> list[str]:
        name, size = self.unit
        if not results[self.ours]:
            return [self.work, NAMES[self.ours.through], "skipped", "", ""]

        def shown(run: Run) -> str:
            return f"{spread(results, run, self.figure, lambda value: f'{value / size:.3g}')} {name}"

        scale = middle(results, self.against, self.figure) if self.against and self.relative else size
        target = ""
        if self.most is not None:
            is_met = middle(results, self.ours, self.figure) <= self.most * scale
            target = f"{self.most:g}{'× NATS' if self.relative else ' ' + name}: {verdict(is_met)}"
        return [
            self.work,
            NAMES[self.ours.through],
            shown(self.ours),
            shown(self.against) if self.against else "",
            target,
        ]


BOTH: tuple[Through, ...] = ("stomp", "native")
MILLION = 1_000_000
KIB, MIB, PERCENT = ("KiB", 1024), ("MiB", 1024 * 1024), ("%", 0.01)

JETSTREAM, PUSHED = "JetStream, not synced", ("--push",)
STORES: list[tuple[Through, str]] = [("nats", "JetStream, without acknowledgements"), ("activemq", "ActiveMQ")]
REPLICATED_STORES = [
    (Run("nats", "replicated", 256), "JetStream, 3 replicas, not synced", 1),
    (Run("nats", "replicated", 256, ("sync_interval: always",)), "JetStream, 3 replicas, synced", None),
]
QUEUES = [
    ("a durable", Run("native", "queue", 256)),
    ("a group", Run("native", "queue", 256, ("--group",))),
    ("a group", Run("stomp", "queue", 256)),
]

RATES = [
    *(Rate("No filter, 1 subscriber", Run(it, "stream"), Run("nats", "stream"), "NATS") for it in BOTH),
    *(Rate("No filter, 16 subscribers", Run(it, "stream", 16), Run("nats", "stream", 16), "NATS") for it in BOTH),
    *(
        Rate(
            "10,000 XPath subscriptions",
            Run(it, "xpath", 10_000),
            Run("nats", "names", 10_000),
            "NATS, 10,000 subjects",
        )
        for it in BOTH
    ),
    *(Rate("1 XPath subscription", Run(it, "xpath"), Run("activemq", "xpath"), "ActiveMQ", 15) for it in BOTH),
    *(
        Rate("1,000,000 XPath subscriptions", Run(it, "xpath", MILLION), Run(it, "xpath", 100), "Tidings with 100", 0.5)
        for it in BOTH
    ),
    Rate(
        "1,000,000 XPath subscriptions, matched in scattered order",
        Run("native", "xpath", MILLION, ("--scatter",)),
        Run("native", "xpath", 100, ("--scatter",)),
        "Tidings with 100",
        0.5,
    ),
    *(
        Rate("Disk, synced, 256 in flight", Run(it, "durable", 256), Run("nats", "durable", 256), JETSTREAM)
        for it in BOTH
    ),
    *(
        Rate("Disk, synced, 256 in flight", Run(it, "durable", 256), Run("activemq", "durable", 256), "ActiveMQ", 50)
        for it in BOTH
    ),
    *(
        Rate(
            "Reading that queue back",
            Run("stomp", "durable", 256),
            Run(peer, "durable", 256),
            name,
            None,
            figure="read_back_per_s",
        )
        for peer, name in STORES
    ),
    *(
        Rate(
            f"Published, delivered and acknowledged, {kind}",
            ours,
            Run("nats", "queue", 256),
            JETSTREAM,
            1,
            Run("nats", "queue", 256, PUSHED),
        )
        for kind, ours in QUEUES
    ),
    *(
        Rate(f"Published, delivered and acknowledged, {kind}", ours, Run("activemq", "queue", 256), "ActiveMQ", 50)
        for kind, ours in QUEUES
    ),
    *(
        Rate(
            "Replay of 1,000,000",
            Run(it, "replay", 256),
            Run("nats", "replay", 256),
            "JetStream",
            2,
            Run("nats", "replay", 256, PUSHED),
        )
        for it in BOTH
    ),
    *(
        Rate(
            f"10,000 XPath durables catching up{when}",
            Run("native", it, 10_000),
            Run("native", it),
            "Tidings with 1",
            0.2,
        )
        for it, when in [("catch-up", ""), ("cold-catch-up", ", from the broker's start")]
    ),
    *(
        Rate("Cloud: 3 replicas, synced, 256 in flight", Run(it, "replicated", 256), against, name, times)
        for against, name, times in REPLICATED_STORES
        for it in BOTH
    ),
]

A_MILLION, IDLE = Run("native", "xpath", MILLION), 10_000
RESTART = Run("native", "restart", 10 * 1024)
STREAM, FILTERED = (Run("native", "protection", flags=(it,)) for it in ("stream", "xpath"))
DOWNLOAD, MICROS = Run("native", "download", 100), ("µs", 1)
COSTS = [
    *(
        Cost("One message in flight, p99", Run(it, "latency"), "p99_us", ("µs", 1), 1.2, Run("nats", "latency"), True)
        for it in BOTH
    ),
    Cost("Making 1,000,000 XPath subscriptions under full load", A_MILLION, "subscribe_seconds", ("s", 1), 30),
    Cost("Memory for each of them", A_MILLION, "bytes_per_subscription", KIB, 1),
    Cost("Idle broker", Run("stomp", "idle", IDLE), "broker_rss_before_bytes", MIB, 15, Run("nats", "idle", IDLE)),
    *(
        Cost(
            "Each of 10,000 idle connections",
            Run(it, "idle", IDLE),
            "bytes_per_connection",
            KIB,
            5,
            Run("nats", "idle", IDLE),
        )
        for it in BOTH
    ),
    Cost("Restart after `kill -9` with 10 GiB, until serving", RESTART, "serving_seconds", ("s", 1), 2),
    Cost("Restart: memory by then", RESTART, "resident_bytes", MIB, 150),
    Cost("Restart: most memory until 5 s later", RESTART, "peak_resident_bytes", MIB, 150),
    *(
        Cost(
            f"Cloud: from the leader's {fault} to the next receipt",
            Run("native", "failover", flags=(signal,)),
            "seconds",
            ("s", 1),
            1.5,
            Run("nats", "failover", flags=(signal,)),
        )
        for fault, signal in [("`kill -9`", "SIGKILL"), ("SIGSTOP", "SIGSTOP")]
    ),
    Cost(
        "Cloud: the same after `kill -9`, for a publisher on the leader",
        Run("native", "failover", flags=("SIGKILL", "on the leader")),
        "seconds",
        ("s", 1),
        1.5,
    ),
    Cost("Cloud: bytes on the link to a subscriber that matches 1%", Run("native", "link", 100), "share", PERCENT, 2),
    Cost(
        "Cloud: CPU of the busiest broker with 1,000 idle topics of 3 replicas",
        Run("native", "idle-topics", 1000),
        "cores",
        ("% of a core", 0.01),
        2,
        Run("nats", "idle-topics", 1000),
    ),
    Cost("Security, CPU a message: in all, without a KMC", STREAM, "plain", MICROS, None),
    Cost("Security, CPU a message: TLS and grants add", STREAM, "kmc_adds", MICROS, None),
    Cost("Security, CPU a message: to that, signing adds", STREAM, "signed_adds", MICROS, None),
    Cost("Security, CPU a message: signing and sealing add", STREAM, "sealed_adds", MICROS, 6),
    Cost("Security, CPU a message: verifying one signature", Run("native", "signature"), "verify_us", MICROS, None),
    Cost("Security, CPU with XPath: signing, sealing and routing add", FILTERED, "sealed_adds", MICROS, None),
    Cost("Security, download of a subscriber that matches 1%: live", DOWNLOAD, "live", PERCENT, 3),
    Cost("Security, download of a subscriber that matches 1%: in replay", DOWNLOAD, "replay", PERCENT, 3),
    Cost("Security, revocation: until cut off on 3 brokers", Run("native", "revocation", 3), "seconds", ("s", 1), 2),
]
