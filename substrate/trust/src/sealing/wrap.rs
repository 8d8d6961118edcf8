//! Secrets for one identity: HPKE (RFC 9180) in base mode, with X25519, HKDF-SHA256 and ChaCha20-Poly1305.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, OpModeR, OpModeS, Serializable};
use tidings_wire::{Code, Refusal};
use zeroize::Zeroizing;

use crate::signed::labelled;
use crate::{Identity, PublicHalf, Wrapped};

const VERSION: u8 = 1;
const KIND: &str = "wrapped";

impl Wrapped {
    /// Wraps `secret` so that only the owner of `recipient` can read it, and only for the same `purpose`.
    ///
    /// Anybody can wrap: it is the signature around it that says who did. A key of low order is refused.
    pub fn new(recipient: &PublicHalf, purpose: &str, secret: &[u8]) -> Result<Self, Refusal> {
        let info = labelled(KIND, &[purpose.as_bytes()]);
        let sealed = Deserializable::from_bytes(&recipient.wrapping.0).and_then(|key| {
            hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519HkdfSha256>(
                &OpModeS::Base,
                &key,
                &info,
                secret,
                &[],
            )
        });
        let cause = "nothing can be wrapped for this public half; make another identity with `tidings identity make`";
        let (encapsulated, ciphertext) = sealed.map_err(|_| Refusal::new(Code::BadRequest, cause))?;
        Ok(Self(URL_SAFE_NO_PAD.encode([&[VERSION][..], &encapsulated.to_bytes(), &ciphertext].concat())))
    }

    /// The secret, if it was wrapped for this identity and purpose and has not been altered.
    pub fn open(&self, identity: &Identity, purpose: &str) -> Option<Zeroizing<Vec<u8>>> {
        let bytes = URL_SAFE_NO_PAD.decode(&self.0).ok()?;
        let (encapsulated, ciphertext) = bytes.strip_prefix(&[VERSION])?.split_at_checked(32)?;
        let secret = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519HkdfSha256>(
            &OpModeR::Base,
            &identity.unwrapping_keys().0,
            &Deserializable::from_bytes(encapsulated).ok()?,
            &labelled(KIND, &[purpose.as_bytes()]),
            ciphertext,
            &[],
        );
        secret.ok().map(Zeroizing::new)
    }
}
