//! The thread that reads the item for one receiver, and hashes and deflates it on the way.

use std::sync::Arc;

use blake3::Hasher;
use bytes::Bytes;
use tidings_services::compression::Format;
use tokio::sync::{Notify, mpsc};

use super::Source;
use crate::item::{Contents, FileError, Load, Marks};
use crate::machine::Stage;

/// An item over several paths is cut into at least so many fragments for each, if it has the bytes.
const FRAGMENTS_A_PATH: u64 = 8;

/// What every reader of one sender is given.
pub(super) struct Job {
    pub(super) source: Source,
    /// What receivers are told.
    pub(super) largest_fragment: usize,
    pub(super) paths: u64,
    pub(super) compresses: bool,
    /// Rung for each load.
    pub(super) bell: Notify,
}

impl Job {
    fn fragment_size(&self) -> u64 {
        let share =
            if self.paths > 1 { self.source.listing().size / (self.paths * FRAGMENTS_A_PATH) } else { u64::MAX };
        share.clamp(1, self.largest_fragment as u64)
    }
}

pub(super) struct Reader {
    pub(super) job: Arc<Job>,
    pub(super) stages: mpsc::Receiver<Stage>,
    pub(super) loads: mpsc::Sender<Bytes>,
}

enum Halt {
    /// The session is over.
    Unwanted,
    /// The receiver asks for a part that the item does not have.
    Misled,
    Unreadable(FileError),
}

impl From<FileError> for Halt {
    fn from(error: FileError) -> Self {
        Self::Unreadable(error)
    }
}

impl Reader {
    pub(super) fn run(mut self) -> Result<(), FileError> {
        match self.send_item() {
            Ok(()) | Err(Halt::Unwanted) => Ok(()),
            // Having no hash, it cannot confirm anything.
            Err(Halt::Misled) => self.send(Load::End(&[]).encode()).or(Ok(())),
            Err(Halt::Unreadable(error)) => Err(error),
        }
    }

    fn send_item(&mut self) -> Result<(), Halt> {
        self.job.source.settle();
        self.job.source.check()?;
        for part in self.job.source.listing().as_bytes().chunks(self.job.largest_fragment).chain([&[][..]]) {
            self.send(Load::Listing(part).encode())?;
        }
        let mut hasher = self.find_start()?;
        let (size, mut contents) = (self.job.source.listing().size, self.contents(hasher.count()));
        let fragment_size = self.job.fragment_size();
        while hasher.count() < size {
            let mut load = Load::blank_fragment((size - hasher.count()).min(fragment_size) as usize);
            let fragment = &mut load[1..];
            contents.read(fragment)?;
            hasher.update(fragment);
            let deflated = self.job.compresses.then(|| Format::Zlib.deflate(fragment)).flatten();
            self.send(deflated.map_or_else(|| load.into(), |deflated| Load::Deflated(&deflated).encode()))?;
        }
        self.job.source.check()?;
        self.send(Load::End(hasher.finalize().as_bytes()).encode())
    }

    /// Returns the hash of what the receiver keeps.
    fn find_start(&mut self) -> Result<Hasher, Halt> {
        let mut marks = None;
        loop {
            match self.stages.blocking_recv().ok_or(Halt::Unwanted)? {
                Stage::Holds { bytes, .. } if bytes <= self.job.source.listing().size => {
                    let measured = Marks::measure(self.contents(0), bytes, || !self.loads.is_closed())?;
                    self.send(Load::Marks(&marks.insert(measured.ok_or(Halt::Unwanted)?).encode()).encode())?;
                }
                Stage::Starts(0) => return Ok(Hasher::new()),
                Stage::Starts(offset) => return marks.and_then(|marks| marks.at(offset)).ok_or(Halt::Misled),
                _ => return Err(Halt::Misled),
            }
        }
    }

    fn contents(&self, offset: u64) -> Contents<'_> {
        Contents::new(self.job.source.listing(), &self.job.source.root, offset).watched()
    }

    fn send(&self, load: Bytes) -> Result<(), Halt> {
        self.loads.blocking_send(load).map_err(|_| Halt::Unwanted)?;
        self.job.bell.notify_one();
        Ok(())
    }
}
