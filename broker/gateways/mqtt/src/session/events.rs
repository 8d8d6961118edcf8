//! What the core's events mean to a conversation.

use std::sync::Arc;

use tidings_core::{Delivery, Event};
use tidings_gateway::{Consumers, News, Source, Tag};
use tidings_trust::Author;
use tidings_wire::packet::Rejection;
use tidings_wire::{Code, Notice, Verdict};

use super::backlog::{Batch, Route, Waiting};
use super::receipts::Outcome;
use super::{Conversation, Urgency};
use crate::codec::{Fault, Reason, Version};

impl Conversation<'_> {
    /// `author` is that of a delivery's messages.
    #[inline]
    pub(crate) fn take(&mut self, event: Event, author: Option<Arc<Author>>) {
        match event {
            Event::Stored(receipt) => self.note_taken(receipt.number, receipt.count, Reason::SUCCESS),
            Event::Rejected(rejection) => self.note_rejection(rejection),
            Event::Delivery(delivery) => {
                let routes = self.consumers.as_mut().map(|it| route(it, &delivery, &mut self.last_tag));
                self.backlog.push(Waiting::Messages(Batch {
                    delivery,
                    author,
                    routes: routes.unwrap_or_default(),
                    next: 0,
                }));
            }
            Event::Progress { key, log, through } => self.backlog.push(Waiting::Progress(key, log, through)),
            Event::Notice(key, notice) => self.heed(key, notice),
            Event::Synced(number, outcome) => {
                if let Some(Err(refusal)) = self.consumers.as_mut().map(|it| it.synced(number, outcome)) {
                    self.end(Some(refusal.into()));
                }
            }
            Event::Shaped(_) | Event::Reply(_) => {}
        }
    }

    /// The core has refused a subscription that it was asked for earlier.
    pub(crate) fn refuse(&mut self, key: u64, fault: Fault) {
        if let Some(fault) = self.subscriptions.refuse(key, fault) {
            self.end(Some(fault));
        }
    }

    /// Queues the loss that a notice tells of, if it does.
    pub(super) fn tell_later(&mut self, notice: Notice) {
        if let Some(News::Loss(loss)) = News::of(notice) {
            self.backlog.push(Waiting::Loss(Box::new(loss)));
        }
    }

    #[inline]
    fn note_taken(&mut self, first: u64, count: u32, reason: Reason) {
        self.receipts.settle(first, count, &Outcome::Taken(reason), |id| {
            self.unreleased.note_stored(id);
            self.urgency.raise(Urgency::Soon);
        });
    }

    fn note_rejection(&mut self, Rejection { number, count, refusal }: Rejection) {
        let fault = match refusal.code {
            // A requester that has gone, or takes no more, must not cost a responder its connection.
            Code::NotFound | Code::Limit if self.receipts.is_reply(number) => {
                return self.note_taken(number, count, Reason::NO_SUBSCRIBER);
            }
            Code::BadRequest | Code::NotFound => Fault::or(refusal, Reason::TOPIC_NAME),
            _ => refusal.into(),
        };
        // What may yet be stored gets no answer, so that the client sends it again, and at QoS 2 under the same id.
        let can_say_no = self.terms.dialect.version == Version::V5 && !fault.is_passing();
        let outcome = if can_say_no { Outcome::Refused(Box::new(fault.clone())) } else { Outcome::Fatal };
        let answered = self.receipts.settle(number, count, &outcome, |id| {
            if can_say_no {
                self.unreleased.remove(id);
            }
        });
        if !can_say_no || answered < count as usize {
            self.end(Some(fault));
        }
    }

    fn heed(&mut self, core_key: u64, notice: Notice) {
        if let Some(consumers) = &mut self.consumers
            && consumers.key_of(core_key).is_none_or(|key| consumers.contains(key))
        {
            match consumers.notice(core_key, notice) {
                Some((key, News::Subscribed)) => self.subscriptions.confirm(key),
                Some((key, News::Refused(refusal))) => self.refuse(key, refusal.into()),
                Some((key, News::Loss(loss))) => {
                    let tag = next_tag(&mut self.last_tag, key);
                    consumers.enter(tag, loss.source());
                    consumers.judge(tag, Verdict::Done);
                    self.backlog.push(Waiting::Loss(Box::new(loss)));
                }
                None => {}
            }
            return;
        }
        let Some(cursor) = self.subscriptions.standing(core_key).map(|it| &mut it.cursor) else { return };
        match notice {
            // It comes again after a change of grants, and may then be ahead of the backlog.
            Notice::Covered { log, through, .. } if cursor.through(log).unwrap_or(0) == 0 => {
                cursor.advance(log, through)
            }
            Notice::Subscribed { revision, .. } => {
                cursor.set_revision(revision);
                self.subscriptions.confirm(core_key);
            }
            Notice::Refused(refusal) => self.refuse(core_key, refusal.into()),
            Notice::Retained => self.backlog.push(Waiting::EndOfRetained(core_key)),
            Notice::Deleted { log, .. } => {
                self.backlog.push(Waiting::Deleted(core_key, log));
                self.tell_later(notice);
            }
            _ => self.tell_later(notice),
        }
    }
}

/// Enters the messages of shared subscriptions as they come, since a change of leader may lie ahead of their sending.
fn route(consumers: &mut Consumers, delivery: &Delivery, last_tag: &mut u64) -> Vec<Route> {
    let route = |message: tidings_core::Delivered<'_>| match consumers.key_of(message.key) {
        Some(key) if !consumers.contains(key) => Route::Direct,
        Some(key) if !consumers.is_repeat(key, delivery, message.position) => {
            let tag = next_tag(last_tag, key);
            consumers.enter(tag, Source::of(delivery, message.position));
            Route::Member(tag)
        }
        _ => Route::Skip,
    };
    delivery.iter().map(route).collect()
}

fn next_tag(last_tag: &mut u64, key: u64) -> Tag {
    *last_tag += 1;
    Tag { serial: *last_tag, key }
}
