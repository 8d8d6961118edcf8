//! Any broker serves a topic that is elsewhere. Each test has a topic on `a` alone, and one with three replicas.

use std::time::Duration;

use serde_json::json;
use tidings_client::admin::DurableOptions;
use tidings_client::{Code, Consumer, Filters, Publication, Selection, Start};

use crate::harness::consuming::{attempt, create, describe, header, reasons, store, stored, take, work};
use crate::harness::{messages, refusal, replay, soon, story};
use crate::rig::{Cloud, Member, Stomp, assert_holds, expect, numbered, replicas, require, store_numbers, until};

const LONG: Duration = Duration::from_secs(600);

/// Runs `test` for each topic, with a broker that has no replica of it and another that does not lead it.
async fn for_both_topics(test: impl AsyncFn(&'static str, &Member, &Member)) {
    let cloud = Cloud::of(4).await;
    for (topic, count) in [("lone", 1), ("shared", 3)] {
        let info = cloud.create(topic, replicas(count)).await;
        let stranger = cloud.iter().find(|member| info.copies.iter().all(|copy| copy.broker != member.name)).unwrap();
        let other = cloud.iter().find(|it| it.name != stranger.name && Some(&it.name) != info.leader.as_ref()).unwrap();
        println!("{topic}, through {} and {}", stranger.name, other.name);
        test(topic, stranger, other).await;
    }
}

async fn drained(broker: &Member, durable: &str) {
    let client = broker.client().await;
    let look = async || require(describe(&client, durable).await, |info| info.lag + info.unscanned == 0);
    until("the durable is drained", look).await;
}

#[tokio::test]
async fn messages_are_published_filtered_replayed_and_fetched() {
    for_both_topics(async |topic, stranger, other| {
        let (near, far) = (other.client().await, stranger.client().await);
        store_numbers(&far, topic, 1..=20).await;
        let mut live = [soon(near.subscribe(topic)).await.unwrap(), soon(far.subscribe(topic)).await.unwrap()];
        let tenths = Selection::new(topic).filtered(Filters::new().xpath("/m[@n mod 10 = 0]"));
        let mut tenths = soon(far.subscribe(tenths.starting(Start::Oldest))).await.unwrap();

        store_numbers(&near, topic, 21..=40).await;

        for subscription in &mut live {
            expect(subscription, 21..=40).await;
        }
        assert_eq!(story(&mut tenths, 4).await, [10, 20, 30, 40].map(|position| format!("{topic} {position}")));
        for broker in [stranger, other] {
            let from_eleven = Selection::replay(topic).starting(Start::Position(11));
            assert_holds(&replay(&broker.client().await, from_eleven).await, 11..=40);
            assert_eq!(broker.run(&format!("get 7 --topic {topic}")).await.ok().text().trim_end(), numbered(7));
        }
        store(&near, Publication::xml(topic, "<rare/>").id(topic)).await.unwrap();
        assert_eq!(soon(far.get(topic)).await.unwrap().body(), b"<rare/>");
        refusal(store(&far, Publication::xml(topic, "<broken>")).await, Code::BadXml);
    })
    .await;
}

#[tokio::test]
async fn a_pattern_covers_topics_that_other_brokers_make_later() {
    let cloud = Cloud::of(3).await;
    let mut everything = soon(cloud[2].client().await.subscribe("**")).await.unwrap();
    for member in cloud.iter() {
        store_numbers(&member.client().await, &member.name, 1..=3).await;
        assert!(expect(&mut everything, 1..=3).await.iter().all(|message| message.topic() == member.name));
    }
}

#[tokio::test]
async fn a_durable_goes_on_through_another_broker_and_why_explains_it() {
    for_both_topics(async |topic, stranger, other| {
        let (near, far) = (other.client().await, stranger.client().await);
        let even = Selection::new(topic).filtered(Filters::new().xpath("/m[@n mod 2 = 0]"));
        create(&far, topic, even.clone(), DurableOptions::new()).await;
        store_numbers(&near, topic, 1..=10).await;
        let even = even.consumed_by(Consumer::durable(topic));

        let mut first = soon(far.subscribe(even.clone())).await.unwrap();
        assert_eq!(work(&mut first, 2).await, [2, 4]);
        assert_eq!(attempt(&take(&mut first).await), (6, 1));
        soon(first.close()).await.unwrap();

        assert_eq!(describe(&near, topic).await.lag, 3);
        let mut second = soon(near.subscribe(even)).await.unwrap();
        let again = take(&mut second).await;
        assert_eq!((again.position(), again.is_redelivered()), (6, true));
        again.ack();
        assert_eq!(work(&mut second, 2).await, [8, 10]);
        drained(stranger, topic).await;
        assert_eq!(reasons(&far, topic).await, ["acknowledged 5", "filter 5"]);

        stranger.run(&format!("durable seek {topic} --to 7")).await.ok();
        assert_eq!(work(&mut second, 2).await, [8, 10]);
    })
    .await;
}

#[tokio::test]
async fn a_group_is_shared_across_brokers_and_its_dead_letters_arrive() {
    for_both_topics(async |topic, stranger, other| {
        let (near, far) = (other.client().await, stranger.client().await);
        let letters = format!("dead-{topic}");
        create(&near, topic, Selection::new(topic), DurableOptions::new().group().dead_letter(&letters)).await;
        let member = Selection::new(topic).consumed_by(Consumer::group(topic).in_flight(1));
        let mut one = soon(near.subscribe(member.clone())).await.unwrap();
        let mut two = soon(far.subscribe(member)).await.unwrap();
        store_numbers(&far, topic, 1..=2).await;

        let (kept, rejected) = (take(&mut one).await, take(&mut two).await);
        assert_eq!(kept.position() + rejected.position(), 3);
        kept.ack();
        rejected.reject("no such customer");

        drained(stranger, topic).await;
        let [letter] = &stored(&far, &letters).await[..] else { panic!("there must be one dead letter") };
        assert_eq!((letter.body(), header(letter, "dead-detail").as_str()), (rejected.body(), "no such customer"));
    })
    .await;
}

#[tokio::test]
async fn a_transaction_spans_topics_on_different_brokers() {
    for_both_topics(async |topic, stranger, other| {
        let (near, far) = (other.client().await, stranger.client().await);
        let outputs = [format!("{topic}-near"), format!("{topic}-far")];
        store_numbers(&near, &outputs[0], 1..=1).await;
        store_numbers(&far, &outputs[1], 1..=1).await;
        let mut inputs =
            soon(far.subscribe(Selection::new(topic).consumed_by(Consumer::durable(topic)))).await.unwrap();
        store_numbers(&near, topic, 1..=1).await;
        let input = take(&mut inputs).await;
        let commit = async |number| {
            let mut transaction = far.transaction();
            transaction.consume(&input);
            outputs.iter().for_each(|it| transaction.publish(Publication::xml(it, &numbered(number))).unwrap());
            soon(transaction.commit()).await
        };

        commit(2).await.unwrap();
        refusal(commit(3).await, Code::Conflict);

        drained(other, topic).await;
        for output in &outputs {
            assert_holds(&stored(&near, output).await, 1..=2);
        }
    })
    .await;
}

#[tokio::test]
async fn a_request_finds_its_provider_and_the_reply_its_caller() {
    for_both_topics(async |topic, stranger, other| {
        let (near, far) = (other.client().await, stranger.client().await);
        for (caller, provider, path) in [(&near, &far, format!("{topic}/tea")), (&far, &near, format!("{topic}/rum"))] {
            if path.ends_with("tea") {
                refusal(soon(caller.call(Publication::xml(&path, "<ask/>"), LONG)).await, Code::NoResponder);
            }
            let mut provider = soon(provider.serve(path.as_str())).await.unwrap();
            let reply = soon(caller.request(Publication::xml(&path, "<ask/>"), LONG)).await.unwrap();
            let request = soon(provider.next()).await.unwrap().unwrap();
            soon(request.reply(Publication::raw("", &path))).await.unwrap();
            assert_eq!(soon(reply).await.unwrap().body(), path.as_bytes());
        }
    })
    .await;
}

#[tokio::test]
async fn topics_are_shown_changed_searched_and_deleted() {
    for_both_topics(async |topic, stranger, other| {
        let far = stranger.client().await;
        let mut watcher = soon(far.subscribe(topic)).await.unwrap();
        store_numbers(&far, topic, 1..=5).await;
        messages(&mut watcher, 5).await;

        stranger.run(&format!("topic set {topic} --about 'Tides at Dover'")).await.ok();

        let shown = other.run(&format!("topic show {topic} --json")).await.ok().json();
        assert_eq!((&shown[0]["last"], &shown[0]["about"]), (&json!(5), &json!("Tides at Dover")));
        for search in ["--search dover", "--regex 'T.des'"] {
            assert_eq!(other.run(&format!("topic list {search} --json")).await.ok().column("name"), json!([topic]));
        }
        let findings = stranger.run(&format!("why {} --json", watcher.id())).await.ok();
        assert_eq!(findings.column("reason"), json!(["delivered"]));
        stranger.run(&format!("topic set {topic} --hidden")).await.ok();
        assert_eq!(other.run("topic list --search dover --json").await.ok().column("name"), json!([]));
        assert_eq!(other.run("topic list --search dover --all --json").await.ok().column("name"), json!([topic]));

        soon(other.client().await.admin().delete_topic(topic)).await.unwrap();
        assert_eq!(story(&mut watcher, 1).await, ["deleted"]);
        refusal(soon(far.admin().topic(topic)).await, Code::NotFound);
    })
    .await;
}

#[tokio::test]
async fn stomp_has_topics_queues_and_replies() {
    for_both_topics(async |topic, stranger, other| {
        let (mut near, mut far) = (Stomp::connect(other).await, Stomp::connect(stranger).await);
        far.confirm(&format!("SUBSCRIBE\nid:1\ndestination:/topic/{topic}/news\nselector:XPATH '/wanted'"), "").await;
        for body in ["<unwanted/>", "<wanted/>"] {
            near.confirm(&format!("SEND\ndestination:/topic/{topic}/news"), body).await;
        }
        assert_eq!(far.receive("MESSAGE").await.body, "<wanted/>");

        let queue = format!("destination:/queue/{topic}/jobs");
        far.confirm(&format!("SUBSCRIBE\nid:2\n{queue}\nack:client-individual"), "").await;
        near.confirm("SUBSCRIBE\nid:1\ndestination:/temp-queue/answers", "").await;
        near.confirm(&format!("SEND\n{queue}\nreply-to:/temp-queue/answers"), "<job/>").await;
        let job = far.receive("MESSAGE").await;
        far.confirm(&format!("SEND\ndestination:{}", job.header("reply-to")), "<done/>").await;
        far.confirm(&format!("ACK\nid:{}", job.header("ack")), "").await;

        assert_eq!((job.body.as_str(), near.receive("MESSAGE").await.body.as_str()), ("<job/>", "<done/>"));
        drained(other, &format!("queue:{topic}/jobs")).await;
    })
    .await;
}
