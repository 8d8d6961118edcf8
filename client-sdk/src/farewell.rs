//! Waiting until brokers have been told that their clients are gone.
//!
//! The system says that for a TCP connection when its process ends. Over UDP, QUIC and HTTP only the process can, and
//! otherwise a broker would keep a durable's consumer until its heartbeats were missed.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

const LONGEST_WAIT: Duration = Duration::from_millis(500);

static OF_PROCESS: LazyLock<OpenLinks> = LazyLock::new(OpenLinks::default);

/// Counts the links that have not said their last word.
#[derive(Default)]
pub(crate) struct OpenLinks(watch::Sender<()>);

impl OpenLinks {
    /// Counts one, here and for the process, until what this returns is dropped.
    pub(crate) fn count_one(&self) -> impl Sized + use<> {
        (self.0.subscribe(), OF_PROCESS.0.subscribe())
    }

    pub(crate) async fn closed(&self) {
        let _ = timeout(LONGEST_WAIT, self.0.closed()).await;
    }
}

/// Waits up to half a second until every client of this process has been dropped, and its broker told so.
///
/// A program that ends without [closing](crate::Client::close) its clients calls this last.
pub async fn farewell() {
    OF_PROCESS.closed().await;
}
