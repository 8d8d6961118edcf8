//! Verifies and decrypts what a broker delivers, trusting nothing but the wallet.

use std::fmt;
use std::sync::Arc;

use tidings_wire::admin::Signer;
use tidings_wire::{Code, HeaderBlock, INBOX, Limits, PublicKey, Record, Refusal, topic_of};

use super::cipher::Ciphers;
use super::repeats::Source;
use super::wallet::Guarded;
use crate::{Claim, Obstacle, Verifier, Wallet, check_name};

/// What the names of the headers begin with that a broker adds to a dead letter.
const DEAD: &str = "dead-";

/// Who published a message, by the KMC's word.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Author {
    /// The publisher's identity.
    pub name: String,
    /// The broker that signed in the publisher's place, and on whose word alone `name` then rests.
    pub vouched_by: Option<String>,
    /// The key that signed.
    pub key: PublicKey,
}

/// A message that is as its topic's charter demands.
#[derive(Clone)]
#[non_exhaustive]
pub struct Opened<'a> {
    /// In plain. It has been appended to the caller's buffer if what came was opaque, and else is what came.
    pub record: Record<'a>,
    /// `None` on an open topic.
    pub author: Option<Arc<Author>>,
    /// `None` for what has no one position: replies and dead letters.
    pub(super) source: Option<Source>,
}

impl fmt::Debug for Opened<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opened")
            .field("path", &self.record.path())
            .field("author", &self.author)
            .finish_non_exhaustive()
    }
}

/// The keys and verified signatures with which a subscriber opens records. Keep one for as long as it reads.
#[derive(Default)]
pub struct Opener {
    verifier: Verifier,
    ciphers: Ciphers,
    /// The last user that a broker vouched for.
    vouched: Option<Arc<Author>>,
}

impl Opener {
    /// Checks that a record is protected as its topic demands, by somebody who may publish to its path, and decrypts it
    /// to the end of `out` if it is sealed. On an error `out` is as it was.
    ///
    /// A dead letter that encloses a sealed record comes out as it would have been had that record been plain.
    pub fn open<'a>(
        &mut self,
        wallet: &Wallet,
        record: &Record<'a>,
        out: &'a mut Vec<u8>,
    ) -> Result<Opened<'a>, Obstacle> {
        let claim = (topic_of(record.path()) == INBOX).then(|| Claim::unverified(record)).flatten();
        self.open_under(wallet, record, claim.and_then(|claim| claim.answers), out)
    }

    /// As [`open`](Self::open), for what comes to the reply path of a request that was published to `request_path`. It
    /// must be protected as that was, by somebody who may read there.
    pub fn open_reply<'a>(
        &mut self,
        wallet: &Wallet,
        record: &Record<'a>,
        request_path: &str,
        out: &'a mut Vec<u8>,
    ) -> Result<Opened<'a>, Obstacle> {
        self.open_under(wallet, record, Some(request_path), out)
    }

    fn open_under<'a>(
        &mut self,
        wallet: &Wallet,
        record: &Record<'a>,
        answers: Option<&str>,
        out: &'a mut Vec<u8>,
    ) -> Result<Opened<'a>, Obstacle> {
        match wallet.protection(answers.unwrap_or(record.path()))? {
            Some(topic) => self.open_guarded(wallet, topic, record, answers, out),
            None if record.encloses() => self.open_enclosure(wallet, record, out),
            None if record.is_opaque() || record.proof().is_some() => Err(no_charter(record)),
            None => Ok(Opened { record: *record, author: None, source: None }),
        }
    }

    fn open_guarded<'a>(
        &mut self,
        wallet: &Wallet,
        topic: &Arc<Guarded>,
        record: &Record<'a>,
        answers: Option<&str>,
        out: &'a mut Vec<u8>,
    ) -> Result<Opened<'a>, Obstacle> {
        let claim = self.verifier.verify(record, topic.charter.id).map_err(|refusal| match refusal.code {
            // The topic may have been made again since the pass was.
            Code::StaleKey if record.proof().is_some() => Obstacle::missing(Code::Forged, refusal),
            _ => Refusal::new(Code::Forged, refusal).into(),
        })?;
        let seal = record.seal();
        if claim.answers != answers {
            return Err(forged(record, "was signed as the reply to another request").into());
        } else if record.encloses() || record.is_opaque() != topic.is_sealed() || seal.is_some() != topic.is_sealed() {
            let mode = topic.charter.mode;
            return Err(forged(record, format_args!("is not protected as a {mode} topic demands")).into());
        }
        let author = Some(self.author(wallet, &claim, record)?);
        let Claim { charter, signer, in_transaction, .. } = claim;
        let source = answers.is_none().then(|| Source { charter, signer, producer: record.producer(), in_transaction });
        let Some(seal) = seal else { return Ok(Opened { record: *record, author, source }) };

        let (start, cipher) = (out.len(), self.ciphers.get(topic, answers.unwrap_or(record.path()), seal.epoch)?);
        let plain = record.put_unsealed(out, |clear, text| cipher.decrypt(&seal, clear, text));
        match plain.and_then(|()| Record::read(&out[start..])) {
            Ok(record) => Ok(Opened { record, author, source }),
            Err(cause) => Err(forged(record, format_args!("was sealed wrongly by its publisher: {cause}")).into()),
        }
    }

    fn author(&mut self, wallet: &Wallet, claim: &Claim<'_>, record: &Record<'_>) -> Result<Arc<Author>, Obstacle> {
        let signer = Signer { charter: claim.charter, key: claim.signer };
        // A card that does not allow it may be out of date.
        let missing =
            |cause: fmt::Arguments<'_>| Obstacle::Missing { card: Some(signer), otherwise: forged(record, cause) };
        let card = wallet.card(&signer).ok_or_else(|| missing(format_args!("is signed by a key that has no grant")))?;
        let (is_allowed, deed) = match (claim.vouched_for, claim.answers) {
            (Some(_), _) => (card.vouches, "vouch for others"),
            (None, Some(request)) => (card.answer.iter().any(|it| it.matches(request)), "answer that request"),
            (None, None) => (card.publish.iter().any(|it| it.matches(record.path())), "publish there"),
        };
        let Author { name, key, .. } = &*card.author;
        if !is_allowed {
            return Err(missing(format_args!("is signed by `{name}`, who may not {deed}")));
        }
        let Some(user) = claim.vouched_for else { return Ok(card.author.clone()) };
        check_name(user).map_err(|_| forged(record, "is vouched for in a name that no identity can have"))?;
        self.vouched.take_if(|last| last.name != user || last.key != *key);
        let vouched = || Arc::new(Author { name: user.to_owned(), vouched_by: Some(name.clone()), key: *key });
        Ok(self.vouched.get_or_insert_with(vouched).clone())
    }

    /// Whatever the publisher signed is taken from the inner record, since the outer is only a broker's word.
    fn open_enclosure<'a>(
        &mut self,
        wallet: &Wallet,
        outer: &Record<'_>,
        out: &'a mut Vec<u8>,
    ) -> Result<Opened<'a>, Obstacle> {
        outer.check(&Limits::highest()).map_err(|cause| forged(outer, format_args!("is no dead letter: {cause}")))?;
        let inner = outer.enclosed().ok_or_else(|| forged(outer, "encloses something that is no sealed record"))?;
        let topic = wallet.protection(inner.path())?.ok_or_else(|| no_charter(&inner))?;
        let mut plain = Vec::new();
        let Opened { record: inner, author, .. } = self.open_guarded(wallet, topic, &inner, None, &mut plain)?;

        let (mut headers, id) = (HeaderBlock::default(), inner.id().to_string());
        for (name, value) in outer.headers().filter(|(name, _)| name.starts_with(DEAD)) {
            match name {
                "dead-path" => headers.push(name, inner.path()),
                "dead-id" => headers.push(name, &id),
                _ => headers.push(name, value),
            }
        }
        if outer.headers().get("dead-path").is_none() {
            headers.push("dead-path", inner.path());
        }
        inner.headers().filter(|(name, _)| !name.starts_with(DEAD)).for_each(|(name, value)| headers.push(name, value));

        let (mut draft, envelope, start) = (inner.to_draft(), outer.to_draft(), out.len());
        (draft.path, draft.headers, draft.id) = (envelope.path, headers.headers(), envelope.id);
        (draft.producer, draft.sequence) = (envelope.producer, envelope.sequence);
        (draft.expiry, draft.reply_to, draft.retain) = (envelope.expiry, None, false);
        draft.encode(out);
        let record =
            Record::read(&out[start..]).map_err(|cause| forged(outer, format_args!("is too long: {cause}")))?;
        Ok(Opened { record, author, source: None })
    }
}

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opener").field("verifier", &self.verifier).finish_non_exhaustive()
    }
}

pub(super) fn forged(record: &Record<'_>, cause: impl fmt::Display) -> Refusal {
    Refusal::new(Code::Forged, format_args!("a message to {:?} {cause}", record.path()))
}

fn no_charter(record: &Record<'_>) -> Obstacle {
    let card = Claim::unverified(record).map(|claim| Signer { charter: claim.charter, key: claim.signer });
    Obstacle::Missing { card, otherwise: forged(record, "is signed or sealed, though its topic is open") }
}
