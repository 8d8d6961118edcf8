//! A conversation between two brokers, however many links lie between them.

use bytes::Bytes;
use tokio::sync::mpsc;

/// Messages that may wait in each direction of a [`Line`], beside what the network holds.
const WAITING: usize = 4;

/// Messages in both directions, each once and in order, until one side lets go or the other cannot be reached.
///
/// What was sent before `sender` is dropped still arrives. A line never recovers: when `receiver` ends, any of the
/// latest messages may be lost.
pub struct Line {
    /// Waits while the other side is not reading.
    pub sender: mpsc::Sender<Bytes>,
    /// Ends when the other side drops its sender, or the line breaks.
    pub receiver: mpsc::Receiver<Bytes>,
}

impl Line {
    /// The two ends of a line within one process.
    pub fn pair() -> (Self, Self) {
        let ((there, from_here), (here, from_there)) = (mpsc::channel(WAITING), mpsc::channel(WAITING));
        (Self { sender: there, receiver: from_there }, Self { sender: here, receiver: from_here })
    }
}
