//! Measures three replicas in one process, on the disk of the temporary folder, with lines that cost nothing.
//!
//! `cargo run --profile profiling -p tidings-replication --example speed`

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidings_replication::{Host, News, Plan, Replica, Replication, Settings};
use tidings_store::{DataFolder, LogId};
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Entry, EntryKind, build};

const BROKERS: [BrokerId; 3] = [BrokerId(1), BrokerId(2), BrokerId(3)];
const GROUPS: u64 = 1000;
const IDLING: Duration = Duration::from_secs(5);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn start_brokers(root: &std::path::Path) -> Outcome<Vec<Replication>> {
    let all = Arc::new(OnceLock::<BTreeMap<BrokerId, Replication>>::new());
    let mut brokers = Vec::new();
    for me in BROKERS {
        let (folder, all) = (DataFolder::open(&root.join(me.to_string()))?, all.clone());
        let dial = move |to, _| {
            let (near, far) = Line::pair();
            all.wait()[&to].accept(me, far);
            near
        };
        brokers.push(Replication::new(Host::new(me, Arc::new(folder), Settings::default()), Box::new(dial)));
    }
    all.get_or_init(|| BROKERS.into_iter().zip(brokers.clone()).collect());
    brokers.iter().for_each(|broker| broker.set_reachable(BROKERS.into()));
    Ok(brokers)
}

fn start_group(brokers: &[Replication], topic: u64) -> Vec<Replica> {
    let plan = build!(Plan { voters: BROKERS.into(), leaders: BROKERS.into(), founder: Some(BROKERS[0]) });
    brokers.iter().map(|broker| broker.start(LogId { topic, shard: 0 }, plan.clone())).collect()
}

async fn leading(replica: &mut Replica) {
    while !matches!(replica.news().await, News::Leading(_)) {}
}

/// Keeps `open` entries proposed until `count` are committed, and returns how long each took, in order.
async fn publish(leader: &mut Replica, length: usize, open: usize, count: usize) -> Outcome<Vec<Duration>> {
    let (payload, mut proposed, mut times) = (Bytes::from(vec![7; length]), Vec::new(), Vec::new());
    while times.len() < count {
        while proposed.len() < count.min(times.len() + open) {
            proposed.push(Instant::now());
            leader.propose(Entry::new(EntryKind::MESSAGES, 1, payload.clone()))?;
        }
        if let News::Committed(entries, _) = leader.news().await {
            times.extend(proposed[times.len()..][..entries.len()].iter().map(Instant::elapsed));
        }
    }
    times.sort_unstable();
    Ok(times)
}

fn processor_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.try_into().unwrap_or_default()
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let root = tempfile::tempdir()?;
    let brokers = start_brokers(root.path())?;
    let mut replicas = start_group(&brokers, GROUPS + 1);
    for mut follower in replicas.split_off(1) {
        tokio::spawn(async move {
            loop {
                follower.news().await;
            }
        });
    }
    leading(&mut replicas[0]).await;
    for (length, open, count) in [(550, 1, 4000), (550, 256, 200_000), (128 << 10, 8, 3000)] {
        let began = Instant::now();
        let times = publish(&mut replicas[0], length, open, count).await?;
        let rate = count as f64 / began.elapsed().as_secs_f64();
        let (megabytes, median, slow) = (rate * length as f64 / 1e6, times[count / 2], times[count * 99 / 100]);
        println!("{length} bytes, {open} open: {rate:.0}/s, {megabytes:.0} MB/s, median {median:.0?}, 99% {slow:.0?}");
    }

    let began = Instant::now();
    let mut groups: Vec<_> = (1..=GROUPS).map(|topic| start_group(&brokers, topic)).collect();
    for group in &mut groups {
        leading(&mut group[0]).await;
    }
    println!("{GROUPS} groups founded in {:.1?}", began.elapsed());
    tokio::time::sleep(IDLING).await;
    let before = processor_time();
    tokio::time::sleep(IDLING).await;
    println!("idle: {:.0?} of processor time in {IDLING:?}", processor_time() - before);

    brokers[0].stop().await;
    let began = Instant::now();
    brokers[1..].iter().for_each(|broker| broker.set_reachable(BROKERS[1..].iter().copied().collect()));
    for group in &mut groups {
        let [_, second, third] = &mut group[..] else { continue };
        tokio::select! {
            () = leading(second) => {}
            () = leading(third) => {}
        }
    }
    println!("{GROUPS} groups failed over in {:.1?}", began.elapsed());
    for broker in brokers {
        broker.stop().await;
    }
    Ok(())
}
