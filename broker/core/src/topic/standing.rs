//! What this broker is to a topic, and how it reaches the one that leads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use tidings_store::{Extent, Reader};
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Command, Topic};
use crate::cloud::Placement;
use crate::remote::{Call, FarReader, PATIENCE};

/// Between two rounds of asking for the leader.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It has no replica.
    Away,
    Following(Option<BrokerId>),
    Leading,
}

pub(super) struct Standing {
    role: Role,
    /// Rises each time that it begins or ceases to lead.
    tenure: u64,
    placement: Placement,
    /// Who is taken to lead, until a line to it fails.
    presumed: Option<BrokerId>,
    /// Let go when the topic stops, so that a parked reader does not keep a deleted log's memory or files.
    reader: Option<Arc<dyn Reader>>,
}

impl Standing {
    pub(super) fn new(placement: Placement) -> Self {
        Self { role: Role::Away, tenure: 0, placement, presumed: None, reader: None }
    }
}

impl Topic {
    pub(super) fn set_role(&self, role: Role) {
        let mut standing = self.standing.lock();
        standing.tenure += u64::from((standing.role == Role::Leading) != (role == Role::Leading));
        standing.presumed = if let Role::Following(leader) = role { leader } else { None };
        standing.role = role;
        drop(standing);
        self.moved.notify_waiters();
    }

    /// Returns the one before, which may be slow to drop.
    pub(super) fn set_reader(&self, reader: Option<Arc<dyn Reader>>) -> Option<Arc<dyn Reader>> {
        std::mem::replace(&mut self.standing.lock().reader, reader)
    }

    /// A log that has become a group's stays one, though a recovered catalog may not know of that at first.
    pub(super) fn set_placement(&self, mut placement: Placement) {
        let mut standing = self.standing.lock();
        placement.is_replicated |= standing.placement.is_replicated;
        standing.placement = placement;
    }

    pub(crate) fn placement(&self) -> Placement {
        self.standing.lock().placement.clone()
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.standing.lock().placement.is_replicated
    }

    pub(crate) fn is_away(&self) -> bool {
        self.standing.lock().role == Role::Away
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.tenure_as_leader().is_some()
    }

    /// Tells one unbroken time of leading from the next.
    pub(crate) fn tenure_as_leader(&self) -> Option<u64> {
        let standing = self.standing.lock();
        (standing.role == Role::Leading).then_some(standing.tenure)
    }

    pub(crate) async fn tenure_ended(&self, tenure: u64) {
        self.wait(|| self.tenure_as_leader() != Some(tenure)).await;
    }

    /// The leader, if this broker knows at first hand.
    pub(crate) fn elected(&self) -> Option<BrokerId> {
        match self.standing.lock().role {
            Role::Away => None,
            Role::Following(leader) => leader,
            Role::Leading => Some(self.resources.peers.me),
        }
    }

    /// Reads only the replica here.
    pub(crate) fn near_reader(&self) -> Option<Arc<dyn Reader>> {
        self.standing.lock().reader.clone()
    }

    /// Reads wherever the entries are. Those past the committed extent must not be shown.
    pub(crate) fn reader(&self) -> Result<Arc<dyn Reader>, Refusal> {
        match (self.near_reader(), self.this.upgrade().filter(|_| !self.is_stopped())) {
            (Some(near), _) if !self.is_replicated() => Ok(near),
            (near, Some(topic)) => Ok(Arc::new(FarReader { topic, near })),
            (_, None) => Err(self.why_stopped()),
        }
    }

    /// The other brokers that should have a replica and can be reached.
    pub(crate) fn reachable_holders(&self) -> Vec<BrokerId> {
        let mut holders = self.placement().brokers;
        holders.retain(|&holder| self.resources.peers.way_to(holder).is_some());
        holders
    }

    /// It may be this broker.
    pub(crate) async fn find_leader(&self, deadline: Instant) -> Result<BrokerId, Refusal> {
        let (peers, call, mut pause) = (&self.resources.peers, Call::Leader(self.log.topic), SHORTEST_PAUSE);
        loop {
            let moved = self.moved.notified();
            let is_within_reach = |leader: &BrokerId| peers.way_to(*leader).is_some();
            if self.is_stopped() {
                return Err(self.why_stopped());
            } else if self.is_leading() {
                return Ok(peers.me);
            } else if Instant::now() >= deadline {
                return Err(self.no_majority());
            } else if let Some(leader) = self.standing.lock().presumed.filter(is_within_reach) {
                return Ok(leader);
            }
            // The first answer will do, since one of those asked may have just died.
            let asking = async {
                let holders = self.reachable_holders().into_iter();
                let mut answers: FuturesUnordered<_> = holders.map(|holder| peers.call(holder, &call)).collect();
                while let Some(answer) = answers.next().await {
                    if let Some(leader) = answer.unwrap_or(None).filter(is_within_reach) {
                        return self.standing.lock().presumed = Some(leader);
                    }
                }
                sleep(pause).await;
            };
            tokio::select! {
                _ = timeout_at(deadline, asking) => {}
                () = moved => {}
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    pub(crate) fn doubt_leader(&self, leader: BrokerId) {
        self.standing.lock().presumed.take_if(|presumed| *presumed == leader);
    }

    /// Does something where the topic is led: `here`, or by a call that does the same. It is done again if the leader
    /// changes meanwhile.
    pub(crate) async fn at_leader<T: DeserializeOwned, Here: Future<Output = Result<T, Refusal>>>(
        &self,
        call: impl Fn() -> (Call, Vec<u8>),
        here: impl Fn() -> Here,
    ) -> Result<T, Refusal> {
        self.at_leader_with(call, here, |value, _| Ok(value)).await
    }

    /// The same for a call whose answer has a tail.
    pub(crate) async fn at_leader_with<T, Head: DeserializeOwned, Here: Future<Output = Result<T, Refusal>>>(
        &self,
        call: impl Fn() -> (Call, Vec<u8>),
        here: impl Fn() -> Here,
        read: fn(Head, Bytes) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (peers, deadline) = (&self.resources.peers, Instant::now() + PATIENCE);
        loop {
            let leader = if self.is_leading() { peers.me } else { Box::pin(self.find_leader(deadline)).await? };
            let outcome = if leader == peers.me {
                here().await
            } else {
                let (call, tail) = call();
                Box::pin(peers.call_with(leader, &call, &tail)).await.and_then(|(head, tail)| read(head, tail))
            };
            let is_passing = |refusal: &Refusal| matches!(refusal.code, Code::NotLeader | Code::Unavailable);
            if !(peers.exist() && outcome.as_ref().is_err_and(is_passing)) || self.is_stopped() {
                return outcome;
            } else if Instant::now() >= deadline {
                return Err(self.no_majority());
            }
            self.doubt_leader(leader);
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Brings [`Topic::known_end`], and any replica here, up to all that was acknowledged before, wherever that was.
    pub(crate) async fn refresh(&self) -> Result<(), Refusal> {
        if self.is_leading() {
            return Ok(());
        }
        let (answer, told) = oneshot::channel();
        self.send(Command::Refresh(answer)).await;
        let Ok(told) = told.await else { return if self.is_deleted() { Ok(()) } else { Err(self.why_stopped()) } };
        let end = told?.next_position;
        let caught_up = self.wait(|| self.is_away() || self.extent().next_position >= end);
        timeout(PATIENCE, caught_up).await.map_err(|_| {
            let cause = format_args!("this broker's replica of `{}` is catching up; use another broker", self.name);
            Refusal::new(Code::NoMajority, cause)
        })
    }

    /// The next position, as far as this broker has heard. A replica that has just opened may be behind it.
    pub(crate) fn known_end(&self) -> u64 {
        self.extent().next_position.max(self.heard_end.load(Relaxed))
    }

    /// What the leader says is committed, which is all that a broker without a replica knows.
    pub(crate) fn hear_extent(&self, told: Extent) {
        self.heard_end.fetch_max(told.next_position, Relaxed);
        if self.is_away() {
            let mut extent = self.extent.lock();
            *extent = if told.next_position >= extent.next_position { told } else { *extent };
        }
    }

    pub(crate) fn not_leader(&self) -> Refusal {
        Refusal::new(Code::NotLeader, format_args!("this broker does not lead the topic `{}`", self.name))
    }

    pub(crate) fn leader_changed(&self) -> Refusal {
        Refusal::new(
            Code::Unavailable,
            format_args!("the topic `{}` has lost its leader meanwhile; try again", self.name),
        )
    }

    pub(crate) fn no_majority(&self) -> Refusal {
        let (peers, brokers) = (&self.resources.peers, self.placement().brokers);
        let lost = brokers.iter().filter(|&&broker| broker != peers.me && peers.way_to(broker).is_none());
        let lost: Vec<_> = lost.map(|&broker| peers.name_of(broker)).collect();
        let cause = match (brokers.len(), &lost[..]) {
            (_, []) => "too few of its replicas are sound; the brokers' logs say why".to_owned(),
            _ if !brokers.iter().any(|&broker| peers.is_member(broker)) => {
                "it was lost with its brokers; delete it with `tidings topic delete`, and make it anew".to_owned()
            }
            (1, [only]) => format!("its only replica is on `{only}`, which cannot be reached; bring that back"),
            (all, _) => format!(
                "{} of its {all} replicas cannot be reached ({}); bring them back, or see `tidings cloud recover`",
                lost.len(),
                lost.join(", ")
            ),
        };
        Refusal::new(Code::NoMajority, format_args!("the topic `{}` has no majority: {cause}", self.name))
    }
}
