//! Compression of messages and of links, and what becomes of a bomb.

#[allow(dead_code, reason = "the benchmarks use the rest")]
#[path = "../../../cli/src/commands/bench/alarm.rs"]
mod alarm;
mod bombs;
mod links;
mod messages;

/// As many of the benchmarks' alarms, of 441 bytes, from a thousand network elements in no order.
fn alarms(count: u64) -> Vec<Vec<u8>> {
    let (mut alarms, mut random) = (alarm::Alarms::new(441), fastrand::Rng::with_seed(1));
    (0..count).map(|number| alarms.write(number, random.usize(..1000)).to_vec()).collect()
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
