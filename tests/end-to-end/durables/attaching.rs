//! Who may attach to a durable, and what changes it.

use futures_util::StreamExt;
use tidings_client::admin::{DurableOptions, Key};
use tidings_client::{Clock, Code, Consumer, End, Filters, Selection, Start};

use super::{durable, store_numbers, thirds};
use crate::harness::consuming::{Ending, attach, attempt, create, describe, jobs, store_jobs, take, work};
use crate::harness::{Broker, assert_mentions, refusal, soon};

fn evens() -> Selection {
    jobs().filtered(Filters::new().xpath("/n mod 2 = 0"))
}

async fn refused(broker: &Broker, selection: Selection, consumer: Consumer, code: Code) -> String {
    refusal(soon(broker.client().await.subscribe(selection.consumed_by(consumer))).await, code)
}

#[tokio::test]
async fn another_filter_or_pattern_is_refused_unless_it_is_to_replace_the_durables() {
    let mut broker = Broker::start().await;
    store_numbers(&broker, 1..=12).await;
    let mut consumer = attach(&broker, thirds(), durable()).await;
    assert_eq!(work(&mut consumer, 2).await, [3, 6]);
    soon(consumer.close()).await.unwrap();

    for other in [evens(), jobs(), Selection::new("jobs/**").filtered(thirds().filters)] {
        let cause = refused(&broker, other, durable(), Code::Conflict).await;
        assert_mentions(&cause, "/n mod 3 = 0");
        assert_mentions(&cause, "--change-filter");
    }

    assert_eq!(take(&mut attach(&broker, evens(), durable().change_filter()).await).await.position(), 10);
    Ending::Kill.restart(&mut broker).await;
    refused(&broker, thirds(), durable(), Code::Conflict).await;
    assert_eq!(work(&mut attach(&broker, evens(), durable()).await, 2).await, [10, 12]);
}

#[tokio::test]
async fn a_new_filter_begins_at_the_cursor_that_was_shown() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", thirds(), DurableOptions::new()).await;
    store_numbers(&broker, [1, 2, 4].into_iter()).await;
    assert_eq!(describe(&client, "d").await.topics[0].through, 3);

    let mut consumer = attach(&broker, evens(), durable().change_filter()).await;

    store_numbers(&broker, 8..=8).await;
    assert_eq!(work(&mut consumer, 1).await, [4]);
}

#[tokio::test]
async fn a_consumer_is_sent_away_when_its_filter_changes_or_its_durable_goes_but_not_for_a_setting() {
    let broker = Broker::start().await;
    let admin = broker.client().await.admin();
    let mut consumer = attach(&broker, thirds(), durable()).await;
    admin.set_durable("d", None, None, DurableOptions::new().max_attempts(9)).await.unwrap();
    store_numbers(&broker, 1..=3).await;
    assert_eq!(take(&mut consumer).await.position(), 3);

    admin.set_durable("d", None, Some(evens().filters), DurableOptions::new()).await.unwrap();
    assert_mentions(&refusal(soon(consumer.next()).await.unwrap(), Code::Conflict), "filter");

    let mut consumer = attach(&broker, evens(), durable()).await;
    admin.delete_durable("d").await.unwrap();
    assert_mentions(&refusal(soon(consumer.next()).await.unwrap(), Code::NotFound), "deleted");
}

#[tokio::test]
async fn a_durable_made_again_under_an_old_name_inherits_nothing() {
    let mut broker = Broker::start().await;
    let client = broker.client().await;
    store_jobs(&client, 2).await;
    let mut consumer = attach(&broker, jobs(), durable()).await;
    work(&mut consumer, 2).await;
    soon(consumer.close()).await.unwrap();

    client.admin().delete_durable("d").await.unwrap();
    create(&client, "d", jobs(), DurableOptions::new()).await;
    Ending::Kill.restart(&mut broker).await;

    assert_eq!(attempt(&take(&mut attach(&broker, jobs(), durable()).await).await), (1, 1));
}

#[tokio::test]
async fn a_second_consumer_is_refused_unless_the_first_goes_meanwhile() {
    let broker = Broker::start().await;
    store_jobs(&broker.client().await, 1).await;
    let first = attach(&broker, jobs(), durable()).await;
    let in_use = format!("in use by subscription {}", first.id());

    let (plain, as_group) = tokio::join!(
        refused(&broker, jobs(), durable(), Code::Conflict),
        refused(&broker, evens(), Consumer::group("d").change_filter(), Code::Conflict),
    );

    [plain, as_group].iter().for_each(|cause| assert_mentions(cause, &in_use));
    let (mut second, closed) = tokio::join!(attach(&broker, jobs(), durable()), soon(first.close()));
    assert_eq!((closed, work(&mut second, 1).await), (Ok(()), vec![1]));
}

#[tokio::test]
async fn a_durable_becomes_a_group_for_good_and_keeps_its_cursor() {
    let mut broker = Broker::start().await;
    store_jobs(&broker.client().await, 2).await;
    let mut consumer = attach(&broker, jobs(), durable()).await;
    work(&mut consumer, 1).await;
    soon(consumer.close()).await.unwrap();

    assert_eq!(take(&mut attach(&broker, jobs(), Consumer::group("d")).await).await.position(), 2);

    Ending::Kill.restart(&mut broker).await;
    assert_mentions(&refused(&broker, jobs(), durable(), Code::Conflict).await, "--group");
}

#[tokio::test]
async fn names_are_checked() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    for name in ["", &"x".repeat(256), "a\nb", "$archive/jobs", "12", "123456789012345678901234567890"] {
        refused(&broker, jobs(), Consumer::durable(name), Code::BadRequest).await;
    }
    for name in [&"x".repeat(255), "12a", "a b/ü", "*", "a//b", "../"] {
        create(&client, name, jobs(), DurableOptions::new()).await;
    }
    refusal(client.admin().create_durable("12a", jobs(), DurableOptions::new()).await, Code::Exists);
}

#[tokio::test]
async fn what_makes_no_sense_for_a_durable_is_refused_and_creates_none() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let cursor = client.subscribe("jobs").await.unwrap().cursor();
    let with = |options| durable().options(options);
    let keyed = |key| Consumer::group("d").options(DurableOptions::new().key(key));
    let unreadable = Key::Xpath { expression: "/[".into(), ns: Default::default() };

    for (selection, consumer, code) in [
        (jobs().resuming(cursor), durable(), Code::BadRequest),
        (jobs().ending(End::Newest), durable(), Code::BadRequest),
        (jobs().by(Clock::Event), durable(), Code::BadRequest),
        (jobs().starting(Start::Position(2)), durable(), Code::BadRequest),
        (Selection::new("*").starting(Start::Position(1)), durable(), Code::BadRequest),
        (Selection::new("$inbox/mine/**"), durable(), Code::BadRequest),
        (jobs().filtered(Filters::new().xpath("/[")), durable(), Code::BadFilter),
        (jobs(), durable().only(evens().filters), Code::BadRequest),
        (jobs(), with(DurableOptions::new().key(Key::Header("k".into()))), Code::BadRequest),
        (jobs(), with(DurableOptions::new().dead_letter("dead/*")), Code::BadRequest),
        (jobs(), with(DurableOptions::new().dead_letter("$inbox/mine")), Code::BadRequest),
        (jobs(), with(DurableOptions::new().dead_letter("$transaction")), Code::BadRequest),
        (jobs(), keyed(unreadable), Code::BadFilter),
        (jobs(), keyed(Key::Header("k".into())).only(evens().filters), Code::BadRequest),
    ] {
        let cause = refused(&broker, selection, consumer, code).await;
        assert_eq!(client.admin().durables().await.unwrap().len(), 0, "{cause}");
    }
}

#[tokio::test]
async fn durables_and_their_consumers_count_against_the_limits() {
    let broker = Broker::with(&["limits.durables=2", "limits.subscriptions=1"]).await;
    let client = broker.client().await;
    let _first = attach(&broker, jobs(), Consumer::group("a")).await;
    create(&client, "b", jobs(), DurableOptions::new()).await;

    let third = client.admin().create_durable("c", jobs(), DurableOptions::new()).await;

    assert_mentions(&refusal(third, Code::Limit), "limits.durables");
    assert_mentions(&refused(&broker, jobs(), Consumer::group("a"), Code::Limit).await, "limits.subscriptions");
    client.admin().delete_durable("b").await.unwrap();
    create(&client, "c", jobs(), DurableOptions::new()).await;
}
