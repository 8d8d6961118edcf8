use proptest::prelude::*;
use tidings_trust::{Release, Root, Statement, Wallet, Wrapped};
use tidings_wire::{Code, Octets, Pattern};

use crate::seeded;
use crate::world::*;

#[test]
fn a_grant_releases_the_node_of_its_literal_prefix() {
    let cases = [
        ("**", 1, "exact t/**"),
        ("**", 3, "exact t/**"),
        ("t/**", 2, "exact t/**"),
        ("t", 1, "wider t/**"),
        ("t", 2, "exact t"),
        ("t/a/**", 1, "wider t/**"),
        ("t/a/**", 2, "exact t/a/**"),
        ("*/a/**", 2, "exact t/a/**"),
        ("t/a/**", 3, "exact t/a/**"),
        ("t/a", 2, "wider t/a/**"),
        ("t/a", 3, "exact t/a"),
        ("t/*", 2, "wider t/**"),
        ("t/*/b", 2, "wider t/**"),
        ("t/*/b", 3, "nothing"),
        ("u/**", 1, "nothing"),
    ];
    for (pattern, depth, expected) in cases {
        let found = match Release::of(&pattern.parse().unwrap(), "t", depth) {
            Release::Exact(node) => format!("exact {node}"),
            Release::Wider(node) => format!("wider {node}"),
            Release::Nothing => "nothing".to_owned(),
        };
        assert_eq!(found, expected, "{pattern} at depth {depth}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_key_opens_all_that_was_granted_and_nothing_beyond_its_node(
        pattern in r"(payments|\*)(/(a|ab|\*|)){0,3}(/\*\*)?",
        paths in proptest::collection::vec("payments(/(a|ab|)){0,4}", 8),
        depth in 1..4u8,
    ) {
        let mut world = World::new();
        world.payments().key_depth = depth;
        let (publisher, granted) = (world.publisher("ada", "**"), pattern.parse::<Pattern>().unwrap());
        let (reader, release) = (world.wallet("bob", &pattern), Release::of(&granted, "payments", depth));
        let is_exact = matches!(release, Release::Exact(_));
        let Some(node) = release.into_node() else { return Ok(()) };
        let opened: Pattern = node.to_string().parse().unwrap();

        let records: Vec<_> = paths.iter().map(|path| plain(path, "<a/>", 1)).collect();
        for (path, sealed) in paths.iter().zip(protect_all(&publisher, &records).unwrap()) {
            let opens = open(&reader, &sealed).is_ok();
            prop_assert_eq!((opens, reader.has_key(path)), (opened.matches(path), opens), "{}", path);
            prop_assert!(opens == granted.matches(path) || (opens && !is_exact), "{}", path);
        }
    }
}

#[test]
fn prefixes_and_epochs_have_keys_of_their_own() {
    let mut world = World::new();
    let mut ids = std::collections::BTreeSet::new();
    for _ in 0..2 {
        for path in ["payments", "payments/", "payments/acme", "payments/acme/eu", "payments/zeta"] {
            ids.insert(read(&protect(&world.wallet("ada", "**"), rich(path, 1))).seal().unwrap().key);
        }
        world.rotate();
    }
    assert_eq!(ids.len(), 8);
}

#[test]
fn old_keys_open_no_new_epoch_and_new_keyrings_open_history() {
    let mut world = World::new();
    let before = protect(&world.publisher("ada", "**"), rich("payments/acme", 1));
    let revoked = world.wallet("bob", "**");
    let mut guess = World { roots: vec![world.roots[0].clone(); 2], cards: world.cards.clone(), ..World::new() };
    guess.payments().epoch = 2;
    world.rotate();
    let after = protect(&world.wallet("ada", "**"), rich("payments/acme", 2));

    let (may_help, code, message) = failure(open(&revoked, &after));
    assert_eq!((may_help, code), (true, Code::Denied));
    assert!(message.contains("the key of \"payments/acme\" in epoch 2"), "{message}");
    assert!(failure(open(&guess.wallet("bob", "**"), &after)).2.contains("does not decrypt"));
    let newcomer = world.wallet("cy", "payments/acme/**");
    assert!(open(&newcomer, &before).is_ok() && open(&newcomer, &after).is_ok());
}

#[test]
fn a_keyring_serves_one_identity_and_one_charter() {
    let mut world = World::new();
    let keyrings = world.pass("ada", "**").keyrings;
    let has_key = |world: &World, name| {
        let mut pass = world.pass(name, "**");
        pass.keyrings = keyrings.clone();
        Wallet::new(world.identity(name), &pass.sign(&world.kmc)).unwrap().has_key("payments/acme")
    };
    assert!(has_key(&world, "ada") && !has_key(&world, "eve"));
    world.payments().id += 1;
    assert!(!has_key(&world, "ada"));
}

#[test]
fn what_is_wrapped_opens_whole_for_its_owner_and_purpose_alone() {
    let world = World::new();
    let (ada, root) = (world.identity("ada"), Root::generate());
    let wrapped = Wrapped::new(&ada.public_half(), "escrow", root.as_bytes()).unwrap();

    assert_eq!(**wrapped.open(&ada, "escrow").unwrap(), root.as_bytes()[..]);
    assert!(wrapped.open(&ada, "other").is_none() && wrapped.open(&world.identity("eve"), "escrow").is_none());
    assert!((0..wrapped.0.len()).all(|length| Wrapped(wrapped.0[..length].to_owned()).open(&ada, "escrow").is_none()));
    let mut weak = ada.public_half();
    weak.wrapping = Octets([0; 32]);
    assert_eq!(Wrapped::new(&weak, "escrow", b"").unwrap_err().code, Code::BadRequest);
    assert_eq!(format!("{root:?}"), "Root { .. }");
}
