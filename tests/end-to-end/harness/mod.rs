//! What the scenarios share.

mod broker;
pub(crate) mod consuming;
mod items;
mod memory;
mod proxy;
mod shell;
mod socket;

use std::time::{Duration, Instant};

pub(crate) use self::broker::Broker;
pub(crate) use self::items::{messages, next, publish, refusal, replay, story, tell, until_end};
pub(crate) use self::memory::peak_mebibytes;
pub(crate) use self::proxy::Proxy;
pub(crate) use self::shell::{Outcome, Process, Shell};
pub(crate) use self::socket::Socket;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// An XPath whose cost is the fourth power of the number of `a` elements, and which also matches any `<cheap/>`.
pub(crate) const RUINOUS: &str =
    "/cheap or count(//a[count(following::a[count(preceding::a[count(following::a) = 1]) = 1]) = 1]) = 1";

/// A document on which [`RUINOUS`] takes billions of steps.
pub(crate) fn wide_document() -> String {
    format!("<r>{}</r>", "<a/>".repeat(1000))
}

/// Fails the test rather than hang.
pub(crate) async fn soon<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, event).await.expect("the awaited event never came")
}

/// Waits for a state that nothing signals.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is missing from:\n{text}");
}
