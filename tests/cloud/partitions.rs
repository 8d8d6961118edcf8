//! The promises of delivery, held against a network that drops packets and brokers that die or freeze.

use std::time::Duration;

use tidings_client::{Code, Publication};

use crate::harness::consuming::store;
use crate::harness::{refusal, soon};
use crate::rig::{Cloud, Network, REPLICATED, assert_holds, expect, numbered, replicas, store_numbers};
use crate::stage::{rounds, seeded};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Isolated,
    /// It sends, but receives nothing.
    Deaf,
    /// It receives, but what it sends is lost.
    Mute,
    /// It and one other reach only each other, so neither side has most of the brokers.
    Halved,
    /// Each direction between two brokers is lost or not, by chance.
    Scattered,
    Killed,
    Frozen,
}

impl Fault {
    const ALL: [Self; 7] =
        [Self::Isolated, Self::Deaf, Self::Mute, Self::Halved, Self::Scattered, Self::Killed, Self::Frozen];
}

#[test]
fn no_promise_is_broken_by_partitions_kills_and_freezes() {
    Network::run(4, async |network| {
        let (mut cloud, mut random, mut faults) = (Cloud::on(network, REPLICATED).await, seeded(), Fault::ALL);
        let workload = cloud.workload().await;
        for round in 0..rounds(faults.len() as u64) as usize {
            if round % faults.len() == 0 {
                random.shuffle(&mut faults);
            }
            workload.advance(random.usize(1..40)).await;
            let (fault, topic) = (faults[round % faults.len()], random.choice(["orders", "ticks", "debits"]).unwrap());
            let victim = cloud.leader(topic).await;
            // From too short to be noticed to long enough for publishes to be refused.
            let length = Duration::from_millis(if random.u8(..7) == 0 { 6500 } else { random.u64(300..2500) });
            let (partner, lot) = ((victim + random.usize(1..4)) % 4, random.u16(..));
            println!("round {round}: {}, which leads {topic}, is {fault:?} for {length:?}", cloud[victim].name);

            let is_with_victim = |host| host == victim || host == partner;
            match fault {
                Fault::Isolated => network.isolate(victim),
                Fault::Deaf => network.cut(|_, to| to == victim),
                Fault::Mute => network.cut(|from, _| from == victim),
                Fault::Halved => network.cut(|from, to| is_with_victim(from) != is_with_victim(to)),
                Fault::Scattered => network.cut(|from, to| lot >> (from * 4 + to) & 1 == 1),
                Fault::Killed => cloud[victim].kill().await,
                Fault::Frozen => cloud[victim].freeze(),
            }
            tokio::time::sleep(length).await;
            match fault {
                Fault::Killed => cloud[victim].start().await,
                Fault::Frozen => cloud[victim].thaw(),
                _ => network.mend(),
            }
        }
        workload.advance(10).await;
        cloud.judge(workload).await;
    });
}

#[test]
fn a_leader_that_is_cut_off_acknowledges_nothing_while_the_majority_goes_on() {
    Network::run(3, async |network| {
        let cloud = Cloud::on(network, "").await;
        cloud.create("jobs", replicas(3)).await;
        let leader = cloud.leader("jobs").await;
        let (minority, majority) = (cloud[leader].client().await, cloud[cloud.others(leader)[0]].client().await);
        let mut cut_off = soon(minority.subscribe("jobs")).await.unwrap();
        store_numbers(&minority, "jobs", 1..=10).await;

        network.isolate(leader);

        let body = numbered(21);
        let (refused, ()) = tokio::join!(
            store(&minority, Publication::xml("jobs", &body).id("21")),
            store_numbers(&majority, "jobs", 11..=20)
        );
        refusal(refused, Code::NoMajority);
        network.mend();
        cloud.settle().await;
        store_numbers(&minority, "jobs", 21..=30).await;
        expect(&mut cut_off, 1..=30).await;
        assert_holds(&cloud.agreed_log("jobs").await, 1..=30);
    });
}
