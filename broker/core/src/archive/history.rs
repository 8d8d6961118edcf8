//! A topic's past as readers see it: its archive, as far as the log no longer reaches, and then its log.

use std::ops::Range;

use tidings_store::Read;
use tidings_wire::{Entry, EntryKind, Refusal, Timestamp};

use super::Stored;
use crate::log::storage_failure;
use crate::remote::Call;
use crate::topic::Topic;

impl Topic {
    /// Nothing before this position can be had. With an archive, only reading it can tell.
    pub(crate) fn first_readable(&self) -> u64 {
        if self.rules().archive.is_some() { 1 } else { self.extent().first_position }
    }

    /// The oldest position that the archive has and the log has not.
    pub(crate) async fn oldest_archived(&self) -> Result<Option<u64>, Refusal> {
        let here = || self.archived_at(Timestamp::from_micros(i64::MIN), self.extent().first_position);
        if self.is_away() && self.rules().archive.is_some() {
            return self.at_leader(|| (Call::OldestArchived(self.log.topic), Vec::new()), here).await;
        }
        here().await
    }

    /// The first position stored at or after `time`.
    pub(crate) async fn position_at(&self, time: Timestamp) -> Result<u64, Refusal> {
        if self.is_away() {
            let call = || (Call::PositionAt(self.log.topic, time.as_micros()), Vec::new());
            return self.at_leader(call, || self.position_here_at(time)).await;
        }
        self.position_here_at(time).await
    }

    async fn position_here_at(&self, time: Timestamp) -> Result<u64, Refusal> {
        let reader = self.near_reader().ok_or_else(|| self.why_stopped())?;
        let in_log = self.resources.workers.run(move || reader.position_at(time)).await.map_err(storage_failure)?;
        if in_log > self.extent().first_position {
            return Ok(in_log);
        }
        Ok(self.archived_at(time, in_log).await?.unwrap_or(in_log))
    }

    async fn archived_at(&self, time: Timestamp, before: u64) -> Result<Option<u64>, Refusal> {
        match self.rules().archive {
            Some(archive) if before > 1 => Ok(archive.position_at(time).await?.filter(|&position| position < before)),
            _ => Ok(None),
        }
    }

    /// Reads from the start of positions that the log has trimmed, as the log would have.
    pub(crate) async fn read_archive(&self, trimmed: Range<u64>, max_bytes: usize) -> Result<Read, Refusal> {
        let Some(archive) = self.rules().archive else { return Ok(Read::Trimmed { first: trimmed.end }) };
        let messages = archive.read(trimmed.clone(), max_bytes).await?;
        let unbroken =
            messages.iter().zip(trimmed.clone()).take_while(|(it, position)| it.position == *position).count();
        if unbroken == 0 {
            return Ok(Read::Trimmed { first: messages.first().map_or(trimmed.end, |message| message.position) });
        }
        Ok(Read::Entries(messages[..unbroken].chunk_by(|a, b| a.stored_time == b.stored_time).map(entry_of).collect()))
    }
}

fn entry_of(messages: &[Stored]) -> Entry {
    let records: Vec<&[u8]> = messages.iter().map(|message| &*message.record).collect();
    let mut entry = Entry::new(EntryKind::MESSAGES, messages.len() as u32, records.concat().into());
    (entry.first_position, entry.stored_time) = (messages[0].position, messages[0].stored_time);
    entry
}
