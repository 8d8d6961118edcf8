//! Throwaway databases for the tests of the archive: a SQLite file, or a PostgreSQL cluster of the test's own.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;

pub(crate) const PASSWORD: &str = "swordfish-7c1e";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// Makes two tests of each `async fn(Database)` that it is given.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test($crate::databases::Database::sqlite()).await;
            }

            #[tokio::test]
            async fn postgres() {
                if let Some(database) = $crate::databases::Database::postgres().await {
                    super::$test(database).await;
                }
            }
        }
    )*};
}
pub(crate) use on_both;

pub(crate) struct Database {
    pub(crate) url: String,
    engine: Engine,
    folder: TempDir,
}

enum Engine {
    Sqlite { lock: Option<SqliteConnection> },
    Postgres { programs: PathBuf, address: SocketAddr, server: Option<Server> },
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite://{}", folder.path().join("archive.db").display());
        Self { url, engine: Engine::Sqlite { lock: None }, folder }
    }

    /// `None`, and says so, where PostgreSQL is not installed.
    pub(crate) async fn postgres() -> Option<Self> {
        let Some(programs) = postgres_programs() else {
            let required = std::env::var_os("TIDINGS_TEST_TOOLS").is_some_and(|tools| tools == "required");
            assert!(!required, "PostgreSQL's initdb is not installed");
            crate::skip::say("PostgreSQL's initdb is not installed");
            return None;
        };
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("password"), PASSWORD).unwrap();
        if geteuid().is_root() {
            for path in [folder.path(), &folder.path().join("password")] {
                std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        let options = "-D cluster -U archivist --pwfile=password --auth=scram-sha-256 -E UTF8 --no-locale --no-sync";
        let made = unprivileged(&programs.join("initdb"), folder.path()).args(options.split(' ')).output().unwrap();
        assert!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));

        let address = free_address();
        let url = format!("postgres://archivist:{PASSWORD}@{address}/postgres");
        let mut database = Self { url, engine: Engine::Postgres { programs, address, server: None }, folder };
        database.come_back().await;
        Some(database)
    }

    /// Where PostgreSQL listens; `None` for SQLite.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        if let Engine::Postgres { address, .. } = self.engine { Some(address) } else { None }
    }

    /// PostgreSQL stops as if it had crashed. SQLite's file is locked by another writer.
    pub(crate) async fn go_away(&mut self) {
        match &mut self.engine {
            Engine::Postgres { server, .. } => *server = None,
            Engine::Sqlite { lock } => {
                let writer = lock.insert(SqliteConnection::connect(&self.url).await.unwrap());
                writer.execute("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").await.unwrap();
            }
        }
    }

    pub(crate) async fn come_back(&mut self) {
        let (programs, address, server) = match &mut self.engine {
            Engine::Sqlite { lock } => return lock.take().unwrap().close().await.unwrap(),
            Engine::Postgres { programs, address, server } => (programs, address, server),
        };
        let log = self.folder.path().join("log");
        let mut command = unprivileged(&programs.join("postgres"), self.folder.path());
        command.args(["-D", "cluster", "-k", "", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        let Server(child) = server.insert(Server(command.stderr(File::create(&log).unwrap()).spawn().unwrap()));
        let began = Instant::now();
        while PgConnection::connect(&self.url).await.is_err() {
            let is_starting = child.try_wait().unwrap().is_none() && began.elapsed() < Duration::from_secs(60);
            assert!(is_starting, "PostgreSQL did not start:\n{}", fs::read_to_string(&log).unwrap());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Runs SQL as a user would. Each row of the answer is its values, with `|` between.
    pub(crate) async fn query(&self, sql: &str) -> Vec<String> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        if self.address().is_some() {
            let mut server = PgConnection::connect(&self.url).await.unwrap();
            server.fetch_all(script).await.unwrap().iter().map(line).collect()
        } else {
            let mut file = SqliteConnection::connect(&format!("{}?mode=rwc", self.url)).await.unwrap();
            file.execute("PRAGMA foreign_keys = OFF").await.unwrap();
            let lines = file.fetch_all(script).await.unwrap().iter().map(line).collect();
            file.close().await.unwrap();
            lines
        }
    }
}

fn line<R: Row>(row: &R) -> String
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> Option<String>: sqlx::Decode<'r, R::Database>,
{
    let value = |column| row.try_get_unchecked::<Option<String>, _>(column).unwrap().unwrap_or("NULL".into());
    (0..row.len()).map(value).collect::<Vec<_>>().join("|")
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::QUIT);
            let _ = self.0.wait();
        }
    }
}

/// Debian keeps them off the search path.
fn postgres_programs() -> Option<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|v| v.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    debian.chain(std::env::split_paths(&path)).find(|folder| folder.join("initdb").is_file())
}

fn unprivileged(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// A loopback address of its own, where the system has many, keeps the port free while the cluster is stopped.
fn free_address() -> SocketAddr {
    static CLUSTERS: AtomicU8 = AtomicU8::new(1);
    let own = Ipv4Addr::new(127, 54, std::process::id() as u8, CLUSTERS.fetch_add(1, Ordering::Relaxed));
    let listener = TcpListener::bind((own, 0)).or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    listener.unwrap().local_addr().unwrap()
}
