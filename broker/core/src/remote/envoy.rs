//! Takes a topic's publishes to its leader, in order, and again to the next leader until each is answered.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidings_store::Extent;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Refusal, build};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::letter::{Correspondence, Post};
use super::{PATIENCE, Purpose};
use crate::state::{Novelty, Provenance};
use crate::topic::{Attach, Proposal, Topic};

const PAUSE_AFTER_BREAK: Duration = Duration::from_millis(10);

pub(crate) enum Errand {
    Publish(Box<Proposal>),
    /// Asks where the log ends, behind everything that was sent before.
    Mark(Vec<Marker>),
}

pub(crate) enum Marker {
    /// A subscription from "now".
    Attach(Attach),
    Refresh(oneshot::Sender<Result<Extent, Refusal>>),
}

/// An errand on the line, with the records as its tail.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Petition {
    Publish { number: u64, provenance: Provenance, unless_stored: Option<Refusal> },
    Mark { number: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ruling {
    pub(crate) number: u64,
    /// None if every record is new.
    pub(crate) verdicts: Vec<Novelty>,
    /// The position of the first that is.
    pub(crate) outcome: Result<u64, Refusal>,
    /// The first and next position and the start of the epoch, of what is committed.
    pub(crate) positions: [u64; 3],
}

pub(crate) struct Envoy {
    topic: Arc<Topic>,
    /// By their numbers. Bounded by the room for uncommitted bytes, which they hold, and by subscriptions.
    errands: BTreeMap<u64, Errand>,
    next_number: u64,
    first_unsent: u64,
    link: Link,
    /// Since when errands have waited with no leader answering.
    lost_since: Option<Instant>,
}

enum Link {
    Closed,
    Seeking(BoxFuture<'static, Result<BrokerId, Refusal>>),
    Open(BrokerId, Box<Correspondence>),
}

impl Envoy {
    pub(crate) fn new(topic: Arc<Topic>) -> Self {
        let (errands, next_number, first_unsent, lost_since) = Default::default();
        Self { topic, errands, next_number, first_unsent, link: Link::Closed, lost_since }
    }

    pub(crate) fn publish(&mut self, mut proposal: Box<Proposal>) {
        if proposal.tenure.is_some() {
            return proposal.ticket.refuse(&self.topic.not_leader());
        }
        self.topic.resources.tapes.give_back(std::mem::take(&mut proposal.tapes));
        self.push(Errand::Publish(proposal));
    }

    pub(crate) fn mark(&mut self, marker: Marker) {
        match self.errands.range_mut(self.first_unsent..).next_back() {
            Some((_, Errand::Mark(markers))) => markers.push(marker),
            _ => self.push(Errand::Mark(vec![marker])),
        }
    }

    fn push(&mut self, errand: Errand) {
        self.errands.insert(self.next_number, errand);
        self.next_number += 1;
    }

    /// These were sent before anything that it has.
    pub(crate) fn publish_first(&mut self, proposals: Vec<Proposal>) {
        if !proposals.is_empty() {
            let later = self.recall();
            proposals.into_iter().map(Box::new).map(Errand::Publish).chain(later).for_each(|errand| self.push(errand));
        }
    }

    /// This broker leads now, and takes back what has no answer.
    pub(crate) fn recall(&mut self) -> impl Iterator<Item = Errand> + use<> {
        self.hang_up();
        self.lost_since = None;
        std::mem::take(&mut self.errands).into_values()
    }

    /// Does its work, and returns now and then with the subscriptions whose beginning is settled, or cannot be.
    pub(crate) async fn step(&mut self) -> Vec<(Attach, Result<u64, Refusal>)> {
        loop {
            match &mut self.link {
                Link::Closed if self.errands.is_empty() => {
                    self.lost_since = None;
                    pending::<()>().await;
                }
                Link::Closed => {
                    let (topic, is_retry) = (self.topic.clone(), self.lost_since.is_some());
                    let deadline = *self.lost_since.get_or_insert_with(Instant::now) + PATIENCE;
                    self.link = Link::Seeking(Box::pin(async move {
                        if is_retry {
                            tokio::time::sleep(PAUSE_AFTER_BREAK).await;
                        }
                        topic.find_leader(deadline).await
                    }));
                }
                Link::Seeking(search) => match search.await {
                    Ok(leader) => {
                        let line = self.topic.resources.peers.open(leader, Purpose::Publish(self.topic.log.topic), &[]);
                        self.link = Link::Open(leader, Box::new(line));
                    }
                    Err(refusal) => return self.give_up(&refusal),
                },
                Link::Open(leader, line) => {
                    while line.out.has_room()
                        && let Some((&number, errand)) = self.errands.range_mut(self.first_unsent..).next()
                    {
                        self.first_unsent = number + 1;
                        if let Errand::Publish(proposal) = errand
                            && proposal.is_fenced()
                        {
                            self.errands.remove(&number);
                            continue;
                        }
                        match errand {
                            Errand::Publish(proposal) => {
                                let (provenance, unless_stored) = (proposal.provenance, proposal.unless_stored.clone());
                                line.out
                                    .write(&Petition::Publish { number, provenance, unless_stored }, &proposal.records);
                            }
                            Errand::Mark(_) => line.out.write(&Petition::Mark { number }, &[]),
                        }
                    }
                    match line.exchange().await {
                        Post::Sent => {}
                        Post::Came(ruling, _) => return self.obey(ruling),
                        Post::Ended => {
                            self.topic.doubt_leader(*leader);
                            self.hang_up();
                        }
                    }
                }
            }
        }
    }

    fn obey(
        &mut self,
        Ruling { number, verdicts, outcome, positions: [first, next, epoch] }: Ruling,
    ) -> Vec<(Attach, Result<u64, Refusal>)> {
        self.lost_since = None;
        let extent = build!(Extent { first_position: first, next_position: next, epoch_start: epoch });
        self.topic.hear_extent(extent);
        match self.errands.remove(&number) {
            Some(Errand::Publish(mut proposal)) => {
                proposal.ticket.judge(verdicts);
                match outcome {
                    Ok(position) => proposal.ticket.confirm(position),
                    Err(refusal) => proposal.ticket.refuse_from(next, &refusal),
                }
                Vec::new()
            }
            Some(Errand::Mark(markers)) => settle(markers, &outcome.map(|position| (position, extent))),
            None => Vec::new(),
        }
    }

    fn hang_up(&mut self) {
        let sent = ..std::mem::take(&mut self.first_unsent);
        let cannot_repeat = |_: &u64, errand: &mut Errand| matches!(errand, Errand::Publish(proposal) if proposal.count > 0 && proposal.provenance.producer == 0);
        for (_, errand) in self.errands.extract_if(sent, cannot_repeat) {
            if let Errand::Publish(mut proposal) = errand {
                proposal.ticket.refuse(&self.topic.leader_changed());
            }
        }
        self.link = Link::Closed;
    }

    fn give_up(&mut self, refusal: &Refusal) -> Vec<(Attach, Result<u64, Refusal>)> {
        let mut attaches = Vec::new();
        for errand in self.recall() {
            match errand {
                Errand::Publish(mut proposal) => proposal.ticket.refuse(refusal),
                Errand::Mark(markers) => attaches.extend(settle(markers, &Err(refusal.clone()))),
            }
        }
        attaches
    }
}

fn settle(markers: Vec<Marker>, outcome: &Result<(u64, Extent), Refusal>) -> Vec<(Attach, Result<u64, Refusal>)> {
    let settle = |marker| match marker {
        Marker::Attach(attach) => Some((attach, outcome.clone().map(|(position, _)| position))),
        Marker::Refresh(answer) => {
            let _ = answer.send(outcome.clone().map(|(_, extent)| extent));
            None
        }
    };
    markers.into_iter().filter_map(settle).collect()
}
