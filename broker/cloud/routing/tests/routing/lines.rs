//! Lines, whatever the network does.

use std::time::Duration;

use bytes::Bytes;
use tidings_routing::machine::{LineId, Received, SendError};
use tidings_routing::{Class, Service};
use tidings_wire::admin::BrokerId;

use crate::network::{Network, ms};
use crate::routes::diamond;

/// A broker and its end of a line.
type End = (u64, LineId);

pub(crate) fn open(network: &mut Network, from: u64, to: u64, class: Class) -> (End, End) {
    let line = network.at(from).open(BrokerId(to), Service(7), class);
    network.run_until(ms(5000), |network| network.incoming.get(&to).is_some_and(|lines| !lines.is_empty()));
    ((from, line), (to, network.incoming.remove(&to).unwrap()[0]))
}

/// Messages that are each checked on arrival.
struct Flow {
    from: End,
    to: End,
    messages: Vec<Bytes>,
    sent: usize,
    received: usize,
    has_ended: bool,
}

impl Flow {
    fn new(network: &mut Network, (from, to): (End, End), count: usize, largest: usize) -> Self {
        let mut noise = vec![0; 2 * largest];
        network.random.fill(&mut noise);
        let (noise, random) = (Bytes::from(noise), &mut network.random);
        let message = |_| {
            let (start, length) = (random.usize(..largest), random.usize(..=largest) >> random.u8(..4).pow(2));
            noise.slice(start..start + length)
        };
        Self { from, to, messages: (0..count).map(message).collect(), sent: 0, received: 0, has_ended: false }
    }

    fn advance(&mut self, network: &mut Network) {
        while let Some(message) = self.messages.get(self.sent) {
            match network.at(self.from.0).send(self.from.1, message.clone()) {
                Err(SendError::Full(_)) => break,
                outcome => outcome.unwrap(),
            }
            self.sent += 1;
        }
        if self.sent == self.messages.len() {
            network.at(self.from.0).finish(self.from.1);
        }
        while !self.has_ended {
            match network.at(self.to.0).receive(self.to.1) {
                Received::Message(message) => {
                    assert!(message == self.messages[self.received], "message {} differs", self.received);
                    self.received += 1;
                }
                Received::Nothing => break,
                Received::Ended => self.has_ended = true,
            }
        }
    }
}

/// Runs the flows to their ends, and returns how long that took.
fn complete(network: &mut Network, flows: &mut [Flow], mut meddle: impl FnMut(&mut Network, &[Flow])) -> Duration {
    let start = network.now;
    loop {
        flows.iter_mut().for_each(|flow| flow.advance(network));
        if flows.iter().all(|flow| flow.has_ended) {
            flows.iter().for_each(|flow| assert_eq!(flow.received, flow.messages.len()));
            return network.now - start;
        }
        assert!(network.now < start + ms(120_000), "the flows are stuck");
        meddle(network, flows);
        network.step(Duration::MAX);
    }
}

fn is_broken(network: &mut Network, (broker, line): End) -> bool {
    network.at(broker).is_closed(line) && network.at(broker).receive(line) == Received::Ended
}

#[test]
fn messages_arrive_once_and_in_order_over_links_that_lose_repeat_and_reorder() {
    for seed in 0..40 {
        let mut network = Network::new(seed, 4, |a, b| b == a + 1);
        network.all_wires(|wire| (wire.jitter, wire.loss, wire.repetition) = (ms(15), 0.1, 0.1));
        let mut network = network.started();
        let mut flows = Vec::new();
        for (from, to, class) in [(1, 4, Class::Bulk), (1, 4, Class::Bulk), (4, 1, Class::Bulk), (1, 3, Class::Urgent)]
        {
            let (here, there) = open(&mut network, from, to, class);
            flows.extend([(here, there), (there, here)].map(|ends| Flow::new(&mut network, ends, 30, 100_000)));
        }
        complete(&mut network, &mut flows, |_, _| {});
        network.run_until(ms(10_000), |network| network.machines.values().all(|machine| machine.is_quiet()));
    }
}

#[test]
fn a_route_change_in_mid_stream_loses_and_reorders_nothing() {
    let faults: [fn(&mut Network, u64); 4] = [
        |network, middle| network.kill(middle, true),
        |network, middle| network.kill(middle, false),
        |network, middle| network.wire(middle, 4).is_cut = true,
        |network, middle| network.both_ways(middle, 4, |wire| wire.delay = ms(300)),
    ];
    for (seed, fault) in (0..12).zip(faults.into_iter().cycle()) {
        let mut network = diamond(seed);
        network.all_wires(|wire| wire.rate = Some(20 << 20));
        let mut network = network.started();
        network.run(ms(1000));
        let (ends, middle) = (open(&mut network, 1, 4, Class::Bulk), network.via(1, 4).unwrap());
        let (mut flows, mut fault) = ([Flow::new(&mut network, ends, 1000, 100_000)], Some(fault));
        complete(&mut network, &mut flows, |network, flows| {
            fault.take_if(|_| flows[0].received > 100).into_iter().for_each(|fault| fault(network, middle));
        });
        assert_eq!(network.via(1, 4), Some(5 - middle));
    }
}

#[test]
fn a_line_outlives_a_short_stall_and_a_reset_of_its_only_link() {
    for seed in 0..10 {
        let mut network = Network::new(seed, 2, |_, _| true).started();
        network.run(ms(1000 + 11 * seed));
        let ends = open(&mut network, 1, 2, Class::Bulk);
        let mut flows = [Flow::new(&mut network, ends, 500, 100_000)];
        flows[0].advance(&mut network);
        network.all_wires(|wire| wire.is_cut = true);
        network.run(ms(400));
        network.all_wires(|wire| wire.is_cut = false);
        let mut is_reset = false;
        complete(&mut network, &mut flows, |network, flows| {
            if flows[0].received > 100 && !std::mem::replace(&mut is_reset, true) {
                network.reset(1, 2);
            }
        });
    }
}

#[test]
fn a_restart_breaks_idle_lines_in_both_directions_and_new_ones_work() {
    for (seed, is_told) in (0..10).zip([true, false].into_iter().cycle()) {
        let mut network = Network::new(seed, 3, |a, b| b == a + 1).started();
        let ((mine, _), (_, theirs)) = (open(&mut network, 1, 3, Class::Bulk), open(&mut network, 3, 1, Class::Urgent));
        network.run(ms(100));
        network.kill(3, is_told);
        network.start(3);
        network.run(ms(50));
        assert!(is_broken(&mut network, mine) && is_broken(&mut network, theirs));
        let ends = open(&mut network, 1, 3, Class::Bulk);
        let flow = Flow::new(&mut network, ends, 10, 1000);
        complete(&mut network, &mut [flow], |_, _| {});
    }
}

#[test]
fn a_line_to_an_unreachable_broker_breaks_but_keeps_what_had_arrived() {
    let mut network = Network::new(1, 2, |_, _| true).started();
    let (here, there) = open(&mut network, 1, 2, Class::Bulk);
    network.at(1).send(here.1, "last words".into()).unwrap();
    network.run(ms(10));
    network.all_wires(|wire| wire.is_cut = true);
    network.run(ms(1000));
    assert_eq!(network.at(2).receive(there.1), Received::Message("last words".into()));
    let late = network.at(1).open(BrokerId(2), Service(7), Class::Bulk);
    assert!([here, there, (1, late)].into_iter().all(|end| is_broken(&mut network, end)));
}

#[test]
fn an_idle_line_that_breaks_at_one_end_alone_is_broken_at_the_other() {
    for (from, to) in [(1, 2), (2, 1)] {
        let mut network = Network::new(1, 2, |_, _| true).started();
        let (here, there) = open(&mut network, from, to, Class::Bulk);
        network.run(ms(100));
        network.paused.insert(2, network.now + ms(1500));
        network.run(ms(1400));
        assert_eq!([here, there].map(|end| is_broken(&mut network, end)), [from == 1, to == 1]);
        network.run(ms(500));
        assert!(is_broken(&mut network, here) && is_broken(&mut network, there));
    }
}

#[test]
fn a_stalled_reader_holds_up_its_own_line_alone_and_within_a_bound() {
    let mut network = Network::new(1, 2, |_, _| true).started();
    for (size, most) in [(0, 16_384), (1000, 986), (3 << 20, 1)] {
        let (here, there) = open(&mut network, 1, 2, Class::Bulk);
        let (message, mut taken) = (Bytes::from(vec![1; size]), 0);
        for _ in 0..5 {
            taken += (0..100_000).take_while(|_| network.at(1).send(here.1, message.clone()).is_ok()).count();
            network.run(ms(1000));
        }
        assert_eq!(taken, most);
        let ends = open(&mut network, 1, 2, Class::Bulk);
        let flow = Flow::new(&mut network, ends, 100, 100_000);
        complete(&mut network, &mut [flow], |_, _| {});

        assert_eq!((0..).take_while(|_| network.at(2).receive(there.1) != Received::Nothing).count(), most);
        network.run(ms(10));
        network.at(1).send(here.1, message).unwrap();
    }
}

#[test]
fn stopping_closes_one_direction_and_an_oversized_message_is_refused() {
    let mut network = Network::new(1, 2, |_, _| true).started();
    let (here, there) = open(&mut network, 1, 2, Class::Bulk);
    assert_eq!(network.at(1).send(here.1, vec![0; (64 << 20) + 1].into()), Err(SendError::TooLarge));
    network.at(2).stop(there.1);
    network.run(ms(10));
    assert_eq!(network.at(1).send(here.1, Bytes::new()), Err(SendError::Closed));
    let flow = Flow::new(&mut network, (there, here), 10, 1000);
    complete(&mut network, &mut [flow], |_, _| {});
}

#[test]
fn many_idle_lines_cost_no_traffic() {
    let mut network = Network::new(1, 2, |_, _| true).started();
    for _ in 0..30_000 {
        network.at(1).open(BrokerId(2), Service(7), Class::Bulk);
    }
    network.run(ms(1000));
    assert_eq!(network.incoming[&2].len(), 30_000);
    let before = network.at(1).links()[0];
    network.run(ms(10_000));
    let after = network.at(1).links()[0];
    assert_eq!((after.sent.lines, after.received.lines), (before.sent.lines, before.received.lines));
}

#[test]
fn bulk_fills_a_slow_route_without_delaying_urgent_lines_or_moving_the_route() {
    const RATE: u64 = 1 << 20;
    let mut network = diamond(1);
    network.all_wires(|wire| wire.rate = Some(RATE));
    let mut network = network.started();
    network.run(ms(1000));
    let (ping, pong) = open(&mut network, 1, 4, Class::Urgent);
    let (ends, via) = (open(&mut network, 1, 4, Class::Bulk), network.via(1, 4));
    let mut flows = [Flow::new(&mut network, ends, 1500, 100_000)];
    let (start, mut sent_at, mut slowest) = (network.now, None, Duration::ZERO);
    let took = complete(&mut network, &mut flows, |network, _| {
        assert_eq!(network.via(1, 4), via);
        if network.at(4).receive(pong.1) != Received::Nothing {
            slowest = slowest.max(network.now - sent_at.take().unwrap());
        }
        // The first window is sent before the route's speed is known.
        if sent_at.is_none() && network.now > start + ms(1000) {
            network.at(1).send(ping.1, "ping".into()).unwrap();
            sent_at = Some(network.now);
        }
    });
    let bytes: usize = flows[0].messages.iter().map(Bytes::len).sum();
    assert!(bytes as f64 / took.as_secs_f64() > 0.9 * RATE as f64, "{bytes} bytes in {took:?}");
    assert!((ms(1)..ms(150)).contains(&slowest), "{slowest:?}");
    let quality = network.at(1).links()[via.unwrap() as usize - 2].quality;
    assert!((RATE * 9 / 10..RATE * 3 / 2).contains(&quality.bandwidth) && quality.load > 50, "{quality:?}");
}

#[test]
fn a_long_fast_route_is_filled() {
    let mut network = Network::new(1, 2, |_, _| true);
    network.all_wires(|wire| (wire.delay, wire.rate) = (ms(50), Some(20 << 20)));
    let mut network = network.started();
    let flow = |_| {
        let ends = open(&mut network, 1, 2, Class::Bulk);
        Flow::new(&mut network, ends, 1500, 100_000)
    };
    let mut flows = [(); 4].map(flow);
    let took = complete(&mut network, &mut flows, |_, _| {});
    let bytes: usize = flows.iter().flat_map(|flow| &flow.messages).map(Bytes::len).sum();
    assert!(bytes as f64 / took.as_secs_f64() > 15e6, "{bytes} bytes in {took:?}");
}
