//! A broker's disk, and the damage that can be done to a log on it.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use tidings_store::disk::{Disk, DiskFile};
use tidings_store::{DataFolder, LogId, StoreError};

use crate::simulated_disk::{Loss, Moment, SimulatedDisk, Writing};

const DATA: &str = "/data";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Damage {
    /// A bit of one file is flipped.
    Flip,
    /// One file loses its end.
    CutShort,
    LoseFile,
    /// The log's folder is gone.
    Wipe,
}

#[derive(Clone, Default)]
pub(crate) struct Drive(SimulatedDisk);

impl Drive {
    pub(crate) fn mount(&self) -> Result<Arc<DataFolder>, StoreError> {
        DataFolder::open_on(Arc::new(self.clone()), Path::new(DATA)).map(Arc::new)
    }

    /// Ends the run of a program, with a loss of power or without.
    pub(crate) fn restart(&mut self, loss: Option<Loss>, random: &mut Rng) {
        self.0 = self.0.boot(loss, random);
    }

    pub(crate) fn stop_after(&self, changes: u64) {
        self.0.controls().stops = Some(Moment::AfterChanges(changes));
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.0.controls().has_stopped
    }

    pub(crate) fn fill(&self, room: u64) {
        self.0.controls().capacity = Some(self.0.used() + room);
    }

    pub(crate) fn fail_next_sync(&self, log: LogId) {
        self.0.controls().fails_syncing = Some(Writing { folder: folder(log), bytes: Vec::new() });
    }

    pub(crate) fn ignore_syncs(&self) {
        self.0.controls().ignores_syncs = true;
    }

    pub(crate) fn mend(&self) {
        let mut controls = self.0.controls();
        (controls.capacity, controls.fails_syncing, controls.stops) = (None, None, None);
    }

    /// Does nothing if there is nothing to damage, or the disk has stopped.
    pub(crate) fn damage(&self, log: LogId, damage: Damage, random: &mut Rng) {
        let folder = folder(log);
        let Some(file) = self.0.list(&folder).ok().and_then(|names| random.choice(names)) else { return };
        let file = folder.join(file);
        let length = self.0.contents(&file).len();
        let offset = random.usize(..=length.saturating_sub(1));
        tracing::info!(?damage, ?file, offset, length, "disk");
        let remove = |path: &Path| self.0.remove(path).and_then(|()| self.0.sync_folder(path.parent().unwrap_or(path)));
        let _ = match damage {
            Damage::Flip | Damage::CutShort if length == 0 => Ok(()),
            Damage::Flip => {
                // Only what is durable can rot.
                self.0.open(&file).and_then(|open| open.sync()).map(|()| self.0.flip_bit(&file, offset))
            }
            Damage::CutShort => self.0.open(&file).and_then(|open| open.cut(offset as u64).and_then(|()| open.sync())),
            Damage::LoseFile => remove(&file),
            Damage::Wipe => remove(&folder),
        };
    }
}

fn folder(log: LogId) -> PathBuf {
    format!("{DATA}/logs/{}-{}", log.topic, log.shard).into()
}

/// The simulated disk, but for the store's reserve, whose 2 MiB of random bytes would take longer to write than a run.
impl Disk for Drive {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        if path.ends_with("reserve") { Ok(Arc::new(Hollow)) } else { self.0.open(path) }
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.0.create(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.0.lock(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.0.create_folder(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.0.remove_folder(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.0.sync_folder(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.0.list(path)
    }
}

/// A file that has any length that is asked of it, and takes no room.
struct Hollow;

impl DiskFile for Hollow {
    fn read_at(&self, _offset: u64, _length: usize) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn write_at(&self, _offset: u64, _parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        Ok(())
    }

    fn length(&self) -> io::Result<u64> {
        Ok(u32::MAX.into())
    }

    fn cut(&self, _length: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
