//! A session between a sender and one receiver, without I/O: packets and the time go in, and packets come out.
//!
//! It carries loads, once each and in order, over any number of paths that lose, repeat and die. Each packet of the
//! sender is answered with the receiver's whole status, so none that is lost needs a repair of its own.

mod inflow;
mod outflow;
mod packet;
mod path;
#[cfg(test)]
mod tests;

use std::time::Instant;

use bytes::Bytes;
use ring::aead::AES_256_GCM;
use tidings_rendezvous::{Keys, Role, Suite};

pub(crate) use self::inflow::Inflow;
pub(crate) use self::outflow::Outflow;
pub(crate) use self::packet::Stage;
use crate::FRAGMENT_SIZES;

pub(crate) const SUITE: Suite = Suite { version: 1, context: "tidings files 1", cipher: &AES_256_GCM };

/// More than a packet has beside its fragment.
pub(crate) const OVERHEAD: usize = 64;

const CREDIT_BYTES: usize = 16 << 20;
const CREDIT_PIECES: usize = 1024;

/// The most pieces that may be on their way, or wait to be written.
fn window(fragment_size: usize) -> usize {
    CREDIT_PIECES.min(CREDIT_BYTES / fragment_size)
}

/// Gives each end the bytes as a packet, and as what a far end with the keys might seal.
pub(crate) fn reread(bytes: &[u8]) {
    let (keys, now) = (|role: Role| Keys::new(&SUITE, &[7; Keys::MATERIAL], role), Instant::now());
    let mut inflow = Inflow::new(keys(Role::Answering), *FRAGMENT_SIZES.start(), now);
    let mut outflow = Outflow::new(keys(Role::Asking), *FRAGMENT_SIZES.start(), now);
    inflow.handle_packet(bytes.to_vec(), now);
    assert_eq!(inflow.poll_status(), None, "a packet without the key was heeded");

    inflow.admit();
    for (number, part) in (1..).zip(bytes.split(|&byte| byte == 0xfe)) {
        inflow.handle_packet(keys(Role::Asking).seal(number, part, &[]), now);
        while inflow.poll_load().is_some() {}
        inflow.poll_status();
        outflow.handle_packet(keys(Role::Answering).seal(number, part, &[]), now);
        while outflow.wants_load() {
            outflow.push(Bytes::from_static(b"load"));
        }
        while outflow.poll_packet(0, &[], now).is_some() {}
    }
}
