//! Publishing a body of any size from a file or a reader.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use tidings_wire::admin::TransferStatus;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Refusal};

use super::off_thread;
use super::sending::Sender;
use super::source::{Borrowed, Seekable, spool, unreadable};
use crate::{Client, Error, PendingReceipt, Publication};

/// Is told a stage, how many bytes have passed it, and how many there are if that is known.
pub(super) type Report = dyn Fn(Stage, u64, Option<u64>) + Send + Sync;

/// Where [`Client::upload`] finds a body.
#[must_use = "it does nothing until it is given to `Client::upload`"]
pub struct Upload {
    source: Source,
    report: Arc<Report>,
}

/// What is being done with a body that is too large to be sent whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// A stream is copied to a temporary file.
    Reading,
    /// It is hashed and, if it is declared XML, checked.
    Checking,
    /// Its fragments are stored. The count begins with what the topic has from an earlier attempt.
    Sending,
}

enum Source {
    File(PathBuf),
    Seekable(Box<dyn Seekable>),
    Stream(Box<dyn Read + Send>),
}

/// A source whose beginning has been read.
enum Opened {
    Whole(Vec<u8>),
    Large(Box<dyn Seekable>, u64),
    Unmeasured(Box<dyn Read + Send>),
}

impl Upload {
    /// A file, which is read twice and must not change meanwhile. A pipe is taken as a [stream](Self::stream).
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::of(Source::File(path.into()))
    }

    /// Likewise all that a reader holds, from its start. It may block.
    pub fn seekable(reader: impl Read + Seek + Send + 'static) -> Self {
        Self::of(Source::Seekable(Box::new(reader)))
    }

    /// What a reader gives, which is kept in a temporary file if it is large. It may block.
    pub fn stream(reader: impl Read + Send + 'static) -> Self {
        Self::of(Source::Stream(Box::new(reader)))
    }

    /// Has `report` called, on any thread, with a stage, the bytes that have passed it, and their total if that is known.
    pub fn on_progress(self, report: impl Fn(Stage, u64, Option<u64>) + Send + Sync + 'static) -> Self {
        Self { report: Arc::new(report), ..self }
    }

    fn of(source: Source) -> Self {
        Self { source, report: Arc::new(|_, _, _| ()) }
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").finish_non_exhaustive()
    }
}

impl Source {
    /// Blocks.
    fn open(self, largest_whole: u64) -> std::io::Result<Opened> {
        match self {
            Self::File(path) => {
                let file = File::open(path)?;
                let is_large = file.metadata().is_ok_and(|it| it.is_file() && it.len() > largest_whole);
                if is_large { Self::Seekable(Box::new(file)) } else { Self::Stream(Box::new(file)) }.open(largest_whole)
            }
            Self::Seekable(mut reader) => match reader.seek(SeekFrom::End(0))? {
                size if size > largest_whole => Ok(Opened::Large(reader, size)),
                _ => reader.rewind().and_then(|()| Self::Stream(reader).open(largest_whole)),
            },
            Self::Stream(mut reader) => {
                let mut start = Vec::new();
                let is_whole = reader.by_ref().take(largest_whole + 1).read_to_end(&mut start)? as u64 <= largest_whole;
                Ok(if is_whole {
                    Opened::Whole(start)
                } else {
                    Opened::Unmeasured(Box::new(Cursor::new(start).chain(reader)))
                })
            }
        }
    }
}

impl Client {
    /// As [`publish`](Self::publish), with the body from `upload` in place of the publication's own.
    ///
    /// A body above [`max_message_size`](Self::max_message_size) goes in fragments, in bounded memory, and has its receipt
    /// when this returns. If that is interrupted, even by the end of the process, the same call sends only the rest.
    ///
    /// ```no_run
    /// # use tidings_client::{Client, Publication, Upload};
    /// # async fn run(client: Client) -> Result<(), tidings_client::Error> {
    /// let scan = Publication::raw("scans/ward-3", "").header("patient", 1042);
    /// let receipt = client.upload(scan, Upload::file("scan.dcm")).await?.await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn upload(&self, publication: Publication<'_>, upload: Upload) -> Result<PendingReceipt, Error> {
        let (Upload { source, report }, largest_whole) = (upload, self.max_message_size() as u64);
        let (body, size) = match off_thread(move || source.open(largest_whole).map_err(unreadable)).await? {
            Opened::Whole(body) => return self.publish(publication.with_body(&body)).await,
            _ if self.0.outbox.is_some() => return Err(too_large_for_outbox(largest_whole)),
            Opened::Large(body, size) => (body, size),
            Opened::Unmeasured(stream) => {
                let largest = match Sender::new(self, &publication, largest_whole + 1, report.clone()).ask(None).await?
                {
                    TransferStatus::Allowed { largest } => largest,
                    status => return Sender::duplicate(status).map(Into::into),
                };
                let caller = Arc::downgrade(&report);
                let (file, size) = off_thread(move || spool(stream, largest, caller)).await?;
                // If it is longer still, the broker refuses this much, and names the limit.
                (Box::new(file) as Box<dyn Seekable>, size)
            }
        };
        Sender::new(self, &publication, size, report).send(body).await.map(Into::into)
    }

    /// For a publication whose own body is above the limit.
    pub(crate) async fn publish_large(&self, publication: &Publication<'_>) -> Result<PendingReceipt, Error> {
        if self.0.outbox.is_some() {
            return Err(too_large_for_outbox(self.max_message_size() as u64));
        }
        let body = publication.body();
        let (borrowed, lending) = Borrowed::lend(body);
        let sender = Sender::new(self, publication, body.len() as u64, Arc::new(|_, _, _| ()));
        tokio::select! {
            receipt = sender.send(Box::new(borrowed)) => receipt.map(Into::into),
            never = lending => match never {},
        }
    }
}

fn too_large_for_outbox(limit: u64) -> Error {
    let cause = format_args!(
        "an outbox takes no body above {}, the broker's limits.message_size; publish it without one, which resumes if it \
         is interrupted",
        show_size(limit)
    );
    Refusal::new(Code::Limit, cause).into()
}
