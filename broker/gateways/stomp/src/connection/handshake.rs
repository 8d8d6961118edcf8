//! From a new connection to a session, or to an ERROR.

use tidings_core::{Broker, Caller, Events, Handle, Session};
use tidings_gateway::{await_login, turn_away, with_token};
use tidings_transport::Ticket;
use tidings_transport::stream::ReadBuffer;
use tidings_wire::Refusal;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::codec::{Fault, Frame, Parser, Version};
use crate::session::{Names, Terms, VERSIONS_HEADER};

type Admitted = (Session, Events, Handle, Terms, Option<Box<Names>>);

/// Also returns what the client sent after CONNECT.
pub(super) async fn run(
    source: &mut (impl AsyncRead + Unpin),
    sink: &mut (impl AsyncWrite + Unpin),
    ticket: Box<Ticket>,
    broker: &Broker,
    stopping: &CancellationToken,
) -> Option<(Admitted, ReadBuffer)> {
    let mut input = ReadBuffer::default();
    let address = ticket.address().to_string();
    let connecting = await_connect(source, &mut input, &address, broker);
    match await_login(&ticket, broker, stopping, "CONNECT", connecting).await {
        Ok(admitted) => Some((admitted?, input)),
        Err(fault) => {
            let mut error = Vec::new();
            fault.put_error(Version::V1_0, VERSIONS_HEADER, &mut error);
            turn_away(source, sink, &ticket, broker, &fault.refusal, &error).await;
            None
        }
    }
}

/// `None` if the peer leaves first.
async fn await_connect(
    source: &mut (impl AsyncRead + Unpin),
    input: &mut ReadBuffer,
    address: &str,
    broker: &Broker,
) -> Result<Option<Admitted>, Fault> {
    let mut parser = Parser::new(broker.limits(), None);
    while let Ok(true) = input.fill(source).await {
        let mut unread = input.unread();
        let admitted = parser.next(&mut unread)?.map(|connect| admit(&connect, address, broker)).transpose()?;
        input.keep_last(unread.len());
        if admitted.is_some() {
            return Ok(admitted);
        }
    }
    Ok(None)
}

fn admit(connect: &Frame<'_>, address: &str, broker: &Broker) -> Result<Admitted, Refusal> {
    let terms = Terms::negotiate(connect)?;
    let client_id = connect.header("client-id").filter(|id| !id.is_empty());
    let login = connect.header("login");
    let caller = Caller::new("stomp", address.to_owned(), client_id.or(login).unwrap_or_default());
    let (session, events) = broker.connect(with_token(caller, broker, login, connect.header("passcode")))?;
    let handle = session.handle();
    handle.reply(terms.connected(handle.id(), broker.cloud()));
    let names = Names::of(client_id, session.identity());
    Ok((session, events, handle, terms, names))
}
