//! Either database behind one small interface. Parameters are written `$1`, `$2`, …, which both understand.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use sqlx::pool::PoolOptions;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::query::Query;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Encode, Executor, Postgres, Row as _, Sqlite, Type};
use tidings_trust::write_secret;
use tracing::Dispatch;

use crate::error::{Error, off_thread};

/// How long the database may take over one statement, or to give a connection.
const PATIENCE: Duration = Duration::from_secs(10);
const CONNECTIONS: u32 = 4;

/// The number of the lock spells "tidings". At a stricter level a writer would not see what its last holder wrote.
const BEGIN_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(32766977284925299)";
/// The server may never hear that a connection was given up, and must not hold the lock for it for ever.
const POSTGRES_SETTINGS: &str = "SET lock_timeout = '8s'; SET idle_in_transaction_session_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
pub(super) enum Pool {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
}

/// Rolls back unless it is committed.
pub(super) enum Transaction {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
}

/// Where a KMC's database is. It is not `Debug`, since it may hold a password.
#[derive(Clone)]
pub struct Database(Location);

#[derive(Clone)]
enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Database {
    /// A SQLite file.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self(Location::Sqlite(path.into()))
    }
}

/// Reads `sqlite:FILE` or `postgres://USER@HOST/DATABASE`.
impl FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        match url.split_once(':') {
            Some(("sqlite", rest)) => {
                let options = SqliteConnectOptions::from_str(url).map_err(|_| bad_url("cannot be read"))?;
                let path = options.get_filename();
                if path.as_os_str().is_empty() || path.to_string_lossy().starts_with("file:") || rest.contains("=mem") {
                    return Err(bad_url("names no file"));
                }
                Ok(Self::sqlite(path))
            }
            // The server would quote the rest of a password that broke the URL back, as a database's name.
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {
                match rest[2..].split_once(['/', '?', '#']) {
                    Some((_, after_host)) if after_host.contains('@') => {
                        Err(bad_url("has a / ? or # in its password (write them as %2F %3F %23)"))
                    }
                    _ => Ok(Self(Location::Postgres(url.to_owned()))),
                }
            }
            _ => Err(bad_url("is of no known kind")),
        }
    }
}

fn bad_url(fault: &str) -> Error {
    Error::BadUrl(format!("the database's URL {fault}; give sqlite:FILE or postgres://USER@HOST/DATABASE"))
}

impl Pool {
    /// With `create`, a SQLite file that is missing is made.
    pub(super) async fn connect(database: &Database, create: bool) -> Result<Self, Error> {
        match &database.0 {
            Location::Sqlite(path) => connect_sqlite(path, create).await.map(Self::Sqlite),
            Location::Postgres(url) => connect_postgres(url.clone()).await.map(Self::Postgres),
        }
    }

    /// Begins a transaction that waits for every other writer, in whichever process.
    pub(super) async fn write(&self) -> Result<Transaction, Error> {
        self.begin("BEGIN IMMEDIATE", BEGIN_POSTGRES).await
    }

    /// Begins a transaction that sees the database as of one moment, and holds nobody up.
    pub(super) async fn snapshot(&self) -> Result<Transaction, Error> {
        self.begin("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    async fn begin(&self, sqlite: &'static str, postgres: &'static str) -> Result<Transaction, Error> {
        Ok(match self {
            Self::Sqlite(pool) => Transaction::Sqlite(patiently(pool.begin_with(sqlite)).await?),
            Self::Postgres(pool) => Transaction::Postgres(patiently(pool.begin_with(postgres)).await?),
        })
    }

    pub(super) async fn run(&self, sql: &'static str, values: &[Value<'_>]) -> Result<Vec<Row>, Error> {
        Ok(match self {
            Self::Sqlite(pool) => rows(patiently(pool.fetch_all(query(sql, values))).await?, Row::Sqlite),
            Self::Postgres(pool) => rows(patiently(pool.fetch_all(query(sql, values))).await?, Row::Postgres),
        })
    }

    pub(super) async fn close(&self) {
        let _ = match self {
            Self::Sqlite(pool) => tokio::time::timeout(PATIENCE, pool.close()).await,
            Self::Postgres(pool) => tokio::time::timeout(PATIENCE, pool.close()).await,
        };
    }
}

impl Transaction {
    pub(super) async fn run(&mut self, sql: &'static str, values: &[Value<'_>]) -> Result<Vec<Row>, Error> {
        Ok(match self {
            Self::Sqlite(open) => rows(patiently(open.fetch_all(query(sql, values))).await?, Row::Sqlite),
            Self::Postgres(open) => rows(patiently(open.fetch_all(query(sql, values))).await?, Row::Postgres),
        })
    }

    /// Runs statements that make tables, written with PostgreSQL's names of types.
    pub(super) async fn define(&mut self, sql: &'static str) -> Result<(), Error> {
        match self {
            Self::Sqlite(open) => {
                let sql = AssertSqlSafe(sql.replace("BYTEA", "BLOB").replace("BIGINT", "INTEGER"));
                patiently(open.execute(sqlx::raw_sql(sql))).await.map(drop)
            }
            Self::Postgres(open) => patiently(open.execute(sqlx::raw_sql(sql))).await.map(drop),
        }
    }

    pub(super) async fn has_tables(&mut self) -> Result<bool, Error> {
        let sql = match self {
            Self::Sqlite(_) => "SELECT 1 FROM sqlite_master WHERE name = 'kmc_head'",
            Self::Postgres(_) => "SELECT 1 WHERE to_regclass('kmc_head') IS NOT NULL",
        };
        Ok(!self.run(sql, &[]).await?.is_empty())
    }

    pub(super) async fn commit(self) -> Result<(), Error> {
        match self {
            Self::Sqlite(open) => patiently(open.commit()).await,
            Self::Postgres(open) => patiently(open.commit()).await,
        }
    }
}

impl Row {
    pub(super) fn integer(&self, column: usize) -> Result<i64, Error> {
        Ok(match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }

    pub(super) fn number(&self, column: usize) -> Result<u64, Error> {
        self.integer(column).map(i64::cast_unsigned)
    }

    pub(super) fn bytes(&self, column: usize) -> Result<&[u8], Error> {
        Ok(match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

fn rows<R>(found: Vec<R>, wrap: fn(R) -> Row) -> Vec<Row> {
    found.into_iter().map(wrap).collect()
}

fn query<'q, D: sqlx::Database>(sql: &'static str, values: &[Value<'_>]) -> Query<'q, D, D::Arguments>
where
    i64: Encode<'q, D> + Type<D>,
    Vec<u8>: Encode<'q, D> + Type<D>,
{
    values.iter().fold(sqlx::query(sql), |query, value| match *value {
        Value::Integer(number) => query.bind(number),
        Value::Bytes(bytes) => query.bind(bytes.to_vec()),
    })
}

async fn patiently<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T, Error> {
    let silent =
        |_| Error::Database(format!("it gave no answer within {PATIENCE:?}; check the server and the network"));
    Ok(tokio::time::timeout(PATIENCE, work).await.map_err(silent)??)
}

fn pool<D: sqlx::Database>() -> PoolOptions<D> {
    PoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(PATIENCE)
}

async fn connect_sqlite(path: &Path, create: bool) -> Result<sqlx::Pool<Sqlite>, Error> {
    let file = path.to_owned();
    // Made here, since SQLite would let everybody read it.
    off_thread(move || match (file.try_exists().map_err(Error::file(&file))?, create) {
        (true, _) => Ok(()),
        (false, true) => Ok(write_secret(&file, b"")?),
        (false, false) => Err(Error::Empty),
    })
    .await?;
    let options = SqliteConnectOptions::new()
        .filename(path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("fullfsync", "ON")
        // A state that was replaced may hold the roots of epochs that have since been forgotten.
        .pragma("secure_delete", "ON")
        .busy_timeout(PATIENCE / 2)
        .disable_statement_logging();
    patiently(pool().connect_with(options)).await
}

async fn connect_postgres(url: String) -> Result<sqlx::Pool<Postgres>, Error> {
    // This reads the password file, and would log a bad line of it, or an unknown parameter with its value.
    let read = move || tracing::dispatcher::with_default(&Dispatch::none(), || PgConnectOptions::from_str(&url));
    let options = off_thread(move || read().map_err(|_| bad_url("cannot be read"))).await?;
    let options = options.application_name("tidings-kmc").disable_statement_logging();
    // A pool retries in silence; one connection says at once what is wrong.
    patiently(async { options.connect().await?.close().await }).await?;
    let settings = pool::<Postgres>().after_connect(|server, _| {
        Box::pin(async move { server.execute(sqlx::raw_sql(POSTGRES_SETTINGS)).await.map(drop) })
    });
    Ok(settings.connect_lazy_with(options))
}
