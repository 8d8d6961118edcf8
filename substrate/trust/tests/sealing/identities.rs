//! Identities' files, and the statements and subscribes that they sign.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use tidings_trust::{Anchor, Card, Identity, Pass, PublicHalf, Statement, SubscribeSigner};
use tidings_wire::packet::SignedSubscribe;
use tidings_wire::{Code, Octets};

use crate::seeded;

fn ada() -> Identity {
    Identity::from_secret("ada", Anchor::default(), &[7; 64])
}

#[test]
fn a_file_is_its_owners_alone_and_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ada.identity");
    ada().save(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(Identity::generate("eve", Anchor::default()).save(&file).is_err());
    assert_eq!(Identity::load(&file).unwrap().public_half(), ada().public_half());
}

#[test]
fn a_file_may_be_saved_as_any_editor_does_but_not_be_endless_or_misnamed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ada.identity");
    ada().save(&file).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(Identity::load(&file).unwrap().key(), ada().key());
    }
    fs::write(&file, text.replace("\"ada\"", "\"ada\\u001b[2J\"")).unwrap();
    assert!(Identity::load(&file).unwrap_err().to_string().contains("will not do as a name"));
    assert!(Identity::load("/dev/zero").unwrap_err().to_string().contains("not an identity's file"));
}

#[test]
fn a_statement_holds_only_for_its_signer_its_text_and_its_kind() {
    let signed = Card::default().sign(&ada());
    assert_eq!(Card::verify(&signed, &ada().key()), Ok(Card::default()));
    let (mut altered, other) = (signed.clone(), Identity::generate("eve", Anchor::default()));
    altered.text.push(' ');
    let forged = Card::default().sign(&other);
    let outcomes = [Card::verify(&altered, &ada().key()), Card::verify(&forged, &ada().key())].map(Result::unwrap_err);
    assert_eq!(outcomes.map(|refusal| refusal.code), [Code::Forged; 2]);
    assert_eq!(Pass::verify(&signed, &ada().key()).unwrap_err().code, Code::Forged);
}

#[test]
fn a_subscribe_holds_once_and_on_one_connection() {
    let (here, there) = (Octets([1; 16]), Octets([2; 16]));
    let signature = SubscribeSigner::new(here).sign(&ada(), 5, b"{}");
    let packet = SignedSubscribe { key: 5, credit: 0, signature: &signature.0, selection: b"{}" };
    let mut broker = SubscribeSigner::new(here);
    assert!(broker.clone().verify(&ada().key(), &SignedSubscribe { key: 6, ..packet }).is_err());
    assert!(broker.verify(&ada().key(), &packet).is_ok());
    assert!(broker.verify(&ada().key(), &packet).is_err());
    assert!(SubscribeSigner::new(there).verify(&ada().key(), &packet).is_err());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_public_half_comes_back_from_its_text(key: [u8; 32], wrapping: [u8; 32], cut in 0..100_usize) {
        let public = PublicHalf { key: Octets(key), wrapping: Octets(wrapping) };
        prop_assert_eq!(format!(" {public}\r\n").parse(), Ok(public));
        prop_assert!(public.to_string()[..cut].parse::<PublicHalf>().is_err());
    }

    #[test]
    fn no_damage_to_a_file_brings_its_secret_into_an_error(at: prop::sample::Index, byte: u8) {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("ada.identity");
        ada().save(&file).unwrap();
        let mut bytes = fs::read(&file).unwrap();
        let secret = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap()["secret"].as_str().unwrap().to_owned();
        *at.get_mut(&mut bytes) = byte;
        fs::write(&file, bytes).unwrap();
        let said = format!("{:?}", Identity::load(&file));
        prop_assert!(!said.contains(&secret[..12]), "{said}");
    }
}
