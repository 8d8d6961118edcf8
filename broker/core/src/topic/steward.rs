//! A topic's task. It keeps a log while this broker has one, and relays while it has none; readers pass from the one to
//! the other as the positions that they are.

use std::future::{pending, poll_fn};
use std::sync::{Arc, Weak};

use tidings_store::LogId;
use tidings_wire::Refusal;
use tidings_wire::admin::ReplicaInfo;
use tokio::sync::{mpsc, oneshot};

use super::attach::begin;
use super::custodian::{Custodian, Departure};
use super::scribe::{Answer, Report, Scribe};
use super::standing::Role;
use super::transfers::Glimpse;
use super::{Attach, Origin, Proposal, Ticket, Topic};
use crate::cloud::{News, Placement, Replica};
use crate::directory::Directory;
use crate::lane::Reader;
use crate::log::{ReplicatedLog, Retention};
use crate::remote::{Envoy, Marker, Relay};
use crate::state::{KeyFence, Memory, TopicState, TransferStep};
use crate::subscription::Subscription;
use crate::workers::blocking;

/// How many commands are taken between two looks at anything else.
pub(super) const COMMANDS_AT_ONCE: usize = 256;

pub(super) enum Command {
    Publish(Box<Proposal>),
    /// Another broker's envoy asks where the log ends, in that tenure.
    Mark(Box<Ticket>, u64),
    Refresh(oneshot::Sender<Result<tidings_store::Extent, Refusal>>),
    Carry(Vec<Proposal>),
    Record(Report, Answer),
    Fence(KeyFence, Answer),
    Transfer(TransferStep, Answer),
    Glimpse(Box<dyn FnOnce(Glimpse<'_>) + Send>),
    Locate(String, oneshot::Sender<Option<u64>>),
    Copies(oneshot::Sender<Vec<ReplicaInfo>>),
    Attach(Attach),
    Detach(u64),
    Retain(Retention, Memory),
    Place(Placement),
    Reroute,
    Stop,
}

pub(super) struct Joining {
    pub(super) readers: Vec<Reader>,
    pub(super) answer: oneshot::Sender<Vec<u64>>,
}

/// What the task has, wherever the log is.
pub(super) struct Steward {
    pub(super) topic: Arc<Topic>,
    pub(super) directory: Weak<Directory>,
    pub(super) commands: mpsc::Receiver<Command>,
    pub(super) joining: mpsc::Receiver<Joining>,
    pub(super) envoy: Envoy,
    pub(super) retention: Retention,
    pub(super) memory: Memory,
    pub(super) is_stopping: bool,
}

pub(super) enum Home {
    Here(Box<Custodian>),
    /// With this broker's part in the log, if that is replicated.
    Away(Option<Box<dyn Replica>>),
}

impl Steward {
    /// `waiting` are subscriptions that are older than the topic. They read it from its start, unless they named a position.
    pub(super) async fn run(mut self, mut home: Home, waiting: Vec<Arc<Subscription>>) {
        let (topic, mut readers) = (self.topic.clone(), Vec::new());
        if !waiting.is_empty() {
            let first = topic.extent().epoch_start.max(1);
            let welcome =
                move |it: Arc<Subscription>| begin(&topic, it.clone(), first.max(it.take_first_position()), None);
            readers = blocking(move || waiting.into_iter().filter_map(welcome).collect()).await;
        }
        while !self.is_stopping {
            (home, readers) = match home {
                Home::Here(custodian) => {
                    let Departure { replica, readers } = custodian.run(&mut self, readers).await;
                    (Home::Away(replica), readers)
                }
                Home::Away(replica) => Box::pin(self.relay(replica, readers)).await,
            };
        }

        let Self { topic, mut commands, envoy, .. } = self;
        // Refuses whatever still waits, while the clients can be told.
        drop(envoy);
        commands.close();
        while commands.recv().await.is_some() {}
        blocking(move || {
            drop(home);
            readers.into_iter().for_each(Reader::abandon);
            topic.mark_stopped();
        })
        .await;
    }

    /// Deals with a command as any broker does that does not lead. Returns those that it has no rule for.
    pub(super) fn pass_on(&mut self, command: Command) -> Option<Command> {
        let refusal = || self.topic.not_leader();
        match command {
            Command::Publish(proposal) => self.envoy.publish(proposal),
            Command::Refresh(answer) => self.envoy.mark(Marker::Refresh(answer)),
            Command::Attach(attach) if attach.origin == Origin::Now => self.envoy.mark(Marker::Attach(attach)),
            Command::Mark(mut ticket, _) => ticket.refuse(&refusal()),
            Command::Carry(parts) => parts.into_iter().for_each(|mut part| part.ticket.refuse(&refusal())),
            Command::Record(_, answer) | Command::Fence(_, answer) | Command::Transfer(_, answer) => {
                drop(answer.send(Err(self.topic.leader_changed())))
            }
            other => return Some(other),
        }
        None
    }

    fn take_up(&self) -> Option<Box<dyn Replica>> {
        let log = LogId { topic: self.topic.log.topic, shard: self.topic.log.shard };
        let cloud = self.topic.resources.peers.cloud().ok().filter(|_| self.topic.is_replicated())?;
        Some(cloud.replica(log))
    }

    /// Until this broker has a replica, or the topic stops.
    async fn relay(&mut self, replica: Option<Box<dyn Replica>>, readers: Vec<Reader>) -> (Home, Vec<Reader>) {
        let (mut relay, mut replica) = (Relay::new(self.topic.clone()), replica.or_else(|| self.take_up()));
        readers.into_iter().for_each(|reader| relay.seat(reader));
        let mut commands = Vec::new();
        while !self.is_stopping {
            let news = async {
                match &mut replica {
                    Some(replica) => poll_fn(|cx| replica.poll_news(cx)).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                news = news => {
                    if let Some(custodian) = self.move_in(news, &mut replica).await {
                        return (Home::Here(custodian), relay.into_readers());
                    }
                }
                () = relay.step() => {}
                settled = self.envoy.step() => {
                    let readers = settled.into_iter().filter_map(|(attach, head)| attach.settle(head));
                    readers.for_each(|reader| relay.seat(reader));
                }
                Some(Joining { readers, answer }) = self.joining.recv() => {
                    let _ = answer.send(readers.iter().map(|reader| reader.subscription.id).collect());
                    readers.into_iter().for_each(|reader| relay.seat(reader));
                }
                _ = self.commands.recv_many(&mut commands, COMMANDS_AT_ONCE) => {
                    commands.drain(..).for_each(|command| self.obey_away(command, &mut relay));
                    replica = replica.or_else(|| self.take_up());
                }
            }
        }
        (Home::Away(replica), relay.into_readers())
    }

    fn obey_away(&mut self, command: Command, relay: &mut Relay) {
        match self.pass_on(command) {
            Some(Command::Attach(attach)) => attach.into_reader(0).into_iter().for_each(|reader| relay.seat(reader)),
            Some(Command::Detach(subscription)) => relay.detach(subscription),
            Some(Command::Retain(retention, memory)) => (self.retention, self.memory) = (retention, memory),
            Some(Command::Place(placement)) => {
                self.topic.set_placement(placement);
                relay.reroute();
            }
            Some(Command::Reroute) => relay.reroute(),
            Some(Command::Stop) => self.is_stopping = true,
            // Questions about a log, which go unanswered.
            _ => {}
        }
    }

    async fn move_in(&mut self, news: News, replica: &mut Option<Box<dyn Replica>>) -> Option<Box<Custodian>> {
        let News::Opened { checkpoint, extent, reader } = news else { return None };
        let memory = self.memory;
        let state = blocking(move || TopicState::resume(checkpoint.as_deref(), extent, memory)).await;
        let state = state.inspect_err(|cause| {
            tracing::error!(topic = ?self.topic.name, %cause, "a replica's checkpoint cannot be read; open it with a newer Tidings");
        });
        let (state, log) = (state.ok()?, ReplicatedLog::new(replica.take()?, extent, self.retention));
        self.topic.set_reader(Some(reader));
        self.topic.publish_extent(extent);
        self.topic.set_role(Role::Following(None));
        Some(Custodian::new(
            self.topic.clone(),
            Scribe::new(Box::new(log), state, true, extent.next_index),
            self.retention,
        ))
    }
}
