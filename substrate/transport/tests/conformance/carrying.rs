//! What an open link does.

use std::future::poll_fn;
use std::time::Duration;

use tidings_transport::Datagrams;
use tokio::time::{Instant, sleep, timeout_at};

use crate::WITH_DATAGRAMS;
use crate::rig::{End, Suite, everywhere, frame, frames};

/// Longer than QUIC, and proxies, commonly let a connection be silent.
const LONG_SILENCE: Duration = Duration::from_secs(35);
/// The buffers of both ends together, the kernel's included.
const MOST_BUFFERED: usize = 48 << 20;

#[test]
fn frames_arrive_whole_and_in_order_both_ways_at_once() {
    everywhere(async |stage| {
        let (mut near, mut far, _listener) = stage.pair().await;
        let (there, back) = (frames(1, stage.bulk()), frames(2, stage.bulk()));
        tokio::join!(
            near.output.send(&there),
            far.output.send(&back),
            near.input.expect(&back),
            far.input.expect(&there)
        );
    });
}

/// Nothing follows a lost frame here that would show it to be lost.
#[test]
fn a_lone_frame_arrives_whichever_end_speaks_first() {
    everywhere(async |stage| {
        let (mut near, mut far, _listener) = stage.pair().await;
        for round in 0..10 {
            far.tell(&mut near, &frame(&[round])).await;
            near.tell(&mut far, &frame(&[round; 100])).await;
        }
    });
}

/// Two checks share one wait, since it is long.
#[test]
fn a_link_outlasts_idleness_and_a_stalled_reader_holds_its_sender_back() {
    Suite::new().only(|it| it.is_v6 == it.has_identity).clean(async |stage| {
        let mut listener = stage.listen().await;
        let (mut idle_near, mut idle_far) = stage.meet(&mut listener).await;
        let (mut near, mut far) = stage.meet(&mut listener).await;
        idle_near.greet(&mut idle_far).await;

        let (block, end) = (frames(3, 200_000), Instant::now() + LONG_SILENCE);
        let (there, back) = tokio::join!(fill(&mut near, &block, end), fill(&mut far, &block, end));
        drain(&mut near, &mut far, &block, there).await;
        drain(&mut far, &mut near, &block, back).await;
        idle_far.greet(&mut idle_near).await;
    });
}

/// Offers `block` over and over, and says how many bytes were taken.
async fn fill(sender: &mut End, block: &[u8], end: Instant) -> usize {
    let mut taken = 0;
    while let Ok(more) =
        timeout_at(end, poll_fn(|cx| sender.output.0.poll_send(cx, &block[taken % block.len()..]))).await
    {
        taken += more.expect("sending to a stalled reader");
        assert!(taken <= MOST_BUFFERED, "the sink took {taken} bytes that nobody read");
    }
    taken
}

async fn drain(sender: &mut End, reader: &mut End, block: &[u8], taken: usize) {
    let read_all = async {
        for _ in 0..=taken / block.len() {
            reader.input.expect(block).await;
        }
    };
    tokio::join!(sender.output.send(&block[taken % block.len()..]), read_all);
}

#[test]
fn datagrams_of_the_stated_size_arrive_where_a_transport_has_them() {
    everywhere(async |stage| {
        let mut listener = stage.listen().await;
        let mut near = End::new(stage.call(listener.address).await.unwrap(), true);
        let mut far = End::new(listener.next().await, true);
        let is_due = WITH_DATAGRAMS.contains(&stage.setting.scheme);
        assert_eq!([near.datagrams.is_some(), far.datagrams.is_some()], [is_due; 2]);
        if let (Some(near), Some(far)) = (&mut near.datagrams, &mut far.datagrams) {
            send_until_one_arrives(&mut **near, &mut **far).await;
            send_until_one_arrives(&mut **far, &mut **near).await;
        }
        near.greet(&mut far).await;
    });
}

async fn send_until_one_arrives(sender: &mut dyn Datagrams, receiver: &mut dyn Datagrams) {
    let datagram: Vec<u8> = (0..=u8::MAX).cycle().take(sender.max_size()).collect();
    assert!(datagram.len() >= 1000, "datagrams hold only {} bytes", datagram.len());
    loop {
        poll_fn(|cx| sender.poll_send(cx, &datagram)).await.expect("sending a datagram");
        tokio::select! {
            arrived = poll_fn(|cx| receiver.poll_receive(cx)) => return assert!(arrived.unwrap() == datagram),
            () = sleep(Duration::from_millis(50)) => {}
        }
    }
}
