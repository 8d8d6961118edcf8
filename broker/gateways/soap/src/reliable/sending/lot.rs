//! The messages that one number stands for, and how they are known again after a restart.

use serde::{Deserialize, Serialize};
use tidings_gateway::Message;
use tidings_wire::topic_of;

/// Names a message in a few bytes, the same on every broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, u64, u32)", into = "(u64, u64, u32)")]
pub(super) struct Mark {
    /// A digest of its topic's name.
    pub(super) topic: u64,
    pub(super) position: u64,
    /// A digest of its id and time, since a topic that is made again repeats positions.
    pub(super) check: u32,
}

impl Mark {
    pub(super) fn of(message: &Message) -> Self {
        let record = message.record();
        let check = digest(&format!("{} {}", record.id(), record.time().as_micros())) as u32;
        Self { topic: digest(topic_of(record.path())), position: message.position, check }
    }

    /// Whether this can no longer come once `other` has, as a durable gives each topic's messages in order.
    pub(super) fn is_passed_by(self, other: Self) -> bool {
        self.topic == other.topic && self.position <= other.position
    }
}

impl From<(u64, u64, u32)> for Mark {
    fn from((topic, position, check): (u64, u64, u32)) -> Self {
        Self { topic, position, check }
    }
}

impl From<Mark> for (u64, u64, u32) {
    fn from(mark: Mark) -> Self {
        (mark.topic, mark.position, mark.check)
    }
}

pub(super) fn digest(text: &str) -> u64 {
    let mut bytes = [0; 8];
    blake3::Hasher::new().update(text.as_bytes()).finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

/// A message as the durable gives it.
pub(super) struct Arrival<M> {
    pub(super) mark: Mark,
    pub(super) history: History,
    pub(super) message: M,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum History {
    /// It was never given before, or not since a seek.
    New,
    /// An earlier run may have had it.
    Redelivered,
    /// An operator has it sent once more, out of its turn.
    Resent,
}

enum Presence<M> {
    /// The note names it, and the durable has yet to give it again.
    Awaited,
    /// It is no longer expected.
    Missing,
    Here(M),
}

/// What travels under one number.
pub(super) struct Lot<M>(Vec<(Mark, Presence<M>)>);

impl<M> Lot<M> {
    pub(super) fn of(messages: Vec<(Mark, M)>) -> Self {
        Self(messages.into_iter().map(|(mark, message)| (mark, Presence::Here(message))).collect())
    }

    pub(super) fn awaiting(marks: Vec<Mark>) -> Self {
        Self(marks.into_iter().map(|mark| (mark, Presence::Awaited)).collect())
    }

    pub(super) fn marks(&self) -> Vec<Mark> {
        self.0.iter().map(|&(mark, _)| mark).collect()
    }

    /// Those that are here.
    pub(super) fn messages(&self) -> impl Iterator<Item = &M> {
        self.0.iter().filter_map(|(_, it)| if let Presence::Here(message) = it { Some(message) } else { None })
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.0.iter().any(|(_, it)| matches!(it, Presence::Awaited))
    }

    pub(super) fn is_whole(&self) -> bool {
        self.messages().count() == self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages().next().is_none()
    }

    /// Takes the message if it is one that it lacks, and stops waiting for those that come before it.
    pub(super) fn claim(&mut self, arrived: Mark, message: &mut Option<M>) {
        for (mark, presence) in self.0.iter_mut().filter(|(mark, _)| mark.is_passed_by(arrived)) {
            if !matches!(presence, Presence::Here(_)) {
                *presence = message.take_if(|_| *mark == arrived).map_or(Presence::Missing, Presence::Here);
            }
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        self.0.iter_mut().filter(|(_, it)| matches!(it, Presence::Awaited)).for_each(|(_, it)| *it = Presence::Missing);
    }

    /// From now on it no longer stands for those that are missing.
    pub(super) fn shrink(&mut self) {
        self.0.retain(|(_, it)| !matches!(it, Presence::Missing));
    }

    pub(super) fn remove(&mut self, is_unwanted: impl Fn(&M) -> bool) -> Vec<M> {
        let removed = self.0.extract_if(.., |(_, it)| matches!(it, Presence::Here(message) if is_unwanted(message)));
        Self(removed.collect()).into_parts().filter_map(|(_, message)| message).collect()
    }

    pub(super) fn into_parts(self) -> impl Iterator<Item = (Mark, Option<M>)> {
        self.0.into_iter().map(|(mark, it)| (mark, if let Presence::Here(message) = it { Some(message) } else { None }))
    }
}
