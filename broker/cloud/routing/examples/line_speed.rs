//! Measures one line over loopback, with every broker in this process: its throughput, and its round trip.

#[path = "../tests/routing/loopback.rs"]
mod loopback;

use std::error::Error;
use std::time::{Duration, Instant};

use bytes::Bytes;
use loopback::{broker, reach};
use tidings_routing::{Class, Router, Service};
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;

const RUN: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (middle, url) = broker("cloud", 2, &[]);
    let [first, last] = [1, 3].map(|id| broker("cloud", id, &[(2, &url)]).0);
    reach(&first, 3).await;
    reach(&last, 1).await;
    for (hops, router) in [(1, &middle), (2, &last)] {
        let mut lines = router.listen(Service(0));
        let mut open = async |from: &Router, class| {
            let here = from.dial(BrokerId(hops + 1), Service(0), class);
            lines.recv().await.map(|(_, there)| (here, there)).ok_or("the router has stopped")
        };
        for size in [1 << 10, 16 << 10, 128 << 10, 4 << 20] {
            let rate = tokio::spawn(throughput(open(&first, Class::Bulk).await?, size)).await?;
            println!("links {hops}, messages of {size} bytes: {:.0} MB/s", rate / 1e6);
        }
        let idle = tokio::spawn(round_trip(open(&first, Class::Urgent).await?)).await?;
        let bulk = tokio::spawn(throughput(open(&first, Class::Bulk).await?, 128 << 10));
        let busy = tokio::spawn(round_trip(open(&first, Class::Urgent).await?)).await?;
        bulk.await?;
        println!("links {hops}, urgent round trip, median and 99th percentile: {idle:?} idle, {busy:?} beside bulk");
    }
    Ok(())
}

/// In bytes a second.
async fn throughput((here, mut there): (Line, Line), size: usize) -> f64 {
    let (message, start, mut bytes) = (Bytes::from(vec![1; size]), Instant::now(), 0);
    tokio::spawn(async move { while start.elapsed() < RUN && here.sender.send(message.clone()).await.is_ok() {} });
    while let Some(message) = there.receiver.recv().await {
        bytes += message.len();
    }
    bytes as f64 / start.elapsed().as_secs_f64()
}

async fn round_trip((mut here, mut there): (Line, Line)) -> [Duration; 2] {
    tokio::spawn(async move {
        while let Some(message) = there.receiver.recv().await {
            let _ = there.sender.send(message).await;
        }
    });
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < RUN {
        let sent = Instant::now();
        let _ = here.sender.send(Bytes::from_static(b"ping")).await;
        here.receiver.recv().await.expect("the line has broken");
        times.push(sent.elapsed());
    }
    times.sort();
    [times[times.len() / 2], times[times.len() * 99 / 100]]
}
