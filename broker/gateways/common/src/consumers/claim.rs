//! The messages that one message to a client stands for.

use hashbrown::HashMap;
use tidings_core::{Delivery, Members};
use tidings_wire::{Grasp, Input, LogName};

/// Where a message to a client came from.
#[derive(Debug)]
pub enum Source {
    /// It needs no verdict.
    None,
    /// That position of that log.
    Message(LogName, u64),
    /// A subscription's services, which made it of these.
    Services(Box<Members>),
}

/// What a verdict on it covers.
#[derive(Debug)]
pub(super) enum Claim {
    /// Nothing, but a cumulative verdict may name it.
    None,
    One(Input),
    Members(Box<Members>),
}

impl Source {
    /// That of a delivery's message.
    #[inline]
    pub fn of(delivery: &Delivery, position: u64) -> Self {
        if delivery.notes().resent { Self::None } else { Self::Message(delivery.log(), position) }
    }

    /// Leaves out what is from a log that the consumer no longer has.
    #[inline]
    pub(super) fn claim(self, grasps: &HashMap<LogName, Grasp>) -> Claim {
        match self {
            Self::None => Claim::None,
            Self::Message(log, position) => {
                grasps.get(&log).map_or(Claim::None, |&grasp| Claim::One(Input { grasp, position }))
            }
            Self::Services(mut members) => {
                members.inputs.retain(|input| grasps.get(&input.grasp.log) == Some(&input.grasp));
                if members.inputs.is_empty() { Claim::None } else { Claim::Members(members) }
            }
        }
    }
}

impl Claim {
    #[inline]
    pub(super) fn inputs(&self) -> &[Input] {
        match self {
            Self::None => &[],
            Self::One(input) => std::slice::from_ref(input),
            Self::Members(members) => &members.inputs,
        }
    }

    /// Gives up what is from this log, and says whether that was all of it.
    pub(super) fn void(&mut self, log: LogName) -> bool {
        match self {
            Self::None => false,
            Self::One(input) => input.grasp.log == log,
            Self::Members(members) => {
                members.inputs.retain(|input| input.grasp.log != log);
                members.inputs.is_empty()
            }
        }
    }
}
