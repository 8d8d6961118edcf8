//! A listener's dealings with the subscriptions: who is on the group, and what they get from it.

use std::borrow::Cow;

use tidings_wire::cast::Wish;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::DeliveryHead;
use tidings_wire::{LogName, Malformed, Refusal};
use tokio::time::Instant;

use super::drop_seen;
use super::recent::Reach;
use super::sieve::Seat;
use crate::receiving::Subscriptions;
use crate::receiving::setbacks::Wire;

/// Names a stream.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) log: LogName,
    pub(super) stream: u64,
}

/// What there is to do.
pub(super) struct Round {
    /// Those on the group that have room.
    pub(super) seats: Vec<Seat>,
    /// No member needs anything up to here.
    pub(super) floor: u64,
    /// Likewise of those on the group that have no room.
    pub(super) floor_of_full: u64,
    /// How many streams share the client's memory.
    pub(super) streams: usize,
}

impl Subscriptions {
    /// Moves members between unicast and the group, by where they stand. `None` if the stream has none left.
    pub(super) fn begin_round(&mut self, source: Source, reach: Option<Reach>, out: &mut FrameBuffer) -> Option<Round> {
        let (Source { log, stream: id }, streams) = (source, self.casting.streams.len());
        let stream = self.casting.streams.get_mut(&log).filter(|stream| stream.id == id)?;
        let mut round = Round { seats: Vec::new(), floor: u64::MAX, floor_of_full: u64::MAX, streams };
        let now = Instant::now();
        stream.members.retain(|key| {
            let Some(subscribed) = self.all.get_mut(key) else { return false };
            let (wire, through) = (subscribed.wire.0, subscribed.through(log));
            let room = (subscribed.window as usize).saturating_sub(subscribed.spent);
            let Some(member) = subscribed.member(log, id) else { return false };
            let was_on_group = member.is_on_group;
            member.is_on_group = reach.is_some_and(|reach| match was_on_group {
                _ if through < member.barrier => false,
                true => through >= reach.furthest,
                false => through >= reach.near && room > 0 && member.is_kept_up_with(through, reach.through, now),
            });
            round.floor = round.floor.min(through);
            match room {
                _ if !member.is_on_group => {}
                0 => round.floor_of_full = round.floor_of_full.min(through),
                _ => round.seats.push(Seat::new(wire, &member.wants, through, room)),
            }
            match (was_on_group, member.is_on_group) {
                (true, false) => subscribed.tune(log, Wish::Unicast, out),
                (false, true) => {
                    subscribed.tune(log, Wish::Group, out);
                    let Some(tuning) = subscribed.tunings.get_mut(&log) else { return false };
                    tuning.joined_at.get_or_insert(now);
                    if tuning.warning.take().is_some() {
                        tracing::warn!("{} comes by multicast again", tuning.topic);
                    }
                }
                _ => {}
            }
            if let Some(tuning) = subscribed.tunings.get_mut(&log).filter(|_| reach.is_some()) {
                tuning.endings = 0;
            }
            true
        });
        if stream.members.is_empty() {
            self.casting.streams.remove(&log);
            return None;
        }
        Some(round)
    }

    /// Hands each subscription what was sifted for it, unless unicast has brought that meanwhile.
    pub(super) fn end_round(&mut self, Source { log, stream }: Source, seats: &[Seat]) -> Result<(), Malformed> {
        for seat in seats {
            let wire = Wire(seat.wire);
            let Some(subscribed) = self.all.get_mut(&wire.key()).filter(|it| it.wire == wire) else { continue };
            let Some(member) = subscribed.member(log, stream) else { continue };
            member.barrier = member.barrier.max(seat.unanswered.unwrap_or(0));
            for (stored_time, through, items) in seat.deliveries() {
                let mut items = Cow::Borrowed(items);
                drop_seen(&mut items, subscribed.through(log))?;
                let head = DeliveryHead { key: wire.0, log, stored_time, through };
                let spent = subscribed.inbox.lock().deliver(&head, &items)?;
                // The broker spent no credit on these, and so is not granted it again.
                subscribed.spent += spent;
                subscribed.overdraft += spent;
            }
        }
        Ok(())
    }

    /// The stream cannot be heard.
    pub(super) fn give_up_stream(&mut self, Source { log, stream }: Source, cause: &Refusal, out: &mut FrameBuffer) {
        let given_up = self.casting.streams.extract_if(|known, it| (*known, it.id) == (log, stream)).next();
        for key in given_up.into_iter().flat_map(|(_, it)| it.members) {
            if let Some(subscribed) = self.all.get_mut(&key)
                && subscribed.member(log, stream).is_some()
            {
                self.casting.retry_at(subscribed.fall_back(log, cause, out));
            }
        }
    }
}
