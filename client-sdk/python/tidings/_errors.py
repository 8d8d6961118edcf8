"""What can go wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from ._items import Notice
    from ._streams import AnyLargeMessage

BY_CODE: dict[str, type[Error]] = {}


class Error(Exception):
    """The base of this package's exceptions. An argument of the wrong type or form raises TypeError or ValueError."""

    code: ClassVar[str] = "error"
    """A word for programs. For a refusal it is the broker's."""

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code:
            cls.code, cls.__module__, BY_CODE[code] = code, "tidings", cls


class BadUrl(Error, ValueError, code="bad_url"):
    """A URL cannot be used."""


class Unreachable(Error, ConnectionError, code="unreachable"):
    """No broker could be reached, at first or within `give_up_after`."""


class Interrupted(Error, ConnectionError, code="interrupted"):
    """The connection broke before the answer to a call that cannot be repeated, so its outcome is unknown."""


class Closed(Error, code="closed"):
    """The client was closed, by its owner or by the broker; or the stream or the transaction is over."""


class Forked(Error, RuntimeError, code="forked"):
    """The client belongs to the parent of this process."""


class Timeout(Error, TimeoutError, code="timeout"):
    """The call's `timeout` passed. What it had sent by then may still take effect."""


class NoAnswer(Timeout, code="no_answer"):
    """A request's deadline passed. A provider may still carry it out."""


class Failed(Error, code="failed"):
    """The provider could not carry out a request, or the receiver refuses a file."""


class OutboxError(Error, OSError, code="outbox"):
    """The outbox is full, damaged or in use, or its disk failed."""


class FileError(Error, OSError, code="file"):
    """A file cannot be read or written, or changed while it was being sent."""


class Gone(Error, code="gone"):
    """The fragments of a large message are no longer kept."""


class Corrupt(Error, code="corrupt"):
    """The fragments of a large message fail a checksum or a signature, or cannot be opened."""


class Missed(Error, code="missed"):
    """`messages()` met something other than a whole message, which is in `item`. Reading can go on."""

    def __init__(self, item: Notice | AnyLargeMessage) -> None:
        super().__init__(item)
        self.item = item


class Refused(Error, code="other"):
    """The broker said no, or would have. Nothing was done, unless the message says that a sync failed."""


class ProtocolViolation(Refused, code="protocol"):
    """The peer broke the protocol, or speaks no version that this side does."""


class BadRequest(Refused, ValueError, code="bad_request"):
    """A path, pattern or option makes no sense."""


class BadFilter(Refused, ValueError, code="bad_filter"):
    """A filter does not compile."""


class BadXml(Refused, ValueError, code="bad_xml"):
    """A body that is declared XML is not well-formed. Publish other bodies with `raw=True` or a `content_type`."""


class Invalid(Refused, ValueError, code="invalid"):
    """A body breaks its topic's schema."""


class LimitExceeded(Refused, code="limit"):
    """A configured limit was passed."""


class NotFound(Refused, LookupError, code="not_found"):
    """No such topic, durable, client, subscription, inbox or message."""


class Exists(Refused, code="exists"):
    """The name is taken."""


class Conflict(Refused, code="conflict"):
    """A durable has other filters or another consumer, or a transaction's input is already acknowledged."""


class Full(Refused, code="full"):
    """A durable's backlog fills the topic, or all topics their budget. Trying again later may succeed."""


class OutOfSequence(Refused, code="sequence"):
    """The producer has gone past this message, which is not stored now."""


class NoResponder(Refused, code="no_responder"):
    """Nobody would get this request, or nobody came for this file."""


class StorageFailed(Refused, code="storage"):
    """The broker's disk failed or is full."""


class NotLeader(Refused, code="not_leader"):
    """Another broker orders this topic's changes."""


class NoMajority(Refused, code="no_majority"):
    """Too few of the brokers that hold the topic, or the catalog, can be reached. Trying again later may succeed."""


class Unavailable(Refused, code="unavailable"):
    """The broker is stopping, or a peer fell silent. Trying again later may succeed."""


class Kicked(Refused, code="kicked"):
    """An operator closed the connection."""


class Denied(Refused, code="denied"):
    """The caller has no identity that is in force, or no grant for this."""


class StaleKey(Refused, code="stale_key"):
    """A message is not protected as its topic demands now."""


class Forged(Refused, code="forged"):
    """A signature does not hold."""
