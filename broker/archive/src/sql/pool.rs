//! The few connections to one database, opened when they are first needed.
//!
//! sqlx's own pool reports a refused connection as a time-out without its cause, and waits without limit for a
//! connection that is given back in the middle of a statement. This one closes such a connection.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Connection;
use crate::failure::{Attempt, Failure};
use crate::location::Location;

const READERS: usize = 2;
const POSTGRES_WRITERS: usize = 2;

/// Readers and writers have separate turns, so that a long replay and a large backlog do not starve each other.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Read,
    Write,
}

pub(crate) struct Pool {
    location: Location,
    patience: Duration,
    readers: Semaphore,
    writers: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub(crate) fn new(location: Location, patience: Duration) -> Self {
        let writers = Semaphore::new(if matches!(location, Location::Sqlite(_)) { 1 } else { POSTGRES_WRITERS });
        Self { location, patience, readers: Semaphore::new(READERS), writers, idle: Mutex::default() }
    }

    pub(crate) async fn lease(&self, purpose: Purpose) -> Attempt<Lease<'_>> {
        let turns = match purpose {
            Purpose::Read => &self.readers,
            Purpose::Write => &self.writers,
        };
        let turn = tokio::time::timeout(self.patience, turns.acquire()).await;
        let turn = turn.map_err(|_| Failure::Busy(self.patience))?.map_err(|_| Failure::Stopping)?;
        let connection = match self.idle_connection().await {
            Some(connection) => connection,
            None => Connection::open(&self.location, self.patience).await?,
        };
        Ok(Lease { connection, pool: self, _turn: turn })
    }

    async fn idle_connection(&self) -> Option<Connection> {
        let mut connection = self.idle.lock().pop()?;
        if connection.is_alive().await {
            return Some(connection);
        }
        // The others have been idle longer, through the same outage.
        self.idle.lock().clear();
        None
    }
}

/// A connection on loan. Dropping it closes the connection, which undoes an unfinished transaction.
pub(crate) struct Lease<'a> {
    connection: Connection,
    pool: &'a Pool,
    _turn: SemaphorePermit<'a>,
}

impl Lease<'_> {
    /// Keeps the connection, on which all went well, for the next caller.
    pub(crate) fn give_back(self) {
        self.pool.idle.lock().push(self.connection);
    }
}

impl Deref for Lease<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
