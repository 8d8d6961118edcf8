//! Turns what waits for the outlets into transfer frames, as far as credit and windows allow.

use bytes::Bytes;
use tidings_gateway::{Tag, WRITE_BYTES};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Consumer, Record};

use super::channel::Channel;
use super::outlet::Outlet;
use super::settle::Unsettled;
use super::{Conversation, Feed};
use crate::codec::Transfer;
use crate::message::{Remarks, put_message};

/// Bytes of unsettled messages that are kept for a link, and for a connection, before more must wait.
const MOST_KEPT: usize = 64 << 20;
const MOST_KEPT_IN_ALL: usize = 256 << 20;

/// A message of which more frames are to come.
pub(super) struct Unfinished {
    pub(super) key: u64,
    serial: u64,
    transfer: Transfer,
    message: Vec<u8>,
    sent: usize,
}

/// Why an outlet's turn has ended.
enum Pause {
    /// It has no message or no credit.
    Idle,
    AwaitsSettlements,
    AwaitsWindow,
    AwaitsWrite,
}

impl Conversation<'_> {
    /// Encodes messages until there is enough for one write.
    pub(crate) fn pump(&mut self) {
        while self.out.len() < WRITE_BYTES
            && let Some(key) = self.ready.pop_front()
        {
            match self.serve(key) {
                None => {}
                Some(Pause::AwaitsWrite) => self.ready.push_back(key),
                Some(Pause::AwaitsWindow) => {}
                Some(Pause::AwaitsSettlements) => self.go_on_draining(key, true),
                Some(Pause::Idle) => self.go_on_draining(key, false),
            }
        }
    }

    /// `None` if the outlet has ended, or has yet to begin.
    fn serve(&mut self, key: u64) -> Option<Pause> {
        let Self { outlets, channels, nodes, consumers, credits, chores, out, .. } = self;
        let outlet = outlets.get_mut(&key)?;
        outlet.is_listed = false;
        let channel = channels.get_mut(&outlet.channel).filter(|_| outlet.answer.is_none())?;
        let (frame_size, number) = (self.peer.frame_size, outlet.channel);
        let pause = loop {
            if out.len() >= WRITE_BYTES {
                break Pause::AwaitsWrite;
            } else if channel.unfinished.is_some() && channel.has_room() {
                channel.go_on(number, frame_size, out).into_iter().for_each(|tag| consumers.done_once_written(tag));
                continue;
            }
            let has_more = outlet.credit > 0 && outlet.has_parcels(nodes, self.limits);
            if !channel.has_room() && (has_more || channel.unfinished.is_some()) {
                break Pause::AwaitsWindow;
            } else if !has_more {
                break Pause::Idle;
            } else if outlet.is_full(self.kept_bytes) {
                break Pause::AwaitsSettlements;
            }
            let Some(mut parcel) = outlet.next_parcel(nodes) else { break Pause::Idle };
            credits.repay(key, outlet, std::mem::take(&mut parcel.charge), chores);
            let Ok(record) = Record::read(&parcel.record) else { continue };
            // A durable sees to its own.
            if !outlet.is_consumer() && record.expiry().is_some_and(|expiry| expiry <= HOST_CLOCK.estimate()) {
                continue;
            }

            let (start, serial, earlier_deliveries) = (out.len(), parcel.serial, parcel.earlier_deliveries);
            out.extend_from_slice(&[0; Transfer::HEAD]);
            let remarks = Remarks { earlier_deliveries, names_path: outlet.names_paths, notes: &parcel.notes };
            put_message(&record, remarks, self.naming, out);
            let id = channel.next_delivery;
            channel.next_delivery = id.wrapping_add(1);
            (outlet.credit, outlet.delivery_count) = (outlet.credit - 1, outlet.delivery_count.wrapping_add(1));

            let is_settled = outlet.is_presettled;
            let transfer = Transfer { handle: outlet.handle, id: Some(id), is_settled, ..Transfer::default() };
            let is_whole = channel.frame(number, transfer, Tag { serial, key }, start, frame_size, out);
            if is_settled {
                outlet.resize(key, &mut self.resized);
                is_whole.then(|| consumers.done_once_written(Tag { serial, key }));
            } else if !outlet.is_browser() {
                if outlet.is_consumer() {
                    parcel.record = Bytes::new();
                }
                outlet.unsettled += 1;
                outlet.kept_bytes += parcel.record.len();
                self.kept_bytes += parcel.record.len();
                channel.unsettled.insert(id, Unsettled::new(key, parcel));
            }
        };
        outlet.is_listed = matches!(pause, Pause::AwaitsWrite | Pause::AwaitsWindow);
        if matches!(pause, Pause::AwaitsWindow) {
            channel.blocked.push(key);
        }
        Some(pause)
    }
}

impl Outlet {
    fn is_browser(&self) -> bool {
        match &self.feed {
            Feed::Temporary(tap) => tap.is_browser,
            feed => matches!(feed, Feed::Browser(_)),
        }
    }

    /// What it has given back is kept anyway, and can always go again.
    #[inline]
    fn is_full(&self, kept_in_all: usize) -> bool {
        let keeps_too_much = self.kept_bytes >= MOST_KEPT || (self.kept_bytes > 0 && kept_in_all >= MOST_KEPT_IN_ALL);
        self.returned.is_empty() && (keeps_too_much || self.unsettled >= Consumer::MOST_IN_FLIGHT)
    }
}

impl Channel {
    /// Makes a frame of the message that follows the room for a head at `start`, and says whether it fitted in one.
    #[inline]
    fn frame(
        &mut self,
        number: u16,
        transfer: Transfer,
        tag: Tag,
        start: usize,
        size: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        let length = out.len() - start - Transfer::HEAD;
        if Transfer::HEAD + length <= size {
            out[start..][..Transfer::HEAD].copy_from_slice(&transfer.head(number, length));
            self.count_frame();
            return true;
        }
        let message = out.split_off(start + Transfer::HEAD);
        out.truncate(start);
        self.unfinished = Some(Box::new(Unfinished { key: tag.key, serial: tag.serial, transfer, message, sent: 0 }));
        self.go_on(number, size, out);
        false
    }

    /// Appends the unfinished message's next frame. After the last of one that is settled, returns its tag.
    fn go_on(&mut self, number: u16, size: usize, out: &mut Vec<u8>) -> Option<Tag> {
        let Unfinished { transfer, message, sent, .. } = self.unfinished.as_deref_mut()?;
        let piece = &message[*sent..message.len().min(*sent + size - Transfer::HEAD)];
        *sent += piece.len();
        let has_more = *sent < message.len();
        out.extend_from_slice(&Transfer { has_more, ..*transfer }.head(number, piece.len()));
        out.extend_from_slice(piece);
        self.count_frame();
        let finished = self.unfinished.take_if(|_| !has_more)?;
        finished.transfer.is_settled.then_some(Tag { serial: finished.serial, key: finished.key })
    }
}
