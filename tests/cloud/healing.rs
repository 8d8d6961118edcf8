//! A replica whose files were lost or spoilt heals from the others.

use std::fs;
use std::path::Path;

use tidings_client::{Code, Publication, TopicInfo};

use crate::harness::consuming::store;
use crate::harness::refusal;
use crate::rig::{Cloud, Member, assert_holds, numbered, replicas, require, store_numbers, until};

const STORED: u64 = 200;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Wipe,
    FlipBit,
    CutShort,
}

impl Harm {
    fn strike(self, broker: &Member, topic: &TopicInfo) {
        let segment = broker.segments(topic).remove(0);
        let (mut bytes, middle) = find(&segment, STORED / 2).expect("the replica holds the message");
        match self {
            Self::Wipe => return fs::remove_dir_all(broker.log_folder(topic)).unwrap(),
            Self::FlipBit => bytes[middle + 100] ^= 1,
            Self::CutShort => bytes.truncate(middle),
        }
        fs::write(segment, bytes).unwrap();
    }
}

/// The file's bytes, and where that message is whole among them.
fn find(segment: &Path, number: u64) -> Option<(Vec<u8>, usize)> {
    let bytes = fs::read(segment).ok()?;
    memchr::memmem::find(&bytes, numbered(number).as_bytes()).map(|at| (bytes, at))
}

/// Many entries, all of them on every replica.
async fn filled() -> (Cloud, TopicInfo) {
    let cloud = Cloud::of(3).await;
    cloud.create("jobs", replicas(3)).await;
    let client = cloud[0].client().await;
    for first in (1..STORED).step_by(10) {
        store_numbers(&client, "jobs", first..=first + 9).await;
    }
    let topic = cloud.whole("jobs").await;
    (cloud, topic)
}

/// Requires that every broker gives all the messages, and that this one's own files come to hold them.
async fn assert_heals(cloud: &mut Cloud, victim: usize, topic: &TopicInfo, last: u64) {
    assert_holds(&cloud.agreed_log("jobs").await, 1..=last);
    until("its files hold the messages again", async || {
        let segments = cloud[victim].segments(topic);
        let is_missing = |&number: &u64| segments.iter().all(|segment| find(segment, number).is_none());
        require([1, STORED / 2, STORED, last].into_iter().filter(is_missing).collect(), Vec::is_empty)
    })
    .await;
    cloud.whole("jobs").await;
    cloud[victim].stop().await;
    cloud[victim].run("store check --data data").await.ok();
    cloud[victim].start().await;
}

async fn a_replica_heals_from(harm: Harm) {
    let (mut cloud, topic) = filled().await;
    let victim = cloud.leader("jobs").await;
    let others = cloud.others(victim);
    cloud[victim].kill().await;
    harm.strike(&cloud[victim], &topic);
    store_numbers(&cloud[others[0]].client().await, "jobs", STORED + 1..=STORED + 10).await;

    cloud[victim].start().await;

    assert_heals(&mut cloud, victim, &topic, STORED + 10).await;
    // It counts towards the majority again.
    cloud.whole("jobs").await;
    cloud[others[0]].kill().await;
    store_numbers(&cloud[victim].client().await, "jobs", STORED + 1..=STORED + 20).await;
}

#[tokio::test]
async fn a_wiped_replica_heals() {
    a_replica_heals_from(Harm::Wipe).await;
}

#[tokio::test]
async fn a_corrupt_replica_heals() {
    a_replica_heals_from(Harm::FlipBit).await;
}

#[tokio::test]
async fn a_replica_that_was_cut_short_heals() {
    a_replica_heals_from(Harm::CutShort).await;
}

#[tokio::test]
async fn all_die_at_once_and_a_minority_comes_back_damaged() {
    let (mut cloud, topic) = filled().await;
    for (victim, harm) in [Harm::Wipe, Harm::CutShort, Harm::FlipBit].into_iter().enumerate() {
        println!("{harm:?}");
        let last = STORED + 10 * (victim as u64 + 1);
        store_numbers(&cloud[victim].client().await, "jobs", last - 9..=last).await;
        cloud.kill_all(&[0, 1, 2]).await;
        harm.strike(&cloud[victim], &topic);

        // The damaged one has the first chance to lead.
        cloud[victim].start().await;
        let others = cloud.others(victim);
        cloud.start_all(&others).await;

        cloud.leader("jobs").await;
        assert_heals(&mut cloud, victim, &topic, last).await;
    }
}

#[tokio::test]
async fn a_damaged_replica_and_a_stale_one_cannot_outvote_the_one_that_has_everything() {
    let (mut cloud, topic) = filled().await;
    cloud[2].kill().await;
    store_numbers(&cloud[0].client().await, "jobs", STORED + 1..=STORED + 10).await;
    cloud.kill_all(&[0, 1]).await;
    Harm::CutShort.strike(&cloud[1], &topic);

    cloud.start_all(&[1, 2]).await;

    let (client, body, id) = (cloud[2].client().await, numbered(STORED + 11), (STORED + 11).to_string());
    refusal(store(&client, Publication::xml("jobs", &body).id(&id)).await, Code::NoMajority);
    cloud[0].start().await;
    cloud.leader("jobs").await;
    store_numbers(&client, "jobs", STORED + 11..=STORED + 20).await;
    assert_heals(&mut cloud, 1, &topic, STORED + 20).await;
}
