"""The keyword arguments, named as the flags of the `tidings` command. `None` is as good as leaving one out."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Literal, TypeAlias, TypedDict

from ._items import Attachment

Body: TypeAlias = str | bytes | bytearray | memoryview
HeaderValue: TypeAlias = str | int | float | bool
File: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | Iterable[str]
Duration: TypeAlias = float | timedelta | str
"""Seconds, or text such as "250ms" or "7d"."""
Size: TypeAlias = int | str
"""Bytes, or text such as "64KiB"."""
Time: TypeAlias = datetime | str
"""A naive datetime is local time. Text is RFC 3339."""
Position: TypeAlias = int | datetime | timedelta | str
"""The text "start" or "now", a position in one topic, a time, or an age: a timedelta, or text such as "-10m"."""
Compression: TypeAlias = bool | Literal["gzip", "zlib"]
Progress: TypeAlias = Callable[[int, int], object]
"""Is called by the waiting thread or task with the bytes done and their total."""


class Timed(TypedDict, total=False):
    timeout: Duration | None
    """Raises `Timeout` after waiting this long."""


class Route(TypedDict, total=False):
    identity: File | None
    """The identity's file, in a cloud with a key management center. By default TIDINGS_IDENTITY."""


class Connecting(Route, Timed, total=False):
    client_name: str | None
    """By which operators see this client. By default the program's."""
    fixed_urls: bool | None
    """Never move to a broker whose URL was not given, as behind a proxy or a NAT."""
    give_up_after: Duration | None
    """How long to go on reconnecting: 10 minutes, or for ever with an outbox."""
    heartbeat: Duration | None
    window: Size | None
    """How much each subscription may have received and not yet yielded: 4 MiB."""
    outbox: File | None
    """A folder that keeps publishes until a broker has answered them."""
    outbox_size: Size | None
    compress: Compression | None
    """For every message that does not say otherwise."""
    compress_link: bool | None
    fragment_size: Size | None
    ntp: Texts | None
    client_config: File | None


class Envelope(TypedDict, total=False):
    headers: Mapping[str, HeaderValue] | None
    raw: bool | None
    """Do not declare the body to be XML, so that it need not be well-formed."""
    content_type: str | None
    """Declare this media type instead."""
    id: str | None
    """A topic stores each id once."""
    time: Time | None
    """When the event happened."""
    priority: int | None
    """From 0, the last to be served, to 9. By default 4."""
    ttl: Duration | None
    expires: Time | None
    parent: str | None
    """The id of the message that it follows on from."""
    retain: bool | None
    """Make it the retained message of its path, which MQTT subscribers get first."""
    attach: Attachment | File | Iterable[Attachment | File] | None
    compress: Compression | None


class Publishing(Envelope, Timed, total=False):
    pass


class Uploading(Publishing, total=False):
    progress: Progress | None


class Requesting(Envelope, total=False):
    deadline: Duration | None
    """After which it fails with `NoAnswer`. By default a minute more than this client has usually needed."""


class Filters(TypedDict, total=False):
    """All must hold."""

    xpath: Texts | None
    ns: Mapping[str, str] | None
    """Prefixes for XPaths. The empty one sets the default element namespace."""
    any_ns: bool | None
    regex: Texts | None
    path_regex: Texts | None
    where: Texts | None
    """SQL-92 conditions on the headers."""
    tag: Mapping[str, HeaderValue] | None


class Buffer(TypedDict, total=False):
    count: int
    size: Size
    time: Duration


class Bundle(TypedDict, total=False):
    count: int
    time: Duration


class Services(TypedDict, total=False):
    decompress: bool | None
    latest_by: str | None
    select: str | None
    as_json: bool | None
    buffer: Buffer | str | None
    spacing: bool | Duration | None
    bundle: Bundle | str | None
    compress: Compression | None


class Selecting(Filters, total=False):
    from_: Position | None


class Range(Selecting, total=False):
    to: Position | None
    by: Literal["stored", "event"] | None
    """Which of a message's two times `from_` and `to` mean."""


class Reading(Selecting, Timed, total=False):
    resume: str | None
    """An earlier subscription's `cursor`."""
    count: int | None
    """End after this many messages."""
    idle: Duration | None
    """End after waiting this long for one."""


class DurableSettings(TypedDict, total=False):
    """Those with a duration also take "never"."""

    max_lag: Duration | None
    expires: Duration | None
    max_attempts: int | None
    backoff: Duration | None
    max_backoff: Duration | None
    dead_letter: str | None
    ack_deadline: Duration | None
    key_header: str | None
    key_xpath: str | None
    aging: Duration | None


class Serving(Reading, DurableSettings, total=False):
    """The settings count only if this makes the durable."""

    durable: str | None
    group: str | None
    change_filter: bool | None
    in_flight: int | None
    only: Filters | None
    """Of a group's messages, take only those that pass these too."""


class Subscribing(Serving, Services, total=False):
    lossy: bool | None


class Replaying(Reading, Range, Services, total=False):
    speed: float | None
    """Keep the messages' spacing, and run this many times as fast."""


class Sending(Timed, total=False):
    paths: int | None
    """Scatter the fragments over this many brokers."""
    compress: bool | None
    fragment_size: Size | None
    wait: Duration | None
    """For a receiver to come, or come back: 10 minutes."""
    progress: Progress | None


class Receiving(Timed, total=False):
    count: int | None
    max_size: Size | None
    replace: bool | None


class TopicSettings(TypedDict, total=False):
    storage: Literal["disk", "memory"] | None
    keep: Duration | None
    max_size: Size | None
    when_full: Literal["refuse", "drop"] | None
    replicas: int | None
    acks: Literal["majority", "all"] | None
    about: str | None
    hidden: bool | None
    id_count: int | None
    id_keep: Duration | None
    schema: File | Mapping[str, str] | None
    """An XSD, a folder of them, or their texts by name. An empty mapping lifts the requirement."""
    archive: str | None
    column: Mapping[str, str] | None
    ns: Mapping[str, str] | None
    mode: Literal["open", "signed", "sealed"] | None
    key_depth: int | None
    route_on: Texts | None
    session: str | None
    rotate_every: Duration | None
    vouch: bool | None
    replace: bool | None


class NewDurable(Selecting, DurableSettings, total=False):
    group: bool | None


class DurableChanges(Filters, DurableSettings, total=False):
    pattern: str | None
    no_filters: bool | None
    group: bool | None


class WebhookSettings(Filters, total=False):
    secret: str | None
    ca: str | None
    """The certificates to trust, as PEM text."""
    concurrency: int | None
    timeout: Duration | None
    """How long one attempt to post may take."""
    max_attempts: int | None
    backoff: Duration | None
    max_backoff: Duration | None
    max_lag: Duration | None
    dead_letter: str | None


class NewWebhook(WebhookSettings, total=False):
    from_: Position | None


class WebhookChanges(WebhookSettings, total=False):
    pattern: str | None
    to: str | None
    no_filters: bool | None
    rotate_secret: bool | None
    overlap: Duration | None
    """How long the secret that is replaced goes on signing."""


class Bridge(Filters, total=False):
    """`source` and `to` take a feed; the pattern `from_` and `target` send one."""

    source: str | None
    to: str | None
    from_: str | None
    target: str | None
    start: Position | None
    login: str | None
    password_file: str | None
    password_env: str | None
    client_id: str | None
    subscription: str | None
    source_selector: str | None
    peer_name: str | None
    sequence_header: str | None
    sequence_max: int | None
    silence: Duration | None
    heartbeat: Duration | None
    dead_letter: str | None


class Terms(TypedDict, total=False):
    publish: bool | None
    subscribe: bool | None
    admin: bool | None
    max_priority: int | None
    until: Time | Duration | None
