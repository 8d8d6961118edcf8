//! Takes the core's events.

use bytes::Bytes;
use tidings_core::{Delivered, Delivery, Event, Withheld};
use tidings_gateway::{Loss, LossKind, News, Source, Tag, make_room};
use tidings_trust::Author;
use tidings_wire::units::show_size;
use tidings_wire::{Draft, Notice, Verdict};

use super::outlet::Parcel;
use super::{Conversation, Feed};
use crate::fault::{Fault, LIMIT_EXCEEDED};

/// Bytes of messages that may wait for all of a connection's links and temporary destinations together.
const MOST_HELD: usize = 512 << 20;

impl Conversation<'_> {
    /// What to give [`Handle::reply`](tidings_core::Handle::reply) once an outlet has caught up.
    pub(crate) fn mark_of(key: u64) -> Vec<u8> {
        key.to_le_bytes().into()
    }

    /// `author` is that of a delivery's messages, if they are signed.
    pub(crate) fn announce(&mut self, event: Event, author: Option<&Author>) {
        match event {
            Event::Delivery(delivery) => {
                make_room(&mut self.out, &delivery);
                delivery.iter().for_each(|message| self.deliver(message, &delivery, author));
                if self.credits.held > MOST_HELD {
                    let most = show_size(MOST_HELD as u64);
                    let cause = format_args!("over {most} of messages wait for this connection; receive them sooner");
                    self.fail(Fault::new(LIMIT_EXCEEDED, cause));
                }
            }
            Event::Stored(it) => self.answer_publishes(it.number..it.number + u64::from(it.count), None),
            Event::Rejected(it) => {
                self.answer_publishes(it.number..it.number + u64::from(it.count), Some(it.refusal.into()));
            }
            Event::Notice(core_key, notice) => self.notice(core_key, notice),
            Event::Synced(number, outcome) => {
                if let Err(refusal) = self.consumers.synced(number, outcome) {
                    self.handle.close(Some(refusal));
                }
            }
            Event::Reply(mark) => mark.try_into().into_iter().for_each(|key| self.caught_up(u64::from_le_bytes(key))),
            Event::Progress { .. } | Event::Shaped(_) => {}
        }
    }

    #[inline]
    fn deliver(&mut self, message: Delivered<'_>, delivery: &Delivery, author: Option<&Author>) {
        let (Some(key), Ok(record)) = (self.consumers.key_of(message.key), message.record()) else { return };
        let (log, position, notes) = (delivery.log(), message.position, delivery.notes());
        self.last_serial += 1;
        let mut parcel = Parcel {
            serial: self.last_serial,
            record: delivery.share(&message),
            earlier_deliveries: u32::from(notes.earlier_deliveries).max(notes.resent.into()),
            charge: message.bytes.len() as u32,
            notes: author.map(name_author).unwrap_or_default(),
        };
        let Some(outlet) = self.outlets.get_mut(&key) else { return self.deliver_to_node(key, parcel) };
        self.credits.held += parcel.charge as usize;
        outlet.drain.note_arrival();

        let tag = Tag { serial: parcel.serial, key };
        let is_passed_over = match &outlet.feed {
            Feed::Browser(backlog) => !backlog.contains(log, position),
            Feed::Consumer(_) => self.consumers.is_repeat(key, delivery, position),
            _ => false,
        };
        if is_passed_over {
            self.credits.repay(key, outlet, parcel.charge, &mut self.chores);
        } else if record.is_large() {
            self.credits.repay(key, outlet, parcel.charge, &mut self.chores);
            let large = Withheld::large(&record, log, position);
            if !notes.resent {
                self.consumers.turn_down(key, &large);
            }
            self.report(key, large.into());
        } else if outlet.wish.is_no_local && self.peer.origin.has_sent(&record) {
            self.credits.repay(key, outlet, parcel.charge, &mut self.chores);
            self.consumers.enter(tag, Source::of(delivery, position));
            self.consumers.judge(tag, Verdict::Done);
        } else {
            if outlet.is_consumer() {
                self.consumers.enter(tag, Source::of(delivery, position));
            }
            if !outlet.losses.is_empty() {
                parcel.notes.extend(std::mem::take(&mut outlet.losses).headers().map(as_property));
            }
            outlet.waiting.push_back(parcel);
            outlet.wake(key, &mut self.ready);
        }
    }

    fn notice(&mut self, core_key: u64, notice: Notice) {
        if let Some(key) = self.consumers.key_of(core_key)
            && let Some(outlet) = self.outlets.get_mut(&key)
        {
            match notice {
                Notice::Ended => {
                    outlet.drain.note_end();
                    outlet.wake(key, &mut self.ready);
                }
                Notice::Gap { .. } | Notice::Unevaluated { .. } => {
                    self.credits.held += Notice::CREDIT as usize;
                    self.credits.repay(key, outlet, Notice::CREDIT, &mut self.chores);
                }
                _ => {}
            }
        }
        match self.consumers.notice(core_key, notice) {
            Some((key, News::Subscribed)) => self.confirm_outlet(key),
            Some((key, News::Refused(refusal))) if self.nodes.contains_key(&key) => self.fail(refusal.into()),
            Some((key, News::Refused(refusal))) => self.dismiss(key, &refusal.into()),
            Some((key, News::Loss(loss))) => self.report(key, loss),
            None => {}
        }
    }

    /// With the outlet's next message if it can wait for that, and otherwise as a message of its own.
    #[cold]
    fn report(&mut self, key: u64, loss: Loss) {
        let Some(outlet) = self.outlets.get_mut(&key) else { return };
        // There may never be a next message, if all that it selects is sealed or large.
        let can_wait = self.consumers.note_loss(key, &loss) && !matches!(loss.kind, LossKind::Sealed | LossKind::Large);
        let (topic, reason) = (loss.topic.clone(), loss.reason.clone());
        outlet.losses.add(loss);
        if can_wait {
            return;
        }
        let mut notes: Vec<_> = std::mem::take(&mut outlet.losses).headers().map(as_property).collect();
        notes.push(("tidings_notice".to_owned(), reason));
        self.last_serial += 1;
        let (serial, mut draft, mut record) = (self.last_serial, Draft::new(&topic, &[]), Vec::new());
        (draft.producer, draft.sequence) = (self.handle.id(), serial);
        draft.encode(&mut record);
        self.consumers.enter(Tag { serial, key }, Source::None);
        // It is charged like any other, so that the bound on what waits holds.
        let charge = record.len() as u32;
        self.credits.held += record.len();
        outlet.waiting.push_back(Parcel { serial, record: Bytes::from(record), earlier_deliveries: 0, charge, notes });
        outlet.wake(key, &mut self.ready);
    }
}

fn as_property((name, value): (&str, String)) -> (String, String) {
    (name.replace('-', "_"), value)
}

fn name_author(author: &Author) -> Vec<(String, String)> {
    let vouched = author.vouched_by.clone().map(|broker| ("tidings-vouched-by", broker));
    [("tidings-publisher", author.name.clone())].into_iter().chain(vouched).map(as_property).collect()
}
