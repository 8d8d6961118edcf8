//! Links that break, brokers that die, and ends that stay away.

use rustix::process::Signal;
use tidings_network::Lan;
use tokio::net::TcpStream;

use super::rig::{Cloud, End, Target, assert_alive, assert_reset, await_members, exchange, exchange_despite};
use crate::harness::{Broker, Proxy};

const LENGTH: usize = 16 << 20;
const NAMES: [&str; 3] = ["a", "b", "c"];

async fn three_brokers() -> [Broker; 3] {
    let first = Broker::serving("--name a", &[]).await;
    let second = Broker::serving(&format!("--name b --join {}", first.url), &[]).await;
    let third = Broker::serving(&format!("--name c --join {}", first.url), &[]).await;
    let brokers = [first, second, third];
    for broker in &brokers {
        await_members(3, || broker.launch("cloud status --json")).await;
    }
    brokers
}

#[tokio::test]
async fn a_connection_outlives_cut_links_and_a_restart_of_the_only_broker() {
    let (mut broker, target) = (Broker::start().await, Target::new().await);
    let proxy = Proxy::to(&broker).await;
    let flags = format!("--url {} --fixed-urls", proxy.url);
    let (_offer, listener) = End::pair(&broker, &broker, &target, &flags).await;

    let (near, far) = listener.connect(&target).await;
    exchange_despite(near, far, LENGTH, async { proxy.cut() }).await;

    let (near, far) = listener.connect(&target).await;
    let restart = async {
        proxy.shut();
        broker.kill().await;
        broker.start_again().await;
        proxy.open(&broker);
    };
    exchange_despite(near, far, LENGTH, restart).await;
}

#[tokio::test]
async fn a_connection_outlives_the_broker_of_either_end() {
    for victim in 0..2 {
        let (mut brokers, target) = (three_brokers().await, Target::new().await);
        let (_offer, listener) = End::pair(&brokers[0], &brokers[1], &target, "").await;
        let (near, far) = listener.connect(&target).await;
        exchange_despite(near, far, LENGTH, brokers[victim].kill()).await;
    }
}

#[tokio::test]
async fn ends_still_meet_when_the_topics_leader_has_died() {
    let (mut brokers, target) = (three_brokers().await, Target::new().await);
    let (_offer, _listener) = End::pair(&brokers[0], &brokers[1], &target, "").await;
    let topic = brokers[0].client().await.admin().topic("tunnels").await.unwrap();
    assert_eq!(topic.replicas, 3);

    let leader = NAMES.iter().position(|name| topic.leader.as_deref() == Some(name)).unwrap();
    brokers[leader].kill().await;
    let latecomer = End::start(&brokers[(leader + 1) % 3], "listen db 0").await;
    let (near, far) = latecomer.connect(&target).await;
    exchange(near, far, 1000).await;
}

#[tokio::test]
async fn ends_that_have_met_need_the_topic_no_more() {
    let (mut brokers, target) = (three_brokers().await, Target::new().await);
    brokers[0].run("topic create tunnels --replicas 1").await.ok();
    let (_offer, listener) = End::pair(&brokers[0], &brokers[1], &target, "").await;
    let (near, far) = listener.connect(&target).await;
    exchange_despite(near, far, LENGTH, brokers[0].kill()).await;

    let (near, far) = listener.connect(&target).await;
    exchange(near, far, 1000).await;
}

#[tokio::test]
async fn a_connection_outlives_a_broker_in_between() {
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(4);
    let (first, middle, last) = (lan.host(0), &lan.hosts()[1..3], lan.host(3));
    first.block_from(last);
    last.block_from(first);
    let mut cloud = Cloud::on(lan.hosts()).await;
    let target = last.run(Target::new()).await;
    let _offer = End::start_on(last, &cloud.shell, &format!("offer db {} --url {}", target.port, cloud.urls[3])).await;
    let listener = End::start_on(first, &cloud.shell, &format!("listen db 0 --url {}", cloud.urls[0])).await;

    let near = first.run(TcpStream::connect(listener.addresses[0])).await.unwrap();
    let kill_the_busier = async {
        let carried = |at: &usize| middle[*at].traffic().sent_bytes;
        let busier = (0..2).max_by_key(carried).unwrap();
        assert!(carried(&busier) > LENGTH as u64 / 16, "the bytes took another way");
        cloud.brokers[1 + busier].signal(Signal::KILL);
        cloud.brokers[1 + busier].wait().await;
    };
    exchange_despite(near, target.accept().await, LENGTH, kill_the_busier).await;
}

#[tokio::test]
async fn an_end_that_stays_away_is_given_up() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    let (offer, mut listener) = End::pair(&broker, &broker, &target, "--patience 3s").await;
    let (mut near, mut far) = listener.connect(&target).await;
    assert_alive(&mut near, &mut far).await;

    offer.signal(Signal::STOP);
    assert_reset(near).await;
    listener.printed("the other end was out of reach for 3s").await;
    offer.signal(Signal::CONT);
    assert_reset(far).await;

    let (near, far) = listener.connect(&target).await;
    exchange(near, far, 1000).await;
}

#[tokio::test]
async fn a_killed_end_resets_its_sockets_and_its_successor_serves_at_once() {
    let (broker, target) = (Broker::start().await, Target::new().await);
    let (offer, listener) = End::pair(&broker, &broker, &target, "--patience 1h").await;
    let (mut near, mut far) = listener.connect(&target).await;
    assert_alive(&mut near, &mut far).await;
    offer.signal(Signal::KILL);
    assert_reset(far).await;

    let _successor = End::start(&broker, &format!("offer db {}", target.port)).await;
    let (near, far) = listener.connect(&target).await;
    exchange(near, far, 1000).await;
}
