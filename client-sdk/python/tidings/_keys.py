"""Orders to the key management center, for both ways of waiting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _tidings, info
from ._tidings import Operation
from ._waiting import operation
from .options import Duration, File, Terms, Texts, Time

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AnyKeys:
    def __init__(self, client: _tidings.Client) -> None:
        self._client = client

    def _ask(self, order: str, /, **arguments: object) -> Operation[Any]:
        return self._client.keys(order, arguments)

    @operation
    def whoami(self) -> Operation[info.Profile]:
        """Who this client is, and what it may do."""
        return self._ask("whoami")

    @operation
    def new_identity(self, name: str, out: File, *, broker: bool = False) -> Operation[None]:
        """Makes and enrols an identity. Its file `out` must not exist, and only its owner can read it."""
        return self._ask("new_identity", name=name, out=out, broker=broker)

    @operation
    def invite(
        self, name: str, out: File, *, broker: bool = False, until: Time | Duration | None = None
    ) -> Operation[None]:
        """Writes an invitation, with which somebody can become `name` once, by default within 7 days."""
        return self._ask("invite", name=name, out=out, broker=broker, until=until)

    @operation
    def accept(self, out: File) -> Operation[None]:
        """For a client that has an invitation as its `identity`: makes and enrols the identity."""
        return self._ask("accept", out=out)

    @operation
    def enrol(self, name: str, public: str, *, broker: bool = False) -> Operation[None]:
        """Enrols the identity with this public half."""
        return self._ask("enrol", name=name, public=public, broker=broker)

    @operation
    def revoke_identity(self, name: str) -> Operation[None]:
        """Ends an identity for good, with its grants and tokens; or withdraws an invitation."""
        return self._ask("revoke_identity", name=name)

    @operation
    def set_quota(
        self, name: str, *, connections: int | None = None, subscriptions: int | None = None, rate: int | None = None
    ) -> Operation[None]:
        """Changes those limits of an identity that are given."""
        return self._ask("set_quota", name=name, connections=connections, subscriptions=subscriptions, rate=rate)

    @operation
    def identities(self) -> Operation[list[info.Identity]]:
        """The identities and the open invitations. Whoever is no admin gets only itself."""
        return self._ask("identities")

    @operation
    def new_token(self, name: str | None = None, *, until: Time | Duration | None = None) -> Operation[info.NewToken]:
        """Makes a password that stands for an identity at the gateways; without a name, for this one."""
        return self._ask("new_token", name=name, until=until)

    @operation
    def revoke_token(self, id: int) -> Operation[None]:
        """Ends a token."""
        return self._ask("revoke_token", id=id)

    @operation
    def tokens(self) -> Operation[list[info.Token]]:
        """The tokens, without their secrets."""
        return self._ask("tokens")

    @operation
    def grant(self, holder: str, pattern: str, **terms: Unpack[Terms]) -> Operation[None]:
        """Adds rights to any grant with the same holder and pattern, whose cap and end it replaces."""
        return self._ask("grant", name=holder, pattern=pattern, **terms)

    @operation
    def set_grant(self, holder: str, pattern: str, **terms: Unpack[Terms]) -> Operation[None]:
        """Replaces any grant with the same holder and pattern. With no rights, it ends that one grant."""
        return self._ask("set_grant", name=holder, pattern=pattern, **terms)

    @operation
    def revoke(self, holder: str, pattern: str) -> Operation[None]:
        """Ends the holder's grants that lie within the pattern."""
        return self._ask("revoke", name=holder, pattern=pattern)

    @operation
    def grants(self, holder: str | None = None) -> Operation[list[info.Grant]]:
        """Of one holder or of all: the grants that are this client's, its teams', or its to manage."""
        return self._ask("grants", name=holder)

    @operation
    def ask_access(self, pattern: str, *, why: str = "", **terms: Unpack[Terms]) -> Operation[int]:
        """Asks the admins for a grant, and gives the request's id."""
        return self._ask("ask_access", pattern=pattern, why=why, **terms)

    @operation
    def requests(self) -> Operation[list[info.AccessRequest]]:
        """The open requests for access that are this client's, or its to approve."""
        return self._ask("requests")

    @operation
    def approve(self, id: int) -> Operation[None]:
        """Grants what a request asks for."""
        return self._ask("approve", id=id)

    @operation
    def reject(self, id: int, why: str = "") -> Operation[None]:
        """Turns a request down. Whoever made it may withdraw it so."""
        return self._ask("reject", id=id, why=why)

    @operation
    def add_to_team(self, team: str, members: Texts) -> Operation[None]:
        """Adds identities to a team, which is made if it is new."""
        return self._ask("add_to_team", name=team, members=members)

    @operation
    def remove_from_team(self, team: str, members: Texts) -> Operation[None]:
        """Takes identities out of a team."""
        return self._ask("remove_from_team", name=team, members=members)

    @operation
    def delete_team(self, team: str) -> Operation[None]:
        """Deletes a team with its grants."""
        return self._ask("delete_team", name=team)

    @operation
    def teams(self) -> Operation[list[info.Team]]:
        """The teams. Whoever is no admin gets its own."""
        return self._ask("teams")

    @operation
    def topic_keys(self, topic: str | None = None) -> Operation[list[info.TopicKeys]]:
        """Of one topic or of all: the keys that this client holds or manages, without the secrets."""
        return self._ask("topic_keys", name=topic)

    @operation
    def rotate(self, topic: str) -> Operation[int]:
        """Begins a new key epoch, and gives its number."""
        return self._ask("rotate", name=topic)

    @operation
    def forget(self, topic: str, *, before: int) -> Operation[None]:
        """Destroys the keys of the epochs before this one, for good."""
        return self._ask("forget", name=topic, before=before)

    @operation
    def audit(self, after: int | None = None) -> Operation[list[info.AuditRecord]]:
        """One page of the audit log's records whose ids come after `after`. It is empty when there are no more."""
        return self._ask("audit", after=after)
