//! Reliable multicast over real sockets: on loopback, and between hosts that lose packets.

#![allow(clippy::unwrap_used, reason = "the helpers of a test fail it by panicking")]

mod hosts;
mod loopback;

use std::time::Duration;

use tidings_transport::mcast::{Event, Options, Receiver, Sender};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// On a loaded machine any receiver may stall, and none is to be left behind for that.
fn patient() -> Options {
    Options::default().with_patience(LONGEST_WAIT)
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(LONGEST_WAIT, work).await.expect("it ends in time")
}

/// From 0 to 40,000 bytes.
fn flush(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(((number - 1) * 997 % 5000) as usize)
}

async fn send(sender: &Sender, flushes: u64) {
    for _ in 0..flushes {
        let number = sender.next_flush();
        assert_eq!(in_time(sender.send(&flush(number))).await.unwrap(), number);
    }
}

/// The next event but for silence, which a loaded machine can cause.
async fn next(receiver: &mut Receiver) -> Event {
    in_time(async {
        loop {
            match receiver.recv().await {
                Event::Silent => {}
                event => return event,
            }
        }
    })
    .await
}

async fn expect(receiver: &mut Receiver, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        match next(receiver).await {
            Event::Flush(found, bytes) => assert!(found == number && bytes == flush(number), "flush {number} is wrong"),
            other => panic!("{other:?} in place of flush {number}"),
        }
    }
}

async fn until_receivers(sender: &Sender, count: usize) {
    in_time(async {
        while sender.statistics().receivers != count {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}
