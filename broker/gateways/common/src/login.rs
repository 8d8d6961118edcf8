//! From a new connection to a session, or to a refusal.

use tidings_core::{Broker, Caller, Credential};
use tidings_transport::Ticket;
use tidings_trust::Token;
use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::hang_up;

/// The same caller, who proves itself by `token` if the broker has a KMC. An empty login is none.
pub fn with_token(caller: Caller, broker: &Broker, login: Option<&str>, token: Option<&str>) -> Caller {
    if broker.policy().is_none() {
        return caller;
    }
    caller.proving(token_credential(login, token.unwrap_or_default()))
}

/// What a token proves. An empty login is none.
pub fn token_credential(login: Option<&str>, token: &str) -> Credential {
    let login = login.filter(|login| !login.is_empty()).map(str::to_owned);
    Credential::Token { digest: Token::digest_of(token), login }
}

/// Runs a protocol's `login` for as long as a handshake may take. `awaited` names it in the error, as in `CONNECT`.
///
/// `None` means that the socket is to be closed at once: the peer has left, its place has gone to another, or the broker
/// is stopping.
pub async fn await_login<T, E: From<Refusal>>(
    ticket: &Ticket,
    broker: &Broker,
    stopping: &CancellationToken,
    awaited: &str,
    login: impl Future<Output = Result<Option<T>, E>>,
) -> Result<Option<T>, E> {
    let allowed = broker.limits().handshake_time;
    match stopping.run_until_cancelled(ticket.hold(timeout(allowed, login))).await.flatten() {
        None => Ok(None),
        Some(Ok(outcome)) => outcome,
        Some(Err(_)) => {
            let wait = format!("the wait for {awaited}");
            Err(Refusal::limit(wait, show_duration(allowed), "limits.handshake_time").into())
        }
    }
}

/// Logs why a login failed, tells the client in its protocol's `last_words`, and hangs up.
pub async fn turn_away(
    source: &mut (impl AsyncRead + Unpin),
    sink: &mut (impl AsyncWrite + Unpin),
    ticket: &Ticket,
    broker: &Broker,
    reason: &Refusal,
    last_words: &[u8],
) {
    ticket.report(reason);
    let refusing = async {
        let _ = timeout(broker.limits().handshake_time, sink.write_all(last_words)).await;
        hang_up(source, sink).await;
    };
    ticket.hold(refusing).await;
}
