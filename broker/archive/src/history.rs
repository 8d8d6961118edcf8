//! Which rows of `tidings_logs` hold a topic's messages.
//!
//! Usually there is one. A broker that is restored from a backup gives positions again, to other messages; the history
//! then forks at the first of them, into a new log. The messages that it supersedes stay in the table, but are not read.
//!
//! ```text
//! log 1   1 2 3 4 5 6 7       superseded from 5
//! log 2           5 6 7 8 9
//! ```

use std::ops::Range;

use tidings_core::archive::Source;

use crate::cell::{integer, label};
use crate::failure::{Attempt, Failure};
use crate::schema;
use crate::sql::{Connection, Statement, Value};

/// The name is part of it because a restored catalog may give a topic's id to another.
const OF_SOURCE: &str = "cloud = ? AND topic_id = ? AND shard = ? AND topic = ?";

/// The positions for which one log speaks.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub(crate) log: i64,
    pub(crate) positions: Range<u64>,
}

impl Stretch {
    /// Selects its rows, given [`Stretch::values`].
    pub(crate) const ROWS: &str = "log = ? AND position >= ? AND position < ?";

    pub(crate) fn values(&self) -> [Value; 3] {
        [self.log.into(), integer(self.positions.start), integer(self.positions.end)]
    }

    pub(crate) fn within(&self, positions: Range<u64>) -> Self {
        let positions = self.positions.start.max(positions.start)..self.positions.end.min(positions.end);
        Self { log: self.log, positions }
    }
}

/// In the order of their positions, all of which they cover; or none, if nothing was ever written.
pub(crate) async fn load(connection: &mut Connection, source: &Source) -> Attempt<Vec<Stretch>> {
    schema::check_format(connection).await?;
    let sql = format!(
        "SELECT log, first_position, coalesce(superseded_from, {}) FROM tidings_logs WHERE {OF_SOURCE} ORDER BY log",
        i64::MAX
    );
    let mut stretches = Vec::new();
    for row in connection.run(Statement::new(sql, values(source))).await? {
        let positions = row.integer(1)?.cast_unsigned()..row.integer(2)?.cast_unsigned();
        if !positions.is_empty() {
            stretches.push(Stretch { log: row.integer(0)?, positions });
        }
    }
    Ok(stretches)
}

/// Begins a log that speaks for every position from `first` on.
pub(crate) async fn fork(connection: &mut Connection, source: &Source, first: u64) -> Attempt<Stretch> {
    let sql = format!(
        "UPDATE tidings_logs SET superseded_from = ?
         WHERE (superseded_from IS NULL OR superseded_from > ?) AND {OF_SOURCE}"
    );
    connection.run(Statement::new(sql, [integer(first), integer(first)].into_iter().chain(values(source)))).await?;

    let sql = "INSERT INTO tidings_logs (cloud, topic_id, shard, topic, first_position) VALUES (?, ?, ?, ?, ?)
               RETURNING log";
    let log = connection.integer(Statement::new(sql, values(source).into_iter().chain([integer(first)]))).await?;
    Ok(Stretch { log: log.ok_or(Failure::Sql(sqlx::Error::RowNotFound))?, positions: first..u64::MAX })
}

fn values(source: &Source) -> [Value; 4] {
    [label(&source.cloud).into(), integer(source.log.topic), integer(source.log.shard), label(&source.topic).into()]
}
