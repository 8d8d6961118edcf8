//! A session's subscriptions, and the SUBACKs and UNSUBACKs that it is owed.

use std::collections::VecDeque;
use std::num::NonZeroU16;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidings_wire::Cursor;

use super::Wish;
use crate::codec::{Dialect, Fault, QoS, Reason};
use crate::names::{LOSSES, begins_with_wildcard};

/// How much of a note its subscriptions may take. All of it is written again with each batch of messages.
const MOST_KEPT: usize = 1 << 20;

/// What a note keeps of a subscription.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    #[serde(flatten)]
    pub(crate) wish: Wish,
    /// Behind it, every message has been sent or is a flight. A shared subscription leaves that to its group.
    pub(crate) cursor: Cursor,
    /// Whether retained messages are still to come.
    pub(crate) owes_retained: bool,
}

pub(super) struct Subscription {
    pub(super) standing: Standing,
    pub(super) skips_dollars: bool,
    /// No SUBACK for it is outstanding, so its messages may go.
    pub(super) is_answered: bool,
    /// The core has yet to say whether it is made.
    is_asked: bool,
    /// For its SUBACK.
    refusal: Option<Box<Fault>>,
}

enum Answer {
    Suback {
        id: NonZeroU16,
        /// For each filter, its key and its QoS.
        outcomes: Vec<Result<(u64, QoS), Fault>>,
        /// How many of those are known to wait for nothing.
        settled: usize,
    },
    Unsuback(NonZeroU16, Vec<bool>),
}

impl Answer {
    fn size(&self) -> usize {
        match self {
            Self::Suback { outcomes, .. } => size_of::<Self>() + size_of_val(outcomes.as_slice()),
            Self::Unsuback(_, existed) => size_of::<Self>() + existed.len(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    by_key: HashMap<u64, Box<Subscription>>,
    keys: HashMap<Box<str>, u64>,
    last_key: u64,
    /// The sizes of their wishes together.
    size: usize,
    answers: VecDeque<Answer>,
    owed_size: usize,
    /// The keys of those that a SUBACK has refused, which are yet to be ended at the core.
    refused: Vec<u64>,
}

impl Subscriptions {
    pub(crate) fn new_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    #[inline]
    pub(super) fn get(&self, key: u64) -> Option<&Subscription> {
        self.by_key.get(&key).map(|it| &**it)
    }

    #[inline]
    pub(crate) fn standing(&mut self, key: u64) -> Option<&mut Standing> {
        self.by_key.get_mut(&key).map(|it| &mut it.standing)
    }

    pub(super) fn standings(&self) -> impl Iterator<Item = &Standing> {
        self.by_key.values().filter(|it| it.refusal.is_none()).map(|it| &it.standing)
    }

    pub(crate) fn key_of(&self, filter: &str) -> Option<u64> {
        self.keys.get(filter).copied()
    }

    pub(super) fn watches_losses(&self) -> bool {
        self.keys.contains_key(LOSSES)
    }

    /// Whether a session that is kept has room for one more.
    pub(crate) fn check_room(&self, wish: &Wish) -> Result<(), Fault> {
        let cause = "the subscriptions of a session that is kept may take 1 MiB, which is about 3,500; use wildcards";
        if self.size + wish.size() <= MOST_KEPT { Ok(()) } else { Err(Fault::new(Reason::QUOTA, cause)) }
    }

    /// Takes one that is about to be made, and returns its key. One that is resumed gets no SUBACK.
    pub(crate) fn insert(&mut self, standing: Standing, is_resumed: bool) -> u64 {
        let (key, wish) = (self.new_key(), &standing.wish);
        self.size += wish.size();
        self.keys.insert(wish.filter.as_str().into(), key);
        let (skips_dollars, is_asked) = (begins_with_wildcard(&wish.filter), wish.filter != LOSSES);
        let subscription = Subscription { standing, skips_dollars, is_answered: is_resumed, is_asked, refusal: None };
        self.by_key.insert(key, Box::new(subscription));
        key
    }

    /// Gives new options to the one that selects the same messages, if there is one, and returns its key.
    pub(crate) fn renew(&mut self, wish: &Wish, wants_retained: bool) -> Option<u64> {
        let key = self.key_of(&wish.filter)?;
        let is_alike = |it: &&mut Box<Subscription>| it.standing.wish.content == wish.content && it.refusal.is_none();
        let subscription = self.by_key.get_mut(&key).filter(is_alike)?;
        (subscription.standing.wish, subscription.is_answered) = (wish.clone(), false);
        subscription.standing.owes_retained |= wants_retained;
        Some(key)
    }

    pub(crate) fn remove(&mut self, key: u64) -> Option<Standing> {
        let standing = self.by_key.remove(&key)?.standing;
        self.keys.remove(standing.wish.filter.as_str());
        self.size -= standing.wish.size();
        Some(standing)
    }

    pub(super) fn confirm(&mut self, key: u64) {
        self.by_key.get_mut(&key).into_iter().for_each(|subscription| subscription.is_asked = false);
    }

    /// The core refuses it. If no SUBACK is left to say so, the connection must end with the fault that is returned.
    pub(super) fn refuse(&mut self, key: u64, fault: Fault) -> Option<Fault> {
        let subscription = self.by_key.get_mut(&key)?;
        subscription.is_asked = false;
        if !subscription.is_answered {
            subscription.refusal = Some(Box::new(fault));
            return None;
        }
        let filter = &subscription.standing.wish.filter;
        let fault = Fault::new(fault.reason, format_args!("the subscription to {filter:?} cannot go on: {fault}"));
        // Otherwise every later connection of the session would end the same way.
        if !fault.is_passing() {
            self.remove(key);
            self.refused.push(key);
        }
        Some(fault)
    }

    pub(super) fn has_refused(&self) -> bool {
        !self.refused.is_empty()
    }

    pub(crate) fn take_refused(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.refused)
    }

    pub(super) fn awaits_confirmation(&self) -> bool {
        self.by_key.values().any(|subscription| subscription.is_asked)
    }

    pub(crate) fn owe_suback(&mut self, id: NonZeroU16, outcomes: Vec<Result<(u64, QoS), Fault>>) {
        self.owe(Answer::Suback { id, outcomes, settled: 0 });
    }

    pub(crate) fn owe_unsuback(&mut self, id: NonZeroU16, existed: Vec<bool>) {
        self.owe(Answer::Unsuback(id, existed));
    }

    pub(super) fn owes_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub(super) fn owed_size(&self) -> usize {
        self.owed_size
    }

    /// Appends the answers that wait for nothing more, in their order, and says whether there were any.
    pub(super) fn put_due(&mut self, dialect: Dialect, out: &mut Vec<u8>) -> bool {
        let before = out.len();
        while let Some(answer) = self.answers.pop_front_if(|answer| is_due(answer, &self.by_key)) {
            self.owed_size -= answer.size();
            match answer {
                Answer::Unsuback(id, existed) => dialect.put_unsuback(id, &existed, out),
                Answer::Suback { id, outcomes, .. } => {
                    let outcomes: Vec<_> = outcomes.into_iter().map(|outcome| self.conclude(outcome)).collect();
                    dialect.put_suback(id, &outcomes, out);
                }
            }
        }
        if self.answers.is_empty() {
            self.answers = VecDeque::new();
        }
        out.len() > before
    }

    fn owe(&mut self, answer: Answer) {
        self.owed_size += answer.size();
        self.answers.push_back(answer);
    }

    fn conclude(&mut self, outcome: Result<(u64, QoS), Fault>) -> Result<QoS, Fault> {
        let outcome = outcome.and_then(|(key, qos)| {
            let Some(subscription) = self.by_key.get_mut(&key) else { return Ok(qos) };
            subscription.is_answered = true;
            let Some(fault) = subscription.refusal.take() else { return Ok(qos) };
            self.remove(key);
            self.refused.push(key);
            Err(*fault)
        });
        outcome.inspect_err(|fault| tracing::info!(reason = ?fault.refusal.message, "refusing an MQTT subscription"))
    }
}

fn is_due(answer: &mut Answer, by_key: &HashMap<u64, Box<Subscription>>) -> bool {
    let Answer::Suback { outcomes, settled, .. } = answer else { return true };
    let is_asked = |key: &u64| by_key.get(key).is_some_and(|subscription| subscription.is_asked);
    *settled += outcomes[*settled..].iter().take_while(|it| !it.as_ref().is_ok_and(|(key, _)| is_asked(key))).count();
    *settled == outcomes.len()
}
