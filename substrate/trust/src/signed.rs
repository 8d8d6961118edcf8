//! Statements that are signed as JSON, and the signatures of subscribe packets.

use ed25519_dalek::VerifyingKey;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidings_wire::packet::SignedSubscribe;
use tidings_wire::{Code, Octets, PublicKey, Refusal, Signature, Signed};

use crate::Identity;

/// Bytes from the system's generator.
///
/// # Panics
///
/// If the system has none, since nothing can be kept secret then.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// What is signed: no two kinds, and nothing that TLS signs with the same key, begin alike.
pub(crate) fn labelled(kind: &str, parts: &[&[u8]]) -> Vec<u8> {
    [&[b"tidings 1 ", kind.as_bytes(), b"\n"], parts].concat().concat()
}

pub(crate) fn holds(signer: &PublicKey, kind: &str, parts: &[&[u8]], signature: &[u8; 64]) -> bool {
    VerifyingKey::from_bytes(&signer.0)
        .is_ok_and(|key| key.verify_strict(&labelled(kind, parts), &signature.into()).is_ok())
}

/// Something that is signed as JSON.
pub trait Statement: Serialize + DeserializeOwned {
    /// Keeps a statement from passing for one of another kind.
    const KIND: &'static str;

    /// Signs it.
    fn sign(&self, signer: &Identity) -> Signed {
        let text = serde_json::to_string(self).expect("every key is text");
        Signed { signer: signer.key(), signature: signer.sign(Self::KIND, &[text.as_bytes()]), text }
    }

    /// Reads it, if `signer` has signed it.
    fn verify(signed: &Signed, signer: &PublicKey) -> Result<Self, Refusal> {
        if signed.signer != *signer || !holds(signer, Self::KIND, &[signed.text.as_bytes()], &signed.signature.0) {
            let cause = format_args!("a {} is not signed by whom it should be, or has been altered", Self::KIND);
            return Err(Refusal::new(Code::Forged, cause));
        }
        serde_json::from_str(&signed.text).map_err(|cause| {
            let cause = format_args!("a {} is not understood ({cause}); it may be of a later version", Self::KIND);
            Refusal::new(Code::Protocol, cause)
        })
    }
}

/// Either end's count of one connection's subscribe packets, by which none can be sent again, here or elsewhere.
#[derive(Clone, Debug)]
pub struct SubscribeSigner {
    challenge: Octets<16>,
    count: u64,
}

impl SubscribeSigner {
    const KIND: &str = "subscribe";

    /// For a connection whose welcome had this challenge.
    pub fn new(challenge: Octets<16>) -> Self {
        Self { challenge, count: 0 }
    }

    /// Signs the next packet.
    pub fn sign(&mut self, identity: &Identity, key: u64, selection: &[u8]) -> Signature {
        identity.sign(Self::KIND, &[&self.next_head(key), selection])
    }

    /// Checks the next packet.
    pub fn verify(&mut self, signer: &PublicKey, packet: &SignedSubscribe<'_>) -> Result<(), Refusal> {
        let is_sound = holds(signer, Self::KIND, &[&self.next_head(packet.key), packet.selection], packet.signature);
        let cause = "a subscribe is not signed by the connection's identity, or was signed for another occasion";
        is_sound.then_some(()).ok_or_else(|| Refusal::new(Code::Forged, cause))
    }

    fn next_head(&mut self, key: u64) -> Vec<u8> {
        self.count += 1;
        [&self.challenge.0[..], &(self.count - 1).to_le_bytes(), &key.to_le_bytes()].concat()
    }
}
