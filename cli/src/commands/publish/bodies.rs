//! Reads the messages of `pub`, each with where it came from.

use std::fmt;
use std::io;
use std::sync::Arc;

use tidings_client::Upload;
use tidings_services::compression::Format;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::large;
use super::split::{Split, send_records};
use crate::inputs::Input;

/// Bytes, and messages, that may be read ahead of the connection.
const READ_AHEAD_BYTES: usize = 4 << 20;
const READ_AHEAD: usize = 4096;

/// What becomes a message.
pub(super) enum Cutting {
    Whole,
    Lines,
    Records(Split),
}

/// Where a message came from.
pub(super) struct Origin {
    pub(super) input: Arc<Input>,
    pub(super) part: Part,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Whole,
    Line(usize),
    Record(usize),
    /// No message, but what is left of a document that cannot be split any further.
    Rest,
}

impl Origin {
    /// An id that no other message of the command has, and that this one has again when the command is run again.
    pub(super) fn id_under(&self, id: &str) -> String {
        let file = self.input.path.display();
        match self.part {
            Part::Line(number) | Part::Record(number) => format!("{id}/{file}:{number}"),
            Part::Whole | Part::Rest => format!("{id}/{file}"),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            Part::Line(number) => write!(f, "{}:{number}", self.input),
            Part::Record(number) => write!(f, "{}, record {number}", self.input),
            Part::Whole | Part::Rest => self.input.fmt(f),
        }
    }
}

pub(super) enum Content {
    Whole(Vec<u8>),
    /// It has yet to be read, or all but its start has.
    Large(Upload),
}

impl Content {
    /// The room that it takes while it waits.
    pub(super) fn size(&self) -> usize {
        if let Self::Whole(bytes) = self { bytes.len() } else { READ_AHEAD_BYTES }
    }
}

pub(super) struct Body {
    pub(super) origin: Origin,
    pub(super) content: io::Result<Content>,
    _room: Option<OwnedSemaphorePermit>,
}

/// Reads on a thread of its own, so that receipts are printed while input is awaited.
pub(super) fn read_ahead(
    inputs: Vec<Input>,
    cutting: Cutting,
    compression: Option<Format>,
    largest: usize,
) -> mpsc::Receiver<Body> {
    let (sender, bodies) = mpsc::channel(READ_AHEAD);
    let (room, runtime) = (Arc::new(Semaphore::new(READ_AHEAD_BYTES)), tokio::runtime::Handle::current());
    std::thread::spawn(move || {
        let send = |input: &Arc<Input>, part, content: io::Result<Content>| {
            let content = content.map(|content| match content {
                Content::Whole(body) => Content::Whole(compression.and_then(|it| it.deflate(&body)).unwrap_or(body)),
                large => large,
            });
            let size = content.as_ref().map_or(0, Content::size).min(READ_AHEAD_BYTES) as u32;
            let _room = runtime.block_on(room.clone().acquire_many_owned(size)).ok();
            sender.blocking_send(Body { origin: Origin { input: input.clone(), part }, content, _room }).ok()
        };
        for input in inputs.into_iter().map(Arc::new) {
            let send_whole = |part, bytes: io::Result<Vec<u8>>| send(&input, part, bytes.map(Content::Whole));
            match &cutting {
                Cutting::Whole => send(&input, Part::Whole, large::read(&input, largest))?,
                Cutting::Lines => send_lines(&input, largest, send_whole)?,
                Cutting::Records(split) => send_records(&input, split, largest, send_whole)?,
            }
        }
        Some(())
    });
    bodies
}

/// `None`, from `send` and so from this, means that no more is wanted.
fn send_lines(input: &Input, largest: usize, send: impl Fn(Part, io::Result<Vec<u8>>) -> Option<()>) -> Option<()> {
    let lines = match input.lines(largest) {
        Ok(lines) => lines,
        Err(error) => return send(Part::Whole, Err(error)),
    };
    for (number, line) in lines {
        let is_unreadable = line.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::FileTooLarge);
        send(Part::Line(number), line)?;
        if is_unreadable {
            break;
        }
    }
    Some(())
}
