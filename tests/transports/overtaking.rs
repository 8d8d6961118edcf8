//! Over QUIC, small messages pass bulk.

use std::time::Duration;

use futures_util::FutureExt;
use tidings_client::{Builder, Client, Publication};
use tidings_network::{Faults, Wire};

use crate::harness::{Shell, publish, soon, story};

#[tokio::test]
async fn small_messages_of_other_topics_pass_a_large_one_in_both_directions() {
    small_messages_pass(Client::builder()).await;
}

#[tokio::test]
async fn they_do_so_on_a_compressed_link_too() {
    small_messages_pass(Client::builder().compress_link()).await;
}

async fn small_messages_pass(options: Builder) {
    if !tidings_network::is_available() {
        return;
    }
    let (wire, shell) = (Wire::new(Faults { delay: Duration::from_millis(100), ..Faults::default() }), Shell::new());
    let [near, far] = wire.hosts();
    let (tcp, quic) = (format!("tcp://{}:7450", far.v4()), format!("quic://{}:7450", far.v4()));
    let mut broker = far.within(|| shell.launch(&format!("serve --insecure --listen {tcp} --listen {quic}")));
    broker.printed("ready\n").await;
    let local = far.run(async move { Client::connect(&tcp).await.unwrap() }).await;
    let remote = near.run(async move { options.connect(&quic).await.unwrap() }).await;
    // It is still bulk when it has been deflated.
    let mut bulk = vec![7; 15 << 20];
    let mut random = fastrand::Rng::with_seed(1);
    bulk.chunks_mut(8 << 10).for_each(|stretch| random.fill(&mut stretch[1 << 10..]));

    let (mut files, mut chat) =
        (remote.subscribe("files/down").await.unwrap(), remote.subscribe("chat/down").await.unwrap());
    publish(&local, "files/down", &bulk).await;
    publish(&local, "files/down", "behind its own topic").await;
    // The answer to this waits for the bulk, and must hold nothing up.
    assert!(remote.admin().topics(None).now_or_never().is_none());
    for position in 1..=3 {
        publish(&local, "chat/down", "hello").await;
        assert_eq!(story(&mut chat, 1).await, [format!("chat {position}")]);
    }
    assert!(files.next_arrived().await.is_none(), "the small messages have waited for the large one");
    assert_eq!(story(&mut files, 2).await, ["files 1", "files 2"]);

    let mut upward = local.subscribe("*/up").await.unwrap();
    let large = remote.publish(Publication::raw("files/up", &bulk)).await.unwrap();
    for _ in 0..3 {
        publish(&remote, "chat/up", "hello").await;
    }
    soon(large).await.unwrap();
    assert_eq!(story(&mut upward, 4).await, ["chat 4", "chat 5", "chat 6", "files 3"]);
}
