"""What a subscription yields in the place of messages, and the files that messages carry."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Attachment(NamedTuple):
    """A file that travels with a message. Nothing makes the name of a received one safe to use as a path."""

    name: str
    data: bytes
    content_type: str = "application/octet-stream"


@dataclass(frozen=True)
class Notice:
    """Says that something was, or may have been, missed. `str()` gives a sentence for people."""

    description: str = field(kw_only=True, repr=False, compare=False)

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Gap(Notice):
    """Positions that are gone, both ends included. Those that are skipped without a gap did not match."""

    topic: str
    from_: int
    to: int
    cause: str
    """`retention`, `restart`, `damage`, `deleted`, `recovery`, `lost` or `unread`."""


@dataclass(frozen=True)
class Unevaluated(Notice):
    """A message on which the filters reached no answer, or that a service could not handle."""

    topic: str
    position: int
    reason: str


@dataclass(frozen=True)
class Withheld(Notice):
    """A message that could not be verified or opened. A durable makes a dead letter of it."""

    topic: str
    position: int
    cause: str
    """`forged`, `stripped`, `repeated`, `moved` or `unopened`."""
    reason: str


@dataclass(frozen=True)
class TopicDeleted(Notice):
    """A topic that was being read no longer exists. One made again under its name is read from its start."""

    topic: str | None
    """`None` if it went while a subscription to every topic was away."""
    topic_id: int
