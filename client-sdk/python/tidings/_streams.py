"""What blocking and asyncio streams, and their items, have in common.

Each holds its native client, which closes when nothing does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from . import _tidings
from ._errors import Missed
from ._items import Notice
from ._tidings import Message, Operation
from ._waiting import operation
from .options import Body, Duration, File, Progress, Publishing, Time

if TYPE_CHECKING:
    from typing_extensions import Unpack

ENDED = "the stream has ended"


class AnyStream:
    _large: ClassVar[type[AnyLargeMessage]]
    _request: ClassVar[type[AnyRequest]]

    def __init__(self, client: _tidings.Client, native: _tidings.Stream) -> None:
        self._client, self._native = client, native

    def _wrap(self, item: object) -> Any:
        """The item as it is yielded. A consumer's message keeps the consumer open until it has its verdict."""
        if isinstance(item, Message):
            message = item
        elif isinstance(item, _tidings.Large):
            message = (item := self._large(self._client, item)).envelope
        elif isinstance(item, _tidings.Request):
            message = (item := self._request(self._client, item)).message
        else:
            return item
        if self._native.consumes:
            message._hold(self)
        return item

    @operation
    def close(self, timeout: Duration | None = None) -> Operation[None]:
        """Ends it for all its readers.

        A consumer gives back what it has not yielded, and waits until its verdicts are stored. What has none by then
        comes again.
        """
        return self._native.close(timeout)


class AnySubscription(AnyStream):
    @property
    def cursor(self) -> str:
        """Where it stands, even once it is closed. Store it, and give it as `resume` to get what it has not yielded."""
        return self._native.cursor or ""

    @property
    def id(self) -> int:
        """The number by which operators know it. It changes when the client reconnects."""
        return self._native.id

    @property
    def progress(self) -> tuple[int, int]:
        """Of a replay: how many positions the broker has scanned, and how many there are to scan in all."""
        return self._native.progress

    @property
    def filtered_out(self) -> int:
        """How many messages were downloaded and then did not match, since only this client can read their bodies."""
        return self._native.filtered_out

    @property
    def ways(self) -> dict[str, str]:
        """Over `mcast://`, how each topic comes at the moment: `multicast`, `joining` or `fallback`."""
        return self._native.ways


class AnyPlayer(AnyStream):
    @property
    def paused(self) -> bool:
        """Whether its clock stands still."""
        return self._native.paused

    def pause(self) -> None:
        """Stops the clock. Nothing is yielded until `resume`."""
        self._native.pause(True)

    def resume(self) -> None:
        """Goes on from the very moment at which it was paused."""
        self._native.pause(False)

    @operation
    def seek(self, time: Time) -> Operation[None]:
        """Goes on with the first message at or after a time, forward or back, even after the end."""
        return self._native.seek(time)


class AnyLargeMessage:
    envelope: Message
    """All of the message but its body. Give the verdict on this, once the body is dealt with."""
    size: int
    """The bytes of its body."""

    def __init__(self, client: _tidings.Client, native: _tidings.Large) -> None:
        self._client, self._native = client, native
        self.envelope, self.size = native.envelope, native.size

    @operation
    def save(self, file: File, *, progress: Progress | None = None) -> Operation[None]:
        """Makes its body a file, which appears once it is whole, verified and synced. A later call goes on with it."""
        return self._native.save(file, progress)

    @operation
    def read(self) -> Operation[bytes]:
        """Its whole body, in memory. Look at `size` first."""
        return self._native.read()

    def __repr__(self) -> str:
        return f"<LargeMessage {self.envelope.path} {self.envelope.position}, of {self.size} bytes>"


class AnyRequest:
    message: Message
    """What was asked."""

    def __init__(self, client: _tidings.Client, native: _tidings.Request) -> None:
        self._client, self._native, self.message = client, native, native.message

    @operation
    def reply(self, body: Body, **options: Unpack[Publishing]) -> Operation[None]:
        """Answers and acknowledges it. If the broker refuses the answer, another can still be given."""
        return self._native.reply(body, options)

    @operation
    def fail(self, reason: str) -> Operation[None]:
        """Makes its caller raise `Failed`, and acknowledges it."""
        return self._native.fail(reason)


def only_message(item: Message | Notice | AnyLargeMessage) -> Message:
    if isinstance(item, Message):
        return item
    raise Missed(item)
