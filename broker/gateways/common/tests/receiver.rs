//! A receiver on a broker of its own.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use tempfile::TempDir;
use tidings_core::{Broker, Caller, Event, Events, Session, Settings, Shaping};
use tidings_gateway::{LossKind, Message, Queue, Received, Receiver};
use tidings_wire::admin::Request;
use tidings_wire::{Code, Draft, Filters, Selection, Start, Verdict};

struct Host {
    broker: Broker,
    _data: TempDir,
}

impl Host {
    async fn with(bodies: &[&str]) -> Self {
        let data = TempDir::new().unwrap();
        let host = Self { broker: Broker::open(&Settings::new(data.path())).await.unwrap(), _data: data };
        let (mut session, mut events) = host.connect();
        for body in bodies {
            session.publish(Draft::new("jobs", body.as_bytes()));
        }
        session.settle().await;
        assert!(matches!(events.try_next(), Some(Event::Stored(_))));
        host
    }

    fn connect(&self) -> (Session, Events) {
        self.broker.connect(Caller::new("test", String::new(), "")).unwrap()
    }

    async fn receiver(&self, selection: Selection, shaping: Option<Shaping>) -> Receiver {
        let (session, events) = self.connect();
        soon(Receiver::open(session, events, selection.starting(Start::Oldest), shaping)).await.unwrap()
    }
}

/// Fails a test that would otherwise hang. Whatever it is given must be fit to be spawned.
async fn soon<T>(future: impl Future<Output = T> + Send) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

fn queue() -> Selection {
    Queue::new("jobs").selection(None, Filters::new(), 10).unwrap()
}

async fn message(receiver: &mut Receiver) -> Message {
    match soon(receiver.next()).await.unwrap() {
        Received::Message(message) => message,
        Received::Loss(_, loss) => panic!("{}", loss.reason),
    }
}

#[tokio::test]
async fn only_what_was_given_out_and_not_judged_counts_as_delivered() {
    let host = Host::with(&["done", "held", "unseen"]).await;
    let mut first = host.receiver(queue(), None).await;
    let (done, held) = (message(&mut first).await, message(&mut first).await);
    first.judge(done.tag, Verdict::Done);
    assert_eq!([first.holds(done.tag), first.holds(held.tag)], [false, true]);
    soon(first.close()).await.unwrap();

    let mut second = host.receiver(queue(), None).await;
    let mut again = [message(&mut second).await, message(&mut second).await];
    again.sort_by_key(|message| message.position);
    let again = again.each_ref().map(|message| (message.record().body(), message.notes.earlier_deliveries));
    assert_eq!(again, [(&b"held"[..], 1), (b"unseen", 0)]);
}

#[tokio::test]
async fn a_dead_letter_carries_the_reason_for_its_rejection() {
    let host = Host::with(&["bad"]).await;
    let mut receiver = host.receiver(queue(), None).await;
    let mut letters = host.receiver(Selection::new("dead-letters/**"), None).await;
    let bad = message(&mut receiver).await;
    receiver.judge(bad.tag, Verdict::Reject(&format!("status {}", 422)));
    soon(receiver.sync()).await.unwrap();
    let letter = message(&mut letters).await;
    assert!(letter.record().headers().any(|(_, value)| value.to_string() == "status 422"));
}

#[tokio::test]
async fn a_verdict_on_a_bundle_covers_its_members() {
    let host = Host::with(&["<a/>", "<b/>", "<c/>"]).await;
    let pairs = Shaping::read(|name| (name == "bundle").then_some("count=2")).unwrap();
    let mut bundling = host.receiver(queue(), pairs).await;
    let bundle = message(&mut bundling).await;
    bundling.judge(bundle.tag, Verdict::Done);
    soon(bundling.close()).await.unwrap();
    assert_eq!(message(&mut host.receiver(queue(), None).await).await.record().body(), b"<c/>");
}

#[tokio::test]
async fn a_plain_subscription_hears_of_a_deletion_and_of_its_end() {
    let host = Host::with(&["only"]).await;
    let mut receiver = host.receiver(Selection::new("jobs"), None).await;
    assert_eq!(message(&mut receiver).await.record().body(), b"only");
    assert!(receiver.try_next().unwrap().is_none());

    host.connect().0.administer(Request::DeleteTopic { name: "jobs".into() }).await.unwrap();
    assert!(matches!(soon(receiver.next()).await, Ok(Received::Loss(_, loss)) if loss.kind == LossKind::Deleted));
    receiver.handle().close(None);
    assert_eq!(soon(receiver.next()).await.unwrap_err().code, Code::Unavailable);
}

#[tokio::test]
async fn a_replay_ends_after_its_last_message() {
    let host = Host::with(&["only"]).await;
    let mut receiver = host.receiver(Selection::replay("jobs"), None).await;
    assert_eq!(message(&mut receiver).await.record().body(), b"only");
    assert!(soon(receiver.next()).await.is_err() && receiver.has_ended());
}
