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
