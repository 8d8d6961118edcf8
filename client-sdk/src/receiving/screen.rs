//! Decides what becomes of each record that is delivered to an identity. No I/O: the wallet is given.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use hashbrown::HashMap;
use tidings_filter::{Content, Filter, Subject, Verdict};
use tidings_trust::{Author, Obstacle, Opener, RepeatGuard, Wallet};
use tidings_wire::admin::{Mode, Signer};
use tidings_wire::{Code, Limits, LogName, Pattern, Record, Refusal, Unevaluated, build, topic_of};

use crate::{Message, Withheld, WithheldCause};

/// What [`Effort::Brief`] takes on: well under a millisecond.
const BRIEF_BYTES: usize = 32 << 10;
const BRIEF_FUEL: u64 = 50_000;
/// Small opened messages share buffers of this size.
const SHARED_BYTES: usize = 16 << 10;
/// Working memory beyond this is not kept for the next message.
const KEPT_BYTES: usize = 256 << 10;
/// Logs whose topics are remembered.
const MOST_LOGS: usize = 65_536;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// As much as an async thread can spare.
    Brief,
    Full,
}

pub(super) enum Ruling {
    Passes {
        /// The opened record, if that is not the one that came.
        opened: Option<Bytes>,
        signer: Option<Arc<Author>>,
        /// It has come before, and the broker has since told of a loss that explains that.
        is_excused: bool,
    },
    FilteredOut,
    Unevaluated(Box<Unevaluated>),
    Withheld(Box<Withheld>),
    /// Fresh credentials may help. If they do not, it is withheld.
    Lacks(Lack, Box<Withheld>),
    NeedsEffort,
}

/// What a wallet lacks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lack {
    Card(Signer),
    Key(u64),
    Charter(LogName),
}

pub(super) struct Screen {
    pattern: Pattern,
    filter: Option<Filter>,
    /// Whether the broker has not been told all conditions, so that it has applied them to no record.
    is_blind: bool,
    limits: Limits,
    opener: Opener,
    pub(super) repeats: RepeatGuard,
    pub(super) topics: HashMap<LogName, Box<str>>,
    content: Content,
    plain: Vec<u8>,
    shared: BytesMut,
}

impl Screen {
    /// `filter` is the subscription's whole filter, unless that has no conditions.
    pub(super) fn new(pattern: Pattern, filter: Option<Filter>, is_blind: bool, limits: Limits) -> Self {
        let (opener, repeats, topics, content, plain, shared) = Default::default();
        Self { pattern, filter, is_blind, limits, opener, repeats, topics, content, plain, shared }
    }

    /// A message may be examined any number of times.
    pub(super) fn examine(&mut self, wallet: &Wallet, log: LogName, message: &Message, effort: Effort) -> Ruling {
        if effort == Effort::Brief && message.record.len() > BRIEF_BYTES {
            return Ruling::NeedsEffort;
        }
        let ruling = self.rule(wallet, log, message, effort);
        if self.plain.capacity() + self.content.heap_size() > KEPT_BYTES {
            (self.plain, self.content) = Default::default();
        }
        ruling
    }

    fn rule(&mut self, wallet: &Wallet, log: LogName, message: &Message, effort: Effort) -> Ruling {
        let (record, position) = (message.record(), message.position);
        let (path, known) = (record.path(), self.topics.get(&log).map(|topic| &**topic));
        let topic = known.or(self.pattern.topic()).unwrap_or(topic_of(path));
        let withheld = |cause, reason| Box::new(Withheld { topic: topic.to_owned(), position, cause, reason });
        if topic != topic_of(path) || !self.pattern.matches(path) {
            let reason = format!("a message to {path:?} belongs to another topic, or was not asked for");
            return Ruling::Withheld(withheld(WithheldCause::Moved, reason));
        }

        self.plain.clear();
        let opened = match self.opener.open(wallet, &record, &mut self.plain) {
            Ok(opened) => opened,
            Err(Obstacle::Refused(refusal)) => {
                return Ruling::Withheld(withheld(cause_of(wallet, &record, &refusal), refusal.message));
            }
            Err(Obstacle::Missing { card, otherwise }) => {
                let seal = record.enclosed().unwrap_or(record).seal();
                let lack = card.map(Lack::Card).or(seal.map(|seal| Lack::Key(seal.key))).unwrap_or(Lack::Charter(log));
                return Ruling::Lacks(lack, withheld(cause_of(wallet, &record, &otherwise), otherwise.message));
            }
        };
        let is_excused = match self.repeats.check(&opened, position) {
            Ok(is_excused) => is_excused,
            Err(refusal) => return Ruling::Withheld(withheld(WithheldCause::Repeated, refusal.message)),
        };
        if known.is_none() && self.topics.len() < MOST_LOGS {
            self.topics.insert(log, topic_of(path).into());
        }

        if let Some(filter) = self.filter.as_ref().filter(|_| self.is_blind || record.is_opaque()) {
            let (plain, is_brief) = (opened.record, effort == Effort::Brief);
            if is_brief && filter.reads_body() && !Content::is_plain(plain.body()) {
                return Ruling::NeedsEffort;
            }
            self.content.reset();
            let mut subject = Subject::of(&plain, &mut self.content, &self.limits);
            match filter.evaluate(&mut subject, if is_brief { BRIEF_FUEL } else { self.limits.filter_fuel }) {
                Verdict::Match => {}
                Verdict::NoMatch => return Ruling::FilteredOut,
                Verdict::OutOfFuel if is_brief => return Ruling::NeedsEffort,
                verdict => return unevaluated(&plain, position, verdict, &self.limits),
            }
        }
        let signer = opened.author;
        Ruling::Passes { opened: record.is_opaque().then(|| self.take_plain()), signer, is_excused }
    }

    fn take_plain(&mut self) -> Bytes {
        if self.plain.len() > SHARED_BYTES / 4 {
            return std::mem::take(&mut self.plain).into();
        } else if !self.shared.try_reclaim(self.plain.len()) {
            self.shared = BytesMut::with_capacity(SHARED_BYTES);
        }
        self.shared.extend_from_slice(&self.plain);
        self.shared.split().freeze()
    }
}

fn cause_of(wallet: &Wallet, record: &Record<'_>, refusal: &Refusal) -> WithheldCause {
    match wallet.mode(topic_of(record.path())) {
        _ if refusal.code == Code::Denied => WithheldCause::Unopened,
        Mode::Open => WithheldCause::Forged,
        mode if record.proof().is_none() || (mode == Mode::Sealed && record.seal().is_none()) => {
            WithheldCause::Stripped
        }
        _ => WithheldCause::Forged,
    }
}

fn unevaluated(record: &Record<'_>, position: u64, verdict: Verdict, limits: &Limits) -> Ruling {
    let reason = if verdict == Verdict::OutOfFuel {
        "the filter ran out of fuel; simplify it".to_owned()
    } else if let Some(manifest) = record.manifest() {
        manifest.why_unread(limits)
    } else {
        "the body passes the broker's limits.message_size, or the default limits.xml_depth or limits.entity_expansion"
            .to_owned()
    };
    let message = build!(Unevaluated { topic: topic_of(record.path()).to_owned(), position: position, reason: reason });
    Ruling::Unevaluated(Box::new(message))
}
