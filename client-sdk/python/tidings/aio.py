"""The same for asyncio. Whatever would block is awaited; each name is documented at its twin in `tidings`.

    async with tidings.aio.connect() as client, client.subscribe("alarms/**") as alarms:
        async for item in alarms:
            print(item)

A task that is cancelled while it waits for an item loses none.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from . import info
from ._admin import AnyAdmin
from ._client import AnyClient, AnyTransaction, connecting, discovering, leaving
from ._errors import Closed
from ._items import Notice
from ._keys import AnyKeys
from ._streams import ENDED, AnyLargeMessage, AnyPlayer, AnyRequest, AnyStream, AnySubscription, only_message
from ._tidings import Message, Operation
from ._waiting import Awaiting, complete
from .options import Connecting, Duration, File, Receiving, Replaying, Route, Serving, Subscribing, Texts, Timed

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = [
    "Admin",
    "Client",
    "Item",
    "Keys",
    "LargeMessage",
    "Opening",
    "Player",
    "Request",
    "Stream",
    "Subscription",
    "Transaction",
    "connect",
    "discover",
]

T = TypeVar("T")
Opened = TypeVar("Opened", bound=AbstractAsyncContextManager[Any])


class Opening(Coroutine[Any, Any, Opened]):
    """Await it, or use it in `async with`, which also closes what it opens."""

    def __init__(self, work: Operation[T], wrap: Callable[[T], Opened]) -> None:
        async def opening() -> Opened:
            return wrap(await complete(work))

        self._coroutine = opening()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> Opened:
        self._opened = await self._coroutine
        return self._opened

    async def __aexit__(self, *exception: Any) -> None:
        await self._opened.__aexit__(*exception)


def connect(url: Texts | None = None, **options: Unpack[Connecting]) -> Opening[Client]:
    return Opening(connecting(url, options), Client)


async def discover(url: Texts | None = None, **options: Unpack[Route]) -> list[info.Candidate]:
    return await complete(discovering(url, options))


class Client(AnyClient, Awaiting):
    """It is bound to no event loop, and tasks may share it."""

    def subscribe(self, pattern: str, **options: Unpack[Subscribing]) -> Opening[Subscription]:
        return Opening(self._native.subscribe(pattern, options), lambda it: Subscription(self._native, it))

    def replay(self, pattern: str, **options: Unpack[Replaying]) -> Opening[Subscription]:
        return Opening(self._native.replay(pattern, options), lambda it: Subscription(self._native, it))

    def play(self, patterns: Texts, **options: Unpack[Replaying]) -> Opening[Player]:
        return Opening(self._native.play(patterns, options), lambda it: Player(self._native, it))

    def serve(self, pattern: str, **options: Unpack[Serving]) -> Opening[Stream[Request]]:
        return Opening(self._native.serve(pattern, options), lambda it: Stream(self._native, it))

    def receive_files(self, pattern: str, out: File, **options: Unpack[Receiving]) -> Opening[Stream[Path]]:
        return Opening(self._native.receive_files(pattern, out, options), lambda it: Stream(self._native, it))

    async def get_item(self, id: str, topic: str | None = None, **options: Unpack[Timed]) -> Message | LargeMessage:
        item = await complete(self._native.get_item(id, topic, options))
        return item if isinstance(item, Message) else LargeMessage(self._native, item)

    def transaction(self) -> Transaction:
        return Transaction(self._native)

    @property
    def admin(self) -> Admin:
        return Admin(self._native)

    @property
    def keys(self) -> Keys:
        return Keys(self._native)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, cause: BaseException | None, trace: object) -> None:
        with leaving(cause) as timeout:
            await self.close(timeout)


class Admin(AnyAdmin, Awaiting):
    pass


class Keys(AnyKeys, Awaiting):
    pass


class Transaction(AnyTransaction, Awaiting):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, cause: BaseException | None, trace: object) -> None:
        if cause is not None:
            self.abort()
        elif self._native.open:
            await self.commit()


class Request(AnyRequest, Awaiting):
    pass


class LargeMessage(AnyLargeMessage, Awaiting):
    def chunks(self, offset: int = 0) -> Stream[bytes]:
        return Stream(self._client, self._native.chunks(offset))


class Stream(AnyStream, Awaiting, Generic[T]):
    _large, _request = LargeMessage, Request

    async def receive(self, timeout: Duration | None = None) -> T:
        if (native := await complete(self._native.next(timeout))) is None:
            raise Closed(ENDED)
        item: T = self._wrap(native)
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if (native := await complete(self._native.next())) is None:
            raise StopAsyncIteration
        item: T = self._wrap(native)
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, cause: BaseException | None, trace: object) -> None:
        with leaving(cause) as timeout:
            await self.close(timeout)


Item: TypeAlias = Message | LargeMessage | Notice


class Items(Stream[Item]):
    def messages(self) -> AsyncIterator[Message]:
        return _Messages(self)


class _Messages(AsyncIterator[Message]):
    """No generator, since an exception or a cancellation would end that."""

    def __init__(self, items: Items) -> None:
        self._items = items

    async def __anext__(self) -> Message:
        return only_message(await anext(self._items))


class Subscription(AnySubscription, Items):
    pass


class Player(AnyPlayer, Items):
    pass
