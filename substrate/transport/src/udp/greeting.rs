//! How a link begins, without I/O.
//!
//! ```text
//! caller                       listener
//!   hello, padded         →    keeps nothing
//!                         ←    cookie
//!   hello with the cookie →    makes the link
//!                         ←    welcome
//! ```
//!
//! Whoever forges its address never sees the cookie. It makes no state, and gets fewer bytes sent than it sends.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use crate::datagram::{Header, SAFE_SIZE, take_array};

const HELLO: u8 = 1;
const COOKIE: u8 = 2;
const WELCOME: u8 = 3;
const RESET: u8 = 4;

/// A cookie is good in the period that it was made in, and in the next.
const COOKIE_PERIOD_SECONDS: u64 = 5;
const DEMANDS_IDENTITY: u8 = 1;

pub(super) type Cookie = [u8; 32];

/// Its padding also shows that the path carries datagrams of the safe size.
pub(super) fn hello(link: u64, cookie: &Cookie) -> Vec<u8> {
    let mut hello = datagram(HELLO, link, cookie);
    hello.resize(SAFE_SIZE, 0);
    hello
}

pub(super) fn is_hello(header: Header) -> bool {
    header == Header::new(HELLO, header.link)
}

fn datagram(kind: u8, link: u64, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Header::new(kind, link).put(&mut out);
    out.extend_from_slice(body);
    out
}

/// What a listener says outside a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Cookie {
        cookie: Cookie,
        demands_identity: bool,
    },
    Welcome,
    /// It has no such link and will make none. It speaks this version.
    Reset {
        version: u8,
    },
}

impl Reply {
    pub(super) const RESET: Self = Self::Reset { version: Header::VERSION };

    pub(super) fn encode(self, link: u64) -> Vec<u8> {
        match self {
            Self::Cookie { cookie, demands_identity } => {
                datagram(COOKIE, link, &[&cookie[..], &[if demands_identity { DEMANDS_IDENTITY } else { 0 }]].concat())
            }
            Self::Welcome => datagram(WELCOME, link, &[]),
            Self::Reset { .. } => datagram(RESET, link, &[]),
        }
    }

    pub(super) fn parse(link: u64, mut input: &[u8]) -> Option<Self> {
        let header = Header::take(&mut input).filter(|header| header.link == link)?;
        match (header.version, header.kind) {
            (version, RESET) => Some(Self::Reset { version }),
            (Header::VERSION, WELCOME) => Some(Self::Welcome),
            (Header::VERSION, COOKIE) => {
                let (cookie, [flags]) = (take_array(&mut input)?, take_array(&mut input)?);
                Some(Self::Cookie { cookie, demands_identity: flags & DEMANDS_IDENTITY != 0 })
            }
            _ => None,
        }
    }
}

/// What to do about a datagram that belongs to no link.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Ignore,
    /// Always shorter than what it answers.
    Answer(Vec<u8>),
    /// The caller has shown that it receives at its address.
    Admit,
}

/// Answers strangers, and remembers none.
pub(super) struct Porter {
    secret: [u8; 32],
    since: Instant,
    demands_identity: bool,
}

impl Porter {
    pub(super) fn new(now: Instant, secret: [u8; 32], demands_identity: bool) -> Self {
        Self { secret, since: now, demands_identity }
    }

    pub(super) fn judge(&self, now: Instant, from: SocketAddr, datagram: &[u8]) -> Verdict {
        let mut body = datagram;
        let Some(header) = Header::take(&mut body).filter(|_| !body.is_empty()) else { return Verdict::Ignore };
        let is_padded = datagram.len() >= SAFE_SIZE;
        let reply = match (header.version, header.kind) {
            (Header::VERSION, HELLO) if is_padded => {
                let period = (now - self.since).as_secs() / COOKIE_PERIOD_SECONDS;
                let [fresh, older] = [period, period.wrapping_sub(1)].map(|it| self.cookie(it, from, header.link));
                // Hashes are compared in constant time.
                if take_array::<32>(&mut body).is_some_and(|shown| fresh == shown || older == shown) {
                    return Verdict::Admit;
                }
                Reply::Cookie { cookie: fresh.into(), demands_identity: self.demands_identity }
            }
            (_, HELLO) if is_padded => Reply::RESET,
            (Header::VERSION, Header::PLAIN | Header::SEALED) => Reply::RESET,
            // Above all no reply is answered, or two listeners could be set talking for ever.
            _ => return Verdict::Ignore,
        };
        Verdict::Answer(reply.encode(header.link))
    }

    fn cookie(&self, period: u64, from: SocketAddr, link: u64) -> blake3::Hash {
        let ip = match from.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut hasher = blake3::Hasher::new_keyed(&self.secret);
        hasher.update(&period.to_le_bytes()).update(&link.to_le_bytes());
        hasher.update(&ip.octets()).update(&from.port().to_le_bytes()).finalize()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn address(text: &str) -> SocketAddr {
        text.parse().unwrap()
    }

    fn reply(verdict: Verdict) -> Option<Reply> {
        if let Verdict::Answer(answer) = verdict { Reply::parse(7, &answer) } else { None }
    }

    #[test]
    fn a_cookie_admits_only_its_own_address_and_link_and_only_for_a_while() {
        let (now, from) = (Instant::now(), address("192.0.2.1:9"));
        let porter = Porter::new(now, [1; 32], true);
        let Some(Reply::Cookie { cookie, demands_identity: true }) =
            reply(porter.judge(now, from, &hello(7, &[0; 32])))
        else {
            panic!("no cookie");
        };
        let admits = |seconds, from, link| {
            porter.judge(now + Duration::from_secs(seconds), address(from), &hello(link, &cookie)) == Verdict::Admit
        };
        assert!(admits(0, "192.0.2.1:9", 7) && admits(9, "192.0.2.1:9", 7));
        assert!(!admits(10, "192.0.2.1:9", 7));
        assert!(!admits(0, "192.0.2.2:9", 7) && !admits(0, "192.0.2.1:8", 7) && !admits(0, "192.0.2.1:9", 8));
        assert_eq!(porter.judge(now, from, &hello(7, &cookie)[..SAFE_SIZE - 1]), Verdict::Ignore);
    }

    #[test]
    fn a_hello_of_another_version_is_told_this_one() {
        let (now, mut hello) = (Instant::now(), hello(7, &[0; 32]));
        hello[0] = 2;
        let verdict = Porter::new(now, [1; 32], false).judge(now, address("192.0.2.1:9"), &hello);
        assert_eq!(reply(verdict), Some(Reply::Reset { version: 1 }));
    }

    proptest! {
        #[test]
        fn a_stranger_gets_less_than_it_sent_and_an_answer_gets_none(
            start in (0..3u8, 0..8u8),
            rest in prop_oneof![prop::collection::vec(any::<u8>(), 0..50), prop::collection::vec(any::<u8>(), 1190..1210)],
        ) {
            let (now, from, datagram) = (Instant::now(), address("[2001:db8::1]:9"), [&[start.0, start.1], &rest[..]].concat());
            let porter = Porter::new(now, [1; 32], false);
            match porter.judge(now, from, &datagram) {
                Verdict::Answer(answer) => {
                    prop_assert!(answer.len() < datagram.len());
                    prop_assert_eq!(porter.judge(now, from, &answer), Verdict::Ignore);
                }
                verdict => prop_assert_eq!(verdict, Verdict::Ignore),
            }
        }
    }
}
