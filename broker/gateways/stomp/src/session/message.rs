//! Writes MESSAGE frames. This is the gateway's hottest code.

use std::sync::Arc;

use tidings_core::{Delivered, Delivery, Withheld};
use tidings_gateway::{Loss, LossKind, Losses, Naming, Source, TYPES_HEADER, Tag, TypeList, is_reserved};
use tidings_trust::Author;
use tidings_wire::{MessageId, Notes, Priority, Record};

use super::destination::{put_name, put_reply_to};
use super::subscriptions::{Role, Subscription};
use super::tag::put_tag;
use super::{Conversation, Extras};
use crate::codec::Version;

/// The text that a run of messages from one publisher shares: their author, their time, and the start of their ids.
pub(crate) struct Stamp {
    /// Only a signed message has one.
    pub(crate) author: Option<Arc<Author>>,
    /// The event time in microseconds, and the producer.
    source: Option<(i64, u64)>,
    text: Vec<u8>,
    /// Where the producer begins in `text`.
    producer_at: usize,
}

impl Stamp {
    pub(crate) fn new() -> Self {
        Self { author: None, source: None, text: Vec::new(), producer_at: 0 }
    }

    /// Ends with the id, and returns where that begins in `out`.
    #[inline]
    fn put(&mut self, record: &Record<'_>, version: Version, out: &mut Vec<u8>) -> usize {
        let (time, id) = (record.time().as_micros(), record.id());
        let producer = if let MessageId::Generated { producer, .. } = id { producer } else { 0 };
        if self.source != Some((time, producer)) {
            self.renew(time, producer);
        }
        let id_at = out.len() + self.producer_at;
        match id {
            MessageId::Generated { sequence, .. } => {
                out.extend_from_slice(&self.text);
                put_number(sequence, out);
            }
            MessageId::Given(id) => {
                out.extend_from_slice(&self.text[..self.producer_at]);
                version.put_text(id, out);
            }
        }
        id_at
    }

    fn renew(&mut self, time: i64, producer: u64) {
        self.source = Some((time, producer));
        self.text.clear();
        self.text.reserve(64);
        self.text.extend_from_slice(b"\ntimestamp:");
        put_number(time.div_euclid(1000), &mut self.text);
        self.text.extend_from_slice(b"\nmessage-id:");
        self.producer_at = self.text.len();
        self.text.extend((0..16).rev().map(|digit| b"0123456789abcdef"[(producer >> (4 * digit)) as usize % 16]));
        self.text.push(b'-');
    }
}

/// What a MESSAGE says besides its record.
pub(super) struct Heading {
    pub(super) key: u64,
    pub(super) position: u64,
    pub(super) notes: Notes,
    pub(super) source: Source,
    /// Only services say, and without them `late` is a header like any other.
    pub(super) is_late: Option<bool>,
}

impl Conversation<'_> {
    /// Appends the MESSAGE, unless its subscription has ended.
    pub(crate) fn deliver(
        &mut self,
        message: Delivered<'_>,
        delivery: &Delivery,
        stamp: &mut Stamp,
        out: &mut Vec<u8>,
    ) {
        let (Some(key), Ok(record)) = (self.key_of(message.key), message.record()) else { return };
        let (position, notes) = (message.position, delivery.notes());
        if self.consumers.as_ref().is_some_and(|consumers| consumers.is_repeat(key, delivery, position)) {
            return;
        } else if record.is_large() {
            return self.turn_down(key, Withheld::large(&record, delivery.log(), position), notes.resent, out);
        }
        let source = Source::of(delivery, position);
        self.put_message(Heading { key, position, notes, source, is_late: None }, &record, stamp, out);
    }

    #[inline(always)]
    pub(super) fn put_message(&mut self, heading: Heading, record: &Record<'_>, stamp: &mut Stamp, out: &mut Vec<u8>) {
        let Heading { key, position, notes, source, is_late } = heading;
        let Some(subscription) = self.subscriptions.get_mut(key).filter(|found| found.role != Role::Leaving) else {
            return;
        };
        self.serial += 1;
        let (version, tag) = (self.version, Tag { serial: self.serial, key });
        put_start(self.naming, version, record.path(), subscription, out);
        out.extend_from_slice(b"\ncontent-length:");
        put_number(record.body().len(), out);
        let id_at = stamp.put(record, version, out);
        if subscription.role == Role::Consumer
            && let Some(consumers) = &mut self.consumers
        {
            consumers.enter_named(tag, source, version.as_echoed(&out[id_at..]));
            out.extend_from_slice(b"\ndelivery-count:");
            put_number(u32::from(notes.earlier_deliveries) + 1, out);
        }
        if notes.is_redelivered() {
            out.extend_from_slice(b"\nredelivered:true");
        }
        if is_late == Some(true) {
            out.extend_from_slice(b"\nlate:true");
        }
        out.extend_from_slice(b"\nposition:");
        put_number(position, out);
        if subscription.is_acknowledged {
            out.extend_from_slice(b"\nack:");
            put_tag(tag, out);
        }
        if let Some(content_type) = record.content_type() {
            out.extend_from_slice(b"\ncontent-type:");
            version.put_text(content_type, out);
        }
        out.push(b'\n');
        if subscription.has_losses {
            subscription.has_losses = false;
            put_losses(&take_losses(&mut self.extras, key), version, out);
        }
        if let Some(author) = &stamp.author {
            put_author(author, version, out);
        }
        put_publishers_headers(record, is_late.is_some(), self.naming, version, out);
        out.push(b'\n');
        out.extend_from_slice(record.body());
        out.push(0);
    }

    /// Tells a subscription of a loss, which is acknowledged once that has been written.
    ///
    /// It goes with the next message if it can wait for that, unless the client asked to be told at once.
    pub(super) fn tell(&mut self, key: u64, loss: Loss, out: &mut Vec<u8>) {
        let Some(subscription) = self.subscriptions.get_mut(key).filter(|found| found.role != Role::Leaving) else {
            return;
        };
        let has_room = self.consumers.as_mut().is_none_or(|consumers| consumers.note_loss(key, &loss));
        // There may never be a next message, if all that it selects is sealed. And only a MESSAGE of its own can give a
        // large one's size and the remedy.
        let can_wait = has_room && !matches!(loss.kind, LossKind::Sealed | LossKind::Large);
        subscription.has_losses = can_wait && !subscription.wants_notices;
        if subscription.has_losses {
            return self.extras.get_or_insert_default().losses.entry(key).or_default().add(loss);
        }
        put_start(self.naming, self.version, &loss.topic, subscription, out);
        self.serial += 1;
        let (tag, id) = (Tag { serial: self.serial, key }, format!("notice-{}", self.serial));
        if let Some(consumers) = &mut self.consumers {
            consumers.enter_named(tag, Source::None, id.as_bytes());
        }
        if subscription.is_acknowledged {
            out.extend_from_slice(b"\nack:");
            put_tag(tag, out);
        }
        out.extend_from_slice(format!("\ncontent-length:0\nmessage-id:{id}\n").as_bytes());
        let (mut losses, reason) = (take_losses(&mut self.extras, key), loss.reason.clone());
        losses.add(loss);
        put_losses(&losses, self.version, out);
        self.version.put_header("tidings-notice", &reason, out);
        out.extend_from_slice(b"\n\0");
    }
}

fn put_author(author: &Author, version: Version, out: &mut Vec<u8>) {
    version.put_header("publisher", &author.name, out);
    if let Some(broker) = &author.vouched_by {
        version.put_header("vouched-by", broker, out);
    }
}

/// The record's optional fields, and then its headers. A field hides a header of its name.
#[inline]
fn put_publishers_headers(record: &Record<'_>, is_shaped: bool, naming: &Naming, version: Version, out: &mut Vec<u8>) {
    let priority = Some(record.priority()).filter(|&priority| priority != Priority::NORMAL);
    let (expiry, parent, reply_to) = (record.expiry(), record.parent(), record.reply_to());
    if let Some(priority) = priority {
        put_numbered("priority:", priority.level(), out);
    }
    if let Some(expiry) = expiry {
        // 0 would mean never.
        put_numbered("expires:", (expiry.as_micros() / 1000).max(1), out);
    }
    if let Some(parent) = parent {
        version.put_header("parent-id", parent, out);
    }
    if let Some(path) = reply_to {
        put_reply_to(path, naming, version, out);
    }
    if !record.attachments().is_empty() {
        put_numbered("tidings-attachments:", record.attachments().count(), out);
    }
    let mut types = TypeList::default();
    for (name, value) in record.headers() {
        // Some clients keep the last of two headers, and some trim names.
        let is_hidden = match name.trim_matches(|c: char| c <= ' ' || c.is_whitespace()) {
            "priority" => priority.is_some(),
            "expires" => expiry.is_some(),
            "parent-id" => parent.is_some(),
            "reply-to" => reply_to.is_some(),
            "late" => is_shaped,
            name => is_the_brokers(name),
        };
        if !is_hidden {
            types.show(name, value, |text| version.put_header(name, text, out));
        }
    }
    if let Some(types) = types.text() {
        version.put_header(TYPES_HEADER, types, out);
    }
}

/// Leaves its last line open.
#[inline]
fn put_start(naming: &Naming, version: Version, path: &str, subscription: &Subscription, out: &mut Vec<u8>) {
    out.extend_from_slice(b"MESSAGE\ndestination:");
    out.extend_from_slice(subscription.prefix());
    // A temporary queue's prefix is all of its destination.
    if !path.starts_with('$') {
        put_name(path, naming, version, out);
    }
    if let Some(id) = subscription.id() {
        out.extend_from_slice(b"\nsubscription:");
        out.extend_from_slice(id);
    }
}

#[inline]
fn put_number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn put_numbered(start: &str, number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(start.as_bytes());
    put_number(number, out);
    out.push(b'\n');
}

#[cold]
fn take_losses(extras: &mut Option<Box<Extras>>, key: u64) -> Losses {
    extras.as_mut().and_then(|extras| extras.losses.remove(&key)).unwrap_or_default()
}

fn put_losses(losses: &Losses, version: Version, out: &mut Vec<u8>) {
    losses.headers().for_each(|(name, value)| version.put_header(name, &value, out));
}

#[inline]
fn is_the_brokers(name: &str) -> bool {
    is_reserved(name)
        || matches!(
            name,
            "destination"
                | "subscription"
                | "content-length"
                | "timestamp"
                | "message-id"
                | "position"
                | "ack"
                | "redelivered"
                | "delivery-count"
                | "content-type"
                | "publisher"
                | "vouched-by"
        )
}
