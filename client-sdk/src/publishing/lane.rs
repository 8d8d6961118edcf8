//! One channel's publishes, as frames: waiting to be written, and then kept until they are answered.

use std::collections::VecDeque;

use bytes::Bytes;
use hashbrown::HashMap;
use tidings_wire::frame::{FrameBuffer, whole_frames};

/// The most that is written before anything more urgent gets its turn.
const PIECE: usize = 128 << 10;
/// More than the heads of a frame and a packet take.
const HEADS: usize = 32;
/// The bytes and the records of a parcel that is to be protected: room for all that can share a signature.
pub(super) const GUARDED_PARCEL: usize = 256 << 10;
const GUARDED_RECORDS: u32 = 256;

/// Whole packets: as many as its lane's size admits, or one large message.
#[derive(Clone)]
struct Parcel {
    id: u32,
    frames: Bytes,
    records: u32,
    /// The length of the frames that were written in place of these.
    on_wire: usize,
}

/// The most that a parcel holds.
struct Size {
    bytes: usize,
    records: u32,
}

impl Default for Size {
    fn default() -> Self {
        Self { bytes: PIECE, records: u32::MAX }
    }
}

#[derive(Default)]
pub(super) struct Lane {
    size: Size,
    /// The parcel that is being filled.
    open: FrameBuffer,
    open_id: u32,
    open_records: u32,
    /// That of the parcel before: a guess that saves growing this one step by step.
    last_length: usize,
    /// The producer of the last record, and its topic if that is in `topics` for the open parcel.
    last: (u64, Option<u64>),
    /// Of the first, only what is still to be written.
    unwritten: VecDeque<Parcel>,
    is_amid_parcel: bool,
    /// The last unwritten parcel of each topic, by the hash of its name.
    topics: HashMap<u64, u32>,
    /// Likewise the last that is written and kept.
    written_topics: HashMap<u64, u32>,
    /// Each counts its records that have no outcome.
    kept: HashMap<u32, Parcel>,
    /// The sum of theirs.
    on_wire: usize,
}

impl Lane {
    pub(super) fn urgent() -> Self {
        Self { open: FrameBuffer::urgent(), ..Self::default() }
    }

    /// The same, for parcels that are protected before they are written.
    pub(super) fn guarded(self) -> Self {
        Self { size: Size { bytes: GUARDED_PARCEL, records: GUARDED_RECORDS }, ..self }
    }

    /// The buffer in which a record is to be put, and the id of its parcel.
    #[inline]
    pub(super) fn room_for(&mut self, producer: u64, topic: u64, length: usize) -> (&mut FrameBuffer, u32) {
        if self.open.len() + HEADS + length > self.size.bytes || self.open_records == self.size.records {
            self.seal();
            self.open.reserve(self.last_length.max(HEADS + length));
        } else if self.open.is_empty() {
            self.open.reserve(self.last_length);
        }
        if self.last != (producer, Some(topic)) {
            if self.last.0 != producer {
                // Ends the packet, whose `settled` is about another producer.
                self.open.extend(&[]);
            }
            self.topics.insert(topic, self.open_id);
            self.last = (producer, Some(topic));
        }
        self.open_records += 1;
        (&mut self.open, self.open_id)
    }

    pub(super) fn has_unwritten(&self, topic: u64) -> bool {
        self.topics.contains_key(&topic)
    }

    pub(super) fn has_unanswered(&self, topic: u64) -> bool {
        self.has_unwritten(topic) || self.written_topics.contains_key(&topic)
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        !self.open.is_empty() || !self.unwritten.is_empty()
    }

    #[inline]
    pub(super) fn is_amid_parcel(&self) -> bool {
        self.is_amid_parcel
    }

    /// The frames of the parcel that is to be written next, which then takes no more records.
    pub(super) fn first(&mut self) -> Option<Bytes> {
        if self.unwritten.is_empty() {
            self.seal();
        }
        self.unwritten.front().map(|parcel| parcel.frames.clone())
    }

    /// These are to be written in place of that parcel, whose own frames are what is kept.
    pub(super) fn replace_first(&mut self, frames: Bytes, records: u32) {
        let Some(parcel) = self.unwritten.front_mut() else { return };
        if let Some(kept) = self.kept.get_mut(&parcel.id) {
            kept.on_wire = frames.len();
            self.on_wire += frames.len();
        }
        (parcel.frames, parcel.records) = (frames, records);
    }

    /// Nothing of that parcel is to be written.
    pub(super) fn skip_first(&mut self) {
        self.replace_first(Bytes::new(), 0);
        self.next_piece();
    }

    /// The bytes that have replaced parcels which still have a record without an outcome.
    pub(super) fn on_wire(&self) -> usize {
        self.on_wire
    }

    /// Whole frames, and how many records are in the parcel that they begin, if they begin one.
    pub(super) fn next_piece(&mut self) -> (Bytes, u32) {
        if self.unwritten.is_empty() {
            self.seal();
        }
        let Some(parcel) = self.unwritten.front_mut() else { return Default::default() };
        let piece = (parcel.frames.split_to(whole_frames(&parcel.frames, PIECE)), std::mem::take(&mut parcel.records));
        self.is_amid_parcel = !parcel.frames.is_empty();
        if let Some(written) = self.unwritten.pop_front_if(|parcel| parcel.frames.is_empty()) {
            let is_kept = self.kept.contains_key(&written.id);
            self.written_topics.extend(self.topics.extract_if(|_, last| *last == written.id).filter(|_| is_kept));
        }
        piece
    }

    /// One record of this parcel has its outcome.
    #[inline]
    pub(super) fn release(&mut self, id: u32) {
        if let Some(parcel) = self.kept.get_mut(&id) {
            parcel.records -= 1;
            if parcel.records == 0 {
                self.on_wire -= parcel.on_wire;
                self.kept.remove(&id);
                self.written_topics.retain(|_, last| *last != id);
            }
        }
    }

    /// Empties it, and returns the frames of every parcel that has a record without an outcome.
    pub(super) fn take_all(&mut self) -> Vec<Bytes> {
        self.seal();
        (self.unwritten, self.is_amid_parcel, self.topics, self.written_topics, self.on_wire) = Default::default();
        self.kept.drain().map(|(_, parcel)| parcel.frames).collect()
    }

    fn seal(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let mut frames = self.open.take();
        self.last_length = frames.len().next_power_of_two().min(self.size.bytes);
        // Credit counts lengths, so what is kept must not hold much more.
        if frames.capacity() / 4 > frames.len() {
            frames.shrink_to_fit();
        }
        let records = std::mem::take(&mut self.open_records);
        let parcel = Parcel { id: self.open_id, frames: frames.into(), records, on_wire: 0 };
        self.kept.insert(parcel.id, parcel.clone());
        self.unwritten.push_back(parcel);
        (self.open_id, self.last.1) = (self.open_id.wrapping_add(1), None);
    }
}
