//! The SQL archive of Tidings: topics recorded in SQLite or PostgreSQL, in tables meant to be queried.
//!
//! The core feeds an archive and reads through it; this crate is only the SQL. `docs/archive.md` describes the tables.

mod archive;
mod cell;
mod columns;
mod envelope;
mod failure;
mod history;
mod location;
mod read;
mod row;
mod schema;
mod sql;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_core::archive::{Archive, Archives, Source};
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{Limits, Refusal};
use tokio::sync::Semaphore;

use crate::archive::SqlArchive;
use crate::columns::Columns;
use crate::location::Location;
use crate::sql::Pool;

const PATIENCE: Duration = Duration::from_secs(20);

/// Opens the archives of one broker. Those with the same database share a few connections.
pub struct SqlArchives {
    data_folder: PathBuf,
    limits: Limits,
    patience: Duration,
    pools: Mutex<HashMap<Location, Weak<Pool>>>,
    /// The threads that may turn messages into rows at once.
    parsers: Arc<Semaphore>,
}

impl SqlArchives {
    /// A relative SQLite path will start from `data_folder`. `limits` bound the columns' expressions and their work.
    pub fn new(data_folder: &Path, limits: &Limits) -> Self {
        // Publishers need the other cores.
        let parsers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        Self {
            data_folder: std::path::absolute(data_folder).unwrap_or_else(|_| data_folder.to_owned()),
            limits: limits.clone(),
            patience: PATIENCE,
            pools: Mutex::default(),
            parsers: Arc::new(Semaphore::new(parsers)),
        }
    }

    /// How long a database may take to connect or to answer a small statement: 20 seconds unless this is called.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    fn pool(&self, location: Location) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        pools.get(&location).and_then(Weak::upgrade).unwrap_or_else(|| {
            pools.retain(|_, pool| pool.strong_count() > 0);
            let pool = Arc::new(Pool::new(location.clone(), self.patience));
            pools.insert(location, Arc::downgrade(&pool));
            pool
        })
    }
}

impl Archives for SqlArchives {
    fn open(&self, source: &Source, options: &ArchiveOptions) -> Result<Arc<dyn Archive>, Refusal> {
        let location = Location::parse(&options.url, &self.data_folder)?;
        let columns = Columns::compile(options, &self.limits)?;
        let shown_url = options.without_secrets().url;
        Ok(Arc::new(SqlArchive::new(source.clone(), shown_url, columns, self.pool(location), self.parsers.clone())))
    }
}
