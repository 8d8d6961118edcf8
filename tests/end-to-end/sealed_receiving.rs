//! Reading signed and sealed topics: the same calls and the same answers as on an open one.

use std::ops::RangeInclusive;

use futures_util::StreamExt;
use serde_json::json;
use tidings_client::admin::{DurableOptions, Key};
use tidings_client::{Client, Code, Consumer, Filters, Item, Message, Publication, Selection, Start, Timestamp};

use crate::harness::{Proxy, assert_mentions, eventually, messages, next, publish, refusal, replay, soon};
use crate::secure::Secure;

const ROUTED: &str = "--mode sealed --route-on /payment/@to";

/// Every hundredth is to `payee-7`.
fn payment(number: u64) -> String {
    format!("<payment to='payee-{}' n='{number}'>{}</payment>", number % 100, " ".repeat(500))
}

fn to_seven() -> Filters {
    Filters::new().xpath("/payment[@to = 'payee-7']")
}

/// Holds for the same payments, but not by an equality on the routing field.
fn to_seven_unrouted() -> Filters {
    Filters::new().xpath("/payment[@n mod 100 = 7]")
}

fn sevens(last: u64) -> Vec<u64> {
    (7..=last).step_by(100).collect()
}

/// Each payment's number is the position that it must get. They take turns among three banks.
async fn pay(client: &Client, numbers: RangeInclusive<u64>) {
    for number in numbers {
        let (path, body) = (format!("pay/bank-{}", number % 3), payment(number));
        drop(client.publish(Publication::xml(&path, &body)).await.unwrap());
    }
    soon(client.flush()).await.unwrap();
}

fn positions(messages: &[Message]) -> Vec<u64> {
    messages.iter().map(Message::position).collect()
}

/// A broker with the topic `pay`, and its admin.
async fn paying(flags: &str) -> (Secure, Client) {
    let broker = Secure::start().await;
    broker.topic("pay", flags).await;
    let admin = broker.client_as("admin").await;
    (broker, admin)
}

#[tokio::test]
async fn filters_give_the_same_answers_in_every_mode_and_the_publisher_is_named() {
    let broker = Secure::start().await;
    let deep = format!("{}{}", "<a>".repeat(300), "</a>".repeat(300));
    let large = format!("<a n='4'>{}</a>", " ".repeat(3 << 20));
    for (mode, publisher) in [("open", json!(null)), ("signed", json!("admin")), ("sealed", json!("admin"))] {
        broker.topic(mode, &format!("--mode {mode}")).await;
        let admin = broker.client_as("admin").await;
        for body in ["<a n='1'/>", "<a n='2'/>", "no XML", &deep, &large] {
            publish(&admin, mode, body).await;
        }

        let by_xpath = broker.run(&format!("replay {mode} --xpath '/a[@n > 1]' --json")).await.ok();
        assert_eq!(by_xpath.column("position"), json!([2, null, 5]), "{mode}");
        assert_eq!(by_xpath.json()[1]["unevaluated"]["position"], 4);
        assert_eq!((&by_xpath.json()[0]["publisher"], &by_xpath.json()[2]["body"]), (&publisher, &json!(large)));
        assert_eq!(broker.run(&format!("replay {mode} --regex XML")).await.ok().lines(), ["no XML"]);
        let bad = Selection::new(mode).filtered(Filters::new().xpath("/a["));
        assert_mentions(&refusal(admin.subscribe(bad).await, Code::BadFilter), "bad XPath at column 4");
    }
    let everywhere = broker.run("replay '**' --xpath '/a[@n = 1]' --json").await.ok();
    assert_eq!(everywhere.json().iter().filter(|line| line["position"] == 1).count(), 3);
    assert_eq!(everywhere.json().iter().filter(|line| line["position"].is_u64()).count(), 3);
}

#[tokio::test]
async fn one_in_a_hundred_by_a_routing_field_costs_under_three_hundredths_across_rotations() {
    for depth in [1, 2] {
        let (broker, admin) = paying(&format!("{ROUTED} --key-depth {depth}")).await;
        broker.enrol("ann", &["pay/** --subscribe"]).await;
        let wanted = Selection::new("pay/**").filtered(to_seven());
        let proxies = [Proxy::to(&broker).await, Proxy::to(&broker).await, Proxy::to(&broker).await];
        let client = async |nth: usize| proxies[nth].client(broker.builder("ann").fixed_urls()).await;
        let mut live = client(0).await.subscribe(wanted.clone()).await.unwrap();
        let mut durable = client(1).await.subscribe(wanted.clone().consumed_by(Consumer::durable("d"))).await.unwrap();

        let publishing = async {
            for first in [1, 3001, 6001] {
                pay(&admin, first..=first + 2999).await;
                admin.keys().rotate("pay").await.unwrap();
            }
        };
        let consuming = async {
            let mut all = Vec::new();
            while all.len() < 90 {
                all.extend(messages(&mut durable, 1).await.into_iter().inspect(Message::ack));
            }
            all
        };
        let ((), from_live, from_durable) = tokio::join!(publishing, messages(&mut live, 90), consuming);
        let from_replay = replay(&client(2).await, Selection::replay("pay/**").filtered(to_seven())).await;

        let whole = admin.admin().topic("pay").await.unwrap().bytes as f64;
        for ((way, got), proxy) in
            [("live", from_live), ("durable", from_durable), ("replay", from_replay)].iter().zip(&proxies)
        {
            let share = proxy.downloaded() as f64 / whole;
            println!("depth {depth}, {way}: {:.2}% of {whole} bytes", share * 100.0);
            assert_eq!(positions(got), sevens(9000), "{way}");
            assert!(got.iter().all(|message| !message.is_redelivered()), "{way}");
            assert!(share < 0.03, "depth {depth}, {way}: {share}");
        }
    }
}

#[tokio::test]
async fn a_durable_keeps_its_conditions_from_the_broker_and_acknowledges_what_fails_them() {
    let (broker, admin) = paying("--mode sealed").await;
    let filter = "--xpath '/payment[@n mod 100 = 7]'";
    broker.run(&format!("durable create audit 'pay/**' {filter}")).await.ok();
    pay(&admin, 1..=250).await;

    let stored =
        walkdir::WalkDir::new(broker.path("data")).into_iter().filter_map(|it| std::fs::read(it.ok()?.path()).ok());
    assert!(stored.into_iter().all(|bytes| !String::from_utf8_lossy(&bytes).contains("mod 100")));
    let shown = admin.admin().durable("audit").await.unwrap().filters;
    assert_eq!(shown, to_seven_unrouted());
    broker.run("sub 'pay/**' --durable audit").await.exits(1).says("--change-filter");
    assert_mentions(&broker.run("why audit").await.ok().text(), "the subscriber itself applies");

    let wanted = Selection::new("pay/**").filtered(shown).consumed_by(Consumer::durable("audit"));
    let mut consumer = admin.subscribe(wanted).await.unwrap();
    assert_eq!(positions(&messages(&mut consumer, 3).await), sevens(250));
    let only_those_remain =
        eventually("the rest is acknowledged", async || admin.admin().durable("audit").await.unwrap().lag == 3);
    tokio::select! {
        item = consumer.next() => panic!("{item:?} does not match"),
        () = only_those_remain => {}
    }
}

#[tokio::test]
async fn the_idle_time_does_not_end_a_backlog_that_is_being_dropped() {
    let (broker, admin) = paying("--mode sealed").await;
    pay(&admin, 1..=3000).await;

    for consumer in ["", "--durable d", "--group g"] {
        let line = format!("sub 'pay/**' --from start --xpath '/payment[@n = 2999]' --idle 1ms --json {consumer}");
        assert_eq!(broker.run(&line).await.ok().column("position"), json!([2999]), "{consumer}");
    }
}

#[tokio::test]
async fn a_group_shares_what_matches_across_a_rotation() {
    let (broker, admin) = paying(&format!("{ROUTED} --key-depth 2")).await;
    let member = |consumer| Selection::new("pay/**").filtered(to_seven()).consumed_by(consumer);
    let one = broker.client_as("admin").await.subscribe(member(Consumer::group("g"))).await.unwrap();
    let other = broker.client_as("admin").await.subscribe(member(Consumer::group("g"))).await.unwrap();
    let mut both = futures_util::stream::select(one, other);

    let publishing = async {
        pay(&admin, 1..=1000).await;
        admin.keys().rotate("pay").await.unwrap();
        pay(&admin, 1001..=2000).await;
    };
    let working = async {
        let mut done = std::collections::BTreeSet::new();
        while done.len() < 20 {
            let Some(Ok(Item::Message(message))) = soon(both.next()).await else { panic!("not a message") };
            assert!(done.insert(message.position()) || message.is_redelivered());
            message.ack();
        }
        Vec::from_iter(done)
    };
    assert_eq!(tokio::join!(publishing, working).1, sevens(2000));

    let picky = member(Consumer::group("g").only(Filters::new().regex("7")));
    assert_mentions(&refusal(admin.subscribe(picky).await, Code::BadRequest), "cannot pick sealed messages");
    let keyed =
        DurableOptions::new().group().key(Key::Xpath { expression: "/payment/@to".into(), ns: Default::default() });
    let made = admin.admin().create_durable("keyed", Selection::new("pay/**"), keyed).await;
    assert_mentions(&refusal(made, Code::BadRequest), "XPath as its key");
}

#[tokio::test]
async fn the_owner_of_a_durable_reads_and_filters_its_sealed_dead_letters() {
    let (broker, admin) = paying("--mode sealed").await;
    let ann = broker.user("ann", &["pay/** --subscribe"]).await;
    let mut consumer = ann.subscribe(Selection::new("pay/**").consumed_by(Consumer::durable("d"))).await.unwrap();
    let mut letters = ann.subscribe(Selection::new("dead-letters/ann/d").filtered(to_seven())).await.unwrap();
    pay(&admin, 1..=8).await;

    messages(&mut consumer, 8).await.iter().for_each(|message| message.reject("no such account"));

    let letter = messages(&mut letters, 1).await.remove(0);
    assert_eq!((letter.body(), letter.publisher()), (payment(7).as_bytes(), Some("admin")));
    assert_eq!(letter.headers().get("dead-detail").unwrap().to_string(), "no such account");
}

#[tokio::test]
async fn get_and_replay_open_what_only_the_archive_still_has() {
    let (broker, admin) = paying(&format!("{ROUTED} --archive sqlite:archive.db")).await;
    broker.pipe("<payment to='payee-7'/>", "pub pay/bank-0 - --id first").await.ok();
    pay(&admin, 2..=300).await;
    admin.keys().rotate("pay").await.unwrap();
    pay(&admin, 301..=301).await;
    eventually("the log is trimmed", async || {
        broker.run("topic set pay --max-size 24KiB").await.ok();
        admin.admin().topic("pay").await.unwrap().first > 7
    })
    .await;

    let found = broker.run("get first --json").await.ok();
    assert_eq!(
        (found.column("body"), found.column("publisher")),
        (json!(["<payment to='payee-7'/>"]), json!(["admin"]))
    );
    assert_eq!(positions(&replay(&admin, Selection::replay("pay/**").filtered(to_seven())).await), [1, 7, 107, 207]);
}

#[tokio::test]
async fn a_resend_applies_its_own_conditions_and_the_subscriber_applies_its() {
    let (_broker, admin) = paying("--mode sealed").await;
    pay(&admin, 1..=400).await;
    let mut subscription = admin.subscribe(Selection::new("pay/**").filtered(to_seven_unrouted())).await.unwrap();

    let range =
        Selection::replay("pay/**").filtered(Filters::new().xpath("/payment[@n > 100 and @n < 110 or @n = 307]"));
    soon(admin.admin().resend(subscription.id(), range)).await.unwrap();
    pay(&admin, 401..=407).await;

    let got = messages(&mut subscription, 3).await;
    assert_eq!(positions(&got), [107, 307, 407]);
    assert_eq!(got.iter().map(Message::is_redelivered).collect::<Vec<_>>(), [true, true, false]);
}

#[tokio::test]
async fn a_message_whose_key_is_forgotten_is_reported_and_fails_the_command() {
    let (broker, admin) = paying("--mode sealed").await;
    broker.pipe("<old/>", "pub pay - --id old").await.ok();
    let epoch = admin.keys().rotate("pay").await.unwrap().value;
    broker.pipe("<new/>", "pub pay -").await.ok();
    admin.keys().forget("pay", epoch).await.unwrap();

    let read = broker.run("replay pay --json").await.exits(1).says("position 1 of pay is withheld");
    assert_eq!((&read.json()[0]["withheld"]["cause"], &read.json()[1]["body"]), (&json!("unopened"), &json!("<new/>")));
    assert_eq!(broker.run("sub pay --from start --durable d --count 1").await.exits(1).lines(), ["<new/>"]);
    broker.run("get old").await.exits(1).says("withheld");
}

#[tokio::test]
async fn a_change_of_grants_goes_unnoticed_and_their_end_stops_the_command() {
    let (broker, admin) = paying("--mode sealed --key-depth 2").await;
    let ann = broker.user("ann", &["pay/bank-0/** --subscribe"]).await;
    let mut command = broker.launch_as("ann", "sub 'pay/**'");
    command.printed("subscribed").await;
    let mut subscription = ann.subscribe("pay/**").await.unwrap();
    pay(&admin, 1..=3).await;
    assert_eq!(positions(&messages(&mut subscription, 1).await), [3]);

    broker.run("grant ann 'pay/bank-1/**' --subscribe").await.ok();
    pay(&admin, 4..=6).await;
    assert_eq!(positions(&messages(&mut subscription, 2).await), [4, 6]);
    command.printed("n='6'").await;

    broker.run("revoke ann 'pay/bank-0/**'").await.ok();
    broker.run("revoke ann 'pay/bank-1/**'").await.ok();
    assert_eq!(command.wait().await.exits(1).says("grant").lines(), [3, 4, 6].map(payment));
    refusal(soon(subscription.next()).await.unwrap(), Code::Denied);
}

#[tokio::test]
async fn a_session_is_one_stream_in_the_order_of_time() {
    let broker = Secure::start().await;
    for (topic, flags) in [("video", "--mode sealed"), ("chat", "--mode signed"), ("notes", ""), ("private", "")] {
        broker.topic(topic, &format!("{flags} --session hearing")).await;
    }
    let admin = broker.client_as("admin").await;
    // The topic, and the second at which the event happened.
    let events = [("video", 4), ("chat", 1), ("private", 2), ("notes", 3), ("chat", 5), ("other", 6), ("video", 7)];
    for (topic, second) in events {
        let (body, time) = (format!("<e s='{second}'/>"), Timestamp::from_micros(second * 1_000_000));
        soon(admin.publish(Publication::xml(topic, &body).time(time)).await.unwrap()).await.unwrap();
    }
    let ann = broker.user("ann", &["video/** --subscribe", "chat/** --subscribe", "notes/** --subscribe"]).await;
    let seconds =
        async |line: &str| broker.run_as("ann", line).await.ok().text().replace(|c: char| !c.is_numeric(), "");

    assert_eq!(seconds("replay --session hearing").await, "41357");
    assert_eq!(seconds("replay '$session/hearing' --by event --xpath '/e[@s > 1]'").await, "3457");
    assert_eq!(seconds("sub '$session/hearing' --from start --idle 50ms").await, "41357");
    let began = std::time::Instant::now();
    assert_eq!(seconds("replay --session hearing --by event --to 1970-01-01T00:00:05Z --speed 8").await, "1345");
    assert!(began.elapsed().as_millis() >= 500);
    broker.run_as("ann", "replay --session other").await.exits(1).says("no topic that you may read");
    broker.run_as("ann", "replay --session hearing --from 2").await.exits(2);

    let mut session = ann.replay_session("hearing").await.unwrap();
    messages(&mut session, 2).await;
    let rest = Selection::new("$session/hearing").starting(Start::Oldest).resuming(session.cursor());
    let mut rest = ann.subscribe(rest).await.unwrap();
    let topics: Vec<_> = messages(&mut rest, 3).await.iter().map(|message| message.topic().to_owned()).collect();
    assert_eq!(topics, ["notes", "chat", "video"]);
    publish(&admin, "chat", "live").await;
    assert_eq!(next(&mut rest).await.to_string(), "chat 3");
}
