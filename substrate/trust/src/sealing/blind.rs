//! Turns a subscriber's conditions on a sealed body into what a broker may know of them.

use std::collections::BTreeSet;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tidings_filter::Filter;
use tidings_wire::{Blind, Filters, Limits, Pattern, Record, Refusal, Segment, topic_of};
use zeroize::Zeroizing;

use super::keys::key_prefix;
use super::wallet::Guarded;
use crate::{Identity, Wallet};

const VERSION: u8 = 1;
/// Conditions are padded to a multiple of this, so that their length says little.
const PADDING: usize = 64;
const MOST_KEYS: usize = 256;
const MOST_TOKENS: usize = 4096;

/// One subscription's conditions on the body, and the path prefixes for which it derives routing tokens.
pub struct Blinder {
    pattern: Pattern,
    filter: Filter,
    conditions: String,
    met: BTreeSet<String>,
    /// That of the record last met.
    epoch: u32,
    /// What the last [`Blind`] was made for, if it could have keys at all.
    covered: Option<Covered>,
}

struct Covered {
    charter: u64,
    epochs: BTreeSet<u32>,
    prefixes: BTreeSet<String>,
    /// For how many keys there is room.
    room: usize,
}

impl Blinder {
    /// `conditions` are those on the body, as `tidings_filter::take_body_conditions` gives them.
    pub fn new(identity: &Identity, pattern: &Pattern, conditions: &Filters, limits: &Limits) -> Result<Self, Refusal> {
        let filter = Filter::compile(pattern.clone(), conditions, limits)?;
        let conditions = Siv::of(identity).encrypt(conditions);
        Ok(Self { pattern: pattern.clone(), filter, conditions, met: BTreeSet::new(), epoch: u32::MAX, covered: None })
    }

    /// The conditions in [`Blind::conditions`], if they are this identity's.
    pub fn reveal(identity: &Identity, conditions: &str) -> Option<Filters> {
        Siv::of(identity).decrypt(conditions)
    }

    /// The conditions, compiled with the pattern, to apply to what has been opened.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// What to subscribe with: at most 256 keys and 4,096 tokens. They are of the latest epochs at first, and then of
    /// those from the record last met onwards, so that a replay is filtered however many keys it crosses.
    ///
    /// It has no keys unless the pattern names a sealed topic and the conditions need a value of a routing field.
    pub fn blind(&mut self, wallet: &Wallet) -> Blind {
        let mut blind = Blind { conditions: self.conditions.clone(), ..Blind::default() };
        self.covered = None;
        let Some(topic) = self.pattern.topic().and_then(|topic| wallet.guarded(topic)) else { return blind };
        let Some(needs) = topic.routing().ok().and_then(|routing| routing.needs(&self.filter)) else { return blind };
        let mut values = vec![Vec::new(); needs.len()];
        needs.iter().zip(&mut values).for_each(|((field, value), bytes)| value.encode(*field, bytes));

        let (keyring, room) = (topic.keyring(), MOST_KEYS.min(MOST_TOKENS / values.len().max(1)));
        let mut prefixes = self.met.clone();
        prefixes.extend(self.foreseen(topic).take(room.saturating_sub(prefixes.len())));
        let (earlier, later) = keyring.epochs().split_at(keyring.epochs().partition_point(|&epoch| epoch < self.epoch));
        let nearest = later.iter().chain(earlier.iter().rev());
        let epochs: BTreeSet<_> = nearest.copied().take(room / prefixes.len().max(1)).collect();
        for key in epochs.iter().flat_map(|&epoch| prefixes.iter().filter_map(move |it| keyring.key(it, epoch))) {
            blind.keys.push(key.id);
            blind.tokens.extend(values.iter().map(|value| key.token(value)));
        }
        blind.keys.sort_unstable();
        blind.tokens.sort_unstable();
        self.covered = Some(Covered { charter: topic.charter.id, epochs, prefixes, room });
        blind
    }

    /// Notes the key of a record, as it came, that `wallet` has opened. `true` means that [`blind`](Self::blind) would
    /// now cover that key too, so that it pays to subscribe again.
    pub fn meet(&mut self, wallet: &Wallet, record: &Record<'_>) -> bool {
        let name = topic_of(record.path());
        let (Some(covered), Some(seal), Some(topic)) = (&self.covered, record.seal(), wallet.guarded(name)) else {
            return false;
        };
        if self.pattern.topic() != Some(name) {
            return false;
        }
        self.epoch = seal.epoch;
        if covered.charter != topic.charter.id {
            self.met.clear();
            return true;
        }
        let prefix = key_prefix(record.path(), topic.charter.key_depth);
        if covered.prefixes.contains(prefix) {
            return !covered.epochs.contains(&seal.epoch);
        }
        self.met.len() < covered.room && !self.met.contains(prefix) && self.met.insert(prefix.to_owned())
    }

    /// The prefixes that the pattern or the grants fix, which need not be met first.
    fn foreseen<'a>(&'a self, topic: &'a Guarded) -> impl Iterator<Item = String> {
        let depth = topic.charter.key_depth.max(1);
        let literals = self.pattern.segments().take_while(|it| matches!(it, Segment::Literal(_))).count();
        let is_fixed = literals >= depth.into() || literals == self.pattern.segments().count();
        let granted = topic.keyring().nodes().filter(move |node| {
            let is_one_key = !node.is_branch || node.prefix.split('/').count() == usize::from(depth);
            is_one_key && node.to_string().parse().is_ok_and(|opened| self.pattern.overlaps(&opened))
        });
        let fixed = is_fixed.then(|| key_prefix(self.pattern.as_str(), depth));
        fixed.into_iter().chain(granted.map(|node| node.prefix())).map(str::to_owned)
    }
}

impl fmt::Debug for Blinder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blinder").field("pattern", &self.pattern).finish_non_exhaustive()
    }
}

/// Deterministic encryption as in RFC 5297: a keyed hash of the text is both its tag and the stream cipher's IV.
struct Siv {
    tagging: Zeroizing<[u8; 32]>,
    masking: Zeroizing<[u8; 32]>,
}

impl Siv {
    fn of(identity: &Identity) -> Self {
        let derive = |context| Zeroizing::new(blake3::derive_key(context, &*identity.secret()));
        Self { tagging: derive("tidings 1 conditions tag"), masking: derive("tidings 1 conditions mask") }
    }

    fn encrypt(&self, conditions: &Filters) -> String {
        let mut text = serde_json::to_vec(conditions).expect("every key is text");
        text.resize(text.len().next_multiple_of(PADDING), b' ');
        let tag = blake3::keyed_hash(&self.tagging, &text);
        URL_SAFE_NO_PAD.encode([&[VERSION][..], tag.as_bytes(), &self.masked(tag.as_bytes(), &text)].concat())
    }

    fn decrypt(&self, encrypted: &str) -> Option<Filters> {
        let bytes = URL_SAFE_NO_PAD.decode(encrypted).ok()?;
        let (tag, masked) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let text = self.masked(tag, masked);
        // A `Hash` compares in constant time.
        (blake3::keyed_hash(&self.tagging, &text) == *tag).then(|| serde_json::from_slice(&text).ok())?
    }

    fn masked(&self, tag: &[u8; 32], text: &[u8]) -> Vec<u8> {
        let mut stream = vec![0; text.len()];
        blake3::Hasher::new_keyed(&self.masking).update(tag).finalize_xof().fill(&mut stream);
        stream.iter_mut().zip(text).for_each(|(mask, byte)| *mask ^= byte);
        stream
    }
}
