//! A connection to either database.

use std::path::Path;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Executor, Row};
use tracing::Dispatch;
use url::Url;

use super::{Dialect, Statement};
use crate::failure::{Attempt, Failure};
use crate::location::Location;

/// A large statement gets the time that it would take at this many bytes a second, so that a slow link is no outage.
const SLOWEST_LINK: usize = 256 << 10;
/// Each number of rows makes another statement, and the database keeps a plan for each.
const CACHED_STATEMENTS: usize = 32;
const SQLITE_BUSY: &str = "5";

pub(crate) struct Connection {
    driver: Driver,
    patience: Duration,
}

enum Driver {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Connection {
    pub(super) async fn open(location: &Location, patience: Duration) -> Attempt<Self> {
        let driver = match location {
            Location::Sqlite(path) => Driver::Sqlite(within(patience, open_sqlite(path, patience)).await?),
            Location::Postgres(url) => Driver::Postgres(within(patience, open_postgres(url, patience)).await?),
        };
        Ok(Self { driver, patience })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.driver {
            Driver::Sqlite(_) => Dialect::Sqlite,
            Driver::Postgres(_) => Dialect::Postgres,
        }
    }

    pub(super) async fn is_alive(&mut self) -> bool {
        match &mut self.driver {
            Driver::Sqlite(_) => true,
            Driver::Postgres(server) => within(self.patience / 4, server.ping()).await.is_ok(),
        }
    }

    /// Begins a transaction that waits for any other with the same `lock`, on whichever broker.
    pub(crate) async fn begin(&mut self, lock: &str) -> Attempt<()> {
        match self.dialect() {
            Dialect::Sqlite => self.script("BEGIN IMMEDIATE").await,
            Dialect::Postgres => {
                let key = blake3::hash(lock.as_bytes()).as_bytes()[..7]
                    .iter()
                    .fold(0, |key, &byte| key << 8 | u64::from(byte));
                // At a stricter level it would not see what the lock's last holder wrote.
                self.script(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({key})")).await
            }
        }
    }

    pub(crate) async fn commit(&mut self) -> Attempt<()> {
        self.script("COMMIT").await
    }

    /// Runs statements that have no parameters.
    pub(crate) async fn script(&mut self, sql: &str) -> Attempt<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.driver {
            Driver::Sqlite(file) => within(self.patience, file.execute(script)).await.map(drop),
            Driver::Postgres(server) => within(self.patience, server.execute(script)).await.map(drop),
        }
    }

    pub(crate) async fn run(&mut self, statement: Statement) -> Attempt<Vec<Found>> {
        let time = self.patience + Duration::from_secs((statement.traffic() / SLOWEST_LINK) as u64);
        Ok(match &mut self.driver {
            Driver::Sqlite(file) => {
                let rows = within(time, file.fetch_all(statement.into_query(Dialect::Sqlite))).await?;
                rows.into_iter().map(Found::Sqlite).collect()
            }
            Driver::Postgres(server) => {
                let rows = within(time, server.fetch_all(statement.into_query(Dialect::Postgres))).await?;
                rows.into_iter().map(Found::Postgres).collect()
            }
        })
    }

    /// The first column of the first row, if there is a row.
    pub(crate) async fn integer(&mut self, statement: Statement) -> Attempt<Option<i64>> {
        self.run(statement).await?.first().map(|row| row.integer(0)).transpose()
    }

    /// The first column of each row.
    pub(crate) async fn texts(&mut self, statement: Statement) -> Attempt<Vec<String>> {
        self.run(statement).await?.iter().map(|row| Ok(String::from_utf8_lossy(row.bytes(0)?).into_owned())).collect()
    }
}

/// A row of an answer.
pub(crate) enum Found {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Found {
    pub(crate) fn integer(&self, column: usize) -> Attempt<i64> {
        Ok(match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }

    /// A column of bytes or of text. NULL is empty.
    pub(crate) fn bytes(&self, column: usize) -> Attempt<&[u8]> {
        let bytes: Option<&[u8]> = match self {
            Self::Sqlite(row) => row.try_get_unchecked(column)?,
            Self::Postgres(row) => row.try_get_unchecked(column)?,
        };
        Ok(bytes.unwrap_or_default())
    }
}

async fn within<T, E: Into<Failure>>(time: Duration, work: impl Future<Output = Result<T, E>>) -> Attempt<T> {
    tokio::time::timeout(time, work).await.map_err(|_| Failure::Silent(time))?.map_err(Into::into)
}

async fn open_sqlite(path: &Path, patience: Duration) -> sqlx::Result<SqliteConnection> {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        // Without it, a sync on macOS stops at the drive's cache.
        .pragma("fullfsync", "ON")
        .pragma("journal_size_limit", (64 << 20).to_string())
        .busy_timeout(patience / 4)
        .statement_cache_capacity(CACHED_STATEMENTS)
        .disable_statement_logging();
    loop {
        match options.connect().await {
            // Of two processes that turn a new file to WAL at once, one is refused without the usual wait.
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(SQLITE_BUSY) => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            outcome => return outcome,
        }
    }
}

async fn open_postgres(url: &Url, patience: Duration) -> Attempt<PgConnection> {
    // This reads the password file, for each connection so that a change is noticed, and would log a bad line of it.
    let url = url.clone();
    let read = move || tracing::dispatcher::with_default(&Dispatch::none(), || PgConnectOptions::from_url(&url));
    let Ok(mut options) = tokio::task::spawn_blocking(read).await.map_err(|_| Failure::Stopping)? else {
        return Err(Failure::Unfit("its URL has a bad value; check sslmode, port, hostaddr and any % escapes".into()));
    };
    if options.get_application_name().is_none() {
        options = options.application_name("tidings");
    }
    let mut server = options.statement_cache_capacity(CACHED_STATEMENTS).disable_statement_logging().connect().await?;

    // The server may never hear that a connection was given up, and must not wait or hold locks for it for ever.
    let (lock_wait, idle_wait) = ((patience / 4).as_millis(), (patience * 6).as_millis());
    let settings = format!(
        "SET lock_timeout = {lock_wait}; SET idle_in_transaction_session_timeout = {idle_wait};
         SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    );
    server.execute(sqlx::raw_sql(AssertSqlSafe(settings))).await?;
    Ok(server)
}
