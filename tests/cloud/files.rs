//! A large file through three brokers, while its ends and a broker fail. `TIDINGS_LARGE_SIZE` sets its size.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tidings_wire::units::parse_size;
use walkdir::WalkDir;

use crate::harness::{Outcome, Process, Shell, eventually, peak_mebibytes};
use crate::rig::{Cloud, numbered};

const MOST_MEBIBYTES: u64 = 150;

/// The ends' folder, with the file `large` to be received into `in`.
struct Scene {
    shell: Shell,
    size: u64,
    /// The most resident memory that an end was seen to have had, in MiB.
    peak: u64,
}

impl Scene {
    fn new(size: u64) -> Self {
        let (shell, noise) = (Shell::new(), blake3::Hasher::new().finalize_xof());
        let mut noise = io::BufReader::with_capacity(1 << 20, noise.take(size));
        io::copy(&mut noise, &mut File::create(shell.path("large")).unwrap()).unwrap();
        Self { shell, size, peak: 0 }
    }

    async fn receiver(&self, url: &str) -> Process {
        let mut receiver = self.shell.launch(&format!("receive 'files/**' --out in --count 1 --url {url}"));
        receiver.printed("subscribed\n").await;
        receiver
    }

    fn sender(&self, url: &str, paths: usize) -> Process {
        self.shell.launch(&format!("send large --to files/a --paths {paths} --url {url}"))
    }

    fn written(&self) -> u64 {
        let files = WalkDir::new(self.shell.path("in")).into_iter().flatten().filter_map(|file| file.metadata().ok());
        files.filter(|file| file.is_file()).map(|file| file.len()).max().unwrap_or(0)
    }

    /// Waits, for as long as the file grows, until so many sixths of it are written.
    async fn reach(&mut self, sixths: u64, ends: [&Process; 2]) {
        let mut written = self.written();
        while written < self.size * sixths / 6 {
            eventually("more is written", async || self.written() > written).await;
            written = written.max(self.written());
            self.peak = ends.into_iter().filter_map(|end| peak_mebibytes(end.id())).fold(self.peak, u64::max);
        }
    }

    /// Returns the bytes that the sender has sent through each broker.
    async fn finish(&mut self, mut sender: Process, mut receiver: Process) -> BTreeMap<String, u64> {
        self.reach(6, [&sender, &receiver]).await;
        let sent = sender.wait().await.ok();
        assert_eq!(receiver.wait().await.ok().lines(), ["in/large"]);
        assert_eq!(self.shell.list("in"), ["large"]);
        assert_eq!(hash(&self.shell.path("in/large")), hash(&self.shell.path("large")));
        bytes_by_broker(&sent)
    }
}

fn hash(file: &Path) -> blake3::Hash {
    blake3::Hasher::new().update_reader(File::open(file).unwrap()).unwrap().finalize()
}

fn bytes_by_broker(sender: &Outcome) -> BTreeMap<String, u64> {
    let lines = sender.stderr.lines().filter_map(|line| line.strip_prefix("sent ")?.split_once(" bytes through "));
    lines.map(|(bytes, broker)| (broker.to_owned(), bytes.parse().unwrap())).collect()
}

async fn survive_three_deaths(paths: usize) {
    let size = parse_size(&std::env::var("TIDINGS_LARGE_SIZE").unwrap_or("256MiB".to_owned())).unwrap();
    let (mut scene, mut cloud) = (Scene::new(size), Cloud::of(3).await);
    let (near, far) = (cloud[0].url.clone(), cloud[2].url.clone());
    let (receiver, sender) = (scene.receiver(&far).await, scene.sender(&near, paths));

    scene.reach(2, [&sender, &receiver]).await;
    drop(sender);
    let sender = scene.sender(&near, paths);

    scene.reach(3, [&sender, &receiver]).await;
    let mut peaks: Vec<_> = cloud[0].peak_mebibytes().into_iter().collect();
    cloud[0].kill().await;

    scene.reach(4, [&sender, &receiver]).await;
    drop(receiver);
    assert!(scene.written() < size, "it was over before all had been killed");
    let receiver = scene.receiver(&far).await;

    let sent = scene.finish(sender, receiver).await;
    peaks.extend(cloud.running().filter_map(|broker| broker.peak_mebibytes()));
    println!("the last sender sent {sent:?} of {size} bytes; peaks in MiB: ends {}, brokers {peaks:?}", scene.peak);
    assert!(sent.values().sum::<u64>() < size, "it has not resumed");
    assert!(sent.len() > paths.min(2));
    assert!(peaks.into_iter().fold(scene.peak, u64::max) < MOST_MEBIBYTES);
}

#[tokio::test]
async fn a_file_on_one_path_survives_the_deaths_of_its_sender_its_broker_and_its_receiver() {
    survive_three_deaths(1).await;
}

#[tokio::test]
async fn a_file_on_three_paths_survives_the_deaths_of_its_sender_a_broker_and_its_receiver() {
    survive_three_deaths(3).await;
}

#[tokio::test]
async fn each_path_takes_a_share_and_that_of_a_frozen_broker_goes_another_way() {
    let (mut scene, mut cloud) = (Scene::new(96 << 20), Cloud::of(3).await);
    let (receiver, sender) = (scene.receiver(&cloud[2].url).await, scene.sender(&cloud[0].url, 3));
    scene.reach(2, [&sender, &receiver]).await;
    cloud[1].freeze();

    let sent = scene.finish(sender, receiver).await;
    assert!(sent.len() == 3 && sent.values().all(|bytes| (1 << 20..scene.size).contains(bytes)), "{sent:?}");
    // The receiver came to each broker, so that none had to pass fragments to another.
    assert!(cloud[2].carried_with(&cloud[0]).await * (numbered(1000).len() as u64) < 1 << 20);
}

#[tokio::test]
async fn a_lone_path_moves_away_from_a_frozen_broker() {
    let (mut scene, mut cloud) = (Scene::new(48 << 20), Cloud::of(3).await);
    let (receiver, sender) = (scene.receiver(&cloud[2].url).await, scene.sender(&cloud[0].url, 1));
    scene.reach(1, [&sender, &receiver]).await;
    cloud[0].freeze();
    assert!(scene.finish(sender, receiver).await.len() > 1);
}

#[tokio::test]
async fn identities_use_all_paths_although_the_receiver_keeps_to_one_broker() {
    let (scene, cloud) = (Scene::new(8 << 20), Cloud::secure("").await);
    cloud[0].run("topic create files --mode signed").await.ok();
    cloud.enrol("ann", &["'files/**' --publish"]).await;
    cloud.enrol("bob", &["'files/**' --subscribe"]).await;
    let flags = |at: usize, name| format!("{} --identity {}", cloud[at].url, cloud.kmc().identity_file(name).display());
    let mut receiver = scene.receiver(&format!("{} --fixed-urls", flags(2, "bob"))).await;

    let sent = bytes_by_broker(&scene.sender(&flags(0, "ann"), 3).wait().await.ok());
    receiver.wait().await.ok();
    assert_eq!(hash(&scene.shell.path("in/large")), hash(&scene.shell.path("large")));
    assert!(sent.len() == 3 && sent.values().all(|&bytes| bytes > 200 << 10), "{sent:?}");
}
