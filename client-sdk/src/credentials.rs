//! An identity's wallet, and the pulls that keep it up to date. One pull is on its way at a time, and all who ask
//! meanwhile share the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tidings_trust::{Identity, Wallet};
use tidings_wire::admin::{self, Answer, Request, Signer};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Code, Refusal};

use crate::Error;
use crate::publishing::RETRY_PAUSE;

/// The number of the request.
pub(crate) const PULL: u64 = u64::MAX;
/// The most cards that a broker gives at once.
const MOST_SIGNERS: usize = 256;
/// Verifying more cards, or a longer pass, would hold up an async thread.
const QUICK_CARDS: usize = 8;
const QUICK_PASS: usize = 64 << 10;

pub(crate) struct Credentials {
    identity: Arc<Identity>,
    held: Option<Held>,
    /// For each pull that has not ended, the signers whose cards it asks for. `phase` is that of the first.
    pulls: VecDeque<Vec<Signer>>,
    phase: Phase,
    ended: u64,
    /// That of the last to end.
    failure: Option<Error>,
    /// How often a broker has put the first off.
    put_off: u32,
    /// The one that the present link began with.
    of_link: Option<Pull>,
    unconfirmed: u64,
}

/// What the pulls have brought.
#[derive(Clone)]
pub(crate) struct Held {
    pub(crate) wallet: Arc<Wallet>,
    /// The version in force of each sealed topic's schema.
    pub(crate) schemas: Arc<BTreeMap<String, u32>>,
    /// Rises when the pass or those versions change, but not for cards.
    pub(crate) edition: u64,
}

/// How many pulls must have ended.
#[derive(Clone, Copy)]
pub(crate) struct Pull(u64);

enum Phase {
    Unsent,
    Sent,
    PutOff(Refusal),
    Arrived(Box<admin::Credentials>),
    Verifying,
}

impl Credentials {
    pub(crate) fn new(identity: Arc<Identity>) -> Self {
        let (held, pulls, ended, failure, put_off, of_link, unconfirmed) = Default::default();
        Self { identity, held, pulls, phase: Phase::Unsent, ended, failure, put_off, of_link, unconfirmed }
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.identity
    }

    pub(crate) fn held(&self) -> Option<&Held> {
        self.held.as_ref()
    }

    /// How many answers have come from a broker that was not sure to be up to date.
    pub(crate) fn unconfirmed(&self) -> u64 {
        self.unconfirmed
    }

    /// A pull that has not begun yet.
    pub(crate) fn ask(&mut self, signers: &[Signer]) -> Pull {
        if self.identity.is_invitation() {
            let cause = "an invitation has no grants; accept it with `tidings identity accept`, and use that identity";
            self.failure = Some(Refusal::new(Code::Denied, cause).into());
            return Pull(self.ended);
        }
        let begun = usize::from(!matches!(self.phase, Phase::Unsent | Phase::PutOff(_)));
        if self.pulls.len() == begun {
            self.pulls.push_back(Vec::new());
        }
        for signer in signers {
            match self.pulls.back_mut() {
                Some(last) if last.contains(signer) => {}
                Some(last) if last.len() < MOST_SIGNERS => last.push(*signer),
                _ => self.pulls.push_back(vec![*signer]),
            }
        }
        Pull(self.ended + self.pulls.len() as u64)
    }

    /// `None` until it has ended.
    pub(crate) fn outcome(&self, pull: Pull) -> Option<Result<&Held, Error>> {
        (self.ended >= pull.0).then(|| match &self.failure {
            None => self.held.as_ref().ok_or_else(Error::stopped),
            Some(error) => Err(error.clone()),
        })
    }

    /// What is held, once the pull with which the link began has ended. A pull that fails takes nothing away.
    pub(crate) fn of_link(&self) -> Option<Result<&Held, Error>> {
        Some(self.outcome(self.of_link?)?.or_else(|error| self.held.as_ref().ok_or(error)))
    }

    pub(crate) fn link_made(&mut self) -> Pull {
        if matches!(self.phase, Phase::Sent | Phase::PutOff(_)) {
            self.phase = Phase::Unsent;
        }
        let pull = self.ask(&[]);
        *self.of_link.insert(pull)
    }

    /// Begins a pull if one is due.
    pub(crate) fn write(&mut self, out: &mut FrameBuffer) {
        if let (Phase::Unsent, Some(signers)) = (&self.phase, self.pulls.front()) {
            out.request(PULL, &Request::Credentials { signers: signers.clone() });
            self.phase = Phase::Sent;
        }
    }

    pub(crate) fn awaits_answer(&self) -> bool {
        matches!(self.phase, Phase::Sent)
    }

    pub(crate) fn answered(&mut self, answer: Result<Answer, Refusal>) {
        match answer {
            _ if !self.awaits_answer() => {}
            Ok(Answer::Credentials(credentials)) => {
                self.unconfirmed += u64::from(credentials.unconfirmed);
                self.phase = Phase::Arrived(credentials);
            }
            Ok(_) => self.end(Err(another_answer())),
            Err(refusal) if is_passing(&refusal) => self.phase = Phase::PutOff(refusal),
            Err(refusal) => self.end(Err(refusal)),
        }
    }

    pub(crate) fn awaits_retry(&self) -> bool {
        matches!(self.phase, Phase::PutOff(_))
    }

    /// Asks again, unless brokers have been putting it off for longer than `patience`.
    pub(crate) fn retry(&mut self, patience: Duration) {
        let Phase::PutOff(refusal) = &self.phase else { return };
        self.put_off = self.put_off.saturating_add(1);
        match RETRY_PAUSE * self.put_off > patience {
            true => self.end(Err(refusal.clone())),
            false => self.phase = Phase::Unsent,
        }
    }

    #[inline]
    pub(crate) fn has_arrival(&self) -> bool {
        matches!(self.phase, Phase::Arrived(_))
    }

    /// What has arrived, to be verified without the connection's lock and given to [`end`](Self::end).
    pub(crate) fn take_arrival(&mut self) -> Option<Arrival> {
        match std::mem::replace(&mut self.phase, Phase::Verifying) {
            Phase::Arrived(credentials) => {
                Some(Arrival { identity: self.identity.clone(), earlier: self.held.clone(), credentials })
            }
            other => {
                self.phase = other;
                None
            }
        }
    }

    /// Ends the first pull.
    pub(crate) fn end(&mut self, outcome: Result<Held, Refusal>) {
        self.pulls.pop_front();
        (self.phase, self.ended, self.put_off) = (Phase::Unsent, self.ended + 1, 0);
        self.failure = outcome.map(|held| self.held = Some(held)).err().map(Error::from);
    }
}

/// A broker's answer, which is only its word so far.
pub(crate) struct Arrival {
    identity: Arc<Identity>,
    earlier: Option<Held>,
    credentials: Box<admin::Credentials>,
}

impl Arrival {
    pub(crate) fn is_quick(&self) -> bool {
        self.credentials.cards.len() <= QUICK_CARDS && self.credentials.pass.text.len() <= QUICK_PASS
    }

    pub(crate) fn verify(self) -> Result<Held, Refusal> {
        let Self { identity, earlier, credentials } = self;
        let wallet = match &earlier {
            Some(earlier) => earlier.wallet.updated(&credentials)?,
            None => Wallet::new(Identity::clone(&identity), &credentials.pass)?.with_cards(&credentials.cards)?,
        };
        let edition = earlier.map_or(0, |it| {
            let is_same = it.wallet.pass().version == wallet.pass().version && *it.schemas == credentials.schemas;
            it.edition + u64::from(!is_same)
        });
        Ok(Held { wallet: Arc::new(wallet), schemas: Arc::new(credentials.schemas), edition })
    }
}

/// Whether the same question may get an answer in a moment.
pub(crate) fn is_passing(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::Unavailable | Code::NoMajority)
}

pub(crate) fn another_answer() -> Refusal {
    Refusal::new(Code::Protocol, "the broker answered another question")
}
