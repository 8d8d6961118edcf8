//! A folder in which publishes wait for a broker, for days if need be. [`Builder::outbox`](crate::Builder::outbox)
//! gives a client one.
//!
//! [`Client::publish`](crate::Client::publish) then returns once the message is synced there; concurrent calls share a
//! sync. If the process dies, the next client with that folder sends what is left, and the broker stores each once.
//!
//! Messages are signed and sealed when they are sent, so the folder holds those for a sealed topic in plain.
//!
//! While a topic or the broker's disk is full, messages stay and are offered again, and `flush` says so. A message
//! that the broker refuses for any other reason fails its receipt and the next [`flush`](crate::Client::flush), and is moved to
//! the subfolder `refused`, which [`refused`] reads. It counts towards the outbox's size until that folder is deleted.

mod courier;
mod folder;
mod marks;
mod segment;

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rangemap::RangeSet;
use tidings_wire::Draft;
use tokio::sync::{Notify, SetOnce};

use self::courier::Courier;
use self::folder::{Folder, REFUSED};
use crate::receipt::Receipts;
use crate::shared::Shared;
use crate::{Error, Message, PendingReceipt, Receipt};

/// A message that a broker would not take.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refused {
    /// The message, whose position is 0. `Publication::from(&message)` publishes it again.
    pub message: Message,
    /// The broker's reason.
    pub reason: String,
}

/// Reads the refused messages of the outbox in this folder, oldest first, with an error after those of each file that
/// is damaged. It blocks, and works while a client has the outbox.
pub fn refused(outbox: impl AsRef<Path>) -> impl Iterator<Item = Result<Refused, Error>> {
    let outbox = outbox.as_ref().to_owned();
    let (files, unlisted) = match folder::files(&outbox.join(REFUSED)) {
        Ok(files) => (files, None),
        Err(cause) => (Vec::new(), Some(Err(failed(&outbox, cause)))),
    };
    unlisted.into_iter().chain(files.into_iter().flat_map(move |file| {
        let mut messages = Vec::new();
        if let Err(cause) = read_refused(&file, &mut messages) {
            messages.push(Err(failed(&outbox, format_args!("{}: {cause}", file.display()))));
        }
        messages
    }))
}

fn read_refused(file: &Path, messages: &mut Vec<Result<Refused, Error>>) -> std::io::Result<()> {
    let (bytes, mut sound) = (Bytes::from(std::fs::read(file)?), segment::HEADER);
    segment::check_version(&bytes)?;
    for (record, place) in segment::entries(&bytes, 0) {
        sound += segment::ENTRY_HEAD + place.len();
        let reason = String::from_utf8_lossy(&bytes[place][record.as_bytes().len()..]).into_owned();
        let (position, stored_time, notes, claim, signer) = Default::default();
        let message = Message {
            record: bytes.slice_ref(record.as_bytes()),
            position,
            stored_time,
            notes,
            claim,
            signer,
            shaping: None,
        };
        messages.push(Ok(Refused { message, reason }));
    }
    if sound == bytes.len() { Ok(()) } else { Err(std::io::Error::other("part of it is damaged")) }
}

/// The callers' side of an outbox.
pub(crate) struct Outbox {
    path: PathBuf,
    /// New with each client, so that no sequence is given twice even if the folder is restored from a copy.
    producer: u64,
    /// Bytes that may wait for the next sync.
    group_size: usize,
    shared: Arc<Shared>,
    desk: Mutex<Desk>,
    /// Signals a change of the desk that a flush may be waiting for.
    progress: Notify,
}

/// Where callers and the courier meet.
#[derive(Default)]
struct Desk {
    group: Group,
    /// The first sequence that has no answer, and the next to be given.
    oldest: u64,
    next: u64,
    receipts: Receipts,
    /// Those that have an outcome: one range, and any damaged ones beyond it.
    settled: RangeSet<u64>,
    /// The first to fail since the last flush.
    failure: Option<Error>,
    /// Why the broker has no room for the oldest, which is offered again.
    obstacle: Option<Error>,
    /// Set once the courier has stopped and the folder is free.
    end: Option<Error>,
}

/// The records that will share a sync.
#[derive(Default)]
struct Group {
    records: Vec<u8>,
    synced: Arc<SetOnce<Result<(), Error>>>,
}

impl Desk {
    fn settle(&mut self, run: Range<u64>, outcome: Result<Receipt, Error>) {
        self.receipts.settle(run.clone(), &outcome);
        self.settled.insert(run);
        self.failure = self.failure.take().or(outcome.err());
    }
}

impl Outbox {
    pub(crate) async fn open(path: PathBuf, size: u64, producer: u64, shared: Arc<Shared>) -> Result<Arc<Self>, Error> {
        let opening = path.clone();
        let folder = tokio::task::spawn_blocking(move || Folder::open(&opening, size)).await;
        let folder = folder.map_err(|_| Error::stopped())?.map_err(|cause| failed(&path, cause))?;
        if folder.has_refused() {
            tracing::warn!("{} holds messages that a broker refused", path.join(REFUSED).display());
        }
        let desk = Mutex::new(Desk { oldest: folder.held().start, next: folder.held().end, ..Desk::default() });
        let group_size = folder::segment_size(size) as usize;
        let outbox = Arc::new(Self { path, producer, group_size, shared, desk, progress: Notify::new() });

        let (courier, ending) = (Courier::new(outbox.clone(), folder), outbox.clone());
        let thread =
            std::thread::Builder::new().name("tidings-outbox".to_owned()).spawn(move || ending.end(courier.run()));
        let thread = thread.map_err(|cause| failed(&outbox.path, cause))?;
        outbox.shared.courier.get_or_init(|| thread.thread().clone());
        Ok(outbox)
    }

    pub(crate) async fn publish(&self, mut draft: Draft<'_>) -> Result<PendingReceipt, Error> {
        let length = {
            let connection = self.shared.connection.lock();
            connection.check_open()?;
            draft.check(connection.publisher.limits())?
        };
        loop {
            let (synced, receipt) = {
                let desk = &mut *self.desk.lock();
                desk.end.clone().map_or(Ok(()), Err)?;
                let has_room = desk.group.records.is_empty() || desk.group.records.len() + length <= self.group_size;
                let receipt = has_room.then(|| {
                    (draft.producer, draft.sequence) = (self.producer, desk.next);
                    draft.encode(&mut desk.group.records);
                    desk.next += 1;
                    desk.receipts.open(draft.sequence)
                });
                (desk.group.synced.clone(), receipt)
            };
            self.shared.wake_courier();
            let outcome = synced.wait().await;
            if let Some(receipt) = receipt {
                return outcome.clone().map(|()| receipt);
            }
        }
    }

    /// Waits until all that it holds now is answered, or the broker has no room for it.
    pub(crate) async fn flush(&self) -> Result<(), Error> {
        let end = self.desk.lock().next;
        self.wait_for(|desk| match &desk.end {
            _ if desk.oldest >= end.min(desk.next) => Some(desk.failure.take().map_or(Ok(()), Err)),
            Some(reason) => Some(Err(desk.failure.take().unwrap_or_else(|| reason.clone()))),
            None => desk.obstacle.clone().map(Err),
        })
        .await
    }

    /// Waits until the folder is free for another client.
    pub(crate) async fn released(&self) {
        self.wait_for(|desk| desk.end.as_ref().map(drop)).await;
    }

    async fn wait_for<T>(&self, mut attempt: impl FnMut(&mut Desk) -> Option<T>) -> T {
        loop {
            let progress = self.progress.notified();
            if let Some(outcome) = attempt(&mut self.desk.lock()) {
                return outcome;
            }
            progress.await;
        }
    }

    fn end(&self, reason: Error) {
        let desk = &mut *self.desk.lock();
        let _ = std::mem::take(&mut desk.group).synced.set(Err(reason.clone()));
        let open = desk.oldest..desk.next;
        desk.settled.gaps(&open).for_each(|run| desk.receipts.settle(run, &Err(reason.clone())));
        desk.end = Some(reason);
        self.progress.notify_waiters();
    }
}

fn failed(outbox: &Path, cause: impl Display) -> Error {
    Error::Outbox(format!("the outbox {}: {cause}", outbox.display()))
}
