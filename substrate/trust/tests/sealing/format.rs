//! The constructions as `docs/sealing.md` gives them, made from the primitives alone.

use ed25519_dalek::{Signer, SigningKey};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use crate::world::*;

/// An unsigned record with the proof of a batch of one.
pub(crate) fn signed_alone(world: &World, name: &str, charter: u64, record: &[u8]) -> Vec<u8> {
    let identity = world.identity(name);
    let claim = [&[1, 0][..], &charter.to_le_bytes(), &identity.key().0, &[0, 0, 0, 0]].concat();
    let root = blake3::keyed_hash(b"tidings 1 merkle tree, leaf hash", record);
    let key = SigningKey::from_bytes(identity.secret().first_chunk().unwrap());
    let signature = key.sign(&[b"tidings 1 batch\n", &claim[..], root.as_bytes()].concat());
    let proof = [&claim[..], &signature.to_bytes(), &[0]].concat();

    let (head, body) = record.split_at(record.len() - read(record).body().len());
    let mut signed = [head, &[9], &(proof.len() as u32).to_le_bytes(), &proof, body].concat();
    for at in [0, 8] {
        let length = u32::from_le_bytes(*signed[at..].first_chunk().unwrap()) + 5 + proof.len() as u32;
        signed[at..at + 4].copy_from_slice(&length.to_le_bytes());
    }
    signed
}

#[test]
fn a_proof_is_as_documented() {
    let (world, record) = (World::new(), rich("orders/a", 1));
    assert_eq!(protect(&world.wallet("ada", "**"), record.clone()), signed_alone(&world, "ada", SIGNED, &record));
}

#[test]
fn keys_tokens_and_ciphertext_are_as_documented() {
    let world = World::new();
    let sealed = protect(&world.wallet("ada", "**"), plain("payments/acme/eu", "<payee>Ada</payee>", 1));
    let (seal, parts) = (read(&sealed).seal().unwrap(), read(&sealed).split_proof().unwrap());

    let derive = |key, purpose: u8, input: &[u8]| *blake3::keyed_hash(&key, &[&[purpose], input].concat()).as_bytes();
    let word = |hash: &[u8; 32]| u64::from_le_bytes(*hash.first_chunk().unwrap());
    let top = blake3::derive_key("tidings 1 topic keys", world.roots[0].as_bytes());
    let key = derive(derive(derive(top, 1, b"payments"), 1, b"acme"), 2, b"");
    let token = word(blake3::keyed_hash(&derive(key, 4, b""), b"\0TAda").as_bytes());
    let section: [&[u8]; 8] = [
        &[8, 51, 0, 0, 0, 1, 0],
        &SEALED.to_le_bytes(),
        &1u32.to_le_bytes(),
        &word(&derive(key, 3, b"")).to_le_bytes(),
        &[0; 4],
        &seal.salt,
        &[0],
        &token.to_le_bytes(),
    ];
    assert_eq!(parts.clear, [b"payments/acme/eu", &section.concat()[..]].concat());

    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &derive(key, 5, &seal.salt)).unwrap());
    let (clear, mut text) = ([&parts.fixed[..], parts.clear].concat(), parts.body.to_vec());
    let decrypted = cipher.open_in_place(Nonce::assume_unique_for_key([0; 12]), Aad::from(clear), &mut text);
    assert_eq!(decrypted.unwrap(), b"<payee>Ada</payee>\0\0\0\0\x01");
}
