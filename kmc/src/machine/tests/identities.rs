use super::*;

#[test]
fn an_invitation_enrols_once_and_brings_the_grants_made_for_it() {
    let mut world = World::new(&[]);
    world.seal("pay", 1);
    world.admin(world.invitation("acme"));
    world.grant(reader("acme", "pay/**"));
    world.refused("acme?", world.acceptance("acme?"), Code::Exists, "make new keys");

    world.ask("acme?", world.acceptance("acme")).unwrap();
    assert!(world.wallet("acme").has_key("pay/x"));
    let version = world.state.version();
    world.ask("acme?", world.acceptance("acme")).unwrap();
    assert_eq!(world.state.version(), version);
    world.refused("acme?", world.acceptance("thief"), Code::Denied, "has been used");

    world.pass_time(HOUR);
    world.refused("acme?", world.acceptance("acme"), Code::Denied, "not enrolled");
    assert!(world.wallet("acme").has_key("pay/x"));
}

#[test]
fn an_invitation_that_lapses_or_is_withdrawn_leaves_nothing_to_inherit() {
    for lapses in [true, false] {
        let mut world = World::new(&[]);
        world.admin(world.invitation("acme"));
        world.admin(join("partners", &["acme"]));
        world.grant(reader("acme", "pay/**"));
        if lapses {
            world.pass_time(HOUR)
        } else {
            drop(world.admin(revoke_identity("acme")))
        }
        world.refused("acme?", world.acceptance("acme"), Code::Denied, "no open invitation");
        world.enrol("acme", Kind::User);
        assert_eq!((world.pass("acme").grants, world.pass("acme").teams), (vec![], vec![]));
    }
}

#[test]
fn names_are_checked_shared_with_teams_and_never_used_again() {
    let mut world = World::new(&["alice", "gone"]);
    for order in [join("staff", &[]), revoke_identity("gone"), world.invitation("guest")] {
        world.admin(order);
    }
    let (fresh, gone) = (world.who("fresh").public_half(), world.who("gone").public_half());
    let enrol = |name: &str, public| Order::Enrol { name: name.into(), public, kind: Kind::User };
    for (name, words) in
        [("alice", "an identity"), ("staff", "a team"), ("gone", "never used again"), ("kmc", "own name")]
    {
        world.refused("admin", enrol(name, fresh), Code::Exists, words);
        world.refused("admin", world.invitation(name), Code::Exists, words);
    }
    for name in ["alice", "gone", "guest"] {
        world.refused("admin", join(name, &[]), Code::Exists, "another name");
    }
    world.refused("admin", enrol("a/b", fresh), Code::BadRequest, "will not do");
    world.refused("admin", enrol("gone", gone), Code::Exists, "never used again");
    for public in [gone, PublicHalf { key: gone.key, ..fresh }, PublicHalf { wrapping: gone.wrapping, ..fresh }] {
        world.refused("admin", enrol("back", public), Code::Exists, "revoked");
    }
    let of_low_order = PublicHalf { wrapping: PublicKey::default(), ..fresh };
    world.refused("admin", enrol("weak", of_low_order), Code::BadRequest, "nothing can be wrapped");
}

#[test]
fn a_revoked_identity_loses_all_but_its_cards() {
    let mut world = World::new(&["alice"]);
    world.seal("pay", 1);
    world.admin(join("staff", &["alice"]));
    world.grant(Grant::new("alice", "pay/**").publish());
    world.ask("alice", new_token(None)).unwrap();
    world.ask("alice", ask_for("news/**")).unwrap();
    let history = world.publish("alice", "pay/x");

    world.admin(revoke_identity("alice"));
    let policy = &world.state.policy;
    assert!(policy.tokens.is_empty() && policy.requests.is_empty() && policy.teams["staff"].is_empty());
    assert!(policy.grants_of("alice").is_empty() && !policy.passes.contains_key("alice"));
    assert!(opens(&world.wallet("admin"), &history));
}

#[test]
fn the_last_top_admin_cannot_be_removed_in_any_way() {
    let mut world = World::new(&["deputy"]);
    let soon = world.now.after(HOUR);
    world.grant(Grant::new("deputy", "**").admin().until(soon));
    world.admin(world.invitation("guest"));
    world.grant(Grant::new("guest", "**").admin());
    for order in [
        revoke_identity("admin"),
        revoke("admin", "**"),
        Order::SetGrant { grant: reader("admin", "**") },
        Order::SetGrant { grant: Grant::new("admin", "**") },
        Order::Grant { grant: reader("admin", "**").until(soon) },
    ] {
        world.refused("deputy", order, Code::Conflict, "last top admin");
    }

    world.admin(join("board", &["deputy"]));
    world.grant(Grant::new("board", "**").admin());
    world.admin(revoke_identity("admin"));
    for order in [leave("board", &["deputy"]), leave("board", &[]), revoke("board", "**")] {
        world.refused("deputy", order, Code::Conflict, "last top admin");
    }
}

#[test]
fn a_later_policy_is_adopted_with_its_keys_and_no_other_is() {
    let mut old = World::new(&["alice"]);
    let mut world = old.clone();
    world.enrol("paris", Kind::Broker);
    world.seal("pay", 1);
    let (history, token) = (world.publish("admin", "pay/x"), world.admin(new_token(None)));
    old.people = world.people.clone();

    let mut forged = world.state.signed.clone();
    forged.text = forged.text.replace("alice", "alina");
    old.refused("paris", Order::Remind { policy: forged }, Code::Forged, "altered");
    let first = old.state.signed.clone();
    old.ask("paris", Order::Remind { policy: world.state.signed.clone() }).unwrap();
    old.ask("paris", Order::Remind { policy: first }).unwrap();
    assert_eq!(old.state.signed, world.state.signed);

    old.grant(reader("alice", "pay/**"));
    assert!(opens(&old.wallet("alice"), &history));
    assert_ne!(old.admin(new_token(None)), token);
}
