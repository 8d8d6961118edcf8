//! Large messages in a cloud. `TIDINGS_LARGE_SIZE` sets the size of the one that is sent through faults.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use rustix::process::Signal;
use tidings_client::{Item, Publication, Selection};
use tidings_wire::units::parse_size;

use crate::harness::{Process, next, soon};
use crate::rig::{Cloud, replicas};

const MOST_MEBIBYTES: u64 = 150;
/// Only a failing test sees nothing move for this long.
const STANDSTILL: Duration = Duration::from_secs(90);

/// Each mebibyte is another.
fn write_source(path: &Path, size: u64) -> blake3::Hash {
    let (mut file, mut hasher, mut block) = (File::create(path).unwrap(), blake3::Hasher::new(), vec![0; 1 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut block);
    for offset in (0..size).step_by(block.len()) {
        block.chunks_mut(4096).for_each(|page| page[..8].copy_from_slice(&offset.to_le_bytes()));
        let block = &block[..(size - offset).min(1 << 20) as usize];
        hasher.update(block);
        file.write_all(block).unwrap();
    }
    hasher.finalize()
}

/// A command, and what the system last said of it.
struct Watched {
    process: Process,
    peak_mebibytes: u64,
    /// Of files, and for a vectored write of sockets too.
    read: u64,
    written: u64,
}

impl Watched {
    fn new(process: Process) -> Self {
        Self { process, peak_mebibytes: 0, read: 0, written: 0 }
    }

    /// `None` once it has ended.
    fn look(&mut self) -> Option<()> {
        let id = self.process.id();
        self.peak_mebibytes = crate::harness::peak_mebibytes(id)?;
        let traffic = fs::read_to_string(format!("/proc/{id}/io")).ok()?;
        let number = |name| traffic.lines().find_map(|line| line.strip_prefix(name))?.parse::<u64>().ok();
        (self.read, self.written) = (number("rchar: ")?, number("wchar: ")?);
        assert!(self.peak_mebibytes < MOST_MEBIBYTES, "a client grew to {} MiB", self.peak_mebibytes);
        Some(())
    }

    /// Watches until `is_far_enough`, and says whether it still runs.
    async fn until(&mut self, mut is_far_enough: impl AsyncFnMut() -> bool) -> bool {
        let mut moved = (Instant::now(), 0);
        while self.look().is_some() {
            if is_far_enough().await {
                return true;
            } else if moved.1 != self.read + self.written {
                moved = (Instant::now(), self.read + self.written);
            }
            assert!(moved.0.elapsed() < STANDSTILL, "nothing moves");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        false
    }

    async fn kill(mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait().await.exits(-1);
    }
}

fn check_memory(cloud: &Cloud) {
    let peaks = Vec::from_iter(cloud.running().map(|member| member.peak_mebibytes().unwrap()));
    println!("the brokers' peaks: {peaks:?} MiB");
    assert!(peaks.iter().all(|&peak| peak < MOST_MEBIBYTES), "the brokers grew to {peaks:?} MiB");
}

#[tokio::test]
async fn it_arrives_in_bounded_memory_though_its_publisher_a_broker_and_its_subscriber_are_killed() {
    if !Path::new("/proc/self/io").exists() {
        return crate::skip::say("the checks of memory and of resuming need /proc");
    }
    let size = std::env::var("TIDINGS_LARGE_SIZE").map_or(256 << 20, |size| parse_size(&size).unwrap());
    let mut cloud = Cloud::of(3).await;
    cloud.create("files", replicas(3).max_size(size)).await;
    let leader = cloud.leader("files").await;
    let (home, urls) = (cloud.others(leader)[0], Vec::from_iter(cloud.iter().map(|it| &*it.url)).join(","));
    let (hash, admin) = (write_source(&cloud[home].path("source"), size), cloud[home].client().await.admin());
    let stored = async || admin.topic("files").await.map_or(0, |topic| topic.bytes);
    let publish = format!("pub files source --raw --reconnect-for 60s --url {urls}");
    let subscribe = format!("sub files --durable saver --count 1 --out out --url {urls}");
    cloud[home].run("durable create saver files").await.ok();

    let mut publisher = Watched::new(cloud[home].launch(&publish));
    assert!(publisher.until(async || stored().await > size / 3).await);
    publisher.kill().await;
    let mut publisher = Watched::new(cloud[home].launch(&publish));
    assert!(publisher.until(async || stored().await > size / 2).await);
    check_memory(&cloud);
    cloud[leader].kill().await;
    assert!(publisher.until(async || stored().await > size * 3 / 4).await);
    cloud[leader].start().await;
    publisher.until(async || false).await;
    assert_eq!(publisher.process.wait().await.ok().says("resuming after").text(), "files 1\n");

    let out = cloud[home].path("out");
    let saved = || fs::read_dir(&out).into_iter().flatten().flatten().flat_map(|it| it.metadata()).map(|it| it.len());
    let mut subscriber = Watched::new(cloud[home].launch(&subscribe));
    assert!(subscriber.until(async || saved().sum::<u64>() > size / 3).await);
    subscriber.kill().await;
    assert!(!out.join("files-1").exists());
    let mut subscriber = Watched::new(cloud[home].launch(&subscribe));
    subscriber.until(async || false).await;
    subscriber.process.wait().await.ok().says("resuming after");

    assert_eq!(cloud[home].list("out"), ["files-1"]);
    assert_eq!(blake3::Hasher::new().update_reader(File::open(out.join("files-1")).unwrap()).unwrap().finalize(), hash);
    // The publisher reads it all once for its hash, and then what it sends.
    let (sent, received) = (publisher.read - size, subscriber.written);
    println!("of {size} bytes, {sent} were sent and {received} received after the kills");
    println!("the clients' peaks: {} and {} MiB", publisher.peak_mebibytes, subscriber.peak_mebibytes);
    assert!(sent.max(received) < size * 3 / 4);
    assert!(stored().await < size + size / 100, "a fragment was stored twice");
    cloud.whole("files").await;
    check_memory(&cloud);
}

#[tokio::test]
async fn brokers_without_a_replica_carry_it_and_reading_outlives_the_leader() {
    let mut cloud = Cloud::with(4, "--set limits.message_size=64KiB").await;
    let copies = cloud.create("files", replicas(3)).await.copies;
    let leader = cloud.leader("files").await;
    let away = cloud.iter().position(|member| copies.iter().all(|copy| copy.broker != member.name)).unwrap();
    let (client, mut body) = (cloud[away].client().await, vec![0; 12 << 20]);
    fastrand::Rng::with_seed(2).fill(&mut body);
    let mut all = soon(client.subscribe(Selection::new("files"))).await.unwrap();

    assert_eq!(soon(client.publish(Publication::raw("files", &body))).await.unwrap().await.unwrap().position, 1);

    let Item::Large(large) = next(&mut all).await else { panic!("it is not large") };
    // Its credit covers only the start.
    let chunks = soon(large.chunks(0)).await.unwrap();
    cloud[leader].kill().await;
    assert!(soon(chunks.try_collect::<Vec<_>>()).await.unwrap().concat() == body);
}

#[tokio::test]
async fn every_replica_trims_whole_messages_and_one_that_was_away_learns_where_the_rest_are() {
    let mut cloud = Cloud::with(3, "--set limits.message_size=64KiB").await;
    cloud.create("files", replicas(3).max_size(1 << 20)).await;
    let leader = cloud.leader("files").await;
    let (absent, client) = (cloud.others(leader)[0], cloud[leader].client().await);
    cloud[absent].kill().await;

    for fill in 1..=5 {
        soon(client.publish(Publication::raw("files", &vec![fill; 700 << 10]))).await.unwrap().await.unwrap();
    }
    cloud[leader].topic_when("files", "has trimmed", |topic| topic.first == 4).await;
    cloud[absent].start().await;
    cloud.whole("files").await;
    cloud[leader].kill().await;

    for member in cloud.running() {
        let mut kept = soon(member.client().await.subscribe(Selection::replay("files"))).await.unwrap();
        for fill in 4..=5 {
            let Item::Large(large) = next(&mut kept).await else { panic!("it is not large") };
            let chunks = soon(large.chunks(0)).await.unwrap();
            assert!(soon(chunks.try_collect::<Vec<_>>()).await.unwrap().concat() == vec![fill; 700 << 10]);
        }
    }
}
