//! Whether a subscription that has gone quiet has really had everything.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::bail;
use futures_util::StreamExt;
use tidings_client::{Admin, Code, Cursor, Error, Item, Refusal, State};
use tidings_wire::LogName;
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
        let mut filtered_out = subscription.filtered_out();
        let mut taken = subscription.taken_by_services();
        loop {
            if let Ok(item) = timeout(wait, subscription.next()).await {
                return Ok(item.transpose()?);
            }
            // Messages that a service is holding have come all the same.
            if std::mem::replace(&mut taken, subscription.taken_by_services()) != taken {
                (lull, wait) = (Lull::default(), self.idle.unwrap_or(Duration::MAX));
                continue;
            }
            let ids = subscription.ids();
            (lull.cursor, lull.has_services) = (subscription.cursor(), taken.is_some());
            let is_caught_up = tokio::select! {
                biased;
                item = subscription.next() => return Ok(item.transpose()?),
                answer = lull.is_caught_up(&admin, &ids, self.durable.as_deref()) => answer?,
            };
            if is_caught_up && let Some(item) = subscription.next_arrived().await {
                return Ok(Some(item?));
            }
            let before = std::mem::replace(&mut filtered_out, subscription.filtered_out());
            let is_sifting = lull.is_sifting(before, filtered_out);
            // After a reconnect, an old id may be somebody else's.
            if is_caught_up && !is_sifting && subscription.ids() == ids {
                subscription.drain_services();
                return Ok(if taken.is_some() { subscription.next().await.transpose()? } else { None });
            }
            wait = ASK_AGAIN;
        }
    }
}

/// The questions of one quiet spell.
#[derive(Default)]
struct Lull {
    /// By a subscription's id, how many messages it will have scanned at the end of its backlog. Later messages
    /// do not count, or steady traffic could keep a slow filter waiting for ever.
    backlogs: HashMap<u64, u64>,
    /// The durable's backlog when last asked.
    lag: u64,
    /// How many messages the client will have filtered out at the end of the durable's first backlog.
    sifted_at: Option<u64>,
    /// If so, a durable's messages in flight may be waiting for nothing but the end.
    has_services: bool,
    unanswered_since: Option<Instant>,
    /// Where the subscription stands, which the broker does not know of topics that come by multicast.
    cursor: Cursor,
    /// Those topics' ids and last positions when first asked, by their names.
    ends: HashMap<String, (u64, u64)>,
}

impl Lull {
    /// Whether the client is still working through a durable's backlog of sealed messages that do not match. To the
    /// broker these look like messages that a consumer is busy with.
    fn is_sifting(&mut self, filtered_out_before: u64, filtered_out: u64) -> bool {
        let end = self.sifted_at.or((self.lag > 0).then_some(filtered_out + self.lag));
        self.sifted_at = end;
        self.lag > 0 && filtered_out_before < filtered_out && Some(filtered_out) < end
    }

    /// Whether the broker has scanned all that there was when first asked. Fails if it stays out of reach.
    async fn is_caught_up(&mut self, admin: &Admin, ids: &[u64], durable: Option<&str>) -> anyhow::Result<bool> {
        let deadline = *self.unanswered_since.get_or_insert_with(Instant::now) + PATIENCE;
        let cause = match timeout_at(deadline, self.ask_all(admin, ids, durable)).await {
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

    async fn ask_all(&mut self, admin: &Admin, ids: &[u64], durable: Option<&str>) -> Result<bool, Error> {
        self.backlogs.retain(|id, _| ids.contains(id));
        for &id in ids {
            if !self.ask(admin, id, durable).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn ask(&mut self, admin: &Admin, id: u64, durable: Option<&str>) -> Result<bool, Error> {
        let info = admin.subscription(id).await?;
        if let Some(name) = durable {
            let it = admin.durable(name).await?;
            if let Some(topic) = it.unknown.first() {
                return Err(Refusal::new(Code::Unavailable, format_args!("the topic `{topic}` has no leader")).into());
            }
            self.lag = it.lag + it.unscanned;
            // What is out with another consumer, or waits to be tried again, may hold up the rest for any time.
            let held = if self.has_services { it.in_flight } else { 0 };
            return Ok(self.lag <= held || it.retrying > 0 || (it.settings.group && it.in_flight > 0));
        }
        for name in &info.multicast {
            if !self.ends.contains_key(name) {
                let topic = admin.topic(name).await?;
                self.ends.insert(name.clone(), (topic.id, topic.last));
            }
            let (topic, last) = self.ends[name];
            if self.cursor.through(LogName { topic, shard: 0 }).is_some_and(|through| through < last) {
                return Ok(false);
            }
        }
        let end = self.backlogs.entry(id).or_insert(u64::MAX);
        *end = info.scanned.saturating_add(info.lag).min(*end);
        Ok(info.scanned >= *end || !matches!(info.state, State::Behind | State::Costly | State::Stalled))
    }
}

/// What a reconnect causes, after which the subscription has another id.
fn is_passing(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => matches!(refusal.code, Code::NotFound | Code::Unavailable),
        other => matches!(other, Error::Interrupted(_) | Error::Unreachable(_)),
    }
}
