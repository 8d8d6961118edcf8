//! The order in which the application learns things: a member's messages come between the list that adds it and the one
//! that drops it, and senders take turns, a batch each.

use std::collections::VecDeque;

use super::Peers;
use super::inflow::Next;
use crate::{Event, Member, MemberId, Members};

/// While so many lists are unread, no newer one takes effect.
const MOST_UNREAD_LISTS: usize = 256;

#[derive(Debug)]
pub(super) struct Change {
    pub(super) members: Members,
    /// Those that it drops, each with the number of messages that it has not confirmed.
    pub(super) departed: Vec<(Member, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Agenda {
    shown: Members,
    changes: VecDeque<Change>,
    unconfirmed: Option<Event>,
    turn: usize,
}

impl Agenda {
    pub(super) fn has_room(&self) -> bool {
        self.changes.len() < MOST_UNREAD_LISTS
    }

    pub(super) fn push(&mut self, change: Change) {
        self.changes.push_back(change);
    }

    /// Whether that member's messages have yet to have their turn.
    pub(super) fn awaits(&self, id: MemberId) -> bool {
        self.shown.has(id) || self.changes.iter().any(|change| change.members.has(id))
    }

    /// The next event, and whether taking it has made an acknowledgement due.
    pub(super) fn poll(&mut self, peers: &mut Peers) -> Option<(Event, bool)> {
        match self.poll_change(peers) {
            Some(event) => Some((event, true)),
            None => self.poll_message(peers),
        }
    }

    fn poll_change(&mut self, peers: &mut Peers) -> Option<Event> {
        loop {
            if let Some(event) = self.unconfirmed.take() {
                return Some(event);
            }
            let change = self.changes.front_mut()?;
            let Some((member, count)) = change.departed.last().cloned() else {
                self.shown = self.changes.pop_front()?.members;
                return Some(Event::Members(self.shown.clone()));
            };
            let missed = match peers.get_mut(&member.id).and_then(|peer| peer.inflow.take(&member)) {
                Some(Next::Event(event)) => return Some(event),
                Some(Next::Departure(missed)) => missed,
                None => None,
            };
            change.departed.pop();
            self.unconfirmed = (count > 0).then_some(Event::Unconfirmed { to: member, count });
            if missed.is_some() {
                return missed;
            }
        }
    }

    fn poll_message(&mut self, peers: &mut Peers) -> Option<(Event, bool)> {
        for _ in 0..self.shown.len() {
            self.turn %= self.shown.len();
            let member = &self.shown[self.turn];
            if let Some(peer) = peers.get_mut(&member.id)
                && let Some(Next::Event(event)) = peer.inflow.take(member)
            {
                self.turn += usize::from(!peer.inflow.is_in_mid_batch());
                return Some((event, peer.inflow.is_ack_due()));
            }
            self.turn += 1;
        }
        None
    }
}
