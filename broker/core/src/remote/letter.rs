//! What travels on a line. One of its messages holds any number of letters:
//!
//! ```text
//! letter = length of head: u32 | head, JSON | length of tail: u32 | tail
//! ```

use std::future::pending;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidings_transport::Line;
use tidings_wire::Fields;

/// Letters are gathered up to this size while the line is busy.
const FULL: usize = 256 << 10;

/// Letters that are written and not yet sent.
#[derive(Default)]
pub(super) struct Letters(Vec<u8>);

impl Letters {
    pub(super) fn write(&mut self, head: &impl Serialize, tail: &[u8]) {
        self.0.reserve(tail.len() + 128);
        self.compose(head, |out| out.extend_from_slice(tail));
    }

    pub(super) fn compose(&mut self, head: &impl Serialize, tail: impl FnOnce(&mut Vec<u8>)) {
        self.counted(|out| {
            serde_json::to_writer(out, head).expect("a head has only string keys, and a Vec takes any write")
        });
        self.counted(tail);
    }

    fn counted(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.0.len() + 4;
        self.0.resize(start, 0);
        write(&mut self.0);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    pub(super) fn has_room(&self) -> bool {
        self.0.len() < FULL
    }

    pub(super) fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.0).into()
    }
}

/// Takes the first letter off `unread`.
pub(super) fn take_letter<T: DeserializeOwned>(unread: &mut Bytes) -> Option<(T, Bytes)> {
    let mut fields = Fields(unread);
    let (head, tail) = (fields.counted().ok()?, fields.counted().ok()?);
    let head = serde_json::from_slice(head).inspect_err(|error| tracing::warn!(%error, "a broker is not understood"));
    let (letter, length) = ((head.ok()?, unread.slice_ref(tail)), unread.len() - fields.0.len());
    unread.advance(length);
    Some(letter)
}

/// One end of a line. No wait loses anything if it is cancelled.
pub(super) struct Correspondence {
    line: Line,
    pub(super) out: Letters,
    unread: Bytes,
    /// Of the message that the last letter shares its memory with.
    pub(super) buffer_size: usize,
}

pub(super) enum Post<T> {
    Sent,
    Came(T, Bytes),
    /// The line is closed or broken, or what came makes no sense.
    Ended,
}

impl Correspondence {
    pub(super) fn new(line: Line) -> Self {
        Self { line, out: Letters::default(), unread: Bytes::new(), buffer_size: 0 }
    }

    /// Sends what is written or takes a letter, whichever can be done first.
    pub(super) async fn exchange<T: DeserializeOwned>(&mut self) -> Post<T> {
        if self.unread.is_empty() {
            let Line { sender, receiver } = &mut self.line;
            let has_output = !self.out.0.is_empty();
            let room = async {
                // If the other side has let go, its last letters are still to be read.
                match sender.reserve().await {
                    Ok(room) => room,
                    Err(_) => pending().await,
                }
            };
            tokio::select! {
                biased;
                room = room, if has_output => {
                    room.send(self.out.take());
                    return Post::Sent;
                }
                message = receiver.recv() => self.unread = message.unwrap_or_default(),
            }
            self.buffer_size = self.unread.len();
        }
        take_letter(&mut self.unread).map_or(Post::Ended, |(head, tail)| Post::Came(head, tail))
    }

    /// The next letter, while sending what is written.
    pub(super) async fn read<T: DeserializeOwned>(&mut self) -> Option<(T, Bytes)> {
        loop {
            match self.exchange().await {
                Post::Sent => {}
                Post::Came(head, tail) => return Some((head, tail)),
                Post::Ended => return None,
            }
        }
    }

    /// Sends what is written, and reads nothing. `None` if the line has ended.
    pub(super) async fn flush(&mut self) -> Option<()> {
        if !self.out.0.is_empty() {
            self.line.sender.reserve().await.ok()?.send(self.out.take());
        }
        Some(())
    }
}

/// Reads bytes as each kind of letter, for the fuzzer, and returns how many made sense.
#[doc(hidden)]
pub fn reread_letters(bytes: &[u8]) -> usize {
    use super::{Opening, dispatch, reader};
    let bytes = Bytes::copy_from_slice(bytes);
    let dispatched =
        take_letter(&mut bytes.clone()).and_then(|(head, tail)| dispatch::read(head, tail, Default::default()));
    [take_letter::<Opening>(&mut bytes.clone()).is_some(), dispatched.is_some(), reader::read_entries(bytes).is_some()]
        .into_iter()
        .filter(|made_sense| *made_sense)
        .count()
}
