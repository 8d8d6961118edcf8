//! Runs the user's `--exec` command on a message. Nothing of the message is ever part of the command's text.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tidings_client::{Client, Error, Message, Value};
use tidings_wire::json::HeaderObject;
use tidings_wire::units::{show_duration, show_size};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::{sleep, timeout};

use crate::receiving::files::save_attachments;

/// Bytes kept of the end of the command's standard error, whose last line goes into the reason for a failure.
const COMPLAINT_BYTES: usize = 500;

/// How long standard error is still read after the command has ended, in case something that it started holds it open.
const LAST_WORDS: Duration = Duration::from_millis(200);

const HEADER_PREFIX: &str = "TIDINGS_HEADER_";

pub(crate) struct Handler {
    command: String,
    timeout: Duration,
    /// How often a message's acknowledgement deadline is renewed while the command runs.
    renewal: Option<Duration>,
}

impl Handler {
    pub(crate) fn new(command: String, timeout: Duration) -> Self {
        Self { command, timeout, renewal: None }
    }

    /// Keeps each message from going to another member of `group` while the command runs.
    pub(crate) async fn renewing(self, client: &Client, group: Option<&str>) -> Result<Self, Error> {
        let Some(group) = group else { return Ok(self) };
        let deadline = client.admin().durable(group).await?.settings.ack_deadline_ms;
        // At least once a second, since an operator may shorten the deadline, or set one.
        let every = if deadline == 0 { 1000 } else { (deadline / 4).clamp(1, 1000) };
        Ok(Self { renewal: Some(Duration::from_millis(every)), ..self })
    }

    /// Gives the reason if the command fails. With `capture`, its standard output is returned rather than passed on,
    /// and may have that many bytes. Dropping the future kills the command.
    pub(crate) async fn run(&self, message: &Message, capture: Option<usize>) -> Result<Vec<u8>, String> {
        self.run_on(message, None, capture).await
    }

    /// As [`run`](Self::run). If `body` is given, the command reads that in place of the message's own.
    pub(crate) async fn run_on(
        &self,
        message: &Message,
        body: Option<File>,
        capture: Option<usize>,
    ) -> Result<Vec<u8>, String> {
        tokio::select! {
            outcome = self.execute(message, body, capture) => outcome.map_err(|error| format!("{error:#}")),
            () = sleep(self.timeout) => {
                Err(format!("the command ran for its whole --timeout of {}, and was killed", show_duration(self.timeout)))
            }
            never = self.renew(message) => match never {},
        }
    }

    async fn renew(&self, message: &Message) -> Infallible {
        loop {
            sleep(self.renewal.unwrap_or(Duration::MAX)).await;
            message.extend(Duration::ZERO);
        }
    }

    async fn execute(&self, message: &Message, body: Option<File>, capture: Option<usize>) -> anyhow::Result<Vec<u8>> {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.command).process_group(0).stderr(Stdio::piped());
        command.stdin(body.map_or_else(Stdio::piped, Stdio::from));
        command.stdout(if capture.is_some() { Stdio::piped() } else { Stdio::inherit() });
        describe(message, &mut command)?;
        let folder = (!message.attachments().is_empty()).then(tempfile::tempdir).transpose()?;
        if let Some(folder) = &folder {
            save_attachments(folder.path(), message.attachments())?;
            command.env("TIDINGS_ATTACHMENTS", folder.path());
        }
        let mut running = Running(command.spawn().context("the command could not be started")?);

        let mut complaint = Vec::new();
        let (status, output) = {
            let mut relaying = std::pin::pin!(relay(running.0.stderr.take(), &mut complaint));
            let mut ending = std::pin::pin!(running.finish(message.body(), capture));
            tokio::select! {
                () = &mut relaying => ending.await?,
                ended = &mut ending => {
                    let _ = timeout(LAST_WORDS, relaying).await;
                    ended?
                }
            }
        };
        if status.success() {
            return Ok(output);
        }
        match String::from_utf8_lossy(&complaint).trim_end().lines().next_back() {
            Some(last_line) => bail!("the command ended with {status}: {last_line}"),
            None => bail!("the command ended with {status}"),
        }
    }
}

/// A command in a process group of its own, so that Ctrl-C lets it finish, and so that it can be killed together with
/// whatever it started.
struct Running(Child);

impl Running {
    async fn finish(&mut self, input: &[u8], capture: Option<usize>) -> anyhow::Result<(ExitStatus, Vec<u8>)> {
        let (stdin, stdout) = (self.0.stdin.take(), self.0.stdout.take());
        let feeding = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(input).await;
            }
            std::future::pending::<Infallible>().await
        };
        let ending = async {
            let mut output = Vec::new();
            if let Some((stdout, most)) = stdout.zip(capture) {
                stdout.take(most as u64 + 1).read_to_end(&mut output).await?;
                let most_shown = show_size(most as u64);
                ensure!(
                    output.len() <= most,
                    "the command printed over {most_shown}, the broker's limits.message_size"
                );
            }
            Ok((self.0.wait().await?, output))
        };
        tokio::select! {
            ended = ending => ended,
            never = feeding => match never {},
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only until the command has been waited for, and so long it is nobody else's.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Passes the command's standard error on, and keeps its end.
async fn relay(from: Option<ChildStderr>, end: &mut Vec<u8>) {
    let Some(mut from) = from else { return };
    let (mut to, mut chunk) = (tokio::io::stderr(), vec![0; 8 << 10]);
    while let Ok(length @ 1..) = from.read(&mut chunk).await {
        end.extend_from_slice(&chunk[..length]);
        end.drain(..end.len().saturating_sub(COMPLAINT_BYTES));
        let _ = (to.write_all(&chunk[..length]).await, to.flush().await);
    }
}

/// Sets the variables that describe the message, and removes those inherited from a command for another message.
fn describe(message: &Message, command: &mut Command) -> io::Result<()> {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(HEADER_PREFIX.as_bytes()) {
            command.env_remove(name);
        }
    }
    let facts = [
        ("TIDINGS_PATH", Some(message.path().to_owned())),
        ("TIDINGS_POSITION", Some(message.position().to_string())),
        ("TIDINGS_ID", Some(message.id())),
        ("TIDINGS_TIME", Some(message.time().to_string())),
        ("TIDINGS_PRIORITY", Some(message.priority().level().to_string())),
        ("TIDINGS_REDELIVERED", Some(message.is_redelivered().to_string())),
        ("TIDINGS_LATE", Some(message.is_late().to_string())),
        ("TIDINGS_DELIVERIES", Some(message.deliveries().to_string())),
        ("TIDINGS_HEADERS", Some(serde_json::to_string(&HeaderObject(message.headers()))?)),
        ("TIDINGS_CONTENT_TYPE", message.content_type().map(str::to_owned)),
        ("TIDINGS_EXPIRY", message.expiry().map(|time| time.to_string())),
        ("TIDINGS_PARENT", message.parent().map(str::to_owned)),
        ("TIDINGS_ATTACHMENTS", None),
    ];
    // Backwards, so that the first of a repeated name wins.
    let headers = message.headers().collect::<Vec<_>>().into_iter().rev().map(|(name, value)| {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        let text =
            if let Value::String(text) = value { Some(text.to_owned()) } else { serde_json::to_string(&value).ok() };
        (format!("{HEADER_PREFIX}{name}"), text)
    });
    for (name, value) in facts.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(headers) {
        match value {
            Some(value) => command.env(name, value.replace('\0', "\u{fffd}")),
            None => command.env_remove(name),
        };
    }
    Ok(())
}
