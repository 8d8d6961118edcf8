//! What CONNECT settles: the version and the heart-beats.

use std::time::Duration;

use tidings_gateway::excerpt;
use tidings_wire::{Code, Refusal};

use crate::codec::{Frame, Version};

const SHORTEST_BEAT_MS: u32 = 100;

/// The header by which a failed handshake tells a client what it could have asked for.
pub(crate) const VERSIONS_HEADER: &str = "version:1.0,1.1,1.2\n";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) version: Version,
    /// The most milliseconds between our bytes; 0 for no promise.
    send_ms: u32,
    /// The same for the client's.
    receive_ms: u32,
}

impl Terms {
    pub(crate) fn negotiate(connect: &Frame<'_>) -> Result<Self, Refusal> {
        let offered = connect.header("accept-version").unwrap_or("1.0");
        let is_offered = |version: &Version| offered.split(',').any(|name| name.trim() == version.name());
        let Some(version) = Version::ALL.into_iter().rfind(is_offered) else {
            let cause =
                format!("the client accepts STOMP {}, and this broker speaks 1.0, 1.1 and 1.2", excerpt(offered));
            return Err(Refusal::new(Code::Protocol, cause));
        };
        let beats = connect.header("heart-beat").filter(|_| version > Version::V1_0).unwrap_or("0,0");
        let intervals = beats.split_once(',').and_then(|(sends, wants)| interval(sends).zip(interval(wants)));
        let Some((receive_ms, send_ms)) = intervals else {
            let cause = format!("heart-beat is {}; give two numbers of milliseconds, as in 5000,5000", excerpt(beats));
            return Err(Refusal::new(Code::Protocol, cause));
        };
        Ok(Self { version, send_ms, receive_ms })
    }

    /// The CONNECTED frame.
    pub(crate) fn connected(&self, session: u64, cloud: &str) -> Vec<u8> {
        let (version, release) = (self.version.name(), env!("CARGO_PKG_VERSION"));
        let beats = format!("heart-beat:{},{}", self.send_ms, self.receive_ms);
        let server = format!("server:Tidings/{release}\ntidings-cloud:{cloud}");
        format!("CONNECTED\nversion:{version}\n{beats}\nsession:{session}\n{server}\n\n\0").into_bytes()
    }

    pub(crate) fn send_interval(&self) -> Option<Duration> {
        (self.send_ms > 0).then(|| Duration::from_millis(self.send_ms.into()))
    }

    pub(crate) fn receive_interval(&self) -> Option<Duration> {
        (self.receive_ms > 0).then(|| Duration::from_millis(self.receive_ms.into()))
    }
}

fn interval(milliseconds: &str) -> Option<u32> {
    Some(match milliseconds.trim().parse::<u64>().ok()? {
        0 => 0,
        wanted => u32::try_from(wanted).unwrap_or(u32::MAX).max(SHORTEST_BEAT_MS),
    })
}
