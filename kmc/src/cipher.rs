//! The master key, and encryption at rest.
//!
//! ```text
//! sealed = nonce: 24 random bytes | XChaCha20-Poly1305(secret, associated data: where it belongs)
//! ```

use std::io::{self, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use tidings_trust::{random, write_secret};
use zeroize::Zeroizing;

use crate::Error;

const FILE_PREFIX: &str = "tidings-master-key-1.";
const NONCE: usize = 24;

/// Encrypts and authenticates under keys that derive from one secret.
pub(crate) struct Cipher {
    encrypting: Zeroizing<[u8; 32]>,
    authenticating: Zeroizing<[u8; 32]>,
}

impl Cipher {
    pub(crate) fn new(secret: &[u8]) -> Self {
        Self {
            encrypting: Zeroizing::new(blake3::derive_key("tidings 1 kmc encryption", secret)),
            authenticating: Zeroizing::new(blake3::derive_key("tidings 1 kmc authentication", secret)),
        }
    }

    /// Reads a master key's file. It blocks.
    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        let (mut text, mut secret) = (Zeroizing::new(Vec::with_capacity(512)), Zeroizing::new([0; 32]));
        let read = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut text));
        let unreadable =
            |cause: io::Error| io::Error::new(cause.kind(), format!("cannot read the master key: {cause}"));
        read.map_err(unreadable).map_err(Error::file(path))?;
        match text.trim_ascii().strip_prefix(FILE_PREFIX.as_bytes()) {
            Some(key) if URL_SAFE_NO_PAD.decode_slice(key, &mut *secret) == Ok(32) => Ok(Self::new(&*secret)),
            _ => {
                let cause = "this is not a master key; `tidings kmc init` makes one if the file is missing";
                Err(Error::file(path)(io::Error::new(io::ErrorKind::InvalidData, cause)))
            }
        }
    }

    /// Likewise, but makes the file if it is missing.
    pub(crate) fn load_or_create(path: &Path) -> Result<Self, Error> {
        if !path.try_exists().map_err(Error::file(path))? {
            let mut text = Zeroizing::new(String::with_capacity(128));
            text.push_str(FILE_PREFIX);
            URL_SAFE_NO_PAD.encode_string(Zeroizing::new(random::<32>()), &mut text);
            text.push('\n');
            write_secret(path, text.as_bytes())?;
        }
        Self::load(path)
    }

    /// What comes of it opens only for the same `place`.
    pub(crate) fn seal(&self, place: &str, secret: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE] = random();
        let sealed = self.aead().encrypt((&nonce).into(), Payload { msg: secret, aad: place.as_bytes() });
        [&nonce[..], &sealed.expect("nothing stored is near the cipher's limit of 256 GiB")].concat()
    }

    pub(crate) fn open(&self, place: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
        self.aead().decrypt(nonce.into(), Payload { msg, aad: place.as_bytes() }).ok().map(Zeroizing::new)
    }

    /// For what stays readable, but must not be changed. Hashes compare in constant time.
    pub(crate) fn authenticator(&self, place: &str) -> blake3::Hasher {
        let mut hasher = blake3::Hasher::new_keyed(&self.authenticating);
        hasher.update(place.as_bytes()).update(b"\n");
        hasher
    }

    fn aead(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.encrypting).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_whole_in_its_place_and_under_its_key() {
        let cipher = Cipher::new(b"one");
        let sealed = cipher.seal("here", b"secret");
        assert_eq!(**cipher.open("here", &sealed).unwrap(), *b"secret");
        assert!(cipher.open("there", &sealed).is_none());
        assert!(Cipher::new(b"another").open("here", &sealed).is_none());
        assert!((0..sealed.len()).all(|length| cipher.open("here", &sealed[..length]).is_none()));
    }
}
