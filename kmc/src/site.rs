//! Where a KMC is kept: making one there, opening it, backing it up and restoring it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use tidings_trust::Identity;
use tidings_wire::Timestamp;

use crate::cipher::Cipher;
use crate::error::{Error, off_thread};
use crate::keys::Keys;
use crate::machine::{self, FIRST_ADMIN, Machine};
use crate::store::{Locked, Store};
use crate::{Database, Kmc};

/// A database, and the file of the master key that opens it. It is not `Debug`, since it may hold a password.
#[derive(Clone)]
#[non_exhaustive]
pub struct Site {
    /// Several processes may share it.
    pub database: Database,
    /// The file of the master key.
    pub master_key: PathBuf,
}

impl Site {
    /// That of a KMC that is embedded in a broker: `kmc.db` and `kmc.key` in its data folder.
    pub fn in_folder(folder: &Path) -> Self {
        Self::new(Database::sqlite(folder.join("kmc.db")), folder.join("kmc.key"))
    }

    /// Nothing is opened yet.
    pub fn new(database: Database, master_key: impl Into<PathBuf>) -> Self {
        Self { database, master_key: master_key.into() }
    }

    /// Makes a KMC in an empty database, and the master key if its file is missing. The identity of the first admin
    /// is written to `admin_out`, with the `urls` at which it will find the cloud.
    pub async fn init(&self, admin_out: &Path, urls: &[String]) -> Result<(), Error> {
        if exists(admin_out).await? {
            let cause = "it exists, and may be another KMC's only admin; name a new file, or restore that KMC's backup";
            return Err(Error::file(admin_out)(io::Error::new(io::ErrorKind::AlreadyExists, cause)));
        }
        let locked = Locked::connect(&self.database, true).await?;
        if !locked.is_empty().await? {
            return Err(Error::Occupied);
        }
        let store = self.unlock(locked, Cipher::load_or_create).await?;
        let founded = found(&store, pending(admin_out), urls.to_vec()).await;
        store.close().await;
        founded?;
        hand_over(admin_out).await
    }

    /// Does what [`Site::init`] does unless it has been done, and says whether it wrote `admin_out`.
    pub async fn init_if_new(&self, admin_out: &Path, urls: &[String]) -> Result<bool, Error> {
        match self.connect().await {
            Err(Error::Empty) => self.init(admin_out, urls).await.map(|()| true),
            Err(cause) => Err(cause),
            Ok(store) => {
                store.close().await;
                let was_cut_short = exists(&pending(admin_out)).await?;
                if was_cut_short { hand_over(admin_out).await.map(|()| true) } else { Ok(false) }
            }
        }
    }

    /// Starts the KMC that is there. It never makes one: an empty database is [`Error::Empty`].
    pub async fn open(&self) -> Result<Kmc, Error> {
        Kmc::start(self.connect().await?).await
    }

    /// Writes a new file that holds all of the KMC but the master key, and gives the version of its policy. The KMC
    /// may be running.
    pub async fn backup(&self, file: &Path) -> Result<u64, Error> {
        let store = self.connect().await?;
        let version = store.backup(file).await;
        store.close().await;
        version
    }

    /// Fills an empty database from a backup, and gives the version of its policy. The KMC then refuses changes until
    /// a broker has shown it the cloud's latest policy, or until [`Site::confirm`].
    pub async fn restore(&self, file: &Path) -> Result<u64, Error> {
        let store = self.unlock(Locked::connect(&self.database, true).await?, Cipher::load).await?;
        let version = store.restore(file, Timestamp::now()).await;
        store.close().await;
        version
    }

    /// Declares that the restored policy is the latest, since no broker is left that could have a later one.
    pub async fn confirm(&self) -> Result<(), Error> {
        let store = self.connect().await?;
        store.keys().await?;
        let mut writer = store.write().await?;
        let head = writer.head().await?;
        if head.is_unconfirmed {
            writer.confirm().await?;
            let detail = format!("an operator has declared policy {} the latest", head.version);
            writer.append(vec![machine::event("restore", detail, Timestamp::now())]).await?;
            writer.forget_brokers().await?;
        }
        writer.commit().await?;
        store.close().await;
        Ok(())
    }

    async fn connect(&self) -> Result<Store, Error> {
        let locked = Locked::connect(&self.database, false).await?;
        if locked.is_empty().await? { Err(Error::Empty) } else { self.unlock(locked, Cipher::load).await }
    }

    async fn unlock(&self, locked: Locked, read: fn(&Path) -> Result<Cipher, Error>) -> Result<Store, Error> {
        let file = self.master_key.clone();
        Ok(locked.unlock(off_thread(move || read(&file)).await?))
    }
}

async fn found(store: &Store, admin_out: PathBuf, urls: Vec<String>) -> Result<(), Error> {
    let now = Timestamp::now();
    let machine = Machine::new(Keys::generate(now)?);
    let admin = Identity::generate(FIRST_ADMIN, machine.keys.anchor().clone()).with_urls(urls);
    let (state, audit) = machine.found(admin.public_half(), now)?;

    let mut writer = store.write().await?;
    writer.found(&machine.keys).await?;
    writer.save(&Arc::new(state)).await?;
    writer.append(audit).await?;
    off_thread(move || {
        // One that is there is of a KMC that was never committed.
        let _ = fs::remove_file(&admin_out);
        Ok(admin.save(admin_out)?)
    })
    .await?;
    writer.commit().await.map(drop)
}

/// The admin's identity waits here until the KMC is committed, so that a crash leaves neither without the other.
fn pending(admin_out: &Path) -> PathBuf {
    admin_out.with_added_extension("pending")
}

async fn hand_over(admin_out: &Path) -> Result<(), Error> {
    if exists(admin_out).await? {
        return Ok(());
    }
    tokio::fs::rename(pending(admin_out), admin_out).await.map_err(Error::file(admin_out))
}

async fn exists(path: &Path) -> Result<bool, Error> {
    tokio::fs::try_exists(path).await.map_err(Error::file(path))
}
