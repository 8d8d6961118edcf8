//! Hostile records meet a broker and a subscriber, and whatever a publisher protects comes back as it was.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tidings_trust::{
    Anchor, Blinder, Card, Grant, Identity, Opener, Pass, Protector, Release, Root, Statement, Verifier, Wallet,
    Wrapped,
};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Draft, Limits, Record, Records, build};

const CHARTER: u64 = 1;

/// It may publish and read everywhere, and the topic `s` is sealed.
static WALLET: LazyLock<Wallet> = LazyLock::new(|| {
    let kmc = Identity::from_secret("kmc", Anchor::default(), &[1; 64]);
    let identity = Identity::from_secret("ada", Anchor { kmc: kmc.key(), ..Anchor::default() }, &[2; 64]);
    let route_on = vec!["//a".to_owned()];
    let charter = build!(Charter { id: CHARTER, mode: Mode::Sealed, key_depth: 2, epoch: 1, route_on: route_on });
    let node = Release::of(&"**".parse().unwrap(), "s", 2).into_node();
    let keyring = Wrapped::keyring(&identity.public_half(), CHARTER, &node, [(1, &Root::from_bytes(&[3; 32]))]);
    let pass = build!(Pass {
        key: identity.key(),
        grants: vec![Grant::new("ada", "**").publish().subscribe()],
        charters: [("s".to_owned(), charter)].into(),
        keyrings: [("s".to_owned(), keyring.unwrap())].into(),
    });
    let card = build!(Card { charter: CHARTER, key: identity.key(), publish: vec!["**".to_owned()] });
    Wallet::new(identity, &pass.sign(&kmc)).unwrap().with_cards([&card.sign(&kmc)]).unwrap()
});

fuzz_target!(|data: &[u8]| {
    let mut as_body = Vec::new();
    Draft::new("s/a", data).encode(&mut as_body);
    Draft::new("s/b", b"").encode(&mut as_body);
    let records: Vec<_> = Records::new(data).chain(Records::new(&as_body)).collect();

    let (mut protector, mut opener, mut verifier) = (Protector::default(), Opener::default(), Verifier::default());
    let (limits, mut protected) = (Limits::default(), Vec::new());
    let mut batch = protector.begin(&WALLET, &limits, &mut protected);
    let taken: Vec<_> = records.iter().filter(|record| batch.push(record).is_ok()).collect();
    batch.finish();
    for (sent, original) in Records::new(&protected).zip(taken).filter(|(sent, original)| sent != *original) {
        assert_eq!(sent.check(&limits), Ok(()));
        verifier.verify(&sent, CHARTER).expect("it has just been signed");
        let mut out = Vec::new();
        let opened = opener.open(&WALLET, &sent, &mut out).expect("it has just been sealed");
        assert_eq!(parts(&opened.record), parts(original));
    }

    // The input, read as places and masks, damages a record whose batch is in the caches.
    let genuine = Records::new(&protected).last().expect("any body can be sealed").as_bytes();
    let mut damaged = genuine.to_vec();
    for &[low, high, mask] in data.as_chunks().0.iter().take(4) {
        damaged[usize::from(u16::from_le_bytes([low, high])) % genuine.len()] ^= mask;
    }
    for record in Records::new(&damaged).chain(Records::new(data)).filter(|record| record.as_bytes() != genuine) {
        let _ = (record.check(&limits), record.enclosed(), record.seal().map(|seal| seal.tokens().count()));
        assert!(verifier.verify(&record, CHARTER).is_err());
        assert!(!opener.open(&WALLET, &record, &mut Vec::new()).is_ok_and(|opened| opened.author.is_some()));
    }
    assert_eq!(Blinder::reveal(WALLET.identity(), &String::from_utf8_lossy(data)), None);
});

fn parts(record: &Record<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.to_draft().encode(&mut bytes);
    bytes
}
