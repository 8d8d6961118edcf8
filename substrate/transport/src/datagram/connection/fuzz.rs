//! What the fuzzer and the property test drive.

use std::time::{Duration, Instant};

use super::Connection;
use crate::datagram::Batch;

impl Connection {
    /// Has a busy connection take each input as the body of a datagram, and checks that it never spins.
    pub(crate) fn endure<'a>(mut now: Instant, inputs: impl Iterator<Item = &'a [u8]>) {
        let (mut connection, mut batch) = (Self::new(now, 0), Batch::default());
        for input in inputs {
            let [number, pause, body @ ..] = input else { continue };
            let _ = connection.write(&[0; 5000]);
            let mut datagram = Vec::new();
            connection.header.put(&mut datagram);
            datagram.extend(u64::from(*number).to_le_bytes().iter().chain(body));
            connection.handle_datagram(now, &mut datagram);
            if let Ok(Some(bytes)) = connection.readable() {
                connection.consume(now, bytes.len().div_ceil(2));
            }
            now += Duration::from_millis((*pause).into());
            connection.handle_timeout(now);
            while connection.poll_transmit(now, &mut batch) {
                assert!(batch.stride() <= 9000);
            }
            assert!(connection.poll_timeout(now).is_none_or(|at| at > now));
        }
    }
}
