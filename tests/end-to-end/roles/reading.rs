//! A grant on part of a topic holds however the rest is asked for.

use std::time::Duration;

use futures_util::StreamExt;
use tidings_client::admin::DurableOptions;
use tidings_client::keys::Grant;
use tidings_client::{Client, Code, Consumer, Inquiry, Message, Publication, Selection, Start, Timestamp};

use crate::harness::{eventually, messages, publish, refusal, replay, soon};
use crate::secure::Secure;

/// `acme` may read its own payments, which are at the positions 1 and 3.
async fn partners(flags: &str) -> (Secure, Client, Client) {
    let broker = Secure::start().await;
    broker.topic("pay", flags).await;
    let (admin, acme) = (broker.client_as("admin").await, broker.user("acme", &["pay/acme/** --subscribe"]).await);
    for (id, path) in [("a1", "pay/acme/eur"), ("z1", "pay/zenith/eur"), ("a2", "pay/acme/gbp")] {
        admin.publish(Publication::xml(path, &format!("<Payment ref='{id}'/>")).id(id)).await.unwrap().await.unwrap();
    }
    (broker, admin, acme)
}

fn ids(messages: &[Message]) -> Vec<String> {
    messages.iter().map(Message::id).collect()
}

fn durable(name: &str) -> Selection {
    Selection::new("pay/**").starting(Start::Oldest).consumed_by(Consumer::durable(name))
}

#[tokio::test]
async fn wildcards_replays_and_durables_give_only_what_is_granted() {
    let (_broker, admin, acme) = partners("").await;
    publish(&admin, "news", "").await;
    for pattern in ["**", "pay/**", "*/*/*", "pay/*/**"] {
        assert_eq!(ids(&replay(&acme, Selection::replay(pattern)).await), ["a1", "a2"], "{pattern}");
    }
    assert_eq!(ids(&messages(&mut acme.subscribe(durable("feed")).await.unwrap(), 2).await), ["a1", "a2"]);
    refusal(acme.subscribe("pay/zenith/**").await.map(drop), Code::Denied);
}

#[tokio::test]
async fn the_archive_gives_only_what_is_granted() {
    let (broker, admin, acme) = partners("--archive sqlite:pay.db --keep 200ms").await;
    eventually("the log has forgotten them", async || admin.admin().topic("pay").await.unwrap().messages == 0).await;
    assert_eq!(ids(&replay(&acme, Selection::replay("pay/**")).await), ["a1", "a2"]);
    assert_eq!(acme.get("a2").await.unwrap().position(), 3);
    broker.run_as("acme", "get z1").await.exits(1).says("no topic or archive has a message");
    assert_eq!(acme.admin().topic("pay").await.unwrap().archive, None);
}

#[tokio::test]
async fn get_why_and_resend_say_nothing_of_anothers_messages() {
    let (_broker, admin, acme) = partners("").await;
    assert_eq!(
        refusal(acme.get("z1").await, Code::NotFound),
        refusal(acme.get("z9").await, Code::NotFound).replace("z9", "z1")
    );
    admin.publish(Publication::xml("pay/zenith/eur", "<zenith>")).await.unwrap().await.unwrap_err();

    let mut subscription = acme.subscribe("pay/**").await.unwrap();
    let diagnosis = acme.admin().why(subscription.id(), Inquiry::Recent).await.unwrap();
    assert_eq!(diagnosis.examined, 2);
    assert!(!format!("{diagnosis:?}").contains("zenith"), "{diagnosis:?}");
    let resent = admin.admin().resend(subscription.id(), Selection::replay("pay/**")).await.unwrap();
    assert_eq!(resent.messages, 2);
    assert_eq!(ids(&messages(&mut subscription, 2).await), ["a1", "a2"]);
}

#[tokio::test]
async fn a_subscription_follows_its_grants_as_they_widen_narrow_and_end() {
    let (broker, admin, acme) = partners("").await;
    let live = Selection::new("pay/**");
    let (mut plain, mut consumer) = (
        acme.subscribe(live.clone()).await.unwrap(),
        acme.subscribe(live.consumed_by(Consumer::durable("feed"))).await.unwrap(),
    );
    for (change, expected) in
        [("grant acme pay/zenith/** --subscribe", &["acme", "zenith"][..]), ("revoke acme pay/acme/**", &["zenith"])]
    {
        broker.run(change).await.ok();
        for partner in ["acme", "nadir", "zenith"] {
            publish(&admin, &format!("pay/{partner}/eur"), partner).await;
        }
        for subscription in [&mut plain, &mut consumer] {
            let got = messages(subscription, expected.len()).await;
            assert_eq!(Vec::from_iter(got.iter().map(|it| String::from_utf8_lossy(it.body()))), expected, "{change}");
            got.iter().for_each(Message::ack);
        }
    }
    broker.run("revoke acme pay/**").await.ok();
    for mut subscription in [plain, consumer] {
        refusal(soon(subscription.next()).await.unwrap(), Code::Denied);
    }
}

#[tokio::test]
async fn a_durable_keeps_its_backlog_through_a_lapsed_grant_and_goes_with_its_owner() {
    let (broker, admin, acme) = partners("").await;
    acme.admin().create_durable("feed", Selection::new("pay/**"), DurableOptions::new()).await.unwrap();
    let mut live = acme.subscribe("pay/**").await.unwrap();
    let shortly = Timestamp::now().after(Duration::from_secs(2));
    admin.keys().grant(Grant::new("acme", "pay/acme/**").subscribe().until(shortly)).await.unwrap();
    refusal(soon(live.next()).await.unwrap(), Code::Denied);
    assert!(Timestamp::now() >= shortly);
    let position = publish(&admin, "pay/acme/eur", "").await;
    // Or its filters would answer questions about messages that it may not read.
    let lag = async |client: &Client, name| client.admin().durable(name).await.unwrap().lag;
    assert_eq!([lag(&acme, "feed").await, lag(&admin, "@acme/feed").await], [0, 1]);
    refusal(acme.admin().seek_durable("feed", Start::Oldest, true).await, Code::Denied);
    refusal(acme.subscribe(durable("feed")).await.map(drop), Code::Denied);

    broker.run("grant acme pay/acme/** --subscribe").await.ok();
    assert_eq!(messages(&mut acme.subscribe(durable("feed")).await.unwrap(), 1).await[0].position(), position);
    broker.run("identity revoke acme").await.ok();
    assert_eq!(admin.admin().durables().await.unwrap(), []);
}

#[tokio::test]
async fn two_identities_durables_of_one_name_are_two() {
    let (broker, admin, acme) = partners("").await;
    let zenith = broker.user("zenith", &["pay/zenith/** --subscribe"]).await;
    let (mut one, mut other) =
        (acme.subscribe(durable("feed")).await.unwrap(), zenith.subscribe(durable("feed")).await.unwrap());
    let theirs = messages(&mut one, 2).await;
    assert_eq!(ids(&messages(&mut other, 1).await), ["z1"]);
    let names =
        async |client: &Client| Vec::from_iter(client.admin().durables().await.unwrap().into_iter().map(|it| it.name));
    assert_eq!(names(&zenith).await, ["feed"]);
    assert_eq!(names(&admin).await, ["@acme/feed", "@zenith/feed"]);

    let mut theft = zenith.transaction();
    theft.consume(&theirs[0]);
    assert!(theft.commit().await.is_err());
    assert_eq!(acme.admin().durable("feed").await.unwrap().lag, 2);
}

#[tokio::test]
async fn a_dead_letter_takes_a_grant_on_where_it_is_and_on_where_it_came_from() {
    for flags in ["", "--mode signed", "--mode sealed --key-depth 2"] {
        let (broker, _admin, acme) = partners(flags).await;
        let porter = broker.user("porter", &["dead-letters/** --subscribe"]).await;
        let auditor = broker.user("auditor", &["dead-letters/** --subscribe", "pay/** --subscribe"]).await;
        let letters = || Selection::new("dead-letters/**").starting(Start::Oldest);
        let mut consumer = acme.subscribe(durable("feed")).await.unwrap();
        messages(&mut consumer, 1).await[0].reject("unpayable");

        for reader in [&acme, &auditor] {
            let letter = messages(&mut reader.subscribe(letters()).await.unwrap(), 1).await.remove(0);
            assert_eq!(
                (letter.path(), letter.body()),
                ("dead-letters/acme/feed", &b"<Payment ref='a1'/>"[..]),
                "{flags}"
            );
        }
        assert_eq!(replay(&porter, Selection::replay("dead-letters/**")).await.len(), 0);
        let astray = DurableOptions::new().dead_letter("pay/zenith/eur");
        refusal(acme.admin().set_durable("feed", None, None, astray).await, Code::Denied);
    }
}

#[tokio::test]
async fn a_letter_that_dies_again_still_takes_a_grant_on_its_first_path() {
    let (broker, admin, acme) = partners("").await;
    let porter = broker.user("porter", &["dead-letters/** --subscribe"]).await;
    let letters = |pattern| Selection::new(pattern).starting(Start::Oldest);
    let mut first = acme.subscribe(durable("feed")).await.unwrap();
    let mut second =
        admin.subscribe(letters("dead-letters/acme/**").consumed_by(Consumer::durable("mend"))).await.unwrap();
    for consumer in [&mut first, &mut second] {
        messages(consumer, 1).await[0].reject("unpayable");
    }
    messages(&mut admin.subscribe(letters("dead-letters/admin/mend")).await.unwrap(), 1).await;
    assert_eq!(replay(&porter, Selection::replay("dead-letters/**")).await.len(), 0);
}

#[tokio::test]
async fn dead_letters_come_home_when_their_owner_may_no_longer_publish_where_it_sent_them() {
    let (broker, admin, acme) = partners("").await;
    broker.run("grant acme repairs/** --publish").await.ok();
    let options = DurableOptions::new().dead_letter("repairs/acme");
    acme.admin().create_durable("feed", Selection::new("pay/**").starting(Start::Oldest), options).await.unwrap();
    let mut letters = admin.subscribe("*/acme/**").await.unwrap();
    let mut consumer = acme.subscribe(durable("feed")).await.unwrap();
    let payments = messages(&mut consumer, 2).await;

    payments[0].reject("unpayable");
    assert_eq!(messages(&mut letters, 1).await[0].path(), "repairs/acme");
    broker.run("revoke acme repairs/**").await.ok();
    payments[1].reject("unpayable");
    assert_eq!(messages(&mut letters, 1).await[0].path(), "dead-letters/acme/feed");
}

#[tokio::test]
async fn a_publisher_cannot_hide_a_message_by_passing_it_off_as_a_dead_letter() {
    let (_broker, admin, acme) = partners("").await;
    admin.publish(Publication::raw("pay/acme/eur", "").header("dead-path", "x").id("a3")).await.unwrap().await.unwrap();
    assert_eq!(ids(&replay(&acme, Selection::replay("**")).await), ["a1", "a2", "a3"]);
}

#[tokio::test]
async fn a_responder_may_answer_but_not_take_over_the_callers_inbox() {
    let (broker, admin, acme) = partners("").await;
    let mut provider = acme.serve("pay/acme/**").await.unwrap();
    let pending = admin.request(Publication::xml("pay/acme/eur", "<Ask/>"), Duration::from_secs(60)).await.unwrap();
    let request = soon(provider.next()).await.unwrap().unwrap();
    let path = request.message().reply_to().unwrap().to_owned();

    let inbox = path.splitn(3, '/').take(2).collect::<Vec<_>>().join("/");
    refusal(acme.subscribe(&*format!("{inbox}/**")).await.map(drop), Code::Denied);
    let outsider = broker.user("outsider", &[]).await;
    let intrusion = async { outsider.publish(Publication::raw(&path, "")).await?.await };
    refusal(soon(intrusion).await, Code::Denied);
    request.reply(Publication::xml("", "<Answer/>")).await.unwrap();
    assert_eq!(soon(pending).await.unwrap().body(), b"<Answer/>");
}
