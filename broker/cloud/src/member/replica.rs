//! Gives the core replication's handle on a log, in the core's own terms.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tidings_core::cloud::{Inspection, News, Replica, Slot};
use tidings_replication::{self as replication, ReplicaStatus};
use tidings_store::{Extent, LogId};
use tidings_wire::admin::ReplicaInfo;
use tidings_wire::{Code, Entry, Refusal, build};

use super::Membership;
use crate::files::{Files, stopping};

pub(crate) struct TopicReplica {
    /// `None` if the topic was deleted, or the broker stopped, before the core took it up. It then never opens.
    group: Option<replication::Replica>,
    log: LogId,
    files: Arc<Files>,
    member: Weak<Membership>,
    /// That in which it last began to lead.
    term: u64,
}

impl TopicReplica {
    pub(crate) fn new(member: Option<Arc<Membership>>, log: LogId, files: Arc<Files>) -> Self {
        let group = member.as_ref().and_then(|member| member.take_up(log));
        Self { group, log, files, member: member.as_ref().map(Arc::downgrade).unwrap_or_default(), term: 0 }
    }

    /// Replication knows no names.
    fn with_topic(&self, refusal: Refusal) -> Refusal {
        let (state, member) = (self.files.current(), self.member.upgrade());
        let Some(placed) = state.placements().find(|placed| placed.log == self.log) else { return refusal };
        let is_missed = |id| refusal.code == Code::NoMajority && member.as_ref().is_some_and(|it| !it.reaches(id));
        let missed = placed.placement.brokers.iter().filter(|&&id| is_missed(id));
        let names: Vec<_> = missed.filter_map(|id| state.members.get(id)).map(|it| format!("`{}`", it.name)).collect();
        let since = if names.is_empty() { String::new() } else { format!(" since {} went away", names.join(", ")) };
        Refusal::new(refusal.code, format_args!("`{}` is stalled{since}: {refusal}", placed.name))
    }
}

impl Replica for TopicReplica {
    fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<News> {
        let Some(group) = &mut self.group else { return Poll::Pending };
        group.poll_news(cx).map(|news| match news {
            replication::News::Opened { checkpoint, extent, reader } => News::Opened { checkpoint, extent, reader },
            replication::News::Committed(entries, extent) => News::Committed(entries, extent),
            replication::News::Leading(term) => {
                self.term = term;
                News::Leading
            }
            replication::News::Following(leader) => News::Following(leader),
            replication::News::Yield => News::Yield,
            replication::News::Stalled(cause) => News::Stalled(cause.map(|cause| self.with_topic(cause))),
            replication::News::Closed => News::Closed,
        })
    }

    fn propose(&mut self, entry: Entry) -> Result<Slot, Refusal> {
        let slot = self.group.as_mut().ok_or_else(stopping)?.propose(entry)?;
        Ok(Slot { term: self.term, index: slot.index })
    }

    fn proposed(&self) -> Extent {
        self.group.as_ref().map(replication::Replica::proposed).unwrap_or_default()
    }

    fn yielded(&mut self) {
        self.group.iter_mut().for_each(replication::Replica::yielded);
    }

    fn save_checkpoint(&mut self, next_index: u64, state: Vec<u8>) -> BoxFuture<'static, bool> {
        match &mut self.group {
            Some(group) => Box::pin(group.save_checkpoint(next_index, state)),
            None => Box::pin(async { false }),
        }
    }

    fn trim_before(&mut self, index: u64) -> BoxFuture<'static, Option<Extent>> {
        match &mut self.group {
            Some(group) => Box::pin(group.trim_before(index)),
            None => Box::pin(async { None }),
        }
    }

    fn inspect(&mut self, job: Inspection) {
        if let Some(group) = &mut self.group {
            group.inspect(job);
        }
    }

    fn set_segment_size(&mut self, bytes: u64) {
        self.group.iter_mut().for_each(|group| group.set_segment_size(bytes));
    }

    fn copies(&self) -> Vec<ReplicaInfo> {
        let state = self.files.current();
        let describe = |copy: ReplicaStatus| {
            let broker = state.members.get(&copy.broker).map_or(format!("#{}", copy.broker), |it| it.name.clone());
            build!(ReplicaInfo { broker: broker, state: copy.state.name().to_owned(), lag: copy.lag })
        };
        self.group.iter().flat_map(replication::Replica::copies).map(describe).collect()
    }
}
