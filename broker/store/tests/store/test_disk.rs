//! Real files whose operations are counted and can be made to fail. Syncs do nothing, which keeps the tests quick.

use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tidings_store::disk::{Disk, DiskFile, SystemDisk};

#[derive(Default)]
pub(crate) struct Controls {
    /// Bytes by which files may still grow. What is cut or removed is added to it.
    pub(crate) room: Option<u64>,
    /// Changes that succeed before every one fails, as if the process had died.
    pub(crate) changes_left: Option<u64>,
    pub(crate) syncs_fail: bool,
    pub(crate) reads: u64,
    pub(crate) bytes_read: u64,
    pub(crate) syncs: u64,
    pub(crate) open_files: u64,
    interlude: Option<Interlude>,
}

struct Interlude {
    looks_left: u64,
    within: PathBuf,
    action: Box<dyn FnOnce() + Send>,
}

#[derive(Clone, Default)]
pub(crate) struct TestDisk(Arc<Mutex<Controls>>);

impl TestDisk {
    pub(crate) fn controls(&self) -> MutexGuard<'_, Controls> {
        self.0.lock()
    }

    /// Runs `action` once, after this many openings, listings and reads `within` a folder.
    pub(crate) fn before_look(&self, looks: u64, within: &Path, action: impl FnOnce() + Send + 'static) {
        self.controls().interlude =
            Some(Interlude { looks_left: looks, within: within.into(), action: Box::new(action) });
    }

    fn look(&self, path: &Path) {
        let due = self.controls().interlude.take_if(|interlude| {
            let counts = path.starts_with(&interlude.within);
            interlude.looks_left = interlude.looks_left.wrapping_sub(counts.into());
            interlude.looks_left == u64::MAX
        });
        if let Some(interlude) = due {
            (interlude.action)();
        }
    }

    fn change(&self) -> io::Result<()> {
        if let Some(left) = &mut self.controls().changes_left {
            *left = left.checked_sub(1).ok_or(ErrorKind::Other)?;
        }
        Ok(())
    }

    /// Makes a change that frees all that is at `path`.
    fn free<T>(&self, path: &Path, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.change()?;
        let bytes = size_at(path);
        change().inspect(|_| self.give_back(bytes))
    }

    fn give_back(&self, bytes: u64) {
        if let Some(room) = &mut self.controls().room {
            *room += bytes;
        }
    }

    fn wrap(&self, path: &Path, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        self.controls().open_files += 1;
        Arc::new(TestFile { disk: self.clone(), path: path.into(), file })
    }
}

fn size_at(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(items) => items.map(|item| size_at(&item.unwrap().path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

impl Disk for TestDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.look(path);
        Ok(self.wrap(path, SystemDisk.open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self.wrap(path, self.free(path, || SystemDisk.create(path))?))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        SystemDisk.lock(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.free(to, || SystemDisk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.free(path, || SystemDisk.remove(path))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        if self.controls().room == Some(0) && !path.exists() {
            return Err(ErrorKind::StorageFull.into());
        }
        self.change().and_then(|()| SystemDisk.create_folder(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.free(path, || SystemDisk.remove_folder(path))
    }

    fn sync_folder(&self, _path: &Path) -> io::Result<()> {
        self.change()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.look(path);
        SystemDisk.list(path)
    }
}

struct TestFile {
    disk: TestDisk,
    path: PathBuf,
    file: Arc<dyn DiskFile>,
}

impl DiskFile for TestFile {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.disk.look(&self.path);
        let bytes = self.file.read_at(offset, length)?;
        let mut controls = self.disk.controls();
        controls.reads += 1;
        controls.bytes_read += bytes.len() as u64;
        Ok(bytes)
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.disk.change()?;
        let length = self.file.length()?;
        self.file.write_at(offset, parts)?;
        let growth = self.file.length()? - length;
        let mut controls = self.disk.controls();
        let Some(room) = controls.room else { return Ok(()) };
        controls.room = Some(room.saturating_sub(growth));
        if growth > room {
            self.file.cut(length + room)?;
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn length(&self) -> io::Result<u64> {
        self.file.length()
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.disk.change()?;
        let freed = self.file.length()?.saturating_sub(length);
        self.file.cut(length).inspect(|()| self.disk.give_back(freed))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change()?;
        let mut controls = self.disk.controls();
        controls.syncs += 1;
        if controls.syncs_fail { Err(ErrorKind::Other.into()) } else { Ok(()) }
    }
}

impl Drop for TestFile {
    fn drop(&mut self) {
        self.disk.controls().open_files -= 1;
    }
}
