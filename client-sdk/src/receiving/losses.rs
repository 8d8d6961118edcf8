//! What a lossy subscription has missed, on the way or because it was not read in time.

use std::collections::VecDeque;

use tidings_wire::packet::{DeliveryHead, take_delivered};
use tidings_wire::{GapCause, LogName, Malformed, Notice, topic_of};

use super::setbacks::Wire;
use super::{Subscribed, Subscriptions};

/// The deleted topics that are remembered, since their last datagrams may come after the news.
const MOST_DELETED: usize = 16;
/// The parcels that may wait for the notice that their log is covered, which they can overtake.
const MOST_EARLY: usize = 256;

#[derive(Default)]
pub(super) struct Losses {
    deleted: VecDeque<LogName>,
    early: Vec<(u64, DeliveryHead, Vec<u8>)>,
}

impl Subscriptions {
    /// A delivery that came as datagrams. The subscription's message before it was at `after`.
    pub(crate) fn deliver_lossy(&mut self, after: u64, head: &DeliveryHead, items: &[u8]) -> Result<(), Malformed> {
        let wire = Wire(head.key);
        self.all
            .get_mut(&wire.key())
            .filter(|it| it.wire == wire)
            .map_or(Ok(()), |it| it.take_parcel(after, head, items))
    }
}

impl Subscribed {
    fn take_parcel(&mut self, after: u64, head: &DeliveryHead, items: &[u8]) -> Result<(), Malformed> {
        let Some(losses) = self.losses.as_mut().filter(|it| !it.deleted.contains(&head.log)) else { return Ok(()) };
        let (first, _, record) = take_delivered(&mut &*items)?;
        let through = self.inbox.lock().cursor.through(head.log);
        match through {
            // It is late, and has been reported missing.
            Some(through) if first <= through => {}
            Some(_) => {
                self.make_room();
                self.miss(head.log, topic_of(record.path()), after);
                self.spent += self.inbox.lock().deliver(head, items)?;
            }
            None => {
                let held: usize = losses.early.iter().map(|(.., items)| items.len()).sum();
                let has_room = losses.early.len() < MOST_EARLY && held < self.window as usize;
                losses.early.extend(has_room.then(|| (after, *head, items.to_vec())));
            }
        }
        Ok(())
    }

    /// What is left of a notice once it is known what datagrams have overtaken it.
    pub(super) fn sift(&mut self, mut notice: Notice) -> Option<Notice> {
        let Some(losses) = &mut self.losses else { return Some(notice) };
        let through = |log| self.inbox.lock().cursor.through(log).unwrap_or(0);
        match &mut notice {
            Notice::Sent { log, topic, through } => {
                self.miss(*log, topic, *through);
                return None;
            }
            &mut Notice::Covered { log, .. } => {
                let early: Vec<_> = losses.early.extract_if(.., |(_, head, _)| head.log == log).collect();
                self.inbox.lock().notice(notice);
                // One that cannot be read is missed like any other.
                early.iter().for_each(|(after, head, items)| _ = self.take_parcel(*after, head, items));
                return None;
            }
            Notice::Gap { log, gap } if gap.to <= through(*log) => return None,
            Notice::Unevaluated { log, message } if message.position <= through(*log) => return None,
            Notice::Deleted { log, .. } => {
                losses.deleted.truncate(MOST_DELETED - 1);
                losses.deleted.push_front(*log);
            }
            _ => {}
        }
        Some(notice)
    }

    /// Whatever has not arrived up to `through` never will.
    fn miss(&mut self, log: LogName, topic: &str, through: u64) {
        let mut inbox = self.inbox.lock();
        if let Some(known) = inbox.cursor.through(log).filter(|&known| known < through) {
            self.spent += inbox.report_gap(log, topic, known + 1..=through, GapCause::Lost);
        }
    }

    /// No credit holds the broker back, so what is unread makes way for what is new.
    pub(super) fn make_room(&mut self) {
        if self.losses.is_some() && self.spent > self.window as usize {
            self.spent = self.spent.saturating_sub(self.inbox.lock().shed());
        }
    }
}
