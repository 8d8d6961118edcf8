//! Local transactions. Nothing of one reaches the core before it commits, so to roll back is to forget.

use hashbrown::{HashMap, HashSet};
use tidings_core::Session;
use tidings_services::time::HOST_CLOCK;
use tidings_wire::units::show_size;
use tidings_wire::{Acknowledgement, Draft, Records, Refusal, Transaction, Verdict};

use super::settle::{FAILED, Unsettled};
use super::{Arrival, Conversation, Errand, MOST_CHANNELS};
use crate::codec::{Answer, Item, Outcome, State, code};
use crate::fault::{
    DECODE_ERROR, Fault, LIMIT_EXCEEDED, NOT_IMPLEMENTED, PRECONDITION_FAILED, ROLLED_BACK, UNKNOWN_TRANSACTION,
};
use crate::message::Sections;

/// How many of the largest transactions a connection may have open together.
const MOST_FULL: usize = 4;

/// A delivery, by its channel and its id, and what is to become of it.
type Retirement = (u16, u32, Outcome);

#[derive(Default)]
struct Open {
    /// The key of the inlet that declared it.
    coordinator: u64,
    transaction: Transaction,
    /// The records for temporary destinations, which the core's transactions cannot hold.
    replies: Vec<u8>,
    retirements: Vec<Retirement>,
    bytes: usize,
    /// Why it cannot commit.
    fault: Option<Fault>,
}

#[derive(Default)]
pub(super) struct Transactions {
    open: HashMap<u64, Open>,
    last_id: u64,
    /// Of all that are open.
    bytes: usize,
    /// A run of sends that has yet to be answered: the first, and how many.
    enlisted: Option<(Arrival, u32)>,
}

/// A transaction on its way to the core.
pub(crate) struct Commit {
    pub(crate) transaction: Transaction,
    replies: Vec<u8>,
    retirements: Vec<Retirement>,
    /// The consumers whose messages are its inputs.
    consumers: HashSet<u64>,
}

fn unknown() -> Fault {
    Fault::new(UNKNOWN_TRANSACTION, "no such transaction is open on this connection; declare one")
}

impl Transactions {
    pub(super) fn send(
        &mut self,
        id: u64,
        mut draft: Draft<'_>,
        is_reply: bool,
        session: &mut Session,
    ) -> Result<(), Fault> {
        let open = self.open.get_mut(&id).ok_or_else(unknown)?;
        let (bytes, largest) = (draft.check(session.limits())?, session.limits().message_size);
        for (what, size, limit) in [
            ("a transaction", open.bytes, largest),
            ("the size of this connection's open transactions", self.bytes, MOST_FULL * largest),
        ] {
            if size + bytes > limit {
                return Err(Refusal::limit(what, show_size(limit as u64), "limits.message_size").into());
            }
        }
        (open.bytes, self.bytes) = (open.bytes + bytes, self.bytes + bytes);
        // The session reads its clock once a flush, and a transaction may stay open through many idle ones.
        if draft.time == Default::default() {
            draft.time = HOST_CLOCK.now();
        }
        if is_reply {
            draft.encode(&mut open.replies);
        } else {
            session.stamp(&mut draft);
            open.transaction.publish(&draft);
        }
        Ok(())
    }

    pub(super) fn retire(&mut self, id: u64, channel: u16, delivery: u32, outcome: Outcome) -> Result<(), Fault> {
        let open = self.open.get_mut(&id).ok_or_else(unknown)?;
        // Links that come and go could otherwise fill it for ever.
        if open.retirements.len() >= 1 << 20 {
            return Err(Fault::new(LIMIT_EXCEEDED, "a transaction has received too many messages; commit sooner"));
        }
        open.retirements.push((channel, delivery, outcome));
        Ok(())
    }

    pub(super) fn doom(&mut self, id: u64, fault: &Fault) {
        self.open.entry(id).and_modify(|open| _ = open.fault.get_or_insert_with(|| fault.clone()));
    }

    fn end(&mut self, id: u64) -> Result<Open, Fault> {
        self.open.remove(&id).inspect(|open| self.bytes -= open.bytes).ok_or_else(unknown)
    }
}

impl Conversation<'_> {
    /// Takes a message to the coordinator.
    pub(super) fn control(&mut self, arrival: Arrival, message: &[u8]) -> Result<Option<Errand>, Fault> {
        self.answer_enlisted();
        let neither = || Fault::new(DECODE_ERROR, "a message to the coordinator must be a declare or a discharge");
        let (descriptor, fields) = Sections::read(message)?.value().and_then(Item::described).ok_or_else(neither)?;
        match (descriptor, fields.required(Item::list)?.fields()?) {
            (code::DECLARE, [global_id, _]) if !global_id.is_null() => {
                return Err(Fault::new(NOT_IMPLEMENTED, "distributed transactions are not supported; use local ones"));
            }
            (code::DECLARE, _) if self.transactions.open.len() >= MOST_CHANNELS.into() => {
                let cause = format_args!("a connection has at most {MOST_CHANNELS} transactions open; discharge some");
                return Err(Fault::new(LIMIT_EXCEEDED, cause));
            }
            (code::DECLARE, _) => {
                self.transactions.last_id += 1;
                let id = self.transactions.last_id;
                self.transactions.open.insert(id, Open { coordinator: arrival.link, ..Open::default() });
                self.answer(arrival, 1, Answer::Declared(id));
            }
            (code::DISCHARGE, [id, fails]) if fails.flag()? => {
                let open = self.transactions.end(State::transaction_id(id)?)?;
                self.roll_back(&open.retirements);
                self.answer(arrival, 1, Answer::Accepted);
            }
            (code::DISCHARGE, [id, _]) => return Ok(Some(Errand::Commit(arrival, State::transaction_id(id)?))),
            _ => return Err(neither()),
        }
        Ok(None)
    }

    pub(super) fn note_enlisted(&mut self, arrival: Arrival) {
        match &mut self.transactions.enlisted {
            Some((first, count)) if first.after(*count) == arrival => *count += 1,
            _ => {
                self.answer_enlisted();
                self.transactions.enlisted = Some((arrival, 1));
            }
        }
    }

    pub(super) fn answer_enlisted(&mut self) {
        if let Some((first @ Arrival { transaction: Some(id), .. }, count)) = self.transactions.enlisted.take() {
            self.answer(first, count, Answer::Enlisted(id));
        }
    }

    pub(super) fn roll_back_all_of(&mut self, coordinator: u64) {
        let ended: Vec<_> = self.transactions.open.extract_if(|_, open| open.coordinator == coordinator).collect();
        for (_, open) in ended {
            self.transactions.bytes -= open.bytes;
            self.roll_back(&open.retirements);
        }
    }

    /// What the client has settled has failed. The rest it still holds.
    fn roll_back(&mut self, retirements: &[Retirement]) {
        for &(number, id, _) in retirements {
            let Some(unsettled) = self.channels.get_mut(&number).map(|channel| &mut channel.unsettled) else {
                continue;
            };
            match unsettled.get_mut(&id) {
                Some(delivery) if !delivery.is_settled => delivery.transaction = None,
                _ => unsettled.remove(&id).into_iter().for_each(|delivery| self.settle(delivery, Outcome::Failed)),
            }
        }
    }

    fn retired(&self, &(number, id, _): &Retirement) -> Option<&Unsettled> {
        self.channels.get(&number)?.unsettled.get(&id)
    }

    /// Makes the transaction ready for the core. After an error it is rolled back.
    pub(crate) fn seal(&mut self, id: u64) -> Result<Commit, Fault> {
        let Open { mut transaction, replies, retirements, fault, .. } = self.transactions.end(id)?;
        let is_held = |it: &Retirement| self.retired(it).is_some_and(|delivery| delivery.transaction == Some(id));
        let accepted = retirements.iter().filter(|(.., outcome)| *outcome == Outcome::Accepted);
        let tags = accepted.filter_map(|it| self.retired(it)).map(Unsettled::tag);
        let inputs: Vec<_> =
            tags.filter(|tag| self.consumers.contains(tag.key)).map(|tag| (tag, Verdict::Done)).collect();
        let is_whole = fault.is_none() && retirements.iter().all(is_held);
        if !is_whole || self.consumers.commit(&inputs, &mut transaction).is_none() {
            self.roll_back(&retirements);
            let not_held = "it accepts a message that this connection no longer holds, because its link ended or its \
                            durable was moved; work on that when it comes again";
            return Err(rolled_back(fault.as_ref().map_or(not_held, |fault| &fault.description)));
        }
        // The commit makes room in them, which only credit may fill.
        let consumers: HashSet<u64> = inputs.iter().map(|(tag, _)| tag.key).collect();
        for core_key in consumers.iter().filter_map(|&key| self.consumers.core_key(key)) {
            self.handle.hold_at_most(core_key, 0);
        }
        Ok(Commit { transaction, replies, retirements, consumers })
    }

    /// The core has stored the transaction, or has refused it.
    pub(crate) fn conclude(&mut self, commit: Commit, is_stored: bool, session: &mut Session) {
        let Commit { transaction, replies, retirements, consumers } = commit;
        for (number, id, outcome) in retirements {
            let Some(delivery) = self.channels.get_mut(&number).and_then(|it| it.unsettled.remove(&id)) else {
                continue;
            };
            let outcome = if is_stored { outcome } else { Outcome::Failed };
            if !delivery.is_settled {
                Answer::Agreed(outcome).put(number, id, id, &mut self.out);
            }
            self.settle(delivery, outcome);
        }
        // The inputs have left the consumers' accounts. The core heeds what is said of them only by whoever holds them.
        let verdict = if is_stored { Verdict::Done } else { FAILED };
        for inputs in transaction.inputs().chunk_by(|a, b| a.grasp == b.grasp) {
            let positions = inputs.iter().map(|input| input.position..input.position + 1).collect();
            let mut acknowledgement = Acknowledgement { key: 0, grasp: inputs[0].grasp, verdict, positions };
            for core_key in consumers.iter().filter_map(|&key| self.consumers.core_key(key)) {
                acknowledgement.key = core_key;
                self.handle.acknowledge(&acknowledgement);
            }
        }
        self.pass_verdicts();
        if is_stored {
            Records::new(&replies).for_each(|reply| _ = session.publish(reply.to_draft()));
        }
    }

    /// Answers the discharge.
    pub(crate) fn discharged(&mut self, arrival: Arrival, outcome: Result<(), Fault>) {
        match outcome {
            Ok(()) => self.answer(arrival, 1, Answer::Accepted),
            // Qpid JMS reports this one condition as in doubt, and any other as rolled back.
            Err(fault) if fault.condition == ROLLED_BACK && self.peer.is_qpid_jms => {
                self.reject(arrival, 1, Fault { condition: PRECONDITION_FAILED, ..fault });
            }
            Err(fault) => self.reject(arrival, 1, fault),
        }
    }
}

pub(crate) fn rolled_back(cause: &str) -> Fault {
    Fault::new(ROLLED_BACK, format_args!("the transaction is rolled back: {cause}"))
}
