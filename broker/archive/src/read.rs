//! Finding messages, and putting their records together again.

use std::collections::HashMap;
use std::ops::Range;

use tidings_core::archive::{Source, Stored};
use tidings_wire::Timestamp;

use crate::cell::{integer, label};
use crate::envelope::{self, Piece};
use crate::failure::{Attempt, Failure};
use crate::history::{self, Stretch};
use crate::sql::{Connection, Found, Statement};

/// To guess how many sizes to ask for.
const SMALL_RECORD: usize = 128;
const MOST_ROWS: usize = 8192;

pub(crate) async fn messages(
    connection: &mut Connection,
    source: &Source,
    positions: Range<u64>,
    max_bytes: usize,
) -> Attempt<Vec<Stored>> {
    for stretch in history::load(connection, source).await? {
        let mut rest = stretch.within(positions.clone());
        while let Some((page, size)) = first_page(connection, &rest, max_bytes).await? {
            rest.positions.start = page.positions.end;
            let (whole, changed) = fetch(connection, &page, size).await?;
            if let Some(first) = changed.first() {
                tracing::warn!(
                    topic = ?source.topic,
                    first,
                    count = changed.len(),
                    "archived messages were changed in the database, and are left out"
                );
            }
            if !whole.is_empty() {
                return Ok(whole);
            }
        }
    }
    Ok(Vec::new())
}

/// The start of `stretch` that holds about `max_bytes` and at least one message, and its size.
async fn first_page(
    connection: &mut Connection,
    stretch: &Stretch,
    max_bytes: usize,
) -> Attempt<Option<(Stretch, usize)>> {
    let rows = Stretch::ROWS;
    let sql = format!("SELECT position, record_size FROM tidings_messages WHERE {rows} ORDER BY position LIMIT ?");
    let limit = integer((max_bytes / SMALL_RECORD).clamp(1, MOST_ROWS));
    let (mut last, mut total) = (None, 0_usize);
    for row in connection.run(Statement::new(sql, stretch.values().into_iter().chain([limit]))).await? {
        let size = u32::try_from(row.integer(1)?).unwrap_or_default() as usize;
        if last.is_some() && total + size > max_bytes {
            break;
        }
        (last, total) = (Some(row.integer(0)?.cast_unsigned()), total + size);
    }
    Ok(last.map(|last| (stretch.within(0..last + 1), total)))
}

/// The messages that are as they were written, and the positions of the others.
async fn fetch(connection: &mut Connection, page: &Stretch, size: usize) -> Attempt<(Vec<Stored>, Vec<u64>)> {
    let rows = Stretch::ROWS;
    let sql = format!(
        "SELECT position, stored_micros, record_digest, envelope, body, body_bytes FROM tidings_messages
         WHERE {rows} ORDER BY position"
    );
    let messages = connection.run(Statement::new(sql, page.values()).expecting(size)).await?;
    let sql = format!(
        "SELECT position, record_offset, content FROM tidings_attachments WHERE {rows} ORDER BY position, number"
    );
    let attachments = connection.run(Statement::new(sql, page.values()).expecting(size)).await?;
    tokio::task::spawn_blocking(move || assemble(&messages, &attachments)).await.map_err(|_| Failure::Stopping)?
}

fn assemble(messages: &[Found], attachments: &[Found]) -> Attempt<(Vec<Stored>, Vec<u64>)> {
    let mut pieces = HashMap::<_, Vec<_>>::new();
    for row in attachments {
        let piece = Piece { offset: row.integer(1)? as usize, bytes: row.bytes(2)? };
        pieces.entry(row.integer(0)?.cast_unsigned()).or_default().push(piece);
    }
    let (mut whole, mut changed) = (Vec::new(), Vec::new());
    for row in messages {
        let (position, stored_time) = (row.integer(0)?.cast_unsigned(), Timestamp::from_micros(row.integer(1)?));
        let body = if row.bytes(4)?.is_empty() { row.bytes(5)? } else { row.bytes(4)? };
        match envelope::join(row.bytes(3)?, &pieces.remove(&position).unwrap_or_default(), body) {
            Some(record) if envelope::digest(&record) == row.bytes(2)? => {
                whole.push(Stored { position, stored_time, record: record.into() });
            }
            _ => changed.push(position),
        }
    }
    Ok((whole, changed))
}

/// Stored times never fall, so this halves the positions, and needs no index of its own.
pub(crate) async fn position_at(connection: &mut Connection, source: &Source, time: Timestamp) -> Attempt<Option<u64>> {
    let rows = Stretch::ROWS;
    let sql = format!("SELECT position, stored_micros FROM tidings_messages WHERE {rows} ORDER BY position LIMIT 1");
    for stretch in history::load(connection, source).await? {
        let (Range { mut start, mut end }, mut earliest) = (stretch.positions.clone(), None);
        while start < end {
            // Doubling first keeps the steps to the logarithm of the answer, not of the open end.
            let middle = start + ((end - start) / 2).min(start);
            let found = connection.run(Statement::new(&sql, stretch.within(middle..end).values())).await?;
            match found.first().map(|row| Attempt::Ok((row.integer(0)?, row.integer(1)?))).transpose()? {
                Some((position, stored)) if stored < time.as_micros() => start = position.cast_unsigned() + 1,
                Some((position, _)) => (earliest, end) = (Some(position.cast_unsigned()), middle),
                None => end = middle,
            }
        }
        if earliest.is_some() {
            return Ok(earliest);
        }
    }
    Ok(None)
}

pub(crate) async fn position_of(connection: &mut Connection, source: &Source, id: &str) -> Attempt<Option<u64>> {
    let rows = Stretch::ROWS;
    let sql = format!("SELECT position FROM tidings_messages WHERE {rows} AND id = ? ORDER BY position DESC LIMIT 1");
    for stretch in history::load(connection, source).await?.iter().rev() {
        let values = stretch.values().into_iter().chain([label(id).into()]);
        if let Some(position) = connection.integer(Statement::new(&sql, values)).await? {
            return Ok(Some(position.cast_unsigned()));
        }
    }
    Ok(None)
}
