//! Prints what became of each message of `pub`, in the order in which they were sent.

use std::io::{self, BufWriter, Write};
use std::pin::pin;

use anyhow::bail;
use futures_util::FutureExt;
use tidings_client::{Code, Error, PendingReceipt, Receipt, Refusal};
use tokio::sync::mpsc;

use super::bodies::{Origin, Part};
use super::outbox::Outbox;
use super::split::Tally;
use crate::console::{Progress, counted, printable};
use crate::failure::{FAILED, Status};

/// Of a run of messages that fail for one cause, how many are named singly.
const NAMED: u64 = 3;
/// How many ids a topic remembers unless it is told otherwise.
const USUAL_ID_COUNT: u64 = 100_000;

pub(super) type Sent = (Origin, anyhow::Result<PendingReceipt>);

pub(super) struct Printer<'a> {
    path: &'a str,
    total: Option<u64>,
    /// Without ids, a duplicate is only what the SDK sent again after a reconnect, which concerns nobody.
    has_ids: bool,
    out: Receipts,
    progress: Progress,
    run: Run,
    duplicates: u64,
}

impl<'a> Printer<'a> {
    pub(super) fn new(path: &'a str, total: Option<u64>, has_ids: bool) -> Self {
        let (out, progress) = (Receipts(Some(BufWriter::new(io::stdout()))), Progress::beside_output("messages"));
        Self { path, total, has_ids, out, progress, run: Run::default(), duplicates: 0 }
    }

    pub(super) async fn print(
        mut self,
        mut receipts: mpsc::Receiver<Sent>,
        mut outbox: Option<&mut Outbox<'_>>,
    ) -> anyhow::Result<()> {
        let (mut done, mut failures, mut tally, mut is_cut_short) = (0, 0, Tally::default(), false);
        while let Some((origin, pending)) = self.out.flushed_before(receipts.recv()).await? {
            let outcome = match (pending, &mut outbox) {
                (Ok(pending), None) => self.out.flushed_before(pending).await?.map(Some).map_err(Into::into),
                (Ok(pending), Some(outbox)) => {
                    self.out.flushed_before(outbox.receipt(pending)).await?.transpose().map_err(Into::into)
                }
                (Err(error), _) => Err(error),
            };
            tally.count(&origin, &outcome);
            match outcome {
                Ok(Some(receipt)) => self.stored(receipt)?,
                Ok(None) => {}
                Err(error) if ends_the_stream(&error) => {
                    self.run.end(&self.progress);
                    let later = match self.print_settled(&mut receipts)? {
                        0 => "neither it nor any later message is confirmed".to_owned(),
                        stored => {
                            format!("it is not confirmed, and of the later messages only the last {stored} printed are")
                        }
                    };
                    bail!("{origin}: {}; {later}", printable(&error.to_string()));
                }
                Err(error) if origin.part == Part::Rest => {
                    self.out.with(Write::flush)?;
                    self.run.end(&self.progress);
                    self.progress.say(format_args!("error: {origin}: {}{tally}", printable(&error.to_string())));
                    is_cut_short = true;
                    continue;
                }
                Err(error) => {
                    self.out.with(Write::flush)?;
                    self.run.add(origin, printable(&error.to_string()), &self.progress);
                    failures += 1;
                }
            }
            done += 1;
            if self.has_ids && done == USUAL_ID_COUNT + 1 {
                self.progress.say(format_args!(
                    "warning: this run has more than {USUAL_ID_COUNT} ids; unless the topic's --id-count is larger \
                     than the run, repeating it will store messages twice"
                ));
            }
            self.progress.set(done, self.total);
        }
        self.out.with(Write::flush)?;
        self.run.end(&self.progress);
        if self.duplicates > 0 {
            let messages = counted(self.duplicates, "message");
            self.progress.say(format_args!("note: the topic already had the id of {messages}, and kept the first"));
        }
        if failures > 0 && done > 1 {
            bail!("{failures} of {done} messages were not published");
        }
        if failures > 0 || is_cut_short { Err(Status(FAILED).into()) } else { Ok(()) }
    }

    fn stored(&mut self, receipt: Receipt) -> io::Result<()> {
        self.run.end(&self.progress);
        self.duplicates += u64::from(receipt.duplicate && self.has_ids);
        self.out.with(|out| writeln!(out, "{} {}", self.path, receipt.position))
    }

    /// Prints and counts the receipts that have come already. Waiting for more would let the client send on.
    fn print_settled(&mut self, receipts: &mut mpsc::Receiver<Sent>) -> io::Result<u64> {
        let mut stored = 0;
        while let Ok((_, pending)) = receipts.try_recv() {
            if let Some(Ok(receipt)) = pending.ok().and_then(FutureExt::now_or_never) {
                self.stored(receipt)?;
                stored += 1;
            }
        }
        self.out.with(Write::flush)?;
        Ok(stored)
    }
}

/// Whether the broker may have stored what it refused.
pub(super) fn is_in_doubt(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::Unavailable | Code::NoMajority | Code::Storage | Code::Kicked)
}

/// Whether the fault is the broker's or the connection's rather than the message's, so that going on would leave a hole.
fn ends_the_stream(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::Refused(refusal)) => is_in_doubt(refusal) || matches!(refusal.code, Code::Full | Code::StaleKey),
        Some(Error::File(_)) => false,
        other => other.is_some(),
    }
}

/// Consecutive messages that failed for one cause.
#[derive(Default)]
struct Run {
    cause: String,
    length: u64,
    /// The last of those that were not named.
    last: Option<Origin>,
}

impl Run {
    fn add(&mut self, origin: Origin, cause: String, progress: &Progress) {
        if cause != self.cause {
            self.end(progress);
            self.cause = cause;
        }
        self.length += 1;
        if self.length <= NAMED {
            progress.say(format_args!("error: {origin}: {}", self.cause));
        } else {
            self.last = Some(origin);
        }
    }

    fn end(&mut self, progress: &Progress) {
        if let Some(last) = self.last.take() {
            progress.say(format_args!("error: likewise the next {}, through {last}", self.length - NAMED));
        }
        self.length = 0;
    }
}

/// Standard output, for as long as somebody reads it. Publishing goes on without.
struct Receipts(Option<BufWriter<io::Stdout>>);

impl Receipts {
    fn with(&mut self, write: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<()>) -> io::Result<()> {
        match self.0.as_mut().map_or(Ok(()), write) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.0 = None,
            outcome => outcome?,
        }
        Ok(())
    }

    /// Prints what is buffered only if `next` has to be waited for, so that one write serves many receipts.
    async fn flushed_before<T>(&mut self, next: impl Future<Output = T>) -> io::Result<T> {
        let mut next = pin!(next);
        if let Some(ready) = next.as_mut().now_or_never() {
            return Ok(ready);
        }
        self.with(Write::flush)?;
        Ok(next.await)
    }
}
