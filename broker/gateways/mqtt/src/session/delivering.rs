//! Turns what waits into packets, as far as the client's window allows.

use std::ops::{ControlFlow, Range};

use tidings_core::Withheld;
use tidings_gateway::{Loss, Losses, Tag, WRITE_BYTES, make_room};
use tidings_services::time::HOST_CLOCK;
use tidings_trust::Author;
use tidings_wire::{LogName, Record, Verdict};

use super::aliases::Alias;
use super::backlog::{Batch, Route, Waiting};
use super::flights::{Awaited, Departure};
use super::{Conversation, Recovered, Urgency};
use crate::codec::{AckKind, Property, Publish, QoS, Version};
use crate::message::{Mark, put_properties};
use crate::names::LOSSES;

/// A cursor that only passes over what does not match is written after so many steps, which is about a minute.
const STEPS_WORTH_SAVING: u8 = 64;

/// What encoding needs besides its output. One serves a whole burst.
#[derive(Default)]
pub(crate) struct Scratch {
    name: String,
    properties: Vec<u8>,
    subscription_ids: Vec<u32>,
}

/// What the subscriptions that want a message ask for together.
#[derive(Clone, Copy)]
struct Audience {
    qos: QoS,
    keeps_retain: bool,
}

/// A message on its way out.
struct Outbound<'a> {
    record: &'a Record<'a>,
    mark: Option<Mark>,
    author: Option<&'a Author>,
    subscription_ids: &'a [u32],
    /// As yet without properties.
    publish: Publish<'a>,
}

impl Conversation<'_> {
    /// Appends what can be sent now, until `out` is enough for one write.
    #[inline]
    pub(crate) fn put_due(&mut self, scratch: &mut Scratch, out: &mut Vec<u8>) {
        if !self.replies.is_empty() {
            out.extend_from_slice(&std::mem::take(&mut self.replies));
        }
        self.receipts.put_due(self.terms.dialect, out);
        if self.subscriptions.owes_answers() && self.subscriptions.put_due(self.terms.dialect, out) {
            self.urgency.raise(Urgency::BeforeWriting);
        }
        while !self.is_mute
            && out.len() < WRITE_BYTES
            && let Some(mut waiting) = self.backlog.pop()
        {
            if self.put_waiting(&mut waiting, scratch, out).is_break() {
                return self.backlog.put_back(waiting);
            }
        }
    }

    /// Appends DISCONNECT, if the broker is the one that ends the connection.
    pub(crate) fn put_last_words(&self, out: &mut Vec<u8>) {
        self.fault.iter().for_each(|fault| self.terms.dialect.put_disconnect(fault, out));
    }

    /// The bytes that the core must count as not yet taken.
    #[inline]
    pub(crate) fn held_size(&self) -> usize {
        self.backlog.size()
    }

    pub(crate) fn rest(&mut self) {
        self.backlog.rest();
    }

    /// Breaks if some of it must wait.
    #[inline]
    fn put_waiting(&mut self, waiting: &mut Waiting, scratch: &mut Scratch, out: &mut Vec<u8>) -> ControlFlow<()> {
        match *waiting {
            Waiting::Messages(ref mut batch) => return self.put_batch(batch, scratch, out),
            Waiting::Resend(serial, ref recovered) => return self.put_again(serial, recovered, scratch, out),
            Waiting::Loss(ref loss) => self.tell(Loss::clone(loss), out),
            // Until a loss has been told, a session that is resumed must come upon it again.
            Waiting::Progress(..) if !self.losses.is_empty() => {}
            Waiting::Progress(key, log, through) => {
                self.subscriptions.standing(key).into_iter().for_each(|it| it.cursor.advance(log, through));
                self.idle_steps = (self.idle_steps + 1) % STEPS_WORTH_SAVING;
                self.urgency.raise(if self.idle_steps == 0 { Urgency::Soon } else { Urgency::AtLeisure });
            }
            Waiting::EndOfRetained(key) => {
                self.subscriptions.standing(key).into_iter().for_each(|it| it.owes_retained = false);
                self.urgency.raise(Urgency::Soon);
            }
            Waiting::Deleted(key, log) => {
                self.subscriptions.standing(key).into_iter().for_each(|it| it.cursor.forget(log));
            }
        }
        ControlFlow::Continue(())
    }

    fn put_batch(&mut self, batch: &mut Batch, scratch: &mut Scratch, out: &mut Vec<u8>) -> ControlFlow<()> {
        let (log, moves_cursors, mut has_room) = (batch.delivery.log(), !batch.delivery.notes().resent, false);
        while let Some(message) = batch.delivery.get(batch.next) {
            if out.len() >= WRITE_BYTES {
                return ControlFlow::Break(());
            }
            let (position, copies) = (message.position, batch.copies(message.position));
            if let Ok(record) = message.record() {
                self.put_message(batch, copies.clone(), (&record, position), scratch, out)?;
            }
            if !std::mem::replace(&mut has_room, true) && batch.delivery.len() > copies.end {
                make_room(out, &batch.delivery);
            }
            if moves_cursors && matches!(batch.route(copies.start), Route::Direct) {
                for key in copies.clone().filter_map(|nth| batch.key(nth)) {
                    self.subscriptions.standing(key).into_iter().for_each(|it| it.cursor.advance(log, position));
                }
            }
            batch.next = copies.end;
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn put_message(
        &mut self,
        batch: &Batch,
        copies: Range<usize>,
        (record, position): (&Record<'_>, u64),
        Scratch { name, properties, subscription_ids }: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> ControlFlow<()> {
        let tag = if let Route::Member(tag) = batch.route(copies.start) { Some(tag) } else { None };
        let (log, mark) = (batch.delivery.log(), Mark::of(record));
        let is_stale = record.expiry().is_some_and(|expiry| expiry <= HOST_CLOCK.now());
        let topic = self.terms.names.name(record.path(), name).filter(|_| !is_stale);
        let keys = copies.filter_map(|nth| batch.key(nth));
        let audience =
            topic.map_or(ControlFlow::Continue(None), |it| self.audience(keys, it, mark, subscription_ids))?;
        let (Some(topic), Some(audience)) = (topic, audience) else {
            self.judge(tag, Verdict::Done);
            return ControlFlow::Continue(());
        };
        // Every other protocol's publishes are acknowledged and stored once.
        let qos = mark.map_or(audience.qos, |mark| mark.qos.min(audience.qos));
        if qos != QoS::AtMostOnce && !self.flights.has_room() {
            return ControlFlow::Break(());
        }
        let id = if qos == QoS::AtMostOnce { 0 } else { self.flights.next_id() };
        let retain = batch.delivery.is_retained() || (audience.keeps_retain && record.retains());
        let publish = Publish { dup: false, qos, retain, topic, id, properties: &[], payload: record.body() };
        let outbound = Outbound { record, mark, author: batch.author.as_deref(), subscription_ids, publish };
        if record.is_large() || !self.put_publish(outbound, properties, out) {
            let withheld = self.withhold(record, log, position);
            self.judge(tag, Verdict::Reject(&withheld.reason));
            self.tell(withheld.into(), out);
            return ControlFlow::Continue(());
        }
        // Only at QoS 1 may the group give it to another member later.
        let (kept_tag, spent_tag) = if qos == QoS::AtLeastOnce { (tag, None) } else { (None, tag) };
        if let (Some(tag), Some(consumers)) = (spent_tag, &mut self.consumers) {
            consumers.done_once_written(tag);
        }
        if qos != QoS::AtMostOnce {
            let awaited = if qos == QoS::AtLeastOnce { Awaited::Puback } else { Awaited::Pubrec };
            self.flights.begin(Departure { awaited, log, position, retain, subscription_ids, tag: kept_tag }, record);
        }
        // A subscription at QoS 0 does not go on from its cursor, and a group has its own.
        if audience.qos != QoS::AtMostOnce && (tag.is_none() || qos == QoS::ExactlyOnce) {
            self.urgency.raise(Urgency::BeforeWriting);
        }
        ControlFlow::Continue(())
    }

    /// Breaks while one of the subscriptions has not had its SUBACK. `None` if none of them wants the message.
    #[inline]
    fn audience(
        &self,
        keys: impl Iterator<Item = u64>,
        topic: &str,
        mark: Option<Mark>,
        ids: &mut Vec<u32>,
    ) -> ControlFlow<(), Option<Audience>> {
        let (mut audience, is_own) = (None, mark.is_some_and(|mark| mark.origin == self.terms.origin));
        ids.clear();
        for subscription in keys.filter_map(|key| self.subscriptions.get(key)) {
            let wish = &subscription.standing.wish;
            if !subscription.is_answered {
                return ControlFlow::Break(());
            } else if (subscription.skips_dollars && topic.starts_with('$')) || (wish.no_local && is_own) {
                continue;
            }
            let so_far = audience.get_or_insert(Audience { qos: wish.qos, keeps_retain: false });
            (so_far.qos, so_far.keeps_retain) =
                (so_far.qos.max(wish.qos), so_far.keeps_retain | wish.retain_as_published);
            ids.extend(wish.id.map(|id| id.get()));
        }
        ControlFlow::Continue(audience)
    }

    fn put_again(
        &mut self,
        serial: u64,
        recovered: &Recovered,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> ControlFlow<()> {
        let (Some(flight), Ok(record)) = (self.flights.unsent(serial), Record::read(&recovered.record)) else {
            return ControlFlow::Continue(());
        };
        if !self.flights.is_open() {
            return ControlFlow::Break(());
        }
        let qos = if flight.awaited == Awaited::Puback { QoS::AtLeastOnce } else { QoS::ExactlyOnce };
        let (id, retain, log, position) = (flight.id(), flight.retain, flight.log, flight.position);
        let subscription_ids = &flight.subscription_ids.clone();
        let is_sent = self.terms.names.name(record.path(), &mut scratch.name).is_some_and(|topic| {
            let publish = Publish { dup: true, qos, retain, topic, id, properties: &[], payload: record.body() };
            let (record, mark, author) = (&record, Mark::of(&record), recovered.author.as_deref());
            self.put_publish(Outbound { record, mark, author, subscription_ids, publish }, &mut scratch.properties, out)
        });
        if is_sent {
            self.flights.note_resent(serial, &record);
        } else {
            self.abandon(serial);
            self.tell(self.withhold(&record, log, position).into(), out);
            out.append(&mut self.replies);
        }
        ControlFlow::Continue(())
    }

    /// Gives up a flight of an earlier connection.
    pub(super) fn abandon(&mut self, serial: u64) {
        if let Some(id) = self.flights.abandon(serial) {
            self.reply(AckKind::Released, id, true);
        }
    }

    /// Says whether the client takes a packet of that size.
    #[inline]
    fn put_publish(&mut self, outbound: Outbound<'_>, properties: &mut Vec<u8>, out: &mut Vec<u8>) -> bool {
        let (Outbound { record, mark, author, subscription_ids, publish }, dialect) = (outbound, self.terms.dialect);
        let mut put_if_it_fits = |publish: Publish<'_>| {
            let fits = publish.size(dialect.version) <= dialect.largest() && publish.topic.len() <= u16::MAX.into();
            fits.then(|| publish.put(dialect.version, out)).is_some()
        };
        if dialect.version == Version::V3 {
            return put_if_it_fits(publish);
        }
        properties.clear();
        put_properties(record, mark, author, self.terms.names, properties);
        subscription_ids.iter().for_each(|&id| Property::SubscriptionId(id).put(properties));
        let (essential, alias) = (properties.len(), self.aliases.offer(publish.topic));
        if let Alias::New(alias) | Alias::Known(alias) = alias {
            Property::TopicAlias(alias).put(properties);
        }
        if !self.losses.is_empty() {
            self.losses.headers().for_each(|(name, value)| Property::User(name, &value).put(properties));
        }
        let topic = if matches!(alias, Alias::Known(_)) { "" } else { publish.topic };
        if !put_if_it_fits(Publish { topic, properties, ..publish }) {
            return put_if_it_fits(Publish { properties: &properties[..essential], ..publish });
        }
        if let Alias::New(alias) = alias {
            self.aliases.give(publish.topic, alias);
        }
        self.losses = Losses::default();
        true
    }

    #[cold]
    fn withhold(&self, record: &Record<'_>, log: LogName, position: u64) -> Withheld {
        let mut withheld = Withheld::large(record, log, position);
        if !record.is_large() {
            withheld.reason = format!("it passes the client's Maximum Packet Size of {}", self.terms.dialect.largest());
        }
        withheld
    }

    fn judge(&mut self, tag: Option<Tag>, verdict: Verdict<'_>) {
        if let (Some(tag), Some(consumers)) = (tag, &mut self.consumers) {
            consumers.judge(tag, verdict);
        }
    }

    /// Tells of a loss in the best way that this client has.
    #[cold]
    fn tell(&mut self, loss: Loss, out: &mut Vec<u8>) {
        let dialect = self.terms.dialect;
        if self.subscriptions.watches_losses() {
            let Loss { kind, topic, from, to, reason, .. } = &loss;
            let json =
                serde_json::json!({"kind": kind.name(), "topic": topic, "from": from, "to": to, "reason": reason});
            let (json, qos) = (json.to_string(), QoS::AtMostOnce);
            let payload = json.as_bytes();
            let publish = Publish { dup: false, qos, retain: false, topic: LOSSES, id: 0, properties: &[], payload };
            if publish.size(dialect.version) <= dialect.largest() {
                return publish.put(dialect.version, out);
            }
        }
        tracing::warn!(client = self.terms.client, loss = ?loss.reason, "an MQTT subscriber has lost messages");
        if dialect.version == Version::V5 {
            self.losses.add(loss);
        }
    }
}
