//! Where received messages go: standard output or a folder. A message is acknowledged once it is there.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::Context;
use tidings_client::{Item, Large, Message};

use super::files::{make_folder, make_place, save_message, sync_folder};
use super::json;
use super::large::{fetch, write_json_line};
use crate::console::{Progress, printable};
use crate::listing::write_json;

const BUFFER_BYTES: usize = 64 << 10;

/// Messages that may share one flush. Each file is synced singly, so fewer of those wait.
const PRINTED_TOGETHER: usize = 512;
const SAVED_TOGETHER: usize = 16;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputArgs {
    /// Print each message, and each notice such as a missed range, as a line of JSON
    #[arg(long)]
    json: bool,
    /// Write each message to a file TOPIC-POSITION in this folder, whole or not at all, and never over another. Its
    /// attachments go to TOPIC-POSITION.attachments/
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) struct Output {
    args: OutputArgs,
    /// Not `io::Stdout`, which takes a descriptor that cannot be written for one that swallows everything.
    stdout: BufWriter<File>,
    /// Written, but not yet known to have left the buffer.
    unflushed: Vec<Message>,
    unflushed_bytes: usize,
    pub(super) progress: Progress,
}

impl OutputArgs {
    /// Fails now, rather than at the first message, if the folder cannot be made.
    pub(crate) fn open(self) -> anyhow::Result<Output> {
        self.out.as_deref().map(make_folder).transpose()?;
        let progress = if self.out.is_some() { Progress::new("scanned") } else { Progress::beside_output("scanned") };
        let stdout = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().as_fd().try_clone_to_owned()?.into());
        Ok(Output { args: self, stdout, unflushed: Vec::new(), unflushed_bytes: 0, progress })
    }
}

impl Output {
    pub(crate) fn write(&mut self, message: Message) -> anyhow::Result<()> {
        if let Some(folder) = &self.args.out {
            save_message(folder, &message)?;
        }
        let body = message.body();
        if self.args.json {
            self.print(|out| write_json(out, &message.json()))?;
        } else if self.args.out.is_none() {
            self.print(|out| out.write_all(body).and_then(|()| out.write_all(b"\n")))?;
        }
        self.unflushed_bytes += body.len() + message.attachments().map(|file| file.bytes.len()).sum::<usize>();
        self.unflushed.push(message);
        let most = if self.args.out.is_some() { SAVED_TOGETHER } else { PRINTED_TOGETHER };
        if self.unflushed.len() >= most || self.unflushed_bytes >= BUFFER_BYTES / 2 { self.flush() } else { Ok(()) }
    }

    /// Nothing of its body is printed until all of that is verified.
    pub(crate) async fn write_large(&mut self, large: &Large) -> anyhow::Result<()> {
        self.flush()?;
        let (_lease, envelope) = (large.lease(), large.envelope());
        let place = self.args.out.as_deref().map(|folder| make_place(folder, envelope)).transpose()?;
        let mut body = fetch(large, place.as_deref()).await?;
        if self.args.json {
            self.print(|out| write_json_line(out, envelope, &mut body))?;
        } else if self.args.out.is_none() {
            self.print(|out| io::copy(&mut body, out).and_then(|_| out.write_all(b"\n")))?;
        }
        self.unflushed.push(envelope.clone());
        self.flush()
    }

    /// Acknowledges what has been written, once it is out of this process.
    pub(crate) fn flush(&mut self) -> anyhow::Result<()> {
        self.print(Write::flush)?;
        if let Some(folder) = self.args.out.as_ref().filter(|_| !self.unflushed.is_empty()) {
            sync_folder(folder).inspect_err(|_| self.unflushed.clear())?;
        }
        self.unflushed.drain(..).for_each(|message| message.ack());
        self.unflushed_bytes = 0;
        Ok(())
    }

    pub(super) fn tell(&mut self, notice: &Item) -> anyhow::Result<()> {
        if let Some(line) = json::notice(notice).filter(|_| self.args.json) {
            self.print(|out| write_json(out, &line))?;
        }
        let flushed = self.flush();
        self.progress.say(format_args!("warning: {}", printable(&notice.to_string())));
        flushed
    }

    /// After a failure nobody knows which of the buffered messages got out, so none is ever acknowledged.
    fn print(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> anyhow::Result<()> {
        write(&mut self.stdout).inspect_err(|_| self.unflushed.clear()).context("cannot write to standard output")
    }
}
