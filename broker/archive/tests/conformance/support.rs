//! Short ways to open archives and to make messages.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use tidings_archive::SqlArchives;
use tidings_core::archive::{Archive, Archives, Source, Stored};
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{Draft, Limits, LogName, Refusal, Timestamp};

use crate::databases::{Database, PASSWORD};

/// 2026-03-01T09:30:00Z.
const MORNING: i64 = 1_772_357_400_000_000;

/// Those of a broker that has just started.
pub(crate) fn archives() -> SqlArchives {
    SqlArchives::new(Path::new("/nonexistent"), &Limits::default())
}

pub(crate) fn source(cloud: &str, id: u64, topic: &str) -> Source {
    Source { cloud: cloud.into(), log: LogName { topic: id, shard: 0 }, topic: topic.into() }
}

pub(crate) fn orders() -> Source {
    source("c1", 1, "orders")
}

pub(crate) fn options(database: &Database) -> ArchiveOptions {
    ArchiveOptions::new(&database.url)
}

pub(crate) fn open(options: &ArchiveOptions) -> Arc<dyn Archive> {
    archives().open(&orders(), options).unwrap()
}

/// When the message at `position` was stored: one a second.
pub(crate) fn time_of(position: u64) -> Timestamp {
    Timestamp::from_micros(MORNING + position.cast_signed() * 1_000_000)
}

pub(crate) fn stored(position: u64, draft: &Draft<'_>) -> Stored {
    draft.check(&Limits::default()).unwrap();
    let mut record = Vec::new();
    draft.encode(&mut record);
    Stored { position, stored_time: time_of(position), record: record.into() }
}

pub(crate) fn with_body(position: u64, body: impl AsRef<[u8]>) -> Stored {
    stored(position, &Draft::new("orders/uk", body.as_ref()))
}

pub(crate) fn with_id(position: u64, id: &str) -> Stored {
    let body = format!("<order n='{position}'/>");
    let mut draft = Draft::new("orders/uk", body.as_bytes());
    draft.id = Some(id);
    stored(position, &draft)
}

/// Messages with the ids `SERIES-POSITION`.
pub(crate) fn run_of(series: &str, positions: RangeInclusive<u64>) -> Vec<Stored> {
    positions.map(|position| with_id(position, &format!("{series}-{position}"))).collect()
}

/// Reads as a replay does.
pub(crate) async fn everything(archive: &dyn Archive) -> Vec<Stored> {
    let mut all = Vec::<Stored>::new();
    loop {
        let next = all.last().map_or(0, |last| last.position + 1);
        match archive.read(next..u64::MAX, 1 << 20).await.unwrap() {
            page if page.is_empty() => return all,
            page => all.extend(page),
        }
    }
}

pub(crate) fn positions(messages: &[Stored]) -> Vec<u64> {
    messages.iter().map(|stored| stored.position).collect()
}

/// Requires a refusal with these words, and without the password.
#[track_caller]
pub(crate) fn refused<T>(outcome: Result<T, Refusal>, words: &str) -> Refusal {
    let refusal = outcome.err().unwrap_or_else(|| panic!("expected a refusal that says `{words}`"));
    assert!(refusal.message.contains(words) && !refusal.message.contains(PASSWORD), "{refusal}");
    refusal
}
