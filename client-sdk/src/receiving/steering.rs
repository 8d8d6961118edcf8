//! Keeps the routing tokens of a blind subscription up with the keys that it meets.
//!
//! Under a new key a broker sends everything, until the credit is spent. So the window starts small and stays below half
//! of what has come since the tokens last changed, and no credit is returned while a change is due.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use tidings_trust::{Blinder, Wallet};
use tidings_wire::Record;
use tokio::time::{Sleep, sleep};

use super::Feed;

/// Between two changes of one subscription.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Steering {
    blinder: Blinder,
    is_due: bool,
    pause: Option<Pin<Box<Sleep>>>,
    /// Bytes since the last change.
    received: usize,
}

impl Steering {
    pub(super) fn new(blinder: Blinder) -> Self {
        Self { blinder, is_due: false, pause: None, received: 0 }
    }

    pub(super) fn holds_credit(&self) -> bool {
        self.is_due
    }

    /// For each record that is to be trusted, as it came.
    pub(super) fn meet(&mut self, wallet: &Wallet, record: &Record<'_>, feed: &mut Feed) {
        self.is_due |= self.blinder.meet(wallet, record);
        self.received = self.received.saturating_add(record.as_bytes().len());
        let (key, by) = (feed.key, feed.window.min(feed.client.0.window - feed.window));
        if !self.is_due && by > 0 && self.received / 4 >= feed.window as usize {
            feed.client.shared().change(|connection| connection.widen(key, by));
            feed.window += by;
        }
    }

    /// Subscribes again if that is due and the pause is over. Otherwise the pause's end wakes the task.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, wallet: &Wallet, feed: &mut Feed) {
        if !self.is_due || self.pause.as_mut().is_some_and(|pause| pause.poll_unpin(cx).is_pending()) {
            return;
        }
        let (key, blind) = (feed.key, self.blinder.blind(wallet));
        feed.window = feed.client.shared().change(|connection| connection.reroute(key, blind)).unwrap_or(feed.window);
        (self.is_due, self.received, self.pause) = (false, 0, Some(Box::pin(sleep(PAUSE))));
        feed.return_credit();
    }
}
