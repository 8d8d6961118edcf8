//! A fragmented message is told of, and its manifest is never sent as if it were its body.

use tidings_wire::admin::{Answer, Request, TransferPlan, TransferStatus};
use tidings_wire::{Draft, Fragment, Manifest, Octets, Part, build};

use crate::support::{Gateway, Reply};

const PIECE: u32 = 4 << 10;
const SIZE: u64 = 3 * PIECE as u64;

async fn gateway() -> Gateway {
    Gateway::with(&[], |settings| settings.limits.message_size = 2 * PIECE as usize).await
}

/// As the SDK would, but for the checksums, which no broker reads.
async fn publish_large(gateway: &Gateway, path: &str) {
    let plan = build!(TransferPlan { path: path.into(), size: SIZE, fragment_size: PIECE, key: Some(Octets([7; 16])) });
    let Answer::Transfer(TransferStatus::Open { transfer, .. }) =
        gateway.administer(Request::OpenTransfer { plan }).await
    else {
        panic!("no transfer was opened");
    };
    let fragments = (0..3).map(|number| Part::Fragment(Fragment { transfer, number }));
    for part in fragments.chain([Part::Manifest(Manifest { transfer, size: SIZE, fragment_size: PIECE })]) {
        let mut draft = Draft::new(path, &[b'x'; PIECE as usize]);
        draft.part = Some(part);
        gateway.publish(draft).await;
    }
}

fn assert_tells_of_it(notice: &Reply, topic: &str) {
    assert_eq!((notice.get("tidings-large"), notice.text()), (format!(r"{topic}\c1-1").as_str(), ""));
    let reason = notice.get("tidings-notice");
    assert!(reason.contains("12KiB") && reason.contains("`tidings sub`"), "{reason}");
}

#[tokio::test]
async fn a_subscriber_is_told_its_size_and_how_to_get_it() {
    for services in ["", "decompress:true\n"] {
        let gateway = gateway().await;
        let mut client = gateway.consumer("/topic/t", services).await;
        publish_large(&gateway, "t").await;
        assert_tells_of_it(&client.message().await, "t");
        gateway.fill("/topic/t", &["next"]).await;
        client.messages(["next"]).await;
    }
}

#[tokio::test]
async fn a_queue_makes_a_dead_letter_of_it_and_goes_on() {
    for services in ["", "decompress:true\n"] {
        let gateway = gateway().await;
        let mut client = gateway.consumer("/queue/q", &format!("{services}ack:client\nprefetch-count:1\n")).await;
        publish_large(&gateway, "q").await;
        gateway.fill("/queue/q", &["next"]).await;
        assert_tells_of_it(&client.message().await, "q");
        let [next] = client.messages(["next"]).await;
        client.ack(&next).await;

        let letter = gateway.consumer("/topic/dead-letters/**", "from:start\n").await.message().await;
        assert_tells_of_it(&letter, "dead-letters");
    }
}

#[tokio::test]
async fn a_sender_cannot_pass_a_message_off_as_one() {
    let gateway = gateway().await;
    let mut client = gateway.consumer("/topic/t", "").await;
    client.send("/topic/t", "tidings-large:t\\c1-1\ntidings-notice:it has 1GiB\n", "small").await;
    let [message] = client.messages(["small"]).await;
    assert_eq!((message.find("tidings-large"), message.find("tidings-notice")), (None, None));
}
