//! Tries every key that an identity holds, or can derive, on a record.
//!
//! The SDK does not even try a key that is not meant for a record, so its refusal proves nothing. This follows
//! `docs/sealing.md` by itself, and leaves the verdict to the cipher.

use std::collections::HashMap;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use tidings_client::Identity;
use tidings_trust::{Pass, Statement};
use tidings_wire::{Fields, Record};

use super::Wire;

type Secret = [u8; 32];

const CHILD: u8 = 1;
const PATH: u8 = 2;
const CIPHER: u8 = 5;

pub(crate) struct HeldKeys {
    /// Of every prefix and epoch.
    secrets: Vec<Secret>,
    candidates: HashMap<String, Vec<Secret>>,
}

impl HeldKeys {
    /// All that the KMC has released of the topic to this identity, as that broker has it now.
    pub(crate) async fn of(identity: &Identity, url: &str, topic: &str) -> Self {
        let pass = Pass::verify(&Wire::open(identity, url).await.pass().await, &identity.anchor().kmc).unwrap();
        let mut secrets = Vec::new();
        if let Some(wrapped) = pass.keyrings.get(topic) {
            let keyring = wrapped.open(identity, &format!("keyring 1 {:016x}", pass.charters[topic].id)).unwrap();
            let mut fields = Fields(&keyring);
            let epochs = fields.u32().unwrap() as usize;
            fields.bytes(4 * epochs).unwrap();
            while let Ok(_is_branch) = fields.u8() {
                let prefix = fields.u32().unwrap() as usize;
                secrets.extend_from_slice(fields.bytes(prefix + 32 * epochs).unwrap()[prefix..].as_chunks().0);
            }
        }
        Self { secrets, candidates: HashMap::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// The plain body, if any of the keys opens the record.
    pub(crate) fn decrypt(&mut self, record: &Record<'_>) -> Option<Vec<u8>> {
        let seal = record.seal().expect("the record is sealed");
        let keys = self.candidates.entry(record.path().to_owned());
        keys.or_insert_with(|| candidates(&self.secrets, record.path())).iter().find_map(|key| {
            let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &derive(key, CIPHER, &seal.salt)).unwrap());
            let (mut nonce, mut plain) = ([0; 12], Vec::new());
            nonce[11] = seal.number;
            let nonce = Nonce::assume_unique_for_key(nonce);
            record
                .put_unsealed(&mut plain, |clear, text| cipher.open_in_place(nonce, Aad::from(clear), text).is_ok())
                .ok()?;
            Some(Record::read(&plain).unwrap().body().to_vec())
        })
    }
}

/// Each secret, taken for that of any prefix of the path, and followed down to any longer one.
fn candidates(secrets: &[Secret], path: &str) -> Vec<Secret> {
    let (segments, mut nodes): (Vec<_>, _) = (path.split('/').collect(), secrets.to_vec());
    for (secret, first) in secrets.iter().flat_map(|secret| (0..segments.len()).map(move |first| (secret, first))) {
        let mut node = *secret;
        for segment in &segments[first..] {
            node = derive(&node, CHILD, segment.as_bytes());
            nodes.push(node);
        }
    }
    nodes.into_iter().flat_map(|node| [derive(&node, PATH, &[]), node]).collect()
}

fn derive(secret: &Secret, purpose: u8, input: &[u8]) -> Secret {
    blake3::Hasher::new_keyed(secret).update(&[purpose]).update(input).finalize().into()
}
