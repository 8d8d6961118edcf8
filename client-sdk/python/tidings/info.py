"""What brokers and the key management center answer, in the shape of their JSON. Times are RFC 3339 text."""

from typing import Any, TypedDict


class Topic(TypedDict):
    name: str
    id: int
    storage: str
    keep_ms: int
    max_size: int
    about: str
    when_full: str
    id_count: int
    id_keep_ms: int
    schema_version: int | None
    archive: dict[str, Any] | None
    archive_error: str | None
    replicas: int
    acks: str
    hidden: bool
    charter: dict[str, Any] | None
    leader: str | None
    copies: list[dict[str, Any]]
    messages: int
    bytes: int
    retained: int
    first: int
    last: int
    subscriptions: int
    durables: int
    duplicates: int
    refused: int
    not_xml: int


class Durable(TypedDict):
    name: str
    id: int
    pattern: str
    filters: dict[str, Any]
    group: bool
    max_lag_ms: int
    expires_ms: int
    ack_deadline_ms: int
    max_attempts: int
    backoff_ms: int
    max_backoff_ms: int
    dead_letter: str
    key: str | dict[str, Any]
    aging_ms: int
    consumers: list[int]
    idle_ms: int
    lag: int
    unscanned: int
    in_flight: int
    retrying: int
    delivered: int
    redelivered: int
    dead_letters: int
    expired: int
    missed: int
    topics: list[dict[str, Any]]
    unknown: list[str]


Move = TypedDict("Move", {"topic": str, "from": int, "to": int})


class Resent(TypedDict):
    messages: int
    missed: int


class Found(TypedDict):
    topic: str
    position: int


class _Transport(TypedDict, total=False):
    transport: str


class Client(_Transport):
    id: int
    name: str
    identity: str | None
    protocol: str
    address: str
    connected: str
    subscriptions: int
    published: int
    refused: int
    delivered: int
    queued_bytes: int


class _Multicast(TypedDict, total=False):
    multicast: list[str]


class Subscription(_Multicast):
    id: int
    client: int
    client_name: str
    durable: str | None
    pattern: str
    filters: dict[str, Any]
    indexed: bool
    state: str
    scanned: int
    delivered: int
    lag: int
    missed: int
    expired: int
    unevaluated: int
    not_xml: int


class Finding(TypedDict):
    reason: str
    detail: str
    count: int
    topic: str | None
    position: int | None


class Diagnosis(TypedDict):
    examined: int
    complete: bool
    findings: list[Finding]


class Broker(TypedDict):
    id: int
    name: str
    urls: list[str]
    state: str
    voter: bool
    discovery_only: bool
    leads: int
    replicas: int
    load: int
    via: str | None
    links: list[dict[str, Any]]


class Cloud(TypedDict):
    cloud: str
    asked: int
    warden: int | None
    brokers: list[Broker]


Recovery = TypedDict(
    "Recovery", {"topic": str, "from": str | None, "last": int, "complete": bool, "obstacle": str | None}
)


class Offer(TypedDict):
    name: str
    urls: list[str]
    load: int
    is_open: bool


class Candidate(TypedDict):
    name: str
    cloud: str
    url: str
    availability: str
    load: int
    ping: float | None
    loss: float | None
    bandwidth: int | None


class _Duty(TypedDict):
    name: str
    owner: str | None
    broker: str | None
    state: str
    error: str | None
    durable: str | None
    lag: int
    dead_letters: int
    status: dict[str, Any]


class _Generated(TypedDict, total=False):
    secret: str


class Webhook(_Duty, _Generated):
    webhook: dict[str, Any]
    secret_fingerprint: str


class _Foreground(TypedDict, total=False):
    client: int | None


class Bridge(_Duty, _Foreground):
    bridge: dict[str, Any]


class Sent(TypedDict):
    files: int
    bytes: int
    receivers: int
    sent: dict[str, int]


class _Bounds(TypedDict, total=False):
    max_priority: int
    until: str


class Grant(_Bounds):
    holder: str
    pattern: str
    publish: bool
    subscribe: bool
    admin: bool


class Profile(TypedDict):
    name: str
    key: str
    kind: str
    teams: list[str]
    grants: list[Grant]
    quota: dict[str, int]
    keys: list[str]


class Identity(TypedDict):
    name: str
    kind: str
    state: str
    key: str | None
    since: str | None
    until: str | None
    teams: list[str]
    quota: dict[str, int]


class NewToken(TypedDict):
    id: int
    token: str


class Token(TypedDict):
    id: int
    identity: str
    since: str
    until: str | None


class AccessRequest(TypedDict):
    id: int
    grant: Grant
    why: str
    time: str


class Team(TypedDict):
    name: str
    members: list[str]


class TopicKeys(TypedDict):
    topic: str
    epoch: int
    first_epoch: int
    since: str
    key_depth: int
    rotate_ms: int
    holders: list[list[str]]


class AuditRecord(TypedDict):
    id: int
    time: str
    actor: str
    action: str
    subject: str | None
    topic: str | None
    detail: str
    refused: bool
