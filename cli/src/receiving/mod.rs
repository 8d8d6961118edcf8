//! What `sub`, `replay` and `get` do with the messages that they receive.

pub(crate) mod files;
mod idle;
mod json;
mod large;
mod output;
mod worker;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{FutureExt, StreamExt};
use tidings_client::{Client, Code, Error, Item, Large, Start, Subscription};
use tidings_trust::SESSION;
use tidings_wire::{PathError, Pattern};
use tokio::time::sleep;

use self::large::Loss;
pub(crate) use self::output::{Output, OutputArgs};
pub(crate) use self::worker::work;
use crate::console::{counted, say};
use crate::stop::Stop;

/// How often a replay's bar moves while nothing matches.
const REDRAW: Duration = Duration::from_millis(250);

/// How long the broker may take, a reconnect included, to store a consumer's last acknowledgements.
const SETTLE_WITHIN: Duration = Duration::from_secs(30);

/// The paths that a pattern may select. Those of a session are in any topic.
pub(crate) fn paths_of(pattern: &str) -> Result<Pattern, PathError> {
    if pattern.starts_with(SESSION) { Ok(Pattern::everything()) } else { pattern.parse() }
}

/// Warns of a starting position that the topic has not reached, which is usually a mistake or another topic's.
pub(crate) async fn check_start(client: &Client, pattern: &Pattern, from: Start) {
    let (Some(topic), Start::Position(position)) = (pattern.topic(), from) else { return };
    let next = match client.admin().topic(topic).await {
        Ok(info) if info.leader.is_some() => info.last + 1,
        Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => 1,
        _ => return,
    };
    if position > next {
        say(format_args!("warning: --from {position} lies beyond the end of `{topic}`, whose next position is {next}"));
    }
}

/// A subscription, and what ends it before its stream does.
pub(crate) struct Source {
    pub(crate) client: Client,
    pub(crate) subscription: Subscription,
    pub(crate) count: Option<u64>,
    pub(crate) idle: Option<Duration>,
    /// The durable that it consumes from.
    pub(crate) durable: Option<String>,
    /// Whether it selects nodes, and has yet to warn of a message that has none of them.
    pub(crate) warns_of_empty: bool,
    /// How many messages could not be verified or opened.
    pub(crate) withheld: u64,
}

impl Source {
    pub(crate) fn new(client: Client, subscription: Subscription, count: Option<u64>) -> Self {
        Self { client, subscription, count, idle: None, durable: None, warns_of_empty: false, withheld: 0 }
    }

    /// Writes every message to `output`, until the end or a signal.
    pub(crate) async fn copy_to(&mut self, output: &mut Output, stop: Option<&Stop>) -> anyhow::Result<()> {
        let outcome = self.copy_all(output, stop).await;
        outcome.and(output.flush()).and_then(|()| self.check_none_withheld())
    }

    fn check_none_withheld(&self) -> anyhow::Result<()> {
        ensure!(self.withheld == 0, "{} could not be verified or opened", counted(self.withheld, "message"));
        Ok(())
    }

    async fn copy_all(&mut self, output: &mut Output, stop: Option<&Stop>) -> anyhow::Result<()> {
        let mut received = 0;
        while self.count.is_none_or(|count| received < count) && !stop.is_some_and(Stop::is_asked) {
            let item = match self.subscription.next().now_or_never() {
                Some(item) => item.transpose()?,
                None => {
                    output.flush()?;
                    tokio::select! {
                        item = self.wait(output) => item?,
                        Some(()) = async { stop?.asked().await; Some(()) } => None,
                    }
                }
            };
            match item {
                Some(Item::Message(message)) => {
                    received += message.events() as u64;
                    if self.warns_of_empty && message.body().is_empty() {
                        self.warns_of_empty = false;
                        output.progress.say(format_args!(
                            "warning: --select finds nothing in position {}; names in a namespace need --ns or --any-ns",
                            message.position()
                        ));
                    }
                    output.write(message)?;
                    if received % 1024 == 0 {
                        self.show_progress(output);
                    }
                }
                Some(Item::Large(large)) => tokio::select! {
                    is_written = self.copy_large(&large, output) => received += u64::from(is_written?),
                    Some(()) = async { stop?.asked().await; Some(()) } => break,
                },
                Some(notice) => {
                    self.withheld += u64::from(matches!(notice, Item::Withheld(_)));
                    output.tell(&notice)?;
                }
                None => break,
            }
        }
        Ok(())
    }

    /// Returns whether its body was still to be had.
    async fn copy_large(&mut self, large: &Large, output: &mut Output) -> anyhow::Result<bool> {
        let Err(error) = output.write_large(large).await else { return Ok(true) };
        let loss = Loss::of(error)?;
        match &loss {
            Loss::Gap(gap) => output.tell(gap)?,
            Loss::Corrupt(_) => {
                self.withheld += 1;
                output.progress.say(format_args!("warning: {loss}"));
            }
        }
        loss.judge(large.envelope());
        Ok(false)
    }

    /// Only a replay has a bar, and only `sub` an idle time.
    async fn wait(&mut self, output: &mut Output) -> anyhow::Result<Option<Item>> {
        while self.show_progress(output) {
            tokio::select! {
                item = self.subscription.next() => return Ok(item.transpose()?),
                () = sleep(REDRAW) => {}
            }
        }
        self.next_unless_idle().await
    }

    /// Returns whether there is a bar to move.
    fn show_progress(&self, output: &mut Output) -> bool {
        let (scanned, total) = if output.progress.is_wanted() { self.subscription.progress() } else { (0, 0) };
        if total > 0 {
            output.progress.set(scanned, Some(total));
        }
        total > 0
    }
}

/// Waits for a consumer to close, which stores its acknowledgements and gives back what it never looked at. Of two
/// failures the earlier counts, unless that is only a reader of the output who has had enough.
pub(crate) async fn settle(
    outcome: anyhow::Result<()>,
    closing: impl Future<Output = Result<(), Error>>,
) -> anyhow::Result<()> {
    let closed = async {
        let Ok(closed) = tokio::time::timeout(SETTLE_WITHIN, closing).await else {
            bail!("the broker has been out of reach for {} s", SETTLE_WITHIN.as_secs());
        };
        Ok(closed?)
    };
    let closed = closed.await.context("the last acknowledgements may not be stored, so their messages may come again");
    match outcome {
        Err(error) if !crate::failure::is_closed_pipe(&error) => Err(error),
        _ => closed,
    }
}
