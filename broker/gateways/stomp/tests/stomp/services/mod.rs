//! The services that the broker applies to a subscription.

mod bounds;
mod consuming;
mod reading;

use std::time::Duration;

use tidings_wire::admin::{Answer, Request, SubscriptionInfo};
use tidings_wire::{Draft, Timestamp};

use crate::support::{Client, Gateway, Reply, soon};

/// For what no frame tells of.
async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

impl Gateway {
    /// Publishes an event that happened that many seconds into 2001.
    async fn happened(&self, path: &str, seconds: i64, body: &str) {
        let mut draft = Draft::new(path, body.as_bytes());
        draft.time = Timestamp::from_micros((978_307_200 + seconds) * 1_000_000);
        self.publish(draft).await;
    }

    async fn subscriptions(&self) -> Vec<SubscriptionInfo> {
        match self.administer(Request::ListSubscriptions { after: None }).await {
            Answer::Subscriptions(all) => all,
            other => panic!("{other:?}"),
        }
    }

    /// Waits until its subscriptions together have been given so many messages.
    async fn has_delivered(&self, count: u64) {
        until(async || self.subscriptions().await.iter().map(|it| it.delivered).sum::<u64>() >= count).await;
    }
}

impl Client {
    /// The next message, which must be a bundle of these bodies.
    async fn bundle(&mut self, bodies: &[&str]) -> Reply {
        let bundle = self.message().await;
        assert_eq!(bundle.members(), bodies);
        assert_eq!(bundle.get("bundle-count"), bodies.len().to_string());
        bundle
    }
}

impl Reply {
    /// The bodies in a bundle.
    fn members(&self) -> Vec<&str> {
        self.text().split("</body>").filter_map(|it| Some(it.rsplit_once("<body")?.1.split_once('>')?.1)).collect()
    }
}
