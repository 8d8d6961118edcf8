//! A request that has logged in: its query, its headers and its session.

use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;
use tidings_core::{Credential, Events, Session};
use tidings_gateway::token_credential;
pub(crate) use tidings_gateway::web::ended;
use tidings_gateway::web::{Visitor, credential_in};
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
    visitor: Visitor,
}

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
        site.mount.check_open()?;
        let agent = || headers.get(USER_AGENT)?.to_str().ok();
        let client_name = query.text("client-name").or_else(agent).unwrap_or_default();
        let credential = site.shared.broker.policy().map(|_| credential(&headers, &query)).transpose()?;
        let visitor = Visitor::new("http", client_name, credential);
        let (session, events) = visitor.enter(&site.shared.broker, &guest).map_err(|refusal| match refusal.code {
            Code::Denied => Failure::new(StatusCode::UNAUTHORIZED, refusal),
            _ => refusal.into(),
        })?;
        Ok(Self { shared: site.shared.clone(), guest, query, headers, session, events, visitor })
    }

    /// Leaves the session to the connection's next request. It must have no subscription, and await nothing.
    pub(crate) fn finish(self) {
        self.visitor.leave(&self.guest, self.session, self.events);
    }
}

fn credential(headers: &HeaderMap, query: &Query) -> Outcome<Credential> {
    credential_in(headers).or_else(|| Some(token_credential(None, query.text("access_token")?))).ok_or_else(|| {
        let cause = "this broker admits only known identities; get a token with `tidings token new`, and send it as \
                     `Authorization: Bearer TOKEN`";
        Failure::new(StatusCode::UNAUTHORIZED, Refusal::new(Code::Denied, cause))
    })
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
