//! The services that shape a subscription.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tidings_client::services::{Buffering, Bundling, Event, Service, Services};
use tidings_client::{
    Client, Clock, Config, Consumer, Filters, Item, Message, Publication, Selection, Start, Timestamp, TopicOptions,
};

use crate::harness::consuming::{AGES, describe, store, store_all};
use crate::harness::{Broker, assert_mentions, eventually, messages, next, publish, soon, story};
use crate::secure::Secure;

fn at(millis: i64) -> Timestamp {
    Timestamp::from_micros(1_800_000_000_000_000 + millis * 1000)
}

/// Each has its time as its text.
async fn publish_at(client: &Client, events: &[(&str, i64)]) {
    for &(path, millis) in events {
        store(client, Publication::xml(path, &format!("<t>{millis}</t>")).time(at(millis))).await.unwrap();
    }
}

fn text(message: &Message) -> &str {
    str::from_utf8(message.body()).unwrap()
}

#[tokio::test]
async fn a_buffer_orders_topics_by_event_time_and_marks_a_latecomer() {
    let broker = Broker::start().await;
    let mut sub = broker.launch("sub ** --buffer count=4,time=1h --json --count 5");
    sub.printed("subscribed").await;
    let client = broker.client().await;
    publish_at(&client, &[("north", 30), ("south", 10), ("north", 40), ("south", 20)]).await;
    sub.printed("<t>40</t>").await;
    publish_at(&client, &[("west", 15)]).await;

    let printed = sub.wait().await.ok();
    assert_eq!(printed.column("body"), json!(["<t>10</t>", "<t>20</t>", "<t>30</t>", "<t>40</t>", "<t>15</t>"]));
    assert_eq!(printed.column("late"), json!([null, null, null, null, true]));
}

#[tokio::test]
async fn what_is_held_comes_out_at_the_end_of_a_replay_and_after_the_idle_time() {
    let broker = Broker::start().await;
    publish_at(&broker.client().await, &[("a", 2), ("b", 1)]).await;
    for command in ["replay **", "sub ** --from start --idle 50ms", "sub ** --from start --durable d --idle 50ms"] {
        let printed = broker.run(&format!("{command} --buffer time=1h")).await.ok();
        assert_eq!(printed.lines(), ["<t>1</t>", "<t>2</t>"], "{command}");
    }
    assert_eq!(describe(&broker.client().await, "d").await.lag, 0);
}

#[tokio::test]
async fn spacing_keeps_events_at_least_as_far_apart_as_they_happened() {
    let broker = Broker::start().await;
    publish_at(&broker.client().await, &[("a", 0), ("a", 150), ("a", 300)]).await;
    for command in ["sub a --from start --count 3 --spacing", "replay a --spacing", "replay a --by event --speed 1"] {
        let began = Instant::now();
        assert_eq!(broker.run(command).await.ok().lines(), ["<t>0</t>", "<t>150</t>", "<t>300</t>"]);
        assert!(began.elapsed() >= Duration::from_millis(300), "{command}");
    }
}

#[tokio::test]
async fn topics_replay_in_step_also_hidden_ones() {
    let broker = Broker::start().await;
    broker.create_topic("b", TopicOptions::new().hidden(true)).await;
    publish_at(&broker.client().await, &[("a/x", 1), ("a/x", 4), ("b/x", 2), ("b/y", 3), ("b/x", 5)]).await;
    let all = broker.run("replay ** --by event --speed 100").await.ok();
    assert_eq!(all.lines(), ["<t>1</t>", "<t>2</t>", "<t>3</t>", "<t>4</t>", "<t>5</t>"]);
    let as_stored = broker.run("replay */x --speed 100").await.ok();
    assert_eq!(as_stored.lines(), ["<t>1</t>", "<t>4</t>", "<t>2</t>", "<t>5</t>"]);
}

#[tokio::test]
async fn a_player_pauses_resumes_and_seeks() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_at(&client, &[("radar", 0), ("radar", 20), ("radar", 3_600_000), ("radio", 10), ("radio", 3_600_010)])
        .await;
    let tracks = ["radar", "radio"].map(|topic| Selection::replay(topic).by(Clock::Event));
    let mut player = client.play(tracks, 1.0, Services::new()).await.unwrap();
    let mut heard = Vec::new();
    let mut listen = async |player: &mut tidings_client::Player, count: usize| {
        for item in soon(player.take(count).collect::<Vec<_>>()).await {
            let Ok(Item::Message(message)) = item else { panic!("{item:?}") };
            heard.push(message.time().since(at(0)).as_millis());
        }
    };

    listen(&mut player, 3).await;
    player.pause();
    player.seek(at(3_600_000)).await.unwrap();
    client.admin().topic("radar").await.unwrap();
    assert!(player.is_paused() && player.next().now_or_never().is_none());
    player.resume();
    listen(&mut player, usize::MAX).await;
    player.seek(at(10)).await.unwrap();
    listen(&mut player, 2).await;
    assert_eq!(heard, [0, 10, 20, 3_600_000, 3_600_010, 10, 20]);
}

#[tokio::test]
async fn latest_gives_the_state_and_then_changes() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let train = async |id: &str, delay: u32, ttl: Duration| {
        let body = format!("<t:Train xmlns:t='urn:rail' id='{id}'>{delay}</t:Train>");
        store(&client, Publication::xml(&format!("trains/{id}"), &body).header("train", id).ttl(ttl)).await.unwrap();
    };
    for (id, delay, ttl) in [("a", 1, AGES), ("b", 2, AGES), ("c", 3, AGES), ("a", 4, AGES), ("c", 5, Duration::ZERO)] {
        train(id, delay, ttl).await;
    }
    let mut subs = ["train", "/r:Train/@id --ns r=urn:rail", "/Train/@id --any-ns", "$path"]
        .map(|key| broker.launch(&format!("sub trains/* --select /*/text() --count 3 --latest-by {key}")));
    for sub in &mut subs {
        sub.printed("4\n").await;
    }
    train("b", 6, AGES).await;
    for sub in &mut subs {
        assert_eq!(sub.wait().await.ok().lines(), ["2", "4", "6"]);
    }
}

#[tokio::test]
async fn a_slow_reader_gets_only_the_latest_and_its_durable_keeps_up() {
    let broker = Broker::start().await;
    let client = broker.client_with(Client::builder().window(4096)).await;
    let selection = Selection::new("prices").consumed_by(Consumer::durable("d"));
    let mut prices = client.subscribe_with(selection, Services::new().latest_by("item")).await.unwrap();
    let bodies = Vec::from_iter((0..3000).map(|price| price.to_string()));
    let items = ["tea", "rice", "salt"].into_iter().cycle();
    store_all(&client, bodies.iter().zip(items).map(|(it, item)| Publication::raw("prices", it).header("item", item)))
        .await;

    eventually("the rest are superseded", async || {
        describe(&client, "d").await.lag == 3 && prices.taken_by_services() == Some(3000)
    })
    .await;
    assert_eq!(messages(&mut prices, 3).await.iter().map(text).collect::<Vec<_>>(), ["2997", "2998", "2999"]);
}

#[tokio::test]
async fn a_bundle_is_acknowledged_whole_and_count_counts_its_events() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_at(&client, &Vec::from_iter((1..=9).map(|millis| ("a", millis)))).await;
    let printed = broker.run("sub a --from start --durable d --bundle count=3,time=1h --count 7 --out got").await.ok();
    assert_eq!(printed.text(), "");
    assert_eq!(broker.list("got"), ["a-3", "a-6", "a-7"]);
    assert_eq!(
        broker.run("match --xpath 'count(//t) = 3' got/a-3 got/a-6 got/a-7").await.ok().lines(),
        ["got/a-3", "got/a-6"]
    );
    assert_eq!(describe(&client, "d").await.lag, 2);

    let ran = broker.run("sub a --durable d --bundle count=2,time=1h --count 2 --exec 'cat'").await.ok();
    assert!(ran.text().contains("<t>8</t>") && ran.text().contains("<t>9</t>"));
    assert_eq!(describe(&client, "d").await.lag, 0);
}

#[tokio::test]
async fn a_transaction_consumes_all_of_a_bundle() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_at(&client, &[("a", 1), ("b", 2), ("a", 3)]).await;
    let selection = Selection::new("*").starting(Start::Oldest).consumed_by(Consumer::durable("d"));
    let mut bundles = client.subscribe_with(selection, Services::new().bundle(Bundling::new().count(3))).await.unwrap();
    let bundle = messages(&mut bundles, 1).await.remove(0);
    assert_eq!(bundle.events(), 3);

    let mut transaction = client.transaction();
    transaction.consume(&bundle);
    transaction.publish(Publication::xml("sums/all", bundle.body())).unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(describe(&client, "d").await.lag, 0);
}

#[tokio::test]
async fn a_cursor_stands_before_what_is_held() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_at(&client, &[("a", 1), ("a", 2), ("a", 3)]).await;
    let from_start = Selection::new("a").starting(Start::Oldest);
    let services = Services::new().bundle(Bundling::new().count(2).time(AGES));
    let mut bundles = client.subscribe_with(from_start.clone(), services).await.unwrap();
    messages(&mut bundles, 1).await;
    eventually("the third is held", async || bundles.taken_by_services() == Some(3)).await;

    let mut rest = client.subscribe(from_start.resuming(bundles.cursor())).await.unwrap();
    assert_eq!(story(&mut rest, 1).await, ["a 3"]);
}

/// Drops what is empty, gives up on what is not text, and shouts the rest.
struct Shout;

impl Service for Shout {
    fn take(&mut self, mut event: Event, _: Instant) -> Option<Event> {
        match str::from_utf8(event.body()).map(str::to_uppercase) {
            Ok(loud) if loud.is_empty() => return None,
            Ok(loud) => event.set_body(loud.as_bytes(), Some("text/plain")),
            Err(_) => {
                event.fail("it cannot be shouted");
                return None;
            }
        }
        Some(event)
    }
}

#[tokio::test]
async fn a_service_of_ones_own_changes_drops_and_fails_messages() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let selection = Selection::new("words").consumed_by(Consumer::durable("d"));
    let mut words = client.subscribe_with(selection, Services::new().with(|| Shout)).await.unwrap();

    publish(&client, "words", [0xff]).await;
    let Item::Unevaluated(failed) = next(&mut words).await else { panic!("it was shouted") };
    assert_eq!((failed.position, failed.reason.as_str()), (1, "it cannot be shouted"));
    publish(&client, "words", "").await;
    publish(&client, "words", "hush").await;
    let loud = messages(&mut words, 1).await.remove(0);
    assert_eq!((text(&loud), loud.content_type(), loud.position()), ("HUSH", Some("text/plain"), 3));
    loud.ack();

    eventually("all three are dealt with", async || describe(&client, "d").await.lag == 0).await;
    assert_eq!(broker.run("replay dead-letters/d").await.ok().stdout, [0xff, b'\n']);
}

#[tokio::test]
async fn closing_gives_back_what_is_held() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_at(&client, &[("a", 1)]).await;
    let selection = Selection::new("a").starting(Start::Oldest).consumed_by(Consumer::durable("d"));
    let held =
        client.subscribe_with(selection.clone(), Services::new().buffer(Buffering::new().time(AGES))).await.unwrap();
    eventually("it is held", async || held.taken_by_services() == Some(1)).await;
    held.close().await.unwrap();
    let again = messages(&mut client.subscribe(selection).await.unwrap(), 1).await.remove(0);
    assert_eq!((again.position(), again.deliveries()), (1, 1));
}

#[tokio::test]
async fn all_services_combine_on_a_sealed_topic() {
    let broker = Secure::start().await;
    broker.topic("trains", "--mode sealed").await;
    broker.enrol("ada", &["trains/** --publish --subscribe"]).await;
    for (id, delay, second) in [("a", 1, 5), ("b", 2, 2), ("a", 3, 1)] {
        let body = format!("<Train id='{id}'><Delay>{delay}</Delay>{}</Train>", "<Stop/>".repeat(100));
        broker.pipe_as("ada", body, &format!("pub trains --compress --time 2026-03-01T00:00:00.0{second}Z")).await.ok();
    }
    let flags =
        "--decompress --latest-by /Train/@id --select //Delay --buffer count=2 --spacing --bundle count=2 --as-json";
    let printed = broker.run_as("ada", &format!("sub trains --count 2 {flags}")).await.ok();
    let [bundle] = &printed.json()[..] else { panic!("{}", printed.text()) };
    assert_eq!((&bundle[0]["position"], &bundle[1]["position"]), (&json!(3), &json!(2)));
    assert_mentions(&bundle[0].to_string(), r#"{"Delay":"3"}"#);
}

#[tokio::test]
async fn a_bad_service_is_a_wrong_call_before_any_connection() {
    let shell = crate::harness::Shell::new();
    for (flags, words) in [
        ("--select //a[", "XPath"),
        ("--select //p:a", "--ns"),
        ("--latest-by /a[", "XPath"),
        ("--buffer count=many", "`many` is not a count"),
        ("--bundle 5", "does not look like"),
        ("--spacing=soon", "not a duration"),
    ] {
        shell.run(&format!("sub a --url tcp://127.0.0.1:0 {flags}")).await.exits(2).says(words);
    }
}

#[tokio::test]
async fn a_configuration_file_lists_services_and_a_flag_overrides_it() {
    let broker = Broker::start().await;
    let config = "compress-link = true\r\n[publish]\r\ncompress = 'zlib'\r\n\r\n[subscribe]\r\nselect = '//b'\r\nas-json = true\r\n";
    broker.write("utf-8.toml", format!("\u{feff}{config}"));
    broker.write("utf-16.toml", Vec::from_iter(format!("\u{feff}{config}").encode_utf16().flat_map(u16::to_le_bytes)));
    let document = format!("<a><b>1</b><c>2</c>{}</a>", "<d/>".repeat(100));
    broker.pipe(&document, "pub a --client-config utf-8.toml").await.ok();

    assert!(broker.run("replay a").await.ok().stdout.len() < document.len() / 2);
    assert_eq!(broker.run("replay a --decompress").await.ok().lines(), [document]);
    assert_eq!(broker.run("replay a --client-config utf-16.toml").await.ok().json(), [json!({ "b": "1" })]);
    assert_eq!(broker.run("replay a --client-config utf-8.toml --select //c").await.ok().json(), [json!({ "c": "2" })]);

    broker.write("wrong.toml", "[subscribe]\nshout = true");
    broker
        .run("sub a --client-config wrong.toml")
        .await
        .exits(2)
        .says("wrong.toml: subscribe.shout: there is no service");
    let config = Config::load_with(broker.path("wrong.toml"), |services, name, value| match name {
        "shout" => Ok(services.with(|| Shout)),
        _ => services.set(name, value),
    });
    let client = broker.client_with(Client::builder().config(config.unwrap())).await;
    let mut words = client.subscribe("words").await.unwrap();
    publish(&client, "words", "hush").await;
    assert_eq!(text(&messages(&mut words, 1).await[0]), "HUSH");
}

#[tokio::test]
async fn the_state_is_not_spaced_and_a_replays_includes_what_has_expired() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish_at(&client, &[("a/0", 0)]).await;
    for step in 1..=5 {
        publish_at(&client, &[(&format!("a/{step}"), step * 25_000)]).await;
    }
    store(&client, Publication::xml("a/old", "<old/>").ttl(Duration::ZERO)).await.unwrap();
    assert_eq!(broker.run("sub a/* --latest-by $path --spacing --count 6").await.ok().lines().len(), 6);
    assert_eq!(broker.run("replay a/old --latest-by $path").await.ok().lines(), ["<old/>"]);
}

#[tokio::test]
async fn a_notice_that_was_never_yielded_comes_to_the_next_consumer() {
    let broker = Broker::with(&["limits.xml_depth=1"]).await;
    let client = broker.client().await;
    publish(&client, "a", "<a><b><c/></b></a>").await;
    let filtered = Selection::new("a").filtered(Filters::new().xpath("//c"));
    let selection = filtered.starting(Start::Oldest).consumed_by(Consumer::durable("d"));
    let unread = client.subscribe_with(selection.clone(), Services::new().decompress()).await.unwrap();
    eventually("it has the notice", async || unread.taken_by_services() == Some(1)).await;
    unread.close().await.unwrap();

    let mut read = client.subscribe_with(selection, Services::new().decompress()).await.unwrap();
    assert_eq!(story(&mut read, 1).await, ["a 1 unevaluated"]);
    eventually("it is acknowledged", async || describe(&client, "d").await.lag == 0).await;
}

#[tokio::test]
async fn a_service_that_panics_ends_the_subscription_and_loses_nothing() {
    struct Fragile;
    impl Service for Fragile {
        fn take(&mut self, _: Event, _: Instant) -> Option<Event> {
            panic!("as the test expects");
        }

        fn is_quick(&self) -> bool {
            true
        }
    }
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish(&client, "a", "first").await;
    let selection = Selection::new("a").starting(Start::Oldest).consumed_by(Consumer::durable("d"));
    let mut broken = client.subscribe_with(selection.clone(), Services::new().with(|| Fragile)).await.unwrap();
    eventually("it has the message", async || broken.taken_by_services() == Some(1)).await;
    assert_mentions(&soon(broken.next()).await.unwrap().unwrap_err().to_string(), "panicked");
    broken.close().await.unwrap();
    assert_eq!(story(&mut client.subscribe(selection).await.unwrap(), 1).await, ["a 1"]);
}

#[tokio::test]
async fn likely_mistakes_are_named() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    publish(&client, "cut", [0x1F, 0x8B, 8, 0, 0]).await;
    assert_eq!(broker.run("replay cut --decompress").await.ok().says("damaged or cut short").text(), "");
    publish(&client, "ns", "<a xmlns='urn:a'/>").await;
    broker.run("replay ns --select /a").await.ok().says("need --ns or --any-ns");
    broker.pipe("<a/>", "pub twice - --compress gzip").await.exits(2).says("--compress=gzip");
    assert_eq!(broker.run("sub ns --latest-by $path --from now --idle 50ms").await.ok().text(), "");
}

#[tokio::test]
async fn bundles_that_end_with_the_same_event_are_both_saved() {
    let broker = Broker::start().await;
    publish_at(&broker.client().await, &[("a", 1), ("a", 2)]).await;
    broker.write("pairs.toml", "subscribe.bundle = { count = 2, time = '1h' }");
    broker.run("replay a --client-config pairs.toml --out got").await.ok();
    broker.run("replay a --bundle count=1 --out got").await.ok();
    assert_eq!(broker.list("got"), ["a-1", "a-2", "a-2.1"]);
}
