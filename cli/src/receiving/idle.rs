//! Whether a subscription that has gone quiet has really had everything.

use std::time::Duration;

use anyhow::bail;
use futures_util::{FutureExt, StreamExt};
use tidings_client::{Admin, Code, Error, Item, Refusal, State};
use tokio::time::{Instant, timeout, timeout_at};

use super::Source;

/// How long the broker may stay out of reach once the idle time has passed.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often the broker is asked again, while it scans a backlog after the idle time.
const ASK_AGAIN: Duration = Duration::from_millis(100);

impl Source {
    /// The next item, or `None` after the idle time, once the broker confirms that nothing is left to match.
    pub(super) async fn next_unless_idle(&mut self) -> anyhow::Result<Option<Item>> {
        let (admin, subscription) = (self.client.admin(), &mut self.subscription);
        let (mut lull, mut wait) = (Lull::default(), self.idle.unwrap_or(Duration::MAX));
        loop {
            if let Ok(item) = timeout(wait, subscription.next()).await {
                return Ok(item.transpose()?);
            }
            let id = subscription.id();
            let is_caught_up = tokio::select! {
                biased;
                item = subscription.next() => return Ok(item.transpose()?),
                answer = lull.is_caught_up(&admin, id, self.durable.as_deref()) => answer?,
            };
            // After a reconnect, the old id may be somebody else's.
            if is_caught_up && subscription.id() == id {
                return Ok(subscription.next().now_or_never().flatten().transpose()?);
            }
            wait = ASK_AGAIN;
        }
    }
}

/// The questions of one quiet spell.
#[derive(Default)]
struct Lull {
    /// The subscription's id, and how many messages it will have scanned at the end of its backlog. Later messages
    /// do not count, or steady traffic could keep a slow filter waiting for ever.
    backlog: Option<(u64, u64)>,
    unanswered_since: Option<Instant>,
}

impl Lull {
    /// Whether the broker has scanned all that there was when first asked. Fails if it stays out of reach.
    async fn is_caught_up(&mut self, admin: &Admin, id: u64, durable: Option<&str>) -> anyhow::Result<bool> {
        let deadline = *self.unanswered_since.get_or_insert_with(Instant::now) + PATIENCE;
        let cause = match timeout_at(deadline, self.ask(admin, id, durable)).await {
            Ok(Ok(answer)) => {
                self.unanswered_since = None;
                return Ok(answer);
            }
            Ok(Err(error)) if is_passing(&error) && Instant::now() < deadline => return Ok(false),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("the broker has been out of reach for {} s", PATIENCE.as_secs()),
        };
        bail!("the idle time has passed, but messages may be waiting: {cause}")
    }

    async fn ask(&mut self, admin: &Admin, id: u64, durable: Option<&str>) -> Result<bool, Error> {
        let info = admin.subscription(id).await?;
        if let Some(name) = durable {
            let it = admin.durable(name).await?;
            if let Some(topic) = it.unknown.first() {
                return Err(Refusal::new(Code::Unavailable, format_args!("the topic `{topic}` has no leader")).into());
            }
            // What is out with another consumer, or waits to be tried again, may hold up the rest for any time.
            return Ok(it.lag + it.unscanned == 0 || it.retrying > 0 || (it.settings.group && it.in_flight > 0));
        }
        let earlier = self.backlog.filter(|&(asked, _)| asked == id).map_or(u64::MAX, |(_, end)| end);
        let end = earlier.min(info.scanned.saturating_add(info.lag));
        self.backlog = Some((id, end));
        Ok(info.scanned >= end || !matches!(info.state, State::Behind | State::Costly | State::Stalled))
    }
}

/// What a reconnect causes, after which the subscription has another id.
fn is_passing(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => matches!(refusal.code, Code::NotFound | Code::Unavailable),
        other => matches!(other, Error::Interrupted(_) | Error::Unreachable(_)),
    }
}
