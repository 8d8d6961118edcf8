//! The tables. `docs/kmc.md` describes them.

mod audit;
mod backup;
mod nonces;
mod sql;

use std::sync::Arc;

use tidings_wire::{Octets, Signed, Timestamp};

pub(crate) use self::audit::Scope;
pub(crate) use self::nonces::Novelty;
pub use self::sql::Database;
use self::sql::{Pool, Row, Transaction, Value};
use crate::cipher::Cipher;
use crate::error::{Error, off_thread};
use crate::keys::Keys;
use crate::machine::{Machine, State};

const FORMAT: u64 = 1;

const TABLES: &str = "
    CREATE TABLE kmc_head (
        format BIGINT NOT NULL, secrets BYTEA NOT NULL, version BIGINT NOT NULL, enforced BIGINT NOT NULL,
        unconfirmed BIGINT NOT NULL, restored BIGINT NOT NULL);
    CREATE TABLE kmc_state (state BYTEA NOT NULL);
    CREATE TABLE kmc_audit (
        id BIGINT PRIMARY KEY, topic BYTEA NOT NULL, refused BYTEA NOT NULL, record BYTEA NOT NULL, mac BYTEA NOT NULL);
    CREATE INDEX kmc_audit_topic ON kmc_audit (topic, id);
    CREATE INDEX kmc_audit_refused ON kmc_audit (refused, id);
    CREATE TABLE kmc_nonces (
        asker BYTEA NOT NULL, nonce BYTEA NOT NULL, made BIGINT NOT NULL, reply BYTEA NOT NULL,
        PRIMARY KEY (asker, nonce));
    CREATE INDEX kmc_nonces_made ON kmc_nonces (made);";

const READ_HEAD: &str = "SELECT version, enforced, unconfirmed FROM kmc_head";
const SECRETS: &str = "secrets 1";

/// Clones share the connections.
#[derive(Clone)]
pub(crate) struct Store {
    pool: Pool,
    master: Arc<Cipher>,
}

/// A transaction that has the database to itself. Dropping it undoes it.
pub(crate) struct Writer {
    sql: Transaction,
    master: Arc<Cipher>,
}

/// What processes that share a database keep reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) version: u64,
    /// The latest version that a broker has reported in force. `None` until a broker has followed.
    pub(crate) enforced: Option<u64>,
    /// It was restored from a backup, and a broker may have a later policy.
    pub(crate) is_unconfirmed: bool,
}

impl Head {
    fn read(rows: &[Row]) -> Result<Self, Error> {
        let row = only(rows)?;
        let enforced = row.integer(1)?.try_into().ok();
        Ok(Self { version: row.number(0)?, enforced, is_unconfirmed: row.integer(2)? != 0 })
    }
}

/// A database to which nothing has been written yet, or whose master key has yet to be read.
pub(crate) struct Locked(Pool);

impl Locked {
    pub(crate) async fn connect(database: &Database, create: bool) -> Result<Self, Error> {
        Pool::connect(database, create).await.map(Self)
    }

    pub(crate) async fn is_empty(&self) -> Result<bool, Error> {
        Ok(!self.0.snapshot().await?.has_tables().await?)
    }

    pub(crate) fn unlock(self, master: Cipher) -> Store {
        Store { pool: self.0, master: Arc::new(master) }
    }
}

impl Store {
    pub(crate) async fn keys(&self) -> Result<Keys, Error> {
        let format = only(&self.pool.run("SELECT format FROM kmc_head", &[]).await?)?.number(0)?;
        if format != FORMAT {
            return Err(Error::Format { what: "the KMC's database", format });
        }
        open_keys(&self.master, only(&self.pool.run("SELECT secrets FROM kmc_head", &[]).await?)?.bytes(0)?)
    }

    pub(crate) async fn head(&self) -> Result<Head, Error> {
        Head::read(&self.pool.run(READ_HEAD, &[]).await?)
    }

    pub(crate) async fn write(&self) -> Result<Writer, Error> {
        Ok(Writer { sql: self.pool.write().await?, master: self.master.clone() })
    }

    pub(crate) async fn close(&self) {
        self.pool.close().await;
    }
}

impl Writer {
    /// Makes the tables of a new KMC, whose first state must be saved next.
    pub(crate) async fn found(&mut self, keys: &Keys) -> Result<(), Error> {
        self.make_tables(&self.master.seal(SECRETS, &keys.encode())).await
    }

    async fn make_tables(&mut self, secrets: &[u8]) -> Result<(), Error> {
        if self.sql.has_tables().await? {
            return Err(Error::Occupied);
        }
        self.sql.define(TABLES).await?;
        self.sql
            .run("INSERT INTO kmc_head VALUES ($1, $2, 0, -1, 0, 0)", &[FORMAT.into(), Value::Bytes(secrets)])
            .await?;
        self.sql.run("INSERT INTO kmc_state VALUES ($1)", &[Value::Bytes(&[])]).await.map(drop)
    }

    pub(crate) async fn head(&mut self) -> Result<Head, Error> {
        Head::read(&self.sql.run(READ_HEAD, &[]).await?)
    }

    pub(crate) async fn load(&mut self, machine: &Arc<Machine>) -> Result<State, Error> {
        let rows = self.sql.run("SELECT version, state FROM kmc_head, kmc_state", &[]).await?;
        let (master, machine) = (self.master.clone(), machine.clone());
        off_thread(move || open_state(&master, &machine, only(&rows)?.number(0)?, only(&rows)?.bytes(1)?)).await
    }

    pub(crate) async fn save(&mut self, state: &Arc<State>) -> Result<(), Error> {
        let (master, state, version) = (self.master.clone(), state.clone(), state.version());
        let sealed = off_thread(move || {
            let Signed { signature, text, .. } = &state.signed;
            Ok(master.seal(&state_place(version), &[&signature.0, text.as_bytes()].concat()))
        });
        self.put_state(version, &sealed.await?).await
    }

    async fn put_state(&mut self, version: u64, sealed: &[u8]) -> Result<(), Error> {
        self.sql.run("UPDATE kmc_state SET state = $1", &[Value::Bytes(sealed)]).await?;
        self.sql.run("UPDATE kmc_head SET version = $1", &[version.into()]).await.map(drop)
    }

    pub(crate) async fn set_enforced(&mut self, version: u64) -> Result<(), Error> {
        self.sql.run("UPDATE kmc_head SET enforced = $1 WHERE enforced < $1", &[version.into()]).await.map(drop)
    }

    /// Until a broker follows again, no change waits for one.
    pub(crate) async fn forget_brokers(&mut self) -> Result<(), Error> {
        self.sql.run("UPDATE kmc_head SET enforced = -1", &[]).await.map(drop)
    }

    /// Takes the stored policy for the latest.
    pub(crate) async fn confirm(&mut self) -> Result<(), Error> {
        self.sql.run("UPDATE kmc_head SET unconfirmed = 0", &[]).await.map(drop)
    }

    async fn mark_restored(&mut self, now: Timestamp) -> Result<(), Error> {
        self.sql.run("UPDATE kmc_head SET unconfirmed = 1, restored = $1", &[time(now)]).await.map(drop)
    }

    /// Gives the head as the transaction leaves it.
    pub(crate) async fn commit(mut self) -> Result<Head, Error> {
        let head = self.head().await?;
        self.sql.commit().await.map(|()| head)
    }
}

fn open_keys(master: &Cipher, sealed: &[u8]) -> Result<Keys, Error> {
    Keys::decode(&master.open(SECRETS, sealed).ok_or(Error::WrongMasterKey)?).ok_or(Error::Damaged("the KMC's own key"))
}

/// `state = sealed(signature: 64 bytes | the policy's text)`
fn open_state(master: &Cipher, machine: &Machine, version: u64, sealed: &[u8]) -> Result<State, Error> {
    let signed = master.open(&state_place(version), sealed).and_then(|bytes| {
        let (signature, text) = bytes.split_first_chunk()?;
        let text = str::from_utf8(text).ok()?.to_owned();
        Some(Signed { signer: machine.key(), text, signature: Octets(*signature) })
    });
    Ok(machine.read(signed.ok_or(Error::Damaged("the KMC's stored policy"))?)?)
}

fn state_place(version: u64) -> String {
    format!("state 1 {version}")
}

fn only(rows: &[Row]) -> Result<&Row, Error> {
    match rows {
        [row] => Ok(row),
        _ => Err(Error::Damaged("the KMC's database")),
    }
}

fn time(time: Timestamp) -> Value<'static> {
    Value::Integer(time.as_micros())
}
