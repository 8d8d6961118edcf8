//! A request that has logged in: its query, its headers and its session.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tidings_core::{Caller, Closed, Events, Session};
use tidings_gateway::with_token;
use tidings_transport::web::Guest;
use tidings_wire::{Code, Refusal};

use crate::failure::{Failure, Outcome};
use crate::flags::{Flags, Plain};
use crate::gateway::{Shared, Site};
use crate::query::Query;
use crate::upload::Upload;

/// What every handler extracts. `F` is its route's query parameters.
pub(crate) struct Asking<F = Plain>(pub(crate) Call, pub(crate) Upload, pub(crate) PhantomData<F>);

pub(crate) struct Call {
    pub(crate) shared: Arc<Shared>,
    pub(crate) guest: Arc<Guest>,
    pub(crate) query: Query,
    pub(crate) headers: HeaderMap,
    pub(crate) session: Session,
    pub(crate) events: Events,
    login: Login,
}

/// Who a request says that it is from.
#[derive(Default, PartialEq)]
struct Login {
    client_name: String,
    user: Option<String>,
    token: Option<String>,
}

/// The session that a connection's last request left for its next.
type Spare = Arc<Mutex<Option<(Login, Session, Events)>>>;

impl<F: Flags> FromRequest<Arc<Site>> for Asking<F> {
    type Rejection = Failure;

    async fn from_request(request: Request, site: &Arc<Site>) -> Outcome<Self> {
        let (parts, body) = request.into_parts();
        let upload = Upload::new(body, &parts.headers, site.shared.clone());
        let query = Query::read(parts.uri.query().unwrap_or_default(), F::GROUPS)?;
        Ok(Self(Call::begin(parts, query, site)?, upload, PhantomData))
    }
}

impl Call {
    fn begin(Parts { headers, mut extensions, .. }: Parts, query: Query, site: &Site) -> Outcome<Self> {
        let guest: Arc<Guest> = extensions.remove().expect("a request comes with its connection");
        let login = Login::of(&headers, &query, site)?;
        let spare = guest.belongings().get::<Spare>().and_then(|spare| spare.lock().take());
        // One that has been kicked, or whose token has been revoked, has its last event waiting.
        let spare = spare.and_then(|(earlier, session, mut events)| {
            (earlier == login && events.next().now_or_never().is_none()).then_some((session, events))
        });
        let (session, events) = spare.map_or_else(|| login.connect(&guest, site), Ok)?;
        guest.admit();
        Ok(Self { shared: site.shared.clone(), guest, query, headers, session, events, login })
    }

    /// Leaves the session to the connection's next request. It must have no subscription, and await nothing.
    pub(crate) fn finish(self) {
        let Self { guest, login, session, events, .. } = self;
        *guest.belongings().get_or_insert_default::<Spare>().lock() = Some((login, session, events));
    }
}

impl Login {
    fn of(headers: &HeaderMap, query: &Query, site: &Site) -> Outcome<Self> {
        let agent = || headers.get(USER_AGENT)?.to_str().ok();
        let client_name = query.text("client-name").or_else(agent).unwrap_or_default().to_owned();
        if site.mount.is_discovery_only {
            let cause = "this broker only tells clients of the others; use one that `tidings discover` lists";
            return Err(Refusal::new(Code::Unavailable, cause).into());
        } else if site.mount.is_exposed {
            let cause = "other machines can reach this listener, and a token would travel unencrypted; use https://, or \
                         have the broker accept that with --insecure";
            return Err(Refusal::new(Code::Denied, cause).into());
        } else if site.shared.broker.policy().is_none() {
            return Ok(Self { client_name, ..Self::default() });
        }
        let given = headers.get(AUTHORIZATION).and_then(|value| read_authorization(value.to_str().ok()?));
        let Some((user, token)) = given.or_else(|| Some((None, query.owned("access_token")?))) else {
            let cause = "this broker admits only known identities; get a token with `tidings token new`, and send it \
                         as `Authorization: Bearer TOKEN`";
            return Err(Failure::new(StatusCode::UNAUTHORIZED, Refusal::new(Code::Denied, cause)));
        };
        Ok(Self { client_name, user, token: Some(token) })
    }

    fn connect(&self, guest: &Guest, site: &Site) -> Outcome<(Session, Events)> {
        let (broker, caller) =
            (&site.shared.broker, Caller::new("http", guest.address().to_string(), &self.client_name));
        let connected = broker.connect(with_token(caller, broker, self.user.as_deref(), self.token.as_deref()));
        connected.map_err(|refusal| match refusal.code {
            Code::Denied => Failure::new(StatusCode::UNAUTHORIZED, refusal),
            _ => refusal.into(),
        })
    }
}

/// The user, if one is named, and the token.
fn read_authorization(value: &str) -> Option<(Option<String>, String)> {
    let (scheme, rest) = value.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some((None, rest.trim().to_owned()));
    }
    let pair = BASE64_STANDARD.decode(rest.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(match str::from_utf8(&pair).ok()?.split_once(':')? {
        (token, "") => (None, token.to_owned()),
        (user, token) => (Some(user.to_owned()), token.to_owned()),
    })
}

/// Why a session has ended under its request.
pub(crate) fn ended(Closed(reason): Closed) -> Refusal {
    reason.unwrap_or_else(|| Refusal::new(Code::Unavailable, "the session has ended"))
}

/// What varies in a route's path.
pub(crate) struct Named<T = String>(pub(crate) T);

impl<T: DeserializeOwned + Send> FromRequestParts<Arc<Site>> for Named<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Outcome<Self> {
        match Path::from_request_parts(parts, site).await {
            Ok(Path(name)) => Ok(Self(name)),
            Err(rejection) => Err(Refusal::bad_request(rejection.body_text()).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_bearer_a_password_or_a_user_without_one() {
        let basic = |pair: &str| read_authorization(&format!("Basic {}", BASE64_STANDARD.encode(pair)));
        assert_eq!(read_authorization("bearer  secret"), Some((None, "secret".into())));
        assert_eq!(basic("ada:secret"), Some((Some("ada".into()), "secret".into())));
        assert_eq!(basic("secret:"), Some((None, "secret".into())));
        assert_eq!(
            [basic("secret"), read_authorization("Digest YTpi"), read_authorization("secret")],
            [None, None, None]
        );
    }
}
