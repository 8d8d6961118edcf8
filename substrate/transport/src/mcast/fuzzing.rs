//! The way in for the fuzzer, and for the property test that stands in for it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::driver::Machine;
use super::format::{Header, Kind, LARGEST_DATAGRAM, Report};
use super::inflow::Inflow;
use super::outflow::{Origin, Outflow};
use super::{Event, Options, keys};
use crate::datagram::Batch;

/// Slips datagrams into a running stream, as the holder of a pass could. Each is a kind, a number and a body.
///
/// # Panics
///
/// If the receiver skips or repeats a number.
pub fn intrude<'a>(datagrams: impl IntoIterator<Item = (u8, u64, &'a [u8])>) {
    let (mut now, address) = (Instant::now(), SocketAddr::from(([127, 0, 0, 1], 0)));
    let origin = Origin { group: address, address, datagram_size: LARGEST_DATAGRAM };
    let mut sender = Outflow::new(now, origin, Options::default());
    let pass = sender.pass(now);
    let mut receiver = Inflow::new(now, &pass, fastrand::Rng::with_seed(0)).expect("the pass is new");
    let mut next = 1;
    for (kind, number, body) in datagrams {
        let mut datagram = Vec::new();
        if let (0, Ok(report)) = (kind % 3, Report::read(body)) {
            let report = Report { seat: pass.seat, echo: pass.issued, ..report };
            keys::write_report(&pass.report_key, pass.stream(), number, &report, &mut datagram);
            deliver(&mut sender, now, &mut datagram);
        } else {
            let kind = if kind % 3 == 1 { Kind::Heartbeat } else { Kind::Piece };
            Header { kind, stream: pass.stream(), number }.write(&mut datagram);
            datagram.extend_from_slice(body);
            deliver(&mut receiver, now, &mut datagram);
        }
        sender.push(&[kind; 40]);
        now += Duration::from_millis(kind.into());
        relay(&mut sender, &mut receiver, now);
        relay(&mut receiver, &mut sender, now);
        while let Some(event) = receiver.poll_event() {
            let numbers = match event {
                Event::Flush(number, _) => number..number + 1,
                Event::Lost(numbers) => numbers,
                Event::Silent => continue,
            };
            assert!(numbers.start == next && !numbers.is_empty());
            next = numbers.end;
        }
    }
}

pub(super) fn deliver(machine: &mut impl Machine, now: Instant, datagram: &mut [u8]) {
    if let Ok(header) = Header::read(datagram) {
        machine.handle_datagram(now, header, datagram);
    }
}

/// All the datagrams that are due.
pub(super) fn drain(machine: &mut impl Machine, now: Instant) -> Vec<Vec<u8>> {
    let mut datagrams = Vec::new();
    loop {
        let mut batch = Batch::default();
        machine.poll_transmit(now, &mut batch);
        if batch.is_empty() {
            assert!(machine.poll_timeout(now).is_none_or(|due| due > now), "its driver would spin");
            return datagrams;
        }
        datagrams.extend(batch.bytes().chunks(batch.stride()).map(<[u8]>::to_vec));
    }
}

fn relay(from: &mut impl Machine, to: &mut impl Machine, now: Instant) {
    drain(from, now).iter_mut().for_each(|datagram| deliver(to, now, datagram));
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    /// Small numbers get furthest, and the largest are likeliest to overflow.
    fn number() -> impl Strategy<Value = u64> {
        prop_oneof![4 => 0..9u64, 4 => 0..2000u64, 1 => Just((1 << 62) - 1), 1 => any::<u64>()]
    }

    proptest! {
        #[test]
        fn no_datagram_upsets_either_end(datagrams in vec((any::<u8>(), number(), vec(number(), 0..9), 0..8usize), 0..30)) {
            let bytes = |words: &[u64], extra| words.iter().flat_map(|it| it.to_le_bytes()).chain(vec![0; extra]).collect();
            let datagrams: Vec<(_, _, Vec<u8>)> =
                datagrams.iter().map(|(kind, number, words, extra)| (*kind, *number, bytes(words, *extra))).collect();
            super::intrude(datagrams.iter().map(|(kind, number, body)| (*kind, *number, &body[..])));
        }
    }
}
