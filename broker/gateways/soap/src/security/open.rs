//! Takes the protection off a message, in whichever order it was put on.

use tidings_filter::Document;
use tidings_wire::{Limits, Timestamp};

use super::decrypt::Decrypter;
use super::freshness::fresh_until;
use super::signed::{Unsigned, reduce};
use super::verify::{Forms, Signature, reread, verify};
use super::{Keyring, WSSE, WSU, XENC, faults, only};
use crate::envelope::{Envelope, Fault};
use crate::xml::Element;

/// Of a Security header, so that all which looks through one for each of its parts stays quick.
const LONGEST_HEADER: usize = 512 << 10;

pub(super) struct Opened {
    /// In clear, without its Security header, and reduced to what is signed if anything is.
    pub(super) envelope: Envelope,
    pub(super) unsigned: Unsigned,
    pub(super) signature: Option<Signature>,
    pub(super) freshness: Option<Freshness>,
    pub(super) username_token: Option<Document>,
    pub(super) was_encrypted: bool,
}

/// What a Timestamp says.
#[derive(Clone, Copy)]
pub(super) struct Freshness {
    pub(super) until: Timestamp,
    pub(super) is_signed: bool,
}

/// The message must have a Security header.
pub(super) fn open(sent: &Envelope, keyring: &Keyring, limits: &Limits, now: Timestamp) -> Result<Opened, Fault> {
    let security = security_of(sent)?;
    // Before the keys are used, and while the fault may still say why.
    if let Some(timestamp) = only(security.children(), WSU, "Timestamp")? {
        fresh_until(timestamp, keyring.max_age, now)?;
    }
    let decrypter = Decrypter::new(security, keyring.key.as_ref().and_then(|key| key.decrypter.as_ref()))?;
    let mut opener = Opener { keyring, limits, now, decrypter };
    opener.open(sent).map_err(|fault| faults::hide_if(opener.decrypter.has_begun(), fault))
}

struct Opener<'a> {
    keyring: &'a Keyring,
    limits: &'a Limits,
    now: Timestamp,
    decrypter: Decrypter<'a>,
}

impl Opener<'_> {
    fn open(&mut self, sent: &Envelope) -> Result<Opened, Fault> {
        let with_clear_header = self.decrypter.decrypt(sent, security_of(sent)?, self.limits)?;
        let envelope = with_clear_header.as_ref().unwrap_or(sent);
        let has_ciphertext = || envelope.body().descendants().any(|it| it.is(XENC, "EncryptedData"));
        // Toolkits disagree on how the header's order tells which came first, but a signature fits only one way.
        match self.verify(envelope) {
            Ok(proof) => {
                let mut opened = self.strip(envelope, proof)?;
                if let Some(clear) = self.decrypter.decrypt(&opened.envelope, opened.envelope.body(), self.limits)? {
                    opened.envelope = clear;
                }
                Ok(Opened { was_encrypted: self.decrypter.has_begun(), ..opened })
            }
            Err(fault) if has_ciphertext() => {
                let clear = self.decrypter.decrypt(envelope, envelope.body(), self.limits)?.ok_or(fault)?;
                self.strip(&clear, self.verify(&clear)?)
            }
            Err(fault) => Err(fault),
        }
    }

    fn verify(&self, envelope: &Envelope) -> Result<Option<(Signature, Forms)>, Fault> {
        let proof = verify(envelope, security_of(envelope)?, &self.keyring.known, self.limits)?;
        proof.iter().try_for_each(|(signature, _)| signature.signer.check_validity(self.now))?;
        Ok(proof)
    }

    /// Takes the Security header off, and keeps what its tokens say.
    fn strip(&self, envelope: &Envelope, proof: Option<(Signature, Forms)>) -> Result<Opened, Fault> {
        let (security, (signature, forms)) = (security_of(envelope)?, proof.unzip());
        let form_of = |token: Element<'_>| forms.as_ref()?.get(&token.number());
        let read = |token: Element<'_>| reread(&form_of(token).cloned().unwrap_or_else(|| token.to_xml()), self.limits);
        let freshness = only(security.children(), WSU, "Timestamp")?.map(|timestamp| {
            let until = fresh_until(Element::root(&read(timestamp)?), self.keyring.max_age, self.now)?;
            Ok::<_, Fault>(Freshness { until, is_signed: form_of(timestamp).is_some() })
        });
        let username_token = only(security.children(), WSSE, "UsernameToken")?.map(read).transpose()?;
        let (envelope, unsigned) = match &forms {
            Some(forms) => reduce(envelope, forms, self.limits)?,
            None => {
                let (text, span) = (envelope.text(), security.span());
                let text = [&text[..span.start], &text[span.end..]].concat();
                (envelope.with_text(&text, self.limits)?, Unsigned::default())
            }
        };
        let (freshness, was_encrypted) = (freshness.transpose()?, self.decrypter.has_begun());
        Ok(Opened { envelope, unsigned, signature, freshness, username_token, was_encrypted })
    }
}

fn security_of(envelope: &Envelope) -> Result<Element<'_>, Fault> {
    let security = only(envelope.headers(), WSSE, "Security")?.filter(|it| it.source().len() <= LONGEST_HEADER);
    security.ok_or_else(|| faults::invalid(format_args!("a Security header may have {} KiB", LONGEST_HEADER >> 10)))
}
