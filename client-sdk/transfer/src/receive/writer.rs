//! The thread that takes one item: it judges the listing, finds where to resume, writes, verifies and delivers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use blake3::Hasher;
use bytes::Bytes;
use parking_lot::Mutex;
use tidings_rendezvous::Fault;
use tidings_services::compression::inflate;
use tidings_wire::units::show_size;
use tokio::sync::{Notify, mpsc};

use super::Receiving;
use super::filling::{Filling, stamp, sync, sync_item};
use super::partial::{HIDDEN, Partial};
use crate::item::{At, Contents, FileError, LONGEST_LISTING, Listing, Load, Marks, shown};
use crate::machine::Stage;

/// The pause before asking again for a name that another writer has.
const CLAIM_PAUSE: Duration = Duration::from_millis(25);
/// That is warned of after this long. The item is refused if the other has been idle for longer than a receiver that
/// runs would allow.
const CLAIM_TIME: Duration = Duration::from_secs(3);
const LONGEST_IDLENESS: Duration = Duration::from_secs(150);
const TOUCH_EVERY: Duration = Duration::from_secs(5);
const OUT_OF_TURN: Fault = Fault("a load comes out of turn");

/// What every writer of one receiver is given.
pub(super) struct Depot {
    pub(super) options: Receiving,
    /// How many more items may be delivered.
    vacancies: Mutex<u64>,
    /// Rung when a writer has news, or room for more.
    pub(super) bell: Notify,
}

impl Depot {
    pub(super) fn new(options: Receiving) -> Self {
        Self { vacancies: Mutex::new(options.count), options, bell: Notify::new() }
    }
}

/// How far a writer has come.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) name: Option<OsString>,
    pub(super) stage: Stage,
    pub(super) done: u64,
    pub(super) total: u64,
}

/// Why an item has not arrived.
#[derive(Debug)]
pub(super) enum Halt {
    /// The session is over, or the receiver has all the items that it was to take.
    Unwanted,
    Refused(String),
    Disk(FileError),
}

impl From<FileError> for Halt {
    fn from(error: FileError) -> Self {
        Self::Disk(error)
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Refused(format!("what was sent makes no sense: {fault}"))
    }
}

pub(super) struct Writer {
    pub(super) depot: Arc<Depot>,
    pub(super) fragment_size: usize,
    pub(super) loads: mpsc::Receiver<Bytes>,
    pub(super) notes: Arc<Mutex<Notes>>,
}

impl Writer {
    /// Returns where the item is.
    pub(super) fn run(mut self) -> Result<PathBuf, Halt> {
        let (listing, depot) = (self.read_listing()?, self.depot.clone());
        let (name, Receiving { folder, replaces, .. }) = (listing.name(), &depot.options);
        *self.notes.lock() = Notes { name: Some(name.to_owned()), total: listing.size, ..Notes::default() };
        self.judge(&listing)?;
        let (partial, target) = (self.claim(&listing)?, folder.join(name));
        let in_the_way = || {
            let remedy = "rename one of them, or receive with --replace";
            Halt::Refused(format!("`{}` exists there with other content; {remedy}", shown(name)))
        };

        let is_taken = target.symlink_metadata().is_ok();
        let is_there = is_taken && self.is_there(&listing, &target)?;
        if is_there {
            partial.discard()?;
            if *replaces {
                stamp(&listing, &target);
            }
            sync_item(&listing, &target)?;
        } else if is_taken && !replaces {
            return Err(in_the_way());
        } else {
            self.fill(&listing, &partial)?;
        }

        let mut vacancies = depot.vacancies.lock();
        if *vacancies == 0 {
            return Err(Halt::Unwanted);
        } else if !is_there && !partial.deliver(&target, *replaces)? {
            return Err(in_the_way());
        }
        sync(folder)?;
        *vacancies -= 1;
        Ok(target)
    }

    fn read_listing(&mut self) -> Result<Listing, Halt> {
        let mut bytes = Vec::new();
        loop {
            match Load::decode(&self.next_load()?)? {
                Load::Listing([]) => return Ok(Listing::decode(bytes)?),
                Load::Listing(part) if bytes.len() + part.len() <= LONGEST_LISTING => bytes.extend_from_slice(part),
                Load::Listing(_) => return Err(Fault("the listing is too long").into()),
                _ => return Err(OUT_OF_TURN.into()),
            }
        }
    }

    fn judge(&self, listing: &Listing) -> Result<(), Halt> {
        let (largest, max_size) = (listing.largest_file(), self.depot.options.max_size);
        if listing.name().eq_ignore_ascii_case(HIDDEN) {
            return Err(Halt::Refused(format!("the name {HIDDEN} is the receiver's own; send it under another")));
        } else if largest > max_size {
            let (largest, max_size) = (show_size(largest), show_size(max_size));
            return Err(Halt::Refused(format!("a file has {largest}, and the receiver's --max-size is {max_size}")));
        }
        Ok(())
    }

    fn claim(&self, listing: &Listing) -> Result<Partial, Halt> {
        let (out, name, began, mut has_warned) = (&self.depot.options.folder, listing.name(), Instant::now(), false);
        while !self.loads.is_closed() {
            if let Some(partial) = Partial::claim(out, name)? {
                return Ok(partial);
            } else if began.elapsed() >= CLAIM_TIME {
                if Partial::idleness(out, name) > LONGEST_IDLENESS {
                    let cause = "another receiver in that folder has the name, and does nothing; wake or end it";
                    return Err(Halt::Refused(cause.to_owned()));
                } else if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("`{}` waits, since an item of that name is being received", shown(name));
                }
            }
            std::thread::sleep(CLAIM_PAUSE);
        }
        Err(Halt::Unwanted)
    }

    /// Whether what is at `target` is this very item. Where it may be replaced, links and executable bits count too.
    fn is_there(&mut self, listing: &Listing, target: &Path) -> Result<bool, Halt> {
        let mut has_more = false;
        let is_alike = Listing::scan(target, listing.name(), |_| has_more = true).is_ok_and(|found| {
            let is_exact = !has_more && found.has_programs_of(listing);
            found.has_shape_of(listing) && (is_exact || !self.depot.options.replaces)
        });
        Ok(is_alike && self.compare(listing, target, listing.size, 0)?.count() == listing.size)
    }

    /// Returns the hash of as much of the first `bytes` at `root` as the sender has too.
    fn compare(&mut self, listing: &Listing, root: &Path, bytes: u64, round: u8) -> Result<Hasher, Halt> {
        self.announce(Stage::Holds { round, bytes }, 0);
        let own = Marks::measure(Contents::new(listing, root, 0), bytes, || !self.loads.is_closed())?;
        let (own, load) = (own.ok_or(Halt::Unwanted)?, self.next_load()?);
        let Load::Marks(theirs) = Load::decode(&load)? else { return Err(OUT_OF_TURN.into()) };
        Ok(own.longest_shared(theirs))
    }

    /// Makes the partial item whole, verified and synced.
    fn fill(&mut self, listing: &Listing, partial: &Partial) -> Result<(), Halt> {
        let (root, held) = (partial.item(), partial.adopt(listing)?);
        check_space(&self.depot.options.folder, listing.size - held)?;
        let mut hasher = if held > 0 { self.compare(listing, &root, held, 1)? } else { Hasher::new() };
        let filling = Filling::resume(listing, &root, hasher.count())?;
        self.announce(Stage::Starts(hasher.count()), hasher.count());
        if let Err(halt) = self.write_fragments(partial, filling, &mut hasher, listing.size) {
            if matches!(halt, Halt::Refused(_)) {
                partial.discard()?;
            }
            return Err(halt);
        }
        stamp(listing, &root);
        // After a failed sync the cache may still show what the disk never got, and the next sync would succeed.
        Ok(sync_item(listing, &root).inspect_err(|_| drop(partial.discard()))?)
    }

    fn write_fragments(
        &mut self,
        partial: &Partial,
        mut filling: Filling<'_>,
        hasher: &mut Hasher,
        size: u64,
    ) -> Result<(), Halt> {
        let mut touched_at = Instant::now();
        loop {
            let (load, inflated) = (self.next_load()?, &mut Vec::new());
            let fragment = match Load::decode(&load)? {
                Load::Fragment(fragment) => fragment,
                Load::Deflated(deflated) => {
                    let fault = Fault("a fragment does not inflate, or not within its size");
                    *inflated = inflate(deflated, self.fragment_size).ok().flatten().ok_or(fault)?;
                    inflated
                }
                Load::End(hash) if hasher.count() == size && hasher.finalize() == *hash => return Ok(()),
                Load::End(_) => return Err(Halt::Refused("its hash is not the sender's; send it again".to_owned())),
                _ => return Err(OUT_OF_TURN.into()),
            };
            if fragment.len() as u64 > size - hasher.count() {
                return Err(Fault("there is more than was listed").into());
            }
            hasher.update(fragment);
            filling.write(fragment)?;
            self.notes.lock().done = hasher.count();
            if touched_at.elapsed() >= TOUCH_EVERY {
                partial.touch();
                touched_at = Instant::now();
            }
        }
    }

    fn next_load(&mut self) -> Result<Bytes, Halt> {
        let load = self.loads.blocking_recv().ok_or(Halt::Unwanted)?;
        // More can be waiting only if the channel has been full, and from there it passes this point.
        if self.loads.len() == self.loads.max_capacity() / 2 {
            self.depot.bell.notify_one();
        }
        Ok(load)
    }

    fn announce(&self, stage: Stage, done: u64) {
        let mut notes = self.notes.lock();
        (notes.stage, notes.done) = (stage, done);
        self.depot.bell.notify_one();
    }
}

fn check_space(folder: &Path, needed: u64) -> Result<(), Halt> {
    let disk = rustix::fs::statvfs(folder).at(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // Some file systems give no figures.
    if disk.f_blocks > 0 && free < needed {
        let (needed, free) = (show_size(needed), show_size(free));
        return Err(Halt::Refused(format!("it needs {needed} more, and the disk there has {free} free; make room")));
    }
    Ok(())
}
