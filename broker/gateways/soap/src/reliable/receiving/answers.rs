//! The answers that are kept for requests that come again.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use crate::envelope::{Complaint, Fault, Outgoing, Part, Soap};
use crate::reliable::vocabulary::Numbers;

const MOST_ANSWERS: usize = 256;
const FORMAT: u8 = 1;

/// What a request is answered with.
pub(super) type Answer = Result<Option<Outgoing>, Fault>;

/// Which of a sequence's requests have one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Answers {
    /// By the request's number: that of its reply on the offered sequence, if it has one.
    kept: BTreeMap<u64, Option<u64>>,
    /// How many replies have been numbered.
    replies: u64,
}

impl Answers {
    /// The oldest makes room, if need be.
    pub(super) fn add(&mut self, request: u64) {
        if self.kept.len() >= MOST_ANSWERS {
            self.kept.pop_first();
        }
        self.kept.insert(request, None);
    }

    pub(super) fn has(&self, request: u64) -> bool {
        self.kept.contains_key(&request)
    }

    /// Gives a request's reply the next number, unless it has one or is forgotten.
    pub(super) fn number_reply(&mut self, request: u64) {
        if let Some(reply @ None) = self.kept.get_mut(&request) {
            self.replies += 1;
            *reply = Some(self.replies);
        }
    }

    pub(super) fn reply_number(&self, request: u64) -> Option<u64> {
        *self.kept.get(&request)?
    }

    /// Whether there have been replies with all these numbers.
    pub(super) fn has_sent(&self, replies: &Numbers) -> bool {
        replies.last().is_none_or(|range| *range.end() <= self.replies)
    }

    /// Forgets the replies that have been acknowledged.
    pub(super) fn forget(&mut self, replies: &Numbers) {
        self.kept.retain(|_, reply| reply.is_none_or(|it| !replies.contains(&it)));
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = u64> {
        self.kept.keys().copied()
    }
}

/// A reply or a fault, without its addressing.
#[derive(Serialize, Deserialize)]
struct Kept {
    fault: bool,
    soap: Soap,
    action: String,
    headers: String,
    body: String,
    /// Each one's name, type, and bytes in base 64.
    parts: Vec<(String, String, String)>,
}

/// A reply may hold what was read from a sealed topic, and notes lie in clear. So it is encrypted, with a key that
/// follows from the sequence's identifier, which is not stored.
#[derive(Clone, Copy)]
pub(super) struct AnswerKey([u8; 32]);

impl AnswerKey {
    pub(super) fn of(id: &str) -> Self {
        Self(blake3::derive_key("tidings soap reliable answers 1", id.as_bytes()))
    }

    fn cipher(self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.0).ok().map(LessSafeKey::new)
    }

    pub(super) fn seal(self, message: Outgoing, is_fault: bool) -> Option<Vec<u8>> {
        let part = |part: Part| (part.name, part.content_type, BASE64_STANDARD.encode(part.bytes));
        let kept = Kept {
            fault: is_fault,
            soap: message.soap,
            action: message.action,
            headers: message.headers.into_string(),
            body: message.body.into_string(),
            parts: message.parts.into_iter().map(part).collect(),
        };
        let (mut text, mut nonce) = (serde_json::to_vec(&kept).ok()?, [0; NONCE_LEN]);
        getrandom::fill(&mut nonce).ok()?;
        self.cipher()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text).ok()?;
        Some([&[FORMAT][..], &nonce, &text].concat())
    }

    pub(super) fn open(self, sealed: &[u8]) -> Option<Answer> {
        let (nonce, text) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let mut text = text.to_vec();
        let text = self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut text).ok()?;
        let kept: Kept = serde_json::from_slice(text).ok()?;
        let mut message = Outgoing::new(kept.soap, kept.action, Default::default());
        message.headers.insert(kept.headers);
        message.body.insert(kept.body);
        for (name, content_type, bytes) in kept.parts {
            message.parts.push(Part { name, content_type, bytes: BASE64_STANDARD.decode(bytes).ok()?.into() });
        }
        let complaint = Complaint { codes: vec!["Sender".to_owned()], reason: String::new() };
        Some(if kept.fault { Err(Fault::relayed(message, &complaint)) } else { Ok(Some(message)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::{Namespace, Xml};

    #[test]
    fn only_the_sequences_identifier_opens_an_answer() {
        let mut reply = Outgoing::new(Soap::V11, "urn:a", Xml::of(Namespace::NONE, "secret", |_| {}));
        reply.parts.push(Part { name: "n".into(), content_type: "a/b".into(), bytes: vec![0, 255].into() });
        let sealed = AnswerKey::of("one").seal(reply.clone(), false).unwrap();
        assert!(memchr::memmem::find(&sealed, b"secret").is_none() && AnswerKey::of("two").open(&sealed).is_none());
        let again = AnswerKey::of("one").open(&sealed).unwrap().unwrap().unwrap();
        assert_eq!((again.write().text, again.parts), (reply.write().text, reply.parts));
    }
}
