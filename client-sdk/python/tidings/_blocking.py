"""The classes whose calls block."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

from . import info
from ._admin import AnyAdmin
from ._client import AnyClient, AnyTransaction, connecting, discovering, leaving
from ._errors import Closed
from ._items import Notice
from ._keys import AnyKeys
from ._streams import ENDED, AnyLargeMessage, AnyPlayer, AnyRequest, AnyStream, AnySubscription, only_message
from ._tidings import Message
from ._waiting import Blocking
from .options import Connecting, Duration, File, Receiving, Replaying, Route, Serving, Subscribing, Texts, Timed

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


def connect(url: Texts | None = None, **options: Unpack[Connecting]) -> Client:
    """Connects to the best of the URLs that answers: by default TIDINGS_URL, the identity's, or tcp://127.0.0.1:7450."""
    return Client(connecting(url, options).wait())


def discover(url: Texts | None = None, **options: Unpack[Route]) -> list[info.Candidate]:
    """Measures every broker that those at the URLs name, or for `discover://` the local network. The best is first."""
    return discovering(url, options).wait()


class Client(AnyClient, Blocking):
    """A connection, made by `connect`. It reconnects by itself, in a cloud to any broker. Threads may share it."""

    def subscribe(self, pattern: str, **options: Unpack[Subscribing]) -> Subscription:
        """Subscribes to the paths that fit a pattern. When this returns, no later message can be missed."""
        return Subscription(self._native, self._native.subscribe(pattern, options).wait())

    def replay(self, pattern: str, **options: Unpack[Replaying]) -> Subscription:
        """Reads stored messages, by default from the oldest, and ends with the newest that there is now."""
        return Subscription(self._native, self._native.replay(pattern, options).wait())

    def play(self, patterns: Texts, **options: Unpack[Replaying]) -> Player:
        """Replays with the original spacing, and all topics in step."""
        return Player(self._native, self._native.play(patterns, options).wait())

    def serve(self, pattern: str, **options: Unpack[Serving]) -> Stream[Request]:
        """Takes requests, the most pressing first. In a `group` they are shared, and wait while no provider runs."""
        return Stream(self._native, self._native.serve(pattern, options).wait())

    def receive_files(self, pattern: str, out: File, **options: Unpack[Receiving]) -> Stream[Path]:
        """Takes what is sent to the pattern into the folder `out`, and yields each path once it is whole and synced."""
        return Stream(self._native, self._native.receive_files(pattern, out, options).wait())

    def get_item(self, id: str, topic: str | None = None, **options: Unpack[Timed]) -> Message | LargeMessage:
        """As `get`, for a message of any size."""
        item = self._native.get_item(id, topic, options).wait()
        return item if isinstance(item, Message) else LargeMessage(self._native, item)

    def transaction(self) -> Transaction:
        """Begins a transaction. Nothing is sent until it is committed."""
        return Transaction(self._native)

    @property
    def admin(self) -> Admin:
        """For managing topics, durables and the cloud, and inspecting clients and subscriptions."""
        return Admin(self._native)

    @property
    def keys(self) -> Keys:
        """For managing identities, grants and keys."""
        return Keys(self._native)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, cause: BaseException | None, trace: object) -> None:
        with leaving(cause) as timeout:
            self.close(timeout)


class Admin(AnyAdmin, Blocking):
    """An operator's requests: `Client.admin`."""


class Keys(AnyKeys, Blocking):
    """Orders to the key management center, in the name of the client's identity: `Client.keys`."""


class Transaction(AnyTransaction, Blocking):
    """Publishes and acknowledgements that take effect together. A `with` block commits it, unless it raises."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, cause: BaseException | None, trace: object) -> None:
        if cause is not None:
            self.abort()
        elif self._native.open:
            self.commit()


class Request(AnyRequest, Blocking):
    """A request that awaits its answer."""


class LargeMessage(AnyLargeMessage, Blocking):
    """A message whose body is above the broker's limit, and has yet to be fetched."""

    def chunks(self, offset: int = 0) -> Stream[bytes]:
        """Its body from `offset` on, in bounded memory. Each chunk is verified."""
        return Stream(self._client, self._native.chunks(offset))


class Stream(AnyStream, Blocking, Generic[T]):
    """An iterator and a context manager. Threads may share it, and each item goes to one of them."""

    _large, _request = LargeMessage, Request

    def receive(self, timeout: Duration | None = None) -> T:
        """The next item. It raises `Closed` at the end, or `Timeout`, which loses nothing."""
        if (native := self._native.next(timeout).wait()) is None:
            raise Closed(ENDED)
        item: T = self._wrap(native)
        return item

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if (native := self._native.next().wait()) is None:
            raise StopIteration
        item: T = self._wrap(native)
        return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, cause: BaseException | None, trace: object) -> None:
        with leaving(cause) as timeout:
            self.close(timeout)


Item: TypeAlias = Message | LargeMessage | Notice


class Items(Stream[Item]):
    def messages(self) -> Iterator[Message]:
        """Only its messages. A notice or a large message raises `Missed`, after which reading can go on."""
        return map(only_message, self)


class Subscription(AnySubscription, Items):
    """Messages in each topic's order, with notices of whatever was missed in their places."""


class Player(AnyPlayer, Items):
    """A replay in real time, which any thread may pause, resume and seek."""
