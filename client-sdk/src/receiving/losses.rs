//! What a lossy subscription has missed, on the way or because it was not read in time.

use std::collections::VecDeque;

use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::{DeliveryHead, take_delivered};
use tidings_wire::{GapCause, LogName, Notice, Refusal, topic_of};

use super::setbacks::Wire;
use super::{Subscribed, Subscriptions};

/// The deleted topics that are remembered, since their last datagrams may come after the news.
const MOST_DELETED: usize = 16;

#[derive(Default)]
pub(super) struct Losses {
    deleted: VecDeque<LogName>,
}

impl Subscriptions {
    /// A delivery that came as datagrams. The subscription's message before it was at `after`.
    pub(crate) fn deliver_lossy(
        &mut self,
        after: u64,
        head: &DeliveryHead,
        items: &[u8],
        out: &mut FrameBuffer,
    ) -> Result<(), Refusal> {
        let wire = Wire(head.key);
        let Some(subscribed) = self.all.get_mut(&wire.key()).filter(|it| it.wire == wire) else { return Ok(()) };
        let (first, _, record) = take_delivered(&mut &*items)?;
        let through = subscribed.inbox.lock().cursor.through(head.log);
        let is_wanted = subscribed.losses.as_ref().is_some_and(|losses| !losses.deleted.contains(&head.log));
        // One that is late has been reported missing, and one that is before its subscription's start will be.
        if !is_wanted || through.is_none_or(|through| first <= through) {
            return Ok(());
        }
        subscribed.miss(head.log, topic_of(record.path()), after);
        self.deliver(head, items, out)
    }
}

impl Subscribed {
    /// What is left of a notice once it is known what datagrams have overtaken it.
    pub(super) fn sift(&mut self, mut notice: Notice) -> Option<Notice> {
        let Some(losses) = &mut self.losses else { return Some(notice) };
        let through = |log| self.inbox.lock().cursor.through(log).unwrap_or(0);
        match &mut notice {
            Notice::Sent { log, topic, through } => {
                self.miss(*log, topic, *through);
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
