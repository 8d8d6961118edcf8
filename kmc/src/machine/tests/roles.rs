//! Each role against each order.

use tidings_trust::Quota;

use super::*;

const TOP: &str = "admin";
const OF_SESSION: &str = "session-admin";
const OF_TOPIC: &str = "topic-admin";
const OF_BRANCH: &str = "branch-admin";
const OF_OTHER: &str = "other-admin";
const USER: &str = "user";
const BROKER: &str = "broker";
const INVITED: &str = "guest?";
const ROLES: [&str; 10] =
    [TOP, OF_SESSION, OF_TOPIC, OF_BRANCH, OF_OTHER, USER, BROKER, INVITED, "revoked", "stranger"];

/// `pay` is sealed and in the session `money`. `user` has token 1 and request 2.
fn world() -> World {
    let mut world = World::new(&[OF_SESSION, OF_TOPIC, OF_BRANCH, OF_OTHER, USER, "revoked", "bob"]);
    world.enrol(BROKER, Kind::Broker);
    world.seal("pay", 2);
    for order in [move_to("pay", "money"), world.invitation("guest"), join("staff", &["bob"])] {
        world.admin(order);
    }
    for (admin, pattern) in [
        (OF_SESSION, "$session/money"),
        (OF_TOPIC, "pay"),
        (OF_BRANCH, "pay/acme/**"),
        (OF_OTHER, "news/**"),
        ("revoked", "**"),
    ] {
        world.grant(Grant::new(admin, pattern).admin());
    }
    for pattern in ["pay/acme/**", "pay/zeta/**", "$session/money"] {
        world.grant(reader("bob", pattern));
    }
    world.grant(reader(USER, "pay/acme/**").publish());
    world.admin(revoke_identity("revoked"));
    world.ask(USER, new_token(None)).unwrap();
    world.ask(USER, ask_for("pay/acme/eu/**")).unwrap();
    world
}

#[test]
fn each_order_is_obeyed_for_its_roles_and_denied_to_all_others() {
    let world = world();
    let (top, topic, branch, admins, enrolled) = (&ROLES[..1], &ROLES[..3], &ROLES[..4], &ROLES[..5], &ROLES[..7]);
    let grant = |grant| Order::Grant { grant };
    let mut later = world.clone();
    later.enrol("newcomer", Kind::User);
    let table: Vec<(Order, &[&str])> = vec![
        (world.invitation("new"), top),
        (world.acceptance("guest"), &[INVITED]),
        (Order::Enrol { name: "new".into(), public: world.who("new").public_half(), kind: Kind::Broker }, top),
        (revoke_identity("bob"), top),
        (Order::SetQuota { name: USER.into(), quota: build!(Quota { rate: Some(5) }) }, top),
        (Order::ListIdentities { after: None }, enrolled),
        (grant(reader("bob", "pay/acme/eu/**")), branch),
        (grant(reader("bob", "pay/**")), topic),
        (grant(reader("bob", "*/acme/**")), top),
        (grant(reader(USER, "$session/money")), &[TOP, OF_SESSION]),
        (grant(Grant::new("bob", "pay/acme/**").admin()), top),
        (grant(reader(OF_BRANCH, "pay/acme/**")), top),
        (Order::SetGrant { grant: Grant::new("bob", "pay/acme/**").publish() }, branch),
        (Order::SetGrant { grant: Grant::new("bob", "pay/acme/**") }, branch),
        (Order::SetGrant { grant: Grant::new(OF_BRANCH, "pay/acme/**") }, top),
        (revoke("bob", "pay/acme/**"), branch),
        (revoke("bob", "pay/**"), topic),
        (revoke("bob", "$session/money"), &[TOP, OF_SESSION]),
        (revoke(OF_BRANCH, "pay/**"), top),
        (Order::ListGrants { holder: None, after: None }, enrolled),
        (join("staff", &[USER]), top),
        (leave("staff", &["bob"]), top),
        (Order::ListTeams { after: None }, enrolled),
        (ask_for("news/**"), enrolled),
        (Order::AskAccess { grant: reader("bob", "news/**"), why: String::new() }, &[]),
        (Order::AskAccess { grant: reader("", "news/**").admin(), why: String::new() }, &[]),
        (Order::ListRequests { after: None }, enrolled),
        (Order::Approve { id: 2 }, branch),
        (Order::Reject { id: 2, why: String::new() }, &[TOP, OF_SESSION, OF_TOPIC, OF_BRANCH, USER]),
        (charter("pay", build!(Protection { replace: true })), top),
        (retire(&world, "pay"), top),
        (Order::AmendCharter { topic: "pay".into(), protection: build!(Protection { vouch: Some(true) }) }, topic),
        (move_to("pay", ""), top),
        (Order::Rotate { topic: "pay".into() }, topic),
        (Order::Forget { topic: "pay".into(), before: 1 }, topic),
        (Order::ListKeys { topic: None, after: None }, enrolled),
        (new_token(None), enrolled),
        (new_token(Some("bob")), top),
        (Order::RevokeToken { id: 1 }, &[TOP, USER]),
        (Order::ListTokens { after: None }, enrolled),
        (Order::Audit { after: None }, admins),
        (Order::Certify { hosts: vec![] }, &[BROKER]),
        (Order::Follow { have: 0, enforced: 0, wait_ms: 0 }, &[BROKER]),
        (Order::Remind { policy: later.state.signed.clone() }, &[BROKER]),
    ];
    for (order, allowed) in table {
        for role in ROLES {
            let mut world = world.clone();
            if allowed.contains(&role) {
                world.ask(role, order.clone()).unwrap_or_else(|refusal| panic!("{role}, {order:?}: {refusal}"));
            } else {
                println!("{role}, {order:?}");
                world.refused(role, order.clone(), Code::Denied, "");
            }
        }
    }
}

#[test]
fn lists_show_each_asker_what_concerns_it() {
    let mut world = world();
    let mut sizes = |role| {
        let lists = [
            Order::ListIdentities { after: None },
            Order::ListGrants { holder: None, after: None },
            Order::ListTeams { after: None },
            Order::ListRequests { after: None },
            Order::ListTokens { after: None },
            Order::ListKeys { topic: None, after: None },
        ];
        lists.map(|order| match world.ask(role, order).unwrap() {
            Outcome::Identities(list) => list.len(),
            Outcome::Grants(list) => list.len(),
            Outcome::Teams(list) => list.len(),
            Outcome::Requests(list) => list.len(),
            Outcome::Tokens(list) => list.len(),
            Outcome::Keys(list) => list.iter().map(|keys| keys.holders.len()).sum(),
            other => panic!("{other:?}"),
        })
    };
    assert_eq!(sizes(TOP), [10, 9, 1, 1, 1, 3]);
    assert_eq!(sizes(OF_TOPIC), [10, 5, 1, 1, 0, 3]);
    assert_eq!(sizes(OF_BRANCH), [10, 3, 1, 1, 0, 0]);
    assert_eq!(sizes(OF_OTHER), [10, 1, 1, 0, 0, 0]);
    assert_eq!(sizes(USER), [1, 1, 0, 1, 1, 1]);
    assert_eq!(sizes(BROKER), [1, 0, 0, 0, 0, 0]);
}

#[test]
fn those_without_rights_cannot_tell_whether_a_topic_exists() {
    let without = world();
    let mut with = without.clone();
    with.seal("secret", 3);
    with.admin(move_to("secret", "plot"));
    let orders = [
        ask_for("secret/*/x/**"),
        ask_for("$session/plot"),
        Order::Grant { grant: reader("bob", "secret/*/x/**") },
        revoke("bob", "secret/**"),
        charter("secret", Protection::default()),
        move_to("secret", "plot"),
        Order::Rotate { topic: "secret".into() },
        Order::Forget { topic: "secret".into(), before: 9 },
        Order::ListKeys { topic: Some("secret".into()), after: None },
        Order::ListKeys { topic: None, after: None },
    ];
    for (order, role) in orders.iter().flat_map(|order| ROLES[1..].iter().map(move |role| (order, role))) {
        let answer = |mut world: World| (world.ask(role, order.clone()), world.warnings);
        assert_eq!(answer(with.clone()), answer(without.clone()), "{role}, {order:?}");
    }
    assert_eq!(with.state.policy.passes[USER], without.state.policy.passes[USER]);
    let signer = Signer { charter: with.state.policy.charters["secret"].id, key: with.who(TOP).key() };
    let cards = |name| with.state.credentials(with.who(name).key(), &[signer], with.now).unwrap().cards.len();
    assert_eq!((cards(TOP), cards(USER)), (1, 0));
}
