//! What the client says of the messages that it was sent.

use hashbrown::HashSet;
use tidings_gateway::Tag;
use tidings_wire::Verdict;

use super::outlet::Parcel;
use super::{Conversation, Feed};
use crate::codec::{Answer, Disposition, Outcome, State};
use crate::fault::Fault;

pub(super) struct Unsettled {
    /// That of its outlet.
    pub(super) key: u64,
    /// Without its record, if a durable has that.
    pub(super) parcel: Parcel,
    /// The transaction that is to decide about it.
    pub(super) transaction: Option<u64>,
    /// The client has forgotten it already, and leaves it to that transaction.
    pub(super) is_settled: bool,
}

impl Unsettled {
    #[inline]
    pub(super) fn new(key: u64, parcel: Parcel) -> Self {
        Self { key, parcel, transaction: None, is_settled: false }
    }

    #[inline]
    pub(super) fn tag(&self) -> Tag {
        Tag { serial: self.parcel.serial, key: self.key }
    }
}

pub(super) const FAILED: Verdict<'static> = Verdict::Retry("an AMQP client said that it failed, or rolled back");

impl Conversation<'_> {
    pub(super) fn dispose(&mut self, number: u16, disposition: Disposition) -> Result<(), Fault> {
        let Disposition { is_receiver, first, last, is_settled, state } = disposition;
        let unsettled = &self.channel(number)?.unsettled;
        // The broker settles what it receives, so a sender can add nothing.
        if !is_receiver {
            return Ok(());
        }
        let span = last.wrapping_sub(first);
        if span as usize <= unsettled.len() {
            (0..=span).try_for_each(|nth| self.dispose_of(number, first.wrapping_add(nth), is_settled, state))?;
        } else {
            let mut ids: Vec<u32> = unsettled.keys().copied().filter(|id| id.wrapping_sub(first) <= span).collect();
            ids.sort_unstable_by_key(|id| id.wrapping_sub(first));
            ids.into_iter().try_for_each(|id| self.dispose_of(number, id, is_settled, state))?;
        }
        if let (false, State { outcome: Some(outcome), transaction: None }) = (is_settled, state) {
            Answer::Agreed(outcome).put(number, first, last, &mut self.out);
        }
        Ok(())
    }

    #[inline]
    fn dispose_of(&mut self, number: u16, id: u32, is_settled: bool, state: State) -> Result<(), Fault> {
        let Some(channel) = self.channels.get_mut(&number) else { return Ok(()) };
        let Some(delivery) = channel.unsettled.get_mut(&id) else { return Ok(()) };
        delivery.is_settled |= is_settled;
        let outcome = match (state.outcome, state.transaction) {
            _ if delivery.transaction.is_some() => return Ok(()),
            (Some(outcome), Some(transaction)) => {
                delivery.transaction = Some(transaction);
                return self.transactions.retire(transaction, number, id, outcome);
            }
            (Some(outcome), None) => outcome,
            (None, _) if !is_settled => return Ok(()),
            (None, _) => self.outlets.get(&delivery.key).map_or(Outcome::Released, |it| it.wish.default_outcome),
        };
        channel.unsettled.remove(&id).into_iter().for_each(|delivery| self.settle(delivery, outcome));
        Ok(())
    }

    /// Carries out the outcome of a delivery that has been taken from its channel.
    #[inline]
    pub(super) fn settle(&mut self, delivery: Unsettled, outcome: Outcome) {
        let (tag, Unsettled { key, mut parcel, .. }) = (delivery.tag(), delivery);
        let Some(outlet) = self.outlets.get_mut(&key) else { return };
        outlet.unsettled -= 1;
        outlet.kept_bytes -= parcel.record.len();
        self.kept_bytes -= parcel.record.len();
        outlet.resize(key, &mut self.resized);
        parcel.earlier_deliveries = parcel.earlier_deliveries.saturating_add((outcome == Outcome::Failed).into());
        match (&outlet.feed, outcome) {
            (Feed::Consumer(_), Outcome::Accepted) => self.consumers.judge(tag, Verdict::Done),
            (Feed::Consumer(_), Outcome::Released) => self.consumers.judge(tag, Verdict::Release),
            (Feed::Consumer(_), Outcome::Failed) => self.consumers.judge(tag, FAILED),
            (Feed::Consumer(_), Outcome::Rejected) => {
                self.consumers.judge(tag, Verdict::Reject("an AMQP client rejected it"));
            }
            (_, Outcome::Accepted | Outcome::Rejected) => {}
            (Feed::Temporary(tap), _) if tap.is_queue => {
                let node = tap.node;
                return self.enqueue(node, parcel);
            }
            _ => _ = outlet.returned.insert(parcel.serial, parcel),
        }
        // It may have been held back for keeping too much.
        if outlet.credit > 0 && !(outlet.waiting.is_empty() && outlet.returned.is_empty() && !outlet.is_temporary()) {
            outlet.wake(key, &mut self.ready);
        }
    }

    /// These outlets are about to end. `is_unseen` if the client's application has had none of what they hold.
    pub(super) fn abandon_unsettled(&mut self, keys: &[u64], is_unseen: bool) {
        let holders = keys.iter().filter_map(|key| Some((*key, self.outlets.get(key).filter(|it| it.unsettled > 0)?)));
        let (keys, numbers): (HashSet<u64>, HashSet<u16>) = holders.map(|(key, outlet)| (key, outlet.channel)).unzip();
        for number in numbers {
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            let abandoned: Vec<_> = channel.unsettled.extract_if(|_, delivery| keys.contains(&delivery.key)).collect();
            for (_, delivery) in abandoned {
                let is_unseen = is_unseen && delivery.transaction.is_none();
                // A durable takes back by itself what a consumer held, and blames only the oldest of it.
                match (self.consumers.contains(delivery.key), is_unseen) {
                    (true, true) => self.consumers.withdraw(delivery.tag()),
                    (true, false) => {}
                    (false, true) => self.settle(delivery, Outcome::Released),
                    (false, false) => self.settle(delivery, Outcome::Failed),
                }
            }
        }
    }
}
