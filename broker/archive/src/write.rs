//! Recording a batch, in one transaction.

use std::collections::HashMap;

use tidings_core::archive::Source;

use crate::columns::Columns;
use crate::failure::Attempt;
use crate::history::{self, Stretch};
use crate::row::{ATTACHMENT_COLUMNS, MESSAGE_COLUMNS, Rows};
use crate::sql::{Connection, Statement, Value};

/// With the most columns, this stays below SQLite's limit of 32,766 parameters.
const ROWS_PER_STATEMENT: usize = 128;
const BYTES_PER_STATEMENT: usize = 1 << 20;

/// `batch` is in the order of its positions.
pub(crate) async fn write(
    connection: &mut Connection,
    source: &Source,
    columns: &Columns,
    batch: Vec<Rows>,
) -> Attempt<()> {
    // A write that was given up may still be running on the server, and must end before this one looks.
    connection.begin(&format!("tidings log {} {:?}", source.cloud, source.log)).await?;
    let mut stretches = history::load(connection, source).await?;
    if stretches.is_empty() {
        stretches.push(history::fork(connection, source, 1).await?);
    }
    let (mut fresh, superseding) = compare(connection, &stretches, batch).await?;
    let fork = superseding.first().map(|rows| rows.position);
    if let Some(position) = fork {
        let log = history::fork(connection, source, position).await?.log;
        fresh.extend(superseding.into_iter().map(|rows| (log, rows)));
    }

    let (mut messages, mut attachments) = (Vec::new(), Vec::new());
    for (log, rows) in fresh {
        messages.push((log, rows.message));
        attachments.extend(rows.attachments.into_iter().map(|values| (log, values)));
    }
    let message_columns: Vec<_> = MESSAGE_COLUMNS.into_iter().chain(columns.names()).collect();
    insert(connection, "tidings_messages", &message_columns, messages).await?;
    insert(connection, "tidings_attachments", &ATTACHMENT_COLUMNS, attachments).await?;
    connection.commit().await?;

    if let Some(position) = fork {
        tracing::warn!(
            topic = ?source.topic,
            position,
            "the archive had other messages from this position on, as it does after a restore from a backup; they stay \
             in its table, marked as superseded in tidings_logs, and are no longer replayed"
        );
    }
    Ok(())
}

/// Leaves out what is there already. Returns what is new, each with its log; and, if the archive has another message
/// at some position, everything from that position on.
async fn compare(
    connection: &mut Connection,
    stretches: &[Stretch],
    batch: Vec<Rows>,
) -> Attempt<(Vec<(i64, Rows)>, Vec<Rows>)> {
    let last = batch.last().map_or(0, |rows| rows.position);
    let (mut batch, mut fresh) = (batch.into_iter().peekable(), Vec::new());
    for stretch in stretches {
        let Some(first) = batch.peek().map(|rows| rows.position) else { break };
        let sql = format!("SELECT position, record_digest FROM tidings_messages WHERE {}", Stretch::ROWS);
        let found = connection.run(Statement::new(sql, stretch.within(first..last.saturating_add(1)).values())).await?;
        let digests = found.iter().map(|row| Ok((row.integer(0)?.cast_unsigned(), row.bytes(1)?)));
        let digests: HashMap<_, _> = digests.collect::<Attempt<_>>()?;

        while let Some(rows) = batch.next_if(|rows| rows.position < stretch.positions.end) {
            match digests.get(&rows.position) {
                None => fresh.push((stretch.log, rows)),
                Some(&digest) if digest == rows.digest => {}
                Some(_) => return Ok((fresh, std::iter::once(rows).chain(batch).collect())),
            }
        }
    }
    // Some are left only if the newest log was deleted by hand.
    Ok((fresh, batch.collect()))
}

async fn insert(
    connection: &mut Connection,
    table: &str,
    columns: &[&str],
    rows: Vec<(i64, Vec<Value>)>,
) -> Attempt<()> {
    let (names, marks) = (columns.join(r#"", ""#), format!("({})", vec!["?"; columns.len()].join(",")));
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let (mut values, mut count, mut size) = (Vec::new(), 0, 0);
        while let Some((log, row)) = rows.next_if(|_| count < ROWS_PER_STATEMENT && size < BYTES_PER_STATEMENT) {
            count += 1;
            size += row.iter().map(Value::size).sum::<usize>();
            values.push(log.into());
            values.extend(row);
        }
        let sql = format!(r#"INSERT INTO {table} ("{names}") VALUES {}"#, vec![marks.as_str(); count].join(","));
        connection.run(Statement::new(sql, values)).await?;
    }
    Ok(())
}
