//! Reading a body that is to be published in fragments. All of it blocks.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Weak;

use tidings_filter::{StreamError, check_xml_stream};
use tidings_services::fragments::{Survey, Surveyor};
use tidings_wire::{Code, Limits, Refusal};
use tokio::sync::{mpsc, oneshot};

use super::upload::{Report, Stage};
use crate::Error;

/// How much is read at a time.
const STRETCH: usize = 256 << 10;

pub(super) trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

pub(super) fn unreadable(cause: io::Error) -> Error {
    Error::File(format!("cannot read the body: {cause}"))
}

pub(super) fn changed() -> Error {
    Error::File(
        "the body changed while it was being published, and nothing is stored; publish it once it is at rest".into(),
    )
}

/// Shows what passes to `look`, for as long as anybody waits for the outcome.
struct Watched<R, F> {
    input: R,
    look: F,
    caller: Weak<Report>,
    stage: Stage,
    done: u64,
    total: Option<u64>,
}

impl<R: Read, F: FnMut(&[u8])> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let report = self.caller.upgrade().ok_or_else(|| io::Error::other("the upload was cancelled"))?;
        let length = self.input.read(buffer)?;
        (self.look)(&buffer[..length]);
        self.done += length as u64;
        report(self.stage, self.done, self.total);
        Ok(length)
    }
}

/// Copies `input` to a temporary file, up to one byte more than `largest`, and says how much that was.
pub(super) fn spool(input: impl Read, largest: u64, caller: Weak<Report>) -> Result<(File, u64), Error> {
    let unwritable = |cause| {
        let folder = std::env::temp_dir();
        Error::File(format!("cannot keep the body in {folder:?}: {cause}; set TMPDIR to a folder with room for it"))
    };
    let input = input.take(largest.saturating_add(1));
    let mut input = Watched { input, look: |_: &[u8]| (), caller, stage: Stage::Reading, done: 0, total: None };
    let (mut file, mut stretch) = (tempfile::tempfile().map_err(unwritable)?, vec![0; STRETCH]);
    loop {
        match input.read(&mut stretch) {
            Ok(0) => return Ok((file, input.done)),
            Ok(length) => file.write_all(&stretch[..length]).map_err(unwritable)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(unreadable(error)),
        }
    }
}

/// Takes the body's checksums. With `xml_within`, it must be well-formed XML that inflates to no more than that.
pub(super) fn survey(
    input: &mut dyn Seekable,
    size: u64,
    fragment_size: u32,
    xml_within: Option<u64>,
    caller: Weak<Report>,
) -> Result<Survey, Error> {
    input.rewind().map_err(unreadable)?;
    let mut surveyor = Surveyor::new(fragment_size);
    let (input, look) = (input.take(size + 1), |bytes: &[u8]| surveyor.update(bytes));
    let watched = Watched { input, look, caller, stage: Stage::Checking, done: 0, total: Some(size) };
    let mut input = BufReader::with_capacity(STRETCH, watched);
    if let Some(largest) = xml_within {
        check_xml_stream(&mut input, largest, &Limits::default()).map_err(|error| match error {
            StreamError::Io(cause) => unreadable(cause),
            StreamError::Xml { is_limit: true, .. } => {
                Refusal::new(Code::Limit, format_args!("the XML is refused: {error}")).into()
            }
            _ => Refusal::new(Code::BadXml, format_args!("the body is not well-formed XML: {error}")).into(),
        })?;
    }
    io::copy(&mut input, &mut io::sink()).map_err(unreadable)?;
    drop(input);
    Some(surveyor.finish()).filter(|survey| survey.size() == size).ok_or_else(changed)
}

type Wish = (Range<usize>, oneshot::Sender<Vec<u8>>);

/// A body that an async task has only borrowed, for a thread that may outlive the task. It is copied a stretch at a time.
pub(super) struct Borrowed {
    wishes: mpsc::Sender<Wish>,
    position: usize,
    length: usize,
}

impl Borrowed {
    /// It can be read while the future is polled.
    pub(super) fn lend(body: &[u8]) -> (Self, impl Future<Output = Infallible>) {
        let (wishes, mut wished) = mpsc::channel::<Wish>(1);
        let lending = async move {
            while let Some((range, answer)) = wished.recv().await {
                let _ = answer.send(body[range].to_vec());
            }
            std::future::pending().await
        };
        (Self { wishes, position: 0, length: body.len() }, lending)
    }
}

impl Read for Borrowed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (answer, stretch) = oneshot::channel();
        let length = buffer.len().min(STRETCH).min(self.length - self.position);
        // If the wish is dropped, so is the means of answering it.
        let _ = self.wishes.blocking_send((self.position..self.position + length, answer));
        buffer[..length].copy_from_slice(&stretch.blocking_recv().map_err(io::Error::other)?);
        self.position += length;
        Ok(length)
    }
}

impl Seek for Borrowed {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(by) => (self.length as u64).saturating_add_signed(by),
            SeekFrom::Current(by) => (self.position as u64).saturating_add_signed(by),
        };
        self.position = position.min(self.length as u64) as usize;
        Ok(self.position as u64)
    }
}
