//! The connections of one session: their buffers, their credit, and their turns in a load.
//!
//! An end sends only what the far one has made room for, so a load can always be taken whole, and a connection whose
//! reader stalls holds up no other.

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use bytes::{Buf, BytesMut};
use tidings_wire::Fields;

use super::frame::Frame;
use super::{Fault, Side, tame};

/// Connections that one end has at once.
pub(crate) const MOST_CONNECTIONS: usize = 4096;
/// Bytes that a connection may have on their way to its reader. The window grows as they are read.
pub(super) const FIRST_WINDOW: usize = 128 << 10;
const MOST_WINDOW: usize = 4 << 20;
/// What the windows of a session may grow by, together.
const SPARE: usize = 128 << 20;
/// Bytes that a connection may have waiting for their turn, and that it sends in one.
const MOST_UNSENT: usize = 1 << 20;
const TURN: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    /// The far end asks for a connection to the target's port with this index.
    Opened(u64, u16),
    /// It may be connected or broken, or have room or something to read.
    Changed(u64),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Input {
    Bytes(Vec<u8>),
    End,
}

#[derive(Default)]
struct Stream {
    /// `Open` or `Connected`, until it is sent.
    opening: Option<Frame<'static>>,
    is_connected: bool,
    unsent: BytesMut,
    credit: usize,
    is_finished: bool,
    owes_finish: bool,
    owed_reset: Option<String>,

    received: Vec<u8>,
    has_ended: bool,
    window: usize,
    /// What the far end may still send.
    allowed: usize,
    /// Read since credit was last given.
    freed: usize,
    owed_credit: usize,

    /// Why the far end, or the session's end, has broken it.
    broken: Option<String>,
    is_queued: bool,
    /// Its owner has gone. It is forgotten when all is sent.
    is_released: bool,
}

impl Stream {
    fn new() -> Self {
        Self { credit: FIRST_WINDOW, window: FIRST_WINDOW, allowed: FIRST_WINDOW, ..Self::default() }
    }

    fn take_turn(&mut self, id: u64, room: usize, out: &mut Vec<u8>) {
        self.opening.take().into_iter().for_each(|frame| frame.put(id, out));
        if self.owed_credit > 0 {
            self.allowed += self.owed_credit;
            Frame::Credit(take(&mut self.owed_credit) as u32).put(id, out);
        }
        let length = self.unsent.len().min(room).min(TURN);
        if length > 0 {
            Frame::Data(&self.unsent[..length]).put(id, out);
            self.unsent.advance(length);
        }
        if self.unsent.is_empty() {
            self.unsent = BytesMut::new();
            match (self.owed_reset.take(), take(&mut self.owes_finish)) {
                (Some(reason), _) => Frame::Reset(reason.as_bytes()).put(id, out),
                (None, true) => Frame::Finish.put(id, out),
                (None, false) => {}
            }
        }
    }
}

pub(crate) struct Streams {
    side: Side,
    all: HashMap<u64, Stream>,
    last_id: u64,
    /// Those with something to send.
    queue: VecDeque<u64>,
    spare: usize,
    events: VecDeque<Event>,
}

impl Streams {
    pub(super) fn new(side: Side) -> Self {
        Self { side, all: HashMap::new(), last_id: 0, queue: VecDeque::new(), spare: SPARE, events: VecDeque::new() }
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn open(&mut self, port: u16) -> u64 {
        self.last_id += 1;
        self.all.insert(self.last_id, Stream::new());
        self.send(self.last_id, |stream| stream.opening = Some(Frame::Open(port)));
        self.last_id
    }

    /// Tells the listening end that the target has taken the connection.
    pub(crate) fn accept(&mut self, id: u64) {
        self.send(id, |stream| stream.opening = Some(Frame::Connected));
    }

    pub(crate) fn is_connected(&self, id: u64) -> bool {
        self.all.get(&id).is_some_and(|stream| stream.is_connected)
    }

    pub(crate) fn broken(&self, id: u64) -> Option<&str> {
        self.all.get(&id)?.broken.as_deref()
    }

    /// How much may be written now.
    pub(crate) fn room(&self, id: u64) -> usize {
        let stream = self.all.get(&id).filter(|stream| stream.broken.is_none());
        stream.map_or(0, |stream| stream.credit.min(MOST_UNSENT.saturating_sub(stream.unsent.len())))
    }

    /// Takes bytes for which there is [room](Self::room).
    pub(crate) fn write(&mut self, id: u64, bytes: &[u8]) {
        self.send(id, |stream| {
            stream.credit -= bytes.len();
            stream.unsent.extend_from_slice(bytes);
        });
    }

    /// Nothing more will be written.
    pub(crate) fn finish(&mut self, id: u64) {
        self.send(id, |stream| (stream.is_finished, stream.owes_finish) = (true, true));
    }

    /// What has come. It takes up the window until it is [passed on](Self::passed_on).
    pub(crate) fn read(&mut self, id: u64) -> Option<Input> {
        let stream = self.all.get_mut(&id)?;
        match take(&mut stream.received) {
            bytes if bytes.is_empty() => stream.has_ended.then_some(Input::End),
            bytes => Some(Input::Bytes(bytes)),
        }
    }

    pub(crate) fn passed_on(&mut self, id: u64, bytes: usize) {
        let Some(stream) = self.all.get_mut(&id) else { return };
        stream.freed += bytes;
        if stream.freed >= stream.window / 4 && !stream.has_ended {
            let growth = stream.freed.min(MOST_WINDOW - stream.window).min(self.spare);
            (stream.window, self.spare) = (stream.window + growth, self.spare - growth);
            self.send(id, |stream| stream.owed_credit += take(&mut stream.freed) + growth);
        }
    }

    /// Its owner is done with it. With a reason, the far end gets what was written and then a reset.
    pub(crate) fn release(&mut self, id: u64, reset: Option<&str>) {
        let Some(stream) = self.all.get_mut(&id) else { return };
        (stream.is_released, stream.received) = (true, Vec::new());
        if stream.broken.is_some() {
            return self.forget(id);
        }
        self.send(id, |stream| stream.owed_reset = reset.map(|reason| tame(reason.as_bytes())));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn has_output(&self) -> bool {
        !self.queue.is_empty()
    }

    /// A load of about this size, in which the connections take turns.
    pub(super) fn fill(&mut self, size: usize) -> Vec<u8> {
        let mut load = Vec::new();
        while load.len() < size
            && let Some(id) = self.queue.pop_front()
        {
            let Some(stream) = self.all.get_mut(&id).filter(|stream| stream.broken.is_none()) else { continue };
            let (was_full, room) = (stream.unsent.len() >= MOST_UNSENT, size - load.len());
            load.reserve(stream.unsent.len().min(room) + 256);
            stream.take_turn(id, room, &mut load);
            stream.is_queued = !stream.unsent.is_empty();
            self.events.extend(was_full.then_some(Event::Changed(id)));
            if stream.is_queued {
                self.queue.push_back(id);
            } else if stream.is_released {
                self.forget(id);
            }
        }
        load
    }

    pub(super) fn handle_load(&mut self, load: &[u8]) -> Result<(), Fault> {
        let mut fields = Fields(load);
        while !fields.0.is_empty() {
            let (id, frame) = Frame::read(&mut fields)?;
            self.handle_frame(id, frame)?;
        }
        Ok(())
    }

    /// Breaks every connection but those that lack nothing more from the far end.
    pub(super) fn break_all(&mut self, reason: &str) {
        self.queue.clear();
        for (&id, stream) in self.all.iter_mut().filter(|(_, stream)| !(stream.has_ended && stream.is_finished)) {
            stream.broken.get_or_insert_with(|| reason.to_owned());
            self.events.push_back(Event::Changed(id));
        }
    }

    fn handle_frame(&mut self, id: u64, frame: Frame<'_>) -> Result<(), Fault> {
        // What was on its way when a connection was given up here is of no use.
        let stream = self.all.get_mut(&id).filter(|stream| !stream.is_released && stream.broken.is_none());
        match (frame, stream) {
            (Frame::Open(port), _) => return self.handle_open(id, port),
            (_, None) => return Ok(()),
            (Frame::Connected, Some(stream)) => stream.is_connected = true,
            (Frame::Data(bytes), Some(stream)) if bytes.len() <= stream.allowed && !stream.has_ended => {
                stream.allowed -= bytes.len();
                stream.received.extend_from_slice(bytes);
            }
            (Frame::Data(_), _) => return Err(Fault("it sends more than it may")),
            (Frame::Credit(bytes), Some(stream)) => stream.credit = stream.credit.saturating_add(bytes as usize),
            (Frame::Finish, Some(stream)) => stream.has_ended = true,
            (Frame::Reset(reason), Some(stream)) => {
                (stream.broken, stream.unsent) = (Some(format!("at the far end, {}", tame(reason))), BytesMut::new());
            }
        }
        if self.events.back() != Some(&Event::Changed(id)) {
            self.events.push_back(Event::Changed(id));
        }
        Ok(())
    }

    fn handle_open(&mut self, id: u64, port: u16) -> Result<(), Fault> {
        // One too many is refused by its owner, and stays here until that is sent. This is for an end that never listens.
        if self.side == Side::Listening || id <= self.last_id || self.all.len() >= 4 * MOST_CONNECTIONS {
            return Err(Fault("it opens a connection that it may not"));
        }
        self.last_id = id;
        self.all.insert(id, Stream::new());
        self.events.push_back(Event::Opened(id, port));
        Ok(())
    }

    /// Changes what a connection has to send, and gets it a turn.
    fn send(&mut self, id: u64, change: impl FnOnce(&mut Stream)) {
        let Some(stream) = self.all.get_mut(&id).filter(|stream| stream.broken.is_none()) else { return };
        change(stream);
        if !std::mem::replace(&mut stream.is_queued, true) {
            self.queue.push_back(id);
        }
    }

    fn forget(&mut self, id: u64) {
        self.spare += self.all.remove(&id).map_or(0, |stream| stream.window - FIRST_WINDOW);
    }
}
