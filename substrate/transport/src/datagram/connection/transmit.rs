//! What a connection sends next.

use std::time::Instant;

use super::flight::{Cargo, Sent};
use super::keys::TAG_SIZE;
use super::packet::{Ack, Body, Content};
use super::{CLEAR_SIZE, Connection};
use crate::datagram::Batch;

/// A link that has sent less than this has no use for larger datagrams.
const WORTH_A_TRIAL: u64 = 16 << 10;

impl Connection {
    /// Fills `batch` afresh, and returns whether there is anything in it.
    pub(crate) fn poll_transmit(&mut self, now: Instant, batch: &mut Batch) -> bool {
        batch.clear();
        if self.ending.is_some() {
            if let Some(left) = self.farewells.checked_sub(1) {
                self.farewells = left;
                self.push_signal(now, batch, Content::Gone);
            }
        } else if std::mem::take(&mut self.must_ping) {
            self.push_signal(now, batch, Content::Ping);
        } else {
            if self.has_cargo() && self.flight.has_room() && self.flight.paced_until(now).is_none() {
                self.push_cargo(now, batch);
                self.flight.handle_batch(now, batch.bytes().len());
                self.busy_at = Some(now);
            }
            if batch.is_empty() && self.receipts.due_at().is_some_and(|at| at <= now) {
                self.push_signal(now, batch, Content::Nothing);
            }
        }
        !batch.is_empty()
    }

    fn push_signal(&mut self, now: Instant, batch: &mut Batch, content: Content<'_>) {
        let ack = Some(self.acknowledge(now));
        self.push(now, batch, |_, out, _| {
            Body::new(ack, content).put(out);
            (content == Content::Ping).then_some(Cargo::Ping)
        });
    }

    fn push_cargo(&mut self, now: Instant, batch: &mut Batch) {
        if self.outgoing.window.sent() >= WORTH_A_TRIAL
            && let Some(size) = self.path_size.poll_trial(now)
        {
            return self.push_trial(now, batch, size);
        }
        // The stream and the lossy messages take turns, a batch each.
        self.lossy_has_turn = !self.lossy_has_turn;
        let is_lossy = self.lossy_out.next_size().is_some() && (self.lossy_has_turn || !self.outgoing.window.has_due());
        let push = if is_lossy { Self::push_lossy } else { Self::push_stream };
        let most = self.flight.batch_size();
        while push(self, now, batch, most) {}
    }

    fn push_trial(&mut self, now: Instant, batch: &mut Batch, size: usize) {
        self.push(now, batch, |this, out, start| {
            Body::new(None, Content::Ping).put(out);
            out.resize(start + size - this.tag_size(), 0);
            Some(Cargo::Trial)
        });
    }

    /// Returns whether another is to follow in a batch of `most` bytes.
    fn push_lossy(&mut self, now: Instant, batch: &mut Batch, most: usize) -> bool {
        let overhead = CLEAR_SIZE + 1 + self.tag_size();
        let fits = self.lossy_out.next_size().is_some_and(|size| batch.takes(overhead + size));
        let Some(message) = fits.then(|| self.lossy_out.pop()).flatten() else { return false };
        let filled = batch.bytes().len() + overhead + message.len();
        let is_followed = self.lossy_out.next_size().is_some_and(|size| filled + overhead + size <= most);
        self.push(now, batch, |_, out, _| {
            Body { ack: None, content: Content::Lossy(&message), is_followed }.put(out);
            Some(Cargo::Lossy)
        });
        is_followed
    }

    /// Likewise.
    fn push_stream(&mut self, now: Instant, batch: &mut Batch, most: usize) -> bool {
        let size = self.path_size.get();
        let Some(offset) = self.outgoing.window.next_due().filter(|_| batch.takes(size)) else { return false };
        let ack = self.receipts.due_at().map(|_| self.acknowledge(now));
        let mut is_followed = batch.bytes().len() + 2 * size <= most;
        self.push(now, batch, |this, out, start| {
            // The bytes go straight from the window into the batch.
            let flags_at = Body::new(ack, Content::Stream { offset, bytes: &[], is_last: false }).put(out);
            let full = start + size - this.tag_size();
            let range = this.outgoing.window.take(full - out.len())?;
            this.outgoing.window.copy(range.clone(), out);
            is_followed &= out.len() == full && this.outgoing.window.has_due();
            Body::amend(&mut out[flags_at], this.outgoing.is_last(&range), is_followed);
            Some(Cargo::Stream(range))
        });
        is_followed
    }

    /// Numbers and seals a datagram. `write_body` is told where that starts, and says what awaits acknowledgement.
    fn push(
        &mut self,
        now: Instant,
        batch: &mut Batch,
        write_body: impl FnOnce(&mut Self, &mut Vec<u8>, usize) -> Option<Cargo>,
    ) {
        let (number, mut cargo) = (self.next_number, None);
        self.next_number += 1;
        let size = batch.push(|out| {
            let start = out.len();
            self.header.put(out);
            out.extend_from_slice(&number.to_le_bytes());
            cargo = write_body(self, out, start);
            if let Some(keys) = &mut self.keys {
                let (clear, body) = out[start..].split_at_mut(CLEAR_SIZE);
                let tag = keys.seal(number, clear, body);
                out.extend_from_slice(tag.as_ref());
            }
        });
        if let Some(cargo) = cargo {
            self.flight.handle_sent(Sent { number, at: now, size, cargo });
        }
    }

    fn acknowledge(&mut self, now: Instant) -> Ack {
        self.receipts.acknowledge(now, self.incoming.window.limit())
    }

    fn tag_size(&self) -> usize {
        if self.keys.is_some() { TAG_SIZE } else { 0 }
    }
}
