//! Clouds whose brokers cannot all reach each other.

use futures_util::future::join_all;

use crate::harness::soon;
use crate::rig::{Cloud, Member, Network, REPLICATED, expect, replicas, store_numbers};

#[test]
fn a_chain_passes_each_message_along_once_and_only_as_far_as_it_is_wanted() {
    Network::run(4, async |network| {
        network.cut(|from, to| from.abs_diff(to) > 1);
        let cloud = Cloud::on(network, "").await;
        cloud[0].sees(&cloud[3], "via", "b").await;
        cloud.create("alarms", replicas(1)).await;
        let source = cloud[0].client().await;
        let subscribe = async |member: &Member| soon(member.client().await.subscribe("alarms")).await.unwrap();
        let mut subscriptions = join_all(cloud[1..3].iter().map(subscribe)).await;
        let hops = async || join_all(cloud.windows(2).map(|pair| pair[0].carried_with(&pair[1]))).await;
        let before = hops().await;

        for first in (1..1000).step_by(100) {
            store_numbers(&source, "alarms", first..=first + 99).await;
            join_all(subscriptions.iter_mut().map(|subscription| expect(subscription, first..=first + 99))).await;
        }

        let crossed: Vec<_> = hops().await.iter().zip(before).map(|(after, before)| after - before).collect();
        assert!(matches!(crossed[..], [1000..1500, 1000..1500, ..100]), "of 1,000 messages {crossed:?} crossed");
    });
}

#[test]
fn a_chain_replicates_and_serves_from_end_to_end() {
    Network::run(4, async |network| {
        network.cut(|from, to| from.abs_diff(to) > 1);
        let cloud = Cloud::on(network, REPLICATED).await;
        let workload = cloud.workload().await;
        workload.advance(100).await;
        workload.assert_undisturbed();
        cloud.judge(workload).await;
    });
}

#[test]
fn a_ring_changes_its_routes_under_load_and_loses_and_reorders_nothing() {
    Network::run(4, async |network| {
        let is_across = |from: usize, to: usize| from.abs_diff(to) == 2;
        network.cut(is_across);
        // Every topic is on `a`, and there are clients on all four.
        let cloud = Cloud::on(network, "").await;
        let workload = cloud.workload().await;
        for (neighbour, detour) in [(1, "d"), (3, "b")] {
            workload.advance(30).await;
            network.cut(|from, to| is_across(from, to) || (from.min(to), from.max(to)) == (0, neighbour));
            cloud[0].sees(&cloud[neighbour], "via", detour).await;
            workload.advance(30).await;
            network.cut(is_across);
            cloud[0].sees(&cloud[neighbour], "via", &cloud[neighbour].name).await;
        }
        workload.assert_undisturbed();
        cloud.judge(workload).await;
    });
}

#[test]
fn a_broker_that_can_only_dial_out_is_a_full_member_also_after_restarts() {
    Network::run(3, async |network| {
        network.bar_calls_to(2);
        let mut cloud = Cloud::on(network, "").await;
        store_numbers(&cloud[2].client().await, "behind", 1..=10).await;
        cloud.create("shared", replicas(3)).await;

        for (restarted, first) in [(2, 11), (0, 21)] {
            cloud[restarted].kill().await;
            cloud[restarted].start().await;
            cloud.settle().await;
            let client = cloud[0].client().await;
            let mut watcher = soon(client.subscribe("behind")).await.unwrap();
            store_numbers(&client, "behind", first..=first + 9).await;
            expect(&mut watcher, first..=first + 9).await;
        }
        // The majority now needs it.
        cloud[1].kill().await;
        store_numbers(&cloud[0].client().await, "shared", 1..=10).await;
    });
}
