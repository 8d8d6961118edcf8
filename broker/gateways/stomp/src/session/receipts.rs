//! The receipts that a client is owed, released in the order of their frames.
//!
//! A receipt is due once every SEND up to its frame is stored, so that it vouches for those before it too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tidings_wire::{Code, Refusal};

use crate::codec::{Fault, Version};

/// With this many bytes of receipts owed, the client's further frames wait.
const OWED_BYTES: usize = 1 << 20;

/// The kind of frame that asked for a receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Asker {
    /// Or a COMMIT, which is published as a SEND is.
    Send,
    /// With its key.
    Subscribe(u64),
    /// With the number of the sync that stores its verdicts.
    Verdict(u64),
    Other,
}

#[derive(Debug)]
struct Owed {
    asker: Asker,
    /// How many SENDs there had been, its own included.
    sent: u64,
    id_length: usize,
}

#[derive(Debug, Default)]
pub(super) struct Receipts {
    owed: VecDeque<Owed>,
    /// The ids of `owed` end to end, from `ids_start` on.
    ids: String,
    ids_start: usize,
    sent: u64,
    /// Every SEND below this number is stored.
    stored: u64,
    /// The starts and ends of runs that were stored while an earlier SEND, to another topic, was not yet.
    stored_ahead: BTreeMap<u64, u64>,
    rare: Option<Box<Rare>>,
}

/// What a connection that only publishes to topics, and succeeds, need not carry.
#[derive(Debug, Default)]
struct Rare {
    /// The earliest SEND that was refused.
    rejected: Option<(u64, Refusal)>,
    /// The SENDs to inboxes that have no outcome yet.
    replies: BTreeSet<u64>,
}

impl Receipts {
    #[inline]
    pub(super) fn note_sent(&mut self, number: u64) {
        self.sent = number + 1;
    }

    /// As `note_sent`. That its requester has gone, or reads nothing, is no fault of a reply's sender.
    pub(super) fn note_reply(&mut self, number: u64) {
        self.note_sent(number);
        self.rare.get_or_insert_default().replies.insert(number);
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether the first `count` SENDs are all stored.
    pub(super) fn has_stored(&self, count: u64) -> bool {
        count <= self.stored
    }

    /// The id of the first receipt that is owed to such a frame.
    pub(super) fn owed_to(&self, is_asker: impl Fn(Asker) -> bool) -> Option<String> {
        let at = self.owed.iter().position(|owed| is_asker(owed.asker))?;
        let before: usize = self.owed.range(..at).map(|owed| owed.id_length).sum();
        Some(self.ids[self.ids_start + before..][..self.owed[at].id_length].to_owned())
    }

    #[inline]
    pub(super) fn owe(&mut self, id: &str, asker: Asker) {
        self.ids.push_str(id);
        self.owed.push_back(Owed { asker, sent: self.sent, id_length: id.len() });
    }

    pub(super) fn note_stored(&mut self, number: u64, count: u32) {
        let end = number + u64::from(count);
        if let Some(rare) = &mut self.rare {
            rare.replies.extract_if(number..end, |_| true).for_each(drop);
        }
        let end = self.stored_ahead.remove(&end).unwrap_or(end);
        if number == self.stored {
            self.stored = end;
        } else if let Some((_, earlier)) = self.stored_ahead.range_mut(..number).next_back()
            && *earlier == number
        {
            *earlier = end;
        } else {
            self.stored_ahead.insert(number, end);
        }
    }

    pub(super) fn note_rejected(&mut self, mut number: u64, count: u32, refusal: Refusal) {
        let end = number + u64::from(count);
        let is_forgivable = matches!(refusal.code, Code::NotFound | Code::Limit);
        while is_forgivable && number < end && self.rare.as_ref().is_some_and(|rare| rare.replies.contains(&number)) {
            self.note_stored(number, 1);
            number += 1;
        }
        if number < end && self.rejected().is_none_or(|earliest| number < earliest.0) {
            self.rare.get_or_insert_default().rejected = Some((number, refusal));
        }
    }

    fn rejected(&self) -> Option<&(u64, Refusal)> {
        self.rare.as_ref()?.rejected.as_ref()
    }

    pub(super) fn has_rejection(&self) -> bool {
        self.rejected().is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.owed.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.owed.len() * size_of::<Owed>() + self.ids.len() - self.ids_start >= OWED_BYTES
    }

    pub(super) fn is_all_stored(&self) -> bool {
        self.stored == self.sent
    }

    pub(super) fn is_due(&self, is_answered: impl Fn(Asker) -> bool) -> bool {
        self.owed.front().is_some_and(|first| first.sent <= self.stored && is_answered(first.asker))
    }

    /// Appends the RECEIPT frames that are due.
    pub(super) fn release(&mut self, version: Version, is_answered: impl Fn(Asker) -> bool, out: &mut Vec<u8>) {
        while self.is_due(&is_answered)
            && let Some(first) = self.owed.pop_front()
        {
            put_receipt(&self.ids[self.ids_start..][..first.id_length], version, out);
            self.ids_start += first.id_length;
        }
        if self.owed.is_empty() {
            (self.owed, self.ids, self.ids_start) = Default::default();
        } else if self.ids_start > self.ids.len() / 2 {
            self.ids.drain(..std::mem::take(&mut self.ids_start));
        }
    }

    /// The earliest rejection, once every frame before it has been answered.
    pub(super) fn due_rejection(&self) -> Option<Fault> {
        let (number, refusal) = self.rejected()?;
        let first = self.owed.front();
        if self.stored < *number || first.is_some_and(|first| first.sent <= *number) {
            return None;
        }
        let own = first.filter(|first| first.asker == Asker::Send && first.sent == number + 1);
        let receipt = own.map(|own| self.ids[self.ids_start..][..own.id_length].to_owned());
        Some(Fault { refusal: refusal.clone(), receipt })
    }
}

#[inline]
pub(super) fn put_receipt(id: &str, version: Version, out: &mut Vec<u8>) {
    out.extend_from_slice(b"RECEIPT\nreceipt-id:");
    version.put_text(id, out);
    out.extend_from_slice(b"\n\n\0");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn owing(count: u64) -> Receipts {
        let mut receipts = Receipts::default();
        for number in 0..count {
            receipts.note_sent(number);
            receipts.owe(&number.to_string(), Asker::Send);
        }
        receipts
    }

    #[test]
    fn a_subscription_holds_back_later_receipts_and_errors() {
        let (mut receipts, mut out) = (Receipts::default(), Vec::new());
        receipts.owe("s", Asker::Subscribe(7));
        receipts.note_sent(0);
        receipts.owe("later", Asker::Other);
        receipts.note_rejected(0, 1, Refusal::new(Code::BadXml, "bad"));
        receipts.release(Version::V1_2, |_| false, &mut out);
        assert_eq!((out.len(), receipts.due_rejection()), (0, None));
        receipts.release(Version::V1_2, |asker| asker == Asker::Subscribe(7), &mut out);
        assert_eq!(out, b"RECEIPT\nreceipt-id:s\n\n\0");
        assert_eq!(receipts.due_rejection().unwrap().receipt, None);
    }

    #[test]
    fn it_fills_and_then_keeps_nothing() {
        let mut receipts = owing(40_000);
        assert!(receipts.is_full());
        receipts.note_stored(0, 40_000);
        receipts.release(Version::V1_2, |_| true, &mut Vec::new());
        assert_eq!((receipts.is_full(), receipts.owed.capacity(), receipts.ids.capacity()), (false, 0, 0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn outcomes_in_any_order_release_exactly_the_stored_prefix(
            order in Just((0..20).collect::<Vec<u64>>()).prop_shuffle(),
            refused in prop::collection::btree_set(0..40_u64, 0..3),
        ) {
            let (mut receipts, mut out) = (owing(20), Vec::new());
            for (step, &number) in order.iter().enumerate() {
                match refused.contains(&number) {
                    true => receipts.note_rejected(number, 1, Refusal::new(Code::BadXml, number)),
                    false => receipts.note_stored(number, 1),
                }
                receipts.release(Version::V1_2, |_| true, &mut out);

                let is_answered = |number: &u64| order[..=step].contains(number);
                let prefix = (0..20).take_while(|number| is_answered(number) && !refused.contains(number)).count() as u64;
                let expected: String = (0..prefix).map(|id| format!("RECEIPT\nreceipt-id:{id}\n\n\0")).collect();
                prop_assert_eq!(&out, expected.as_bytes());
                let error = receipts.due_rejection().map(|fault| (fault.refusal.message, fault.receipt));
                prop_assert_eq!(error, is_answered(&prefix).then(|| (prefix.to_string(), Some(prefix.to_string()))));
            }
        }
    }
}
