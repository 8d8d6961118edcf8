//! The one shape of an error, and the status that goes with each refusal.

use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde::Serialize;
use tidings_wire::{Code, PathError, Refusal};
use utoipa::ToSchema;

use crate::reply;

pub(crate) type Outcome<T> = Result<T, Failure>;

/// Why a request was refused.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub(crate) struct Failure {
    #[serde(skip)]
    status: StatusCode,
    error: Refusal,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, error: Refusal) -> Self {
        Self { status, error }
    }

    pub(crate) fn refusal(&self) -> &Refusal {
        &self.error
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(status_of(&refusal), refusal)
    }
}

impl From<PathError> for Failure {
    fn from(error: PathError) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, reply::json(&self)).into_response();
        let advice = match self.status {
            // Basic is taken too, but offering it would make a browser prompt for it.
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer realm=\"tidings\"")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

pub(crate) fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal.code {
        Code::Protocol | Code::BadRequest | Code::BadFilter | Code::BadXml => StatusCode::BAD_REQUEST,
        Code::Denied | Code::Forged => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::NoResponder => StatusCode::FAILED_DEPENDENCY,
        Code::Exists | Code::Conflict | Code::Sequence | Code::StaleKey => StatusCode::CONFLICT,
        Code::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        Code::Limit if refusal.is_passing_limit() => StatusCode::TOO_MANY_REQUESTS,
        Code::Limit if refusal.message.ends_with("_size") => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Limit => StatusCode::UNPROCESSABLE_ENTITY,
        Code::Full | Code::Storage => StatusCode::INSUFFICIENT_STORAGE,
        Code::NotLeader | Code::NoMajority | Code::Unavailable | Code::Kicked => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Whether the same may succeed in a moment, as after a restart or a change of leader.
pub(crate) fn is_passing(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::NotLeader | Code::NoMajority | Code::Unavailable)
}
