//! AES-256-GCM under a key that serves one path prefix in one batch, so that publishers need not agree on nonces.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use tidings_wire::{Code, Seal};

use super::keys::{PathKey, Purpose, key_prefix};
use super::wallet::Guarded;
use crate::Obstacle;

const MOST_PREFIXES: usize = 256;

/// The keys that were last used, by path prefix. They are boxed, so that a growing table leaves no copy behind.
#[derive(Default)]
pub(super) struct Ciphers(HashMap<String, Box<Cipher>>);

impl Ciphers {
    pub(super) fn get(&mut self, topic: &Arc<Guarded>, path: &str, epoch: u32) -> Result<&mut Cipher, Obstacle> {
        let prefix = key_prefix(path, topic.charter.key_depth);
        if self.0.len() > MOST_PREFIXES {
            self.0.clear();
        }
        match self.0.entry_ref(prefix) {
            EntryRef::Occupied(known) if Arc::ptr_eq(&known.get().topic, topic) && known.get().epoch == epoch => {
                Ok(known.into_mut())
            }
            entry => {
                let key = topic.keyring().key(prefix, epoch).ok_or_else(|| no_key(prefix, epoch))?;
                Ok(entry.insert(Box::new(Cipher { topic: topic.clone(), epoch, key, salted: None })).into_mut())
            }
        }
    }
}

fn no_key(prefix: &str, epoch: u32) -> Obstacle {
    let cause = format_args!(
        "this identity has no grant that gives it the key of {prefix:?} in epoch {epoch}, or that key has been \
         forgotten; ask for a grant with `tidings access ask`"
    );
    Obstacle::missing(Code::Denied, cause)
}

pub(super) struct Cipher {
    topic: Arc<Guarded>,
    epoch: u32,
    pub(super) key: PathKey,
    salted: Option<([u8; 16], LessSafeKey)>,
}

impl Cipher {
    pub(super) fn encrypt(&mut self, seal: &Seal<'_>, clear: &[u8], text: &mut [u8]) -> [u8; 16] {
        let tag = self.salted(seal).seal_in_place_separate_tag(nonce(seal), Aad::from(clear), text);
        tag.ok().and_then(|tag| tag.as_ref().try_into().ok()).expect("a record is far shorter than GCM allows")
    }

    /// `text` ends with the tag.
    pub(super) fn decrypt(&mut self, seal: &Seal<'_>, clear: &[u8], text: &mut [u8]) -> bool {
        seal.key == self.key.id && self.salted(seal).open_in_place(nonce(seal), Aad::from(clear), text).is_ok()
    }

    fn salted(&mut self, seal: &Seal<'_>) -> &LessSafeKey {
        self.salted.take_if(|(salt, _)| *salt != seal.salt);
        let derive = || {
            let key = UnboundKey::new(&AES_256_GCM, &*self.key.secret.derive(Purpose::Cipher, &seal.salt).0);
            (seal.salt, LessSafeKey::new(key.expect("AES-256 takes 32 bytes")))
        };
        &self.salted.get_or_insert_with(derive).1
    }
}

fn nonce(seal: &Seal<'_>) -> Nonce {
    let mut nonce = [0; 12];
    nonce[11] = seal.number;
    Nonce::assume_unique_for_key(nonce)
}
