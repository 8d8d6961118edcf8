use std::collections::BTreeSet;

use tidings_gateway::{Message, Queue, Received, Receiver};
use tidings_wire::admin::TopicOptions;
use tidings_wire::{Draft, Filters, Selection, Start, Verdict};

use crate::rig::{Client, Site, soon};

async fn open(site: &Site, selection: Selection) -> Receiver {
    let Client { session, events } = site.client();
    soon(Receiver::open(session, events, selection.starting(Start::Oldest), None)).await.unwrap()
}

async fn next(receiver: &mut Receiver) -> Message {
    match soon(receiver.next()).await.unwrap() {
        Received::Message(message) => message,
        Received::Loss(_, loss) => panic!("{}", loss.reason),
    }
}

fn body(message: &Message) -> u8 {
    message.record().body()[0]
}

#[tokio::test]
async fn receivers_get_each_message_once_across_a_change_of_leader() {
    let sites = Site::cloud(|_| {}).await;
    let bodies: Vec<_> = (0..41).map(|nth| [nth]).collect();
    let jobs: Vec<_> = bodies.iter().map(|body| Draft::new("jobs", body)).collect();
    sites[0].client().create("jobs", TopicOptions::new().replicas(3)).await;
    sites[0].client().publish(&jobs[..20]).await;
    let leader = sites[0].client().show("jobs").await.leader.unwrap();
    let (lost, others): (Vec<_>, Vec<_>) = sites.iter().partition(|site| site.name() == leader);
    let queue = || Queue::new("jobs").selection(None, Filters::new(), 10).unwrap();
    let (mut worker, mut reader) = (open(others[0], queue()).await, open(others[1], Selection::new("jobs")).await);

    // The leader goes when some are done, some are held, and some have yet to be given out.
    let mut taken = Vec::new();
    for _ in 0..7 {
        taken.push(next(&mut worker).await);
    }
    taken[..3].iter().for_each(|message| worker.judge(message.tag, Verdict::Done));
    lost[0].stop().await;
    taken[3..5].iter().for_each(|message| worker.judge(message.tag, Verdict::Done));
    soon(worker.sync()).await.unwrap();
    others[1].client().publish(&jobs[20..40]).await;

    let mut seen: BTreeSet<_> = taken.iter().map(body).collect();
    while seen.len() < 40 {
        let message = next(&mut worker).await;
        assert!(seen.insert(body(&message)), "{} came twice", body(&message));
        worker.judge(message.tag, Verdict::Done);
    }
    for held in &taken[5..] {
        assert!(worker.holds(held.tag));
        worker.judge(held.tag, Verdict::Done);
    }
    soon(worker.close()).await.unwrap();

    others[1].client().publish(&jobs[40..]).await;
    assert_eq!(body(&next(&mut open(others[1], queue()).await).await), 40);
    for nth in 0..=40 {
        assert_eq!(body(&next(&mut reader).await), nth);
    }
}
