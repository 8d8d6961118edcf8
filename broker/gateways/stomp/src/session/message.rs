//! Writes MESSAGE frames. This is the gateway's hottest code.

use std::sync::Arc;

use tidings_core::{Delivered, Delivery, Withheld};
use tidings_trust::Author;
use tidings_wire::{LogName, MessageId, Notes as DeliveryNotes, Priority, Record, Value};

use super::claim::Source;
use super::destination::put_reply_to;
use super::ledger::Tag;
use super::notes::{Loss, LossKind, Notes};
use super::subscriptions::{Role, Subscription};
use super::{Conversation, Extras};
use crate::Options;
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
    pub(super) notes: DeliveryNotes,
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
        let (log, position, notes) = (delivery.log(), message.position, delivery.notes());
        if !notes.resent && self.ledger.as_ref().is_some_and(|ledger| ledger.is_repeat(key, log, position)) {
            return;
        } else if record.is_large() {
            return self.turn_down(key, Withheld::large(&record, log, position), notes.resent, out);
        }
        let source = if notes.resent { Source::None } else { Source::Message(log, position) };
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
        put_start(self.options, version, record.path(), subscription, out);
        out.extend_from_slice(b"\ncontent-length:");
        put_number(record.body().len(), out);
        let id_at = stamp.put(record, version, out);
        if subscription.role == Role::Consumer
            && let Some(ledger) = &mut self.ledger
        {
            ledger.note_frame(tag, source, version.as_echoed(&out[id_at..]));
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
            tag.put(out);
        }
        if let Some(content_type) = record.content_type() {
            out.extend_from_slice(b"\ncontent-type:");
            version.put_text(content_type, out);
        }
        out.push(b'\n');
        if subscription.has_notes {
            subscription.has_notes = false;
            take_notes(&mut self.extras, key).put_headers(version, out);
        }
        if let Some(author) = &stamp.author {
            put_author(author, version, out);
        }
        put_publishers_headers(record, is_late.is_some(), self.options, version, out);
        out.push(b'\n');
        out.extend_from_slice(record.body());
        out.push(0);
    }

    /// Tells a subscription of a loss, which is acknowledged once that has been written.
    pub(super) fn report(&mut self, key: u64, log: LogName, loss: Loss, reason: &str, out: &mut Vec<u8>) {
        if self.subscriptions.get_mut(key).is_some_and(|found| found.role != Role::Leaving) {
            let can_wait = self.ledger.as_mut().is_none_or(|ledger| ledger.note_loss(key, log, loss.to));
            // There may never be a next message, if all that it selects is sealed.
            let can_wait = can_wait && loss.kind != LossKind::Sealed;
            self.tell(key, loss, reason, can_wait, out);
        }
    }

    /// With the subscription's next message if it can wait for that, unless the client asked to be told at once.
    pub(super) fn tell(&mut self, key: u64, loss: Loss, reason: &str, can_wait: bool, out: &mut Vec<u8>) {
        let Some(subscription) = self.subscriptions.get_mut(key).filter(|found| found.role != Role::Leaving) else {
            return;
        };
        subscription.has_notes = can_wait && !subscription.wants_notices;
        if subscription.has_notes {
            return self.extras.get_or_insert_default().notes.entry(key).or_default().add(loss);
        }
        put_start(self.options, self.version, &loss.topic, subscription, out);
        self.serial += 1;
        let (tag, id) = (Tag { serial: self.serial, key }, format!("notice-{}", self.serial));
        if let Some(ledger) = &mut self.ledger {
            ledger.note_frame(tag, Source::None, id.as_bytes());
        }
        if subscription.is_acknowledged {
            out.extend_from_slice(b"\nack:");
            tag.put(out);
        }
        out.extend_from_slice(format!("\ncontent-length:0\nmessage-id:{id}\n").as_bytes());
        let mut notes = take_notes(&mut self.extras, key);
        notes.add(loss);
        notes.put_headers(self.version, out);
        self.version.put_header("tidings-notice", reason, out);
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
fn put_publishers_headers(
    record: &Record<'_>,
    is_shaped: bool,
    options: &Options,
    version: Version,
    out: &mut Vec<u8>,
) {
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
        put_reply_to(path, options, version, out);
    }
    if !record.attachments().is_empty() {
        put_numbered("tidings-attachments:", record.attachments().count(), out);
    }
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
        match value {
            _ if is_hidden => {}
            Value::Untyped(text) | Value::String(text) => version.put_header(name, text, out),
            Value::Integer(number) => version.put_header(name, itoa::Buffer::new().format(number), out),
            Value::Boolean(truth) => version.put_header(name, if truth { "true" } else { "false" }, out),
            other => put_displayed(name, other, version, out),
        }
    }
}

/// Leaves its last line open.
#[inline]
fn put_start(options: &Options, version: Version, path: &str, subscription: &Subscription, out: &mut Vec<u8>) {
    out.extend_from_slice(b"MESSAGE\ndestination:");
    out.extend_from_slice(subscription.prefix());
    // A temporary queue's prefix is all of its destination.
    if !path.starts_with('$') {
        options.put_name(path, version, out);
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

fn put_displayed(name: &str, value: Value<'_>, version: Version, out: &mut Vec<u8>) {
    use std::io::Write;
    // The longest float takes 24 bytes.
    let mut digits = std::io::Cursor::new([0; 32]);
    match write!(digits, "{value}").map(|()| str::from_utf8(&digits.get_ref()[..digits.position() as usize])) {
        Ok(Ok(text)) => version.put_header(name, text, out),
        _ => version.put_header(name, &value.to_string(), out),
    }
}

#[cold]
fn take_notes(extras: &mut Option<Box<Extras>>, key: u64) -> Notes {
    extras.as_mut().and_then(|extras| extras.notes.remove(&key)).unwrap_or_default()
}

#[inline]
fn is_the_brokers(name: &str) -> bool {
    name.starts_with("tidings-")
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
