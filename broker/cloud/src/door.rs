//! The cloud as the core sees it. A broker on its own is answered from its files alone.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tidings_core::cloud::{Catalog, CatalogState, Change, Cloud, Member, Placement, Replica, Routes};
use tidings_routing::Class;
use tidings_store::LogId;
use tidings_transport::Line;
use tidings_wire::admin::{Acks, Answer, BrokerId, Request};
use tidings_wire::{Code, Refusal};
use tokio::sync::watch;

use crate::member::{CORE, TopicReplica};
use crate::node::Shared;
use crate::plan::{Presence, Roster, Tally};

impl Catalog for Shared {
    fn current(&self) -> Arc<CatalogState> {
        self.files.current()
    }

    fn revisions(&self) -> watch::Receiver<u64> {
        self.files.revisions()
    }

    fn refresh(&self) -> BoxFuture<'_, Result<(), Refusal>> {
        match self.membership() {
            Some(member) => Box::pin(async move { member.refresh().await }),
            None => Box::pin(async { Ok(()) }),
        }
    }

    fn propose(&self, seen: u64, change: Change) -> BoxFuture<'_, Result<bool, Refusal>> {
        Box::pin(async move {
            let alone = self.alone.lock().await;
            let Some(member) = self.membership() else { return self.files.change_alone(seen, change).await };
            drop(alone);
            member.propose(seen, vec![change]).await
        })
    }
}

impl Cloud for Shared {
    fn me(&self) -> BrokerId {
        self.id()
    }

    fn routes(&self) -> watch::Receiver<Arc<Routes>> {
        self.routes.subscribe()
    }

    fn dial(&self, to: BrokerId) -> Line {
        self.membership().map_or_else(|| Line::pair().0, |member| member.router.dial(to, CORE, Class::Bulk))
    }

    fn is_warden(&self) -> bool {
        self.membership().is_none_or(|member| member.ledger.leads())
    }

    fn place(&self, earlier: Option<&Placement>, replicas: u8, acks: Acks) -> Result<Placement, Refusal> {
        let (state, me) = (self.files.current(), self.id());
        let Some(member) = self.membership() else {
            let alone = Roster { members: &[(me, Member::default())].into(), present: &[(me, Presence::Up)].into() };
            return alone.place(&mut Tally::default(), me, earlier, replicas, acks);
        };
        let topics = state.placements().filter(|placed| placed.log.is_topic());
        let mut tally = Tally::of(topics.map(|placed| placed.placement));
        member.with_roster(&state, |roster| roster.place(&mut tally, me, earlier, replicas, acks))
    }

    fn replica(&self, log: LogId) -> Box<dyn Replica> {
        Box::new(TopicReplica::new(self.membership(), log, self.files.clone()))
    }

    fn administer(&self, request: Request) -> BoxFuture<'_, Result<Answer, Refusal>> {
        Box::pin(async move {
            let member = || {
                let cause = "this broker is on its own; another joins it with `tidings serve --join URL`";
                self.membership().ok_or_else(|| Refusal::new(Code::Conflict, cause))
            };
            Ok(match request {
                Request::ShowCloud => Answer::Cloud(Box::new(self.describe())),
                Request::Discover => Answer::Offers(self.offers()),
                Request::LeaveCloud { broker, force } => {
                    member()?.leave(self, broker.as_deref(), force).await?;
                    Answer::Done
                }
                Request::RecoverCloud { topic, dry_run } => {
                    Answer::Recovered(member()?.recover(topic.as_deref(), dry_run).await?)
                }
                _ => return Err(Refusal::new(Code::BadRequest, "this broker does not know that request")),
            })
        })
    }
}
