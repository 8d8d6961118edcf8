//! What is asked of a publish: a grant, room in the rate and, on a signed or sealed topic, a proof.

use std::sync::Arc;
use std::time::Instant;

use tidings_trust::Verifier;
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Code, INBOX, PublicKey, Record, Refusal, topic_of};

use super::{Principal, Standing, denied};
use crate::state::KeyFence;

/// Judges consecutive records of one principal by its grants and its rate.
pub(crate) struct Screen<'a> {
    principal: &'a Principal,
    standing: Arc<Standing>,
}

impl<'a> Screen<'a> {
    pub(crate) fn new(principal: &'a Principal) -> Self {
        Self { principal, standing: principal.standing() }
    }

    /// The answer is the same whether or not the topic exists.
    #[inline]
    pub(crate) fn check(&self, record: &Record<'_>) -> Result<(), Refusal> {
        let (Standing { name, rights, .. }, path) = (&*self.standing, record.path());
        if record.encloses() {
            return Err(denied("only a broker encloses one message in another"));
        } else if topic_of(path) == INBOX {
            let cause = format_args!("`{name}` may read no requests, and so may not answer one");
            return if rights.may_write_to_inbox(path) { Ok(()) } else { Err(denied(cause)) };
        }
        let highest = rights.may_publish(path).ok_or_else(|| self.standing.lacks("publish", path))?;
        if record.priority() > highest {
            let (given, highest) = (record.priority().level(), highest.level());
            return Err(denied(format_args!(
                "`{name}` may publish to `{path}` with a priority of at most {highest}, and this message has {given}; \
                 give a lower --priority"
            )));
        }
        // Or its responder could be made to publish where the caller may not.
        match record.reply_to().filter(|path| topic_of(path) != INBOX && rights.may_publish(path).is_none()) {
            Some(path) => Err(self.standing.lacks("publish", path)),
            None => Ok(()),
        }
    }

    /// If its rate does not allow so many messages now: how many it does, and why not more.
    pub(crate) fn ration(&self, wanted: usize) -> Option<(usize, Refusal)> {
        let rate = self.standing.quota.rate.filter(|&rate| rate > 0)?;
        let allowed = self.principal.allow(rate, wanted, Instant::now());
        (allowed < wanted).then(|| (allowed, self.standing.over_quota("messages a second", rate, "rate")))
    }

    /// The same for messages that are taken together or not at all.
    pub(crate) fn ration_whole(&self, wanted: usize) -> Result<(), Refusal> {
        let Some((allowed, refusal)) = self.ration(wanted) else { return Ok(()) };
        self.principal.give_back(allowed);
        Err(refusal)
    }
}

impl Standing {
    /// Whether a topic that does not exist is made by its publishing there.
    pub(crate) fn may_create(&self, topic: &str) -> bool {
        self.rights.is_top_admin() || self.rights.publishing().any(|pattern| pattern.topic() == Some(topic))
    }

    pub(super) fn lacks(&self, right: &str, place: &str) -> Refusal {
        let name = &self.name;
        denied(format_args!(
            "`{name}` has no grant to {right} to `{place}`; an admin gives one with `tidings grant`, and `tidings access \
             ask` asks for one"
        ))
    }
}

impl Principal {
    /// What a topic knows one of its producers by. Nobody else can take that producer's sequences.
    pub(crate) fn producer(&self, producer: u64) -> u64 {
        let hash = blake3::keyed_hash(&self.key.0, &producer.to_le_bytes());
        if producer == 0 { 0 } else { u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]).max(1) }
    }
}

/// Checks that records are signed, and sealed, as their topic demands.
pub(crate) struct Protection {
    /// `None` for an open topic.
    charter: Option<Charter>,
    signer: PublicKey,
    vouched_for: Option<String>,
    schema: Option<u32>,
    is_for_transaction: bool,
    verifier: Verifier,
}

impl Protection {
    pub(crate) fn new(charter: Option<Charter>, publisher: &Principal, schema: Option<u32>) -> Self {
        let (signer, verifier) = (publisher.key, publisher.verifier.fork());
        Self { charter, signer, vouched_for: None, schema, is_for_transaction: false, verifier }
    }

    /// For what this broker has signed in the name of a gateway's user.
    pub(crate) fn vouched(self, broker: PublicKey, user: &str) -> Self {
        Self { signer: broker, vouched_for: Some(user.to_owned()), ..self }
    }

    /// A transaction's records are not judged by their sequences, so one that is signed for none must not pass in one.
    pub(crate) fn for_transaction(self) -> Self {
        Self { is_for_transaction: true, ..self }
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.charter.is_some()
    }

    /// No record that passes is sealed under an older key.
    pub(crate) fn oldest_key(&self) -> Option<KeyFence> {
        let sealed = self.charter.as_ref().filter(|charter| charter.mode == Mode::Sealed);
        sealed.map(|charter| KeyFence { charter: charter.id, epoch: charter.epoch })
    }

    #[inline]
    pub(crate) fn check(&mut self, record: &Record<'_>) -> Result<(), Refusal> {
        let stale = |fault: &str| {
            let mode = self.charter.as_ref().map_or(Mode::Open, |charter| charter.mode);
            let topic = topic_of(record.path());
            Err(Refusal::new(Code::StaleKey, format_args!("the topic `{topic}` is {mode}, and the message {fault}")))
        };
        let Some(charter) = &self.charter else {
            return if record.proof().is_some() || record.is_opaque() { stale("is signed or sealed") } else { Ok(()) };
        };
        match (record.seal(), charter.mode == Mode::Sealed) {
            _ if record.proof().is_none() => return stale("is not signed"),
            (None, true) => return stale("is not sealed"),
            (Some(_), false) => return stale("is sealed"),
            (Some(seal), true) if seal.charter != charter.id || seal.epoch < charter.epoch => {
                return stale("is sealed under a key that has been replaced");
            }
            (Some(seal), true) if self.schema.is_some_and(|version| seal.schema < version) => {
                return stale("was not validated by its present schema");
            }
            _ => {}
        }
        let claim = self.verifier.verify(record, charter.id)?;
        let fault = if claim.signer != self.signer || claim.vouched_for != self.vouched_for.as_deref() {
            "is signed by another than the connection's identity, or for another"
        } else if record.producer() == 0 || record.sequence() == 0 {
            "has no producer and sequence, by which a replay would be known"
        } else if claim.answers.is_some() || claim.in_transaction != self.is_for_transaction {
            "is signed for another use"
        } else {
            return Ok(());
        };
        Err(Refusal::new(Code::Forged, format_args!("the message {fault}")))
    }
}
