//! A bridge's status, and what it logs.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::admin::{BridgeState, BridgeStatus, SequenceGap};
use tidings_wire::build;
use tidings_wire::units::show_duration;
use tokio::sync::Notify;

use crate::sequence::Skipped;

const RECENT_GAPS: usize = 16;
/// The most characters of an error that are kept. The other broker chooses them.
const LONGEST_ERROR: usize = 500;

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Forwarded,
    Duplicate,
    Looped,
    DeadLetter,
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Monitor(Arc<Shared>);

struct Shared {
    name: String,
    announce: Box<dyn Fn(&str) + Send + Sync>,
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    status: BridgeStatus,
    is_running: bool,
    is_blocked: bool,
    /// Whether the last error need not be logged again.
    is_logged: bool,
}

impl Monitor {
    /// `announce` gets the good news. The bad is logged.
    pub(crate) fn new(name: &str, announce: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let (state, news) = Default::default();
        Self(Arc::new(Shared { name: name.to_owned(), announce: Box::new(announce), state, news }))
    }

    pub(crate) fn status(&self) -> BridgeStatus {
        let state = self.0.state.lock();
        let mut status = state.status.clone();
        status.state = match *state {
            State { is_blocked: true, .. } => BridgeState::Blocked,
            State { is_running: false, .. } => BridgeState::Connecting,
            _ if status.silent => BridgeState::Silent,
            _ => BridgeState::Running,
        };
        status
    }

    /// Waits until something has been announced or logged.
    pub(crate) async fn news(&self) {
        self.0.news.notified().await;
    }

    fn warn(&self, news: impl Display) {
        self.0.news.notify_one();
        tracing::warn!(bridge = %self.0.name, "{news}");
    }

    pub(crate) fn announce(&self, news: &str) {
        self.0.news.notify_one();
        (self.0.announce)(news);
    }

    pub(crate) fn connected(&self, url: &str, protocol: &str) {
        self.change(|state| {
            state.status.protocol = Some(protocol.to_owned());
            state.status.connections += 1;
        });
        self.announce(&format!("connected to {url} with {protocol}"));
    }

    /// It is connected, and subscribed too if the other broker is its source.
    pub(crate) fn running(&self) {
        self.change(|state| (state.is_running, state.is_logged) = (true, false));
    }

    pub(crate) fn disconnected(&self, cause: impl Display) {
        self.change(|state| state.is_running = false);
        self.trouble(cause);
    }

    pub(crate) fn set_blocked(&self, is_blocked: bool) {
        self.change(|state| state.is_blocked = is_blocked);
    }

    /// A run of the same trouble is logged once.
    pub(crate) fn trouble(&self, cause: impl Display) {
        let cause: String = cause.to_string().replace(char::is_control, " ").chars().take(LONGEST_ERROR).collect();
        let is_news = self.change(|state| {
            state.status.last_error_time = Some(HOST_CLOCK.now());
            let is_same = state.status.last_error.replace(cause.clone()).is_some_and(|last| last == cause);
            !(std::mem::replace(&mut state.is_logged, true) && is_same)
        });
        if is_news {
            self.warn(cause);
        }
    }

    pub(crate) fn heard(&self) {
        let was_silent = self.change(|state| {
            state.status.last_message = Some(HOST_CLOCK.now());
            std::mem::take(&mut state.status.silent)
        });
        if was_silent {
            self.announce("the source sends again");
        }
    }

    pub(crate) fn fell_silent(&self, time: Duration) {
        self.change(|state| {
            state.status.silent = true;
            state.status.silences += 1;
        });
        self.warn(format_args!("silence: the source has sent nothing for {}", show_duration(time)));
    }

    pub(crate) fn count(&self, fate: Fate) {
        let status = &mut self.0.state.lock().status;
        *match fate {
            Fate::Forwarded => &mut status.forwarded,
            Fate::Duplicate => &mut status.duplicates,
            Fate::Looped => &mut status.looped,
            Fate::DeadLetter => &mut status.dead_letters,
        } += 1;
    }

    pub(crate) fn reached(&self, number: u64) {
        self.change(|state| state.status.sequence = Some(number));
    }

    /// `series` names what the numbers count.
    pub(crate) fn gap(&self, series: &str, Skipped { from, to, count }: Skipped) {
        self.change(|State { status, .. }| {
            (status.gaps, status.missing) = (status.gaps + 1, status.missing.saturating_add(count));
            if status.recent_gaps.len() == RECENT_GAPS {
                status.recent_gaps.remove(0);
            }
            status.recent_gaps.push(build!(SequenceGap { from: from, to: to, time: HOST_CLOCK.now() }));
        });
        self.warn(format_args!("gap in {series}: {count} missing, from {from} to {to}"));
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.0.state.lock())
    }
}
