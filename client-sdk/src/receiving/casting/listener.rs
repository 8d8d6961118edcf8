//! The tasks that hear the group, one for each topic.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use tidings_transport::mcast::{Event, Group, Pass, Receiver, Station};
use tidings_wire::cast::{Bulletin, BulletinReader};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Limits, Record, Refusal};
use tokio::sync::Notify;
use tokio::task::{JoinSet, consume_budget, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Wanted;
use super::recent::Recent;
use super::rounds::Source;
use super::sieve::{Seat, Sieve};
use crate::receiving::Subscriptions;
use crate::shared::Shared;

/// What a client keeps for subscriptions that are behind the group, shared out among its topics.
const RECENT_BYTES: usize = 16 << 20;

/// How much is filtered before the results are handed over.
const ROUND_BYTES: usize = 256 << 10;

/// How long the group is kept waiting for a subscription that has no room, before that is left to unicast. So a reader
/// that is only a little slower than the broker stays on the group. The sender has a patience of its own.
const PATIENCE: Duration = Duration::from_millis(200);

/// So many losses are a failure, unless [`HEALTHY_BYTES`] arrive among them.
const MOST_LOSSES: u32 = 3;

/// A receiver that loses only because it is slow, or its subscriptions have no room, gets more than this in between.
const HEALTHY_BYTES: usize = 1 << 20;

/// Runs beside one link, and is dropped with it.
pub(crate) async fn listen(shared: &Arc<Shared>) -> Infallible {
    let news = shared.connection.lock().subscriptions.casting.news.clone();
    let (mut listeners, mut stations) = (JoinSet::new(), HashMap::new());
    loop {
        let (unheard, next_retry) = act(shared, |subscriptions, out| {
            subscriptions.retry_group(Instant::now(), out);
            (std::mem::take(&mut subscriptions.casting.unheard), subscriptions.casting.next_retry)
        });
        if listeners.is_empty() {
            stations.clear();
        }
        for wanted in unheard {
            let listener = Listener::new(shared.clone(), &wanted);
            listeners.spawn(listener.run(receiver(&mut stations, &wanted.pass), wanted.limits));
        }
        let retry = async {
            match next_retry {
                Some(due) => sleep_until(due).await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = news.notified() => {}
            () = retry => {}
            Some(_) = listeners.join_next() => {}
        }
    }
}

fn act<T>(shared: &Shared, act: impl FnOnce(&mut Subscriptions, &mut FrameBuffer) -> T) -> T {
    shared.change(|connection| connection.with_subscriptions(act))
}

fn receiver(stations: &mut HashMap<Group, Station>, pass: &Pass) -> io::Result<Receiver> {
    let group = pass.group()?;
    if !stations.contains_key(&group) {
        stations.insert(group, Station::open(group)?);
    }
    stations[&group].receiver(pass)
}

/// One stream's task.
struct Listener {
    shared: Arc<Shared>,
    source: Source,
    address: SocketAddr,
    stirred: Arc<Notify>,
    reader: BulletinReader,
    recent: Recent,
    losses: u32,
    bytes_since_loss: usize,
}

impl Listener {
    fn new(shared: Arc<Shared>, wanted: &Wanted) -> Self {
        Self {
            shared,
            source: Source { log: wanted.log, stream: wanted.pass.stream() },
            address: wanted.pass.address(),
            stirred: wanted.stirred.clone(),
            // A broker may hold messages from when its limits were higher.
            reader: BulletinReader::new(Record::largest(&Limits::highest()) + RECENT_BYTES),
            recent: Recent::default(),
            losses: 0,
            bytes_since_loss: 0,
        }
    }

    async fn run(mut self, receiver: io::Result<Receiver>, limits: Limits) {
        let outcome = match receiver {
            Ok(receiver) => self.hear(receiver, Box::new(Sieve::new(limits))).await,
            Err(cause) => Err(failure(format_args!("the group {} is out of reach: {cause}", self.address))),
        };
        if let Err(cause) = outcome {
            act(&self.shared, |subscriptions, out| subscriptions.give_up_stream(self.source, &cause, out));
        }
    }

    /// Ends without an error once nobody wants the stream.
    async fn hear(&mut self, mut receiver: Receiver, mut sieve: Box<Sieve>) -> Result<(), Refusal> {
        let (mut most_bytes, mut waits_until) = (RECENT_BYTES, None);
        loop {
            let reach = self.recent.reach(most_bytes);
            let Some(round) = act(&self.shared, |it, out| it.begin_round(self.source, reach, out)) else {
                return Ok(());
            };
            most_bytes = RECENT_BYTES / round.streams;
            self.recent.trim(round.floor, usize::MAX);
            let from = round.seats.iter().map(|seat| seat.through).min();
            let bulletins = self.recent.after(from.unwrap_or(u64::MAX), ROUND_BYTES);
            if !bulletins.is_empty() {
                (sieve, waits_until) = (self.serve(sieve, round.seats, bulletins).await?, None);
                continue;
            }
            if self.recent.would_leave_behind(round.floor_of_full, most_bytes) {
                let deadline = *waits_until.get_or_insert_with(|| Instant::now() + PATIENCE);
                if timeout_at(deadline, self.stirred.notified()).await.is_ok() && Instant::now() < deadline {
                    continue;
                }
            }
            tokio::select! {
                event = receiver.recv() => self.note(event)?,
                () = self.stirred.notified() => {}
            }
            // What else is waiting shares the next round.
            let enough = (self.recent.bytes() + ROUND_BYTES).min(most_bytes);
            while self.recent.bytes() < enough
                && let Some(event) = receiver.try_recv()
            {
                self.note(event)?;
            }
            self.recent.trim(round.floor, most_bytes);
        }
    }

    async fn serve(
        &self,
        mut sieve: Box<Sieve>,
        mut seats: Vec<Seat>,
        bulletins: Vec<Bulletin>,
    ) -> Result<Box<Sieve>, Refusal> {
        let (is_quick, now) = (seats.iter().all(Seat::is_quick), self.shared.clock.estimate());
        let sift = move || {
            sieve.pass(&mut seats, &bulletins, now);
            (sieve, seats)
        };
        let (sieve, seats) = if is_quick { sift() } else { spawn_blocking(sift).await.map_err(failure)? };
        act(&self.shared, |subscriptions, _| subscriptions.end_round(self.source, &seats)).map_err(failure)?;
        consume_budget().await;
        Ok(sieve)
    }

    fn note(&mut self, event: Event) -> Result<(), Refusal> {
        let address = self.address;
        match event {
            Event::Flush(_, flush) => {
                self.bytes_since_loss = self.bytes_since_loss.saturating_add(flush.len());
                match self.reader.take(flush) {
                    Ok(bulletin) => bulletin.into_iter().for_each(|bulletin| self.recent.push(bulletin)),
                    Err(cause) => return Err(failure(format_args!("the group {address} is not understood: {cause}"))),
                }
            }
            Event::Lost(_) => {
                let was_healthy = std::mem::take(&mut self.bytes_since_loss) >= HEALTHY_BYTES;
                self.losses = if was_healthy { 1 } else { self.losses + 1 };
                if self.losses >= MOST_LOSSES {
                    return Err(failure(format_args!(
                        "messages from the group {address} are lost again and again; the network may drop large datagrams"
                    )));
                }
                self.reader.interrupt();
                self.recent = Recent::default();
            }
            Event::Silent => {
                return Err(failure(format_args!(
                    "nothing arrives from the group {address}; a firewall, a switch or a router may not pass it"
                )));
            }
        }
        Ok(())
    }
}

fn failure(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Protocol, cause)
}
