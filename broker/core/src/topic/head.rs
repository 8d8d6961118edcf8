//! The head of a topic's log: turns commits into receipts and live deliveries. Does no I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use tidings_wire::admin::State;
use tidings_wire::{Entry, Refusal};

use super::attach::{Attach, Origin};
use super::{Proposal, Ticket, Topic};
use crate::lane::{Audience, Lane, Pass, Reader, catch_up};
use crate::log::Slot;
use crate::resources::Tapes;

pub(super) struct Head {
    topic: Arc<Topic>,
    lane: Lane,
    /// The position of the next message that the lane will see.
    next: u64,
    /// One for each entry of messages that has been proposed and not yet delivered.
    proposed: VecDeque<Proposed>,
    /// Those that the log turned away, since it no longer leads, before the news of that came.
    stranded: Vec<Ticket>,
    /// Every live reader has been told of the positions before this one.
    reported: u64,
    /// Where the head stood when the current round of reports began.
    reporting: Option<u64>,
}

struct Proposed {
    slot: Slot,
    ticket: Ticket,
    tapes: Tapes,
    /// Subscriptions from "now" that were asked for after this proposal, and so must not get it.
    followers: Vec<Attach>,
    /// Later proposals with nothing new to store, whose answers may name this one's positions.
    riders: Vec<Ticket>,
    /// It has been answered, though it may be committed yet.
    is_given_up: bool,
}

impl Head {
    pub(super) fn new(topic: Arc<Topic>) -> Self {
        let next = topic.extent().next_position;
        topic.passed.store(next, Release);
        let lane = Lane::new(topic.clone(), State::Live);
        Self { topic, lane, next, proposed: VecDeque::new(), stranded: Vec::new(), reported: next, reporting: None }
    }

    pub(super) fn reads_bodies(&self) -> bool {
        self.lane.index().reads_body()
    }

    pub(super) fn expect(&mut self, slot: Slot, ticket: Ticket, tapes: Tapes) {
        self.proposed.push_back(Proposed {
            slot,
            ticket,
            tapes,
            followers: Vec::new(),
            riders: Vec::new(),
            is_given_up: false,
        });
    }

    /// Answers a proposal that adds no entry, once everything before it is committed.
    pub(super) fn expect_nothing(&mut self, mut ticket: Ticket) {
        match self.proposed.back_mut() {
            Some(proposed) => proposed.riders.push(ticket),
            None => ticket.confirm(self.next),
        }
    }

    /// Answers with the position after everything that is on its way.
    pub(super) fn mark(&mut self, mut ticket: Ticket) {
        match self.proposed.back_mut().filter(|proposed| !proposed.is_given_up) {
            Some(proposed) => proposed.riders.push(ticket),
            None => ticket.confirm(self.next),
        }
    }

    pub(super) fn expects(&self, entry: &Entry) -> bool {
        self.proposed.binary_search_by_key(&Slot::of(entry), |proposed| proposed.slot).is_ok()
    }

    /// Whether every proposal of messages has been delivered, or has failed.
    pub(super) fn is_settled(&self) -> bool {
        self.proposed.is_empty() && self.stranded.is_empty()
    }

    /// Sends the receipts for committed entries of messages.
    pub(super) fn confirm(&mut self, entries: &[Entry]) {
        let mut proposals = self.proposed.iter_mut().peekable();
        for entry in entries {
            if let Some(proposed) = proposals.next_if(|proposed| proposed.slot == Slot::of(entry)) {
                proposed.ticket.confirm(entry.first_position);
                proposed.riders.iter_mut().for_each(|ticket| ticket.confirm(entry.next_position()));
            }
        }
    }

    /// Passes the same entries through the live lane.
    pub(super) fn deliver(&mut self, entries: &[Entry]) {
        for entry in entries {
            let mut proposed = self.proposed.pop_front_if(|proposed| proposed.slot == Slot::of(entry));
            let parsed = proposed.as_mut().map(|proposed| proposed.tapes.parsed()).unwrap_or_default();
            self.lane.pass(Pass {
                entry,
                parsed,
                audience: &mut Audience::everyone(),
                buffer_size: entry.payload.len(),
                deadline: None,
            });
            self.next = entry.next_position();
            self.topic.passed.store(self.next, Release);
            proposed.into_iter().for_each(|proposed| self.retire(proposed));
        }
        self.note_wants();
    }

    /// Every open proposal has failed.
    pub(super) fn fail(&mut self, refusal: &Refusal) {
        while let Some(mut proposed) = self.proposed.pop_front() {
            proposed.ticket.refuse(refusal);
            proposed.riders.iter_mut().for_each(|ticket| ticket.refuse(refusal));
            self.retire(proposed);
        }
    }

    pub(super) fn strand(&mut self, ticket: Ticket) {
        self.stranded.push(ticket);
    }

    /// Another leader decides what becomes of the open proposals. Returns those to offer it, in order.
    pub(super) fn resign(&mut self) -> Vec<Proposal> {
        let mut tickets = Vec::new();
        while let Some(Proposed { ticket, riders, followers, .. }) = self.proposed.pop_front() {
            tickets.extend([ticket].into_iter().chain(riders));
            followers.into_iter().for_each(|attach| self.attach_at(attach, None));
        }
        tickets.into_iter().chain(self.stranded.drain(..)).filter_map(Ticket::offer_again).collect()
    }

    /// Nobody waits any longer for the open proposals, which stay open.
    pub(super) fn give_up(&mut self, refusal: &Refusal) {
        let mut followers = Vec::new();
        for proposed in &mut self.proposed {
            proposed.is_given_up = true;
            proposed.ticket.give_up(refusal);
            proposed.riders.iter_mut().for_each(|ticket| ticket.give_up(refusal));
            followers.append(&mut proposed.followers);
        }
        followers.into_iter().for_each(|attach| self.attach(attach));
    }

    /// For a subscription from "now", which the leader has said is at `end`.
    pub(super) fn attach_at(&mut self, attach: Attach, end: Option<u64>) {
        self.place(attach.into_reader(end.unwrap_or(self.next)));
    }

    pub(super) fn attach(&mut self, attach: Attach) {
        match self.proposed.back_mut().filter(|proposed| !proposed.is_given_up) {
            Some(proposed) if attach.origin == Origin::Now => proposed.followers.push(attach),
            _ => self.place(attach.into_reader(self.next)),
        }
    }

    pub(super) fn detach(&mut self, subscription: u64) {
        self.lane.unseat(subscription);
        self.note_wants();
    }

    /// Seats the readers that need nothing earlier than the head, and returns their subscriptions' ids.
    pub(super) fn join(&mut self, mut readers: Vec<Reader>) -> Vec<u64> {
        readers.retain(|reader| reader.next >= self.next && !reader.subscription.is_replay());
        let taken = readers.iter().map(|reader| reader.subscription.id).collect();
        readers.into_iter().for_each(|reader| self.lane.seat(reader));
        self.reported = 0;
        self.note_wants();
        taken
    }

    pub(super) fn owes_reports(&self) -> bool {
        self.reported < self.next && !self.lane.is_empty()
    }

    pub(super) fn report_progress(&mut self) {
        if self.owes_reports() {
            let round_began = *self.reporting.get_or_insert(self.next);
            if self.lane.report_progress(self.next) {
                (self.reported, self.reporting) = (round_began, None);
            }
        }
    }

    /// The log is no longer here.
    pub(super) fn dismiss(&mut self) -> Vec<Reader> {
        self.report_progress();
        self.topic.wants_xml.store(false, Relaxed);
        self.lane.unseat_all().map(|reader| Reader { next: reader.next.max(self.next), ..reader }).collect()
    }

    fn retire(&mut self, proposed: Proposed) {
        self.topic.resources.tapes.give_back(proposed.tapes);
        for attach in proposed.followers {
            self.place(attach.into_reader(self.next));
        }
    }

    pub(super) fn place(&mut self, reader: Option<Reader>) {
        match reader {
            None => {}
            Some(reader) if reader.is_finished() => reader.finish(),
            Some(reader) if reader.subscription.is_replay() || reader.next < self.next => catch_up::admit(reader),
            Some(reader) => self.lane.seat(reader),
        }
        self.note_wants();
    }

    fn note_wants(&self) {
        self.topic.wants_xml.store(self.lane.index().reads_xml(), Relaxed);
    }
}
