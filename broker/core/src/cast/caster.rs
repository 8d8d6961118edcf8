//! Reads a whole topic, as any live subscription does, and sends it to the group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidings_filter::Filter;
use tidings_transport::mcast::{MAX_FLUSH, Options, Pass, Sender, Station};
use tidings_wire::cast::BulletinWriter;
use tidings_wire::{Code, Filters, Notice, Pattern, Refusal};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::lag::Lag;
use crate::directory::Directory;
use crate::subscription::{Role, Subscription, Terms};
use crate::topic::{Attach, Origin, Topic};
use crate::{Caller, Event, Events};

/// A bulletin ends once it has this much: enough to spread a signature thin.
const BULLETIN_BYTES: usize = 128 << 10;

/// For a deleted topic's last messages to reach the group.
const LAST_SENDS: Duration = Duration::from_secs(1);

/// Once this is dropped, nothing that is published reaches its sender.
pub(super) struct Caster {
    reading: Arc<Subscription>,
    sender: Arc<Sender>,
    newcomers: Arc<Notify>,
}

/// The part that runs.
struct Task {
    events: Events,
    sender: Arc<Sender>,
    newcomers: Arc<Notify>,
}

pub(super) fn whole(topic: &Topic) -> Result<Pattern, Refusal> {
    Ok(format!("{}/**", topic.name).parse()?)
}

impl Caster {
    pub(super) fn start(directory: &Directory, station: &Station, topic: &Arc<Topic>) -> Result<Self, Refusal> {
        let resources = &directory.resources;
        let filter = Arc::new(Filter::compile(whole(topic)?, &Filters::new(), &resources.limits)?);
        let client = directory.own_client(Caller::new("multicast", station.group().address().to_string(), ""));
        let terms = Terms { client: client.clone(), key: 0, filter, window: None, credit: None, role: Role::Live };
        // Not registered, so that it never counts as somebody who would answer a request.
        let reading = Arc::new(Subscription::new(directory.next_subscription_id(), 0, 1, terms));
        let sender = Arc::new(station.sender(Options::default().sealed(resources.guard.is_some())));
        let caster = Self { reading: reading.clone(), sender: sender.clone(), newcomers: Arc::default() };

        let mut task = Task { events: Events::new(client.clone()), sender, newcomers: caster.newcomers.clone() };
        let (topic, casts) = (topic.clone(), Arc::downgrade(&directory.casts));
        resources.workers.runtime.spawn(async move {
            tracing::debug!(topic = ?topic.name, "sending to the multicast group");
            topic.attach(Attach::new(topic.clone(), reading.clone(), Origin::Now, None)).await;
            tokio::select! {
                biased;
                () = client.outbox.closed() => {}
                Err(cause) = task.run(&topic) => {
                    casts.upgrade().inspect(|casts| casts.end(|cast| cast.caster.reading.id == reading.id, &cause));
                }
            }
            drop(task);
            topic.detach(reading.id).await;
        });
        Ok(caster)
    }

    /// A pass for a newcomer, who is then sent word of where the cast stands, even if the topic is quiet.
    pub(super) fn greet(&self) -> Pass {
        let pass = self.sender.pass();
        self.newcomers.notify_one();
        pass
    }
}

impl Drop for Caster {
    fn drop(&mut self) {
        self.reading.cut_off();
        self.reading.close();
        self.reading.client.outbox.close(None);
    }
}

impl Task {
    /// Ends only with the reason that it cannot go on.
    async fn run(&mut self, topic: &Topic) -> Result<std::convert::Infallible, Refusal> {
        let mut bulletin = loop {
            match self.events.next().await.map_err(|_| ended())? {
                Event::Notice(_, Notice::Covered { through, .. }) => break BulletinWriter::new(through),
                Event::Notice(_, Notice::Refused(refusal)) => return Err(refusal),
                Event::Notice(_, Notice::Deleted { .. }) => return Err(ended()),
                _ => {}
            }
        };
        let (mut lag, mut through) = (Lag::new(Instant::now(), 0), 0);
        loop {
            let mut next = tokio::select! {
                event = self.events.next() => Some(event.map_err(|_| ended())?),
                () = self.newcomers.notified() => None,
            };
            let is_greeting = next.is_none();
            self.sender.room().await;
            while let Some(event) = next {
                through = reached(&event).unwrap_or(through);
                self.write(event, &mut bulletin).await?;
                next = if bulletin.size() < BULLETIN_BYTES { self.events.try_next() } else { None };
            }
            let bytes = bulletin.size();
            if is_greeting || bulletin.has_news() {
                self.send(&mut bulletin).await?;
            }
            // Its members catch up by unicast, and the cast that they then ask for begins at the log's end.
            let end = topic.extent().next_position.saturating_sub(1);
            if bytes > 0 && lag.is_too_long(Instant::now(), bytes, through, end) {
                let cause =
                    "the group is too slow for the topic; a switch may limit multicast, or its receivers are slow";
                return Err(Refusal::new(Code::Limit, cause));
            }
        }
    }

    async fn write(&self, event: Event, bulletin: &mut BulletinWriter) -> Result<(), Refusal> {
        match event {
            Event::Delivery(delivery) => {
                delivery.iter().for_each(|it| bulletin.add(it.position, delivery.stored_time(), it.bytes));
            }
            Event::Progress { through, .. } => bulletin.advance(through),
            // Receivers find that something is missing, and their own readers tell them what became of it.
            Event::Notice(_, Notice::Gap { gap, .. }) => {
                self.send(bulletin).await?;
                *bulletin = BulletinWriter::new(gap.to);
                self.send(bulletin).await?;
            }
            Event::Notice(_, Notice::Deleted { .. }) => {
                self.send(bulletin).await?;
                let _ = timeout(LAST_SENDS, self.sender.settled()).await;
                return Err(ended());
            }
            Event::Notice(_, Notice::Refused(refusal)) => return Err(refusal),
            _ => {}
        }
        Ok(())
    }

    async fn send(&self, bulletin: &mut BulletinWriter) -> Result<(), Refusal> {
        for flush in bulletin.finish(MAX_FLUSH) {
            let failed = |cause| Refusal::new(Code::Unavailable, format_args!("the broker cannot send there: {cause}"));
            self.sender.send(&flush).await.map_err(failed)?;
        }
        Ok(())
    }
}

/// The last position that a delivery brings.
fn reached(event: &Event) -> Option<u64> {
    let Event::Delivery(delivery) = event else { return None };
    delivery.picks.last().map(|pick| pick.position)
}

fn ended() -> Refusal {
    Refusal::new(Code::Unavailable, "the topic is no longer sent to the group")
}
