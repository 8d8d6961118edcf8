//! What a connection does with a datagram.

use std::time::Instant;

use super::flight::Cargo;
use super::packet::{Ack, Body, Content, Header};
use super::receipts::Urgency;
use super::{CLEAR_SIZE, Connection, Ending};
use crate::datagram::take_array;

impl Connection {
    /// Returns whether the datagram was new, well formed and, where there are keys, the peer's. Others change nothing.
    pub(crate) fn handle_datagram(&mut self, now: Instant, datagram: &mut [u8]) -> bool {
        let Some((number, body)) = self.open(datagram) else { return false };
        if let Some(ack) = &body.ack {
            if ack.ranges.first().is_some_and(|highest| highest.end > self.next_number) {
                return false;
            }
            self.handle_ack(now, ack);
        }
        let usual = if body.is_followed { Urgency::Low } else { Urgency::Normal };
        let urgency = match body.content {
            Content::Nothing => Urgency::Never,
            Content::Ping => Urgency::High,
            Content::Lossy(_) if self.abandoned_at.is_some() => usual,
            Content::Lossy(message) => {
                self.lossy_in.push(message);
                self.busy_at = Some(now);
                usual
            }
            Content::Stream { offset, bytes, is_last } => {
                if self.abandoned_at.is_some() {
                    self.must_ping |= self.incoming.skip_to(offset.saturating_add(bytes.len() as u64));
                } else if !self.incoming.insert(offset, bytes, is_last) {
                    return false;
                }
                if is_last { Urgency::High } else { usual }
            }
            Content::Gone => {
                self.end(Ending::Gone);
                Urgency::Never
            }
        };
        self.receipts.record(now, number, urgency);
        self.heard_at = now;
        self.end_if_done_lingering(now);
        true
    }

    fn open<'a>(&mut self, datagram: &'a mut [u8]) -> Option<(u64, Body<'a>)> {
        let (clear, body) = datagram.split_at_mut_checked(CLEAR_SIZE)?;
        let mut input = &*clear;
        let (header, number) = (Header::take(&mut input)?, u64::from_le_bytes(take_array(&mut input)?));
        if header != self.header || self.ending.is_some() || !self.receipts.is_new(number) {
            return None;
        }
        let body = match &mut self.keys {
            Some(keys) if keys.is_worn() => {
                self.end(Ending::Forged);
                return None;
            }
            Some(keys) => keys.open(number, clear, body)?,
            None => body,
        };
        Some((number, Body::parse(body)?))
    }

    fn handle_ack(&mut self, now: Instant, ack: &Ack) {
        self.outgoing.handle_credit(ack.credit);
        // Neighbours are joined, so that the window moves once for a whole batch.
        let mut run = 0..0;
        self.flight.handle_ack(now, ack, |sent| {
            self.path_size.handle_arrived(sent.size);
            match &sent.cargo {
                Cargo::Stream(range) if range.start == run.end => run.end = range.end,
                Cargo::Stream(range) => self.outgoing.window.handle_arrived(std::mem::replace(&mut run, range.clone())),
                Cargo::Trial => self.path_size.handle_trial(now, sent.size, true),
                Cargo::Lossy | Cargo::Ping => {}
            }
        });
        if !run.is_empty() {
            self.outgoing.window.handle_arrived(run);
            self.busy_at = Some(now);
        }
        self.repair_losses(now);
    }

    pub(super) fn repair_losses(&mut self, now: Instant) {
        while let Some(lost) = self.flight.poll_lost(now) {
            match lost.cargo {
                Cargo::Stream(range) => {
                    self.outgoing.window.handle_lost(range);
                    self.path_size.handle_lost(now, lost.size, lost.at);
                }
                // It may have carried credit that the peer waits for.
                Cargo::Ping => self.must_ping = true,
                Cargo::Trial => self.path_size.handle_trial(now, lost.size, false),
                Cargo::Lossy => {}
            }
        }
    }
}
