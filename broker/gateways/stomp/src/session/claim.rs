//! The messages that one MESSAGE frame stands for.

use hashbrown::HashMap;
use tidings_core::Members;
use tidings_wire::{Grasp, Input, LogName};

/// Where a frame came from.
pub(super) enum Source {
    /// It needs no verdict.
    None,
    /// That position of that log.
    Message(LogName, u64),
    Services(Box<Members>),
}

/// What a verdict on a frame covers.
#[derive(Debug)]
pub(super) enum Claim {
    /// Nothing, but a cumulative ACK may name it.
    None,
    One(Input),
    Members(Box<Members>),
}

impl Source {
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
