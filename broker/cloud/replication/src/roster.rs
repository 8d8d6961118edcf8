//! Who a group's replicas are, and what each keeps beside its entries. `docs/replication.md` gives the bytes.

use std::collections::BTreeMap;

use bytes::BufMut;
use tidings_wire::admin::{Acks, BrokerId};
use tidings_wire::{Fields, Malformed};

use crate::Plan;

const VERSION: u8 = 1;
/// Tells a replica's checkpoint from one that its owner saved before the log was replicated.
const CHECKPOINT_MAGIC: &[u8; 8] = b"\0TIDREPL";

/// Names one replica for as long as it loses nothing. It is random, and never 0.
pub(crate) type ReplicaId = u64;

pub(crate) fn pack<const N: usize>(flags: [bool; N]) -> u8 {
    flags.iter().rev().fold(0, |packed, &flag| packed << 1 | u8::from(flag))
}

pub(crate) fn unpack<const N: usize>(fields: &mut Fields<'_>) -> Result<[bool; N], Malformed> {
    fields.u8().map(|packed| std::array::from_fn(|n| packed >> n & 1 == 1))
}

/// Reads a term, an index, a position or a generation. None is so large that adding to it overflows.
pub(crate) fn count(fields: &mut Fields<'_>) -> Result<u64, Malformed> {
    Some(fields.u64()?).filter(|&number| number < 1 << 62).ok_or(Malformed("a number is out of range"))
}

pub(crate) fn check_version(fields: &mut Fields<'_>) -> Result<(), Malformed> {
    if fields.u8()? == VERSION { Ok(()) } else { Err(Malformed("its version is not known; upgrade Tidings")) }
}

/// A broker's place in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) id: ReplicaId,
    pub(crate) votes: bool,
}

/// The payload of a `MEMBERSHIP` entry: the whole membership, so that no earlier one is needed to understand it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roster {
    pub(crate) seats: BTreeMap<BrokerId, Seat>,
    pub(crate) acks_all: bool,
    /// It has too few voters to keep the plan's promise, so nothing is reported until it has enough.
    pub(crate) is_short: bool,
    /// It began empty, and has never had enough.
    pub(crate) is_new: bool,
}

impl Roster {
    pub(crate) fn voters(&self) -> impl Iterator<Item = (BrokerId, ReplicaId)> {
        self.seats.iter().filter(|(_, seat)| seat.votes).map(|(&broker, seat)| (broker, seat.id))
    }

    pub(crate) fn quorum(&self) -> usize {
        raft::majority(self.voters().count())
    }

    /// Whether an acknowledgement by these voters means as many copies as the plan promises.
    pub(crate) fn suffices(&self, plan: &Plan) -> bool {
        if plan.opens_early {
            // The catalog holds its own plan, which could not change while it waited.
            true
        } else if self.is_new || plan.acks == Acks::All {
            self.voters().count() >= plan.voters.len()
        } else {
            self.quorum() >= raft::majority(plan.voters.len())
        }
    }

    pub(crate) fn find(&self, id: ReplicaId) -> Option<(BrokerId, Seat)> {
        self.seats.iter().find(|(_, seat)| seat.id == id).map(|(&broker, &seat)| (broker, seat))
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_slice(&[VERSION, pack([self.acks_all, self.is_short, self.is_new])]);
        out.put_u32_le(self.seats.len() as u32);
        for (broker, seat) in &self.seats {
            out.put_u64_le(broker.0);
            out.put_u64_le(seat.id);
            out.put_u8(pack([seat.votes]));
        }
    }

    pub(crate) fn decode(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        check_version(fields)?;
        let [acks_all, is_short, is_new] = unpack(fields)?;
        let mut roster = Self { seats: BTreeMap::new(), acks_all, is_short, is_new };
        let mut ids = std::collections::BTreeSet::from([0]);
        for _ in 0..fields.u32()? {
            let (broker, id, [votes]) = (BrokerId(fields.u64()?), fields.u64()?, unpack(fields)?);
            if !ids.insert(id) || roster.seats.insert(broker, Seat { id, votes }).is_some() {
                return Err(Malformed("a roster names a replica or a broker twice"));
            }
        }
        if roster.voters().count() == 0 { Err(Malformed("a roster has no voter")) } else { Ok(roster) }
    }
}

/// Whether a replica still takes part in its group. One that has ceased to never does again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    #[default]
    Active,
    /// A later generation has begun.
    Superseded,
    /// It was removed, or may lack something that it acknowledged.
    Void,
}

/// What a replica knows of itself and its group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) id: ReplicaId,
    pub(crate) generation: u64,
    /// The id of the generation's founder.
    pub(crate) lineage: ReplicaId,
    /// The index of a roster that has this replica. A later one without it has removed it.
    pub(crate) joined: u64,
    /// The roster holds from this index on, which is committed. It may lie beyond a new replica's log.
    pub(crate) roster_index: u64,
    pub(crate) fate: Fate,
    pub(crate) roster: Roster,
}

impl Record {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION, self.fate as u8];
        for number in [self.id, self.generation, self.lineage, self.joined, self.roster_index] {
            out.put_u64_le(number);
        }
        self.roster.encode(&mut out);
        out
    }

    pub(crate) fn decode(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        check_version(fields)?;
        let fate = [Fate::Active, Fate::Superseded].get(usize::from(fields.u8()?)).copied().unwrap_or(Fate::Void);
        let id = Some(fields.u64()?).filter(|&id| id != 0).ok_or(Malformed("a replica has no id"))?;
        let (generation, lineage) = (count(fields)?, fields.u64()?);
        let (joined, roster_index) = (count(fields)?, count(fields)?);
        Ok(Self { id, generation, lineage, joined, roster_index, fate, roster: Roster::decode(fields)? })
    }
}

/// The owner's state, and where in the log it belongs. Every replica has one, so that its absence shows damage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// The first index that it does not cover.
    pub(crate) next_index: u64,
    /// It was made from this replica's entries, which are therefore there and committed.
    pub(crate) is_own: bool,
    pub(crate) state: Option<Vec<u8>>,
}

impl Checkpoint {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let head = [VERSION, pack([self.is_own, self.state.is_some()])];
        [&CHECKPOINT_MAGIC[..], &head, &self.next_index.to_le_bytes(), self.state.as_deref().unwrap_or_default()]
            .concat()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes.strip_prefix(CHECKPOINT_MAGIC).ok_or(Malformed("it is not a replica's"))?);
        check_version(&mut fields)?;
        let [is_own, has_state] = unpack(&mut fields)?;
        Ok(Self { next_index: count(&mut fields)?.max(1), is_own, state: has_state.then(|| fields.0.to_vec()) })
    }

    /// Takes over what a log had when it was its broker's own. See [`crate::Plan::founder`].
    pub(crate) fn adopt(state: Option<Vec<u8>>, log_end: u64) -> Self {
        let stated = state.as_ref().and_then(|state| Fields(state.get(1..)?).u64().ok());
        Self { next_index: stated.unwrap_or(1).clamp(1, log_end), is_own: true, state }
    }
}
