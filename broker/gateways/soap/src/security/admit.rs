//! Who a secured request says that it is from, and what it takes to let it in.

use tidings_core::{Broker, Credential, Notebook};
use tidings_wire::{Code, Octets, Refusal, Timestamp};

use super::freshness::SKEW;
use super::open::Opened;
use super::replay::{self, Mark, Sighting};
use super::signed::check_destination;
use super::username::{credential_of, mark_of};
use super::{Keyring, Protection, faults};
use crate::envelope::{Envelope, Fault};
use crate::reliable::vocabulary::{Rm, WSR};
use crate::xml::Element;

/// What a request's Security header has come to.
pub(crate) struct Claims {
    /// The token digest of the certificate that has signed, and whether it has signed a Timestamp too.
    certificate: Option<(Octets<32>, bool)>,
    username: Option<Credential>,
    /// Of its signature and its nonce.
    marks: Vec<Mark>,
    /// Of all that it asks for, if reliable messaging would know a repeat of it.
    retransmission: Option<[u8; 32]>,
    was_encrypted: bool,
    /// What its reply is to have.
    pub(crate) reply: Protection,
}

impl Claims {
    pub(super) fn of(opened: &Opened, path: &str, keyring: &Keyring, has_kmc: bool) -> Result<Self, Fault> {
        let (now, signature) = (Timestamp::now(), opened.signature.as_ref());
        signature.map_or(Ok(()), |_| check_destination(&opened.envelope, path))?;
        let token = opened.username_token.as_ref().map(Element::root);
        let nonce = token.map_or(Ok(None), |it| mark_of(it, keyring.max_age, now))?;
        let username = token.filter(|_| has_kmc).map_or(Ok(None), |it| credential_of(it, keyring))?;
        let signed_until = opened.freshness.filter(|it| it.is_signed).map(|it| it.until);
        let until = signed_until.unwrap_or(now.after(keyring.max_age).after(SKEW));
        let signed = signature.map(|it| Mark { id: it.fingerprint, until });
        let reply = Protection {
            has_timestamp: opened.freshness.is_some(),
            is_signed: signature.is_some() && keyring.key.is_some(),
            reader: signature.map(|it| it.signer.clone()).filter(|it| opened.was_encrypted && it.is_rsa()),
            login: None,
        };
        Ok(Self {
            certificate: signature.map(|it| (it.signer.token_digest(), signed_until.is_some())),
            username,
            marks: signed.into_iter().chain(nonce).collect(),
            retransmission: is_deduplicated(&opened.envelope).then(|| fingerprint(&opened.envelope, path)),
            was_encrypted: opened.was_encrypted,
            reply,
        })
    }

    /// The first of these: its certificate if the KMC has that, its UsernameToken, and what HTTP gives.
    pub(crate) fn credential(&self, broker: &Broker, by_http: Option<Credential>) -> Result<Credential, Fault> {
        let is_registered = |digest| broker.policy().is_some_and(|policy| policy.borrow().tokens.contains_key(digest));
        let lack = match &self.certificate {
            Some((digest, true)) if is_registered(digest) => {
                return Ok(Credential::Token { digest: *digest, login: None });
            }
            Some((_, true)) => {
                "the certificate is unknown or revoked; register it with `tidings token new --certificate`"
            }
            Some(_) => "a certificate logs in only if it signs a wsu:Timestamp together with the Body; add one",
            None => "this broker admits only known identities; send a token from `tidings token new` as the password",
        };
        self.username.clone().or(by_http).ok_or_else(|| faults::unauthenticated(lack))
    }

    /// The fault for a login that the broker has refused.
    pub(crate) fn refused(refusal: Refusal) -> Fault {
        if refusal.code == Code::Denied { faults::unauthenticated(refusal.message) } else { refusal.into() }
    }

    /// Remembers the request, or refuses it if it has come before.
    pub(crate) async fn check_novelty(&self, notebook: Notebook) -> Result<(), Fault> {
        if self.marks.is_empty() {
            return Ok(());
        }
        match replay::record(&notebook, &self.marks, self.retransmission).await? {
            Sighting::First | Sighting::Retransmission => Ok(()),
            Sighting::Replay => Err(faults::invalid("the message is a replay; give each a new nonce or signature")),
        }
    }

    /// What may be said of a refusal to a caller that has not been admitted. One who could tell that a plaintext
    /// has passed could work it out: by altering a CBC ciphertext, or under any cipher by signing guesses at it.
    /// Without a KMC success tells as much.
    pub(crate) fn cover(&self, fault: Fault, broker: &Broker) -> Fault {
        faults::hide_if(self.was_encrypted && broker.policy().is_some(), fault)
    }
}

fn is_deduplicated(envelope: &Envelope) -> bool {
    envelope.headers().any(|header| {
        (Rm::of(header.namespace()).is_some() && header.name() == "Sequence")
            || (header.is(WSR, "Request") && header.child(WSR, "DuplicateElimination").is_some())
    })
}

fn fingerprint(envelope: &Envelope, path: &str) -> [u8; 32] {
    let parts =
        envelope.parts.iter().flat_map(|part| [part.name.as_bytes(), part.content_type.as_bytes(), &part.bytes]);
    let mut hasher = blake3::Hasher::new();
    for piece in [path.as_bytes(), envelope.text().as_bytes()].into_iter().chain(parts) {
        hasher.update(&(piece.len() as u64).to_le_bytes()).update(piece);
    }
    hasher.finalize().into()
}
