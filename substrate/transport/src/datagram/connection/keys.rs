//! Encrypts and authenticates each datagram by itself, with AES-128-GCM.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use zeroize::Zeroizing;

/// The bytes that sealing adds.
pub(super) const TAG_SIZE: usize = 16;

/// A key seals 2^22 datagrams, which is half of what RFC 9001 allows.
const EPOCH_BITS: u32 = 22;
/// Far fewer than would give a forger a chance.
const MOST_FORGERIES: u64 = 1 << 36;

type Secret = Zeroizing<[u8; 32]>;

/// The keys of both directions. A datagram's number is its nonce and names its key, so keys change without a word.
pub(crate) struct Keys {
    sending: Chain,
    receiving: Chain,
    forgeries: u64,
}

struct Chain {
    secret: Secret,
    epoch: u64,
    key: LessSafeKey,
}

impl Keys {
    /// The first half of `secrets` is for what the caller sends.
    pub(crate) fn new(secrets: &[u8; 64], is_caller: bool) -> Self {
        let half = |from: usize| Chain::new(Zeroizing::new(std::array::from_fn(|at| secrets[from + at])));
        let (sending, receiving) = if is_caller { (half(0), half(32)) } else { (half(32), half(0)) };
        Self { sending, receiving, forgeries: 0 }
    }

    /// Encrypts `body`, and returns the tag that is to follow it. No number may be used twice.
    pub(super) fn seal(&mut self, number: u64, header: &[u8], body: &mut [u8]) -> impl AsRef<[u8]> + use<> {
        let (chain, epoch) = (&mut self.sending, number >> EPOCH_BITS);
        if epoch != chain.epoch {
            (chain.epoch, chain.key) = (epoch, derive(&chain.secret, epoch));
        }
        chain.key.seal_in_place_separate_tag(nonce(number), Aad::from(header), body).expect("a datagram is short")
    }

    /// Decrypts a body with its tag, if the peer has sealed it.
    pub(super) fn open<'a>(&mut self, number: u64, header: &[u8], sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (chain, epoch) = (&mut self.receiving, number >> EPOCH_BITS);
        if epoch.abs_diff(chain.epoch) > 1 {
            return None;
        }
        let other = (epoch != chain.epoch).then(|| derive(&chain.secret, epoch));
        let Ok(body) = other.as_ref().unwrap_or(&chain.key).open_in_place(nonce(number), Aad::from(header), sealed)
        else {
            self.forgeries += 1;
            return None;
        };
        if let Some(key) = other.filter(|_| epoch > chain.epoch) {
            (chain.epoch, chain.key) = (epoch, key);
        }
        Some(body)
    }

    /// Whether so many forgeries have been tried that the link has to end.
    pub(super) fn is_worn(&self) -> bool {
        self.forgeries >= MOST_FORGERIES
    }
}

impl Chain {
    fn new(secret: Secret) -> Self {
        Self { key: derive(&secret, 0), epoch: 0, secret }
    }
}

fn derive(secret: &Secret, epoch: u64) -> LessSafeKey {
    let bytes = Zeroizing::new(<[u8; 32]>::from(blake3::keyed_hash(secret, &epoch.to_le_bytes())));
    LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &bytes[..16]).expect("the key has the cipher's length"))
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Keys, Keys) {
        let secrets = std::array::from_fn(|at| at as u8);
        (Keys::new(&secrets, true), Keys::new(&secrets, false))
    }

    fn sealed(keys: &mut Keys, number: u64) -> Vec<u8> {
        let mut body = b"news".to_vec();
        let tag = keys.seal(number, b"header", &mut body);
        [&body, tag.as_ref()].concat()
    }

    #[test]
    fn only_the_peer_opens_a_datagram_and_only_as_it_was_sent() {
        let (mut caller, mut listener) = pair();
        let datagram = sealed(&mut caller, 7);
        assert_eq!(caller.open(7, b"header", &mut datagram.clone()), None);
        assert_eq!(listener.open(8, b"header", &mut datagram.clone()), None);
        assert_eq!(listener.open(7, b"Header", &mut datagram.clone()), None);
        assert_eq!(listener.open(7, b"header", &mut datagram.clone()), Some(&b"news"[..]));
        assert_eq!(listener.forgeries, 2);
    }

    #[test]
    fn keys_change_with_the_numbers_and_a_straggler_still_opens() {
        let (mut caller, mut listener) = pair();
        let epoch = 1 << EPOCH_BITS;
        for number in [epoch, epoch - 1, 2 * epoch, 3 * epoch] {
            assert!(listener.open(number, b"header", &mut sealed(&mut caller, number)).is_some());
        }
        assert_eq!((caller.sending.epoch, listener.receiving.epoch), (3, 3));
        assert!(listener.open(0, b"header", &mut sealed(&mut caller, 0)).is_none());
    }
}
