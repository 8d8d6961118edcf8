use super::*;

#[test]
fn a_grant_adds_its_rights_and_a_set_grant_replaces_them() {
    let mut world = World::new(&["alice"]);
    world.grant(Grant::new("alice", "news/**").publish().max_priority(3));
    world.grant(reader("alice", "news/**"));
    assert_eq!(world.pass("alice").grants, [reader("alice", "news/**").publish()]);
    world.admin(Order::SetGrant { grant: reader("alice", "news/**") });
    assert_eq!(world.pass("alice").grants, [reader("alice", "news/**")]);

    let version = world.state.version();
    world.grant(reader("alice", "news/**"));
    assert!(world.state.version() == version && world.audit.is_empty());

    world.grant(reader("alice", "news/uk"));
    world.admin(Order::SetGrant { grant: Grant::new("alice", "news/**") });
    assert_eq!(world.pass("alice").grants, [reader("alice", "news/uk")]);
}

#[test]
fn a_grant_that_makes_no_sense_is_refused() {
    let mut world = World::new(&["alice"]);
    for (grant, code, words) in [
        (Grant::new("alice", "news"), Code::BadRequest, "gives nothing"),
        (reader("alice", "ne*ws"), Code::BadRequest, "misplaced"),
        (reader("alice", "$inbox/x"), Code::BadRequest, "inbox"),
        (reader("alice", "$session/a/b"), Code::BadRequest, "will not do"),
        (reader("alice", "news").max_priority(10), Code::BadRequest, "0 to 9"),
        (reader("alice", "news").until(world.now), Code::BadRequest, "has passed"),
        (reader("alice", &"x".repeat(2000)), Code::Limit, "1024 bytes"),
        (reader("nobody", "news"), Code::NotFound, "nobody"),
    ] {
        world.refused("admin", Order::Grant { grant }, code, words);
    }
}

#[test]
fn a_revocation_ends_what_lies_within_and_names_what_still_overlaps() {
    let mut world = World::new(&["alice"]);
    for order in [join("staff", &["alice"]), move_to("news", "press")] {
        world.admin(order);
    }
    for pattern in ["news/uk/**", "news/uk/kent", "*/uk/york", "news/fr/**", "$session/press"] {
        world.grant(reader("alice", pattern));
    }
    world.grant(reader("staff", "news/**"));

    world.admin(revoke("alice", "news/uk/**"));
    assert_eq!(world.logged(), ["revoke alice: subscribe on news/uk/**", "revoke alice: subscribe on news/uk/kent"]);
    let overlapping = ["on $session/press", "on */uk/york", "in the team `staff`"];
    assert!(world.warnings.len() == 3 && world.warnings.iter().zip(overlapping).all(|(it, words)| it.contains(words)));
    world.refused("admin", revoke("alice", "news/uk/**"), Code::NotFound, "still has");

    world.admin(revoke("alice", "**"));
    assert_eq!(world.pass("alice").grants, [reader("staff", "news/**")]);
}

#[test]
fn a_request_is_approved_rejected_or_lapses() {
    let mut world = World::new(&["alice"]);
    let ids = ["a/**", "a/**", "b/**", "c/**"].map(|pattern| world.ask("alice", ask_for(pattern)).unwrap());
    assert_eq!(ids, [1, 1, 2, 3].map(Outcome::Id));
    world.admin(Order::Approve { id: 1 });
    world.admin(Order::Reject { id: 2, why: "no\nway".into() });
    assert_eq!(world.logged(), [r#"reject alice: request 2 for subscribe on b/**: "no\nway""#]);
    world.pass_time(limits::REQUEST_LIFE);
    for id in 1..=3 {
        world.refused("admin", Order::Approve { id }, Code::NotFound, "no request");
    }
    assert_eq!(world.pass("alice").grants, [reader("alice", "a/**")]);
}

#[test]
fn a_token_lapses() {
    let mut world = World::new(&[]);
    let until = world.now.after(HOUR);
    world.admin(Order::NewToken { identity: None, digest: Default::default(), until: Some(until) });
    assert_eq!(world.machine.deadline(&world.state), Some(until));
    world.pass_time(HOUR);
    assert!(world.state.policy.tokens.is_empty() && world.machine.deadline(&world.state).is_none());
}
