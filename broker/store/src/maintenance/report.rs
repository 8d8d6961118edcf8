//! What a check finds.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::LogId;
use crate::document::Copies;

pub(crate) const ONE_BAD_COPY: &str = "one of its two copies fails its checksum";

/// What a data folder or a backup holds, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Its logs.
    pub logs: u64,
    /// The intact entries in them.
    pub entries: u64,
    /// The bytes of their segments.
    pub bytes: u64,
    /// Every fault.
    pub faults: Vec<Fault>,
    /// Names in the folder that are not the store's. They are neither checked nor copied.
    pub foreign: Vec<String>,
}

impl Report {
    /// The gravest effect of any fault.
    pub fn worst(&self) -> Option<Effect> {
        self.faults.iter().map(|fault| fault.effect).max()
    }

    /// `without_either` is the effect of losing both copies.
    pub(crate) fn note_copies(&mut self, file: &Path, copies: &Copies, without_either: Effect) {
        if copies.body.is_none() {
            self.faults.push(Fault::new(file, "both copies fail their checksum", without_either));
        } else if !copies.both_intact {
            self.faults.push(Fault::new(file, ONE_BAD_COPY, Effect::Repaired));
        }
    }
}

/// Something that is missing or fails its checksum.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The file, or the log's folder.
    pub file: PathBuf,
    /// The log to which it belongs.
    pub log: Option<LogId>,
    /// What is wrong with it.
    pub cause: String,
    /// What a broker will make of it.
    pub effect: Effect,
    /// How many entries, of any kind, are known to be lost.
    pub lost_entries: u64,
    /// The positions that are known to be lost.
    pub lost_positions: Option<Range<u64>>,
}

impl Fault {
    pub(crate) fn new(file: &Path, cause: impl Into<String>, effect: Effect) -> Self {
        Self { file: file.into(), log: None, cause: cause.into(), effect, lost_entries: 0, lost_positions: None }
    }
}

/// What a broker will make of a fault, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Effect {
    /// It does without those bytes, and nothing is lost.
    Harmless,
    /// It repairs the file when it next reads it, and nothing is lost.
    Repaired,
    /// It runs on without what the bytes held.
    Lost,
    /// It refuses the folder.
    Fatal,
}
