//! Files and folders that know which of their changes are durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

const SECTOR: usize = 512;

/// What a power loss does to the changes that were not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    /// None arrived.
    Drop,
    /// Any of their sectors and names arrived, in any order.
    Tear,
    /// Names and lengths arrived, but zeros in place of the bytes. A new file is all zeros.
    Zero,
}

#[derive(Clone)]
pub(super) enum Node {
    File(Arc<Mutex<File>>),
    Folder(Arc<Mutex<Folder>>),
}

impl Node {
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::File(file) => file.lock().current.len() as u64,
            Self::Folder(folder) => folder.lock().current.values().map(Self::bytes).sum(),
        }
    }

    pub(super) fn lose_power(&self, loss: Loss, random: &mut Rng) {
        match self {
            Self::File(file) => file.lock().lose_power(loss, random),
            Self::Folder(folder) => folder.lock().lose_power(loss, random),
        }
    }
}

#[derive(Default)]
pub(super) struct File {
    pub(super) current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Cut(usize),
}

impl File {
    pub(super) fn write(&mut self, offset: usize, bytes: Vec<u8>) {
        put(&mut self.current, offset, &bytes);
        self.unsynced.push(Change::Write(offset, bytes));
    }

    pub(super) fn cut(&mut self, length: usize) {
        resize(&mut self.current, length);
        self.unsynced.push(Change::Cut(length));
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write(offset, bytes) => put(&mut self.durable, offset, &bytes),
                Change::Cut(length) => resize(&mut self.durable, length),
            }
        }
    }

    /// As Linux does when a sync fails: the bytes can still be read, but no later sync writes them.
    pub(super) fn forget_unsynced(&mut self) {
        self.unsynced.retain(|change| matches!(change, Change::Cut(_)));
    }

    pub(super) fn has_unsynced(&self, marker: &[u8]) -> bool {
        let holds = |bytes: &[u8]| memchr::memmem::find(bytes, marker).is_some();
        self.unsynced.iter().any(|change| matches!(change, Change::Write(_, bytes) if holds(bytes)))
    }

    pub(super) fn flip_bit(&mut self, offset: usize) {
        self.current[offset] ^= 1;
        self.durable[offset] ^= 1;
    }

    fn lose_power(&mut self, loss: Loss, random: &mut Rng) {
        for change in self.unsynced.drain(..) {
            match (loss, change) {
                (Loss::Drop, _) => {}
                (Loss::Tear, Change::Cut(_)) if random.bool() => {}
                (_, Change::Cut(length)) => resize(&mut self.durable, length),
                (Loss::Tear, Change::Write(offset, bytes)) => {
                    let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                    let mut at = offset;
                    for sector in [first].into_iter().chain(rest.chunks(SECTOR)) {
                        if random.u8(..4) > 0 {
                            put(&mut self.durable, at, sector);
                        }
                        at += sector.len();
                    }
                }
                // Writing what is already there harms nothing.
                (Loss::Zero, Change::Write(at, bytes)) if self.durable.get(at..at + bytes.len()) == Some(&bytes) => {}
                (Loss::Zero, Change::Write(offset, bytes)) => put(&mut self.durable, offset, &vec![0; bytes.len()]),
            }
        }
        self.current = self.durable.clone();
    }
}

fn resize(file: &mut Vec<u8>, length: usize) {
    file.truncate(length);
    // Much quicker than `Vec::resize` in a debug build.
    file.extend_from_slice(&vec![0; length - file.len()]);
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    resize(file, file.len().max(offset + bytes.len()));
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

/// Names that are given or taken away in one atomic step.
type Renaming = Vec<(String, Option<Node>)>;

#[derive(Default)]
pub(super) struct Folder {
    pub(super) current: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    unsynced: Vec<Renaming>,
}

impl Folder {
    pub(super) fn change(&mut self, renaming: Renaming) {
        rename(&mut self.current, renaming.clone());
        self.unsynced.push(renaming);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.clear();
        self.durable = self.current.clone();
    }

    fn lose_power(&mut self, loss: Loss, random: &mut Rng) {
        for renaming in self.unsynced.drain(..) {
            if loss == Loss::Zero || loss == Loss::Tear && random.bool() {
                rename(&mut self.durable, renaming);
            }
        }
        self.current = self.durable.clone();
        self.current.values().for_each(|node| node.lose_power(loss, random));
    }
}

fn rename(names: &mut BTreeMap<String, Node>, renaming: Renaming) {
    for (name, node) in renaming {
        names.remove(&name);
        names.extend(node.map(|node| (name, node)));
    }
}
