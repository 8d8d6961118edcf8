//! What a receiver needs to know of a sender.

use std::fmt;
use std::io;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tidings_wire::{Octets, PublicKey};
use zeroize::Zeroize;

use super::Group;
use super::format::Mark;

/// Admits a receiver to a stream. It holds secrets, so it travels over a link that is as private as the stream.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    pub(super) version: u8,
    pub(super) group: SocketAddr,
    /// Where reports go, so that no datagram can direct them elsewhere.
    pub(super) sender: SocketAddr,
    pub(super) stream: Octets<8>,
    pub(super) start: Mark,
    /// The sender's clock.
    pub(super) issued: u64,
    /// Which of the sender's passes this is.
    pub(super) seat: u32,
    pub(super) report_key: Secret,
    pub(super) seal: Option<SealKeys>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SealKeys {
    pub(super) secret: Secret,
    pub(super) signer: PublicKey,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Secret(Octets<32>);

impl Pass {
    /// The number of the first flush that its receiver yields.
    pub fn next_flush(&self) -> u64 {
        self.start.flush
    }

    /// Tells its sender from all others.
    pub fn stream(&self) -> u64 {
        u64::from_le_bytes(self.stream.0)
    }

    /// Whether the stream is encrypted and signed.
    pub fn is_sealed(&self) -> bool {
        self.seal.is_some()
    }

    /// The group's address and port.
    pub fn address(&self) -> SocketAddr {
        self.group
    }

    /// The group, on the interface through which this host reaches the sender.
    pub fn group(&self) -> io::Result<Group> {
        Group::facing(self.group, self.sender)
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Pass");
        shown.field("group", &self.group).field("sender", &self.sender).field("stream", &self.stream());
        shown.field("next_flush", &self.next_flush()).field("is_sealed", &self.is_sealed()).finish_non_exhaustive()
    }
}

impl Secret {
    pub(super) fn new(bytes: [u8; 32]) -> Self {
        Self(Octets(bytes))
    }

    pub(super) fn bytes(&self) -> &[u8; 32] {
        &self.0.0
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        self.0.0.zeroize();
    }
}
