//! The segment and index files in a log's folder. Each is named for the address at which its segment begins.
//!
//! A segment is an envelope that holds its starting point, then frames. An index is an envelope of points.

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{Disk, DiskFile};
use crate::envelope::{self, Magic};
use crate::error::{Context, Result, if_found};
use crate::point::Point;

const SEGMENT_MAGIC: Magic = b"TIDSEGMT";
const INDEX_MAGIC: Magic = b"TIDINDEX";
const SEGMENT: &str = "segment";
const INDEX: &str = "index";
const HEADER_LENGTH: usize = envelope::OVERHEAD + Point::LENGTH;

/// An open segment.
pub(super) struct SegmentFile {
    handle: Arc<dyn DiskFile>,
    pub(super) path: PathBuf,
    /// The address of its first frame.
    pub(super) base: u64,
}

impl SegmentFile {
    fn offset(&self, address: u64) -> u64 {
        address.saturating_sub(self.base) + HEADER_LENGTH as u64
    }

    /// The address at which the file ends.
    pub(super) fn end(&self) -> Result<u64> {
        Ok(self.base + self.handle.length().during("read", &self.path)?.saturating_sub(HEADER_LENGTH as u64))
    }

    pub(super) fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        self.handle.read_at(self.offset(address), length).during("read", &self.path)
    }

    pub(super) fn write(&self, address: u64, parts: &mut [IoSlice<'_>]) -> Result<()> {
        self.handle.write_at(self.offset(address), parts).during("write", &self.path)
    }

    pub(super) fn cut(&self, address: u64) -> Result<()> {
        self.handle.cut(self.offset(address)).during("shorten", &self.path)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.handle.sync().during("sync", &self.path)
    }

    /// The starting point, or `None` if the header is damaged.
    pub(super) fn read_header(&self) -> Result<Option<Point>> {
        let bytes = self.handle.read_at(0, HEADER_LENGTH).during("read", &self.path)?;
        let start = envelope::unwrap(SEGMENT_MAGIC, &bytes, &self.path)?.and_then(Point::decode);
        Ok(start.filter(|start| start.address == self.base))
    }

    pub(super) fn write_header(&self, start: &Point) -> Result<()> {
        let header = envelope::wrap(SEGMENT_MAGIC, &start.encode());
        self.handle.write_at(0, &mut [IoSlice::new(&header)]).during("write", &self.path)?;
        self.sync()
    }
}

/// A log's folder.
pub(super) struct Files {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) folder: PathBuf,
}

impl Files {
    pub(super) fn segment_path(&self, base: u64) -> PathBuf {
        self.path(base, SEGMENT)
    }

    pub(super) fn index_path(&self, base: u64) -> PathBuf {
        self.path(base, INDEX)
    }

    fn path(&self, base: u64, ending: &str) -> PathBuf {
        self.folder.join(format!("{base:020}.{ending}"))
    }

    /// The addresses for which there is a segment or an index, in order.
    pub(super) fn list(&self) -> Result<Vec<u64>> {
        let names = if_found(self.disk.list(&self.folder)).during("list", &self.folder)?.unwrap_or_default();
        let ours =
            names.iter().filter_map(|name| name.split_once('.')).filter(|name| [SEGMENT, INDEX].contains(&name.1));
        let mut bases: Vec<u64> = ours.filter_map(|(base, _)| base.parse().ok()).collect();
        bases.sort_unstable();
        bases.dedup();
        Ok(bases)
    }

    pub(super) fn open_segment(&self, base: u64) -> Result<Option<SegmentFile>> {
        let path = self.segment_path(base);
        Ok(if_found(self.disk.open(&path)).during("open", &path)?.map(|handle| SegmentFile { handle, path, base }))
    }

    pub(super) fn open_segment_to_read(&self, base: u64) -> Result<Option<SegmentFile>> {
        let path = self.segment_path(base);
        let handle = if_found(self.disk.open_to_read(&path)).during("open", &path)?;
        Ok(handle.map(|handle| SegmentFile { handle, path, base }))
    }

    /// An empty file, without even a header.
    pub(super) fn create_segment_file(&self, base: u64) -> Result<SegmentFile> {
        let path = self.segment_path(base);
        Ok(SegmentFile { handle: self.disk.create(&path).during("create", &path)?, path, base })
    }

    pub(super) fn create_segment(&self, start: &Point) -> Result<SegmentFile> {
        let file = self.create_segment_file(start.address)?;
        file.write_header(start)?;
        self.sync_folder()?;
        Ok(file)
    }

    /// Removes a segment and its index.
    pub(super) fn remove_segment(&self, base: u64) -> Result<()> {
        self.remove_index(base)?;
        let path = self.segment_path(base);
        if_found(self.disk.remove(&path)).during("remove", &path).map(drop)
    }

    pub(super) fn remove_index(&self, base: u64) -> Result<()> {
        let path = self.index_path(base);
        if_found(self.disk.remove(&path)).during("remove", &path).map(drop)
    }

    pub(super) fn sync_folder(&self) -> Result<()> {
        self.disk.sync_folder(&self.folder).during("sync", &self.folder)
    }

    /// A sealed segment's points, or `None` if for any reason they must be rebuilt.
    pub(super) fn read_index(&self, base: u64) -> Option<Vec<Point>> {
        let path = self.index_path(base);
        let file = self.disk.open_to_read(&path).ok()?;
        let bytes = file.read_at(0, file.length().ok()? as usize).ok()?;
        let body = envelope::unwrap(INDEX_MAGIC, &bytes, &path).ok()??;
        let points: Vec<_> = body.chunks(Point::LENGTH).map(Point::decode).collect::<Option<_>>()?;
        (points.first()?.address == base).then_some(points)
    }

    /// Failing is harmless, as the index can be rebuilt.
    pub(super) fn write_index(&self, base: u64, points: &[Point]) {
        let path = self.index_path(base);
        let bytes = envelope::wrap(INDEX_MAGIC, &points.iter().flat_map(Point::encode).collect::<Vec<_>>());
        let outcome = self.disk.create(&path).and_then(|file| {
            file.write_at(0, &mut [IoSlice::new(&bytes)])?;
            file.sync()
        });
        if let Err(error) = outcome.during("write", &path) {
            tracing::warn!(%error, "a segment's index was not saved, and will be rebuilt when it is needed");
        }
    }
}
