//! A publish that is repeated is stored once: by its id within the topic's window, or by its producer and sequence.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Code, Publication, TopicOptions};
use tidings_wire::packet::{Packet, PublishHead};
use tidings_wire::{Draft, Limits};

use self::Outcome::{Duplicate, Refused, Stored};
use crate::harness::consuming::{Ending, SMALL, bulky, checkpoint_size, create, fill, jobs, reasons};
use crate::harness::consuming::{job, store, store_all, stored};
use crate::harness::{Broker, Socket, assert_mentions, eventually, publish, refusal, soon};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Stored(u64),
    Duplicate(u64),
    Refused(Code),
}

fn placed(position: u64, is_duplicate: bool) -> Outcome {
    if is_duplicate { Duplicate(position) } else { Stored(position) }
}

async fn offer(client: &Client, id: &str) -> Outcome {
    let receipt = store(client, job().id(id)).await.unwrap();
    placed(receipt.position, receipt.duplicate)
}

fn numbered(producer: u64, sequence: u64) -> Draft<'static> {
    let mut draft = Draft::new("jobs", b"<job/>");
    (draft.producer, draft.sequence, draft.content_type) = (producer, sequence, Some("application/xml"));
    draft
}

/// Sends the records in one packet, on a new connection.
async fn send(broker: &Broker, settled: u64, drafts: impl IntoIterator<Item = Draft<'_>>) -> Vec<Outcome> {
    let (mut socket, mut outcomes) = (Socket::greet(broker).await, Vec::new());
    let compose = |out: &mut tidings_wire::frame::FrameBuffer| {
        for (number, draft) in (0..).zip(drafts) {
            out.publish(PublishHead { number, settled }, &draft, draft.check(&Limits::default()).unwrap());
            outcomes.push(None);
        }
    };
    socket.send(compose).await;
    let note = |packet: Packet<'_>| {
        let answers: Vec<_> = match packet {
            Packet::Receipt(it) => {
                (0..it.count.into()).map(|nth| (it.number + nth, placed(it.position + nth, it.duplicate))).collect()
            }
            Packet::Rejection(it) => {
                (0..it.count.into()).map(|nth| (it.number + nth, Refused(it.refusal.code))).collect()
            }
            _ => Vec::new(),
        };
        for (number, outcome) in answers {
            assert_eq!(outcomes[number as usize].replace(outcome), None, "publish {number} was answered twice");
        }
        outcomes.iter().copied().collect()
    };
    socket.wait_for(note).await
}

async fn send_sequences(broker: &Broker, producer: u64, sequences: &[u64]) -> Vec<Outcome> {
    send(broker, 0, sequences.iter().map(|&sequence| numbered(producer, sequence))).await
}

#[tokio::test]
async fn an_id_is_stored_once_in_each_topic_whatever_its_path_and_body() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "d", jobs(), Default::default()).await;
    assert_eq!([offer(&client, "a").await, offer(&client, "b").await], [Stored(1), Stored(2)]);

    let again = store(&broker.client().await, Publication::raw("jobs/other", "changed").id("a")).await.unwrap();
    let elsewhere = store(&client, Publication::raw("orders", "").id("a")).await.unwrap();

    assert_eq!((again.position, again.duplicate, elsewhere.duplicate), (1, true, false));
    let topic = client.admin().topic("jobs").await.unwrap();
    assert_eq!((topic.last, topic.duplicates), (2, 1));
    assert_eq!(reasons(&client, "d").await, ["duplicate 0", "no-consumer 2"]);
}

#[tokio::test]
async fn the_window_holds_so_many_ids_and_messages_without_one_take_no_place_in_it() {
    let broker = Broker::start().await;
    broker.create_topic("jobs", TopicOptions::new().id_count(3)).await;
    let client = broker.client().await;
    store_all(&client, [job().id("a"), job().id("b"), job().id("c"), job(), job()]).await;
    assert_eq!(offer(&client, "a").await, Duplicate(1));

    assert_eq!(offer(&client, "d").await, Stored(6));

    assert_eq!([offer(&client, "b").await, offer(&client, "a").await], [Duplicate(2), Stored(7)]);
    assert_eq!(offer(&client, "a").await, Duplicate(7));
}

#[tokio::test]
async fn an_id_is_forgotten_at_its_age_however_often_it_is_repeated() {
    let (broker, age) = (Broker::start().await, Duration::from_millis(300));
    broker.create_topic("jobs", TopicOptions::new().id_keep(age)).await;
    let (client, began) = (broker.client().await, Instant::now());
    assert_eq!(offer(&client, "a").await, Stored(1));

    eventually("the id is forgotten", async || offer(&client, "a").await != Duplicate(1)).await;

    assert!(began.elapsed() >= age);
    assert_eq!(stored(&client, "jobs").await.len(), 2);
}

#[tokio::test]
async fn ids_and_sequences_are_read_back_from_the_log() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        broker.create_topic("jobs", TopicOptions::new().id_count(2)).await;
        store_all(&broker.client().await, ["a", "b", "c"].map(|id| job().id(id))).await;
        assert_eq!(send_sequences(&broker, 7, &[1, 3]).await, [Stored(4), Stored(5)]);

        let client = ending.restart(&mut broker).await;

        assert_eq!(checkpoint_size(&broker), None);
        assert_eq!([offer(&client, "b").await, offer(&client, "c").await], [Duplicate(2), Duplicate(3)], "{ending:?}");
        assert_eq!(offer(&client, "a").await, Stored(6), "{ending:?}");
        let outcomes = send_sequences(&broker, 7, &[1, 2, 3, 4]).await;
        assert_eq!(outcomes, [Duplicate(4), Refused(Code::Sequence), Duplicate(5), Stored(7)], "{ending:?}");
    }
}

#[tokio::test]
async fn ids_and_sequences_outlive_their_messages_in_a_checkpoint() {
    for ending in Ending::BOTH {
        let mut broker = Broker::start().await;
        broker.create_topic("jobs", TopicOptions::new().max_size(SMALL)).await;
        let client = broker.client().await;
        assert_eq!(offer(&client, "early").await, Stored(1));
        assert_eq!(send_sequences(&broker, 7, &[1, 3]).await, [Stored(2), Stored(3)]);
        for _ in 4..=20 {
            store(&client, bulky("jobs")).await.unwrap();
        }
        eventually("they are trimmed", async || client.admin().topic("jobs").await.unwrap().first > 3).await;
        assert_eq!(offer(&client, "late").await, Stored(21));

        let client = ending.restart(&mut broker).await;

        assert!(checkpoint_size(&broker).is_some());
        assert_eq!([offer(&client, "early").await, offer(&client, "late").await], [Duplicate(1), Duplicate(21)]);
        let outcomes = send_sequences(&broker, 7, &[1, 2, 3]).await;
        assert_eq!(outcomes, [Duplicate(2), Refused(Code::Sequence), Duplicate(3)], "{ending:?}");
    }
}

#[tokio::test]
async fn a_restart_does_not_make_an_old_id_young() {
    let (mut broker, age) = (Broker::start().await, Duration::from_millis(300));
    broker.create_topic("jobs", TopicOptions::new().id_keep(age)).await;
    let client = broker.client().await;
    assert_eq!([offer(&client, "old").await, offer(&client, "clock").await], [Stored(1), Stored(2)]);
    eventually("a later id is forgotten", async || offer(&client, "clock").await != Duplicate(2)).await;

    let client = Ending::Kill.restart(&mut broker).await;

    assert_eq!(offer(&client, "old").await, Stored(4));
}

#[tokio::test]
async fn a_memory_topic_forgets_with_its_messages_and_a_deleted_one_too() {
    let mut broker = Broker::start().await;
    broker.create_memory_topic("jobs").await;
    let client = broker.client().await;
    assert_eq!([offer(&client, "a").await, offer(&client, "a").await], [Stored(1), Duplicate(1)]);

    let client = Ending::Stop.restart(&mut broker).await;
    assert!(matches!(offer(&client, "a").await, Stored(2..)));

    client.admin().delete_topic("jobs").await.unwrap();
    assert_eq!(offer(&client, "a").await, Stored(1));
}

#[tokio::test]
async fn repeats_inside_one_batch_are_stored_once_and_those_around_them_keep_their_order() {
    let broker = Broker::start().await;
    let ids = [Some("a"), Some("a"), None, Some("b"), Some("a"), Some("b"), Some("c")];
    let with_id = |(sequence, id)| {
        let mut draft = numbered(7, sequence);
        draft.id = id;
        draft
    };

    let by_id = send(&broker, 0, (1..).zip(ids).map(with_id)).await;
    let sent_again = send(&broker, 0, (1..).zip(ids).map(with_id)).await;
    let by_sequence = send_sequences(&broker, 8, &[1, 1, 2, 1, 3]).await;

    assert_eq!(by_id, [Stored(1), Duplicate(1), Stored(2), Stored(3), Duplicate(1), Duplicate(3), Stored(4)]);
    assert_eq!(sent_again, [1, 1, 2, 3, 1, 3, 4].map(Duplicate));
    assert_eq!(by_sequence, [Stored(5), Duplicate(5), Stored(6), Duplicate(5), Stored(7)]);
    let kept: Vec<_> = stored(&broker.client().await, "jobs").await.iter().map(|it| it.id()).collect();
    assert_eq!((kept.len(), [&*kept[0], &*kept[2], &*kept[3]]), (7, ["a", "b", "c"]));
}

#[tokio::test]
async fn of_publishers_that_race_with_the_same_ids_one_wins_each_and_all_learn_its_position() {
    let broker = Broker::start().await;
    let ids: Vec<_> = (0..500).map(|number| format!("job-{number}")).collect();
    let race = async |seed| {
        let (client, mut ids, mut pending) = (broker.client().await, ids.clone(), Vec::new());
        fastrand::Rng::with_seed(seed).shuffle(&mut ids);
        for id in &ids {
            pending.push(client.publish(job().id(id)).await.unwrap());
            tokio::task::yield_now().await;
        }
        ids.into_iter().zip(soon(join_all(pending)).await.into_iter().map(Result::unwrap)).collect::<Vec<_>>()
    };

    let receipts = join_all((1..=6).map(race)).await.concat();

    let kept = stored(&broker.client().await, "jobs").await;
    assert_eq!((kept.len(), receipts.iter().filter(|(_, receipt)| !receipt.duplicate).count()), (500, 500));
    for (id, receipt) in receipts {
        assert_eq!(kept[receipt.position as usize - 1].id(), id);
    }
}

#[tokio::test]
async fn a_producer_that_races_its_own_old_connection_is_stored_once_and_in_order() {
    let broker = Broker::start().await;
    let sequences: Vec<_> = (1..=300).collect();

    let outcomes = join_all([(); 4].map(|()| send_sequences(&broker, 7, &sequences))).await;

    for position in 1..=300 {
        let count = |outcome| outcomes.iter().filter(|all| all[position as usize - 1] == outcome).count();
        assert_eq!((count(Stored(position)), count(Duplicate(position))), (1, 3));
    }
}

#[tokio::test]
async fn a_refused_sequence_never_passes_for_stored() {
    let broker = Broker::start().await;
    let broken = |sequence| {
        let mut draft = numbered(7, sequence);
        draft.body = b"<job>";
        draft
    };
    let outcomes = send(&broker, 0, [numbered(7, 1), broken(2), numbered(7, 3), broken(4)]).await;
    assert_eq!(outcomes, [Stored(1), Refused(Code::BadXml), Stored(2), Refused(Code::BadXml)]);

    let outcomes = send_sequences(&broker, 7, &[1, 2, 3, 4]).await;

    assert_eq!(outcomes, [Duplicate(1), Refused(Code::Sequence), Duplicate(2), Stored(3)]);
    assert_eq!(send(&broker, 9, [numbered(7, 9)]).await, [Stored(4)]);
    assert_eq!(send_sequences(&broker, 7, &[2, 5]).await, [Refused(Code::Sequence); 2]);
}

#[tokio::test]
async fn a_full_topic_still_answers_for_what_it_has_and_remembers_nothing_that_it_refused() {
    let broker = Broker::start().await;
    broker.create_topic("jobs", TopicOptions::new().max_size(SMALL)).await;
    let client = broker.client().await;
    create(&client, "d", jobs(), Default::default()).await;
    assert_eq!(send_sequences(&broker, 7, &[1]).await, [Stored(1)]);
    let (last, _) = fill(&client, "jobs").await;
    let mut second = numbered(7, 2);
    second.id = Some("second");

    assert_eq!(send(&broker, 0, [numbered(7, 1), second]).await, [Duplicate(1), Refused(Code::Full)]);
    assert_eq!(send(&broker, 0, [second]).await, [Refused(Code::Full)]);

    client.admin().delete_durable("d").await.unwrap();
    assert_eq!(send(&broker, 0, [second]).await, [Stored(last + 1)]);
}

#[tokio::test]
async fn sequences_count_for_one_producer_in_one_topic_and_not_for_producer_0() {
    let broker = Broker::start().await;
    let mut elsewhere = numbered(7, 5);
    elsewhere.path = "orders";

    let outcomes = send(&broker, 0, [numbered(7, 9), numbered(8, 9), numbered(0, 9), numbered(0, 9), elsewhere]).await;

    assert_eq!(outcomes, [Stored(1), Stored(2), Stored(3), Stored(4), Stored(1)]);
    assert_eq!(send_sequences(&broker, 7, &[u64::MAX, u64::MAX]).await, [Stored(5), Duplicate(5)]);
}

#[tokio::test]
async fn past_the_limit_the_longest_silent_producer_is_forgotten() {
    let broker = Broker::with(&["limits.producers=2"]).await;
    for (producer, sequence) in [(7, 1), (8, 1), (7, 2), (9, 1)] {
        send_sequences(&broker, producer, &[sequence]).await;
    }
    assert_eq!(send(&broker, 0, [numbered(7, 2), numbered(9, 1)]).await, [Duplicate(3), Duplicate(4)]);
    assert_eq!(send_sequences(&broker, 8, &[1]).await, [Stored(5)]);

    let forgetful = Broker::with(&["limits.producers=0"]).await;
    publish(&forgetful.client().await, "jobs", "").await;
    assert_eq!(send_sequences(&forgetful, 7, &[1, 1]).await, [Stored(2), Stored(3)]);
}

#[tokio::test]
async fn an_id_that_two_topics_have_is_not_guessed_at() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    for path in ["north", "south"] {
        store(&client, Publication::xml(path, "<a/>").id("same")).await.unwrap();
    }

    assert_mentions(&refusal(client.get("same").await, Code::Conflict), "north, south");
    assert!(client.admin().find("same", Some("south")).await.is_ok());
}

#[tokio::test]
async fn a_request_that_is_stored_is_not_refused_when_it_is_sent_again_and_its_responder_has_gone() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    create(&client, "providers", jobs(), DurableOptions::new()).await;
    let request = |sequence| {
        let mut draft = numbered(7, sequence);
        draft.reply_to = Some("$inbox/caller/1");
        draft
    };
    assert_eq!(send(&broker, 1, [request(1)]).await, [Stored(1)]);
    client.admin().delete_durable("providers").await.unwrap();

    assert_eq!(send(&broker, 1, [request(1), request(2)]).await, [Duplicate(1), Refused(Code::NoResponder)]);
}

#[tokio::test]
async fn what_was_sent_behind_a_message_that_found_no_room_does_not_overtake_it() {
    let broker = Broker::start().await;
    broker.create_topic("jobs", TopicOptions::new().max_size(SMALL)).await;
    let client = broker.client().await;
    create(&client, "absent", jobs(), DurableOptions::new()).await;
    let (last, _) = fill(&client, "jobs").await;
    assert_eq!(send(&broker, 1, [numbered(7, 1)]).await, [Refused(Code::Full)]);
    assert_eq!(send(&broker, 1, [numbered(8, 1)]).await, [Refused(Code::Full)]);
    client.admin().delete_durable("absent").await.unwrap();

    assert_eq!(send(&broker, 1, [numbered(7, 2)]).await, [Refused(Code::Full)]);
    assert_eq!(send(&broker, 1, [numbered(7, 1), numbered(7, 2)]).await, [Stored(last + 1), Stored(last + 2)]);
    // A producer may give up on the refused one instead.
    assert_eq!(send(&broker, 2, [numbered(8, 2)]).await, [Stored(last + 3)]);
}
