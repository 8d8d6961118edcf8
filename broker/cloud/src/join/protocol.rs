//! What a broker and a seed say to each other: one hello each way, or a hello and a refusal.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidings_core::cloud::{CatalogState, Member};
use tidings_routing::Gate;
use tidings_transport::Endpoint;
use tidings_transport::stream::ReadBuffer;
use tidings_wire::admin::BrokerId;
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{self, Hello, Packet};
use tidings_wire::{Code, Refusal};

use super::founding::Rank;

const KEY: &str = "join";
const VERSION: u64 = 1;
/// A reply may hold the whole catalog.
const LARGEST_REPLY: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ask {
    /// What is the seed?
    Probe(Rank),
    Admit(Member),
    /// Where is the member with this token? It asks itself, at the start of that run.
    Locate {
        token: u64,
        run: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    /// The seed is the very broker that asks.
    Myself,
    /// It looks for a cloud too.
    Waiting(Rank),
    /// It is one of this cloud's brokers, of which there are so many; none if it is on its own.
    Cloud {
        id: String,
        members: usize,
    },
    Admitted {
        id: BrokerId,
        catalog: Box<CatalogState>,
    },
    /// It has that token too, in another run.
    Twin,
    /// Its catalog has that member at these URLs.
    Located(Vec<String>),
}

pub(crate) fn is_join(peer: &Value) -> bool {
    peer.get(KEY).is_some()
}

pub(crate) fn decode<T: DeserializeOwned>(peer: &Value) -> Result<T, Refusal> {
    if peer["version"] != VERSION {
        let cause = "the two brokers speak different versions of the joining protocol; run the same release on both";
        return Err(Refusal::new(Code::Protocol, cause));
    }
    T::deserialize(&peer[KEY])
        .map_err(|cause| Refusal::new(Code::Protocol, format_args!("a broker's hello is not understood: {cause}")))
}

fn wrap(body: &impl Serialize) -> Value {
    json!({ "version": VERSION, KEY: body })
}

/// The frames of a hello that says `body`.
pub(crate) fn encode(body: Result<&impl Serialize, &Refusal>) -> Vec<u8> {
    let mut output = FrameBuffer::default();
    match body {
        Ok(body) => {
            output.hello(&Hello { versions: vec![packet::VERSION], peer: Some(wrap(body)), ..Hello::default() })
        }
        Err(refusal) => output.close_with(refusal),
    }
    output.take()
}

/// Asks a seed. One that cannot be reached is `Unavailable`, and one that cannot be trusted is `Denied`.
pub(crate) async fn call(gate: &Gate, url: &str, ask: &Ask) -> Result<Reply, Refusal> {
    let endpoint: Endpoint = url.parse().map_err(|cause| Refusal::new(Code::BadRequest, cause))?;
    let unavailable = |cause: io::Error| Refusal::new(Code::Unavailable, cause);
    let link = gate.connect(&endpoint).await.map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => Refusal::new(Code::Denied, cause),
        _ => unavailable(cause),
    });
    let (mut source, mut sink) = link?.split();
    sink.send(&encode(Ok(ask))).await.map_err(unavailable)?;

    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(LARGEST_REPLY));
    while source.receive(&mut input).await.map_err(unavailable)? {
        let mut unread = input.unread();
        match assembler.next(&mut unread)?.map(Packet::decode).transpose()? {
            Some(Packet::Hello(Hello { peer: Some(peer), .. })) => return decode(&peer),
            Some(Packet::Close(refusal)) => return Err(refusal),
            Some(_) => return Err(Refusal::new(Code::Protocol, "that broker is too old to form a cloud; upgrade it")),
            None => input.keep_last(unread.len()),
        }
    }
    Err(Refusal::new(Code::Unavailable, "it closed the connection without an answer"))
}

/// Reads the `peer` of a hello as either side would, for a fuzzer.
#[doc(hidden)]
pub fn reread_join(bytes: &[u8]) -> bool {
    serde_json::from_slice(bytes).is_ok_and(|peer| decode::<Ask>(&peer).is_ok() | decode::<Reply>(&peer).is_ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_applicant_arrives_as_it_was_sent(name: String, urls: Vec<String>, token: u64, cut: prop::sample::Index) {
            let member = Member { name, urls, token, ..Member::default() };
            let text = wrap(&Ask::Admit(member.clone())).to_string();
            let read = decode(&serde_json::from_str(&text).unwrap());
            prop_assert!(matches!(read, Ok(Ask::Admit(read)) if read == member));
            prop_assert!(!reread_join(&text.as_bytes()[..cut.index(text.len())]));
        }
    }

    #[test]
    fn another_version_is_refused_with_the_remedy() {
        let refusal = decode::<Ask>(&json!({ "version": 2, "join": {} })).unwrap_err();
        assert!(refusal.message.contains("same release"), "{refusal}");
    }
}
