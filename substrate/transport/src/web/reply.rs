//! What every answer of a listener has in common.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Response, StatusCode};

use super::{Body, whole};

pub(super) type Reply = Response<Body>;

/// Tells a broker's refusals from those of whatever stands before it. Its value is the version in the link's path.
pub(super) const MARK: HeaderName = HeaderName::from_static("tidings-link");

pub(super) const BINARY: &str = "application/octet-stream";

pub(super) fn empty(status: StatusCode) -> Reply {
    let mut reply = marked(Reply::default());
    *reply.status_mut() = status;
    reply
}

/// With the headers that every answer has, unless it says otherwise.
pub(super) fn marked(mut reply: Reply) -> Reply {
    let headers = [(MARK, "1"), (CACHE_CONTROL, "no-store, no-transform"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    for (name, value) in headers {
        reply.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    reply
}

pub(super) fn binary(body: Bytes) -> Reply {
    with_body(StatusCode::OK, BINARY, body)
}

/// A line for a person.
pub(super) fn text(status: StatusCode, words: &str) -> Reply {
    with_body(status, "text/plain; charset=utf-8", format!("{words}\n").into())
}

fn with_body(status: StatusCode, media_type: &'static str, body: Bytes) -> Reply {
    let mut reply = empty(status).map(|_| whole(body));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    reply
}
