//! From a new connection to a session, or to an ERROR.

use tidings_core::{Broker, Caller, Credential, Events, Handle, Session};
use tidings_transport::Ticket;
use tidings_transport::stream::ReadBuffer;
use tidings_trust::Token;
use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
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
    let (allowed, address) = (broker.limits().handshake_time, ticket.address().to_string());
    let connecting = ticket.hold(timeout(allowed, await_connect(source, &mut input, &address, broker)));
    let outcome = stopping.run_until_cancelled(connecting).await??;
    let late = || Refusal::limit("the wait for CONNECT", show_duration(allowed), "limits.handshake_time");
    match outcome.unwrap_or_else(|_| Err(late().into())) {
        Ok(admitted) => Some((admitted?, input)),
        Err(fault) => {
            ticket.report(&fault.refusal);
            let mut error = Vec::new();
            fault.put_error(Version::V1_0, VERSIONS_HEADER, &mut error);
            let refusing = async {
                let _ = timeout(allowed, sink.write_all(&error)).await;
                super::close(source, sink).await;
            };
            ticket.hold(refusing).await;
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
    let login = connect.header("login").filter(|login| !login.is_empty());
    let mut caller = Caller::new("stomp", address.to_owned(), client_id.or(login).unwrap_or_default());
    if broker.policy().is_some() {
        let digest = Token::digest_of(connect.header("passcode").unwrap_or_default());
        caller = caller.proving(Credential::Token { digest, login: login.map(str::to_owned) });
    }
    let (session, events) = broker.connect(caller)?;
    let handle = session.handle();
    handle.reply(terms.connected(handle.id()));
    let names = Names::of(client_id, session.identity());
    Ok((session, events, handle, terms, names))
}
