"""What blocking and asyncio clients have in common."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from . import _process, _tidings, info
from ._errors import Error, Timeout
from ._tidings import Message, Operation, Pending, Receipt
from ._waiting import operation
from .options import Body, Duration, Envelope, File, Publishing, Requesting, Sending, Texts, Timed, Uploading

if TYPE_CHECKING:
    from collections.abc import Iterator

    from typing_extensions import Unpack

# How long a `with` block that an exception has ended waits for the close, which then goes on in the background.
HURRIED_CLOSE = 1.0

ROUTE_VARIABLES = {"url": "TIDINGS_URL", "identity": "TIDINGS_IDENTITY"}
VARIABLES = ROUTE_VARIABLES | {"ntp": "TIDINGS_NTP", "client_config": "TIDINGS_CLIENT_CONFIG"}
SWITCHES = {"fixed_urls": "TIDINGS_FIXED_URLS", "compress_link": "TIDINGS_COMPRESS_LINK"}


def _from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, variable in variables.items() if (value := os.environ.get(variable))}


def _given(url: Texts | None, options: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in dict(url=url, **options).items() if value is not None}


def connecting(url: Texts | None, options: Mapping[str, object]) -> Operation[_tidings.Client]:
    _process.start()
    program = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0].isprintable() else ""
    usual: dict[str, object] = {"client_name": program if program and not program.startswith("-") else "python"}
    for name, value in _from_environment(SWITCHES).items():
        usual[name] = value.lower() not in ("0", "f", "false", "n", "no", "off")
    return _tidings.connect(usual | _from_environment(VARIABLES) | _given(url, options))


def discovering(url: Texts | None, options: Mapping[str, object]) -> Operation[list[info.Candidate]]:
    _process.start()
    return _tidings.discover(_from_environment(ROUTE_VARIABLES) | _given(url, options))


@contextlib.contextmanager
def leaving(cause: BaseException | None) -> Iterator[float | None]:
    """Gives the timeout for closing at the end of a `with` block. A failure must not hide the block's own."""
    if cause is None:
        yield None
        return
    try:
        yield HURRIED_CLOSE
    except Timeout:
        pass
    except Error as failure:
        _process.logger.error("while closing after %s: %s", type(cause).__name__, failure)


class AnyClient:
    def __init__(self, native: _tidings.Client) -> None:
        self._native = native

    @operation
    def publish(self, path: str, body: Body, **options: Unpack[Publishing]) -> Operation[Receipt]:
        """Publishes a message, and waits until it is stored. The body must be XML, unless `raw` or `content_type`."""
        return self._native.publish(path, body, options)

    @operation
    def enqueue(self, path: str, body: Body, **options: Unpack[Publishing]) -> Operation[Pending[Receipt]]:
        """Publishes without waiting for the broker, unless 4 MiB are unanswered. With an outbox, it is synced there.

        Keep the result for its receipt, or drop it and call `flush`.
        """
        return self._native.enqueue(path, body, options)

    @operation
    def flush(self, **options: Unpack[Timed]) -> Operation[None]:
        """Waits until all that was enqueued or acknowledged is stored, and raises the first failure since the last."""
        return self._native.flush(options)

    @operation
    def publish_file(self, path: str, file: File, **options: Unpack[Uploading]) -> Operation[Receipt]:
        """Publishes a file of any size as one message. If that is interrupted, the same call sends only the rest."""
        return self._native.publish_file(path, file, options)

    @operation
    def republish(self, message: Message, **options: Unpack[Timed]) -> Operation[Receipt]:
        """Publishes a message again as it is, such as one of `refused`."""
        return self._native.republish(message, options)

    @operation
    def call(self, path: str, body: Body, **options: Unpack[Requesting]) -> Operation[Message]:
        """Sends a request and waits for its answer. It raises `NoResponder`, `Failed` or `NoAnswer`."""
        return self._native.call(path, body, options)

    @operation
    def request(self, path: str, body: Body, **options: Unpack[Requesting]) -> Operation[Pending[Message]]:
        """Sends a request, whose answer can be collected after other work."""
        return self._native.request(path, body, options)

    @operation
    def get(self, id: str, topic: str | None = None, **options: Unpack[Timed]) -> Operation[Message]:
        """The message with this id, from a topic's log or its archive. A large one takes `get_item`."""
        return self._native.get(id, topic, options)

    @operation
    def send_file(self, source: File, to: str, **options: Unpack[Sending]) -> Operation[info.Sent]:
        """Sends a file or a folder to whoever receives files at the path `to`, and waits until one has it all."""
        return self._native.send_file(source, to, options)

    @operation
    def close(self, timeout: Duration | None = None) -> Operation[None]:
        """Flushes, and closes the connection with its subscriptions. After a `Timeout` that goes on in the background.

        With an outbox it waits only while it has a broker, and leaves the rest to the next client.
        """
        return self._native.close(timeout)

    @property
    def connected(self) -> bool:
        """Whether it has a link to a broker at the moment."""
        return self._native.connected

    @property
    def id(self) -> int:
        """The number by which operators know it. It changes when it reconnects."""
        return self._native.id

    @property
    def identity(self) -> str | None:
        """The name of its identity."""
        return self._native.identity

    @property
    def broker(self) -> str:
        """The name of the broker that it uses, or used last."""
        return self._native.broker

    @property
    def brokers(self) -> list[info.Offer]:
        """The brokers of its cloud, as it last heard of them."""
        return self._native.brokers

    @property
    def max_message_size(self) -> int:
        """The largest body that the broker takes whole. A larger one goes in fragments."""
        return self._native.max_message_size

    def now(self) -> datetime:
        """The time that it would give an event: its broker's or its NTP servers', whatever the system clock says."""
        return self._native.now()

    def broker_time(self) -> datetime:
        """The time by its broker's clock, by which messages are stored and expire."""
        return self._native.broker_time()


class AnyTransaction:
    def __init__(self, client: _tidings.Client) -> None:
        self._client, self._native = client, client.transaction()
        self._consumers: set[object] = set()

    def consume(self, message: Message) -> None:
        """Acknowledges a durable's message as part of the transaction."""
        self._native.consume(message)
        self._consumers.add(message._hold(None))

    def publish(self, path: str, body: Body, **options: Unpack[Envelope]) -> None:
        """Publishes a message as part of the transaction, which as a whole may be as large as one message."""
        self._native.publish(path, body, options)

    @operation
    def commit(self, timeout: Duration | None = None) -> Operation[None]:
        """Carries it out, once. After a refusal nothing was published, and what it consumed still awaits a verdict."""
        return self._native.commit(timeout)

    def abort(self) -> None:
        """Forgets it. Nothing has been sent."""
        self._native.abort()
