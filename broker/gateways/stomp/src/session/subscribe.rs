//! SUBSCRIBE and UNSUBSCRIBE.

use tidings_core::Shaping;
use tidings_gateway::{Mode, STARTS, durable_name, excerpt, read_selector, read_start};
use tidings_wire::{Code, Consumer, Refusal, Selection, Start};

use super::Conversation;
use super::destination::{Destination, queue_prefix, unusable};
use super::receipts::Asker;
use super::requests::{Errand, missing, unknown};
use super::subscriptions::Role;
use crate::codec::{Frame, Version};

/// How the clients of ActiveMQ (with its old misspelling) and of Artemis name a durable subscription.
const DURABLE_NAMES: [&str; 4] =
    ["activemq.subscriptionName", "activemq.subcriptionName", "durable-subscription-name", "durable-subscriber-name"];

/// Other brokers' options that it would be wrong to ignore, and what to do instead.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("activemq.noLocal", "no-local is not supported; mark your messages with a header, and select on it"),
    ("no-local", "no-local is not supported; mark your messages with a header, and select on it"),
    ("browser", "browsing is not supported; subscribe to /topic/ and the same name, with from:start"),
    ("activemq.exclusive", "exclusive consumers are not supported; use a durable subscription, which has only one"),
];

/// Unacknowledged messages that a consumer gets unless it says otherwise. It is what ActiveMQ gives a queue's.
const PREFETCH: u32 = 1000;

impl Conversation<'_> {
    pub(super) fn subscribe(&mut self, frame: &Frame<'_>) -> Result<Option<Errand>, Refusal> {
        if let Some((_, cause)) = UNSUPPORTED.iter().find(|(header, _)| is_set(frame, header)) {
            return Err(Refusal::bad_request(cause));
        }
        let destination = frame.header("destination").ok_or_else(|| missing("SUBSCRIBE", "destination"))?;
        let id = frame.header("id");
        if id.is_none() && self.version > Version::V1_0 {
            return Err(missing("SUBSCRIBE", "id"));
        }
        let mode = match frame.header("ack").unwrap_or("auto") {
            "auto" => Mode::Auto,
            "client" => Mode::Cumulative,
            "client-individual" => Mode::Individual,
            other => return Err(unknown("ack", other, "auto, client or client-individual")),
        };

        let shaping = Shaping::read(|name| frame.header(name))?.map(Box::new);
        let (key, mut selection) = self.add_subscription(frame, id, destination, shaping.is_some())?;
        let mut role = Role::Reader;
        if let Some(selection) = selection.as_mut().filter(|selection| selection.consumer.is_some()) {
            role = Role::Consumer;
            self.consumers.get_or_insert_default().open(key, selection, shaping.as_deref(), mode);
        }
        if let Some(subscription) = self.subscriptions.get_mut(key) {
            subscription.role = role;
            subscription.is_acknowledged = mode != Mode::Auto && self.version >= Version::V1_2;
            subscription.wants_notices = is_set(frame, "tidings-notices");
        }
        if selection.is_none() {
            self.subscribing(key, frame.header("receipt"));
        }
        Ok(selection.map(|selection| Errand::Subscribe { key, selection, shaping }))
    }

    /// Returns its key, and what to ask of the core unless that has been asked already.
    fn add_subscription(
        &mut self,
        frame: &Frame<'_>,
        id: Option<&str>,
        destination: &str,
        is_shaped: bool,
    ) -> Result<(u64, Option<Box<Selection>>), Refusal> {
        let filters = read_selector(frame.header("selector").unwrap_or_default())?;
        let mut scratch = String::new();
        let target = Destination::read(destination, self.naming, &mut scratch)?;
        let (selection, prefix) = match (target, self.named_durable(frame)?) {
            (Destination::Topic(_), None) if is_set(frame, "durable") => {
                return Err(Refusal::bad_request(
                    "a durable subscription needs a name; give activemq.subscriptionName",
                ));
            }
            (Destination::Topic(pattern), None) => (Selection::new(pattern).filtered(filters), None),
            (Destination::Topic(pattern), Some(name)) => {
                let consumer = Consumer::durable(name).change_filter().in_flight(prefetch(frame)?);
                (Selection::new(pattern).filtered(filters).consumed_by(consumer), None)
            }
            (_, Some(_)) => return Err(unusable(destination, "only a /topic/ has durable subscriptions by name")),
            (Destination::Queue(queue), None) => {
                (queue.selection(self.identity(), filters, prefetch(frame)?)?, Some(queue_prefix(destination, queue)))
            }
            (Destination::Temporary, None) if is_shaped => {
                return Err(unusable(destination, "a temporary queue takes no services; leave their headers out"));
            }
            (Destination::Temporary, None) if filters.is_empty() => return self.subscribe_temporary(id, destination),
            (Destination::Temporary, None) => {
                return Err(unusable(
                    destination,
                    "a temporary queue takes no selector; use one for each kind of reply",
                ));
            }
            (Destination::Remote(_), None) => {
                return Err(unusable(
                    destination,
                    "only its owner can subscribe to it; use a /temp-queue/ of your own",
                ));
            }
        };
        let selection = selection.starting(frame.header("from").map_or(Ok(Start::Now), start)?);
        let key = self.subscriptions.add(id, destination, prefix, self.version)?;
        Ok((key, Some(Box::new(selection))))
    }

    fn subscribe_temporary(
        &mut self,
        id: Option<&str>,
        destination: &str,
    ) -> Result<(u64, Option<Box<Selection>>), Refusal> {
        match self.extras.as_mut().and_then(|extras| extras.temporaries.get_mut(destination)) {
            None => self.open_temporary(destination, id, true).map(|(key, selection)| (key, Some(selection))),
            Some(temporary) if temporary.is_subscribed => {
                Err(unusable(destination, "it has a subscription already; unsubscribe first, or use another name"))
            }
            Some(temporary) => {
                temporary.is_subscribed = true;
                self.subscriptions.rename(temporary.key, id, self.version)?;
                Ok((temporary.key, None))
            }
        }
    }

    /// The core took an [`Errand::Subscribe`]. A faulty one must not get as far as being owed a receipt.
    pub(crate) fn subscribing(&mut self, key: u64, receipt: Option<&str>) {
        if let Some(id) = receipt {
            self.receipts.owe(id, Asker::Subscribe(key));
        }
    }

    pub(super) fn unsubscribe(&mut self, frame: &Frame<'_>) -> Result<Errand, Refusal> {
        let delete = self.named_durable(frame)?;
        let (name, mut keys) = match (frame.header("id"), frame.header("destination")) {
            (Some(id), _) => (id, self.subscriptions.find(id, self.version).into_iter().collect()),
            // Others on the same destination are not what a client that names a durable means.
            (None, _) if delete.is_some() => ("", Vec::new()),
            (None, Some(destination)) if self.version == Version::V1_0 => {
                (destination, self.subscriptions.find_by_destination(destination))
            }
            (None, _) => return Err(missing("UNSUBSCRIBE", "id")),
        };
        if let Some(doomed) = &delete {
            let all = self.consumers.iter().flat_map(|consumers| consumers.iter());
            keys.extend(all.filter(|(_, durable)| durable == doomed).map(|(key, _)| key));
            keys.dedup();
        } else if keys.is_empty() {
            let cause = format!("this connection has no subscription {}; name it as SUBSCRIBE did", excerpt(name));
            return Err(Refusal::new(Code::NotFound, cause));
        }
        keys.iter().for_each(|&key| self.forget(key));
        Ok(Errand::Unsubscribe { keys, delete })
    }

    /// From here on, the subscription's events are ignored.
    pub(super) fn forget(&mut self, key: u64) {
        self.subscriptions.remove(key);
        if let Some(extras) = &mut self.extras {
            extras.losses.remove(&key);
            extras.temporaries.retain(|_, temporary| temporary.key != key);
        }
    }

    fn named_durable(&self, frame: &Frame<'_>) -> Result<Option<String>, Refusal> {
        let Some(name) = DURABLE_NAMES.into_iter().find_map(|header| frame.header(header)) else { return Ok(None) };
        let Some(client) = self.extras.as_ref().and_then(|extras| extras.names.client_id.as_ref()) else {
            return Err(Refusal::bad_request(
                "a durable subscription belongs to a client; give the header client-id on CONNECT",
            ));
        };
        durable_name(client, name).map(Some)
    }
}

fn prefetch(frame: &Frame<'_>) -> Result<u32, Refusal> {
    // To ActiveMQ 0 means none in advance, and to RabbitMQ no limit.
    for (header, for_zero) in [("activemq.prefetchSize", 1), ("prefetch-count", Consumer::MOST_IN_FLIGHT)] {
        if let Some(text) = frame.header(header) {
            return match text.trim().parse::<u64>() {
                Ok(0) => Ok(for_zero),
                Ok(count) => Ok(count.min(Consumer::MOST_IN_FLIGHT.into()) as u32),
                Err(_) => Err(unknown(header, text, "a number of messages")),
            };
        }
    }
    Ok(PREFETCH)
}

fn start(text: &str) -> Result<Start, Refusal> {
    read_start(text).ok_or_else(|| unknown("from", text, STARTS))
}

fn is_set(frame: &Frame<'_>, name: &str) -> bool {
    frame.header(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
