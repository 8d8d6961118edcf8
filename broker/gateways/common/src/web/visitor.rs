//! Who a request is from, and the session that a connection keeps from one request to its next.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use tidings_core::{Broker, Caller, Closed, Credential, Events, Session};
use tidings_transport::web::Guest;
use tidings_wire::{Code, Refusal};

use crate::token_credential;

/// Who a request says that it is from.
#[derive(Clone, PartialEq)]
pub struct Visitor {
    protocol: &'static str,
    client_name: String,
    credential: Option<Credential>,
}

type Spare = Arc<Mutex<Option<(Visitor, Session, Events)>>>;

impl Visitor {
    /// The credential is for a broker with a KMC.
    pub fn new(protocol: &'static str, client_name: &str, credential: Option<Credential>) -> Self {
        Self { protocol, client_name: client_name.to_owned(), credential }
    }

    /// Gives it the session that it has left on this connection, or a new one, and admits the connection.
    pub fn enter(&self, broker: &Broker, guest: &Guest) -> Result<(Session, Events), Refusal> {
        let spare = guest.belongings().get::<Spare>().and_then(|spare| spare.lock().take());
        // One that has been kicked, or whose token has been revoked, has its last event waiting.
        let spare = spare.and_then(|(earlier, session, mut events)| {
            (earlier == *self && events.next().now_or_never().is_none()).then_some((session, events))
        });
        let entered = spare.map_or_else(|| self.connect(broker, guest), Ok)?;
        guest.admit();
        Ok(entered)
    }

    /// Opens a new session.
    pub fn connect(&self, broker: &Broker, guest: &Guest) -> Result<(Session, Events), Refusal> {
        let caller = Caller::new(self.protocol, guest.address().to_string(), &self.client_name);
        broker.connect(self.credential.iter().cloned().fold(caller, Caller::proving))
    }

    /// Leaves a session to the connection's next request. It must have no subscription, and await nothing.
    pub fn leave(self, guest: &Guest, session: Session, events: Events) {
        *guest.belongings().get_or_insert_default::<Spare>().lock() = Some((self, session, events));
    }
}

/// The token in a request's `Authorization`: a bearer's, a password, or a user without one.
pub fn credential_in(headers: &HeaderMap) -> Option<Credential> {
    let (scheme, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(token_credential(None, rest.trim()));
    }
    let pair = BASE64_STANDARD.decode(rest.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(match str::from_utf8(&pair).ok()?.split_once(':')? {
        (token, "") => token_credential(None, token),
        (user, token) => token_credential(Some(user), token),
    })
}

/// Why a session has ended under its request.
pub fn ended(Closed(reason): Closed) -> Refusal {
    reason.unwrap_or_else(|| Refusal::new(Code::Unavailable, "the session has ended"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_bearer_a_password_or_a_user_without_one() {
        let read = |value: &str| credential_in(&HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]));
        let basic = |pair: &str| read(&format!("Basic {}", BASE64_STANDARD.encode(pair)));
        assert_eq!(read("bearer  secret"), Some(token_credential(None, "secret")));
        assert_eq!(basic("ada:secret"), Some(token_credential(Some("ada"), "secret")));
        assert_eq!(basic("secret:"), Some(token_credential(None, "secret")));
        assert_eq!([basic("secret"), read("Digest YTpi"), read("secret")], [None, None, None]);
    }
}
