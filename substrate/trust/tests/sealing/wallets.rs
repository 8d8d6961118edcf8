use tidings_trust::{Card, Obstacle, Policy, Statement, Wallet};
use tidings_wire::admin::{Credentials, Mode, Signer};
use tidings_wire::{Code, build};

use crate::world::*;

#[test]
fn a_wallet_takes_only_the_kmcs_word_for_its_own_key() {
    let mut world = World::new();
    let (ada, eve) = (world.identity("ada"), world.identity("eve"));
    let wallet = world.wallet("ada", "**");
    for pass in [world.pass("ada", "**").sign(&eve), world.pass("eve", "**").sign(&world.kmc)] {
        assert_eq!(Wallet::new(ada.clone(), &pass).unwrap_err().code, Code::Forged);
        assert_eq!(wallet.with_pass(&pass).unwrap_err().code, Code::Forged);
    }
    world.kmc = eve;
    world.issue_cards("eve", |card| card.vouches = true);
    assert_eq!(wallet.with_cards(&world.cards).unwrap_err().code, Code::Forged);
}

#[test]
fn an_older_pass_replaces_nothing() {
    let mut world = World::new();
    let payments = world.charters.remove("payments").unwrap();
    let older = world.pass("ada", "**").sign(&world.kmc);
    world.charters.insert("payments".to_owned(), payments);
    world.rotate();
    let newer = world.pass("ada", "**").sign(&world.kmc);

    let first = Wallet::new(world.identity("ada"), &older).unwrap();
    let last = first.with_pass(&newer).unwrap().with_pass(&older).unwrap();

    assert_eq!((first.mode("payments"), last.mode("payments")), (Mode::Open, Mode::Sealed));
}

#[test]
fn what_is_missing_is_named_and_credentials_supply_it() {
    let mut world = World::new();
    let reader = world.wallet("bob", "**");
    world.rotate();
    let sealed = protect(&world.publisher("ada", "**"), rich("payments/acme", 1));
    let signer = Signer { charter: SEALED, key: world.identity("ada").key() };

    assert!(matches!(open(&reader, &sealed), Err(Obstacle::Missing { card, .. }) if card == Some(signer)));
    let reader = reader.with_cards(&world.cards).unwrap();
    assert!(reader.has_card(&signer) && matches!(open(&reader, &sealed), Err(Obstacle::Missing { card: None, .. })));
    let credentials = build!(Credentials { pass: world.pass("bob", "**").sign(&world.kmc) });
    assert!(open(&reader.updated(&credentials).unwrap(), &sealed).is_ok());
}

#[test]
fn a_topic_that_no_grant_reaches_is_not_taken_for_open() {
    let wallet = World::new().wallet("ada", "news/**");
    let record = plain("payments/acme", "<a/>", 1);

    for (may_help, code, _) in [failure(open(&wallet, &record)), failure(protect_all(&wallet, &[record]))] {
        assert_eq!((may_help, code), (true, Code::Denied));
    }
    let passing = ["news/a", "$inbox/bob:1/2", "$transaction"].map(|path| plain(path, "", 1));
    assert_eq!(protect_all(&wallet, &passing).unwrap(), passing);
}

#[test]
fn a_broker_verifies_every_topic_and_decrypts_only_what_it_is_granted() {
    let mut world = World::new();
    let records = ["orders", "payments/acme", "news"].map(|path| rich(path, 1));
    let protected = protect_all(&world.publisher("ada", "**"), &records).unwrap();
    let passes = [("hub".to_owned(), world.pass("hub", "nothing").sign(&world.kmc))].into();
    let policy = build!(Policy { charters: world.charters.clone(), passes: passes });

    let hub = Wallet::of_broker(world.identity("hub"), &policy).unwrap().with_cards(&world.cards).unwrap();

    assert_eq!(open(&hub, &protected[0]).unwrap().1.unwrap().name, "ada");
    assert_eq!(
        (failure(open(&hub, &records[0])).1, failure(open(&hub, &protected[1])).1),
        (Code::Forged, Code::Denied)
    );
    assert_eq!(open(&hub, &protected[2]), Ok((records[2].clone(), None)));
    assert_eq!(Wallet::of_broker(world.identity("eve"), &policy).unwrap_err().code, Code::Denied);
}

#[test]
fn the_cards_that_came_first_make_room() {
    let world = World::new();
    let signer = |charter| Signer { charter, key: Default::default() };
    let cards: Vec<_> = (0..16_386).map(|nth| build!(Card { charter: nth }).sign(&world.kmc)).collect();

    let wallet = world.wallet("ada", "**").with_cards(&cards).unwrap();

    assert_eq!([1, 2, 16_385].map(|charter| wallet.has_card(&signer(charter))), [false, true, true]);
}
