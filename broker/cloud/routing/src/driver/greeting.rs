//! A link begins with a native hello each way, whose `peer` is `{"link": greeting}`, with `"papers"` beside that if the
//! gate has a doorman. A refusal is a native close.

use std::io;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Endpoint, Peer};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION};
use tidings_wire::{Code, Refusal};

use super::connection::Connection;
use crate::Gate;
use crate::machine::Greeting;

pub(super) const KEY: &str = "link";
const PAPERS: &str = "papers";

const LONGEST_REFUSAL: Duration = Duration::from_secs(1);

pub(super) fn read(gate: &Gate, peer: &Peer, wish: &Value) -> Result<Greeting, Refusal> {
    gate.doorman().map_or(Ok(()), |doorman| doorman.examine(peer, &wish[PAPERS]))?;
    Greeting::deserialize(&wish[KEY]).map_err(|cause| {
        Refusal::new(Code::Protocol, format_args!("a broker's greeting cannot be read ({cause}); check its version"))
    })
}

pub(super) fn hello(gate: &Gate, greeting: &Greeting) -> Vec<u8> {
    let (mut frames, mut wish) = (FrameBuffer::default(), json!({ KEY: greeting }));
    if let Some(doorman) = gate.doorman() {
        wish[PAPERS] = doorman.papers();
    }
    frames.hello(&Hello { versions: vec![VERSION], peer: Some(wish), ..Hello::default() });
    frames.take()
}

pub(super) async fn refuse(connection: Connection, refusal: Refusal) {
    tracing::debug!(reason = ?refusal.message, "a link is refused");
    let mut frames = FrameBuffer::default();
    frames.close_with(&refusal);
    let _ = tokio::time::timeout(LONGEST_REFUSAL, connection.send_last(&frames.take())).await;
}

/// The machine bounds the wait, by giving the dial up.
pub(super) async fn dial(
    gate: &Gate,
    url: &str,
    greeting: &Greeting,
) -> io::Result<Result<(Greeting, Connection), Refusal>> {
    let mut outcome = call(gate, url, greeting).await;
    match (gate.doorman(), &mut outcome) {
        (Some(doorman), Ok(answer)) => doorman.note_dial(url, answer.as_mut().err()),
        (Some(doorman), Err(cause)) => doorman.note_dial(url, Some(&mut Refusal::new(Code::Unavailable, cause))),
        (None, _) => {}
    }
    outcome
}

async fn call(gate: &Gate, url: &str, greeting: &Greeting) -> io::Result<Result<(Greeting, Connection), Refusal>> {
    let endpoint = match url.parse::<Endpoint>() {
        Ok(endpoint) => endpoint,
        Err(cause) => return Ok(Err(Refusal::new(Code::BadRequest, cause))),
    };
    let link = match gate.connect(&endpoint).await {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            return Ok(Err(Refusal::new(Code::Denied, cause)));
        }
        link => link?,
    };
    let (peer, (mut source, mut sink)) = (link.peer(), link.split());
    sink.send(&hello(gate, greeting)).await?;
    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(MAX_PAYLOAD));
    while source.receive(&mut input).await? {
        let mut unread = input.unread();
        let answer = assembler.next(&mut unread).transpose().map(|packet| match Packet::decode(packet?)? {
            Packet::Hello(Hello { peer: Some(wish), .. }) => read(gate, &peer, &wish),
            Packet::Close(refusal) => Err(refusal),
            _ => Err(Refusal::new(Code::Protocol, "the broker there does not link to others; check its version")),
        });
        input.keep_last(unread.len());
        if let Some(answer) = answer {
            let answer = answer.inspect_err(|refusal| gate.note_refusal(url, refusal));
            return Ok(answer.map(|greeting| (greeting, Connection::new(peer, source, sink, input))));
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
