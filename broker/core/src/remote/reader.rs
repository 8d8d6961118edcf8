//! Reads a log where it is: the part of it that is damaged here, or all of it.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tidings_store::{Cut, Read, Reader, StoreError, Tail};
use tidings_wire::{Entry, EntryHeader, Refusal, Timestamp};
use tokio::sync::oneshot;

use super::Call;
use crate::log::storage_failure;
use crate::topic::{Topic, stopping};

/// A [`Read`] on a line, with the entries as its tail.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Found {
    Entries,
    Trimmed(u64),
    Damaged(u64),
}

pub(super) fn write_read(read: Read, committed: u64) -> (Found, Vec<u8>) {
    match read {
        Read::Trimmed { first } => (Found::Trimmed(first), Vec::new()),
        Read::Damaged { resume_at } => (Found::Damaged(resume_at), Vec::new()),
        Read::Entries(entries) => {
            let mut tail = Vec::new();
            for entry in entries.iter().take_while(|entry| entry.first_position < committed) {
                tail.extend_from_slice(&entry.encode_header());
                tail.extend_from_slice(&entry.payload);
            }
            (Found::Entries, tail)
        }
    }
}

pub(super) fn read_entries(mut tail: Bytes) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    while !tail.is_empty() {
        let header = EntryHeader::read(&tail).ok()?;
        tail.advance(EntryHeader::LENGTH);
        let payload = (header.payload_length() <= tail.len()).then(|| tail.split_to(header.payload_length()))?;
        entries.push(header.with_payload(payload).ok()?);
    }
    Some(entries)
}

pub(crate) struct FarReader {
    pub(crate) topic: Arc<Topic>,
    /// The replica here, which is asked first.
    pub(crate) near: Option<Arc<dyn Reader>>,
}

impl FarReader {
    /// For what only a replica here is asked.
    fn near(&self) -> Result<&dyn Reader, StoreError> {
        let missing =
            || StoreError::Unsuitable { folder: self.topic.name.clone().into(), cause: "has no replica here" };
        self.near.as_deref().ok_or_else(missing)
    }

    /// Readers are used only on threads that may block.
    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (done, outcome) = oneshot::channel();
        self.topic.resources.workers.runtime.spawn(async move { done.send(work.await).is_ok() });
        outcome.blocking_recv().unwrap_or_else(|_| Err(stopping())).map_err(|refusal| StoreError::Io {
            action: "read",
            file: format!("another broker's replica of {}", self.topic.name).into(),
            cause: io::Error::other(refusal),
        })
    }
}

impl Reader for FarReader {
    fn read(&self, position: u64, max_bytes: usize) -> Result<Read, StoreError> {
        let extent = self.topic.extent();
        let damaged_until = match self.near.as_ref().map(|near| near.read(position, max_bytes)) {
            Some(Ok(Read::Damaged { resume_at })) => Some(resume_at),
            Some(Ok(Read::Entries(entries))) if entries.is_empty() && position < extent.next_position => None,
            // The replica is being made anew, and the news is on its way. Or a trim is, and then the others say the same.
            Some(Ok(Read::Trimmed { first })) if first > extent.first_position => None,
            Some(Ok(read)) => return Ok(read),
            Some(Err(_)) | None => None,
        };
        let call = Call::Read { topic: self.topic.log.topic, position, max_bytes };
        self.wait(read_elsewhere(self.topic.clone(), call, damaged_until))
    }

    fn position_at(&self, time: Timestamp) -> Result<u64, StoreError> {
        let topic = self.topic.clone();
        match &self.near {
            Some(near) => near.position_at(time),
            None => self.wait(async move { topic.position_at(time).await }),
        }
    }

    fn entry(&self, index: u64) -> Result<Option<Entry>, StoreError> {
        self.near()?.entry(index)
    }

    fn tail(&self, cut: Cut) -> Result<Tail, StoreError> {
        self.near()?.tail(cut)
    }
}

/// Messages are given up for damaged only if every replica says that they are.
pub(crate) async fn read_elsewhere(
    topic: Arc<Topic>,
    call: Call,
    mut damaged_until: Option<u64>,
) -> Result<Read, Refusal> {
    let (peers, mut failure) = (&topic.resources.peers, None);
    for holder in topic.placement().brokers.into_iter().filter(|&holder| holder != peers.me) {
        match peers.call_with(holder, &call, &[]).await {
            Ok((Found::Trimmed(first), _)) => return Ok(Read::Trimmed { first }),
            Ok((Found::Damaged(until), _)) => damaged_until = Some(damaged_until.map_or(until, |it| it.min(until))),
            Ok((Found::Entries, tail)) => match read_entries(tail).filter(|entries| !entries.is_empty()) {
                Some(entries) => return Ok(Read::Entries(entries)),
                None => failure = Some(storage_failure(format_args!("`{}` is behind", peers.name_of(holder)))),
            },
            Err(refusal) => failure = Some(refusal),
        }
    }
    match (failure, damaged_until) {
        (None, Some(resume_at)) => Ok(Read::Damaged { resume_at }),
        (failure, _) => Err(failure.unwrap_or_else(|| storage_failure("there is no other"))),
    }
}
