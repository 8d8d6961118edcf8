//! The thread that owns an outbox's files: it stores what is published, sends what is stored, and forgets what is
//! answered.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidings_wire::{Code, Record, Refusal};

use super::folder::{Folder, REFUSED};
use super::{Outbox, failed};
use crate::{Error, PendingReceipt};

/// Refusals for want of room, of brokers or of keys, which say nothing against the message.
const NOT_YET: [Code; 4] = [Code::Full, Code::Storage, Code::NoMajority, Code::StaleKey];
/// How long to wait before offering such a message again.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Courier {
    outbox: Arc<Outbox>,
    folder: Folder,
    /// The sequence after those that have been read.
    next_to_read: u64,
    unsent: VecDeque<(u64, Bytes)>,
    sent: VecDeque<(u64, Bytes, PendingReceipt)>,
    sent_bytes: usize,
    /// Set while the oldest of `sent` is one that the broker could not take yet.
    paused_until: Option<Instant>,
}

impl Courier {
    pub(super) fn new(outbox: Arc<Outbox>, folder: Folder) -> Self {
        let (unsent, sent, sent_bytes) = Default::default();
        Self { outbox, next_to_read: folder.held().start, folder, unsent, sent, sent_bytes, paused_until: None }
    }

    /// Returns why it stopped.
    pub(super) fn run(mut self) -> Error {
        loop {
            let is_done = self.outbox.shared.connection.lock().is_done();
            match self.work(is_done) {
                Ok(None) if !is_done => {
                    match self.paused_until.and_then(|until| until.checked_duration_since(Instant::now())) {
                        Some(rest) => std::thread::park_timeout(rest),
                        None if self.paused_until.is_some() => std::thread::park_timeout(PAUSE),
                        None => std::thread::park(),
                    }
                }
                Ok(None) => return self.outbox.shared.connection.lock().check_open().err().unwrap_or(Error::stopped()),
                Ok(Some(unanswered)) => return unanswered,
                Err(cause) => return failed(&self.outbox.path, cause),
            }
        }
    }

    /// Returns the reason if the client has given up on a message, which then stays for the next.
    fn work(&mut self, is_done: bool) -> io::Result<Option<Error>> {
        self.store()?;
        let unanswered = self.collect()?;
        if !is_done && unanswered.is_none() && self.resume() {
            self.send()?;
        }
        let oldest = self.sent.front().map(|it| it.0).or(self.unsent.front().map(|it| it.0));
        let oldest = oldest.unwrap_or(self.next_to_read);
        self.folder.forget(oldest, is_done)?;
        if std::mem::replace(&mut self.outbox.desk.lock().oldest, oldest) != oldest {
            self.outbox.progress.notify_waiters();
        }
        Ok(unanswered)
    }

    /// One write and one sync for all that was published during the last.
    fn store(&mut self) -> io::Result<()> {
        let group = std::mem::take(&mut self.outbox.desk.lock().group);
        if group.records.is_empty() {
            return Ok(());
        }
        let appended = self.folder.append(&group.records);
        let outcome = match &appended {
            Ok(Ok(())) => Ok(()),
            Ok(Err(cause)) | Err(cause) => Err(failed(&self.outbox.path, cause)),
        };
        if outcome.is_err() {
            // A hole in the sequences would be taken for damage, so those that came after fail too.
            let mut desk = self.outbox.desk.lock();
            desk.next = self.folder.held().end;
            let _ = std::mem::take(&mut desk.group).synced.set(outcome.clone());
            self.outbox.progress.notify_waiters();
        }
        let _ = group.synced.set(outcome);
        appended.map(drop)
    }

    fn collect(&mut self) -> io::Result<Option<Error>> {
        let (mut outcomes, mut refused, mut unanswered, mut obstacle) = (Vec::new(), Vec::new(), None, None);
        for (sequence, record, receipt) in &self.sent {
            let outcome = match receipt.peek() {
                None => break,
                Some(Ok(receipt)) => Ok(receipt),
                Some(Err(Error::Refused(Refusal { code, message, .. }))) if NOT_YET.contains(&code) => {
                    let told = format_args!("{message} (the messages stay in {})", self.outbox.path.display());
                    obstacle = Some(Refusal::new(code, told).into());
                    break;
                }
                Some(Err(Error::Refused(Refusal { code, message, .. }))) if code != Code::Unavailable => {
                    let kept = self.outbox.path.join(REFUSED);
                    let told =
                        Refusal::new(code, format_args!("{message} (the message is kept in {})", kept.display()));
                    refused.push((record.clone(), message));
                    Err(told.into())
                }
                Some(Err(error)) => {
                    unanswered = Some(error);
                    break;
                }
            };
            outcomes.push((*sequence, outcome));
        }
        self.folder.set_aside(&refused)?;
        self.sent_bytes -= self.sent.drain(..outcomes.len()).map(|(_, record, _)| record.len()).sum::<usize>();
        let mut desk = self.outbox.desk.lock();
        outcomes.into_iter().for_each(|(sequence, outcome)| desk.settle(sequence..sequence + 1, outcome));
        if obstacle.is_some() && self.paused_until.is_none() {
            self.paused_until = Some(Instant::now() + PAUSE);
            self.outbox.progress.notify_waiters();
        }
        desk.obstacle = obstacle;
        Ok(unanswered)
    }

    /// Whether it may send. After a pause, all that was sent goes again, and the broker knows what it has stored.
    fn resume(&mut self) -> bool {
        let Some(until) = self.paused_until else { return true };
        if Instant::now() < until || self.sent.iter().any(|(.., receipt)| receipt.peek().is_none()) {
            return false;
        }
        self.sent.drain(..).rev().for_each(|(sequence, record, _)| self.unsent.push_front((sequence, record)));
        (self.sent_bytes, self.paused_until, self.outbox.desk.lock().obstacle) = (0, None, None);
        true
    }

    fn send(&mut self) -> io::Result<()> {
        // Without a link the broker's limits are unknown, and messages are best left on disk.
        while self.outbox.shared.connection.lock().is_linked() && self.refill()? {
            let settled = self.folder.settled();
            self.outbox.shared.change(|connection| {
                // The other half of the credit is for what does not pass through the outbox.
                while connection.is_linked()
                    && (self.sent.is_empty() || self.sent_bytes < connection.publisher.credit() / 2)
                    && let Some((sequence, bytes)) = self.unsent.pop_front()
                {
                    let record = Record::read(&bytes).expect("it was read with its segment");
                    let receipt = connection.publisher.forward(record, settled);
                    self.sent_bytes += bytes.len();
                    self.sent.push_back((sequence, bytes, receipt));
                }
            });
            if !self.unsent.is_empty() {
                break;
            }
        }
        // One beyond the broker's limits has its outcome at once.
        if self.sent.front().is_some_and(|(.., receipt)| receipt.peek().is_some()) {
            self.outbox.shared.announce();
        }
        Ok(())
    }

    /// Whether there is anything to send.
    fn refill(&mut self) -> io::Result<bool> {
        while self.unsent.is_empty() {
            let end = self.folder.held().end;
            let Some(records) = self.folder.read()? else {
                self.skip_to(end);
                return Ok(false);
            };
            for (sequence, record) in records {
                if (self.next_to_read..end).contains(&sequence) {
                    self.skip_to(sequence);
                    self.next_to_read += 1;
                    self.unsent.push_back((sequence, record));
                }
            }
        }
        Ok(true)
    }

    /// Sequences are given without holes, so any that are passed over were damaged.
    fn skip_to(&mut self, sequence: u64) {
        let lost = std::mem::replace(&mut self.next_to_read, sequence)..sequence;
        if !lost.is_empty() {
            let (first, last) = (lost.start, lost.end - 1);
            let cause = format_args!("its messages {first} to {last} are damaged, and were not sent; check the disk");
            let error = failed(&self.outbox.path, cause);
            tracing::error!("{error}");
            self.outbox.desk.lock().settle(lost, Err(error));
        }
    }
}
