//! What a connection's consumers hold: the messages that were sent and await a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use hashbrown::HashMap;
use tidings_wire::{Grasp, Input, LogName, Verdict};

use super::attachments::Attachments;
use super::claim::{Claim, Source};
use super::verdicts::Verdicts;

/// Room in an account for frames that the core does not count against its prefetch.
const SPARE: usize = 1024;

/// A subscription's `ack` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Auto,
    Cumulative,
    Individual,
}

/// Names one MESSAGE frame. It is what STOMP 1.2 has in `ack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tag {
    /// Rises with each frame of the connection.
    pub(super) serial: u64,
    /// The subscription.
    pub(super) key: u64,
}

impl Tag {
    #[inline]
    pub(super) fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"ack");
        for number in [self.key, self.serial] {
            out.push(b'-');
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
    }

    #[inline]
    pub(super) fn read(text: &str) -> Option<Self> {
        let (key, serial) = text.strip_prefix("ack-")?.split_once('-')?;
        Some(Self { serial: serial.parse().ok()?, key: key.parse().ok()? })
    }
}

#[derive(Debug)]
struct Held {
    claim: Claim,
    /// A keyed hash of its `message-id`, which may be too long to keep.
    fingerprint: u64,
}

/// One subscription to a durable.
#[derive(Debug)]
struct Account {
    durable: String,
    mode: Mode,
    prefetch: usize,
    grasps: HashMap<LogName, Grasp>,
    /// By serial.
    held: BTreeMap<u64, Held>,
    /// Losses that the next MESSAGE will name.
    untold: Vec<Input>,
}

/// Fingerprints and their frames. It is made when a client first acknowledges by `message-id`.
#[derive(Debug, Default)]
struct Index(Option<BTreeSet<(u64, Tag)>>);

impl Index {
    #[inline]
    fn remove(&mut self, tag: Tag, held: &Held) {
        if let Some(index) = &mut self.0 {
            index.remove(&(held.fingerprint, tag));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// By subscription key.
    accounts: HashMap<u64, Account>,
    index: Index,
    hasher: RandomState,
    pub(super) attachments: Attachments,
    /// Ready for the core.
    pub(super) due: Verdicts,
    /// Due once the frames encoded so far have been written.
    unwritten: Verdicts,
    /// Whether a write failed, so that it is not known what the client got.
    has_lost_frames: bool,
}

impl Ledger {
    pub(super) fn open(&mut self, key: u64, durable: String, mode: Mode, prefetch: u32) {
        let (grasps, held, untold) = Default::default();
        self.accounts.insert(key, Account { durable, mode, prefetch: prefetch as usize, grasps, held, untold });
    }

    /// The keys of its subscriptions, and their durables.
    pub(super) fn consumers(&self) -> impl Iterator<Item = (u64, &str)> {
        self.accounts.iter().map(|(&key, account)| (key, account.durable.as_str()))
    }

    pub(super) fn has_account(&self, key: u64) -> bool {
        self.accounts.contains_key(&key)
    }

    /// Whether this subscription's messages wait for the client's verdict.
    pub(super) fn awaits_verdicts(&self, key: u64) -> bool {
        self.accounts.get(&key).is_some_and(|account| account.mode != Mode::Auto)
    }

    /// A log was attached, sought or, without a grasp, deleted. Unless the grasp is the same, what was held from it is void.
    pub(super) fn set_grasp(&mut self, key: u64, log: LogName, grasp: Option<Grasp>) {
        let Some(account) = self.accounts.get_mut(&key) else { return };
        let earlier = match grasp {
            Some(grasp) => account.grasps.insert(log, grasp),
            None => account.grasps.remove(&log),
        };
        if earlier.is_some() && earlier != grasp {
            for (serial, held) in account.held.extract_if(.., |_, held| held.claim.void(log)) {
                self.index.remove(Tag { serial, key }, &held);
            }
            account.untold.retain(|input| input.grasp.log != log);
        }
    }

    /// The messages that this subscription's client has been sent, and of which the core has heard nothing yet.
    pub(super) fn sent(&self, key: u64) -> Verdicts {
        let mut sent = Verdicts::default();
        self.unwritten
            .iter()
            .chain(self.due.iter())
            .filter(|run| run.key == key)
            .for_each(|run| sent.push(run.clone()));
        let held = self.accounts.get(&key).into_iter().flat_map(|account| account.held.values());
        held.flat_map(|held| held.claim.inputs()).for_each(|&input| sent.add(key, input, Verdict::Done));
        sent
    }

    /// Whether the client has had this message from an earlier leader. It says so only once.
    #[inline]
    pub(super) fn is_repeat(&self, key: u64, log: LogName, position: u64) -> bool {
        self.attachments.is_repeat(key, || self.input(key, log, position))
    }

    fn input(&self, key: u64, log: LogName, position: u64) -> Option<Input> {
        Some(Input { grasp: *self.accounts.get(&key)?.grasps.get(&log)?, position })
    }

    /// Makes a dead letter of a message that is not sent.
    pub(super) fn reject(&mut self, key: u64, log: LogName, position: u64, reason: &'static str) {
        if let Some(input) = self.input(key, log, position) {
            self.due.add(key, input, Verdict::Reject(reason));
        }
    }

    /// Enters a loss for the next MESSAGE to name. `false` means that no more may wait for one.
    pub(super) fn note_loss(&mut self, key: u64, log: LogName, position: u64) -> bool {
        let Some(account) = self.accounts.get_mut(&key) else { return true };
        account.untold.extend(account.grasps.get(&log).map(|&grasp| Input { grasp, position }));
        account.untold.len() < SPARE
    }

    /// Enters a MESSAGE that has been encoded.
    #[inline]
    pub(super) fn note_frame(&mut self, tag: Tag, source: Source, message_id: &[u8]) {
        let Some(account) = self.accounts.get_mut(&tag.key) else { return };
        for told in account.untold.drain(..) {
            self.unwritten.add(tag.key, told, Verdict::Done);
        }
        let claim = source.claim(&account.grasps);
        if account.mode == Mode::Auto {
            return claim.inputs().iter().for_each(|&input| self.unwritten.add(tag.key, input, Verdict::Done));
        } else if matches!(claim, Claim::None) && account.held.len() >= account.prefetch + SPARE {
            return;
        }
        let fingerprint = self.hasher.hash_one(message_id);
        account.held.insert(tag.serial, Held { claim, fingerprint });
        if let Some(index) = &mut self.index.0 {
            index.insert((fingerprint, tag));
        }
        // Only a group that was given a deadline gets this far: it takes messages back without a word, oldest first.
        if account.held.len() > 2 * account.prefetch + SPARE
            && let Some((serial, held)) = account.held.pop_first()
        {
            self.index.remove(Tag { serial, key: tag.key }, &held);
        }
    }

    /// The frames encoded so far have been written, or cannot be.
    pub(super) fn note_write(&mut self, has_succeeded: bool) {
        let written = std::mem::take(&mut self.unwritten);
        if has_succeeded {
            self.due.append(written);
        } else {
            self.has_lost_frames = true;
        }
    }

    pub(super) fn awaits_write(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// The oldest frame that is held with this `message-id`, on the subscription `key` if that is known.
    pub(super) fn find(&mut self, message_id: &[u8], key: Option<u64>) -> Option<Tag> {
        let index = self.index.0.get_or_insert_with(|| {
            let entries = self.accounts.iter().flat_map(|(&key, account)| {
                account.held.iter().map(move |(&serial, held)| (held.fingerprint, Tag { serial, key }))
            });
            entries.collect()
        });
        let wanted = self.hasher.hash_one(message_id);
        let alike = index.range((wanted, Tag { serial: 0, key: 0 })..).take_while(|entry| entry.0 == wanted);
        alike.map(|entry| entry.1).find(|tag| key.is_none_or(|key| key == tag.key))
    }

    pub(super) fn holds(&self, tag: Tag) -> bool {
        self.accounts.get(&tag.key).is_some_and(|account| account.held.contains_key(&tag.serial))
    }

    /// Takes out the messages that a verdict on this frame covers.
    #[inline]
    pub(super) fn take(&mut self, tag: Tag, mut each: impl FnMut(Input)) {
        let Some(account) = self.accounts.get_mut(&tag.key) else { return };
        let Some(named) = account.held.remove(&tag.serial) else { return };
        let mut take = |serial, held: Held| {
            self.index.remove(Tag { serial, key: tag.key }, &held);
            held.claim.inputs().iter().copied().for_each(&mut each);
        };
        if account.mode == Mode::Cumulative {
            account.held.extract_if(..tag.serial, |_, _| true).for_each(|(serial, held)| take(serial, held));
        }
        take(tag.serial, named);
    }

    /// Makes a verdict on this frame due.
    #[inline]
    pub(super) fn judge(&mut self, tag: Tag, verdict: Verdict<'static>) {
        let mut due = std::mem::take(&mut self.due);
        self.take(tag, |input| due.add(tag.key, input, verdict));
        self.due = due;
    }

    /// Closes an account, and gives back as unseen whatever was not sent, so that it does not count as a delivery.
    ///
    /// That takes knowing all that the client has had, which `is_complete` vouches for.
    pub(super) fn close(&mut self, key: u64, is_complete: bool) {
        let Some(account) = self.accounts.remove(&key) else { return };
        let mut seen: HashMap<LogName, Vec<u64>> = HashMap::new();
        for (serial, held) in account.held {
            self.index.remove(Tag { serial, key }, &held);
            for input in held.claim.inputs() {
                seen.entry(input.grasp.log).or_default().push(input.position);
            }
        }
        if !is_complete || self.has_lost_frames || self.awaits_write() {
            return;
        }
        for (log, grasp) in account.grasps {
            let (mut positions, mut start) = (seen.remove(&log).unwrap_or_default(), 0);
            positions.sort_unstable();
            for end in positions.into_iter().chain([u64::MAX]) {
                if start < end {
                    self.due.add_range(key, grasp, start..end, Verdict::Leave);
                }
                start = end.saturating_add(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEY: u64 = 7;
    const LOG: LogName = LogName { topic: 1, shard: 0 };

    fn ledger(mode: Mode, positions: impl IntoIterator<Item = u64>) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.open(KEY, "d".into(), mode, 10);
        ledger.set_grasp(KEY, LOG, Some(Grasp { durable: 1, log: LOG, epoch: 1 }));
        // Makes the index, so that it must be kept up.
        assert_eq!(ledger.find(b"", None), None);
        for (serial, position) in (0..).zip(positions) {
            ledger.note_frame(Tag { serial, key: KEY }, Source::Message(LOG, position), &position.to_le_bytes());
        }
        ledger
    }

    fn due(ledger: &mut Ledger) -> Vec<(u64, u64)> {
        std::mem::take(&mut ledger.due).into_runs().flat_map(|run| run.positions).map(|it| (it.start, it.end)).collect()
    }

    #[test]
    fn auto_acknowledges_only_what_was_written() {
        let mut written = ledger(Mode::Auto, 1..4);
        assert_eq!(due(&mut written), []);
        written.note_write(true);
        assert_eq!(due(&mut written), [(1, 4)]);

        let mut lost = ledger(Mode::Auto, 1..4);
        lost.note_write(false);
        lost.close(KEY, true);
        assert_eq!(due(&mut lost), []);
    }

    #[test]
    fn a_loss_is_acknowledged_with_the_frame_that_tells_it() {
        let mut ledger = ledger(Mode::Individual, []);
        assert!(ledger.note_loss(KEY, LOG, 5));
        ledger.note_write(true);
        assert_eq!(due(&mut ledger), []);
        ledger.note_frame(Tag { serial: 0, key: KEY }, Source::Message(LOG, 6), b"id");
        ledger.note_write(true);
        assert_eq!(due(&mut ledger), [(5, 6)]);
    }

    #[test]
    fn closing_gives_back_all_but_what_was_sent() {
        let mut ledger = ledger(Mode::Individual, [9, 3, 4]);
        ledger.close(KEY, true);
        assert_eq!(due(&mut ledger), [(0, 3), (5, 9), (10, u64::MAX)]);
        assert_eq!(ledger.index.0, Some(BTreeSet::new()));
    }

    #[test]
    fn an_account_is_bounded_and_notices_push_no_message_out() {
        let flooded = ledger(Mode::Individual, 1..10_000);
        assert_eq!((flooded.accounts[&KEY].held.len(), flooded.index.0.unwrap().len()), (1044, 1044));

        let mut noticed = ledger(Mode::Individual, [1]);
        (1..10_000).for_each(|serial| noticed.note_frame(Tag { serial, key: KEY }, Source::None, b"notice"));
        assert!(noticed.holds(Tag { serial: 0, key: KEY }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn verdicts_in_any_order_cover_each_message_once(
            sent in Just((1..12).collect::<Vec<u64>>()).prop_shuffle(),
            named in prop::collection::vec(0..14_u64, 0..20),
            is_cumulative: bool,
        ) {
            let mut ledger = ledger(if is_cumulative { Mode::Cumulative } else { Mode::Individual }, sent.clone());
            let mut held = sent;
            for position in named {
                let mut taken = Vec::new();
                if let Some(tag) = ledger.find(&position.to_le_bytes(), Some(KEY)) {
                    ledger.take(tag, |input| taken.push(input.position));
                }
                let at = held.iter().position(|&it| it == position);
                let covered = at.map_or(0..0, |at| if is_cumulative { 0..at + 1 } else { at..at + 1 });
                prop_assert_eq!(taken, held.drain(covered).collect::<Vec<_>>());
            }
            prop_assert_eq!(ledger.index.0.unwrap().len(), held.len());
        }

        #[test]
        fn a_tag_reads_back(serial: u64, key: u64) {
            let mut text = Vec::new();
            Tag { serial, key }.put(&mut text);
            prop_assert_eq!(Tag::read(str::from_utf8(&text).unwrap()), Some(Tag { serial, key }));
        }
    }
}
