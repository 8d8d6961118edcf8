//! Bounds the links that a listener has dropped, and whose callers do not take their last bytes.

use std::net::SocketAddr;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::Foyer;

/// Nearly all links have ended by then, and disturb nobody who waits to log in.
const GRACE: Duration = Duration::from_secs(1);

/// Once a link has been dropped, nothing else counts it, so it takes a place in the foyer. This ends if it loses that.
pub(crate) async fn overstay(dropped: &CancellationToken, foyer: &Foyer, address: SocketAddr) {
    dropped.cancelled().await;
    tokio::time::sleep(GRACE).await;
    foyer.enter(address).hold(std::future::pending::<()>()).await;
}
