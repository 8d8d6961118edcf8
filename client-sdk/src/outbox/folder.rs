//! An outbox's files. Every call blocks.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use tidings_wire::units::show_size;
use tidings_wire::{Record, Records};

use super::marks::Marks;
use super::segment::{self, ENTRY_HEAD, HEADER};

pub(super) const REFUSED: &str = "refused";
const EXTENSION: &str = "outbox";
/// An answered segment that is smaller stays in use, since making the next costs a sync of the folder.
const WORTH_FREEING: u64 = 64 << 10;
/// Answered messages that are forgotten before that is synced for their sake alone.
const WORTH_A_SYNC: u64 = 1024;

pub(super) struct Folder {
    path: PathBuf,
    capacity: u64,
    marks: Marks,
    /// From the first sequence without an answer to the next to be given.
    held: Range<u64>,
    /// No sequence below this is ever sent again, even after a power cut.
    settled: u64,
    segments: VecDeque<Segment>,
    /// The last segment, while it takes more.
    active: Option<File>,
    segment_bytes: u64,
    refused_bytes: u64,
    /// How far it has been read: a segment's first sequence, and an offset.
    read_to: (u64, u64),
    /// Last, so that it is released last.
    _lock: File,
}

struct Segment {
    first: u64,
    length: u64,
}

/// The size at which a segment is full: a small share of the whole, since space is freed a segment at a time.
pub(super) fn segment_size(capacity: u64) -> u64 {
    (capacity / 16).clamp(1, 1 << 20)
}

impl Folder {
    pub(super) fn open(path: &Path, capacity: u64) -> io::Result<Self> {
        create_folder(path)?;
        let lock = lock(path)?;
        let (marks, marked) = Marks::open(&path.join("marks"))?;
        let mut segments = Vec::new();
        for file in files(path)? {
            if let Some(first) = file.file_stem().and_then(|stem| stem.to_str()?.parse().ok()) {
                segments.push(Segment { first, length: fs::metadata(&file)?.len() });
            }
        }
        let oldest = segments.first().map(|segment| segment.first);
        if marked.is_none() && oldest.is_some() {
            tracing::warn!("the marks of the outbox {} are damaged; all that it holds is sent", path.display());
        }
        let held = marked.unwrap_or(oldest.unwrap_or(1)..oldest.unwrap_or(1));
        let mut folder = Self {
            path: path.to_owned(),
            capacity,
            marks,
            settled: held.start,
            held,
            segments: segments.into(),
            active: None,
            segment_bytes: 0,
            refused_bytes: count_refused(path)?,
            read_to: (0, 0),
            _lock: lock,
        };
        folder.trim_tail()?;
        folder.segment_bytes = folder.segments.iter().map(|segment| segment.length).sum();
        // Both slots, so that both have their space.
        (0..2).try_for_each(|_| folder.marks.write_and_sync(&folder.held))?;
        sync_folder(path)?;
        Ok(folder)
    }

    /// Cuts off whatever follows the last sound entry. If that was ever synced, the marks show that it is missing.
    fn trim_tail(&mut self) -> io::Result<()> {
        let Some(Segment { first, .. }) = self.segments.pop_back() else { return Ok(()) };
        let path = self.segment_path(first);
        let bytes = fs::read(&path)?;
        segment::check_version(&bytes)?;
        self.held.end = self.held.end.max(first);
        let Some((last, place)) = segment::entries(&bytes, 0).last() else { return fs::remove_file(path) };
        self.held.end = self.held.end.max(last.sequence().saturating_add(1));
        let mut file = File::options().write(true).open(path)?;
        file.set_len(place.end as u64)?;
        file.sync_data()?;
        self.segments.push_back(Segment { first, length: file.seek(SeekFrom::End(0))? });
        self.active = Some(file);
        Ok(())
    }

    pub(super) fn held(&self) -> Range<u64> {
        self.held.clone()
    }

    pub(super) fn settled(&self) -> u64 {
        self.settled
    }

    pub(super) fn has_refused(&self) -> bool {
        self.refused_bytes > 0
    }

    /// Writes and syncs records that carry the next sequences. The inner error says that none of them was kept; after
    /// the outer one, the folder is of no more use.
    pub(super) fn append(&mut self, records: &[u8]) -> io::Result<io::Result<()>> {
        let count = Records::new(records).count();
        if let Err(full) = self.check_room((HEADER + records.len() + count * ENTRY_HEAD) as u64) {
            return Ok(Err(full));
        }
        let has_room = self.segments.back().is_some_and(|last| last.length < segment_size(self.capacity));
        let (mut file, offset, mut bytes) = match (self.active.take(), self.segments.back()) {
            (Some(file), Some(last)) if has_room => (file, last.length, Vec::new()),
            _ => match File::create_new(self.segment_path(self.held.end)) {
                Ok(file) => (file, 0, segment::header()),
                Err(error) => return Ok(Err(error)),
            },
        };
        Records::new(records).for_each(|record| segment::put(&mut bytes, offset, record.as_bytes()));
        let written = file.write_all(&bytes).and_then(|()| file.sync_data());
        if let Err(error) = written.and_then(|()| if offset == 0 { sync_folder(&self.path) } else { Ok(()) }) {
            // Their sequences will be given again, so no trace of them may stay.
            file.set_len(offset)?;
            file.sync_data()?;
            if offset == 0 {
                fs::remove_file(self.segment_path(self.held.end))?;
            }
            return Ok(Err(error));
        }

        match self.segments.back_mut().filter(|_| offset > 0) {
            Some(last) => last.length += bytes.len() as u64,
            None => self.segments.push_back(Segment { first: self.held.end, length: bytes.len() as u64 }),
        }
        self.active = Some(file);
        self.segment_bytes += bytes.len() as u64;
        self.held.end += count as u64;
        self.marks.write(&self.held).map(Ok)
    }

    fn check_room(&mut self, more: u64) -> io::Result<()> {
        let fits = |folder: &Self| folder.segment_bytes + folder.refused_bytes + more <= folder.capacity;
        if !fits(self) {
            // Its owner may have deleted refused messages.
            self.refused_bytes = count_refused(&self.path)?;
            self.forget(self.held.start, true)?;
        }
        if fits(self) {
            return Ok(());
        }
        let remedy = if self.has_refused() { "empty its folder `refused`" } else { "wait for the broker" };
        let cause = format!("it is full at {}; {remedy}, or raise its size", show_size(self.capacity));
        Err(io::Error::other(cause))
    }

    /// The next sound records with their sequences, up to a segment of them. `None` when all has been read.
    pub(super) fn read(&mut self) -> io::Result<Option<Vec<(u64, Bytes)>>> {
        let at = self.segments.partition_point(|segment| (segment.first, segment.length) <= self.read_to);
        let Some(&Segment { first, length }) = self.segments.get(at) else { return Ok(None) };
        let offset = if first == self.read_to.0 { self.read_to.1 } else { 0 };
        let (mut file, mut bytes) = (File::open(self.segment_path(first))?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(length - offset).read_to_end(&mut bytes)?;
        segment::check_version(&bytes)?;
        self.read_to = (first, length);
        let bytes = Bytes::from(bytes);
        let located = |(record, _): (Record<'_>, _)| (record.sequence(), bytes.slice_ref(record.as_bytes()));
        Ok(Some(segment::entries(&bytes, offset).map(located).collect()))
    }

    /// Puts records with the reasons for their refusal in a file of their own.
    pub(super) fn set_aside(&mut self, refused: &[(Bytes, String)]) -> io::Result<()> {
        let Some(Ok(first)) = refused.first().map(|(record, _)| Record::read(record)) else { return Ok(()) };
        let (folder, mut bytes) = (self.path.join(REFUSED), segment::header());
        refused.iter().for_each(|(record, reason)| segment::put(&mut bytes, 0, &[record, reason.as_bytes()].concat()));
        create_folder(&folder)?;
        let name = format!("{:020}-{:016x}.{EXTENSION}", first.sequence(), first.producer());
        let mut file = File::create(folder.join(name))?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        self.refused_bytes += bytes.len() as u64;
        sync_folder(&folder)
    }

    /// Lets go of the sequences below `first`. With `is_thorough`, it frees all that it can.
    pub(super) fn forget(&mut self, first: u64, is_thorough: bool) -> io::Result<()> {
        let has_moved = std::mem::replace(&mut self.held.start, first) != first;
        let is_all_spent = self.held.is_empty() && (is_thorough || self.segment_bytes >= WORTH_FREEING);
        let spent = match is_all_spent {
            true => self.segments.len(),
            false => self.segments.partition_point(|segment| segment.first <= first).saturating_sub(1),
        };
        if spent == 0 && first - self.settled < WORTH_A_SYNC {
            return if has_moved { self.marks.write(&self.held) } else { Ok(()) };
        }
        self.marks.write_and_sync(&self.held)?;
        self.settled = first;
        self.active.take_if(|_| is_all_spent);
        for segment in self.segments.drain(..spent).collect::<Vec<_>>() {
            fs::remove_file(self.segment_path(segment.first))?;
            self.segment_bytes -= segment.length;
        }
        Ok(())
    }

    fn segment_path(&self, first: u64) -> PathBuf {
        self.path.join(format!("{first:020}.{EXTENSION}"))
    }
}

/// The files of messages in a folder, oldest first; none if there is no such folder.
pub(super) fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == EXTENSION));
    files.sort_unstable();
    Ok(files)
}

fn count_refused(folder: &Path) -> io::Result<u64> {
    Ok(files(&folder.join(REFUSED))?.iter().filter_map(|file| fs::metadata(file).ok()).map(|it| it.len()).sum())
}

/// Waits a second for an owner that is on its way out.
fn lock(folder: &Path) -> io::Result<File> {
    let file = File::create(folder.join("lock"))?;
    for _ in 0..100 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("another client is using it; give each its own folder"))
}

fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    // Elsewhere a folder cannot be opened as a file.
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}
