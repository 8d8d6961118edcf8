//! What the groups of one log send each other. `docs/replication.md` gives the bytes.

use bytes::{BufMut, Bytes};
use raft::eraftpb::{self, Message, MessageType};
use tidings_store::LogId;
use tidings_wire::{Entry, EntryHeader, EntryKind, Fields, Malformed, Timestamp};

use crate::Holding;
use crate::roster::{Checkpoint, Record, ReplicaId, Roster, check_version, count, pack, unpack};

const VERSION: u8 = 1;
/// The library's messages that may cross the network, by their number in a packet. Proposals never do.
const TYPES: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Packet {
    Raft(Message, Remarks),
    Standing(Standing),
    Seed(Seed),
}

/// What travels with a message of the library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Remarks {
    /// The sender knows that entries up to here may be reported.
    pub(crate) released: u64,
    /// From a leader, the last index that the recipient has acknowledged to it; to one, the sender's next position.
    pub(crate) progress: u64,
    /// A heartbeat that wants no answer.
    pub(crate) is_notice: bool,
    pub(crate) is_damaged: bool,
    /// The sender's last write met a full disk.
    pub(crate) is_full: bool,
    /// A recent one did, so it should not lead.
    pub(crate) was_full: bool,
}

/// What a broker is to a group. It serves every purpose for which a replica's id is not known beforehand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    /// The id that the sender's next replica will have. It is new at every start.
    pub(crate) ticket: ReplicaId,
    /// It wants the recipient's standing in return.
    pub(crate) asks: bool,
    /// The ticket in the question that this answers, or 0.
    pub(crate) answers: ReplicaId,
    /// Unless so, the sender cannot read its files, and may have a replica after all.
    pub(crate) is_certain: bool,
    pub(crate) holding: Option<Holding>,
    /// Its replica's, if that is active; or 0.
    pub(crate) id: ReplicaId,
    pub(crate) lineage: ReplicaId,
    /// Its replica's, or else that of the leader that it knows.
    pub(crate) term: u64,
    pub(crate) is_candidate: bool,
    /// The index and term of a committed entry.
    pub(crate) commit: (u64, u64),
    pub(crate) roster_index: u64,
    /// The recipient's id in that roster, or 0.
    pub(crate) about: ReplicaId,
    /// An id that the recipient took the sender to have, and which no replica will ever have again; or 0.
    pub(crate) gone: ReplicaId,
}

impl Standing {
    pub(crate) fn leads(&self) -> bool {
        self.holding.is_some_and(|holding| holding.leads)
    }

    /// Whether it shows that a sender who led in `term` has ceased to.
    pub(crate) fn resigns(&self, term: u64) -> bool {
        !self.leads() && (self.id == 0 || self.term > term || self.term == term && !self.is_candidate)
    }
}

/// What a replica needs in order to follow a log from its start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seed {
    /// The leader's.
    pub(crate) term: u64,
    /// Stands for the entry before the log's first.
    pub(crate) last: Entry,
    pub(crate) record: Record,
    pub(crate) checkpoint: Checkpoint,
}

/// An entry as the library holds it: the header is its context, so that the payload is shared and never copied.
pub(crate) fn wrap(entry: Entry) -> eraftpb::Entry {
    let context = Bytes::copy_from_slice(&entry.encode_header());
    eraftpb::Entry { term: entry.term, index: entry.index, context, data: entry.payload, ..Default::default() }
}

/// Every entry gets its header before it is stored, sent or reported; a store would refuse one without.
pub(crate) fn unwrap(wrapped: &eraftpb::Entry) -> Entry {
    let mut entry = EntryHeader::read(&wrapped.context).map(|header| header.entry().clone()).unwrap_or_default();
    entry.payload = wrapped.data.clone();
    entry
}

pub(crate) fn weight(entry: &eraftpb::Entry) -> usize {
    EntryHeader::LENGTH + entry.data.len()
}

fn put_all<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| out.put_u64_le(number));
}

pub(crate) fn read_log(fields: &mut Fields<'_>) -> Result<LogId, Malformed> {
    check_version(fields)?;
    Ok(LogId { topic: fields.u64()?, shard: fields.u16()? })
}

impl Packet {
    /// A seed and the entries after it share a line, so that they arrive in order.
    pub(crate) fn is_urgent(&self) -> bool {
        match self {
            Self::Raft(message, _) => message.msg_type != MessageType::MsgAppend,
            Self::Standing(_) => true,
            Self::Seed(_) => false,
        }
    }

    pub(crate) fn encode(&self, log: LogId) -> Bytes {
        let entries = if let Self::Raft(message, _) = self { message.entries.iter().map(weight).sum() } else { 0 };
        let mut out = Vec::with_capacity(128 + entries);
        out.put_u8(VERSION);
        out.put_u64_le(log.topic);
        out.put_u16_le(log.shard);
        match self {
            Self::Raft(message, remarks) => encode_message(&mut out, message, remarks),
            Self::Standing(standing) => encode_standing(&mut out, standing),
            Self::Seed(Seed { term, last, record, checkpoint }) => {
                out.put_u8(2);
                put_all(&mut out, [*term, last.index, last.term, last.first_position]);
                out.put_i64_le(last.stored_time.as_micros());
                out.extend(record.encode());
                out.extend(checkpoint.encode());
            }
        }
        out.into()
    }

    pub(crate) fn decode(packet: &Bytes) -> Result<(LogId, Self), Malformed> {
        let fields = &mut Fields(packet);
        let log = read_log(fields)?;
        let decoded = match fields.u8()? {
            0 => decode_message(fields, packet)?,
            1 => Self::Standing(decode_standing(fields)?),
            2 => Self::Seed(decode_seed(fields)?),
            _ => return Err(Malformed("its kind is not known; upgrade Tidings")),
        };
        Ok((log, decoded))
    }
}

fn encode_message(out: &mut Vec<u8>, message: &Message, remarks: &Remarks) {
    let number = TYPES.iter().position(|&known| known == message.msg_type).unwrap_or(TYPES.len());
    let is_handover = message.context == raft::CAMPAIGN_TRANSFER;
    let Remarks { released, progress, is_notice, is_damaged, is_full, was_full } = *remarks;
    out.put_slice(&[0, number as u8, pack([message.reject, is_handover, is_notice, is_damaged, is_full, was_full])]);
    let Message { from, to, term, log_term, index, commit, reject_hint, .. } = *message;
    put_all(out, [from, to, term, log_term, index, commit, reject_hint, released, progress]);
    for entry in &message.entries {
        out.put_slice(&entry.context);
        out.put_slice(&entry.data);
    }
}

fn decode_message(fields: &mut Fields<'_>, packet: &Bytes) -> Result<Packet, Malformed> {
    let msg_type = *TYPES.get(usize::from(fields.u8()?)).ok_or(Malformed("its type is not known"))?;
    let [reject, is_handover, is_notice, is_damaged, is_full, was_full] = unpack(fields)?;
    let (from, to, term, log_term) = (fields.u64()?, fields.u64()?, count(fields)?, count(fields)?);
    let (index, commit, reject_hint) = (count(fields)?, count(fields)?, count(fields)?);
    let remarks =
        Remarks { released: count(fields)?, progress: count(fields)?, is_notice, is_damaged, is_full, was_full };
    // The library takes term 0 for a message from its own caller.
    if from == 0 || from == to || term == 0 {
        return Err(Malformed("it has no sender or no term"));
    }
    let context = if is_handover { Bytes::from_static(raft::CAMPAIGN_TRANSFER) } else { Bytes::new() };
    let mut message = Message {
        msg_type,
        from,
        to,
        term,
        log_term,
        index,
        commit,
        reject,
        reject_hint,
        context,
        ..Message::default()
    };
    let (mut last_index, mut last_term) = (index, log_term.max(1));
    while msg_type == MessageType::MsgAppend && !fields.0.is_empty() {
        let context = packet.slice_ref(fields.bytes(EntryHeader::LENGTH)?);
        let header = EntryHeader::read(&context)?;
        let payload = packet.slice_ref(fields.bytes(header.payload_length())?);
        let Entry { index, term: entry_term, kind, payload: data, .. } = header.with_payload(payload)?;
        if index != last_index + 1 || !(last_term..=term).contains(&entry_term) {
            return Err(Malformed("its entries do not follow each other"));
        } else if kind == EntryKind::MEMBERSHIP {
            Roster::decode(&mut Fields(&data))?;
        }
        (last_index, last_term) = (index, entry_term);
        message.entries.push(eraftpb::Entry { term: entry_term, index, context, data, ..Default::default() });
    }
    Ok(Packet::Raft(message, remarks))
}

fn encode_standing(out: &mut Vec<u8>, standing: &Standing) {
    let Standing { ticket, asks, answers, is_certain, holding, id, lineage, term, is_candidate, .. } = *standing;
    let Standing { commit, roster_index, about, gone, .. } = *standing;
    let Holding { generation, last_term, last_index, is_sound, leads, next_position } = holding.unwrap_or_default();
    out.put_slice(&[1, pack([asks, is_certain, is_candidate, holding.is_some(), is_sound, leads])]);
    put_all(out, [ticket, answers, id, lineage, about, gone, term, commit.0, commit.1, roster_index]);
    put_all(out, [generation, last_term, last_index, next_position]);
}

fn decode_standing(fields: &mut Fields<'_>) -> Result<Standing, Malformed> {
    let [asks, is_certain, is_candidate, holds, is_sound, leads] = unpack(fields)?;
    Ok(Standing {
        asks,
        is_certain,
        is_candidate,
        ticket: Some(fields.u64()?).filter(|&ticket| ticket != 0).ok_or(Malformed("it has no ticket"))?,
        answers: fields.u64()?,
        id: fields.u64()?,
        lineage: fields.u64()?,
        about: fields.u64()?,
        gone: fields.u64()?,
        term: count(fields)?,
        commit: (count(fields)?, count(fields)?),
        roster_index: count(fields)?,
        holding: holds.then_some(Holding {
            generation: count(fields)?,
            last_term: count(fields)?,
            last_index: count(fields)?,
            next_position: count(fields)?,
            is_sound,
            leads,
        }),
    })
}

fn decode_seed(fields: &mut Fields<'_>) -> Result<Seed, Malformed> {
    let (term, mut last) = (count(fields)?, Entry::default());
    (last.index, last.term, last.first_position) = (count(fields)?, count(fields)?, count(fields)?);
    last.stored_time = Timestamp::from_micros(fields.i64()?);
    let (record, checkpoint) = (Record::decode(fields)?, Checkpoint::decode(fields.0)?);
    if record.roster.find(record.id).is_none() || last.term > term || checkpoint.next_index <= last.index {
        return Err(Malformed("a seed contradicts itself"));
    }
    Ok(Seed { term, last, record, checkpoint })
}
