use tidings_trust::Card;

use super::*;

#[test]
fn a_partner_gets_the_key_of_its_own_prefix_for_all_of_history() {
    let mut world = World::new(&["acme", "boss"]);
    world.seal("pay", 2);
    let (own, other) = (world.publish("admin", "pay/acme/1"), world.publish("admin", "pay/zeta/1"));
    world.admin(Order::Rotate { topic: "pay".into() });
    world.grant(reader("acme", "pay/acme/**"));
    assert_eq!(
        world.logged(),
        ["grant acme: subscribe on pay/acme/**", "key-release acme: pay/acme/**, epochs 1 to 2"]
    );
    assert!(opens(&world.wallet("acme"), &own) && !opens(&world.wallet("acme"), &other));

    world.grant(Grant::new("boss", "pay").admin());
    assert!(world.pass("boss").keyrings.is_empty());
}

#[test]
fn every_way_of_losing_a_key_begins_an_epoch_that_the_old_keys_do_not_open() {
    let lapsing = reader("alice", "pay/**").until(Timestamp::now().after(HOUR));
    let ways = [
        (reader("alice", "pay/**"), Some(revoke("alice", "pay/**"))),
        (reader("alice", "**"), Some(revoke_identity("alice"))),
        (reader("alice", "pay/**"), Some(Order::SetGrant { grant: Grant::new("alice", "pay/**").admin() })),
        (reader("staff", "pay/**"), Some(leave("staff", &["alice"]))),
        (reader("staff", "pay/**"), Some(leave("staff", &[]))),
        (reader("alice", "$session/money"), Some(move_to("pay", "other"))),
        (lapsing, None),
    ];
    let mut before = World::new(&["alice"]);
    before.seal("pay", 1);
    before.admin(move_to("pay", "money"));
    before.admin(join("staff", &["alice"]));
    for (grant, loss) in ways {
        let mut world = before.clone();
        world.grant(grant);
        let (old_keys, history) = (world.wallet("alice"), world.publish("admin", "pay/x"));
        match loss {
            Some(order) => drop(world.admin(order)),
            None => world.pass_time(2 * HOUR),
        }
        assert!(world.logged().contains(&"rotate -: epoch 2, since `alice` has lost the key of pay/**".into()));
        let news = world.publish("admin", "pay/x");
        assert!(opens(&old_keys, &history) && !opens(&old_keys, &news));
        assert!(opens(&world.wallet("admin"), &history) && opens(&world.wallet("admin"), &news));
    }
}

#[test]
fn only_what_has_changed_is_signed_and_wrapped_again() {
    let mut world = World::new(&["alice", "bob"]);
    for topic in ["pay", "news"] {
        world.seal(topic, 2);
    }
    for (name, pattern) in [("alice", "pay/**"), ("alice", "pay/uk/**"), ("alice", "news/**"), ("bob", "news/**")] {
        world.grant(reader(name, pattern));
    }
    let before = world.clone();
    world.admin(revoke("alice", "pay/uk/**"));
    assert_eq!((world.epoch("pay"), world.pass("alice").keyrings), (1, before.pass("alice").keyrings));

    world.admin(Order::Rotate { topic: "pay".into() });
    assert_eq!(world.pass("alice").keyrings["news"], before.pass("alice").keyrings["news"]);
    assert_ne!(world.pass("alice").keyrings["pay"], before.pass("alice").keyrings["pay"]);
    assert_eq!(world.pass("alice").version, world.state.version());
    assert_eq!(world.state.policy.passes["bob"], before.state.policy.passes["bob"]);
    assert_eq!(world.state.policy.cards, before.state.policy.cards);
}

#[test]
fn keys_rotate_on_their_schedule_and_once_after_a_long_pause() {
    let mut world = World::new(&[]);
    world.admin(charter("pay", build!(Protection { mode: Some(Mode::Sealed), rotate_ms: Some(3_600_000) })));
    let epochs = [HOUR / 2, HOUR / 2, 10 * HOUR, HOUR / 2].map(|time| {
        world.pass_time(time);
        world.epoch("pay")
    });
    assert_eq!(epochs, [1, 2, 3, 3]);
}

#[test]
fn forgotten_epochs_open_for_nobody_and_a_new_charter_has_new_keys() {
    let mut world = World::new(&[]);
    world.seal("pay", 1);
    let first = world.publish("admin", "pay/x");
    world.admin(Order::Rotate { topic: "pay".into() });
    let second = world.publish("admin", "pay/x");
    world.refused("admin", Order::Forget { topic: "pay".into(), before: 3 }, Code::Conflict, "must be kept");
    world.admin(Order::Forget { topic: "pay".into(), before: 2 });
    world.admin(Order::Rotate { topic: "pay".into() });
    assert!(!opens(&world.wallet("admin"), &first) && opens(&world.wallet("admin"), &second));

    world.admin(retire(&world, "pay"));
    world.seal("pay", 1);
    assert!(world.warnings[0].contains("can no longer be read") && !opens(&world.wallet("admin"), &second));
    assert_eq!((world.epoch("pay"), world.state.policy.cards.len()), (1, 1));
    assert_eq!(world.admin(charter("pay", build!(Protection { replace: true }))), Outcome::Charter(None));
    assert!(world.state.policy.cards.is_empty() && world.state.policy.escrow.len() == 1);
}

#[test]
fn a_grant_narrower_than_its_key_warns_whichever_comes_first() {
    let mut world = World::new(&["acme"]);
    world.grant(reader("acme", "pay/acme/**"));
    world.seal("pay", 1);
    assert!(matches!(&world.warnings[..], [it] if it.contains("`pay/acme/**` to `acme` is narrower than its key")));
    world.grant(reader("acme", "pay/zeta/**"));
    assert!(matches!(&world.warnings[..], [it] if it.contains("opens all of `pay/**`")));

    world.seal("deep", 3);
    world.grant(reader("acme", "deep/a/b/**"));
    assert!(world.warnings.is_empty());
    world.refused("admin", Order::Grant { grant: reader("acme", "deep/*/b/**") }, Code::Conflict, "releases no key");
    world.grant(reader("acme", "*/*/b/**"));
    assert!(world.warnings[0].contains("releases no key of `deep`"));
}

#[test]
fn a_charter_is_checked_and_partly_fixed() {
    let mut world = World::new(&[]);
    let sealed = |route: &str| build!(Protection { mode: Some(Mode::Sealed), route_on: vec![route.to_owned()] });
    for (protection, code, words) in [
        (sealed("/a["), Code::BadFilter, "routing field"),
        (sealed("/p:a"), Code::BadFilter, "`p`"),
        (build!(Protection { key_depth: Some(2) }), Code::BadRequest, "--mode sealed"),
        (build!(Protection { mode: Some(Mode::Sealed), key_depth: Some(0) }), Code::BadRequest, "from 1"),
        (build!(Protection { mode: Some(Mode::Sealed), rotate_ms: Some(1) }), Code::BadRequest, "at most every 1s"),
        (build!(Protection { vouch: Some(true) }), Code::BadRequest, "--vouch"),
    ] {
        world.refused("admin", charter("pay", protection), code, words);
    }
    world.refused("admin", charter("pay/x", sealed("/a")), Code::BadRequest, "is a path");

    world.admin(charter("pay", sealed("/a")));
    let amend = |topic: &str, protection| Order::AmendCharter { topic: topic.into(), protection };
    world.admin(amend("pay", sealed("/a")));
    world.refused("admin", amend("pay", sealed("/b")), Code::Conflict, "fixed");
    world.refused(
        "admin",
        amend("news", build!(Protection { mode: Some(Mode::Signed) })),
        Code::Conflict,
        "it is open",
    );
    assert!(matches!(world.admin(move_to("news", "press")), Outcome::Charter(Some(it)) if it.mode == Mode::Open));
    assert_eq!(world.admin(move_to("news", "")), Outcome::Charter(None));
}

#[test]
fn a_broker_gets_a_card_where_it_may_vouch_but_no_key() {
    let mut world = World::new(&[]);
    world.enrol("paris", Kind::Broker);
    world.seal("quiet", 1);
    world.admin(charter("pay", build!(Protection { mode: Some(Mode::Sealed), vouch: Some(true) })));
    let pass = world.pass("paris");
    assert!(pass.charters.keys().eq(["pay"]) && pass.keyrings.is_empty());
    let vouches = |name| {
        let signed = &world.state.policy.cards[&pass.charters["pay"].id][&world.who(name).key()];
        Card::verify(signed, &world.machine.key()).unwrap().vouches
    };
    assert_eq!((vouches("paris"), vouches("admin")), (true, false));
}

#[test]
fn a_signed_or_sealed_charter_gives_way_only_once_it_is_retired() {
    let of = |mode| charter("pay", build!(Protection { mode: Some(mode) }));
    for (old, new) in [Mode::Signed, Mode::Sealed].into_iter().flat_map(|old| [(old, Mode::Open), (old, Mode::Sealed)])
    {
        let mut world = World::new(&[]);
        world.admin(of(old));
        world.refused("admin", of(new), Code::Conflict, "--replace");

        let (pass, retirement) = (world.pass("admin"), retire(&world, "pay"));
        world.admin(retirement.clone());
        assert_eq!(world.pass("admin"), pass);
        world.state = Arc::new(world.machine.read(world.state.signed.clone()).unwrap());
        world.admin(of(new));

        // Neither the mark nor an order that was held back reaches the next topic of that name.
        if new == Mode::Open {
            world.admin(of(old));
        }
        world.admin(retirement);
        world.refused("admin", of(Mode::Open), Code::Conflict, "--replace");
    }
}
