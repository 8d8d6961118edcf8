//! A file system in memory that can lose power, fail a sync, fill up and flip a bit.

mod node;

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};
use tidings_store::disk::{Disk, DiskFile};

pub(crate) use self::node::Loss;
use self::node::{File, Folder, Node};

/// When something is to happen.
#[derive(Clone, Debug)]
pub(crate) enum Moment {
    /// Once this many more changes have been made.
    AfterChanges(u64),
    /// Once these are durable, but before their sync returns.
    Synced(Writing),
}

/// Bytes that are written to a file in some folder.
#[derive(Clone, Debug)]
pub(crate) struct Writing {
    pub(crate) folder: PathBuf,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Controls {
    /// The bytes that all files may hold together.
    pub(crate) capacity: Option<u64>,
    /// From then on nothing is changed.
    pub(crate) stops: Option<Moment>,
    pub(crate) has_stopped: bool,
    /// Whether a change that comes after the stop waits for the next boot before it fails. So a program that is
    /// about to be ended tells nobody of errors that it would not have lived to see.
    pub(crate) hangs: bool,
    /// The sync that would make these bytes durable fails, once.
    pub(crate) fails_syncing: Option<Writing>,
    /// Syncs of segments succeed and do nothing.
    pub(crate) ignores_syncs: bool,
    /// Every file made.
    pub(crate) created: Vec<PathBuf>,
    boots: u64,
}

#[derive(Default)]
struct Machine {
    controls: Mutex<Controls>,
    booted: Condvar,
    root: Arc<Mutex<Folder>>,
}

/// The disk as one run of a program has it. After the next boot it is of no more use.
#[derive(Clone, Default)]
pub(crate) struct SimulatedDisk {
    machine: Arc<Machine>,
    boot: u64,
}

impl SimulatedDisk {
    pub(crate) fn controls(&self) -> MappedMutexGuard<'_, Controls> {
        MutexGuard::map(self.machine.controls.lock(), |controls| controls)
    }

    /// The disk for the next run. Without a `loss` only the program ended, and the system still has its writes.
    pub(crate) fn boot(&self, loss: Option<Loss>, random: &mut fastrand::Rng) -> Self {
        let mut controls = self.controls();
        if let Some(loss) = loss {
            Node::Folder(self.machine.root.clone()).lose_power(loss, random);
        }
        (controls.stops, controls.has_stopped, controls.boots) = (None, false, controls.boots + 1);
        self.machine.booted.notify_all();
        Self { machine: self.machine.clone(), boot: controls.boots }
    }

    pub(crate) fn used(&self) -> u64 {
        Node::Folder(self.machine.root.clone()).bytes()
    }

    pub(crate) fn contents(&self, path: &Path) -> Vec<u8> {
        self.file(path).unwrap().lock().current.clone()
    }

    pub(crate) fn flip_bit(&self, path: &Path, offset: usize) {
        self.file(path).unwrap().lock().flip_bit(offset);
    }

    /// Leave to make one change, during which nothing else happens.
    fn change(&self) -> io::Result<MutexGuard<'_, Controls>> {
        let mut controls = self.machine.controls.lock();
        if let (true, Some(Moment::AfterChanges(left))) = (controls.boots == self.boot, &mut controls.stops) {
            let is_due = *left == 0;
            *left = left.saturating_sub(1);
            controls.has_stopped |= is_due;
        }
        self.check_running(&mut controls).map(|()| controls)
    }

    fn check_running(&self, controls: &mut MutexGuard<'_, Controls>) -> io::Result<()> {
        self.machine.booted.wait_while(controls, |it| it.has_stopped && it.hangs && it.boots == self.boot);
        if controls.has_stopped || controls.boots != self.boot { Err(io::Error::other("no power")) } else { Ok(()) }
    }

    fn room(&self, controls: &Controls) -> u64 {
        controls.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used()))
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        let found = names.try_fold(Node::Folder(self.machine.root.clone()), |node, name| match node {
            Node::Folder(folder) => folder.lock().current.get(name.as_os_str().to_str()?).cloned(),
            Node::File(_) => None,
        });
        found.ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<File>>> {
        if let Node::File(file) = self.node(path)? { Ok(file) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    fn folder(&self, path: &Path) -> io::Result<Arc<Mutex<Folder>>> {
        if let Node::Folder(folder) = self.node(path)? { Ok(folder) } else { Err(ErrorKind::NotADirectory.into()) }
    }

    /// Changes names, which must all be in one folder.
    fn name<const N: usize>(&self, names: [(&Path, Option<Node>); N]) -> io::Result<()> {
        let folder = self.folder(names[0].0.parent().unwrap())?;
        folder.lock().change(names.map(|(path, node)| (path.file_name().unwrap().display().to_string(), node)).into());
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(OpenFile { disk: self.clone(), path: path.into(), file: self.file(path)? }))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut controls = self.change()?;
        match self.file(path) {
            Ok(file) => file.lock().cut(0),
            Err(_) => self.name([(path, Some(Node::File(Arc::default())))])?,
        }
        controls.created.push(path.into());
        self.open(path)
    }

    fn lock(&self, _path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let _alone = self.change()?;
        assert_eq!(from.parent(), to.parent());
        self.name([(from, None), (to, Some(self.node(from)?))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let _alone = self.change()?;
        self.node(path).and_then(|_| self.name([(path, None)]))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let controls = self.change()?;
        match self.node(path) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) if self.room(&controls) == 0 => Err(ErrorKind::StorageFull.into()),
            Err(_) => self.name([(path, Some(Node::Folder(Arc::default())))]),
        }
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.remove(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let _alone = self.change()?;
        self.folder(path).map(|folder| folder.lock().sync())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.folder(path)?.lock().current.keys().cloned().collect())
    }
}

struct OpenFile {
    disk: SimulatedDisk,
    path: PathBuf,
    file: Arc<Mutex<File>>,
}

impl DiskFile for OpenFile {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let file = self.file.lock();
        let rest = file.current.get(offset as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let controls = self.disk.change()?;
        let mut bytes = parts.iter().map(|part| &**part).collect::<Vec<&[u8]>>().concat();
        let fits = self.disk.room(&controls).saturating_add(self.length()?).saturating_sub(offset);
        let is_whole = bytes.len() as u64 <= fits;
        bytes.truncate(fits as usize);
        if !bytes.is_empty() {
            self.file.lock().write(offset as usize, bytes);
        }
        if is_whole { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.lock().current.len() as u64)
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.disk.change().map(|_alone| self.file.lock().cut(length as usize))
    }

    fn sync(&self) -> io::Result<()> {
        let mut controls = self.disk.change()?;
        let mut file = self.file.lock();
        let covers = |writing: &Writing| self.path.starts_with(&writing.folder) && file.has_unsynced(&writing.bytes);
        if controls.fails_syncing.take_if(|writing| covers(writing)).is_some() {
            file.forget_unsynced();
            return Err(io::Error::other("the simulated disk failed"));
        }
        controls.has_stopped = matches!(&controls.stops, Some(Moment::Synced(writing)) if covers(writing));
        if !(controls.ignores_syncs && self.path.extension().is_some_and(|ending| ending == "segment")) {
            file.sync();
        }
        drop(file);
        self.disk.check_running(&mut controls)
    }
}
