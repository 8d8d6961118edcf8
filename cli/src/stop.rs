//! SIGINT, SIGTERM and the closing of the terminal, for the commands that have something to finish first.

use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::console::say;
use crate::failure::FAILED;

/// How long an output that takes nothing, or a broker that is out of reach, may hold up a stop.
const GRACE: Duration = Duration::from_secs(10);

/// Counts the signals. The first asks the command to finish what it has begun, and the second to give that up.
#[derive(Clone)]
pub(crate) struct Stop(watch::Receiver<u32>);

impl Stop {
    /// From now on the signals no longer end the process by themselves.
    pub(crate) fn listen() -> io::Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        // Without a terminal it may be ignored, as under nohup, and listening would undo that.
        let mut hangup = io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
        let (count, counted) = watch::channel(0_u32);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    Some(()) = async { hangup.as_mut()?.recv().await } => hangup = None,
                }
                count.send_modify(|count| *count = count.saturating_add(1));
            }
        });
        Ok(Self(counted))
    }

    pub(crate) fn is_asked(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub(crate) async fn asked(&self) {
        self.after(1).await;
    }

    /// For while an `--exec` command runs: says what the first signal does, and waits for the second.
    pub(crate) async fn insisted_after_notice(&self) {
        self.asked().await;
        say("stopping once the command has ended; a second signal kills it");
        self.after(2).await;
    }

    /// Ends the process, from another thread, if it lingers after a signal: this one may be stuck in a write.
    pub(crate) fn enforce(&self) {
        self.enforce_saying(
            "error: stopped while waiting for the output or the broker; what is not acknowledged comes again",
        );
    }

    /// The same, for a command that waits for something else.
    pub(crate) fn enforce_saying(&self, words: &'static str) {
        let stop = self.clone();
        tokio::spawn(async move {
            stop.asked().await;
            let _ = tokio::time::timeout(GRACE, stop.after(2)).await;
            // Standard error may be the very pipe that is stuck.
            let _ = tokio::time::timeout(Duration::from_secs(1), tokio::task::spawn_blocking(move || say(words))).await;
            std::process::exit(FAILED.into());
        });
    }

    async fn after(&self, signals: u32) {
        let _ = self.0.clone().wait_for(|&count| count >= signals).await;
    }
}
