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

#[test]
fn an_approval_neither_extends_nor_raises_what_was_not_asked_for() {
    let mut before = World::new(&["temp"]);
    let (soon, later) = (before.now.after(HOUR), before.now.after(2 * HOUR));
    let blank = || Grant::new("temp", "pay/**");
    let capped = || blank().publish().max_priority(3);
    for (had, wish, has, is_warned) in [
        (capped().until(soon), blank().subscribe(), capped().subscribe().until(soon), true),
        (blank().admin().until(soon), capped().until(later), capped().admin().until(soon), true),
        (capped(), blank().subscribe().max_priority(9), capped().subscribe(), false),
        (capped().until(soon), blank().publish(), blank().publish(), false),
    ] {
        let mut world = before.clone();
        world.grant(had);
        world.ask("temp", Order::AskAccess { grant: wish, why: String::new() }).unwrap();
        world.admin(Order::Approve { id: 1 });
        assert_eq!((world.pass("temp").grants, !world.warnings.is_empty()), (vec![has], is_warned));
    }

    before.grant(capped());
    before.ask("temp", Order::AskAccess { grant: blank().subscribe().until(soon), why: String::new() }).unwrap();
    before.refused("admin", Order::Approve { id: 1 }, Code::Conflict, "later than was asked");
}

#[test]
fn a_grant_warns_when_it_extends_or_raises_another_right() {
    let before = World::new(&["temp"]);
    let (soon, writer) = (before.now.after(HOUR), || Grant::new("temp", "pay/**").publish());
    for (had, added, is_warned) in [
        (writer().until(soon), reader("temp", "pay/**"), true),
        (writer().max_priority(3), reader("temp", "pay/**"), true),
        (writer().until(soon), reader("temp", "pay/**").until(soon), false),
        (writer().max_priority(3).until(soon), writer(), false),
    ] {
        let mut world = before.clone();
        world.grant(had);
        world.grant(added);
        assert_eq!(world.warnings.iter().any(|it| it.contains("`temp` had publish on pay/**")), is_warned);
    }
}
