use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tidings_trust::{Opener, Verifier, Wallet};
use tidings_wire::admin::Mode;
use tidings_wire::{Code, Draft, Limits, Record};

use crate::seeded;
use crate::world::*;

/// A broker and a subscriber that have seen a batch, and so have it in their caches.
struct Witnesses {
    wallet: Wallet,
    batch: Vec<Vec<u8>>,
    charter: u64,
    verifier: Verifier,
    opener: Opener,
}

impl Witnesses {
    fn new(path: &str, charter: u64) -> Self {
        let wallet = World::new().publisher("ada", "**");
        let batch = protect_all(&wallet, &(1..=7).map(|nth| rich(path, nth)).collect::<Vec<_>>()).unwrap();
        let mut witnesses = Self { wallet, batch, charter, verifier: Verifier::default(), opener: Opener::default() };
        assert!(witnesses.batch.clone().iter().all(|record| witnesses.accept(record) == [true; 2]));
        witnesses
    }

    fn accept(&mut self, bytes: &[u8]) -> [bool; 2] {
        let Ok(record) = Record::read(bytes) else { return [false; 2] };
        let mut out = Vec::new();
        // A changed topic may be an open one, and a message there is nobody's.
        let has_author = self.opener.open(&self.wallet, &record, &mut out).is_ok_and(|it| it.author.is_some());
        assert!(has_author || out.is_empty());
        [self.verifier.verify(&record, self.charter).is_ok(), has_author]
    }
}

fn with_length(mut record: Vec<u8>) -> Vec<u8> {
    let length = record.len() as u32;
    record[..4].copy_from_slice(&length.to_le_bytes());
    record
}

/// The record with one more section, before its first or after its last.
fn with_section(record: &[u8], is_first: bool, tag: u8, bytes: &[u8]) -> Vec<u8> {
    let (start, end) = (36 + read(record).path().len(), record.len() - read(record).body().len());
    let (before, after) = record.split_at(if is_first { start } else { end });
    let mut longer = [before, &[tag], &(bytes.len() as u32).to_le_bytes(), bytes, after].concat();
    longer[8..12].copy_from_slice(&((end - start + 5 + bytes.len()) as u32).to_le_bytes());
    with_length(longer)
}

#[test]
fn a_change_to_any_byte_is_caught_and_so_is_any_cut() {
    for (path, charter) in [("orders/a", SIGNED), ("payments/acme", SEALED)] {
        let mut witnesses = Witnesses::new(path, charter);
        for original in [witnesses.batch[2].clone(), witnesses.batch[6].clone()] {
            for (at, bit) in (0..original.len()).flat_map(|at| [(at, 1), (at, 2 << (at % 7))]) {
                let mut changed = original.clone();
                changed[at] ^= bit;
                assert_eq!(witnesses.accept(&changed), [false; 2], "{path}, byte {at}, bit {bit}");
            }
            for length in 4..original.len() {
                assert_eq!(witnesses.accept(&with_length(original[..length].to_vec())), [false; 2], "{path}, {length}");
            }
            assert_eq!(witnesses.accept(&with_length([&original[..], &[0]].concat())), [false; 2]);
            assert_eq!(witnesses.accept(&original), [true; 2]);
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_mixture_of_two_records_passes(edits in vec(vec((any::<Index>(), 1..80usize), 1..4), 20)) {
        let mut witnesses = Witnesses::new("payments/acme", SEALED);
        let (one, other) = (witnesses.batch[0].clone(), witnesses.batch[3].clone());
        for stretches in edits {
            let mut mixed = one.clone();
            for (start, length) in stretches {
                let range = start.index(one.len())..one.len().min(start.index(one.len()) + length);
                mixed[range.clone()].copy_from_slice(&other[range]);
            }
            prop_assert_eq!(witnesses.accept(&mixed), [mixed == one || mixed == other; 2]);
        }
    }
}

#[test]
fn a_section_that_is_added_anywhere_is_caught_and_a_second_of_a_kind_is_refused() {
    let mut witnesses = Witnesses::new("payments/acme", SEALED);
    let original = witnesses.batch[0].clone();
    let proof = read(&original).proof().unwrap();
    for is_first in [true, false] {
        for (tag, bytes) in [(1, &[][..]), (2, b"other"), (3, b"text/xml"), (7, &[]), (8, &[1; 43]), (9, proof)] {
            let longer = with_section(&original, is_first, tag, bytes);
            assert_eq!(witnesses.accept(&longer), [false; 2]);
            assert_eq!(read(&longer).check(&Limits::default()).unwrap_err().code, Code::BadRequest);
        }
        assert_eq!(witnesses.accept(&with_section(&original, is_first, 200, b"")), [false; 2]);
    }
}

#[test]
fn flags_must_agree_with_sections_and_only_a_sealed_record_is_enclosed() {
    let wallet = World::new().publisher("ada", "**");
    let (signed, sealed) = (protect(&wallet, plain("orders", "", 1)), protect(&wallet, rich("payments/acme", 1)));
    let letter = dead_letter("dead-letters/a", &sealed, &[]);
    let flagged = |record: &[u8], flags| [&record[..5], &[flags], &record[6..]].concat();
    let bad = [
        (flagged(&sealed, 0), "disagree"),
        (flagged(&signed, 2), "disagree"),
        (flagged(&sealed, 3), "in clear"),
        (flagged(&letter, 5), "in clear"),
        (flagged(&sealed, 6), "signed or sealed itself"),
        (dead_letter("a", &signed, &[]), "not a sealed record"),
        (dead_letter("a", &letter, &[]), "not a sealed record"),
        (dead_letter("a", &[&sealed[..], &[0]].concat(), &[]), "not a sealed record"),
        (with_section(&plain("a", "", 1), false, 9, &[0; 3000]), "too long"),
        (with_section(&plain("$transaction", "", 1), false, 9, &[0]), "transaction"),
    ];
    for (record, cause) in bad {
        let message = read(&record).check(&Limits::default()).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
        assert!(open(&wallet, &record).is_err(), "{message}");
    }
}

#[test]
fn a_record_cannot_be_moved_to_another_path_topic_or_charter() {
    let mut world = World::new();
    let mut twin = world.charters["payments"].clone();
    twin.id += 1;
    world.charters.insert("receipts".to_owned(), twin);
    let wallet = world.publisher("ada", "**");
    let sealed = protect(&wallet, rich("payments/acme/1", 1));
    for path in ["payments/acme/2", "payments/zeta/1", "receipts/acme/1", "orders/acme/111", "opentopic/acme1"] {
        let moved = [&sealed[..36], path.as_bytes(), &sealed[36 + path.len()..]].concat();
        assert_eq!(failure(open(&wallet, &moved)).1, Code::Forged, "{path}");
    }

    world.payments().id = 99;
    assert!(failure(open(&world.publisher("ada", "**"), &sealed)).2.ends_with("an earlier one of that name"));
    assert_eq!(Verifier::default().verify(&read(&sealed), 99).unwrap_err().code, Code::StaleKey);
}

#[test]
fn less_protection_than_the_charter_demands_is_a_forgery() {
    let mut world = World::new();
    let wallet = world.publisher("ada", "**");
    let sealed = protect(&wallet, rich("payments/acme", 1));
    world.payments().mode = Mode::Signed;
    let only_signed = protect(&world.wallet("ada", "**"), rich("payments/acme", 1));

    let stripped = [rich("orders", 1), rich("payments/acme", 1), encode(&read(&sealed).to_draft()), only_signed];
    let enclosed = ["orders", "payments/acme"].map(|path| dead_letter(path, &sealed, &[]));
    for record in stripped.iter().chain(&enclosed) {
        let (may_help, code, _) = failure(open(&wallet, record));
        assert_eq!((may_help, code), (false, Code::Forged));
    }
    assert_eq!(Verifier::default().verify(&read(&stripped[0]), SIGNED).unwrap_err().code, Code::StaleKey);
}

#[test]
fn whoever_holds_the_key_cannot_sign_a_ciphertext_over_to_another_path_or_headers() {
    let mut world = World::new();
    let wallet = world.publisher("ada", "**");
    let sealed = protect(&wallet, plain("payments/acme/1", "<a/>", 1));
    let parts = read(&sealed).split_proof().unwrap();
    let unsigned = [&parts.fixed[..], parts.clear, parts.body].concat();
    assert!(open(&wallet, &crate::format::signed_alone(&world, "ada", SEALED, &unsigned)).is_ok());

    // The time, the sequence, the path's last segment, and the seal's schema version.
    for at in [12, 28, 50, 51 + 5 + 22] {
        let mut changed = unsigned.clone();
        changed[at] ^= 2;
        let signed_anew = crate::format::signed_alone(&world, "ada", SEALED, &changed);
        assert!(failure(open(&wallet, &signed_anew)).2.ends_with("does not decrypt to a message"), "{at}");
    }
}

#[test]
fn a_signer_needs_a_card_for_that_very_path() {
    let mut world = World::new();
    let stranger = protect(&world.wallet("eve", "**"), encode(&Draft::new("orders/eu", b"")));
    let partner = world.publisher("ada", "orders/us/**");
    let reader = world.wallet("bob", "**");

    assert!(failure(open(&reader, &stranger)).2.ends_with("is signed by a key that has no grant"));
    assert!(open(&reader, &protect(&partner, plain("orders/us/1", "", 1))).is_ok());
    let trespass = failure(open(&reader, &protect(&partner, plain("orders/eu", "", 1))));
    assert_eq!(trespass.2, "a message to \"orders/eu\" is signed by `ada`, who may not publish there");
}
