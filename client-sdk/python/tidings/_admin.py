"""The admin API, for both ways of waiting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _tidings, info
from ._tidings import Operation
from ._waiting import operation
from .options import Bridge, DurableChanges, NewDurable, NewWebhook, Position, Range, TopicSettings, WebhookChanges

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AnyAdmin:
    def __init__(self, client: _tidings.Client) -> None:
        self._client = client

    def _ask(self, order: str, /, **arguments: object) -> Operation[Any]:
        return self._client.admin(order, arguments)

    @operation
    def create_topic(self, name: str, **settings: Unpack[TopicSettings]) -> Operation[info.Topic]:
        """Makes a topic. Only needed for other settings than the broker's defaults: a first publish makes one too."""
        return self._ask("create_topic", name=name, **settings)

    @operation
    def set_topic(self, name: str, **settings: Unpack[TopicSettings]) -> Operation[info.Topic]:
        """Changes the settings that are given."""
        return self._ask("set_topic", name=name, **settings)

    @operation
    def delete_topic(self, name: str) -> Operation[None]:
        """Deletes a topic with all its messages."""
        return self._ask("delete_topic", name=name)

    @operation
    def topic(self, name: str) -> Operation[info.Topic]:
        """One topic."""
        return self._ask("topic", name=name)

    @operation
    def topics(self, text: str = "", *, regex: str = "", hidden: bool = False) -> Operation[list[info.Topic]]:
        """Those with `text` in their name, description or schema, and a match of `regex` in the first two."""
        return self._ask("topics", text=text, regex=regex, hidden=hidden)

    @operation
    def schema(self, topic: str, version: int | None = None) -> Operation[dict[str, str]]:
        """The XSDs, by name, of one version of a topic's schema or of the version in force."""
        return self._ask("schema", name=topic, version=version)

    @operation
    def create_durable(self, name: str, pattern: str, **options: Unpack[NewDurable]) -> Operation[info.Durable]:
        """Makes a durable, which keeps its messages from then on."""
        return self._ask("create_durable", name=name, pattern=pattern, **options)

    @operation
    def set_durable(self, name: str, **changes: Unpack[DurableChanges]) -> Operation[info.Durable]:
        """Changes what is given; any filter replaces them all. The cursor stays where it is."""
        return self._ask("set_durable", name=name, **changes)

    @operation
    def seek_durable(self, name: str, to: Position, *, dry_run: bool = False) -> Operation[list[info.Move]]:
        """Moves a durable's cursor, even under a connected consumer."""
        return self._ask("seek_durable", name=name, to=to, dry_run=dry_run)

    @operation
    def delete_durable(self, name: str) -> Operation[None]:
        """Deletes a durable. Its consumers end with an error."""
        return self._ask("delete_durable", name=name)

    @operation
    def durable(self, name: str) -> Operation[info.Durable]:
        """One durable."""
        return self._ask("durable", name=name)

    @operation
    def durables(self) -> Operation[list[info.Durable]]:
        """Every durable."""
        return self._ask("durables")

    @operation
    def resend(self, pattern: str, *, deliver_to: int | str, **options: Unpack[Range]) -> Operation[info.Resent]:
        """Sends a subscription or a durable those messages of a replay that it matches, even if it has had them."""
        return self._ask("resend", pattern=pattern, deliver_to=deliver_to, **options)

    @operation
    def find(self, id: str, topic: str | None = None) -> Operation[info.Found]:
        """Looks for a message in the logs and archives of one topic, or of all."""
        return self._ask("find", id=id, topic=topic)

    @operation
    def client(self, id: int) -> Operation[info.Client]:
        """One client of the broker in use."""
        return self._ask("client", id=id)

    @operation
    def clients(self) -> Operation[list[info.Client]]:
        """The clients of the broker in use."""
        return self._ask("clients")

    @operation
    def kick(self, id: int) -> Operation[None]:
        """Closes a client's connection. One that uses an SDK does not reconnect."""
        return self._ask("kick", id=id)

    @operation
    def subscription(self, id: int) -> Operation[info.Subscription]:
        """One subscription at the broker in use."""
        return self._ask("subscription", id=id)

    @operation
    def subscriptions(self) -> Operation[list[info.Subscription]]:
        """The subscriptions at the broker in use."""
        return self._ask("subscriptions")

    @operation
    def why(
        self, subscription: int | str, *, from_: Position | None = None, id: str | None = None
    ) -> Operation[info.Diagnosis]:
        """Asks why the latest messages, those from a place on, or one, did or did not reach a subscriber."""
        return self._ask("why", subscription=subscription, from_=from_, id=id)

    @operation
    def cloud(self) -> Operation[info.Cloud]:
        """The cloud, as the broker in use sees it."""
        return self._ask("cloud")

    @operation
    def leave_cloud(self, broker: str, *, force: bool = False) -> Operation[None]:
        """Takes a broker out of the cloud. `force` is for one that is gone for good."""
        return self._ask("leave_cloud", name=broker, force=force)

    @operation
    def recover_cloud(self, topic: str | None = None, *, dry_run: bool = False) -> Operation[list[info.Recovery]]:
        """Brings back one topic that has lost its majority, or all that has."""
        return self._ask("recover_cloud", topic=topic, dry_run=dry_run)

    @operation
    def create_webhook(
        self, name: str, pattern: str, to: str, **options: Unpack[NewWebhook]
    ) -> Operation[info.Webhook]:
        """Has messages posted to the URL `to`. Unless you give a `secret`, this answer alone has a generated one."""
        return self._ask("create_webhook", name=name, pattern=pattern, to=to, **options)

    @operation
    def set_webhook(self, name: str, **changes: Unpack[WebhookChanges]) -> Operation[info.Webhook]:
        """Changes what is given; any filter replaces them all. The cursor stays where it is, and a back-off ends."""
        return self._ask("set_webhook", name=name, **changes)

    @operation
    def delete_webhook(self, name: str) -> Operation[None]:
        """Deletes a webhook, with the messages that it has yet to send."""
        return self._ask("delete_webhook", name=name)

    @operation
    def webhook(self, name: str) -> Operation[info.Webhook]:
        """One webhook."""
        return self._ask("webhook", name=name)

    @operation
    def webhooks(self) -> Operation[list[info.Webhook]]:
        """Every webhook that this client may see."""
        return self._ask("webhooks")

    @operation
    def allow_destination(self, url: str) -> Operation[list[str]]:
        """Lets webhooks post to this URL and to the paths below it, and gives all that are allowed."""
        return self._ask("allow_destination", url=url)

    @operation
    def disallow_destination(self, url: str) -> Operation[list[str]]:
        """Takes a URL off that list. Webhooks that needed it keep their messages, and wait."""
        return self._ask("disallow_destination", url=url)

    @operation
    def destinations(self) -> Operation[list[str]]:
        """Where webhooks may post."""
        return self._ask("destinations")

    @operation
    def create_bridge(self, name: str, **definition: Unpack[Bridge]) -> Operation[info.Bridge]:
        """Declares a bridge, which the cloud runs."""
        return self._ask("create_bridge", name=name, **definition)

    @operation
    def set_bridge(self, name: str, **definition: Unpack[Bridge]) -> Operation[info.Bridge]:
        """Replaces a bridge's whole definition. The cursor of one that sends stays where it is."""
        return self._ask("set_bridge", name=name, **definition)

    @operation
    def delete_bridge(self, name: str) -> Operation[None]:
        """Deletes a bridge, with the messages that it has yet to send."""
        return self._ask("delete_bridge", name=name)

    @operation
    def bridge(self, name: str) -> Operation[info.Bridge]:
        """One bridge."""
        return self._ask("bridge", name=name)

    @operation
    def bridges(self) -> Operation[list[info.Bridge]]:
        """Every bridge that this client may see."""
        return self._ask("bridges")
