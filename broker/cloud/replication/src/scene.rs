//! What every part of a group sees of the world, and its way out to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tidings_store::LogId;
use tidings_wire::admin::BrokerId;

use crate::packet::Packet;
use crate::roster::ReplicaId;
use crate::{Host, News, Output, Plan, Proposer};

pub(crate) type Wake = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct Scene {
    pub(crate) host: Arc<Host>,
    pub(crate) log: LogId,
    pub(crate) plan: Plan,
    pub(crate) reachable: Arc<BTreeSet<BrokerId>>,
    pub(crate) now: Duration,
    pub(crate) random: fastrand::Rng,
    pub(crate) proposer: Proposer,
    pub(crate) outputs: VecDeque<Output>,
    /// The brokers that are to be asked for their standing.
    pub(crate) questions: BTreeSet<BrokerId>,
    /// Whom the owner was last told to follow; `None` if it has been told something else since.
    pub(crate) following: Option<Option<BrokerId>>,
    pub(crate) is_leading: bool,
    pub(crate) holds_reports: bool,
    pub(crate) on_damage: Option<Wake>,
}

impl Scene {
    pub(crate) fn me(&self) -> BrokerId {
        self.host.me
    }

    pub(crate) fn reaches(&self, broker: BrokerId) -> bool {
        broker == self.me() || self.reachable.contains(&broker)
    }

    pub(crate) fn draw_id(&mut self) -> ReplicaId {
        self.random.u64(1..)
    }

    /// Between `delay` and half as much again.
    pub(crate) fn jitter(&mut self, delay: Duration) -> Duration {
        delay + delay * self.random.u32(..500) / 1000
    }

    pub(crate) fn send(&mut self, to: BrokerId, packet: &Packet) {
        if to != self.me() && self.reaches(to) {
            self.outputs.push_back(Output::Send { to, is_urgent: packet.is_urgent(), packet: packet.encode(self.log) });
        }
    }

    pub(crate) fn tell(&mut self, news: News) {
        match news {
            News::Following(leader) => (self.following, self.is_leading) = (Some(leader), false),
            News::Leading(_) => (self.following, self.is_leading) = (None, true),
            News::Opened { .. } | News::Closed => self.following = None,
            _ => {}
        }
        self.outputs.push_back(Output::News(news));
    }

    /// Ends the owner's proposals, and drops those that are staged.
    pub(crate) fn stop_leading(&mut self) {
        self.proposer.restart(self.proposer.proposed());
        if self.is_leading {
            self.tell(News::Following(None));
        }
    }
}

/// A timer for something that is repeated, ever more slowly, for as long as it is needed.
pub(crate) struct Retry {
    pub(crate) at: Option<Duration>,
    delay: Duration,
    first: Duration,
    longest: Duration,
}

impl Retry {
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        Self { at: None, delay: first, first, longest }
    }

    /// Says whether it is time, as it is at once when the need is new.
    pub(crate) fn is_due(&mut self, is_needed: bool, scene: &mut Scene) -> bool {
        if !is_needed {
            self.stop();
            return false;
        }
        let is_due = self.at.is_none_or(|at| at <= scene.now);
        if is_due {
            self.at = Some(scene.now + scene.jitter(self.delay));
            self.delay = self.longest.min(self.delay * 2);
        }
        is_due
    }

    pub(crate) fn stop(&mut self) {
        (self.at, self.delay) = (None, self.first);
    }

    /// Goes back to the first delay.
    pub(crate) fn hurry(&mut self, now: Duration) {
        (self.at, self.delay) = (self.at.map(|at| at.min(now + self.first)), self.first);
    }
}
