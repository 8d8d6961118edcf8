use tidings_trust::Invitation;

use super::*;

#[test]
fn a_full_policy_refuses_additions_and_rests_its_schedules_but_never_refuses_a_revocation() {
    let mut world = World::new(&["alice", "bob", "carol"]);
    world.admin(charter("pay", build!(Protection { mode: Some(Mode::Sealed), rotate_ms: Some(1000) })));
    for order in [move_to("pay", "money"), join("staff", &["bob"]), new_token(None), ask_for("x")] {
        world.admin(order);
    }
    for holder in ["alice", "staff", "carol"] {
        world.grant(reader(holder, "pay/**").publish());
    }
    let keys = Keys::decode(&world.machine.keys.encode()).unwrap();
    world.machine = Arc::new(Machine { keys, policy_size: 1024 });

    for order in
        [world.invitation("new"), new_token(None), Order::Rotate { topic: "pay".into() }, join("staff", &["alice"])]
    {
        world.refused("admin", order, Code::Limit, "the policy's size would pass the KMC's limit of 1KiB");
    }
    assert_eq!(world.machine.deadline(&world.state), Some(world.now.after(limits::REQUEST_LIFE)));
    for order in [
        Order::SetGrant { grant: reader("alice", "pay/**") },
        revoke("alice", "pay/**"),
        leave("staff", &["bob"]),
        revoke_identity("carol"),
        move_to("pay", ""),
        Order::RevokeToken { id: 1 },
        Order::Reject { id: 2, why: String::new() },
        Order::Forget { topic: "pay".into(), before: 4 },
    ] {
        world.admin(order);
        assert!(world.warnings[0].contains("until the policy shrinks"));
    }
}

#[test]
fn requests_tokens_and_invitations_are_bounded() {
    let mut world = World::new(&["alice"]);
    for n in 0..limits::REQUESTS_EACH {
        world.ask("alice", ask_for(&format!("t{n}"))).unwrap();
    }
    world.refused("alice", ask_for("more"), Code::Limit, "the open requests of `alice`");
    for _ in 0..limits::TOKENS_EACH {
        world.ask("alice", new_token(None)).unwrap();
    }
    world.refused("alice", new_token(None), Code::Limit, "the tokens of `alice`");

    let offers =
        (0..limits::INVITATIONS).map(|n| (format!("g{n}"), build!(Invitation { until: world.now.after(HOUR) })));
    Arc::get_mut(&mut world.state).unwrap().policy.invitations.extend(offers);
    world.refused("admin", world.invitation("more"), Code::Limit, "the open invitations");
    world.admin(world.invitation("g7"));

    let mut pages = vec![];
    let mut after = None;
    while let Outcome::Identities(page) = world.admin(Order::ListIdentities { after })
        && let Some(last) = page.last()
    {
        after = Some(last.name.clone());
        pages.push(page.len());
    }
    assert_eq!(pages, [256, 256, 256, 256, 2]);
}

#[test]
fn a_topic_with_too_many_epochs_gets_another_only_for_a_lost_key() {
    let mut world = World::new(&["alice"]);
    world.admin(charter("pay", build!(Protection { mode: Some(Mode::Sealed), rotate_ms: Some(1000) })));
    Arc::get_mut(&mut world.state).unwrap().policy.charters.get_mut("pay").unwrap().epoch = limits::EPOCHS;
    world.grant(reader("alice", "pay/**"));
    world.refused("admin", Order::Rotate { topic: "pay".into() }, Code::Limit, "key forget");
    assert_eq!(world.machine.deadline(&world.state), None);
    world.admin(Order::ListKeys { topic: None, after: None });
    assert!(world.warnings[0].contains("is not rotated"));
    world.admin(revoke("alice", "pay/**"));
    assert_eq!(world.epoch("pay"), limits::EPOCHS + 1);
}

#[test]
fn a_refusals_record_is_short_whatever_was_sent() {
    let (mut world, long) = (World::new(&[]), "\u{1b}é".repeat(100_000));
    for order in [revoke(&long, &long), revoke("admin", &long), charter(&long, Protection::default())] {
        world.refused("stranger", order.clone(), Code::Denied, "not enrolled");
        assert!(world.ask("admin", order).is_err());
        assert!(serde_json::to_string(&world.audit).unwrap().len() < 2048);
    }
}

/// `staff` has a wide grant of `pay`, and within it so many that it has `count` prefixes.
fn with_prefixes(count: usize, members: &[&str]) -> World {
    let mut world = World::new(members);
    world.seal("pay", 2);
    world.admin(join("staff", &[]));
    world.grant(reader("staff", "pay/**"));
    (1..count).for_each(|n| world.grant(reader("staff", &format!("pay/p{n}/**"))));
    world.admin(join("staff", members));
    world
}

#[test]
fn the_prefixes_of_a_holder_and_of_a_topic_are_bounded() {
    let mut world = with_prefixes(limits::PREFIXES_EACH, &["alice"]);
    let more = Order::Grant { grant: reader("alice", "pay/more/**") };
    world.refused("admin", more, Code::Limit, "the prefixes of `pay` that `alice` has keys to");

    // With alice's and the admin's, the last guest's are one too many.
    for n in 1..limits::TOPIC_PREFIXES / limits::PREFIXES_EACH - 1 {
        world.admin(world.invitation(&format!("guest{n}")));
        world.admin(join("staff", &[&format!("guest{n}")]));
    }
    world.admin(world.invitation("last"));
    world.refused("admin", join("staff", &["last"]), Code::Limit, "that all its holders have keys to");
    world.ask("guest1?", world.acceptance("guest1")).unwrap();
}

#[test]
fn a_topic_at_its_budget_holds_up_itself_alone_and_no_revocation() {
    let mut world = with_prefixes(limits::PREFIXES_EACH - 1, &["alice"]);
    let (second, epochs) = (Duration::from_secs(1), (limits::TOPIC_KEYS / limits::PREFIXES_EACH) as u32);
    let often = || build!(Protection { mode: Some(Mode::Sealed), rotate_ms: Some(1000) });
    world.admin(Order::AmendCharter { topic: "pay".into(), protection: often() });
    (0..epochs + 2).for_each(|_| world.pass_time(second));
    assert_eq!((world.epoch("pay"), world.machine.deadline(&world.state)), (epochs, None));
    let (rotation, grant) = (Order::Rotate { topic: "pay".into() }, Order::Grant { grant: reader("alice", "pay/x") });
    for order in [&rotation, &grant] {
        world.refused("admin", order.clone(), Code::Limit, "limit of 16384; drop old epochs with `tidings key forget`");
    }

    world.admin(charter("news", often()));
    world.grant(reader("alice", "news/**"));
    world.pass_time(second);
    assert_eq!((world.epoch("pay"), world.epoch("news")), (epochs, 2));

    world.admin(revoke("staff", "pay/p1/**"));
    world.admin(Order::Forget { topic: "pay".into(), before: epochs });
    for order in [rotation, grant] {
        world.admin(order);
    }
}

#[test]
fn what_revocations_put_beyond_a_topics_budget_takes_no_room_from_others() {
    let mut world = with_prefixes(limits::PREFIXES_EACH, &["alice", "bob", "carol", "dave"]);
    world.admin(Order::SetGrant { grant: Grant::new("staff", "pay/**") });
    world.enrol("eve", Kind::User);
    let patterns: Vec<_> = (0..20).map(|n| format!("pay/e{n}/**")).collect();
    patterns.iter().for_each(|pattern| world.grant(reader("eve", pattern)));
    while world.ask("admin", Order::Rotate { topic: "pay".into() }).is_ok() {}
    let at_budget = world.state.signed.text.len();
    assert!(at_budget < limits::POLICY_SIZE / 4);

    let (keys, policy_size) = (Keys::decode(&world.machine.keys.encode()).unwrap(), at_budget + 16_384);
    world.machine = Arc::new(Machine { keys, policy_size });
    for pattern in &patterns {
        world.admin(revoke("eve", pattern));
    }
    assert!(world.state.signed.text.len() > policy_size);

    world.admin(charter("news", build!(Protection { mode: Some(Mode::Sealed), rotate_ms: Some(1000) })));
    world.grant(reader("alice", "news/**"));
    world.pass_time(Duration::from_secs(1));
    assert_eq!(world.epoch("news"), 2);
    world.refused("admin", Order::Grant { grant: reader("eve", "pay/x") }, Code::Limit, "the keys of `pay`");
}
