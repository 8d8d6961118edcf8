use tidings_trust::{Blinder, Wallet};
use tidings_wire::{Blind, Filters, Limits};

use crate::world::*;

fn blinder(wallet: &Wallet, pattern: &str, xpath: &str) -> Blinder {
    Blinder::new(wallet.identity(), &pattern.parse().unwrap(), &Filters::new().xpath(xpath), &Limits::default())
        .unwrap()
}

/// As a broker decides it.
fn passes(blind: &Blind, sealed: &[u8]) -> bool {
    let seal = read(sealed).seal().unwrap();
    seal.untagged || !blind.keys.contains(&seal.key) || seal.tokens().any(|token| blind.tokens.contains(&token))
}

#[test]
fn tokens_let_pass_what_may_match_in_every_epoch() {
    let mut world = World::new();
    let crowded = format!("<p>{}</p>", "<payee>Bob</payee>".repeat(300));
    let bodies = ["<payee>Ada</payee>", "<payee>Bob</payee>", "<amount>5.0</amount>", "<amount>Ada</amount>", &crowded];
    let records = bodies.map(|body| plain("payments/acme/eu", body, 1));
    let old = protect_all(&world.wallet("ada", "**"), &records).unwrap();
    world.rotate();
    let wallet = world.wallet("ada", "**");
    let new = protect_all(&wallet, &records).unwrap();

    let cases = [
        ("//payee = 'Ada'", [true, false, false, false, true]),
        ("//amount = 5", [false, false, true, false, true]),
        ("//amount = '5'", [false, false, false, false, true]),
        ("//amount > 5", [true; 5]),
    ];
    for (xpath, expected) in cases {
        let blind = blinder(&wallet, "payments/acme/**", xpath).blind(&wallet);
        for sealed in [&old, &new] {
            assert_eq!(sealed.iter().map(|record| passes(&blind, record)).collect::<Vec<_>>(), expected, "{xpath}");
        }
    }
    assert!(read(&old[0]).seal().unwrap().tokens().ne(read(&new[0]).seal().unwrap().tokens()));
}

#[test]
fn keys_are_added_as_they_are_met_and_once() {
    let mut world = World::new();
    let wallet = world.wallet("ada", "**");
    let mut blinder = blinder(&wallet, "payments/**", "//payee = 'Ada'");
    assert!(blinder.blind(&wallet).keys.is_empty());

    for (epochs, prefixes, path) in [(1, 1, "payments/acme"), (1, 2, "payments/zeta"), (2, 2, "payments/acme")] {
        if epochs > world.roots.len() {
            world.rotate();
        }
        let wallet = world.wallet("ada", "**");
        let unwanted = protect(&wallet, plain(path, "<payee>Bob</payee>", 1));
        assert!(blinder.meet(&wallet, &read(&unwanted)));
        let blind = blinder.blind(&wallet);
        assert_eq!((blind.keys.len(), passes(&blind, &unwanted)), (epochs * prefixes, false));
        assert!(!blinder.meet(&wallet, &read(&unwanted)));
    }
}

#[test]
fn a_partners_prefix_need_not_be_met() {
    let wallet = World::new().wallet("acme", "payments/acme/**");
    let keys = |pattern| blinder(&wallet, pattern, "//payee = 'Ada'").blind(&wallet).keys.len();
    assert_eq!(["payments/**", "payments/*/eu", "payments/zeta/**", "**"].map(keys), [1, 1, 0, 0]);
}

#[test]
fn the_latest_keys_are_sent_at_first_and_then_those_where_a_replay_has_got_to() {
    let mut world = World::new();
    let oldest = protect(&world.wallet("ada", "**"), plain("payments/acme", "<a/>", 1));
    (0..300).for_each(|_| world.rotate());
    let wallet = world.wallet("ada", "**");
    let latest = protect(&wallet, plain("payments/acme", "<a/>", 1));
    let many = (0..32).map(|nth| format!("//amount = {nth}")).collect::<Vec<_>>().join(" or ");

    for (xpath, sizes) in [("//amount = 1", (256, 256)), (&many, (128, 4096))] {
        let mut blinder = blinder(&wallet, "payments/acme", xpath);
        let blind = blinder.blind(&wallet);
        assert_eq!((blind.keys.len(), blind.tokens.len()), sizes);
        assert!(passes(&blind, &oldest) && !passes(&blind, &latest));

        for record in [&oldest, &latest] {
            assert!(blinder.meet(&wallet, &read(record)));
            let blind = blinder.blind(&wallet);
            assert_eq!((blind.keys.len(), passes(&blind, record)), (sizes.0, false));
            assert!(!blinder.meet(&wallet, &read(record)));
        }
    }
}

#[test]
fn conditions_are_equal_for_their_owner_and_mean_nothing_to_others() {
    let world = World::new();
    let (ada, eve) = (world.wallet("ada", "**"), world.wallet("eve", "**"));
    let conceal = |wallet, xpath| blinder(wallet, "payments/**", xpath).blind(wallet).conditions;
    let text = conceal(&ada, "//payee = 'Ada'");

    assert_eq!(text, conceal(&ada, "//payee = 'Ada'"));
    assert_eq!(text.len(), conceal(&ada, "//payee = 'Adalbert'").len());
    assert!(text != conceal(&ada, "//payee = 'Bob'") && text != conceal(&eve, "//payee = 'Ada'"));
    assert_eq!(Blinder::reveal(ada.identity(), &text), Some(Filters::new().xpath("//payee = 'Ada'")));
    assert_eq!(Blinder::reveal(eve.identity(), &text), None);
    for at in 0..text.len() {
        let changed = format!("{}{}{}", &text[..at], if &text[at..=at] == "A" { "B" } else { "A" }, &text[at + 1..]);
        assert_eq!(
            (Blinder::reveal(ada.identity(), &changed), Blinder::reveal(ada.identity(), &text[..at])),
            (None, None)
        );
    }
}
