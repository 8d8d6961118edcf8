//! What holds after any orders by anybody.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const PEOPLE: [&str; 3] = ["admin", "alice", "bob"];
const HOLDERS: [&str; 4] = ["admin", "alice", "bob", "staff"];
const PATTERNS: [&str; 8] = ["**", "pay", "pay/**", "pay/a/**", "pay/a/x", "*/b/**", "pay/*/x", "$session/money"];
const PATHS: [&str; 4] = ["pay", "pay/a/x", "pay/b/x", "news/b"];

fn orders() -> impl Strategy<Value = Order> {
    let grants =
        (select(&HOLDERS[..]), select(&PATTERNS[..]), any::<[bool; 4]>()).prop_map(|(holder, pattern, flags)| {
            let mut grant = Grant::new(holder, pattern);
            [grant.publish, grant.subscribe, grant.admin] = [flags[0], flags[1], flags[2]];
            grant.until = flags[3].then(|| Timestamp::now().after(HOUR));
            grant
        });
    let (topics, people) = (select(&["pay", "news"][..]), select(&PEOPLE[..]));
    prop_oneof![
        6 => grants.clone().prop_map(|grant| Order::Grant { grant }),
        2 => grants.clone().prop_map(|grant| Order::SetGrant { grant }),
        4 => grants.prop_map(|grant| revoke(&grant.holder, &grant.pattern)),
        2 => people.clone().prop_map(|name| join("staff", &[name])),
        2 => people.clone().prop_map(|name| leave("staff", &[name])),
        1 => people.prop_map(revoke_identity),
        2 => (topics.clone(), select(&["money", ""][..])).prop_map(|(topic, session)| move_to(topic, session)),
        1 => topics.prop_map(|topic| Order::Rotate { topic: topic.into() }),
    ]
}

fn check(before: &World, after: &World) {
    let policy = &after.state.policy;
    assert_eq!(after.machine.read(after.state.signed.clone()).unwrap().policy, *policy);
    assert!(policy.version == before.state.version() || !after.audit.is_empty());
    let for_ever = Timestamp::from_micros(i64::MAX - 1);
    assert!(PEOPLE.iter().any(|name| after.state.asker(after.who(name).key(), for_ever).rights.is_top_admin()));
    for name in PEOPLE {
        let wallet = |world: &World| Some(Wallet::new(world.who(name), world.state.policy.passes.get(name)?).unwrap());
        let (old, new) = (wallet(before), wallet(after));
        assert_eq!(new.as_ref().map_or(vec![], |new| new.pass().grants.clone()), policy.grants_of(name));
        let rights = after.state.asker(after.who(name).key(), after.now).rights;
        for path in PATHS {
            let [had, has] = [&old, &new].map(|wallet| wallet.as_ref().is_some_and(|wallet| wallet.has_key(path)));
            let topic = tidings_wire::topic_of(path);
            assert!(has || !had || after.epoch(topic) > before.epoch(topic), "{name} keeps the key of {path}");
            assert!(
                has || !(rights.may_read(path) || rights.may_publish(path).is_some()),
                "{name} lacks that of {path}"
            );
            assert!(!has || rights.reading().iter().chain(rights.publishing()).any(|it| it.reaches(topic)));
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn keys_follow_grants_and_a_top_admin_remains(steps in prop::collection::vec((0..6_usize, orders()), 30)) {
        let mut world = World::new(&PEOPLE[1..]);
        world.seal("pay", 2);
        world.seal("news", 1);
        world.admin(join("staff", &[]));
        for (asker, order) in steps {
            let before = world.clone();
            if world.ask(PEOPLE[asker.saturating_sub(3)], order).is_ok() {
                check(&before, &world);
            }
        }
        let before = world.clone();
        world.pass_time(2 * HOUR);
        check(&before, &world);
    }
}
