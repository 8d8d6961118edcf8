//! Checking, backing up and restoring a data folder, from outside its broker.

mod check;
mod manifest;
mod report;
mod snapshot;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use self::check::{LOST_AND_FOUND, check, foreign_names, recognise};
pub(crate) use self::report::ONE_BAD_COPY;
pub use self::report::{Effect, Fault, Report};
use self::snapshot::Snapshot;
use crate::disk::{Disk, SystemDisk};
use crate::document::{ensure_folder, sync_parent};
use crate::error::{Context, StoreError};
use crate::names::{INCOMPLETE, LOCK, Root};

/// The broker's document of topics.
const CATALOG: &str = "catalog";
/// The broker's document that says how far transactions have reached their topics.
const CARRIED: &str = "carried";

/// Checks, backs up and restores data folders. It never changes or locks the folder that it reads.
///
/// ```
/// use tidings_store::{DataFolder, Effect, Maintenance};
///
/// # let temporary = tempfile::tempdir()?;
/// # let [data, backup, restored] = ["data", "backup", "restored"].map(|name| temporary.path().join(name));
/// let in_use = DataFolder::open(&data)?;
/// in_use.write_document("catalog", b"topics")?;
///
/// let maintenance = Maintenance::default();
/// assert_eq!(maintenance.backup(&data, &backup)?.faults, []);
/// maintenance.restore(&backup, &restored, Effect::Repaired)?;
///
/// assert_eq!(DataFolder::open(&restored)?.read_document("catalog")?.as_deref(), Some(&b"topics"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Maintenance {
    disk: Arc<dyn Disk>,
}

impl Default for Maintenance {
    fn default() -> Self {
        Self::on(Arc::new(SystemDisk))
    }
}

impl Maintenance {
    /// Works on any file system.
    pub fn on(disk: Arc<dyn Disk>) -> Self {
        Self { disk }
    }

    /// Verifies every checksum in a backup or a data folder, on which a broker may be running.
    pub fn check(&self, folder: &Path) -> Result<Report, StoreError> {
        let root = self.root(folder);
        recognise(&root)?;
        check(&root)
    }

    /// Makes `backup` a data folder that holds at least all that was durable in `data`, on which a broker may be
    /// running. Returns the check of the copy, which has any damage that `data` has and a broker could not repair.
    pub fn backup(&self, data: &Path, backup: &Path) -> Result<Report, StoreError> {
        let (source, copy) = (self.root(data), self.root(backup));
        recognise(&source)?;
        // A newer format may have files that this program would leave out.
        source.format().examine()?;
        let _lock = claim(&source, &copy)?;
        let report = fill(&source, &copy, || manifest::write(&copy).and_then(|()| check(&copy)))?;
        Ok(Report { foreign: foreign_names(&source)?, ..report })
    }

    /// Checks `backup`, and unless a fault is graver than `tolerated`, copies it to `data`, which must be empty or
    /// absent. Returns the check of the backup, whether or not it was restored.
    pub fn restore(&self, backup: &Path, data: &Path, tolerated: Effect) -> Result<Report, StoreError> {
        let (source, copy) = (self.root(backup), self.root(data));
        recognise(&source)?;
        let _lock = claim(&source, &copy)?;
        let report = check(&source)?;
        if report.worst() <= Some(tolerated) {
            fill(&source, &copy, || match check(&copy)?.faults.into_iter().find(|fault| fault.effect > tolerated) {
                Some(fault) => Err(StoreError::damaged(&fault.file, fault.cause)),
                None => Ok(()),
            })?;
        }
        Ok(report)
    }

    /// The broker's catalog, if it can be read, for naming the topics in a [`Report`].
    pub fn catalog(&self, folder: &Path) -> Option<Vec<u8>> {
        self.root(folder).document(CATALOG).examine().ok()??.body
    }

    fn root(&self, path: &Path) -> Root {
        Root { disk: self.disk.clone(), path: path.into() }
    }
}

impl std::fmt::Debug for Maintenance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Maintenance").finish_non_exhaustive()
    }
}

/// Makes and locks the folder to be copied into, if it is fit for that.
fn claim(source: &Root, copy: &Root) -> Result<Box<dyn Send + Sync>, StoreError> {
    if resolve(&copy.path)?.starts_with(resolve(&source.path)?) {
        return Err(StoreError::unsuitable(&copy.path, "lies within the folder to be copied; choose one outside it"));
    }
    let check_empty = || {
        if copy.list(&copy.path)?.iter().all(|name| [LOCK, LOST_AND_FOUND].contains(&name.as_str())) {
            return Ok(());
        }
        copy.check_complete()?;
        Err(StoreError::unsuitable(&copy.path, "is not empty; choose a new folder, or move this one away"))
    };
    // Locking makes a file, which does not belong in a stranger's folder.
    if !copy.holds(LOCK)? {
        check_empty()?;
    }
    ensure_folder(&*copy.disk, &copy.path)?;
    let lock = copy.lock()?;
    check_empty().map(|()| lock)
}

/// Until `finish` has succeeded, the copy is marked so that nothing will use it.
fn fill<T>(source: &Root, copy: &Root, finish: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let mark = copy.path.join(INCOMPLETE);
    copy.disk.create(&mark).and_then(|file| file.sync()).during("create", &mark)?;
    sync_parent(&*copy.disk, &mark)?;
    Snapshot::take(source)?.write_to(copy)?;
    let outcome = finish()?;
    copy.disk.remove(&mark).during("remove", &mark)?;
    sync_parent(&*copy.disk, &mark).map(|()| outcome)
}

/// An absolute path without links, to something that need not exist.
fn resolve(path: &Path) -> Result<PathBuf, StoreError> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).during("find", path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}
